"""Conversions between dtypes. Those between float32 and half precision are kernels."""

import numpy as np

from kernels_cpu.dtypes import is_bfloat16, is_half
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.halves import Singles, bits_of, rounded, widened
from kernels_cpu.runtime.kernel import Array, Floats, Kernel, share_vectors
from kernels_cpu.runtime.numpy_calls import quiet
from kernels_cpu.runtime.simd import LANES
from kernels_cpu.runtime.stand_ins import StandIn
from kernels_cpu.runtime.streaming import read, write

_LEAST = 4096  # elements: NumPy is as fast with fewer


@Kernel  # not among the built-in kernels, which `warmup` compiles for float32
def _convert(part: int, parts: int, halves: Floats, singles: Singles, widens: bool) -> None:
    first, last = share_vectors(len(halves), part, parts)
    if widens:
        for i in range(first, last, LANES):
            write(singles, i, last - i, widened(read(halves, i, last - i)))
    else:
        for i in range(first, last, LANES):
            write(halves, i, last - i, rounded(halves, read(singles, i, last - i)))


def has_kernel(x: Array, dtype: np.dtype[np.generic]) -> bool:
    """Whether `convert` takes it, and is worth calling."""
    is_large = x.size >= (1 if isinstance(x, StandIn) else _LEAST)
    return is_large and x.dtype.char + dtype.char in ("fe", "fE", "ef", "Ef") and x.flags.aligned


def convert(out: Array, x: Array) -> None:
    """Both are flat and contiguous. One is of float32, and the other of half precision."""
    widens = is_half(x.dtype)
    halves, singles = (x, out) if widens else (out, x)
    _convert(threads.parts_for(2 * x.size), bits_of(halves), singles, widens)


def _rounded_to_odd(x: Array) -> Array:
    """float32 that marks in its last bit whether it is inexact, so it can be rounded again."""
    singles = x.astype(np.float32)
    bits = singles.view(np.uint32)
    is_inexact = (singles < x) | (singles > x)
    bits -= np.abs(singles) > np.abs(x)
    bits |= is_inexact
    return singles


@quiet
def convert_with_numpy(out: Array, x: Array) -> None:
    """Between any dtypes. ml_dtypes would round twice on its way to bfloat16, through float32."""
    if is_bfloat16(out.dtype) and x.itemsize >= 4 and x.dtype.char not in "fFD":
        x = _rounded_to_odd(x.astype(np.float64, copy=False))
    np.copyto(out, x, "unsafe")
