"""Reductions over a sorted tuple of axes, and softmax."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernels_cpu.dtypes import is_floating
from kernels_cuda import elementwise, formulas, layout
from kernels_cuda.block_reduce import (
    LONGEST_SHARE,
    ReducePlan,
    block_reduce,
    plan_reduction,
    rows_of,
    thread_work,
)
from kernels_cuda.indexing import positions
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import Kernel, kernel
from kernels_cuda.runtime.language import BLOCK, In, Out, Real, cuda, helper
from kernels_cuda.runtime.numbers import like

Axes = tuple[int, ...]
Combine = Callable[[Any, Any], Any]

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
_NOWHERE = 2**62

block_sum, _block_maximum = block_reduce(formulas.add), block_reduce(formulas.maximum)


@functools.cache
def _reduction(combine: Combine) -> Kernel:
    combined = block_reduce(combine)

    def reduce(out: Out, x: In, p: ReducePlan, neutral: Real) -> None:
        """out[outer, part, inner] combines that part of x[outer, :, inner]."""
        work, value = thread_work(p), neutral
        for row in rows_of(work):
            value = combine(value, x[work.start + row * p.inner])
        value = combined(value, p, cuda.shared.array(BLOCK, out.dtype))
        if work.result >= 0:
            out[work.result] = value

    return kernel(reduce).named_after(combine)


@kernel
def _softmax(out: Out, x: In, p: ReducePlan, as_logarithm: bool) -> None:
    """A thread group passes over its whole row three times. The last two find it in the cache."""
    work, shared = thread_work(p), cuda.shared.array(BLOCK, out.dtype)
    highest, total = out.dtype(-math.inf), out.dtype(0)
    for row in rows_of(work):
        highest = formulas.maximum(highest, x[work.start + row * p.inner])
    highest = _block_maximum(highest, p, shared)
    for row in rows_of(work):
        total += math.exp(x[work.start + row * p.inner] - highest)
    total = block_sum(total, p, shared)
    for row in rows_of(work):
        i = work.start + row * p.inner
        below = x[i] - highest
        out[i] = below - math.log(total) if as_logarithm else math.exp(below) / total


def reduce_middle(x: Array, combine: Combine = formulas.add, neutral: float = 0) -> Array:
    """From a dense [outer, length, inner] to [outer, 1, inner], in as many stages as it takes."""
    outer, length, inner = x.shape
    plan = plan_reduction(outer, length, inner, x.device.processors)
    out = x.device.empty((outer, plan.parts, inner), x.dtype)
    _reduction(combine)(plan.blocks if out.size else 0, out, x, plan, neutral)
    return out if plan.parts == 1 else reduce_middle(out, combine, neutral)


def _reduce(x: Array, axes: Axes, keepdim: bool, combine: Combine, neutral: float) -> Array:
    """Each run of reduced axes that are adjacent in memory takes a pass, the innermost first."""
    order = x.order
    result = layout.dense(layout.as_dtype(x, x.dtype if is_floating(x.dtype) else _INT64), order)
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


@implements("reduce_sum")
def reduce_sum(x: Array, *, axes: Axes, keepdim: bool) -> Array:
    return _reduce(x, axes, keepdim, formulas.add, 0)


@implements("sum_to")
def sum_to(x: Array, *, shape: tuple[int, ...]) -> Array:
    """Undo a broadcast from `shape`. If there was none, the result is `x` itself."""
    if x.shape == shape:
        return x
    added = x.ndim - len(shape)
    axes = *range(added), *(added + i for i, size in enumerate(shape) if size == 1)
    return reduce_sum(x, axes=axes, keepdim=True).at(*[0] * added)


@implements("reduce_max")
def reduce_max(x: Array, *, axes: Axes, keepdim: bool) -> Array:
    lowest = -math.inf if is_floating(x.dtype) else -(2**63)
    return _reduce(x, axes, keepdim, formulas.maximum, lowest)


@implements("reduce_min")
def reduce_min(x: Array, *, axes: Axes, keepdim: bool) -> Array:
    highest = math.inf if is_floating(x.dtype) else 2**63 - 1
    return _reduce(x, axes, keepdim, formulas.minimum, highest)


@implements("reduce_prod")
def reduce_prod(x: Array, *, axes: Axes) -> Array:
    """It keeps the axes. In float64, partial products of float32 hardly ever overflow."""
    kept = _reduce(layout.as_dtype(x, _FLOAT64), axes, True, formulas.strong_multiply, 1)
    return layout.as_dtype(kept, x.dtype)


@helper
def _unit(peak: Any) -> Any:
    return peak if like(peak, 0) < peak < like(peak, math.inf) else like(peak, 1)


@helper
def _scaled_square(x: Any, peak: Any) -> Any:
    ratio = x / _unit(peak)
    return ratio * ratio


@helper
def _scaled_root(total: Any, peak: Any, divisor: Any) -> Any:
    return math.sqrt(total / divisor) * _unit(peak)


@implements("root_sum_squares")
def root_sum_squares(x: Array, *, axes: Axes, divisor: int) -> Array:
    """It keeps the axes. Each row is scaled by its largest magnitude, so no square overflows."""
    peak = reduce_max(elementwise.absolute(x), axes=axes, keepdim=True)
    squares = elementwise.compute(_scaled_square, x.dtype, x, peak)
    total, count = reduce_sum(squares, axes=axes, keepdim=True), x.device.empty((), x.dtype)
    return elementwise.compute(_scaled_root, x.dtype, total, peak, layout.filled(count, divisor))


@helper
def _position_if_extreme(x: Any, extreme: Any, position: int) -> int:
    return position if x == extreme or x != x else _NOWHERE


@implements("arg_extreme")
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
    plan = plan_reduction(
        math.prod(sizes[:middle]), sizes[middle], math.prod(sizes[middle + 1 :]), None
    )
    if plan.length > 2 * LONGEST_SHARE << plan.member_bits:
        return _in_two_stages(x, axis, as_logarithm)
    out = x.device.empty(x.shape, x.dtype, order)
    _softmax(plan.blocks if out.size else 0, out, layout.dense(x, order), plan, as_logarithm)
    return out


@implements("softmax")
def softmax(x: Array, *, axis: int) -> Array:
    return _normalized_exponential(x, axis, as_logarithm=False)


@implements("log_softmax")
def log_softmax(x: Array, *, axis: int) -> Array:
    return _normalized_exponential(x, axis, as_logarithm=True)
