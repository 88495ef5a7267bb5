"""Noting what a wrapper allocates and launches, by running it on stand-ins.

A stand-in is a device array with a made-up address. The notes become a `LaunchList`, whose
parameters are packed once, and in which only addresses change from one run to the next.

A wrapper can be captured if all that it decides follows from its arrays' layouts and its
attributes. It may keep arrays from `Device.write`, which are real, but none from `Device.empty`.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.runtime import arena
from kernels_cuda.runtime.array import DeviceArray, Shape
from kernels_cuda.runtime.device import Array, Device, Launch, UncapturableError, selected
from kernels_cuda.runtime.kernel import SLOT, Kernel
from kernels_cuda.runtime.pointers import QUAD_ALIGNMENT

_SPACING = 1 << 44  # between made-up addresses, so that no two buffers seem to overlap
_ALIGNMENT = 256  # within an arena, as of the driver's own blocks


class Buffer:
    """The owner of stand-ins. `size` is None unless a wrapper allocated it."""

    __slots__ = "address", "size"

    def __init__(self, address: int, size: int | None) -> None:
        self.address, self.size = address, size


# For each buffer, the slot that has its memory during a run, and its offset there.
Places = Mapping[Any, tuple[int, int]]


class Noted(NamedTuple):
    """A call of a kernel. `arrays` are all that it touches, each with whether it may be written."""

    kernel: Kernel
    blocks: int
    args: tuple[Any, ...]
    arrays: list[tuple[Array, bool]]


def is_stand_in(x: Any) -> bool:
    return isinstance(x, DeviceArray) and type(x.owner) is Buffer


def is_built_in(function: Callable[..., Any]) -> bool:
    """A user's wrapper may print, count or read a global, and its launches would not do so."""
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    return package in ("kernels_cuda", "kernels_cpu") or hasattr(function, "is_plannable")


class Capture:
    def __init__(self, device: Device) -> None:
        self.device, self._noted = device, list[Noted]()
        self._addresses = itertools.count(_SPACING, _SPACING)

    def empty(self, shape: Shape, dtype: np.dtype[Any], strides: Shape) -> Array:
        buffer = Buffer(next(self._addresses), math.prod(shape) * dtype.itemsize)
        return DeviceArray(self.device, buffer, buffer.address, dtype, shape, strides)

    def stand_in(self, x: Array) -> Array:
        """For memory that each run is given, which must be aligned as `x` is."""
        buffer = Buffer(next(self._addresses) + x.address % QUAD_ALIGNMENT, None)
        return DeviceArray(self.device, buffer, buffer.address, x.dtype, x.shape, x.strides)

    def launch(self, kernel: Kernel, blocks: int, args: Any, arrays: Any) -> None:
        for x, is_written in arrays:
            if is_written and not is_stand_in(x) and x is not self.device.record:
                raise UncapturableError("it writes to an array that it made from the host's")
        self._noted.append(Noted(kernel, blocks, args, arrays))

    @contextlib.contextmanager
    def noting(self) -> Iterator[list[Noted]]:
        """Gives the list to which the launches within go."""
        self._noted = []
        with selected.capturing(self):
            yield self._noted


def pack(uses: Sequence[Sequence[Array]], apart: Places) -> tuple[dict[Buffer, int], int]:
    """The offsets in one arena, and its size, for the buffers that each step uses in turn.

    Those in `apart` have other memory.
    """
    sizes = [
        {
            buffer: max(buffer.size, 1)
            for buffer in [x.owner for x in arrays]
            if type(buffer) is Buffer and buffer.size is not None and buffer not in apart
        }
        for arrays in uses
    ]
    return arena.place(sizes, _ALIGNMENT)


def place_of(x: Any, places: Places) -> tuple[int, int]:
    """A stand-in's slot, and the offset of its first element there."""
    slot, offset = places[x.owner]
    return slot, offset + x.address - x.owner.address


def _real(arrays: Any, places: Places, addresses: list[int]) -> list[tuple[Array, bool]]:
    def moved(x: Array) -> Array:
        slot, offset = place_of(x, places)
        return DeviceArray(x.device, None, addresses[slot] + offset, x.dtype, x.shape, x.strides)

    return [(moved(x) if is_stand_in(x) else x, is_written) for x, is_written in arrays]


class LaunchList:
    """Launches with their parameters. Hold the device's lock from `bind` until they are queued."""

    def __init__(self, noted: Sequence[Noted], places: Places, slots: int) -> None:
        loaded = [each.kernel.loaded(each.args) for each in noted]
        packed = [own.pack(each.args) for own, each in zip(loaded, noted, strict=True)]
        words = np.frombuffer(bytearray(b"".join(packed)), np.uint64)
        self._words = words.data
        self._pointers = np.arange(len(words), dtype=np.uint64) * SLOT + words.ctypes.data
        self._addresses = [-1] * slots
        self.launches: list[Launch] = []
        self.may_report_error = any(each.kernel.may_report_error for each in noted)
        self.stale: set[int] = set()  # launches whose parameters have changed
        patches: dict[int, list[tuple[int, int, int]]] = {}
        first = 0
        for number, (kernel, blocks, args, arrays) in enumerate(noted):
            for position, word in loaded[number].addresses.items():
                if is_stand_in(args[position]):
                    slot, offset = place_of(args[position], places)
                    patches.setdefault(slot, []).append((first + word, offset, number))
            sizes = (blocks, 1, 1), kernel.block
            parameters = self._pointers.ctypes.data + SLOT * first
            touched = functools.partial(_real, arrays, places, self._addresses)
            self.launches.append(Launch(loaded[number].function, *sizes, parameters, touched))
            first += len(packed[number]) // SLOT
        self._by_slot = list(patches.items())
        self._patches = [(slot, *patch[:2]) for slot, own in self._by_slot for patch in own]

    def bind(self, addresses: Sequence[int]) -> None:
        """Give each slot its memory."""
        words, self._addresses[:] = self._words, addresses
        for slot, word, offset in self._patches:
            words[word] = addresses[slot] + offset

    def rebind(self, addresses: Sequence[int]) -> None:
        """As `bind`, where few addresses change. It notes the launches that become `stale`."""
        words, bound = self._words, self._addresses
        for slot, patches in self._by_slot:
            if (address := addresses[slot]) != bound[slot]:
                bound[slot] = -1  # should Ctrl-C come in between
                for word, offset, number in patches:
                    words[word] = address + offset
                    self.stale.add(number)
                bound[slot] = address
