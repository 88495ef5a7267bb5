"""The dtype of a result, and the one in which a composed function works it out."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from imperative.core import dtypes
from imperative.core.autocast import call_as_op, policies
from imperative.core.dtypes import FLOAT32, NumpyDType, is_half, is_inexact
from imperative.core.modes import modes
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.trees import map_leaves
from kernels_cpu.dtypes import HALVES

Argument = TypeVar("Argument")
Function = TypeVar("Function", bound=Callable[..., Any])


def promoted_dtype(tensors: Sequence[Tensor]) -> NumpyDType:
    """Floats beat integers, and a 0-D float does not widen one that has axes."""
    floats = [x for x in tensors if is_inexact(dtype_of(x))]
    deciding = [x for x in floats if shape_of(x)] or floats or tensors
    dtype = dtypes.result_type(*map(dtype_of, deciding))
    is_complex = any(dtypes.is_complex(dtype_of(x)) for x in floats)
    return dtypes.complex_of(dtype) if is_complex else dtype


def at_least_float32(x: Argument) -> Argument:
    """A tensor of half precision in float32. Anything else stays as it is."""
    is_narrow = isinstance(x, Tensor) and is_half(dtype_of(x))
    return cast(Any, x).astype(FLOAT32) if is_narrow else x


def _rounded_once(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    dtype = promoted_dtype([x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)])
    named = {name: at_least_float32(x) for name, x in kwargs.items()}
    result = function(*map(at_least_float32, args), **named)
    if not is_half(dtype):
        return result
    return map_leaves(
        lambda x: x.astype(dtype) if isinstance(x, Tensor) and dtype_of(x) == FLOAT32 else x, result
    )


def in_float32(function: Function) -> Function:
    """Have a function of several ops widen half precision, and round only its results.

    Each op would otherwise round its own: a sum or a count would overflow, and an epsilon vanish.
    The function must neither write to its arguments nor take a `dtype`. To `auto_cast` it is one
    op, so the products within it are not rounded.
    """

    @functools.wraps(function)
    def _call(*args: Any, **kwargs: Any) -> Any:
        if policies and modes.autocast:
            return call_as_op(function.__name__.lstrip("_"), _call, args, **kwargs)
        for x in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(x, Tensor) and x._data.dtype.char in HALVES:
                return _rounded_once(function, *args, **kwargs)
        return function(*args, **kwargs)

    return cast(Function, _call)
