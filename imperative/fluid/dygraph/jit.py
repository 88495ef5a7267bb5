"""Turning an eager layer into a program."""

from collections.abc import Sequence
from typing import Any

from imperative.core.modes import building, call_with_grad
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves
from imperative.fluid import io
from imperative.fluid.dialect import convertible
from imperative.fluid.namespaces import missing
from imperative.ir.program import Program, Value
from imperative.ir.run import Replay
from imperative.ir.static_builder import StaticBuilder
from imperative.jit import to_static as declarative
from imperative.jit.export import capture
from imperative.nn import Layer
from imperative.serialization.files import PathLike
from imperative.serialization.programs import Graph
from imperative.static import Executor, InputSpec

__all__ = ["TracedLayer", "declarative"]
__getattr__ = missing(__name__)


class TracedLayer:
    """Make one with `trace`. It shares the layer's parameters, and gives a list of arrays."""

    def __init__(self, layer: Layer, inputs: Sequence[Tensor]) -> None:
        self._layer, self._inputs = layer, inputs
        self._replay = Replay(*self._graph(layer.training)[:2])

    def _graph(self, is_training: bool) -> Graph:
        """For any batch size, unless the layer depends on the one that it was given."""
        specs = [
            InputSpec([None, *x.shape[1:]], x.dtype, f"feed_{i}")
            for i, x in enumerate(self._inputs)
        ]
        try:
            return capture(self._layer, specs, is_training, with_grad=False)
        except (ValueError, IndexError):
            return capture(self._layer, self._inputs, is_training, with_grad=False)

    @staticmethod
    def trace(layer: Layer, inputs: Tensor | Sequence[Tensor]) -> tuple[Any, "TracedLayer"]:
        """The layer's result, and its trace."""
        listed = list(leaves(inputs))
        return layer(*listed), TracedLayer(layer, listed)

    @property
    def program(self) -> Program:
        return self._replay.program

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        with building(None):
            tensors = [x if isinstance(x, Tensor) else Tensor(x) for x in leaves(inputs)]
            return [
                convertible(x.numpy()) for x in leaves(call_with_grad(False, self._replay, tensors))
            ]

    def save_inference_model(
        self,
        dirname: PathLike,
        feed: Sequence[int] | None = None,
        fetch: Sequence[int] | None = None,
    ) -> None:
        """In evaluation mode, with the inputs and results at these positions, by default all."""
        program, outputs, _ = self._graph(is_training=False)
        targets = [
            StaticBuilder(program).variable(x) for x in leaves(outputs) if isinstance(x, Value)
        ]
        names = [value.name for value in program.inputs]
        names = names if feed is None else [names[i] for i in feed]
        targets = targets if fetch is None else [targets[i] for i in fetch]
        io.save_inference_model(dirname, names, targets, Executor(), program)
