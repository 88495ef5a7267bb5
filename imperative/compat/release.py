"""Standing in for a release of Paddle: its version number, and the oddities that models rely on."""

import os
import sys
from collections.abc import Callable
from typing import Any

from imperative import static
from imperative.compat import scalar_arrays
from imperative.core.modes import follow_paddle, modes
from imperative.core.tensor import Tensor

MODERN, FLUID = "3.3.1", "1.8.5"
_VARIABLE = "IMPERATIVE_PADDLE_VERSION"


def _with_paddles_shape(divide: Callable[[Tensor, Any], Any]) -> Callable[[Tensor, Any], Any]:
    """In Paddle, a 0-D tensor `//` a number has shape [1], which code then joins to vectors."""

    def operator(x: Tensor, y: Any) -> Any:
        out = divide(x, y)
        is_odd = not x.ndim and isinstance(y, int | float) and not modes.is_plain
        return out.reshape([1]) if is_odd and modes.follows_paddle else out

    return operator


def follow(version: str) -> None:
    """For this process, and those that it starts."""
    os.environ[_VARIABLE] = vars(sys.modules["imperative"])["__version__"] = version
    if modes.follows_paddle:
        return
    follow_paddle()
    for name in "__floordiv__", "__rfloordiv__":
        setattr(Tensor, name, _with_paddles_shape(getattr(Tensor, name)))
    Tensor.numpy = scalar_arrays.numpy  # type: ignore[method-assign]
    vars(static)["Variable"] = Tensor  # `isinstance` holds for eager tensors too


def inherit() -> None:
    if version := os.environ.get(_VARIABLE):
        if version not in (MODERN, FLUID):
            raise ValueError(f"{_VARIABLE} must be {MODERN}, {FLUID} or unset; got {version!r}")
        follow(version)
