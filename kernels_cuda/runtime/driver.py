"""The only module that calls NVIDIA's driver.

It uses each card's primary context, as numba-cuda and most other libraries do, and leaves the
caller's context current after each call. Work goes on a stream of its own. That stream and the
legacy default stream wait for each other, so code that names no stream needs no more ordering.
"""

import ctypes
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver
from numpy.typing import NDArray

from kernels_cuda.runtime import toolkit
from kernels_cuda.runtime.compilation import Variant, binary_of
from kernels_cuda.runtime.device import Device, Launch, Triple
from kernels_cuda.runtime.memory import in_units

_SUCCESS = driver.CUresult.CUDA_SUCCESS
_UNTIMED = int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
_SMALL_PIECE, _LARGE_PIECE = 64 << 10, 4 << 20  # the sizes of pinned buffers
_MOST_PIECES = 64  # of each size


def _checked(result: tuple[Any, ...]) -> Any:
    """A call gives its status, then its results."""
    if result[0] != _SUCCESS:
        raise RuntimeError(f"the CUDA driver reported {result[0].name}")
    return result[1] if len(result) == 2 else result[1:]


def _is_full(result: tuple[Any, ...]) -> bool:
    return result[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY


def card_count() -> int:
    if (started := driver.cuInit(0))[0] == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        return 0
    _checked(started)
    return int(_checked(driver.cuDeviceGetCount()))


def version() -> str:
    """The newest CUDA that the driver supports."""
    number = _checked(driver.cuDriverGetVersion())
    return f"{number // 1000}.{number % 1000 // 10}"


class Card(Device):
    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._handle = _checked(driver.cuDeviceGet(index))
        self._context: Any = None  # made on first use, since it takes hundreds of megabytes
        self.name = _checked(driver.cuDeviceGetName(128, self._handle)).split(b"\0")[0].decode()
        self.processors = self._attribute("MULTIPROCESSOR_COUNT")
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{n}") for n in ("MAJOR", "MINOR"))
        self.capability = major, minor
        self._stream: Any = None
        self._event: Any = None  # for ordering streams
        # Pinned buffers by size, oldest first, each with the event that follows its last copy.
        self._pinned = {size: deque[tuple[int, Any]]() for size in (_SMALL_PIECE, _LARGE_PIECE)}
        self._graphs: dict[weakref.ref[_Graph], tuple[Any, Any]] = {}  # the driver's handles

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_checked(driver.cuDeviceGetAttribute(attribute, self._handle)))

    def open(self) -> None:
        self.expect_own_process()
        if self._event is not None:
            return
        with self.lock:
            if self._event is None:
                self._context = _checked(driver.cuDevicePrimaryCtxRetain(self._handle))
                self._stream = _checked(self._in_context(driver.cuStreamCreate, 0))
                self._event = _checked(self._in_context(driver.cuEventCreate, _UNTIMED))

    def keep_current(self) -> None:
        self.open()
        _checked(driver.cuCtxSetCurrent(self._context))

    def _in_context(self, function: Any, *arguments: Any) -> Any:
        _checked(driver.cuCtxPushCurrent(self._context))
        try:
            return function(*arguments)
        finally:
            driver.cuCtxPopCurrent()

    def _call(self, function: Any, *arguments: Any) -> Any:
        self.open()
        return self._in_context(function, *arguments)

    @property
    def stream(self) -> int:
        self.open()
        return int(self._stream)

    def order(self, first: int, then: int) -> None:
        if first != then:
            self.open()
            with self.lock:  # the event may be recorded again as soon as the wait is queued
                _checked(self._call(driver.cuEventRecord, self._event, first))
                _checked(self._call(driver.cuStreamWaitEvent, then, self._event, 0))

    def description(self) -> str:
        memory = in_units(_checked(driver.cuDeviceTotalMem(self._handle)))
        return "{}, compute capability {}.{}, {}, driver for CUDA {}; kernels are {}".format(
            self.name, *self.capability, memory, version(), toolkit.description(self.capability)
        )

    def _with_room(self, function: Any, *arguments: Any) -> Any:
        """For calls that take memory of their own, which the pool may be holding."""
        if _is_full(result := self._call(function, *arguments)):
            self.pool.release()
            result = self._call(function, *arguments)
        if _is_full(result):
            raise self.pool.shortage("loading kernels needs more")
        return _checked(result)

    def allocate(self, size: int) -> int | None:
        result = self._call(driver.cuMemAlloc, size)
        return None if _is_full(result) else int(_checked(result))

    def free(self, address: int) -> None:
        self.wait_for_all()  # for kernels that still use it
        _checked(self._call(driver.cuMemFree, address))

    def free_and_total(self) -> tuple[int, int]:
        free, total = _checked(self._call(driver.cuMemGetInfo))
        return free, total

    def owns(self, address: int) -> bool:
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, index = driver.cuPointerGetAttribute(ordinal, address)
        return bool(status == _SUCCESS and index == self.index)

    def upload(self, address: int, host: NDArray[Any]) -> None:
        with self.lock:
            for start in range(0, host.nbytes, _LARGE_PIECE):
                size = min(host.nbytes - start, _LARGE_PIECE)
                self._call(self._upload_piece, address + start, host.ctypes.data + start, size)

    def _upload_piece(self, target: int, source: int, size: int) -> None:
        room = _SMALL_PIECE if size <= _SMALL_PIECE else _LARGE_PIECE
        pinned, event = self._idle_piece(room)
        ctypes.memmove(pinned, source, size)
        _checked(driver.cuMemcpyHtoDAsync(target, pinned, size, self._stream))
        _checked(driver.cuEventRecord(event, self._stream))
        self._pinned[room].append((pinned, event))

    def _idle_piece(self, room: int) -> tuple[int, Any]:
        """The oldest if its copy has run, or else a new one, or else the oldest after a wait."""
        used = self._pinned[room]
        if used and driver.cuEventQuery(used[0][1])[0] == _SUCCESS:
            return used.popleft()
        if len(used) < _MOST_PIECES:
            result = driver.cuMemHostAlloc(room, 0)
            if not (used and _is_full(result)):
                return int(_checked(result)), _checked(driver.cuEventCreate(_UNTIMED))
        _checked(driver.cuEventSynchronize(used[0][1]))
        return used.popleft()

    def download(self, host: NDArray[Any], address: int) -> None:
        self.wait()
        _checked(self._call(driver.cuMemcpyDtoH, host.ctypes.data, address, host.nbytes))

    def load(self, variant: Variant) -> Any:
        entry, image = binary_of(variant, self.capability)
        module = self._with_room(driver.cuModuleLoadData, image)
        return self._with_room(driver.cuModuleGetFunction, module, entry.encode())

    def shared_room(self, function: Any) -> int:
        """A kernel that does not ask gets 48 KB in all."""
        names = driver.CUfunction_attribute
        static = names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        dynamic = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        room = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        room -= _checked(self._call(driver.cuFuncGetAttribute, static, function))
        _checked(self._call(driver.cuFuncSetAttribute, function, dynamic, room))
        return room

    def launch(
        self,
        function: Any,
        grid: Triple,
        block: Triple,
        parameters: int,
        arrays: Sequence[Any],
        shared_bytes: int = 0,
    ) -> None:
        arguments = function, *grid, *block, shared_bytes, self._stream, parameters, 0
        _checked(self._call(driver.cuLaunchKernel, *arguments))

    def launch_all(self, launches: Sequence[Launch]) -> None:
        """`_call`, written out, since nearly every eager op comes here."""
        self.expect_own_process()
        _checked(driver.cuCtxPushCurrent(self._context))
        try:
            for function, (gx, gy, gz), (bx, by, bz), parameters, _ in launches:
                result = driver.cuLaunchKernel(
                    function, gx, gy, gz, bx, by, bz, 0, self._stream, parameters, 0
                )
                if result[0] != _SUCCESS:
                    _checked(result)
        finally:
            driver.cuCtxPopCurrent()

    def graph_of(self, launches: Sequence[Launch]) -> Callable[[set[int]], None]:
        return _Graph(self, launches)

    def adopt(self, graph: "_Graph", *handles: Any) -> None:
        """Destroy its handles at some time after it has gone, as now those of earlier graphs.

        A finalizer could swallow a Ctrl-C, or run in a forked process.
        """
        for gone in [each for each in self._graphs if each() is None]:
            template, executable = self._graphs.pop(gone)
            _checked(self._call(driver.cuGraphExecDestroy, executable))
            _checked(self._call(driver.cuGraphDestroy, template))
        self._graphs[weakref.ref(graph)] = handles

    def wait(self) -> None:
        _checked(self._call(driver.cuStreamSynchronize, self.stream))

    def wait_for_all(self) -> None:
        _checked(self._call(driver.cuCtxSynchronize))


def _node_for(launch: Launch) -> Any:
    node = driver.CUDA_KERNEL_NODE_PARAMS()
    node.func, node.kernelParams = launch.function, launch.parameters
    node.gridDimX, node.gridDimY, node.gridDimZ = launch.grid
    node.blockDimX, node.blockDimY, node.blockDimZ = launch.block
    return node


class _Graph:
    """A chain of kernel nodes. It is built at its first call, when its addresses are known."""

    def __init__(self, card: Card, launches: Sequence[Launch]) -> None:
        self._card, self._launches = card, launches
        self._nodes: list[tuple[Any, Any]] = []  # each one's handle, and its description
        self._executable: Any = None

    def __call__(self, stale: set[int]) -> None:
        self._card._call(self._launch, stale)

    def _launch(self, stale: set[int]) -> None:
        if self._executable is None:
            self._build()
        else:  # the driver copies the parameters, and launches that are queued keep theirs
            for number in stale:
                node, described = self._nodes[number]
                _checked(driver.cuGraphExecKernelNodeSetParams(self._executable, node, described))
        stale.clear()
        _checked(driver.cuGraphLaunch(self._executable, self._card._stream))

    def _build(self) -> None:
        template, self._nodes = _checked(driver.cuGraphCreate(0)), []
        for described in map(_node_for, self._launches):
            earlier = [node for node, _ in self._nodes[-1:]]
            added = driver.cuGraphAddKernelNode(template, earlier, len(earlier), described)
            self._nodes.append((_checked(added), described))
        executable = self._card._with_room(driver.cuGraphInstantiate, template, 0)
        self._card.adopt(self, template, executable)
        self._executable = executable
