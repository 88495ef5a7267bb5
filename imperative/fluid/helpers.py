"""Small things that scripts import, each from a module of its own in Paddle."""

import contextlib
from collections.abc import Iterator
from contextlib import contextmanager as signature_safe_contextmanager
from typing import Any

import numpy as np

from imperative.core.tensor import Tensor
from imperative.fluid.layers.elementwise import activated
from imperative.fluid.namespaces import missing
from imperative.nn.parameter import ParamAttr
from imperative.profiler import Profiler

__all__ = [
    "Accuracy",
    "LayerHelper",
    "ParamAttr",
    "WeightedAverage",
    "profiler",
    "signature_safe_contextmanager",
]
__getattr__ = missing(__name__)


class LayerHelper:
    """Only `append_activation`. For an op of your own, see `autograd.CustomOp`."""

    def __init__(self, layer_type: str, act: str | None = None, **others: Any) -> None:
        self._act = act

    def append_activation(self, input_var: Tensor) -> Tensor:
        return activated(input_var, self._act)


class WeightedAverage:
    def __init__(self, name: str | None = None) -> None:
        self.reset()

    def reset(self) -> None:
        self._total: Any = 0.0
        self._weight = 0.0

    def add(self, value: Any, weight: Any) -> None:
        self._total = self._total + value * np.asarray(weight).item()
        self._weight += np.asarray(weight).item()

    def eval(self) -> Any:
        if not self._weight:
            raise ValueError("there is nothing to average yet")
        return self._total / self._weight


class Accuracy(WeightedAverage):
    """Of batches' accuracies, weighted by their sizes."""

    update = WeightedAverage.add


@contextlib.contextmanager
def profiler(
    state: str, sorted_key: str | None = None, profile_path: str | None = None
) -> Iterator[None]:
    """Prints `paddle.profiler`'s tables at the end, and writes no file."""
    with Profiler(on_trace_ready=Profiler.summary):
        yield
