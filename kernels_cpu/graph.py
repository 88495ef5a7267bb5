"""A graph: noted calls of kernels, as one list of launches over one arena."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.copying import copy_into
from kernels_cpu.runtime import arena, pool, threads
from kernels_cpu.runtime.capture import Callback, Capture, Command, is_dense, leaves
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.launch_list import CHECK, CONSTANT, LAUNCH, RETURN, compiled_loop
from kernels_cpu.runtime.stand_ins import Buffer, StandIn, address_of, bytes_at, extent_of

Fallback = Callable[[Sequence[Any], dict[str, Any]], Any]  # takes arrays and attributes
Slots = tuple[Any, ...]  # a run's inputs, outputs, workspaces and arena
Getter = Callable[[Slots], Any]

_BYTE, _END = np.dtype(np.uint8), -1


class Call(NamedTuple):
    """Its commands, and what does the same in Python."""

    commands: list[Command]
    fallback: Fallback
    handles: list[Any]
    attributes: dict[str, Any]
    results: list[Any]


class _Memory:
    """Which slot each buffer is in, and where."""

    def __init__(self, noted: Capture, calls: list[Call], inputs: list[Any], outputs: Any) -> None:
        self.allocators: list[Callable[[], Array]] = []  # of the slots after the inputs
        self._count = len(inputs)
        self._places = {x.buffer: (slot, 0) for slot, x in enumerate(inputs) if x is not None}
        self._wholes = set(map(id, inputs))  # stand-ins that are just their slots' arrays
        self._byte_slots: set[int] = set()
        for x in leaves(outputs):
            if x.buffer in self._places:
                continue
            if x.nbytes == x.buffer.size and is_dense(x) and x.flags.writeable:
                self._wholes.add(id(x))
                self._add({x.buffer: 0}, pool.allocator(x.shape, x.dtype, x.strides))
            else:
                self._add_bytes({x.buffer: 0}, x.buffer.size)
        for dtype, x in noted.workspaces.items():
            self._add({x.buffer: 0}, functools.partial(pool.workspace, len(x), dtype))
        offsets, self.nbytes = arena.place(list(map(self._unplaced, calls)), pool.ALIGNMENT)
        if offsets:
            self._add_bytes(offsets, self.nbytes)

    def _add(self, offsets: dict[Buffer, int], allocate: Callable[[], Array]) -> int:
        slot = self._count + len(self.allocators)
        self._places |= {buffer: (slot, offset) for buffer, offset in offsets.items()}
        self.allocators.append(allocate)
        return slot

    def _add_bytes(self, offsets: dict[Buffer, int], size: int) -> None:
        self._byte_slots.add(self._add(offsets, pool.allocator((size,), _BYTE)))

    def _unplaced(self, call: Call) -> dict[Buffer, int]:
        """The sizes of the buffers that a call uses, and that have no slot of their own."""
        needs_python = any(command.kind in (CHECK, RETURN) for command in call.commands)
        used = leaves(call if needs_python else call.commands)
        buffers = [x.buffer for x in used if type(x) is StandIn]
        return {buffer: buffer.size for buffer in buffers if buffer not in self._places}

    def place_of(self, x: StandIn) -> tuple[int, int]:
        slot, offset = self._places[x.buffer]
        return slot, offset + x.offset

    def getter(self, tree: Any) -> Getter:
        """What gives `tree` with real arrays for its stand-ins."""
        if type(tree) is StandIn:
            return self._view(tree)
        if not any(type(x) is StandIn for x in leaves(tree)):
            return lambda _: tree
        if isinstance(tree, dict):
            keys, values = list(tree), self.getter(list(tree.values()))
            return lambda slots: dict(zip(keys, values(slots), strict=True))
        make, getters = getattr(tree, "_make", type(tree)), list(map(self.getter, tree))
        return lambda slots: make([get(slots) for get in getters])

    def _view(self, x: StandIn) -> Getter:
        (slot, start), shape, dtype, strides = self.place_of(x), x.shape, x.dtype, x.strides
        if id(x) in self._wholes:
            return lambda slots: slots[slot]
        is_bytes, is_writable = slot in self._byte_slots, x.flags.writeable
        low, high = extent_of(shape, strides, x.itemsize)

        def view(slots: Slots) -> Array:
            if is_bytes:
                array: Array = np.ndarray(shape, dtype, slots[slot], start, strides)
            else:
                memory = bytes_at(slots[slot], start + low, high - low)
                array = np.ndarray(shape, dtype, memory, -low, strides)
            if not is_writable:
                array.flags.writeable = False
            return array

        return view


def _called_back(callback: Callback, call: Call, memory: _Memory) -> Getter:
    if (function := callback.function) is not None:
        arguments = memory.getter(callback.arguments)
        return lambda slots: function(*arguments(slots))
    fallback, arrays = call.fallback, memory.getter(call.handles)
    attributes, outs = memory.getter(call.attributes), list(map(memory.getter, call.results))

    def run(slots: Slots) -> None:
        """Make the whole call, and leave its results where the graph expects them."""
        result = fallback(arrays(slots), attributes(slots))
        for get, x in zip(outs, result if type(result) is tuple else [result], strict=False):
            if (out := get(slots)) is not x:
                if out.shape != x.shape:
                    raise ValueError(f"a plan for shape {out.shape} got a result of {x.shape}")
                copy_into(out, x)

    return run


class Graph:
    """Each run borrows its arena from the pool, so threads may share a graph."""

    def __init__(self, noted: Capture, calls: list[Call], inputs: list[Any], outputs: Any) -> None:
        memory = _Memory(noted, calls, inputs, outputs)
        self._kept, self._loop, self.nbytes = noted.kept, compiled_loop(), memory.nbytes
        self._allocators, self._outputs = memory.allocators, memory.getter(outputs)
        words, callbacks = _encoded(calls, memory)
        self._words = np.array(words, np.int64)
        self._start = address_of(self._words)
        # Each has its function, where the loop goes on, and what that would return at once.
        self._callbacks = [
            (function, self._start + 8 * at, words[at + 3] if words[at] == RETURN else None)
            for function, at in callbacks
        ]
        commands = [command for call in calls for command in call.commands]
        self.launches = sum(kind == LAUNCH for kind, _ in commands)
        self.python_calls = sum(kind == RETURN for kind, _ in commands)
        if any(kind == LAUNCH and operands[0] > 1 for kind, operands in commands):
            self._enter = functools.partial(threads.with_team, self._loop)
        else:
            self._enter = functools.partial(self._loop, 0)

    def run(self, arrays: Sequence[Any]) -> Any:
        """`arrays` must have the shapes, dtypes and strides of the recorder's inputs."""
        made = list(arrays)
        for allocate in self._allocators:
            made.append(allocate())
        slots = tuple(made)
        number = self._enter(self._start, id(slots))
        while number != _END:
            function, start, following = self._callbacks[number]
            function(slots)
            number = self._enter(start, id(slots)) if following is None else following
        return self._outputs(slots)


def _encoded(calls: list[Call], memory: _Memory) -> tuple[list[int], list[tuple[Getter, int]]]:
    """The words of a `launch_list`, and each callback with the word at which that goes on."""
    words: list[int] = []
    callbacks: list[tuple[Getter, int]] = []
    for call in calls:
        end = len(words) + sum(2 + 2 * len(operands) for _, operands in call.commands)
        for kind, operands in call.commands:
            after = len(words) + 2 + 2 * len(operands)
            words += kind, len(operands)
            for x in operands:
                if type(x) is Callback:
                    words += CONSTANT, len(callbacks)
                    callbacks.append((_called_back(x, call, memory), after if x.function else end))
                else:
                    words += memory.place_of(x) if type(x) is StandIn else (CONSTANT, x)
    return [*words, RETURN, 1, CONSTANT, _END], callbacks
