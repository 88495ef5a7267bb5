"""What a card and the emulator have in common: all but the calls that a driver answers."""

import abc
import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernels_cuda.runtime.array import MOST_ELEMENTS, DeviceArray, Order, Shape, dense_strides
from kernels_cuda.runtime.compilation import Variant
from kernels_cuda.runtime.memory import Lease, Pool

Array: TypeAlias = DeviceArray["Device"]
Triple = tuple[int, int, int]
# Makes the exception for a bad value that a kernel found, from (value, position, *details).
ErrorFactory = Callable[..., Exception]

_RECORD = np.dtype(np.int64)


class UncapturableError(Exception):
    """A wrapper does something that a list of launches cannot repeat: see `capture.py`."""


class Launch(NamedTuple):
    """The arguments of `Device.launch`. Only the emulator asks for the arrays."""

    function: Any
    grid: Triple
    block: Triple
    parameters: int
    arrays: Callable[[], Sequence[tuple[Array, bool]]]


class Device(abc.ABC):
    """Work is queued on one stream and runs later. Only `read` and `synchronize` wait for it."""

    name: str
    capability: tuple[int, int]
    processors: int  # multiprocessors, which plans try to fill

    def __init__(self, index: int) -> None:
        self.index, self.pool = index, Pool(self)
        self.is_deterministic = False  # no result may depend on the order of float atomics
        self.tf32_convolutions = self.tf32_products = False  # whether they may round to TF32
        self.functions: dict[Any, Any] = {}  # the loaded kernels
        self.plans: dict[Any, Any] = {}  # of eager calls
        self.lock = threading.RLock()
        self._process = os.getpid()
        self._error_factories: dict[tuple[Any, ...], int] = {}
        self._record: Array | None = None
        self.may_have_error = False  # set with each launch that may write the record

    def __repr__(self) -> str:
        return f"gpu:{self.index}"

    @abc.abstractmethod
    def description(self) -> str: ...

    @abc.abstractmethod
    def allocate(self, size: int) -> int | None:
        """The address of new memory, aligned to 256 bytes, or None if there is not enough."""

    @abc.abstractmethod
    def free(self, address: int) -> None: ...

    @abc.abstractmethod
    def free_and_total(self) -> tuple[int, int]: ...

    @abc.abstractmethod
    def owns(self, address: int) -> bool:
        """Whether this is an address in the device's memory, whoever allocated it."""

    @abc.abstractmethod
    def upload(self, address: int, host: NDArray[Any]) -> None:
        """Queue a copy of a contiguous array, which is free to change on return."""

    @abc.abstractmethod
    def download(self, host: NDArray[Any], address: int) -> None: ...

    @abc.abstractmethod
    def load(self, variant: Variant) -> Any:
        """A function for `launch`."""

    @abc.abstractmethod
    def shared_room(self, function: Any) -> int:
        """Allow its launches all the dynamic shared memory that is left, and give the bytes."""

    @abc.abstractmethod
    def launch(
        self,
        function: Any,
        grid: Triple,
        block: Triple,
        parameters: int,
        arrays: Sequence[tuple[Array, bool]],
        shared_bytes: int = 0,
    ) -> None:
        """`parameters` is the address of a pointer to each of the kernel's parameters.

        `arrays` are those that the parameters point into, each with whether it may be written.
        """

    def launch_all(self, launches: Sequence[Launch]) -> None:
        for function, grid, block, parameters, arrays in launches:
            self.launch(function, grid, block, parameters, arrays())

    def graph_of(self, launches: Sequence[Launch]) -> Callable[[set[int]], None]:
        """A function that queues them all at once.

        It takes the numbers of those whose parameters have changed, and may empty that set.
        """
        return lambda _: self.launch_all(launches)

    @property
    @abc.abstractmethod
    def stream(self) -> int:
        """Its number, as DLPack and `__cuda_array_interface__` give streams."""

    @abc.abstractmethod
    def order(self, first: int, then: int) -> None:
        """Let what the stream `then` is given from now on wait for what `first` has now."""

    @abc.abstractmethod
    def wait(self) -> None:
        """Until its own stream has run."""

    @abc.abstractmethod
    def wait_for_all(self) -> None:
        """Until the streams of other libraries have run too."""

    def open(self) -> None:
        """Get ready for work, or raise RuntimeError."""
        self.expect_own_process()

    def keep_current(self) -> None:
        """For a library that works in whichever context the thread has, as MPI does."""
        self.open()

    def expect_own_process(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError(
                f"a forked process cannot use {self}, which its parent opened. Give it NumPy "
                "arrays or tensors from cpu(), or start it with multiprocessing's 'spawn'."
            )

    def lend(self, size: int) -> Lease:
        return self.pool.lend(size)

    def empty(self, shape: Shape, dtype: np.dtype[Any], order: Order | None = None) -> Array:
        size = math.prod(shape)
        if size > MOST_ELEMENTS:
            raise MemoryError(
                f"{dtype}{list(shape)} has {size:,} elements, and a tensor on a GPU can have "
                f"{MOST_ELEMENTS:,}. Split it, or keep it on the CPU."
            )
        if selected.capture is not None:
            return selected.capture.empty(shape, dtype, dense_strides(shape, order))
        lease = self.lend(size * dtype.itemsize)
        return DeviceArray(self, lease, lease.address, dtype, shape, dense_strides(shape, order))

    def write(self, host: NDArray[Any]) -> Array:
        """A C-contiguous copy of a NumPy array. It is a real one even within a capture."""
        with selected.capturing(None):
            out = self.empty(host.shape, host.dtype)
        if host.size:
            self.upload(out.address, np.asarray(host, order="C"))
        return out

    def read(self, x: Array) -> NDArray[Any]:
        """A NumPy copy of a C-contiguous array."""
        selected.expect_no_capture("it reads values")
        self.raise_pending_error()
        host = np.empty(x.shape, x.dtype)
        if host.size:
            self.download(host, x.address)
        return host

    def synchronize(self) -> None:
        self.wait_for_all()
        self.raise_pending_error()

    @property
    def record(self) -> Array:
        """The error record, where kernels report the first bad value: see `device_errors.py`."""
        with self.lock:
            self._record = self._record or self.write(np.zeros(4, _RECORD))
        return self._record

    def register_error(self, make_error: ErrorFactory, *details: Any) -> int:
        """The number under which a kernel that is about to be launched may report this error."""
        with self.lock:
            return self._error_factories.setdefault(
                (make_error, *details), len(self._error_factories)
            )

    def raise_pending_error(self) -> None:
        if not self.may_have_error:
            return
        with self.lock:
            self.download(record := np.empty(4, _RECORD), self.record.address)
            is_set, number, value, position = record.tolist()
            factories = list(self._error_factories)
            self.may_have_error = False
            if is_set:
                self.upload(self.record.address, np.zeros(4, _RECORD))
        if is_set:
            make_error, *details = factories[number]
            error = make_error(value, position, *details)
            error.add_note(
                f"An earlier op found this on {self}, which reports when a value is next read. "
                "No optimizer has changed a weight since. Run on the CPU to see the op's line."
            )
            raise error


class _Selection(threading.local):
    device: Device  # on which the functions that take no device array make their results
    capture: Any = None  # which takes this thread's allocations and launches

    @contextlib.contextmanager
    def capturing(self, capture: Any) -> Iterator[None]:
        outer = self.capture
        try:
            self.capture = capture
            yield
        finally:
            self.capture = outer

    def expect_no_capture(self, reason: str) -> None:
        if self.capture is not None:
            raise UncapturableError(reason)


selected = _Selection()
