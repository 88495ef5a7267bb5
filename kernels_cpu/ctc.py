"""Connectionist temporal classification (Graves et al., 2006): forward-backward, in log space.

A target of S labels has 2 * S + 1 *states*: a blank, the first label, a blank, and so on. From one
frame to the next, a path stays, moves on by one state, or skips a blank between different labels.
The backward sweep is the forward one on the reversed frames and labels.

A thread has whole samples, and a vector holds neighbouring states. Log-probabilities of paths grow
with the frames, so they are kept in float64; only their differences meet `exp` and `log`, in the
input's dtype. The gradient sweeps both ways again, so nothing is kept between the passes.
"""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np

from kernels_cpu import layout
from kernels_cpu.gathering import within_range
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.capture import is_set
from kernels_cpu.runtime.elementary import exp, log, maximum
from kernels_cpu.runtime.kernel import (
    Array,
    Doubles,
    Floats,
    Offsets,
    helper,
    kernel,
    own,
    routine,
    share,
)
from kernels_cpu.runtime.simd import LANES, Vector, load, narrow, store, where, widen

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
_MOVES_PER_STATE = 16
_NEGLIGIBLE = -60.0  # a logarithm. Far smaller powers are subnormal, which is slow
_MARGIN = 2  # unreachable states before each row of a table
_FORWARD: Any = np.int64(1)  # Numba would compile a sweep for each plain integer
_BACKWARD: Any = np.int64(-1)


class _Batch(NamedTuple):
    frames: int
    classes: int
    labels: int  # in each row, with its padding
    frame_step: int
    sample_step: int
    blank: int


@helper
def _power(x: Floats, logarithm: Vector) -> Vector:
    return exp(maximum(narrow(x, logarithm), _NEGLIGIBLE))


@helper
def _log_sum(x: Floats, a: Vector, b: Vector, c: Vector) -> Vector:
    top = maximum(maximum(a, b), c)
    shift = where(top == -np.inf, 0, top)
    return top + widen(log(_power(x, a - shift) + _power(x, b - shift) + _power(x, c - shift)))


@routine
def _sweep(
    x: Floats, target: Offsets, sample: int, frames: int, way: int, p: _Batch, table: Doubles
) -> float:
    """The log-probability of the target, by a sweep one way through the frames.

    Row 0 of the table is 0 for each state that a skip may reach, and otherwise -inf. Row 1 is the
    start, and row 2 + t has the log-probability of all paths that are in each state at frame t.
    """
    if len(target) > frames:  # no path fits, and nor may the table
        return -np.inf
    states, width = 2 * len(target) + 1, 2 * len(target) + 1 + _MARGIN
    first = 0 if way == _FORWARD else len(target) - 1
    table[: 2 * width] = -np.inf
    for i in range(1, len(target)):
        if target[first + way * i] != target[first + way * (i - 1)]:
            table[_MARGIN + 2 * i + 1] = 0
    table[width + _MARGIN] = 0
    for t in range(frames + 1):  # one more step gathers the two last states
        row = (2 + t) * width + _MARGIN
        table[row - 2] = table[row - 1] = -np.inf
        for k in range(0, states, LANES):
            before, count = row - width + k, states - k
            skip = load(table, before - 2, count) + load(table, _MARGIN + k, count)
            stay, move = load(table, before, count), load(table, before - 1, count)
            store(table, row + k, count, _log_sum(x, stay, move, skip))
        if t < frames:
            frame = t if way == _FORWARD else frames - 1 - t
            start = sample * p.sample_step + frame * p.frame_step
            table[row] += x[start + p.blank]
            for i in range(len(target)):
                table[row + 2 * i + 1] += x[start + target[first + way * i]]
                table[row + 2 * i + 2] += x[start + p.blank]
    return table[(3 + frames) * width - 1]  # type: ignore[no-any-return]


@kernel
def _ctc_loss(
    part: int,
    parts: int,
    x: Floats,
    labels: Offsets,
    frames: Offsets,
    lengths: Offsets,
    out: Floats,
    p: _Batch,
    scratch: Doubles,
) -> None:
    first, last = share(len(out), part, parts)
    for n in range(first, last):
        target = labels[n * p.labels : n * p.labels + lengths[n]]
        out[n] = 0 - _sweep(x, target, n, frames[n], _FORWARD, p, own(scratch, part, parts))


@kernel
def _ctc_loss_grad(
    part: int,
    parts: int,
    x: Floats,
    labels: Offsets,
    frames: Offsets,
    lengths: Offsets,
    dout: Floats,
    grad: Floats,
    p: _Batch,
    scratch: Doubles,
) -> None:
    alphas, betas = own(scratch, 2 * part, 2 * parts), own(scratch, 2 * part + 1, 2 * parts)
    first, last = share(len(dout), part, parts)
    for n in range(first, last):
        target = labels[n * p.labels : n * p.labels + lengths[n]]
        total = _sweep(x, target, n, frames[n], _FORWARD, p, alphas)
        _sweep(x, target, n, frames[n], _BACKWARD, p, betas)
        states, width = 2 * len(target) + 1, 2 * len(target) + 1 + _MARGIN
        for t in range(p.frames):
            start = n * p.sample_step + t * p.frame_step
            row = grad[start : start + p.classes]
            for c in range(p.classes):
                row[c] = 0
            if t >= frames[n] or total == -np.inf or dout[n] == 0:
                continue
            for k in range(states):
                c = target[k // 2] if k % 2 else p.blank
                alpha = alphas[(2 + t) * width + _MARGIN + k]
                beta = betas[(2 + frames[n] - t) * width - 1 - k]
                through = alpha + beta - x[start + c] - total  # both hold this frame
                if alpha != -np.inf and not through < _NEGLIGIBLE:
                    row[c] -= dout[n] * math.exp(through)


def bad_target(value: int, position: int, classes: int, blank: int) -> Exception:
    return IndexError(
        f"label {value} at position {position} is out of range or the blank; within its "
        f"label_length, a row needs 0 <= label < {classes} and label != {blank}"
    )


@kernel
def _check_targets(
    part: int, parts: int, labels: Offsets, frames: Offsets, lengths: Offsets, p: _Batch,
    status: Offsets,
) -> None:  # fmt: skip
    for n in range(len(lengths)):
        if not (0 <= frames[n] <= p.frames and 0 <= lengths[n] <= p.labels):
            status[0] = 1
        for label in labels[n * p.labels : n * p.labels + min(max(lengths[n], 0), p.labels)]:
            if not 0 <= label < p.classes or label == p.blank:
                status[0] = 1


def _refuse(labels: Array, input_lengths: Array, label_lengths: Array, p: _Batch) -> NoReturn:
    within_range(input_lengths, size=p.frames + 1, noun="input_length")
    within_range(label_lengths, size=p.labels + 1, noun="label_length")
    is_bad = (labels < 0) | (labels >= p.classes) | (labels == p.blank)
    position = int((is_bad & (np.arange(p.labels) < label_lengths[:, None])).argmax())
    raise bad_target(labels.flat[position], position, p.classes, p.blank)


def _integers(x: Array) -> Array:
    wide = x if x.dtype == _INT64 else layout.cast(x, dtype=_INT64)
    return layout.elements(wide, tuple(range(x.ndim)))


def _prepared(
    x: Array, labels: Array, input_lengths: Array, label_lengths: Array, blank: int
) -> tuple[list[Array], _Batch, tuple[int, ...]]:
    """The inputs, checked and flat, and the order of `x`, which may lie batch first."""
    (frames, count, classes), width = x.shape, labels.shape[1]
    order, steps = (0, 1, 2), (count * classes, classes)
    if x.strides[1] > x.strides[0]:
        order, steps = (1, 0, 2), (classes, frames * classes)
    integers = [_integers(each) for each in (labels, input_lengths, label_lengths)]
    batch, status = _Batch(frames, classes, width, *steps, blank), pool.zeros((1,), _INT64)
    _check_targets(1, *integers, batch, status)
    if is_set(status):
        _refuse(labels, input_lengths, label_lengths, batch)
    return [layout.elements(x, order), *integers], batch, order


def _tables(p: _Batch, samples: int, each: int) -> tuple[int, Array]:
    """The number of parts, and scratch with `each` tables for every part."""
    size = (p.frames + 3) * (2 * min(p.labels, p.frames) + 1 + _MARGIN)
    parts = min(threads.parts_for(_MOVES_PER_STATE * size * samples), max(samples, 1))
    return parts, pool.scratch(each * parts, size, _FLOAT64)


@implements("ctc_loss")
def ctc_loss(
    x: Array, labels: Array, input_lengths: Array, label_lengths: Array, *, blank: int
) -> Array:
    """Minus the log-probability of each target, for log-probabilities [frames, batch, classes]."""
    arrays, batch, _ = _prepared(x, labels, input_lengths, label_lengths, blank)
    (parts, scratch), out = _tables(batch, len(labels), 1), pool.empty((len(labels),), x.dtype)
    _ctc_loss(parts, *arrays, out, batch, scratch)
    return out


@implements("ctc_loss_grad")
def ctc_loss_grad(
    dout: Array, x: Array, labels: Array, input_lengths: Array, label_lengths: Array, *, blank: int
) -> Array:
    """-dout times the share of a target's paths that take each class at each frame."""
    arrays, batch, order = _prepared(x, labels, input_lengths, label_lengths, blank)
    (parts, scratch), grad = _tables(batch, len(labels), 2), layout.empty(x.shape, x.dtype, order)
    _ctc_loss_grad(parts, *arrays, layout.elements(dout, (0,)), layout.flat(grad), batch, scratch)
    return grad
