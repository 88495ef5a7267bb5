"""A stable merge sort, in which each thread works out where one element goes. NaN is the largest.

If only the first few are wanted, every merged run is cut to that many, so the work shrinks with
each launch.
"""

from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.dtypes import is_floating
from kernels_cuda import layout
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import (
    WARP,
    Divisor,
    In,
    Out,
    blocks_for,
    divisor,
    helper,
    int32,
    split,
    thread_number,
)

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_WAYS = 4  # runs that are merged at once, after the first launch


class _Merge(NamedTuple):
    elements: int
    row: Divisor
    run: int  # the length of a sorted run. The last in a row may be shorter.
    group: Divisor  # of all the runs that become one
    kept: int  # of a group
    new_row: int
    is_first: bool  # so that each element is still in its own place


@helper
def _is_before(a: Any, b: Any, descending: bool) -> bool:
    low, high = (b, a) if descending else (a, b)
    return low < high or (high != high and low == low)


@kernel
def _merge(out: Out, new_places: Out, x: In, places: In, m: _Merge, descending: bool) -> None:
    """An element's rank is the sum of what comes before it in each run, by binary search."""
    i = thread_number()
    if i < m.elements:
        row, column = split(i, m.row)
        group, offset = split(column, m.group)
        value, rank, end = x[i], 0, min(i - offset + m.group.size, (row + 1) * m.row.size)
        for start in range(int32(i - offset), int32(end), m.run):
            low, high = start, int32(min(start + m.run, end))
            while low < high:
                middle = int32((low + high) >> 1)
                other = x[middle]
                if _is_before(other, value, descending) or (
                    middle < i and not _is_before(value, other, descending)
                ):
                    low = int32(middle + 1)
                else:
                    high = middle
            rank += low - start
        if rank < m.kept:
            target = row * m.new_row + group * m.kept + rank
            out[target], new_places[target] = value, column if m.is_first else places[i]


@implements("argsort")
def argsort(
    x: Array, *, axis: int, descending: bool, start: int = 0, stop: int | None = None
) -> Array:
    """The positions of the values that come from `start` to `stop` in order."""
    order, length = (*range(axis), *range(axis + 1, x.ndim), axis), x.shape[axis]
    stop, device = length if stop is None else stop, x.device
    values = layout.dense(layout.as_dtype(x, x.dtype if is_floating(x.dtype) else _INT64), order)
    rows, places = x.size // max(length, 1), device.empty((1,), _INT32)
    run, group, is_first = 1, min(WARP, length), True
    while x.size and stop:
        kept = min(group, stop)
        left = length // group * kept + min(length % group, kept)
        merge = _Merge(rows * length, divisor(length), run, divisor(group), kept, left, is_first)
        merged = device.empty((rows, left), values.dtype), device.empty((rows, left), _INT32)
        _merge(blocks_for(merge.elements), *merged, values, places, merge, descending)
        values, places = merged
        if group == length:
            break
        length, run, group, is_first = left, kept, min(_WAYS * kept, left), False
    found = places.as_dense((*x.shape[:axis], stop, *x.shape[axis + 1 :]), order)
    return layout.cast(found.at(*[slice(None)] * axis, slice(start, None)), dtype=_INT64)
