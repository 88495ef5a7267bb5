"""The two decorators that kernels are written with.

A kernel is a serial function `(part, parts, ...)` that does its share of a job and writes into
arrays that its caller allocated. Its annotations are its signature, so it is compiled once for each
dtype, never for a shape or layout, and arguments of any other type are refused.
"""

import typing
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numba
import numpy as np
from numba import types
from numba.core.registry import CPUDispatcher
from numpy.typing import NDArray

from kernels_cpu.runtime import threads
from kernels_cpu.runtime.capture import current
from kernels_cpu.runtime.compilation import OPTIONS, compile_cached

Array = NDArray[Any]

# Arrays are flat and contiguous. Floats and Real have the dtype of the kernel's first array.
Floats = Annotated[Array, lambda real: real[::1]]
Real = Annotated[float, lambda real: real]
Doubles = Annotated[Array, lambda _: types.float64[::1]]
Offsets = Annotated[Array, lambda _: types.int64[::1]]
Flags = Annotated[Array, lambda _: types.uint8[::1]]  # booleans, as bytes
Positions = Annotated[Array, lambda _: types.int32[::1]]
# If a kernel's first array is one of these and holds no floats, its Floats are float32.
Narrow = Annotated[Array, lambda real: real[::1]]  # floats, or the bits of `halves.py`
Packed = Annotated[Array, lambda real: real[::1]]  # floats, or the pairs of `pairs.py`
Pairs = Annotated[Array, lambda _: types.uint32[::1]]

_SCALARS = {int: types.intp, float: types.float64, bool: types.boolean}

Function = TypeVar("Function", bound=Callable[..., Any])


def _hints(annotated: Any) -> list[Any]:
    """Of a function's parameters, or of a NamedTuple's fields."""
    hints = typing.get_type_hints(annotated, include_extras=True)
    return [hint for name, hint in hints.items() if name != "return"]


def _numba_type(hint: Any, real: Any, packed: Any) -> Any:
    if typing.get_origin(hint) is Annotated:
        return hint.__metadata__[0](packed if hint in (Narrow, Packed) else real)
    if hint in _SCALARS:
        return _SCALARS[hint]
    return types.BaseTuple.from_types([_numba_type(x, real, packed) for x in _hints(hint)], hint)


def _numba_types(function: Any, first: Any) -> list[Any]:
    """A kernel's signature, for the dtype of its first array."""
    hints = _hints(function)
    packed = types.uint32 if hints[2] is Pairs else first
    holds_bits = hints[2] in (Narrow, Packed, Pairs) and isinstance(packed, types.Integer)
    return [_numba_type(hint, types.float32 if holds_bits else first, packed) for hint in hints]


class Kernel:
    """`kernel(parts, *args)` runs all the parts, compiling on first use."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.name = function.__name__.lstrip("_")
        self._launchers: dict[np.dtype[Any], threads.Launcher] = {}

    def __call__(self, parts: int, *args: Any) -> None:
        dtype = args[0].dtype
        launcher = self._launchers.get(dtype) or self._compile(dtype)
        if current.capture is None:
            launcher(parts, args)
        else:
            current.capture.launch(launcher, parts, args)

    def _compile(self, dtype: np.dtype[Any]) -> threads.Launcher:
        kinds = _numba_types(self.function, numba.from_dtype(dtype))
        compiled = compile_cached(self.function, types.void(*kinds), f"{self.name} for {dtype}")
        return self._launchers.setdefault(dtype, threads.Launcher(compiled, kinds[2:]))

    @property
    def takes_pairs(self) -> bool:
        return _hints(self.function)[2] is Packed

    def prepare(self, dtype: np.dtype[Any]) -> None:
        """Compile all that a launch with floats of this dtype needs, or load it from the cache."""
        first_array = _numba_types(self.function, numba.from_dtype(dtype))[2]
        dtype = np.dtype(first_array.dtype.name)
        _ = (self._launchers.get(dtype) or self._compile(dtype)).fork
        threads.compiled_team()


BUILT_IN: list[Kernel] = []


def kernel(function: Callable[..., None]) -> Kernel:
    made = Kernel(function)
    if function.__module__.startswith("kernels_cpu."):
        BUILT_IN.append(made)
    return made


class _Unwrapped(CPUDispatcher):
    """Its machine code has no entry for Python, which would crash there, so Python runs its own."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.py_func(*args, **kwargs)


class _Unspecialized(_Unwrapped):
    """Numba would compile it again for each constant that a call passes."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


def _for_kernels(function: Function, is_inlined: bool, kind: Any = _Unwrapped) -> Function:
    options = {**OPTIONS, "nopython": True, "no_cpython_wrapper": True, "forceinline": is_inlined}
    return typing.cast(Function, kind(function, targetoptions=options))


def helper(function: Function) -> Function:
    """Mark a function that CPU kernels call. It is inlined into them, and cached with them.

    It needs no annotations, and may take and return numbers, vectors and tuples. Like a kernel, it
    cannot allocate. A call from Python runs the plain function, which cannot use vectors.
    """
    return _for_kernels(function, is_inlined=True)


def routine(function: Function) -> Function:
    """A helper that may stay a function of its own, whose loops then have all the registers."""
    return _for_kernels(function, is_inlined=False)


def subroutine(function: Function) -> Function:
    """A routine that is compiled once, whatever constants its callers pass."""
    return _for_kernels(function, is_inlined=False, kind=_Unspecialized)


@helper
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """The range `(first, last)` of `count` items that falls to share number `part` of `parts`.

    `last` is excluded. The ranges cover all the items once, and differ in length by at most 1.

    >>> from imperative.kernels import cpu
    >>> [cpu.share(10, part, 3) for part in range(3)]
    [(0, 3), (3, 6), (6, 10)]
    """
    return count * part // parts, count * (part + 1) // parts


@helper
def share_vectors(count: int, part: int, parts: int) -> tuple[int, int]:
    """As `share`, for the elements of an array: ranges start on cache lines."""
    first, last = share((count + 15) // 16, part, parts)
    return 16 * first, min(16 * last, count)


def inlined(function: Function) -> Function:
    """A helper that returns a slice, which the others cannot."""
    return typing.cast(Function, numba.njit(inline="always")(function))


@inlined
def own(scratch: Array, part: int, parts: int) -> Array:
    """One part's equal share of a scratch array."""
    size = len(scratch) // parts
    return scratch[part * size : (part + 1) * size]
