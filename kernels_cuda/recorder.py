"""Linking many calls, as of a whole training step, into CUDA graphs over one arena.

The interface is that of the CPU's recorder. A call that needs the host stays in Python, between
two graphs. A run's inputs and outputs are at new addresses each time, and only the nodes that use
those are updated.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.runtime.interrupts import holding_ctrl_c
from kernels_cuda import layout
from kernels_cuda.device_errors import unless_error
from kernels_cuda.registry import implements
from kernels_cuda.runtime.array import DeviceArray, dense_strides
from kernels_cuda.runtime.capture import (
    Buffer,
    Capture,
    LaunchList,
    Noted,
    Places,
    is_built_in,
    is_stand_in,
    pack,
    place_of,
)
from kernels_cuda.runtime.device import Array, Device, UncapturableError, selected
from kernels_cuda.runtime.memory import Lease
from kernels_cuda.runtime.pointers import QUAD_ALIGNMENT

Fallback = Callable[[Sequence[Any], dict[str, Any]], Any]  # takes arrays and attributes

_BYTE = np.dtype(np.uint8)


class _Elsewhere:
    """The handle of an array on the host or on another GPU, which only Python calls can use."""


def _is_handle(x: Any) -> bool:
    return type(x) is _Elsewhere or is_stand_in(x)


def _key(handle: Any) -> Any:
    return handle.owner if is_stand_in(handle) else handle


def _flat(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


class _PythonCall(NamedTuple):
    fallback: Fallback
    arguments: Sequence[Any]
    attributes: dict[str, Any]
    results: list[Any]

    def handles(self) -> list[Any]:
        return list(filter(_is_handle, [*self.arguments, *self.attributes.values()]))


class _Stage(NamedTuple):
    """Python calls, and then launches."""

    calls: list[_PythonCall]
    noted: list[Noted]

    def uses(self) -> list[list[Any]]:
        in_python = [[*call.handles(), *filter(None, call.results)] for call in self.calls]
        return in_python + [[x for x, _ in each.arrays if is_stand_in(x)] for each in self.noted]


class _Arena:
    """The graphs of a device take turns, so each run borrows the same block, as large as any needs.

    Between runs it lies idle in the pool, which can give it up if memory is short.
    """

    def __init__(self, device: Device) -> None:
        self._device, self._size = device, 0

    def borrow(self, size: int) -> Lease:
        if size > self._size:
            self._size = size
            self._device.pool.release()  # a smaller arena, and what the step's eager run left
        return self._device.lend(self._size)


_arenas: weakref.WeakValueDictionary[Device, _Arena] = weakref.WeakValueDictionary()


def _bytes_of(x: Array) -> Array:
    start, end = x.extent()
    return DeviceArray(x.device, x.owner, start, _BYTE, (end - start,), (1,))


def _realigned(x: Array, like: Array) -> Array:
    """A copy with the same strides, which is aligned as `like` is."""
    source = _bytes_of(x)
    lead = x.address - source.address
    block, start = x.device.lend(source.size + QUAD_ALIGNMENT), like.address - lead
    address = block.address + start % QUAD_ALIGNMENT + lead
    copy = DeviceArray(x.device, block, address, x.dtype, x.shape, x.strides)
    layout.assign(_bytes_of(copy), source)
    return copy


class Graph:
    """What a `Recorder` makes. Slot 0 is the arena, and the inputs come next."""

    def __init__(self, recorder: "Recorder", outputs: list[Any]) -> None:
        self._device, self._inputs, self._outputs = recorder.device, recorder.inputs, outputs
        self._stages, self._committed = recorder.stages, recorder.committed
        self._arena = _arenas.setdefault(self._device, _Arena(self._device))
        results = [x for stage in self._stages for call in stage.calls for x in call.results]
        apart = {_key(x): (slot, 0) for slot, x in enumerate(self._inputs, 1) if x is not None}
        self._slots = 1 + len(self._inputs)
        for x in filter(None, [*results, *outputs]):
            if _key(x) not in apart:
                apart[_key(x)], self._slots = (self._slots, 0), self._slots + 1
        uses = [stage.uses() for stage in self._stages]
        steps = [list(filter(is_stand_in, step)) for stage in uses for step in stage]
        offsets, self.nbytes = pack(steps, apart)
        self._places: Places = apart | {buffer: (0, n) for buffer, n in offsets.items()}
        self._fresh = [(apart[x.owner][0], x.owner.size) for x in outputs if is_stand_in(x)]
        self._lists = [LaunchList(each.noted, self._places, self._slots) for each in self._stages]
        self._graphs = [self._device.graph_of(each.launches) for each in self._lists]
        self._on_device = [(i, x) for i, x in enumerate(self._inputs) if is_stand_in(x)]
        self._written = {
            x.owner
            for stage in self._stages
            for each in stage.noted
            for x, is_written in each.arrays
            if is_written
        } | {_key(x) for stage in self._stages for call in stage.calls for x in call.handles()}
        last = {_key(x): n for n, stage in enumerate(uses) for step in stage for x in step}
        self._freed: list[list[int]] = [[] for _ in self._stages]
        for x in filter(None, results):
            if x not in outputs:
                self._freed[last[_key(x)]].append(apart[_key(x)][0])
        self.launches = sum(len(stage.noted) for stage in self._stages)
        self.python_calls = sum(len(stage.calls) for stage in self._stages)

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """`arrays` must have the devices, shapes, dtypes and strides of the recorder's inputs."""
        slots: list[Any] = [None, *arrays, *[None] * (self._slots - len(arrays) - 1)]
        moved = [
            (i, like)
            for i, like in self._on_device
            if (arrays[i].address - like.address) % QUAD_ALIGNMENT
        ]
        with self._device.lock:
            slots[0] = self._arena.borrow(self.nbytes)
            for i, like in moved:
                slots[1 + i] = _realigned(arrays[i], like)
            for slot, size in self._fresh:
                slots[slot] = self._device.lend(size)
            for number in range(self._committed):
                self._run_stage(number, slots)
            if self._committed == len(self._stages) - 1 and not moved:
                self._run_stage(self._committed, slots)
            else:
                self._run_rest(slots, arrays, [i for i, x in moved if x.owner in self._written])
            return [self._array(x, slots) for x in self._outputs]

    @holding_ctrl_c
    def _run_rest(self, slots: list[Any], arrays: Sequence[Any], moved: list[int]) -> None:
        """All that may overwrite state, when that is more than one call of the driver."""
        for number in range(self._committed, len(self._stages)):
            self._run_stage(number, slots)
        for i in moved:
            layout.assign(_bytes_of(arrays[i]), _bytes_of(slots[1 + i]))

    def _run_stage(self, number: int, slots: list[Any]) -> None:
        for call in self._stages[number].calls:
            if number > self._committed:
                self._device.raise_pending_error()  # since Python cannot be skipped on the device
            self._call(call, slots)
        if (launches := self._lists[number]).launches:
            launches.rebind([getattr(x, "address", 0) for x in slots])
            self._device.may_have_error |= launches.may_report_error
            self._graphs[number](launches.stale)
        for slot in self._freed[number]:
            slots[slot] = None

    def _call(self, call: _PythonCall, slots: list[Any]) -> None:
        arguments = [self._array(x, slots) for x in call.arguments]
        attributes = {name: self._array(x, slots) for name, x in call.attributes.items()}
        results = _flat(call.fallback(arguments, attributes))
        for like, x in zip(call.results, results, strict=False):
            if is_stand_in(like):
                if x.shape != like.shape:
                    raise ValueError(f"a plan for a result of shape {like.shape} got {x.shape}")
                is_usable = x.is_dense(like.order) and not x.address % QUAD_ALIGNMENT
                if not is_usable or x.owner is slots[0]:  # the arena will be written again
                    x = layout.copy(x, order=like.order)
            if like is not None:
                slots[self._places[_key(like)][0]] = x

    def _array(self, handle: Any, slots: list[Any]) -> Any:
        if type(handle) is _Elsewhere:
            return slots[self._places[handle][0]]
        if not is_stand_in(handle):
            return handle
        slot, offset = place_of(handle, self._places)
        block = slots[slot]
        memory = getattr(block, "owner", block), block.address + offset
        return DeviceArray(self._device, *memory, handle.dtype, handle.shape, handle.strides)


def _copied(x: Any) -> Any:
    return layout.copy(x, order=None) if isinstance(x, DeviceArray) else np.array(x, order="K")


@implements("recorder")
class Recorder:
    """Links calls of kernels into a `Graph`. Nothing runs until that does."""

    def __init__(self) -> None:
        self.device = selected.device
        self.inputs: list[Any] = []
        self.stages = [_Stage([], [])]
        self.unplanned: list[str] = []  # why each call that stays in Python does
        self._capture, self._commit = Capture(self.device), list[int]()

    @property
    def committed(self) -> int:
        """The stage from whose launches on state may be overwritten."""
        return self._commit[0] if self._commit else len(self.stages) - 1

    def _is_here(self, array: Any) -> bool:
        return getattr(array, "device", None) is self.device

    def input(self, array: Any) -> Any:
        """A handle for the next of the arrays that a run is given. Calls may write to it."""
        if array is not None:
            array = self._capture.stand_in(array) if self._is_here(array) else _Elsewhere()
        self.inputs.append(array)
        return array

    def call(
        self,
        function: Callable[..., Any],
        handles: Sequence[Any],
        attributes: dict[str, Any],
        like: Any = None,
        fallback: Fallback | None = None,
    ) -> Any:
        """Handles for the results of `function(*handles, **attributes)`, as on the CPU."""
        try:
            noted, result = self._captured(function, handles, attributes, like)
        except Exception as error:  # whatever stand-ins lack
            self.unplanned.append(f"{getattr(function, '__name__', function)}: {error}")
            results = [] if like is None else list(map(self._like, _flat(like)))
            fallback = fallback or functools.partial(_call, function, self.device)
            self._add(_PythonCall(fallback, list(handles), dict(attributes), results))
            return tuple(results) if isinstance(like, tuple | list) else next(iter(results), None)
        self.stages[-1].noted.extend(map(self._guarded, noted) if self._commit else noted)
        return result

    def _captured(
        self, function: Callable[..., Any], handles: Sequence[Any], attributes: Any, like: Any
    ) -> tuple[list[Noted], Any]:
        if not is_built_in(function):
            raise UncapturableError("it is not a built-in kernel")
        if any(type(x) is _Elsewhere for x in [*handles, *attributes.values()]):
            raise UncapturableError(f"it takes an array that is not on {self.device}")
        if not all(x is None or self._is_here(x) for x in _flat(like)):
            raise UncapturableError(f"its result is not on {self.device}")
        with self._capture.noting() as noted:
            result = _call(function, self.device, handles, attributes)
            if like is None:
                return noted, None
            # A constant is copied, since a later call may write to the result.
            own = [x if x is None or is_stand_in(x) else _copied(x) for x in _flat(result)]
        if not all(x is None or is_stand_in(x) for x in own):
            raise UncapturableError("NumPy makes its result")
        return noted, tuple(own) if isinstance(result, tuple | list) else own[0]

    def _like(self, x: Any) -> Any:
        if not self._is_here(x):
            return None if x is None else _Elsewhere()
        strides = dense_strides(x.shape, x.order)
        return self._capture.stand_in(DeviceArray(self.device, None, 0, x.dtype, x.shape, strides))

    def _add(self, call: _PythonCall) -> None:
        """One that reads nothing on the device, as a draw, can go before the latest launches."""
        stage, reads = self.stages[-1], any(map(is_stand_in, call.handles()))
        if (reads and stage.noted) or self._commit == [len(self.stages) - 1]:
            self.stages.append(_Stage([], []))
        self.stages[-1].calls.append(call)

    def _guarded(self, noted: Noted) -> Noted:
        kernel, blocks, args, arrays = noted
        state = {x.owner for x in self.inputs if is_stand_in(x)}
        if kernel.takes_record or not any(x.owner in state for x, writes in arrays if writes):
            return noted
        record = self.device.record
        return Noted(unless_error(kernel), blocks, (*args, record), [*arrays, (record, False)])

    def commit(self) -> None:
        """Later calls write to no input if a kernel has found a bad value, such as a label.

        The device skips them, so that the host need not wait. The next read raises the error.
        """
        self._commit = self._commit or [len(self.stages) - 1]

    def finish(self, outputs: Sequence[Any]) -> Graph:
        """Its runs give a list of arrays that share memory with nothing."""
        own: list[Any] = []
        for x in outputs:
            if type(x) is _Elsewhere:
                copy = _PythonCall(lambda arrays, _: _copied(*arrays), [x], {}, [_Elsewhere()])
                self._add(copy)
                x = copy.results[0]
            elif x.owner in map(_key, own) or not _fills_its_buffer(x):
                x = self.call(_copied, [x], {}, like=x)
            own.append(x)
        return Graph(self, own)


def _fills_its_buffer(x: Array) -> bool:
    size = x.size * x.dtype.itemsize
    return isinstance(x.owner, Buffer) and x.owner.size == size and x.is_dense(x.order)


def _call(function: Any, device: Device, arrays: Sequence[Any], attributes: Any) -> Any:
    selected.device = device
    return function(*arrays, **attributes)
