"""Complex numbers, which are left to NumPy. A GPU sends them to the host."""

import numpy as np

from kernels_cpu import layout
from kernels_cpu.dtypes import complex_of, real_of
from kernels_cpu.registry import implements
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.numpy_calls import quiet


@implements("complex")
def from_parts(real: Array, imag: Array) -> Array:
    shape = np.broadcast_shapes(real.shape, imag.shape)
    order = layout.memory_order(real) if real.shape == shape else tuple(range(len(shape)))
    out = layout.empty(shape, complex_of(real.dtype), order)
    out.real, out.imag = real, imag
    return out


@implements("conj")
def conj(x: Array) -> Array:
    return np.conjugate(x, out=layout.empty(x.shape, x.dtype, layout.memory_order(x)))


def _real_like(x: Array) -> Array:
    return layout.empty(x.shape, real_of(x.dtype), layout.memory_order(x))


@implements("modulus")
@quiet
def modulus(x: Array) -> Array:
    return np.absolute(x, out=_real_like(x))


@implements("angle")
@quiet
def angle(x: Array) -> Array:
    np.arctan2(x.imag, x.real, out=(out := _real_like(x)))
    return out
