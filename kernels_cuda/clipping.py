"""Measuring and scaling gradients. A launch takes dozens of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernels_cpu.clipping import largest_finite
from kernels_cpu.dtypes import computed_in
from kernels_cuda import layout
from kernels_cuda.multi_tensor import SHARE, Template, launches
from kernels_cuda.reduction import reduce_sum
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.language import blocks_for

_SUM_OF_SQUARES = Template(
    "sum_of_squares",
    "out[block] adds the squares of that block's elements, in float64.",
    ("In",),
    ("out: Out",),
    (
        "total = 0.0",
        "for i in own:",
        "    total += float64(x0[i]) * float64(x0[i])",
        "total = block_sum(total)",
        "if cuda.threadIdx.x == 0:",
        "    out[cuda.blockIdx.x] = total",
    ),
)
_SCALE_BY = Template(
    "scale_by",
    "The product is in float64.",
    ("In", "Out"),
    ("factor: In",),
    ("for i in own:", "    x1[i] = float64(x0[i]) * factor[0]"),
)
_UNSCALE = Template(
    "unscale",
    "out[block] counts that block's products that are NaN or beyond `limit`, in float64.",
    ("In", "Out"),
    ("out: Out", "factor: In", "limit: Real"),
    (
        "scale, count = real(factor[0]), int32(0)",
        "for i in own:",
        "    value = x0[i] * scale",
        "    x1[i] = value",
        "    if not abs(value) <= limit:",
        "        count += 1",
        "total = block_sum(float64(count))",
        "if cuda.threadIdx.x == 0:",
        "    out[cuda.blockIdx.x] = total",
    ),
)


def _total(template: Template, rows: Sequence[Sequence[Array]], *others: Any) -> Array:
    """Of what each block leaves in `out`."""
    like, sizes = rows[0][0], [row[0].size for row in rows]
    count, first = sum(blocks_for(size, SHARE) for size in sizes), 0
    totals = like.device.empty((count,), np.dtype(np.float64))
    for launch, blocks, arguments in launches(template, rows, sizes, computed_in(like.dtype)):
        launch(blocks, *arguments, totals.at(slice(first, first + blocks)), *others)
        first += blocks
    return reduce_sum(totals, axes=(0,), keepdim=False)


def _with_outputs(*arrays: Array) -> list[tuple[Array, Array]]:
    return [(layout.dense(x, x.order), x.device.empty(x.shape, x.dtype, x.order)) for x in arrays]


@implements("sum_of_squares")
def sum_of_squares(*arrays: Array) -> Array:
    return _total(_SUM_OF_SQUARES, [[layout.dense(x, x.order)] for x in arrays])


@implements("scale_by")
def scale_by(x: Array, factor: Array, *more: Array) -> tuple[Array, ...]:
    rows = _with_outputs(x, *more)
    sizes = [out.size for _, out in rows]
    for launch, blocks, arguments in launches(_SCALE_BY, rows, sizes, computed_in(x.dtype)):
        launch(blocks, *arguments, factor)
    return tuple([out for _, out in rows])


@implements("unscale")
def unscale(x: Array, factor: Array, *more: Array) -> tuple[Array, ...]:
    rows = _with_outputs(x, *more)
    overflows = _total(_UNSCALE, rows, factor, largest_finite(x.dtype).item())
    return *[out for _, out in rows], overflows
