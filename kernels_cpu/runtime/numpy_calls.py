"""Calling NumPy as a kernel."""

import contextvars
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


def quiet(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A decorator that makes every call of `function` go as through `quietly`."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return _IGNORING_ERRORS.copy().run(function, *args, **kwargs)

    return call
