"""Paddle's other home for the functions at the top level, as in `paddle.tensor.normal`."""

import sys
from types import ModuleType
from typing import Any

from imperative.ops.creation import placeable, to_tensor

__all__: list[str] = []


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(sys.modules["imperative"], name)


class _Callable(ModuleType):
    """As in PyTorch, `paddle.tensor(data)` makes a tensor."""

    __call__ = staticmethod(placeable(to_tensor))


sys.modules[__name__].__class__ = _Callable
