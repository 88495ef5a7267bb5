"""Looking up class labels."""

import numpy as np

from kernels_cpu import faults
from kernels_cpu.layout import elements
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, Offsets, kernel, share
from kernels_cpu.runtime.numpy_calls import quietly
from kernels_cpu.runtime.simd import peek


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
