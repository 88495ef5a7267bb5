"""Paddle's mixed precision for programs. As with `amp`, the code runs in float32."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from imperative.core.errors import not_offered, warn_at_caller

__all__ = ["decorate", "fp16_guard"]
__getattr__ = not_offered(__name__)


@functools.cache
def warn_of_float32() -> None:
    warn_at_caller("imperative has no reduced precision, so amp runs this code in float32")


def decorate(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    """The optimizer as it is, whatever the settings for precision and loss scaling are."""
    warn_of_float32()
    return optimizer


@contextlib.contextmanager
def fp16_guard() -> Iterator[None]:
    """Changes nothing. It marks the ops whose precision `decorate` would reduce."""
    yield
