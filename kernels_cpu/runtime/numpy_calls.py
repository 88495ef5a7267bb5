"""Calling NumPy as a kernel."""

import contextvars
import ctypes
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# NumPy keeps its error settings in a context variable. Entering a prepared context is ten times
# as fast as `with np.errstate(...)`, which matters for small tensors.
_IGNORING_ERRORS = contextvars.Context()
_IGNORING_ERRORS.run(np.seterr, all="ignore")
quiet_context = _IGNORING_ERRORS.copy


def quietly(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function`, letting overflow give inf and 0 / 0 give NaN without a warning."""
    return _IGNORING_ERRORS.copy().run(function, *args)


def as_array(result: Any) -> Any:
    """NumPy gives a scalar where a kernel gives an array with no axes."""
    return np.asarray(result) if isinstance(result, np.generic) else result


class _Ufunc(ctypes.Structure):
    """How a `PyUFuncObject` starts, in NumPy's C API."""

    _fields_ = [
        ("head", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_ssize_t)),
        ("data", ctypes.POINTER(ctypes.c_ssize_t)),
    ]


@functools.cache
def inner_loop(ufunc: np.ufunc, dtype: np.dtype[Any]) -> tuple[int, int, np.dtype[Any]] | None:
    """The C function that NumPy runs for operands of a dtype, its data, and its result's dtype."""
    fields, wanted = _Ufunc.from_address(id(ufunc)), dtype.char * ufunc.nin + "->"
    for i, signature in enumerate(ufunc.types):
        if signature[:-1] == wanted and fields.functions and fields.functions[i]:
            return (
                fields.functions[i],
                fields.data[i] if fields.data else 0,
                np.dtype(signature[-1]),
            )
    return None


def quiet(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A decorator that makes every call of `function` go as through `quietly`."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return _IGNORING_ERRORS.copy().run(function, *args, **kwargs)

    return call
