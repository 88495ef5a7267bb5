"""Looking up class labels, also in a log-softmax that is not stored."""

import math

import numpy as np

from kernels_cpu import faults
from kernels_cpu.bounds import is_within
from kernels_cpu.layout import elements
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.elementary import EXP_SCALE, scaled_exp
from kernels_cpu.runtime.kernel import Array, Floats, Offsets, helper, kernel, share
from kernels_cpu.runtime.simd import (
    LANES,
    Vector,
    first_lanes,
    keep_loops_rolled,
    lane_max,
    lane_sum,
    load,
    peek,
    prefetch,
    splat,
    where,
    widen,
)
from kernels_cpu.runtime.streaming import read, write

_BLOCK = 64 * LANES  # elements that are summed before going to float64


def _checked(label: Array, classes: int, ignore_index: int | None) -> tuple[Array, int]:
    """Labels that a kernel can trust, and the class that it skips, or else -1.

    It also skips any label that is not a class.
    """
    labels = elements(label.astype(np.int64, copy=False), (0,))
    if labels.size and not is_within(labels, classes, ignore_index):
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
    part: int, parts: int, x: Floats, labels: Offsets, mean: Floats, factor: Floats, classes: int,
    skipped: int,
) -> None:  # fmt: skip
    total, count = 0.0, 0
    for row, label in enumerate(labels):
        if 0 <= label < classes and label != skipped:
            total, count = total + peek(x, row * classes + label), count + 1
    mean[0], factor[0] = (0 - total) / max(count, 1), -1 / max(count, 1)


@implements("mean_class_loss")
def mean_class_loss(x: Array, label: Array, *, ignore_index: int) -> tuple[Array, Array]:
    """Minus the mean of x[i, label[i]] where the label is not ignored, and each term's factor."""
    labels, skipped = _checked(label, x.shape[1], ignore_index)
    mean, factor = pool.empty((), x.dtype), pool.empty((), x.dtype)
    _sum_picked(1, elements(x, (0, 1)), labels, mean.ravel(), factor.ravel(), x.shape[1], skipped)
    return mean, factor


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


@helper
def _scores(x: Floats, i: int, stop: int) -> Vector:
    if stop - i >= LANES:
        return load(x, i, LANES)
    return where(first_lanes(stop - i), load(x, i, stop - i), -np.inf)


@helper
def _greater(a: Vector, b: Vector) -> Vector:
    return where(a > b, a, b)


@kernel
def _pick_log_softmax(
    part: int, parts: int, x: Floats, labels: Offsets, out: Floats, highest: Floats,
    inverse: Floats, classes: int, skipped: int,
) -> None:  # fmt: skip
    """Two passes over a row. The second, which computes, fetches the next row for its first."""
    keep_loops_rolled()
    for row in range(*share(len(labels), part, parts)):
        start, stop, label = row * classes, (row + 1) * classes, labels[row]
        most, total = splat(x, -np.inf), widen(splat(x, 0))
        for i in range(start, stop, LANES):
            most = _greater(_scores(x, i, stop), most)
        peak = lane_max(most)
        for top in range(start, stop, _BLOCK):
            block = splat(x, 0)
            for i in range(top, min(top + _BLOCK, stop), LANES):
                prefetch(x, i + classes)
                block += scaled_exp(_scores(x, i, stop) - peak)
            total += widen(block)
        powers = lane_sum(total) / EXP_SCALE
        highest[row], inverse[row], out[row] = peak, 1 / powers, 0
        if 0 <= label < classes and label != skipped:
            out[row] = x[start + label] - peak - math.log(powers)


@implements("pick_log_softmax")
def pick_log_softmax(x: Array, label: Array, *, ignore_index: int) -> tuple[Array, ...]:
    """log_softmax(x)[i, label[i]], each row's greatest score, and its greatest probability."""
    labels, skipped = _checked(label, x.shape[1], ignore_index)
    results = tuple(pool.empty((len(x),), x.dtype) for _ in range(3))
    parts = threads.parts_for(2 * x.size)
    _pick_log_softmax(parts, elements(x, (0, 1)), labels, *results, x.shape[1], skipped)
    return results


@kernel
def _pick_log_softmax_grad(
    part: int, parts: int, x: Floats, dout: Floats, labels: Offsets, highest: Floats,
    inverse: Floats, out: Floats, classes: int, skipped: int,
) -> None:  # fmt: skip
    keep_loops_rolled()
    for row in range(*share(len(labels), part, parts)):
        start, stop, label = row * classes, (row + 1) * classes, labels[row]
        if not 0 <= label < classes or label == skipped or dout[row] == 0:
            out[start:stop] = 0
            continue
        peak, scale, factor = highest[row], splat(x, inverse[row] / EXP_SCALE), -dout[row]
        for i in range(start, stop, LANES):
            write(out, i, stop - i, scaled_exp(read(x, i, stop - i) - peak) * scale * factor)
        out[start + label] += dout[row]


@implements("pick_log_softmax_grad")
def pick_log_softmax_grad(
    dout: Array, x: Array, label: Array, highest: Array, inverse: Array, *, ignore_index: int
) -> Array:
    """dout * (one_hot(label) - softmax(x)), in one pass."""
    labels, skipped = _checked(label, x.shape[1], ignore_index)
    dout, highest, inverse = (elements(vector, (0,)) for vector in (dout, highest, inverse))
    out, parts = pool.empty(x.shape, x.dtype), threads.parts_for(3 * x.size)
    inputs = elements(x, (0, 1)), dout, labels, highest, inverse
    _pick_log_softmax_grad(parts, *inputs, out.ravel(), x.shape[1], skipped)
    return out
