"""Softmax, and looking up class labels."""

import numpy as np

from kernels_cpu import faults, layout
from kernels_cpu.layout import Order, elements, flat
from kernels_cpu.reduction import sum_floats
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.elementary import exp, log
from kernels_cpu.runtime.kernel import (
    Array,
    Doubles,
    Floats,
    Kernel,
    Offsets,
    helper,
    kernel,
    own,
    share,
)
from kernels_cpu.runtime.numpy_calls import quiet, quietly
from kernels_cpu.runtime.simd import LANES, keep_loops_rolled, load, peek, splat, store, where

# NumPy spends as long on starting a row as on this many elements.
_LONGEST_SHORT_ROW = 32
_MOVES_PER_EXP = 4


@helper
def _by_class(x: Floats, first: int, rows: int, classes: int, out: Floats) -> None:
    """Some rows as out[class, row], so that a vector holds one class of them all."""
    for row in range(rows):
        for c in range(classes):
            out[np.uint64(c * LANES + row)] = peek(x, (first + row) * classes + c)


@helper
def _by_row(table: Floats, first: int, rows: int, classes: int, out: Floats) -> None:
    for row in range(rows):
        for c in range(classes):
            out[np.uint64((first + row) * classes + c)] = peek(table, c * LANES + row)


@kernel
def _log_softmax(
    part: int, parts: int, x: Floats, out: Floats, classes: int, scratch: Floats
) -> None:
    keep_loops_rolled()
    table, size = own(scratch, part, parts), classes * LANES
    first, last = share(len(x) // classes, part, parts)
    for top in range(first, last, LANES):
        rows = min(LANES, last - top)
        _by_class(x, top, rows, classes, table)
        highest, total = load(table, 0, rows), splat(x, 0)
        for i in range(LANES, size, LANES):
            highest = where(load(table, i, rows) > highest, load(table, i, rows), highest)
        for i in range(0, size, LANES):
            total += exp(load(table, i, rows) - highest)
        logarithm = log(total)
        for i in range(0, size, LANES):
            store(table, i, LANES, load(table, i, rows) - highest - logarithm)
        _by_row(table, top, rows, classes, out)


@kernel
def _log_softmax_grad(
    part: int, parts: int, dout: Floats, logs: Floats, out: Floats, classes: int, scratch: Floats
) -> None:
    keep_loops_rolled()
    totals = own(scratch, part, parts)  # a row's, once for each of its classes
    first, last = share(len(dout) // classes, part, parts)
    for top in range(first * classes, last * classes, LANES * classes):
        size = min(LANES * classes, last * classes - top)
        for start in range(0, size, classes):
            total = peek(dout, top + start)
            for i in range(top + start + 1, top + start + classes):
                total += peek(dout, i)
            for i in range(start, start + classes, LANES):
                store(totals, i, LANES, splat(dout, total))  # the next row's covers the excess
        for i in range(0, size, LANES):
            chances, sums = exp(load(logs, top + i, size - i)), load(totals, i, size - i)
            grad = load(dout, top + i, size - i) - where(sums == 0, 0, chances) * sums
            store(out, top + i, size - i, grad)


def _on_short_rows(launch: Kernel, order: Order, *inputs: Array) -> Array:
    out = layout.empty(inputs[0].shape, inputs[0].dtype, order)
    parts, classes = threads.parts_for(_MOVES_PER_EXP * out.size), out.shape[order[-1]]
    scratch = pool.scratch(parts, (classes + 1) * LANES, out.dtype)
    launch(parts, *[elements(x, order) for x in inputs], flat(out), classes, scratch)
    return out


def _short_rows(x: Array, axis: int) -> Order | None:
    """The order of `x`, if it is made of short rows of float32 along `axis`."""
    order = layout.memory_order(x)
    is_short = order[-1] == axis and 0 < x.shape[axis] <= _LONGEST_SHORT_ROW
    return order if is_short and x.itemsize == 4 else None


def _below_maximum(x: Array, axis: int) -> Array:
    """Softmax does not change with a shift, and this one keeps exp from overflowing."""
    out = layout.empty(x.shape, x.dtype, layout.memory_order(x))
    return np.subtract(x, np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf), out=out)


@implements("softmax")
@quiet
def softmax(x: Array, *, axis: int) -> Array:
    out = _below_maximum(x, axis)
    np.exp(out, out=out)
    out /= sum_floats(out, (axis,)).astype(x.dtype)
    return out


@implements("log_softmax")
@quiet
def log_softmax(x: Array, *, axis: int) -> Array:
    if order := _short_rows(x, axis):
        return _on_short_rows(_log_softmax, order, x)
    out = _below_maximum(x, axis)
    out -= np.log(sum_floats(np.exp(out), (axis,))).astype(x.dtype)
    return out


@implements("log_softmax_grad")
@quiet
def log_softmax_grad(dout: Array, logs: Array, *, axis: int) -> Array:
    """The gradient of the scores, given that of their `log_softmax`."""
    if order := _short_rows(logs, axis):
        return _on_short_rows(_log_softmax_grad, order, dout, logs)
    out = layout.empty(logs.shape, logs.dtype, layout.memory_order(logs))
    np.exp(logs, out=out)
    sums = sum_floats(dout, (axis,)).astype(out.dtype)
    out *= sums
    firsts = logs[(slice(None),) * axis + (slice(1),)]  # one NaN fills its row
    if (is_spoiled := (sums == 0) & np.isnan(firsts)).any():
        np.copyto(out, 0, where=is_spoiled)
    return np.subtract(dout, out, out=out)


def _checked(label: Array, classes: int, ignore_index: int | None) -> tuple[Array, int]:
    """Labels that a kernel can trust, and the class that it skips, or else -1.

    It also skips any label that is not a class.
    """
    labels = elements(label.astype(np.int64, copy=False), (0,))
    if labels.size and labels.view(np.uint64).max() >= classes:
        is_bad = ((labels < 0) | (labels >= classes)) & (labels != ignore_index)
        if is_bad.any():
            row = is_bad.argmax()
            raise faults.bad_label(labels[row], row, classes, ignore_index)
    return labels, ignore_index if ignore_index is not None and 0 <= ignore_index < classes else -1


@implements("pick_class")
def pick_class(x: Array, label: Array, *, ignore_index: int | None) -> Array:
    """out[i] = x[i, label[i]], or 0 where the label is ignored."""
    labels, _ = _checked(label, x.shape[1], ignore_index)
    out, rows = np.zeros(len(x), x.dtype), np.flatnonzero(labels != ignore_index)
    out[rows] = x[rows, labels[rows]]
    return out


@kernel
def _sum_picked(
    part: int, parts: int, x: Floats, labels: Offsets, totals: Doubles, classes: int, skipped: int
) -> None:
    total, count = 0.0, 0
    for row, label in enumerate(labels):
        if 0 <= label < classes and label != skipped:
            total, count = total + peek(x, row * classes + label), count + 1
    totals[0], totals[1] = (0 - total) / max(count, 1), -1 / max(count, 1)


@implements("mean_class_loss")
def mean_class_loss(x: Array, label: Array, *, ignore_index: int) -> tuple[Array, Array]:
    """Minus the mean of x[i, label[i]] where the label is not ignored, and each term's factor."""
    labels, skipped = _checked(label, x.shape[1], ignore_index)
    totals = np.empty(2)
    _sum_picked(1, elements(x, (0, 1)), labels, totals, x.shape[1], skipped)
    return quietly(np.array, totals[0], x.dtype), np.array(totals[1], x.dtype)


@kernel
def _place_class(
    part: int, parts: int, value: Floats, labels: Offsets, out: Floats, classes: int, skipped: int
) -> None:
    first, last = share(len(labels), part, parts)
    out[first * classes : last * classes] = 0
    for row in range(first, last):
        if 0 <= labels[row] < classes and labels[row] != skipped:
            out[row * classes + labels[row]] = value[row]


@implements("place_class")
def place_class(value: Array, label: Array, *, classes: int, ignore_index: int | None) -> Array:
    """Zeros, but for out[i, label[i]] = value[i] where the label is not ignored."""
    labels, skipped = _checked(label, classes, ignore_index)
    out, parts = (
        pool.empty((len(value), classes), value.dtype),
        threads.parts_for(len(value) * classes),
    )
    _place_class(parts, elements(value, (0,)), labels, out.ravel(), classes, skipped)
    return out
