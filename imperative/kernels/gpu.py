"""Device functions for `numba.cuda.jit` kernels: block reductions, 128-bit loads and mathematics.

Only kernels and their helpers can call them. The module needs numba-cuda, but no card.
"""

from imperative.core.devices import missing_extra as _missing_extra

if _problem := _missing_extra():
    raise ImportError(f"{__name__} cannot be imported, since {_problem}")

from kernels_cuda.block_reduce import block_max, block_sum
from kernels_cuda.formulas import (
    cos,
    erf,
    exp,
    expm1,
    floor,
    log,
    log1p,
    maximum,
    minimum,
    sigmoid,
    sin,
    sqrt,
    tanh,
)
from kernels_cuda.formulas import float_power as power
from kernels_cuda.runtime.language import helper
from kernels_cuda.runtime.numbers import like
from kernels_cuda.runtime.pointers import load_quad, pointer_to, store_quad

__all__ = [
    "block_max",
    "block_sum",
    "cos",
    "erf",
    "exp",
    "expm1",
    "floor",
    "helper",
    "like",
    "load_quad",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "pointer_to",
    "power",
    "sigmoid",
    "sin",
    "sqrt",
    "store_quad",
    "tanh",
]
