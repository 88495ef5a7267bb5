"""Turning an eager layer into a program."""

from collections.abc import Callable, Sequence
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
from imperative.jit import StaticFunction, enable_to_static
from imperative.jit import to_static as declarative
from imperative.jit.export import capture
from imperative.jit.settings import settings
from imperative.nn import Layer
from imperative.serialization.files import PathLike
from imperative.serialization.programs import Graph
from imperative.static import Executor, InputSpec

__all__ = ["ProgramTranslator", "TracedLayer", "declarative", "dygraph_to_static_func"]
__getattr__ = missing(__name__)


def _variables(graph: Graph) -> tuple[list[Any], list[Any]]:
    """Its inputs and its results."""
    program, outputs, _ = graph
    variable = StaticBuilder(program).variable
    results = [variable(x) for x in leaves(outputs) if isinstance(x, Value)]
    return list(map(variable, program.inputs)), results


def _save(
    graph: Graph, dirname: PathLike, feed: Sequence[int] | None, fetch: Sequence[int] | None
) -> None:
    inputs, results = _variables(graph)
    names = [x.name for x in (inputs if feed is None else [inputs[i] for i in feed])]
    targets = results if fetch is None else [results[i] for i in fetch]
    io.save_inference_model(dirname, names, targets, Executor(), graph[0])


class TracedLayer:
    """A layer's trace as a program, to run or to save for inference. Make one with `trace`.

    It shares the layer's parameters. Calling it on a list of inputs gives a list of NumPy arrays.
    Today's forms are `jit.to_static` and `jit.save`.
    """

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
        """Run `layer` on `inputs`, a tensor or a list, and return its result and a `TracedLayer`.

        The trace takes any batch size, unless the layer depends on the one that it was given.
        """
        listed = list(leaves(inputs))
        return layer(*listed), TracedLayer(layer, listed)

    @property
    def program(self) -> Program:
        """The `Program` that was recorded."""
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
        """Save the layer in evaluation mode to a folder, for `fluid.io.load_inference_model`.

        `feed` and `fetch` list the positions of the inputs and results to keep, by default all.
        """
        _save(self._graph(is_training=False), dirname, feed, fetch)

    def set_strategy(self, build_strategy: Any = None, exec_strategy: Any = None) -> None:
        """Do nothing. In Paddle, these strategies tuned the executor."""


def dygraph_to_static_func(function: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator that returns the function unchanged.

    Given variables, the function builds a program by itself. Unlike in Paddle, its Python `if` and
    `while` are not rewritten into ops.
    """
    return function


class ProgramTranslator:
    """Switches `declarative` on and off, and gets or saves the programs that it makes.

    Unlike Paddle's, it traces functions and rewrites no source, so it has no `get_code`.
    """

    @classmethod
    def get_instance(cls) -> "ProgramTranslator":
        """A translator. They all share one switch, so any serves as Paddle's single instance."""
        return cls()

    @property
    def enable_declarative(self) -> bool:
        """Whether `declarative` functions are traced. If not, they run as plain eager code."""
        return bool(settings.is_enabled)

    def enable(self, enable_declarative: bool) -> None:
        """Switch the tracing of all `declarative` functions on or off: `jit.enable_to_static`."""
        enable_to_static(enable_declarative)

    def get_func(self, dygraph_func: Callable[..., Any]) -> Callable[..., Any]:
        """Return the function itself, which builds a program if it is given variables."""
        return dygraph_func

    def get_output(self, dygraph_func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a function or a layer as if it were `declarative`, and return its result."""
        self._function = _as_static(dygraph_func)  # alive, for `save_inference_model`
        return self._function(*args, **kwargs)

    def get_program(self, dygraph_func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Trace a call, and return `(main_program, startup_program, inputs, outputs)`.

        The startup program is empty, since the parameters already have their values.
        """
        self.get_output(dygraph_func, *args, **kwargs)
        owner = getattr(self._function.dygraph_function, "__self__", None)
        graph = capture(self._function, None, getattr(owner, "training", True), with_grad=False)
        return graph[0], Program(), *_variables(graph)

    def save_inference_model(
        self,
        dirname: PathLike,
        feed: Sequence[int] | None = None,
        fetch: Sequence[int] | None = None,
    ) -> None:
        """Save the `declarative` function that was traced last, as a `TracedLayer` saves itself."""
        if (function := settings.latest and settings.latest()) is None:
            raise RuntimeError("there is nothing to save; first call a @declarative function")
        _save(capture(function, None, is_training=False, with_grad=False), dirname, feed, fetch)


def _as_static(function: Any) -> StaticFunction:
    target = function.forward if isinstance(function, Layer) else function
    return target if isinstance(target, StaticFunction) else declarative(target)
