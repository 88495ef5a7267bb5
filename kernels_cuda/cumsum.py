"""Running sums along the middle axis of a dense [outer, length, inner].

A thread has a short piece of one column. The pieces' totals get running sums of their own, from
which each piece then starts.
"""

import math
from typing import NamedTuple

import numpy as np

from kernels_cpu.dtypes import is_floating
from kernels_cuda import layout
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import (
    Divisor,
    In,
    Out,
    blocks_for,
    divisor,
    split,
    thread_number,
)

_PIECE = 16


class _Scan(NamedTuple):
    threads: int
    length: int
    pieces: Divisor
    inner: Divisor
    reverse: bool


@kernel
def _scan(out: Out, x: In, before: In, s: _Scan, only_totals: bool) -> None:
    """Floats add up in float64, or a long sum would drop its small terms."""
    thread, inner = thread_number(), s.inner.size
    if thread < s.threads:
        line, column = split(thread, s.inner)
        outer, piece = split(line, s.pieces)
        total = before.dtype(0) if only_totals or piece == 0 else before[thread - inner]
        for row in range(piece * _PIECE, min((piece + 1) * _PIECE, s.length)):
            i = (outer * s.length + (s.length - 1 - row if s.reverse else row)) * inner + column
            total += x[i]
            if not only_totals:
                out[i] = total
        if only_totals:
            out[thread] = total


def _along_middle(x: Array, reverse: bool) -> Array:
    outer, length, inner = x.shape
    pieces, wide = blocks_for(length, _PIECE), np.dtype(float if is_floating(x.dtype) else np.int64)
    totals, out = x.device.empty((outer, pieces, inner), wide), x.device.empty(x.shape, x.dtype)
    scan = _Scan(totals.size, length, divisor(pieces), divisor(inner), reverse)
    if pieces > 1:
        _scan(blocks_for(totals.size), totals, x, totals, scan, True)
        totals = _along_middle(totals, reverse=False)
    _scan(blocks_for(totals.size), out, x, totals, scan, False)
    return out


@implements("cumsum")
def cumsum(x: Array, *, axis: int, reverse: bool = False) -> Array:
    order = x.order
    sizes, middle = [x.shape[i] for i in order], order.index(axis)
    shape = math.prod(sizes[:middle]), sizes[middle], math.prod(sizes[middle + 1 :])
    return _along_middle(layout.dense(x, order).as_dense(shape), reverse).as_dense(x.shape, order)
