"""A matrix's diagonal, as a view that can be written."""

from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array


@implements("diagonal")
def diagonal(x: Array) -> Array:
    *steps, down, across = x.strides
    return x.view(x.shape[:-1], (*steps, down + across))
