"""Launching a user's own `cuda.jit` kernel, which takes Numba's arrays and not pointers."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError

from kernels_cpu.runtime.diagnosis import explaining
from kernels_cuda import layout
from kernels_cuda.block_reduce import block_max, block_sum
from kernels_cuda.runtime.array import DeviceArray, Shape
from kernels_cuda.runtime.compilation import Variant, fingerprint_of
from kernels_cuda.runtime.device import Array, Device, Triple, selected
from kernels_cuda.runtime.kernel import Loaded
from kernels_cuda.runtime.language import BLOCK, WARP, blocks_for
from kernels_cuda.runtime.pointers import QUAD_ALIGNMENT

_LARGEST_GRID, _LARGEST_BLOCK, _MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
_REDUCTIONS: tuple[Any, ...] = block_sum, block_max


def _triple(sizes: Any, name: str, largest: Triple) -> Any:
    given = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)
    padded = given + (1,) * (3 - len(given))
    if len(padded) > 3 or not all(
        isinstance(size, int | np.integer) and 0 <= size <= most
        for size, most in zip(padded, largest, strict=False)
    ):
        raise ValueError(f"a {name} has up to three whole sizes, at most {largest}; got {sizes}")
    return tuple(map(int, padded))


def _numba_type(value: Any) -> Any:
    if isinstance(value, DeviceArray):
        return numba.types.Array(numba.from_dtype(value.dtype), value.ndim, "C")
    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types([_numba_type(item) for item in value])
    if isinstance(value, int | float | np.integer | np.floating | np.bool_ | None):
        return numba.typeof(value)
    raise TypeError(f"a CUDA kernel's attributes are numbers and tuples, got {value!r}")


def _launch_sizes(sizes: Any, count: int, most: int) -> tuple[Triple, Triple, int]:
    if sizes is None:
        sizes = blocks_for(count, min(most, BLOCK)), min(most, BLOCK)
    if not isinstance(sizes, tuple | list) or len(sizes) not in (2, 3):
        raise TypeError(f"a launch is (grid, block) or (grid, block, shared_bytes), got {sizes!r}")
    grid, block, shared_bytes = (*sizes, 0)[:3]
    grid, block = _triple(grid, "grid", _LARGEST_GRID), _triple(block, "block", _LARGEST_BLOCK)
    if not 0 < math.prod(block) <= most:
        raise ValueError(f"a block has 1 to {most} threads, got {block}")
    if not isinstance(shared_bytes, int | np.integer) or shared_bytes < 0:
        raise ValueError(f"shared_bytes must be a whole number, got {shared_bytes!r}")
    return grid, block, int(shared_bytes)


def _loaded(kernel: Any, signature: tuple[Any, ...], device: Device) -> tuple[Loaded, bool]:
    """And whether it reduces over blocks."""
    label = kernel.py_func.__qualname__.rpartition("<locals>.")[2]
    fingerprint = fingerprint_of(kernel, signature)
    with explaining(label, NumbaError):
        loaded = Loaded(Variant(kernel, signature, label, fingerprint), device)
    return loaded, any(each.py_func in fingerprint.definitions for each in _REDUCTIONS)


def _aligned(x: Array) -> Array:
    axes = tuple(range(x.ndim))
    dense = layout.copy(x, order=axes) if x.address % QUAD_ALIGNMENT else layout.dense(x)
    return dense.as_dense(x.shape)


def arrays_for(
    inputs: Sequence[Array | None], results: Sequence[tuple[Shape, np.dtype[Any]]]
) -> tuple[list[Array | None], list[Array]]:
    """As on the CPU. They are also aligned for `load_quad`."""
    outs = [layout.full(shape=shape, value=0, dtype=dtype) for shape, dtype in results]
    return [x and _aligned(x) for x in inputs], outs


def launch(
    kernel: Any, sizes: Any, outs: Sequence[Array], /, *arguments: Any, **keywords: Any
) -> None:
    """`sizes` is (grid, block), and perhaps the bytes of dynamic shared memory, or else None for a
    thread per element of the first of `outs`. Those are the arguments that may be written."""
    selected.expect_no_capture("it launches a user's kernel")
    if not hasattr(kernel, "py_func") or "launch_bounds" not in kernel.targetoptions:
        raise TypeError(f"cuda_kernel must be decorated with numba.cuda.jit, got {kernel!r}")
    if kernel.targetoptions.get("link"):
        raise NotImplementedError("cuda_kernel cannot link other files; write it all in Python")
    bounds = kernel.targetoptions["launch_bounds"] or _MOST_THREADS
    most = min(bounds[0] if isinstance(bounds, tuple) else bounds, _MOST_THREADS)
    grid, block, shared_bytes = _launch_sizes(sizes, outs[0].size, most)
    bound = inspect.signature(kernel.py_func).bind(*arguments, **keywords)
    bound.apply_defaults()
    signature, device = tuple(map(_numba_type, bound.args)), outs[0].device
    if 0 in grid:
        return
    if (kernel, signature) not in device.functions:
        device.functions[kernel, signature] = _loaded(kernel, signature, device)
    loaded, reduces = device.functions[kernel, signature]
    if reduces and math.prod(block) % WARP:
        raise ValueError(
            f"{loaded.variant.label} calls block_sum or block_max, so its block must have a "
            f"multiple of {WARP} threads; got {block}"
        )
    touched = [(x, x in outs) for x in bound.args if isinstance(x, DeviceArray)]
    loaded.launch(grid, block, bound.args, touched, shared_bytes)
