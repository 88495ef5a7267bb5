"""`to_static`: a function that is traced once and replayed afterwards."""

import functools
import inspect
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from imperative.core import devices
from imperative.core.dispatch import builder_for
from imperative.core.dtypes import DType
from imperative.core.errors import user_location
from imperative.core.modes import modes
from imperative.core.tensor import Tensor, dtype_of, shape_of, spec_of
from imperative.core.trees import leaves, map_leaves, outline, replace_leaves
from imperative.ir.plan import BrokenAssumptionError
from imperative.ir.program import Program
from imperative.ir.tracer import ASSIGNS, MAKES_STATE, GraphBreak
from imperative.jit.guards import PLAIN
from imperative.jit.trace import SETS_FLAG, Trace
from imperative.nn import Layer
from imperative.ops.creation import to_tensor
from imperative.static.inputs import InputSpec, fits
from imperative.static.passes import BuildStrategy, pipeline_of

Model = TypeVar("Model", bound=Layer)

_MOST_SIGNATURES, _MOST_TRACES = 64, 8  # the second is for each signature
_SETTING_UP = {ASSIGNS, MAKES_STATE, SETS_FLAG}  # what code may do on a first call only
_KEYABLE = *PLAIN, np.generic, DType, Layer, type, types.FunctionType


def _describe(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return Tensor
    # Floats go by their spelling, since 0.0 == -0.0 and NaN != NaN.
    return type(leaf), repr(leaf) if isinstance(leaf, float) else leaf


class _Options(NamedTuple):
    input_spec: Sequence[Any] | None
    build_strategy: BuildStrategy | None
    full_graph: bool


class StaticFunction:
    """What `to_static` makes of a function, or of a layer's `forward`."""

    def __init__(self, function: Callable[..., Any], options: _Options) -> None:
        self.dygraph_function, self._options = function, options
        given = leaves(options.input_spec or [])
        self._specs = [spec for spec in given if isinstance(spec, InputSpec | Tensor)]
        self._traces: dict[Any, list[Trace]] = {}
        self._latest: Trace | None = None
        self._latest_arguments: tuple[Any, Any] | None = None  # with specs for tensors
        self._warned: set[str] = set()
        self._unsettled = 0  # how many traces in a row have changed Python state
        self._signature = inspect.signature(function)
        self.__doc__, self.__name__ = function.__doc__, getattr(function, "__name__", "function")

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy traces anew, since it has parameters of its own."""
        function = self.dygraph_function
        if isinstance(function, types.MethodType) and isinstance(function.__self__, Layer):
            return _of_method, (function.__self__, self.__name__, self._options)
        return StaticFunction, (function, self._options)

    def __get__(self, instance: Any, kind: type | None = None) -> Any:
        """As a method, each object gets its own."""
        if instance is None:
            return self
        key = f"_static_{self.dygraph_function.__qualname__}"
        if key not in vars(instance):
            vars(instance)[key] = StaticFunction(
                self.dygraph_function.__get__(instance), self._options
            )
        return vars(instance)[key]

    @property
    def main_program(self) -> Program:
        """The trace that was made or used last."""
        if self._latest is None:
            raise RuntimeError(f"{self.__name__} has not been traced yet; call it first")
        return self._latest.program

    def _dynamic_axes(self, inputs: Sequence[Tensor]) -> list[tuple[int, ...]]:
        """Also checks the inputs against `input_spec`."""
        axes: list[tuple[int, ...]] = [() for _ in inputs]
        for i, (x, spec) in enumerate(zip(inputs, self._specs, strict=False)):
            if spec.dtype != dtype_of(x) or not fits(tuple(spec.shape), shape_of(x)):
                name = spec.name if isinstance(spec, InputSpec) and spec.name else i
                raise ValueError(
                    f"{self.__name__}: input {name} must be {spec.dtype.dtype}{list(spec.shape)}, "
                    f"as input_spec says, got {spec_of(x)}"
                )
            axes[i] = tuple(axis for axis, size in enumerate(spec.shape) if size == -1)
        return axes

    def _give_up(self, graph_break: GraphBreak) -> None:
        problem = f"{self.__name__} cannot be a static program, because {graph_break}"
        if self._options.full_graph:
            raise RuntimeError(f"{problem}. Keep it in tensors, or pass full_graph=False.")
        if problem not in self._warned:
            self._warned.add(problem)
            file, line, _ = graph_break.location or ("", 0, "")
            warnings.warn_explicit(f"{problem}. It runs eagerly instead.", UserWarning, file, line)

    def _on_graph_break(self, graph_break: GraphBreak) -> None:
        if self._options.full_graph and (graph_break.what not in _SETTING_UP or self._unsettled):
            self._give_up(graph_break)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)  # so that keywords are in the specs' order
        arguments = bound.args, bound.kwargs
        if any(isinstance(leaf, np.ndarray) for leaf in leaves(arguments)):
            arguments = map_leaves(
                lambda x: to_tensor(x) if isinstance(x, np.ndarray) else x, arguments
            )
        inputs = [leaf for leaf in leaves(arguments) if isinstance(leaf, Tensor)]
        eager = functools.partial(self.dygraph_function, *arguments[0], **arguments[1])
        if builder_for(*inputs) is not None:
            return eager()  # as part of a larger program or trace
        for leaf in leaves(arguments):
            if not isinstance(leaf, (Tensor, *_KEYABLE)):
                what = f"passes a {type(leaf).__name__}, whose changes would go unseen"
                self._give_up(GraphBreak(what, user_location(), 0, None))
                return eager()
        axes = self._dynamic_axes(inputs)
        shapes = [
            (
                x.stop_gradient,
                dtype_of(x),
                x._data.device,
                *[n for i, n in enumerate(shape_of(x)) if i not in free],
            )
            for x, free in zip(inputs, axes, strict=True)
        ]
        is_training = getattr(getattr(self.dygraph_function, "__self__", None), "training", None)
        key = (
            outline(arguments, _describe),
            tuple(shapes),
            modes.grad,
            is_training,
            devices.current(),
        )
        for trace in self._traces.get(key, ()):
            if not trace.graph_breaks and not trace.holds(inputs):
                continue
            if trace.graph_breaks or not trace.can_replay(inputs):
                return eager()
            try:
                result = trace.replay(inputs)
            except BrokenAssumptionError:
                continue
            self._latest = trace
            return result
        return self._record(key, arguments, inputs, axes)

    def _record(
        self, key: Any, arguments: Any, inputs: list[Tensor], axes: list[tuple[int, ...]]
    ) -> Any:
        def call(stand_ins: list[Tensor]) -> Any:
            args, kwargs = replace_leaves(arguments, Tensor, stand_ins)
            return self.dygraph_function(*args, **kwargs)

        owner = getattr(self.dygraph_function, "__self__", None)
        passes = pipeline_of(self._options.build_strategy or BuildStrategy())
        layer = owner if isinstance(owner, Layer) else None
        roots = self.dygraph_function, tuple(leaves(arguments))
        is_whole = self._options.full_graph
        trace = Trace(call, inputs, axes, layer, roots, passes, self._on_graph_break, is_whole)
        specs = [*self._specs, *map(InputSpec.from_tensor, inputs[len(self._specs) :])]
        self._latest_arguments = replace_leaves(arguments, Tensor, specs)
        result, trace.result = trace.result, None
        is_unsettled = (
            bool(trace.graph_breaks) and {e.what for e in trace.graph_breaks} <= _SETTING_UP
        )
        self._unsettled = self._unsettled + 1 if is_unsettled else 0
        if self._unsettled == 1:  # the code may only have been setting itself up
            return result
        if trace.graph_breaks:
            self._give_up(trace.graph_breaks[0])
        if len(self._traces) >= _MOST_SIGNATURES:
            self._traces.clear()
        self._traces[key] = [trace, *self._traces.get(key, ())][:_MOST_TRACES]
        self._latest = trace
        return result


def _of_method(layer: Layer, name: str, options: _Options) -> StaticFunction:
    function = getattr(type(layer), name)
    function = getattr(function, "dygraph_function", function)
    return StaticFunction(function.__get__(layer), options)


@overload
def to_static(
    function: Model,
    input_spec: Sequence[Any] | None = None,
    build_strategy: BuildStrategy | None = None,
    backend: str | None = None,
    *,
    full_graph: bool = False,
) -> Model: ...
@overload
def to_static(
    function: Callable[..., Any] | None = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: BuildStrategy | None = None,
    backend: str | None = None,
    *,
    full_graph: bool = False,
) -> Any: ...
def to_static(
    function: Callable[..., Any] | None = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: BuildStrategy | None = None,
    backend: str | None = None,
    *,
    full_graph: bool = False,
) -> Any:
    """Trace a function or layer at its first call, and run the trace's ops at later ones.

    It is also a decorator. A layer is changed in place and returned. `input_spec` has an
    `InputSpec` for each tensor argument; sizes that it leaves open share one trace. Code that reads
    a tensor's value runs eagerly, with a warning, or with `full_graph` raises an error. With
    `full_graph` it may also be a whole training step. `backend` is only a hint.
    """
    if input_spec is not None and not isinstance(input_spec, list | tuple):
        raise TypeError(f"input_spec must be a list of InputSpec, got {input_spec!r}")
    options = _Options(input_spec, build_strategy, bool(full_graph))
    if function is None:
        return lambda decorated: to_static(
            decorated, input_spec, build_strategy, full_graph=full_graph
        )
    if not callable(function):
        raise TypeError(f"to_static needs a function or a layer, got {type(function).__name__}")
    target = function.forward if isinstance(function, Layer) else function
    static = StaticFunction(getattr(target, "dygraph_function", target), options)
    if not isinstance(function, Layer):
        return static
    vars(function)["forward"] = static
    return function
