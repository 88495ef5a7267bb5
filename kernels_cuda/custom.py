"""Launching a user's own `cuda.jit` kernel, which takes Numba's arrays and not pointers."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from kernels_cuda import layout
from kernels_cuda.runtime.array import DeviceArray, Shape
from kernels_cuda.runtime.compilation import Variant
from kernels_cuda.runtime.device import Array, Device, Triple
from kernels_cuda.runtime.kernel import Loaded
from kernels_cuda.runtime.language import BLOCK, blocks_for

_LARGEST_GRID, _LARGEST_BLOCK, _MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024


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


def run(
    device: Device,
    kernel: Any,
    sizes: Any,
    inputs: Sequence[Array | None],
    results: Sequence[tuple[Shape, np.dtype[Any]]],
    attributes: dict[str, Any],
) -> tuple[Array, ...]:
    """`sizes` is (grid, block), or None for a thread per element of the first result."""
    if not hasattr(kernel, "py_func") or "launch_bounds" not in kernel.targetoptions:
        raise TypeError(f"cuda_kernel must be decorated with numba.cuda.jit, got {kernel!r}")
    if kernel.targetoptions.get("link"):
        raise NotImplementedError("cuda_kernel cannot link other files; write it all in Python")
    bounds = kernel.targetoptions["launch_bounds"] or _MOST_THREADS
    most = min(bounds[0] if isinstance(bounds, tuple) else bounds, _MOST_THREADS)
    outs = tuple(layout.filled(device.empty(*result), 0) for result in results)
    grid, block = sizes or (blocks_for(outs[0].size, min(most, BLOCK)), min(most, BLOCK))
    grid, block = _triple(grid, "grid", _LARGEST_GRID), _triple(block, "block", _LARGEST_BLOCK)
    if not 0 < math.prod(block) <= most:
        raise ValueError(f"a block has 1 to {most} threads, got {block}")
    arrays = [x and layout.dense(x).as_dense(x.shape) for x in inputs]
    bound = inspect.signature(kernel.py_func).bind(*arrays, *outs, **attributes)
    bound.apply_defaults()
    signature = tuple(map(_numba_type, bound.args))
    if 0 not in grid:
        if (kernel, signature) not in device.functions:
            variant = Variant(kernel, signature, kernel.py_func.__qualname__, None)
            device.functions[kernel, signature] = Loaded(variant, device)
        touched = [(x, False) for x in arrays if x is not None] + [(out, True) for out in outs]
        device.functions[kernel, signature].launch(grid, block, bound.args, touched)
    return outs
