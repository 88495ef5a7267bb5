"""Paddle's other home for the functions at the top level, as in `paddle.tensor.normal`."""

import sys
from typing import Any

__all__: list[str] = []


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(sys.modules["imperative"], name)
