"""The annotations, constants and device functions that all kernels are written with."""

import functools
import typing
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar

from numba import cuda, float32, float64, int32, int64, uint32, uint64

from kernels_cuda.runtime.unrolling import expand, unrolled

__all__ = ["cuda", "float32", "float64", "int32", "int64", "uint32", "uint64", "unrolled"]

# Annotations are a kernel's signature. A plain int has 32 bits, and a float 64.
In = Annotated[Any, "in"]  # a pointer to an array that the kernel only reads
Out = Annotated[Any, "out"]  # and to one that it may write
Real = Annotated[Any, "real"]  # a number with the dtype of the kernel's first array
Long = Annotated[int, "int64"]
Unsigned = Annotated[int, "uint32"]

BLOCK = 256  # threads, unless a kernel says otherwise
WARP = 32
ALL_LANES = 0xFFFFFFFF  # as a shuffle's mask

Function = TypeVar("Function", bound=Callable[..., Any])


def helper(function: Function) -> Function:
    """Mark a device function, which only CUDA kernels can call. It is inlined into them.

    It needs no annotations, and is cached with the kernels that call it.
    """
    return typing.cast(Function, cuda.jit(device=True, forceinline=True)(expand(function)))


@helper
def thread_number() -> int:
    """In the whole grid. Grids and blocks have one dimension."""
    return int32(cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x)


class Divisor(NamedTuple):
    """A number to divide by with a multiplication and a shift, where a GPU takes 20 instructions.

    After Granlund and Montgomery, "Division by invariant integers using multiplication", 1994.
    """

    size: int
    factor: Unsigned
    shift: int


@functools.lru_cache(maxsize=4096)
def divisor(size: int) -> Divisor:
    size = max(size, 1)
    shift = 31 + (size - 1).bit_length()
    return Divisor(size, -(-(1 << shift) // size), shift)


@helper
def split(number: int, by: Divisor) -> tuple[int, int]:
    """`divmod`, for 0 <= number < 2 ** 31."""
    quotient = int32((uint64(uint32(number)) * uint64(by.factor)) >> uint64(by.shift))
    return quotient, int32(number - quotient * by.size)


@helper
def is_within(position: int, size: int) -> bool:
    """0 <= position < size, in one 32-bit comparison."""
    return uint32(position) < uint32(size)


def blocks_for(count: int, each: int = BLOCK) -> int:
    return -(-count // each)
