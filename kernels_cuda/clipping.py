"""The two passes of clipping gradients by their joint norm. A launch takes dozens of them."""

import numpy as np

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


@implements("sum_of_squares")
def sum_of_squares(*arrays: Array) -> Array:
    rows, sizes = [[layout.dense(x, x.order)] for x in arrays], [x.size for x in arrays]
    count, first = sum(blocks_for(size, SHARE) for size in sizes), 0
    totals = arrays[0].device.empty((count,), np.dtype(np.float64))
    for launch, blocks, arguments in launches(_SUM_OF_SQUARES, rows, sizes, arrays[0].dtype):
        launch(blocks, *arguments, totals.at(slice(first, first + blocks)))
        first += blocks
    return reduce_sum(totals, axes=(0,), keepdim=False)


@implements("scale_by")
def scale_by(x: Array, factor: Array, *more: Array) -> tuple[Array, ...]:
    rows = [
        (layout.dense(each, each.order), x.device.empty(each.shape, x.dtype, each.order))
        for each in (x, *more)
    ]
    sizes = [out.size for _, out in rows]
    for launch, blocks, arguments in launches(_SCALE_BY, rows, sizes, x.dtype):
        launch(blocks, *arguments, factor)
    return tuple([out for _, out in rows])
