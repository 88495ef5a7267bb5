"""Reductions over a sorted tuple of axes, and softmax."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernels_cuda import elementwise, formulas, layout
from kernels_cuda.indexing import positions
from kernels_cuda.runtime.array import Array
from kernels_cuda.runtime.kernel import Kernel, kernel
from kernels_cuda.runtime.language import BLOCK, In, Out, Real, cuda, helper
from kernels_cuda.teams import LONGEST_SHARE, Teams, across_team, rows_of, seat_in, teams_for

Axes = tuple[int, ...]
Combine = Callable[[Any, Any], Any]

_INT64 = np.dtype(np.int64)
_NOWHERE = 2**62

team_sum, _team_maximum = across_team(formulas.add), across_team(formulas.maximum)


@functools.cache
def _reduction(combine: Combine) -> Kernel:
    combined = across_team(combine)

    def reduce(out: Out, x: In, t: Teams, neutral: Real) -> None:
        """out[outer, part, inner] combines that part of x[outer, :, inner]."""
        seat, value = seat_in(t), neutral
        for row in rows_of(seat):
            value = combine(value, x[seat.start + row * t.inner])
        value = combined(value, t, cuda.shared.array(BLOCK, out.dtype))
        if seat.result >= 0:
            out[seat.result] = value

    return kernel(reduce).standing_for(combine)


@kernel
def _softmax(out: Out, x: In, t: Teams, as_logarithm: bool) -> None:
    """A team passes over its whole row three times. The last two find it in the cache."""
    seat, board = seat_in(t), cuda.shared.array(BLOCK, out.dtype)
    highest, total = out.dtype(-math.inf), out.dtype(0)
    for row in rows_of(seat):
        highest = formulas.maximum(highest, x[seat.start + row * t.inner])
    highest = _team_maximum(highest, t, board)
    for row in rows_of(seat):
        total += math.exp(x[seat.start + row * t.inner] - highest)
    total = team_sum(total, t, board)
    for row in rows_of(seat):
        i = seat.start + row * t.inner
        below = x[i] - highest
        out[i] = below - math.log(total) if as_logarithm else math.exp(below) / total


def reduce_middle(x: Array, combine: Combine = formulas.add, neutral: float = 0) -> Array:
    """From a dense [outer, length, inner] to [outer, 1, inner], in as many stages as it takes."""
    outer, length, inner = x.shape
    teams = teams_for(outer, length, inner, x.device.processors)
    out = x.device.empty((outer, teams.parts, inner), x.dtype)
    _reduction(combine)(teams.blocks if out.size else 0, out, x, teams, neutral)
    return out if teams.parts == 1 else reduce_middle(out, combine, neutral)


def _reduce(x: Array, axes: Axes, keepdim: bool, combine: Combine, neutral: float) -> Array:
    """Each run of reduced axes that are adjacent in memory takes a pass, the innermost first."""
    order = x.order
    result = layout.dense(layout.as_dtype(x, x.dtype if x.dtype.kind == "f" else _INT64), order)
    present = [axis for axis in order if x.shape[axis] != 1]
    runs = [
        (is_reduced, math.prod(x.shape[axis] for axis in run))
        for is_reduced, run in itertools.groupby(present, axes.__contains__)
    ]
    sizes, inner = [size for _, size in runs], 1
    for is_reduced, _ in reversed(runs):
        size = sizes.pop()
        if is_reduced:
            result = reduce_middle(
                result.as_dense((math.prod(sizes), size, inner)), combine, neutral
            )
        else:
            inner *= size
    kept = result.as_dense(tuple([1 if i in axes else n for i, n in enumerate(x.shape)]), order)
    if result is x or kept.dtype != x.dtype:
        kept = layout.cast(kept, dtype=x.dtype)
    return kept if keepdim else kept.at(*[0 if i in axes else slice(None) for i in range(x.ndim)])


def reduce_sum(x: Array, *, axes: Axes, keepdim: bool) -> Array:
    return _reduce(x, axes, keepdim, formulas.add, 0)


def sum_to(x: Array, *, shape: tuple[int, ...]) -> Array:
    """Undo a broadcast from `shape`. If there was none, the result is `x` itself."""
    if x.shape == shape:
        return x
    added = x.ndim - len(shape)
    axes = *range(added), *(added + i for i, size in enumerate(shape) if size == 1)
    return reduce_sum(x, axes=axes, keepdim=True).at(*[0] * added)


def reduce_max(x: Array, *, axes: Axes, keepdim: bool) -> Array:
    lowest = -math.inf if x.dtype.kind == "f" else -(2**63)
    return _reduce(x, axes, keepdim, formulas.maximum, lowest)


def reduce_min(x: Array, *, axes: Axes, keepdim: bool) -> Array:
    highest = math.inf if x.dtype.kind == "f" else 2**63 - 1
    return _reduce(x, axes, keepdim, formulas.minimum, highest)


@helper
def _position_if_extreme(x: Any, extreme: Any, position: int) -> int:
    return position if x == extreme or x != x else _NOWHERE


def arg_extreme(x: Array, *, axis: int, keepdim: bool, largest: bool) -> Array:
    """The position of the first maximum or minimum; NaN counts as both."""
    extreme = (reduce_max if largest else reduce_min)(x, axes=(axis,), keepdim=True)
    along = positions(x.device, x.shape[axis]).at(slice(None), *[None] * (x.ndim - axis - 1))
    found = elementwise.compute(_position_if_extreme, _INT64, x, extreme, along)
    return reduce_min(found, axes=(axis,), keepdim=keepdim)


def _in_two_stages(x: Array, axis: int, as_logarithm: bool) -> Array:
    below = elementwise.subtract(x, reduce_max(x, axes=(axis,), keepdim=True))
    powers = elementwise.exp(below)
    total = reduce_sum(powers, axes=(axis,), keepdim=True)
    if as_logarithm:
        return elementwise.subtract(below, elementwise.log(total), into=below)
    return elementwise.divide(powers, total, into=powers)


def _normalized_exponential(x: Array, axis: int, as_logarithm: bool) -> Array:
    order = x.order
    sizes, middle = [x.shape[i] for i in order], order.index(axis)
    teams = teams_for(
        math.prod(sizes[:middle]), sizes[middle], math.prod(sizes[middle + 1 :]), None
    )
    if teams.length > 2 * LONGEST_SHARE << teams.member_bits:
        return _in_two_stages(x, axis, as_logarithm)
    out = x.device.empty(x.shape, x.dtype, order)
    _softmax(teams.blocks if out.size else 0, out, layout.dense(x, order), teams, as_logarithm)
    return out


def softmax(x: Array, *, axis: int) -> Array:
    return _normalized_exponential(x, axis, as_logarithm=False)


def log_softmax(x: Array, *, axis: int) -> Array:
    return _normalized_exponential(x, axis, as_logarithm=True)
