"""Tools for CPU kernels: threads, SIMD vectors, their elementary functions, and the disk cache.

Write a kernel with `kernel`, and annotate its arrays as `Floats` or `Array` and its numbers as
`Real`, `int`, `float` or `bool`. A vector has `LANES` elements: 16 with AVX-512, 8 with AVX, and 4
otherwise. Vectors have `+ - * /`, `abs` and comparisons, and exist only within kernels and helpers.
"""

from kernels_cpu.custom import kernel
from kernels_cpu.runtime.elementary import (
    cos,
    erf,
    exp,
    expm1,
    floor,
    log,
    log1p,
    maximum,
    minimum,
    power,
    sigmoid,
    sin,
    tanh,
)
from kernels_cpu.runtime.kernel import Array, Floats, Real, helper, share
from kernels_cpu.runtime.simd import (
    LANES,
    first_lanes,
    fma,
    lane_max,
    lane_sum,
    splat,
    sqrt,
    where,
    widen,
)
from kernels_cpu.runtime.streaming import read as load
from kernels_cpu.runtime.streaming import write as store
from kernels_cpu.runtime.threads import parts_for

__all__ = [
    "LANES",
    "Array",
    "Floats",
    "Real",
    "cos",
    "erf",
    "exp",
    "expm1",
    "first_lanes",
    "floor",
    "fma",
    "helper",
    "kernel",
    "lane_max",
    "lane_sum",
    "load",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "parts_for",
    "power",
    "share",
    "sigmoid",
    "sin",
    "splat",
    "sqrt",
    "store",
    "tanh",
    "where",
    "widen",
]
