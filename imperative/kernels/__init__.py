"""The tools that the built-in kernels are written with, for those of a `CustomOp`."""

from importlib import import_module as _import_module
from typing import Any as _Any

from imperative.kernels import cpu

__all__ = ["cpu", "gpu"]


def __getattr__(name: str) -> _Any:
    """`gpu` is imported when it is first used, since it needs numba-cuda."""
    if name != "gpu":
        raise AttributeError(
            f"{__name__} has no {name!r}; its tools are in `cpu` and `gpu`: see "
            "docs/reference/kernels.md"
        )
    return _import_module(f"{__name__}.gpu")
