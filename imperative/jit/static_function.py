"""`to_static`: a function that is traced once and replayed afterwards."""

import contextlib
import enum
import functools
import inspect
import itertools
import types
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from imperative.core import devices
from imperative.core.dispatch import builder_for
from imperative.core.dtypes import DType, get_default_dtype
from imperative.core.errors import WRITE_AS_OPS, Location, user_location
from imperative.core.locks import locks
from imperative.core.modes import modes
from imperative.core.tensor import Tensor, dtype_of, shape_of, spec_of
from imperative.core.trees import leaves, outline, replace_leaves
from imperative.ir.plan import BrokenAssumptionError
from imperative.ir.program import Program, are_identical
from imperative.ir.tracer import ASSIGNS, MAKES_STATE, GraphBreak
from imperative.jit.arguments import containers, substituted
from imperative.jit.guards import PLAIN
from imperative.jit.python_state import (
    COUNTS,
    DEBUGS,
    KEEPS_SIZE,
    SEEDS,
    SETS_FLAG,
    SHARES_ARGUMENT,
    TALLIES,
    WRITES_ARGUMENT,
)
from imperative.jit.reach import DRAWS, UNGUARDED
from imperative.jit.settings import report_trace, settings
from imperative.jit.trace import RETURNS_SUBCLASS, Trace
from imperative.nn import Layer
from imperative.ops.creation import to_tensor
from imperative.static.inputs import InputSpec, fits
from imperative.static.passes import BuildStrategy, pipeline_of

Model = TypeVar("Model", bound=Layer)

_MOST_SIGNATURES, _MOST_TRACES = 64, 8  # the second is for each signature
# Once that many have been traced, another has to be earned by calls, so that shapes that keep
# changing cost little more than eager code.
_CALLS_PER_TRACE = 128
# What code may do on a first call only.
_SETTING_UP = {ASSIGNS, MAKES_STATE, SETS_FLAG, COUNTS, TALLIES, KEEPS_SIZE}
_SETTING_UP |= {DRAWS, SEEDS, DEBUGS, *UNGUARDED}
# These need not change any tensor, so even with `full_graph` they only make the code run eagerly.
_NEVER_AN_ERROR = {COUNTS, DEBUGS, WRITES_ARGUMENT, SHARES_ARGUMENT, *UNGUARDED}
_NEVER_AN_ERROR |= {KEEPS_SIZE, SEEDS, RETURNS_SUBCLASS}
_KEYABLE = Tensor, *PLAIN, np.generic, enum.Enum, DType, Layer, type, types.FunctionType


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
        self._unsettled: set[Any] = set()  # the shapes of a run of traces that changed state
        self._misses = 0  # how many calls in a row have found the state changed
        self._saved = _MOST_SIGNATURES * _CALLS_PER_TRACE  # calls that no trace has used up
        self._writes_arguments = False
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
        if isinstance(instance, type):  # under `classmethod`
            return types.MethodType(self, instance)
        key = f"_static_{self.dygraph_function.__qualname__}"
        own = vars(instance).get(key)  # or the original's, after `copy.copy`
        if own is None or getattr(own.dygraph_function, "__self__", instance) is not instance:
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

    def _warn(self, problem: str, location: Location | None) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            file, line, _ = location or ("", 0, "")
            warnings.warn_explicit(problem, UserWarning, file, line)

    def _give_up(self, graph_break: GraphBreak) -> None:
        problem = f"{self.__name__} cannot be a static program, because {graph_break}"
        is_control = np.size(graph_break.seen) == 1 and graph_break.seen is not None
        advice = f" To branch or loop on a tensor, {WRITE_AS_OPS}." * is_control
        if self._options.full_graph and graph_break.what not in _NEVER_AN_ERROR:
            raise RuntimeError(f"{problem}. Keep it in tensors, or pass full_graph=False.{advice}")
        self._warn(f"{problem}. It runs eagerly instead.{advice}", graph_break.location)

    def _on_graph_break(self, is_repeat: bool, graph_break: GraphBreak) -> None:
        is_final = is_repeat or graph_break.what not in _SETTING_UP
        if self._options.full_graph and is_final and graph_break.what not in _NEVER_AN_ERROR:
            self._give_up(graph_break)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not settings.is_enabled:
            return self.dygraph_function(*args, **kwargs)
        arguments = args, kwargs
        if kwargs:  # so that they are in the specs' order
            bound = self._signature.bind(*args, **kwargs)
            arguments = bound.args, bound.kwargs
        elif all(map(isinstance, args, itertools.repeat(Tensor))):
            return self._call(arguments, list(args))
        given = list(leaves(arguments))
        if arrays := [leaf for leaf in given if isinstance(leaf, np.ndarray)]:
            with substituted(arguments, arrays, list(map(to_tensor, arrays))) as arguments:
                return self._call(arguments, list(leaves(arguments)))
        return self._call(arguments, given)

    def _key(self, arguments: Any, inputs: list[Tensor], axes: list[tuple[int, ...]]) -> Any:
        """All about a call, but for Python state, that its trace may depend on."""
        shapes = [
            (
                x._source() is None,
                x._data.dtype,
                x._data.device,
                *([n for i, n in enumerate(shape_of(x)) if i not in free] if free else shape_of(x)),
            )
            for x, free in zip(inputs, axes, strict=True)
        ]
        is_flat = not arguments[1] and are_identical(arguments[0], inputs)  # as is usual
        first: dict[int, int] = {}  # which of them are one object
        given = inputs if is_flat else (*inputs, *containers(arguments))
        twins = [first.setdefault(id(x), len(first)) for x in given]
        is_training = getattr(getattr(self.dygraph_function, "__self__", None), "training", None)
        setting = modes.grad, modes.autocast, is_training, devices.current(), get_default_dtype()
        return is_flat or outline(arguments, _describe), *shapes, *twins, *setting

    def _call(self, arguments: Any, given: list[Any]) -> Any:
        inputs = [leaf for leaf in given if isinstance(leaf, Tensor)]
        eager = functools.partial(self.dygraph_function, *arguments[0], **arguments[1])
        if builder_for(*inputs) is not None:
            return eager()  # as part of a larger program or trace
        for leaf in given:
            if not isinstance(leaf, _KEYABLE):
                what = f"passes a {type(leaf).__name__}, whose changes would go unseen"
                self._give_up(GraphBreak(what, user_location(), 0, None))
                return eager()
        axes = self._dynamic_axes(inputs)
        key = self._key(arguments, inputs, axes)
        traces = self._traces.get(key, ())
        # A step reads gradients and stores them later, and no other thread may come between.
        may_train = not traces or any(trace.has_backward for trace in traces)
        with locks.update if self._options.full_graph and may_train else contextlib.nullcontext():
            return self._replay_or_record(key, arguments, inputs, axes)

    def _replay_or_record(
        self, key: Any, arguments: Any, inputs: list[Tensor], axes: list[tuple[int, ...]]
    ) -> Any:
        eager = functools.partial(self.dygraph_function, *arguments[0], **arguments[1])
        is_stale, self._saved = False, min(self._saved + 1, _MOST_SIGNATURES * _CALLS_PER_TRACE)
        for trace in self._traces.get(key, ()):
            if not trace.graph_breaks and not trace.holds(inputs):
                is_stale = True
                continue
            if trace.graph_breaks or not trace.can_replay(inputs):
                return eager()
            try:
                result = trace.replay(inputs)
            except BrokenAssumptionError:
                continue
            self._latest, self._misses = trace, 0
            return result
        # Tracing only costs time if some state is new at every call, so it is tried ever less.
        self._misses += is_stale
        is_futile = is_stale and self._misses > _MOST_TRACES and self._misses.bit_count() > 1
        is_futile |= self._saved < _CALLS_PER_TRACE
        if is_futile or (self._writes_arguments and len(list(containers(arguments))) > 1):
            return eager()
        self._saved -= _CALLS_PER_TRACE
        return self._record(key, arguments, inputs, axes)

    def _record(
        self, key: Any, arguments: Any, inputs: list[Tensor], axes: list[tuple[int, ...]]
    ) -> Any:
        specs = [*self._specs, *map(InputSpec.from_tensor, inputs[len(self._specs) :])]
        described = replace_leaves(arguments, Tensor, specs)
        passes = pipeline_of(self._options.build_strategy or BuildStrategy(enable_addto=True))
        # Code may set itself up once for each shape, as with a mask for each length.
        shapes = tuple(map(shape_of, inputs))
        is_repeat = shapes in self._unsettled
        how = passes, functools.partial(self._on_graph_break, is_repeat), self._options.full_graph
        trace = Trace(self.dygraph_function, arguments, inputs, axes, *how)
        self._latest_arguments, settings.latest = described, weakref.ref(self)
        report_trace(self.__name__, shapes, trace.program)
        result, trace.result = trace.result, None
        breaks = {each.what for each in trace.graph_breaks}
        if not breaks or len(self._unsettled) >= _MOST_SIGNATURES:
            self._unsettled.clear()
        lasting = [each for each in trace.graph_breaks if is_repeat or each.what not in _SETTING_UP]
        if breaks and not lasting:
            self._unsettled.add(shapes)
            return result
        if breaks:
            self._give_up(lasting[0])
            self._writes_arguments |= WRITES_ARGUMENT in breaks
        for what, location, *_ in () if breaks else trace.tallies[:1]:
            problem = f"{location} {what}, which replays of {self.__name__} do not repeat"
            self._warn(f"{problem}. Do that outside, or pass full_graph=False.", location)
        self._traces[key] = [trace, *self._traces.pop(key, ())][:_MOST_TRACES]
        for oldest in list(self._traces)[:-_MOST_SIGNATURES]:
            self._traces.pop(oldest, None)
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
    """Trace a function or layer at its first call, and replay the trace's ops at later calls.

    It is also a decorator. A layer is changed in place and returned. Gradients flow through the
    replay, and new shapes, dtypes or plain arguments get a trace of their own. Code that reads a
    tensor's value in Python, or that changes Python state at every call, runs eagerly with a
    warning.

    Args:
        input_spec: An `InputSpec` for each tensor argument. Sizes that it leaves open share one
            trace.
        build_strategy: A `static.BuildStrategy`, which chooses the passes that optimize the trace.
        backend: It is accepted for Paddle's sake, and has no effect.
        full_graph: Raise an error for most code that would run eagerly. The function may then be a
            whole training step, with `backward` and the optimizer's `step`.

    >>> @paddle.jit.to_static
    ... def double(x):
    ...     return x + x
    >>> double(to_tensor([1.0, 2.0])).tolist()  # traces
    [2.0, 4.0]
    >>> double(to_tensor([3.0, 4.0])).tolist()  # replays
    [6.0, 8.0]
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
