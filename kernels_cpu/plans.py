"""Plans: running kernels' launches from a compiled loop, without their wrappers.

A `Recorder` links any number of calls, as of a whole training step. `Planned` keeps the plans of
one eager call. `runtime/capture.py` says which wrappers can be planned.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numba.core import config

from kernels_cpu import layout
from kernels_cpu.graph import Call, Fallback, Graph
from kernels_cpu.registry import Function, implements
from kernels_cpu.runtime import capture, pool, threads
from kernels_cpu.runtime.capture import Callback, Capture, Command
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.launch_list import CHECK, RETURN
from kernels_cpu.runtime.stand_ins import Buffer, StandIn, UnplannableError
from kernels_cpu.runtime.watching import watchers

CALLS_BEFORE_PLANNING = 10  # by then a plan would have saved about what it costs to make
_CALLS_IN_A_CHECK = 100  # which is soon over, and should not wait for a plan to compile
_MOST_PLANS = 64  # of one eager call, or in one weight's cache
_LARGE_ARENA = 8 << 20


def plannable(function: Function) -> Function:
    """Declare that a function outside this package does no more than a built-in wrapper may."""
    function.is_plannable = True  # type: ignore[attr-defined]
    return function


def can_plan(function: Callable[..., Any]) -> bool:
    """A user's wrapper may print, count or read a global, and a plan would not do that again.

    The compiled loop would also lose the errors of Numba's bounds checks.
    """
    module = getattr(function, "__module__", None) or ""
    is_trusted = module.startswith("kernels_cpu.") or hasattr(function, "is_plannable")
    return is_trusted and not config.BOUNDSCHECK


def _each(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple | list) else [result]


def _laid_out_as(x: Any, like: Array) -> StandIn:
    """With its very strides: even those of axes with one element steer `layout.memory_order`."""
    if type(x) is not StandIn:
        raise UnplannableError("NumPy makes its result")
    if (x.shape, x.dtype) != (like.shape, like.dtype) or not capture.steps_alike(x, like):
        raise UnplannableError("its result would have another layout")
    if x.strides == like.strides:
        return x
    return x.viewed(np.lib.stride_tricks.as_strided, strides=like.strides)


def _copied(attributes: dict[str, Any]) -> dict[str, Any]:
    """A weight's cache must not get stand-ins, nor be held by the plans that it holds."""
    return {name: dict(x) if type(x) is dict else x for name, x in attributes.items()}


@implements("recorder")
class Recorder:
    """Links calls of kernels into a `Graph`. Nothing runs until that does."""

    def __init__(self) -> None:
        self._capture, self._calls = Capture(), list[Call]()
        self._inputs: list[StandIn | None] = []
        self.unplanned: list[str] = []  # why each call that stays in Python does

    def input(self, array: Array | None) -> Any:
        """A handle for the next of the arrays that a run is given. Calls may write to it."""
        x = None
        if array is not None:
            x = self._capture.stand_in(array.shape, array.dtype, array.strides, False)
        self._inputs.append(x)
        return x

    def call(
        self,
        function: Callable[..., Any],
        handles: Sequence[Any],
        attributes: dict[str, Any],
        like: Any = None,
        fallback: Fallback | None = None,
    ) -> Any:
        """Handles for the results of `function(*handles, **attributes)`.

        `like` is what a real call returned, or None if the results are not wanted. Attributes may
        be handles too. What a `cache` among them holds becomes a constant of the graph.
        If the call cannot be planned, or a check in it fails, a run calls
        `fallback(arrays, attributes)`, which by default calls `function`.
        """
        examples = [] if like is None else _each(like)
        try:
            if not can_plan(function):
                raise UnplannableError("it is not a built-in kernel")
            with self._noting() as commands:
                made = _each(function(*handles, **_copied(attributes)))
            results = list(map(_laid_out_as, made, examples))
            if any(kind == CHECK for kind, _ in commands) and not all(
                x.flags.writeable for x in results
            ):
                raise UnplannableError("a fallback could not write its result")
        except Exception as error:  # whatever stand-ins lack
            self.unplanned.append(f"{getattr(function, '__name__', function)}: {error}")
            commands = [Command(RETURN, [Callback(None)])]
            results = [self._capture.empty(x.shape, x.dtype, x.strides) for x in examples]
        fallback = fallback or (lambda arrays, keywords: function(*arrays, **keywords))
        self._calls.append(Call(commands, fallback, list(handles), _copied(attributes), results))
        if like is None:
            return None
        return tuple(results) if isinstance(like, tuple | list) else results[0]

    @contextlib.contextmanager
    def _noting(self) -> Iterator[list[Command]]:
        outer, capture.current.capture = capture.current.capture, self._capture
        try:
            yield self._capture.begin()
            self._capture.keep_tables()
        finally:
            capture.current.capture = outer

    def commit(self) -> None:
        """Later calls must not run if an earlier one fails. On the CPU that is always so."""

    def finish(self, outputs: Sequence[Any]) -> Graph:
        """Its runs give a list of arrays that share memory with nothing."""
        own: list[StandIn] = []
        taken: set[Buffer] = set()
        for x in outputs:
            if x.buffer in taken or not (x.buffer.is_new and x.nbytes == x.buffer.size):
                like = layout.empty(x.shape, x.dtype, layout.memory_order(x))
                x = self.call(layout.copy, [x], {"order": None}, like)
            taken.add(x.buffer)
            own.append(x)
        graph = self.graph(own)
        if graph.nbytes >= _LARGE_ARENA:
            pool.POOL.release()  # the arena takes the place of the blocks that eager calls left
        return graph

    def graph(self, outputs: Any) -> Graph:
        """As `finish`, but outputs may be in any containers, and be views of inputs."""
        return Graph(self._capture, self._calls, self._inputs, outputs)


def plan_of(
    function: Callable[..., Any], arrays: Sequence[Any], attributes: dict[str, Any], like: Any
) -> Graph | None:
    """For one call, if it launches kernels and does all its work in them."""
    recorder = Recorder()
    result = recorder.call(function, list(map(recorder.input, arrays)), attributes, like)
    if recorder.unplanned or result is None:
        return None
    graph = recorder.graph(result)
    return graph if graph.launches else None


class Planned:
    """Calls a kernel's wrapper, and after some calls a plan in its place, which is quicker.

    All calls must have the same shapes, dtypes and attributes, none of which is an array.
    """

    __slots__ = "_plans", "launches"

    def __init__(self) -> None:
        self._plans: dict[Any, Any] = {}  # a Graph, a count of calls, or None if there is none
        self.launches = True  # until it is seen to launch nothing, when its caller need not ask

    def call(
        self, function: Callable[..., Any], arrays: Sequence[Any], attributes: dict[str, Any]
    ) -> Any:
        key: Any = [function, capture.settings, threads.COUNT]
        for x in arrays:
            key.append(x if x is None else x.strides)
        key, plans = tuple(key), self._plans
        if attributes and (cache := attributes.get("cache")) is not None:
            key, plans = (self, key), cache  # the plan holds what that holds
        plan = plans.get(key, 0)
        if type(plan) is Graph:
            return plan.run(arrays)
        before = threads.launched
        result = function(*arrays, **attributes)
        if threads.launched == before:
            self.launches = False
        elif plan is not None:
            if len(plans) > _MOST_PLANS:
                plans.clear()
            is_due = plan >= (_CALLS_IN_A_CHECK if watchers else CALLS_BEFORE_PLANNING)
            plans[key] = plan_of(function, arrays, attributes, result) if is_due else plan + 1
        return result
