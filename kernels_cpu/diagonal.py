"""A matrix's diagonal, as a view that can be written."""

from numpy.lib.stride_tricks import as_strided

from kernels_cpu.registry import implements
from kernels_cpu.runtime.kernel import Array


@implements("diagonal")
def diagonal(x: Array) -> Array:
    *steps, down, across = x.strides
    return as_strided(x, x.shape[:-1], (*steps, down + across))
