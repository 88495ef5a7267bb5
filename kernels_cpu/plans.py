"""Plans: calls of kernels as one list of launches over one arena, run by a compiled loop.

A `Recorder` links any number of calls, as of a whole training step. `Planned` keeps the plans of
one eager call. `runtime/capture.py` says which wrappers can be planned.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.core import config

from kernels_cpu import layout
from kernels_cpu.copying import copy_into
from kernels_cpu.registry import Function, implements
from kernels_cpu.runtime import arena, capture, pool, threads
from kernels_cpu.runtime.capture import Callback, Capture, Command, is_dense, leaves
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.launch_list import CHECK, CONSTANT, LAUNCH, RETURN, compiled_loop
from kernels_cpu.runtime.stand_ins import (
    Buffer,
    StandIn,
    UnplannableError,
    address_of,
    bytes_at,
    extent_of,
)

Fallback = Callable[[Sequence[Any], dict[str, Any]], Any]  # takes arrays and attributes
Slots = tuple[Any, ...]

CALLS_BEFORE_PLANNING = 10  # by then a plan would have saved about what it costs to make
_MOST_PLANS = 64  # of one eager call, or in one weight's cache
_BYTE, _END = np.dtype(np.uint8), -1


class _View:
    """Makes a stand-in's real array from the slots."""

    def __init__(self, x: StandIn, slot: int, offset: int, is_whole: bool) -> None:
        self._slot, self._offset, self._is_whole = slot, offset, is_whole
        self._layout, self._is_writable = (x.shape, x.dtype, x.strides), x.flags.writeable
        self._low, self._high = extent_of(x.shape, x.strides, x.itemsize)

    def of(self, slots: Slots) -> Any:
        memory, start = slots[self._slot], self._offset
        if self._is_whole:
            return memory
        if memory.ndim != 1 or memory.strides != (1,) or memory.dtype != _BYTE:
            memory, start = bytes_at(memory, start + self._low, self._high - self._low), -self._low
        shape, dtype, strides = self._layout
        view: Array = np.ndarray(shape, dtype, memory, start, strides)
        if not self._is_writable:
            view.flags.writeable = False
        return view


def _mapped(function: Callable[[Any], Any], kind: type, tree: Any) -> Any:
    """With `function` applied to the leaves of one kind. Other named tuples stay as they are."""
    if type(tree) is kind:
        return function(tree)
    if type(tree) in (tuple, list):
        return type(tree)([_mapped(function, kind, each) for each in tree])
    if type(tree) is dict:
        return {key: _mapped(function, kind, each) for key, each in tree.items()}
    return tree


def _deliver(fallback: Fallback, arrays: Any, attributes: dict[str, Any], outs: list[Any]) -> None:
    """Make a call in Python, and leave its results where the plan expects them."""
    result = fallback(arrays, attributes)
    for out, x in zip(outs, leaves(result), strict=False):
        if out is None or out is x:
            continue
        if out.shape != x.shape:
            raise ValueError(f"a plan for a result of shape {out.shape} got one of {x.shape}")
        out.flags.writeable = True
        if address_of(out) != address_of(x):
            copy_into(out, x)


class _Call(NamedTuple):
    commands: list[Command]
    in_python: Callback  # which does the same


class Graph:
    """What a `Recorder` makes. Each run borrows its arena from the pool, so threads may share one.

    The slots are the inputs, the outputs, the thread's workspaces, and the arena.
    """

    def __init__(self, noted: Capture, calls: list[_Call], inputs: list[Any], outputs: Any) -> None:
        self._kept, self._loop = noted.kept, compiled_loop()
        self._places: dict[Buffer, tuple[int, int]] = {}  # each one's slot, and its offset there
        self._wholes: set[int] = set()  # stand-ins that are just their slots' arrays
        self._allocations: list[Callable[[], Array]] = []
        self._count = len(inputs)
        for slot, x in enumerate(inputs):
            if x is not None:
                self._places[x.buffer] = slot, 0
                self._wholes.add(id(x))
        for x in leaves(outputs):
            if x.buffer not in self._places:
                self._add_output(x)
        for dtype, x in noted.workspaces.items():
            self._add_slot({x.buffer: 0}, pool.workspace, len(x), dtype)
        self._add_arena(calls)
        self._outputs = _mapped(self._view, StandIn, outputs)
        self._encode(calls)
        del self._places, self._wholes  # and with them the stand-ins' memory

    def _add_slot(self, offsets: dict[Buffer, int], allocate: Any, *arguments: Any) -> None:
        slot = self._count + len(self._allocations)
        self._places |= {buffer: (slot, offset) for buffer, offset in offsets.items()}
        self._allocations.append(functools.partial(allocate, *arguments))

    def _add_output(self, x: StandIn) -> None:
        if x.nbytes == x.buffer.size and is_dense(x) and x.flags.writeable:
            self._wholes.add(id(x))
            self._add_slot({x.buffer: 0}, pool.empty, x.shape, x.dtype, x.strides)
        else:
            self._add_slot({x.buffer: 0}, pool.empty, (x.buffer.size,), _BYTE)

    def _add_arena(self, calls: list[_Call]) -> None:
        lives: dict[Buffer, arena.Life] = {}
        for time, (commands, in_python) in enumerate(calls):
            used = list(leaves(commands))
            if any(command.kind in (CHECK, RETURN) for command in commands):
                used += leaves(in_python.arguments)
            for x in used:
                if type(x) is StandIn and x.buffer not in self._places:
                    first = lives[x.buffer].first if x.buffer in lives else time
                    lives[x.buffer] = arena.Life(x.buffer.size, first, time)
        offsets, self.nbytes = arena.pack(list(lives.values()), pool.ALIGNMENT)
        if lives:
            places = dict(zip(lives, offsets, strict=True))
            self._add_slot(places, pool.empty, (self.nbytes,), _BYTE)

    def _view(self, x: StandIn) -> _View:
        slot, offset = self._places[x.buffer]
        return _View(x, slot, offset + x.offset, id(x) in self._wholes)

    def _encode(self, calls: list[_Call]) -> None:
        words: list[int] = []
        # A function, its arguments, and the word at which the loop goes on.
        self._callbacks: list[tuple[Any, Any, int]] = []
        for commands, in_python in calls:
            end = len(words) + sum(2 + 2 * len(operands) for _, operands in commands)
            for kind, operands in commands:
                after = len(words) + 2 + 2 * len(operands)
                words += kind, len(operands)
                for x in operands:
                    if type(x) is StandIn:
                        slot, offset = self._places[x.buffer]
                        words += slot, offset + x.offset
                    elif type(x) is Callback:
                        words += CONSTANT, len(self._callbacks)
                        function, given = x if x.function else in_python
                        views = _mapped(self._view, StandIn, given)
                        self._callbacks.append((function, views, after if x.function else end))
                    else:
                        words += CONSTANT, x
        self._words = np.array([*words, RETURN, 1, CONSTANT, _END], np.int64)
        self._start = address_of(self._words)
        every = [command for commands, _ in calls for command in commands]
        self.launches = sum(kind == LAUNCH for kind, _ in every)
        self.python_calls = sum(kind == RETURN for kind, _ in every)
        self._has_threads = any(kind == LAUNCH and operands[0] > 1 for kind, operands in every)

    def run(self, arrays: Sequence[Any]) -> Any:
        """`arrays` must have the shapes, dtypes and strides of the recorder's inputs."""
        slots, start = (*arrays, *[allocate() for allocate in self._allocations]), self._start
        while True:
            if self._has_threads:
                number = threads.with_team(self._loop, start, id(slots))
            else:
                number = self._loop(0, start, id(slots))
            if number == _END:
                break
            function, views, word = self._callbacks[number]
            function(*_mapped(lambda view: view.of(slots), _View, views))
            start = self._start + 8 * word
        if type(self._outputs) is _View:
            return self._outputs.of(slots)
        return _mapped(lambda view: view.of(slots), _View, self._outputs)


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


def _layouts(tree: Any) -> list[Any]:
    """Strides of axes with one element count too, since they steer `layout.memory_order`."""
    return [(x.shape, x.dtype, x.size and x.strides) for x in leaves(tree)]


@implements("recorder")
class Recorder:
    """Links calls of kernels into a `Graph`. Nothing runs until that does."""

    def __init__(self) -> None:
        self._capture, self._calls = Capture(), list[_Call]()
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
        try:
            with self._noting() as commands:
                if not can_plan(function):
                    raise UnplannableError("it is not a built-in kernel")
                own = {key: dict(x) if type(x) is dict else x for key, x in attributes.items()}
                result = function(*handles, **own)
                self._capture.keep_tables()
                if like is not None:
                    self._expect_like(result, like)
        except Exception as error:  # whatever stand-ins lack
            self.unplanned.append(f"{getattr(function, '__name__', function)}: {error}")
            commands = [Command(RETURN, [Callback(None)])]
            result = _mapped(self._like, np.ndarray, like)
        outs = [] if like is None else list(leaves(result))
        fallback = fallback or (lambda arrays, keywords: function(*arrays, **keywords))
        self._calls.append(
            _Call(commands, Callback(_deliver, (fallback, list(handles), attributes, outs)))
        )
        return None if like is None else result

    @contextlib.contextmanager
    def _noting(self) -> Iterator[list[Command]]:
        outer, capture.current.capture = capture.current.capture, self._capture
        try:
            yield self._capture.begin()
        finally:
            capture.current.capture = outer

    def _expect_like(self, result: Any, like: Any) -> None:
        if any(type(x) is not StandIn for x in leaves(result)):
            raise UnplannableError("NumPy makes its result")
        if _layouts(result) != _layouts(like):
            raise UnplannableError("its result would have another layout")

    def _like(self, x: Array) -> StandIn:
        return self._capture.stand_in(x.shape, x.dtype, x.strides, True)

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
        return self.graph(own)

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

    __slots__ = "_plans", "_settings", "launches"

    def __init__(self) -> None:
        self._plans: dict[Any, Graph | int | None] = {}  # an int counts calls
        self._settings: tuple[Any, ...] = ()
        self.launches = True  # until it is seen to launch nothing, when its caller need not ask

    def __call__(
        self, function: Callable[..., Any], arrays: Sequence[Any], attributes: dict[str, Any]
    ) -> Any:
        if self._settings != (settings := (function, capture.settings, threads.COUNT)):
            self._plans, self._settings = {}, settings
        plans: dict[Any, Any] = self._plans
        key: Any = tuple([x if x is None else x.strides for x in arrays])
        if (cache := attributes.get("cache")) is not None:  # the plan holds what that holds
            plans, key = cache, (self, settings, key)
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
            is_due = plan >= CALLS_BEFORE_PLANNING
            plans[key] = plan_of(function, arrays, attributes, result) if is_due else plan + 1
        return result
