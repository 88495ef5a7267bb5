"""Handing a worker's large arrays to the training process through shared memory.

The memory is a Linux memfd. It has no name, so it is freed however the two processes end, and the
size of /dev/shm does not limit it. Where there is none, or it is full, arrays stay in the pickle.
"""

import contextlib
import io
import mmap
import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing import reduction
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from imperative.core.tensor import Tensor
from imperative.io.collate import collated, holds_numbers, map_leaves, stacked

_SMALLEST_SHARED = 16 * 1024  # bytes
_ALIGNMENT = 64

# A pickle, and where in shared memory the arrays that it refers to begin.
Packed = tuple[bytes, int]


class _Borrowed(np.ndarray[Any, Any]):
    """An array that its receiver copies at once, and so may get as a view of shared memory."""


@dataclass
class _Rows:
    """Alike samples, which are stacked as they are written to shared memory. That saves a copy."""

    arrays: list[NDArray[Any]]

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.array(self.arrays),)


def _is_large(value: Any) -> bool:
    is_plain = type(value) is np.ndarray and not value.dtype.hasobject
    return is_plain and value.nbytes >= _SMALLEST_SHARED


def _borrowed(value: Any) -> Any:
    return value.view(_Borrowed) if _is_large(value) and holds_numbers(value) else value


def _rows_or_stacked(samples: Sequence[Any]) -> Any:
    arrays = [np.asarray(sample) for sample in samples]
    is_uniform = len({(array.shape, array.dtype) for array in arrays}) == 1
    if is_uniform and _is_large(arrays[0]) and holds_numbers(arrays[0]):
        return _Rows(arrays)
    return stacked(samples)


def collate_for_sending(batch: Sequence[Any]) -> Any:
    """`default_collate_fn`, for a result that is only packed."""
    return collated(batch, _rows_or_stacked)


class _Pickler(reduction.ForkingPickler):
    """Leaves large arrays out of the pickle, and gives each an offset."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.arrays: dict[int, NDArray[Any]] = {}
        self.size = 0

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Tensor:
            rebuild, arguments, settings = value.__reduce__()  # `rebuild` copies
            return rebuild, tuple(map(_borrowed, arguments)), settings
        return (np.copy, (value.view(_Borrowed),)) if _is_large(value) else NotImplemented

    def persistent_id(self, value: Any) -> Any:
        if type(value) is _Borrowed:
            return value.shape, value.dtype, self._place([value])
        if type(value) is _Rows:
            rows = value.arrays
            return (len(rows), *rows[0].shape), rows[0].dtype, self._place(rows)
        return None

    def _place(self, arrays: Sequence[NDArray[Any]]) -> int:
        """The offset from which these follow each other."""
        start = self.size = -(-self.size // _ALIGNMENT) * _ALIGNMENT
        for array in arrays:
            self.arrays[self.size] = array
            self.size += array.nbytes
        return start


class _Unpickler(pickle.Unpickler):
    def __init__(self, payload: bytes, memory: mmap.mmap | None, start: int) -> None:
        super().__init__(io.BytesIO(payload))
        self._memory, self._start = memory, start

    def persistent_load(self, pid: Any) -> NDArray[Any]:
        shape, dtype, offset = pid
        return np.ndarray(shape, dtype, self._memory, self._start + offset)


class Ring:
    """Room for `slots` batches, which a worker packs in turn and its parent unpacks.

    With no `descriptor` of shared memory, it only pickles.
    """

    def __init__(self, slots: int, descriptor: int | None = None) -> None:
        self._slots, self._descriptor = slots, descriptor
        self._start = self._slot_size = self._turn = 0
        self._mapped: mmap.mmap | None = None

    @classmethod
    def in_shared_memory(cls, slots: int) -> Self:
        try:
            return cls(slots, os.memfd_create("imperative-batches"))
        except (AttributeError, OSError):
            return cls(slots)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a worker that is spawned. One that is forked inherits the descriptor."""
        if self._descriptor is None:
            return Ring, (self._slots,)
        return _reopened, (self._slots, reduction.DupFd(self._descriptor))

    def pack(self, batch: Any) -> Packed:
        if self._descriptor is not None:
            pickler = _Pickler(file := io.BytesIO())
            pickler.dump(map_leaves(_borrowed, batch))
            start = self._next_slot(pickler.size)
            with contextlib.suppress(OSError):
                for offset, array in pickler.arrays.items():
                    _write(self._descriptor, array, start + offset)
                return file.getvalue(), start
        return bytes(reduction.ForkingPickler.dumps(batch)), 0

    def _next_slot(self, size: int) -> int:
        if size > self._slot_size:  # the old slots may be in use, so new ones follow them
            self._start += self._slots * self._slot_size
            self._slot_size = 1 << size.bit_length()  # only what is written takes memory
        self._turn += 1
        return self._start + self._turn % self._slots * self._slot_size

    def unpack(self, packed: Packed) -> Any:
        """The arrays that `as_tensors` would copy are valid only until their slot is used again."""
        payload, start = packed
        return _Unpickler(payload, self._whole(), start).load()

    def _whole(self) -> mmap.mmap | None:
        if self._descriptor is not None:
            size = os.fstat(self._descriptor).st_size
            if size > len(self._mapped or b""):
                self._mapped = mmap.mmap(self._descriptor, size)
        return self._mapped

    def close(self) -> None:
        """Free the memory, even if processes that were forked since have it open."""
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                if memory := self._whole():
                    memory.madvise(mmap.MADV_REMOVE)
            os.close(self._descriptor)
        self._descriptor = self._mapped = None


def _reopened(slots: int, duplicate: Any) -> Ring:
    return Ring(slots, duplicate.detach())


def _write(descriptor: int, array: NDArray[Any], offset: int) -> None:
    """With no room this raises, where a store through a mapping would kill the process."""
    rest = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    while rest:
        written = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[written:], offset + written
