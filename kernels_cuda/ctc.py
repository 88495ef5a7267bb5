"""Connectionist temporal classification. `kernels_cpu/ctc.py` has the method and its words.

Bad lengths and labels are device errors. Until one is raised, a length is clipped to its range, and
a bad label is read as the blank.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.ctc import bad_target
from kernels_cuda import layout
from kernels_cuda.device_errors import report_error
from kernels_cuda.indexing import within_range
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import (
    BLOCK,
    In,
    Out,
    blocks_for,
    cuda,
    helper,
    int32,
    thread_number,
)

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)


class _Batch(NamedTuple):
    frames: int
    samples: int
    classes: int
    labels: int  # in each row, with its padding
    blank: int


@helper
def _clipped(length: int, most: int) -> int:
    return int32(min(max(length, 0), most))


@helper
def _class_of(labels: In, sample: int, state: int, p: _Batch) -> int:
    label = labels[sample * p.labels + (state >> 1)] if state & 1 else p.blank
    return int32(label if 0 <= label < p.classes else p.blank)


@helper
def _row(table: int, row: int, p: _Batch) -> int:
    """Row 0 is the start, row 1 + t is frame t, and one more gathers the two last states."""
    return int32((table * (p.frames + 2) + row) * (2 * p.labels + 1))


@helper
def _log_sum(x: In, a: Any, b: Any, c: Any) -> Any:
    top = max(a, b, c)
    shift = 0.0 if top == -math.inf else top
    total = math.exp(x.dtype(a - shift)) + math.exp(x.dtype(b - shift))
    return shift + math.log(total + math.exp(x.dtype(c - shift)))


@kernel
def _sweep(
    out: Out,
    tables: Out,
    x: In,
    labels: In,
    input_lengths: In,
    label_lengths: In,
    p: _Batch,
    record: Out,
    number: int,
) -> None:
    """Block n fills the table of sample n, and writes its loss. Block `samples + n`, if launched,
    does so backward. Threads share the states, and meet after each frame. Tables are float64,
    since their values grow with the frames; `exp` and `log` get only differences."""
    table, thread = cuda.blockIdx.x, cuda.threadIdx.x
    sample, is_reversed = table % p.samples, table >= p.samples
    frames = _clipped(input_lengths[sample], p.frames)
    last = 2 * _clipped(label_lengths[sample], p.labels)
    for k in range(thread, last + 1, BLOCK):
        tables[_row(table, 0, p) + k] = -math.inf if k else 0.0
        if k & 1 and _class_of(labels, sample, k, p) == p.blank:
            position = sample * p.labels + (k >> 1)
            report_error(record, number, labels[position], position)
    for t in range(frames + 1):
        cuda.syncthreads()
        before = _row(table, t, p)
        start = ((frames - 1 - t if is_reversed else t) * p.samples + sample) * p.classes
        for k in range(thread, last + 1, BLOCK):
            state, earlier = (last - k, last - k + 2) if is_reversed else (k, k - 2)
            own = _class_of(labels, sample, state, p)
            skips = k > 1 and own != _class_of(labels, sample, earlier, p)
            move = tables[before + k - 1] if k else -math.inf
            total = _log_sum(
                x, tables[before + k], move, tables[before + k - 2] if skips else -math.inf
            )
            tables[_row(table, t + 1, p) + k] = total + x[start + own] if t < frames else total
            if t == frames and k == last:
                out[table] = 0 - total


@kernel
def _shares(
    grad: Out,
    dout: In,
    tables: In,
    x: In,
    labels: In,
    input_lengths: In,
    label_lengths: In,
    p: _Batch,
) -> None:
    """A thread has one frame of one sample, in a `grad` of zeros. It goes through the states in
    order, so repeated labels need no atomics. It adds the tables' logarithms in float64."""
    t, sample = thread_number() // p.samples, thread_number() % p.samples
    frames = _clipped(input_lengths[sample], p.frames)
    last = 2 * _clipped(label_lengths[sample], p.labels)
    total = tables[_row(sample, frames + 1, p) + last]
    if t < frames and total != -math.inf and dout[sample] != dout.dtype(0):
        for k in range(last + 1):
            place = thread_number() * p.classes + _class_of(labels, sample, k, p)
            alpha = tables[_row(sample, 1 + t, p) + k]
            beta = tables[_row(p.samples + sample, frames - t, p) + last - k]
            if alpha != -math.inf:
                grad[place] -= dout[sample] * math.exp(x.dtype(alpha + beta - x[place] - total))


def _swept(
    x: Array, labels: Array, input_lengths: Array, label_lengths: Array, blank: int, ways: int
) -> tuple[Array, tuple[Any, ...]]:
    """The losses, and the arguments that `_sweep` and `_shares` have in common."""
    p, device = _Batch(x.shape[0], x.shape[1], x.shape[2], labels.shape[1], blank), x.device
    within_range(input_lengths, size=p.frames + 1, noun="input_length")
    within_range(label_lengths, size=p.labels + 1, noun="label_length")
    integers = [layout.as_dtype(each, _INT64) for each in (labels, input_lengths, label_lengths)]
    tables = device.empty((ways * p.samples, p.frames + 2, 2 * p.labels + 1), _FLOAT64)
    out = device.empty((ways * p.samples,), x.dtype)
    common = tables, *map(layout.dense, (x, *integers)), p
    _sweep(
        out.size, out, *common, device.record, device.register_error(bad_target, p.classes, blank)
    )
    return out, common


@implements("ctc_loss")
def ctc_loss(
    x: Array, labels: Array, input_lengths: Array, label_lengths: Array, *, blank: int
) -> Array:
    return _swept(x, labels, input_lengths, label_lengths, blank, ways=1)[0]


@implements("ctc_loss_grad")
def ctc_loss_grad(
    dout: Array, x: Array, labels: Array, input_lengths: Array, label_lengths: Array, *, blank: int
) -> Array:
    _, common = _swept(x, labels, input_lengths, label_lengths, blank, ways=2)
    grad = layout.filled(x.device.empty(x.shape, x.dtype), 0)
    _shares(blocks_for(x.shape[0] * x.shape[1]), grad, layout.dense(dout), *common)
    return grad
