"""The earliest eager API, of Paddle 1.2 and 1.3, which was later renamed `dygraph`."""

from typing import Any

from imperative.core.tensor import Tensor
from imperative.fluid import dygraph
from imperative.fluid.dygraph import FC, BatchNorm, Conv2D, Embedding, Layer, Pool2D, guard
from imperative.fluid.dygraph import Layer as PyLayer
from imperative.fluid.namespaces import also_at, missing

__all__ = [
    "FC",
    "BatchNorm",
    "Conv2D",
    "Embedding",
    "Layer",
    "Pool2D",
    "PyLayer",
    "guard",
    "to_variable",
]
__getattr__ = missing(__name__)
__path__: list[str] = []  # it stands for a package

also_at(__name__, *(f"{__name__}.{part}" for part in ("base", "layers", "nn")))


def to_variable(value: Any, block: None = None) -> Tensor:
    """Copy an array into a tensor. Unlike with `dygraph.to_variable`, floats will get gradients."""
    x = dygraph.to_variable(value)
    if x is not value:
        x.stop_gradient = not x.is_floating_point()
    return x
