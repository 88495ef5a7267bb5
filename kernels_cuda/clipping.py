"""The two passes of clipping a gradient by its norm."""

from typing import Any

import numpy as np

from kernels_cuda import elementwise, layout
from kernels_cuda.block_reduce import ReducePlan, plan_reduction, rows_of, thread_work
from kernels_cuda.reduction import block_sum, reduce_sum
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import BLOCK, In, Out, cuda, float64, helper


@kernel
def _sum_of_squares(out: Out, x: In, p: ReducePlan) -> None:
    """out[part] adds the squares of that part of the dense x, in float64."""
    work, total = thread_work(p), 0.0
    for row in rows_of(work):
        total += float64(x[row]) * float64(x[row])
    total = block_sum(total, p, cuda.shared.array(BLOCK, out.dtype))
    if work.result >= 0:
        out[work.result] = total


@implements("sum_of_squares")
def sum_of_squares(*arrays: Array) -> Array:
    sums = [_of_one(x).reshape(1) for x in arrays]
    return reduce_sum(layout.concat(*sums, axis=0), axes=(0,), keepdim=False)


def _of_one(x: Array) -> Array:
    plan = plan_reduction(1, x.size, 1, x.device.processors)
    parts = x.device.empty((plan.parts,), np.dtype(np.float64))
    _sum_of_squares(plan.blocks, parts, layout.dense(x, x.order), plan)
    return reduce_sum(parts, axes=(0,), keepdim=False)


@helper
def _scaled(x: Any, factor: float) -> float:
    """In float64."""
    return float64(x) * factor


@implements("scale_by")
def scale_by(x: Array, factor: Array, *more: Array) -> tuple[Array, ...]:
    return tuple([elementwise.compute(_scaled, x.dtype, each, factor) for each in (x, *more)])
