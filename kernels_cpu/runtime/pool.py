"""A caching allocator for large arrays.

Fresh memory costs a page fault for every 4 KB, more than most kernels spend on it. A block comes
back here when the last array that views it is gone, and the most recent one is lent first, since
it may still be in the CPU's cache.
"""

import contextlib
import ctypes
import functools
import math
import mmap
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels_cpu.runtime import limits
from kernels_cpu.runtime.capture import current

MEMORY = limits.memory()
ALIGNMENT = 64
SMALLEST_POOLED = 16 * 1024
_SMALLEST_MAPPED = 256 * 1024
# Idle blocks may add up to twice the most that was ever in use at once, within these bounds. A step
# needs more than its peak, since each size of block peaks at another time.
LEAST_IDLE_LIMIT = 64 << 20
GREATEST_IDLE_LIMIT = 4 << 30
# What a thread that launches kernels keeps for each of their parts, in elements.
KEPT_SCRATCH = 1 << 20

# Not a NumPy array, so that NumPy makes an array over it the base of all that array's views.
Block = Any


def block_size(size: int) -> int:
    """Round up by at most an eighth, so that a few block sizes serve shapes that keep changing."""
    step = 1 << (size.bit_length() - 4)
    return -(-size // step) * step


def expect_room(shape: tuple[int, ...], dtype: np.dtype[Any], taken: int = 0) -> None:
    """The system may grant more than it has, and kill the process when that is written."""
    if (size := math.prod(shape) * dtype.itemsize) > MEMORY - taken:
        in_use = f", with {taken / 2**30:,.1f} in use" if taken else ""
        raise MemoryError(
            f"{dtype}{list(shape)} needs {size:,} bytes ({size / 2**30:,.1f} GiB), and there are "
            f"{MEMORY / 2**30:,.1f} GiB{in_use}. Check the shapes, or use a smaller batch."
        )


def _new_block(size: int) -> Block:
    """A large one is mapped, so that the system gets it back: `malloc` would keep it."""
    if size < _SMALLEST_MAPPED:
        raw = np.empty(size + ALIGNMENT, np.uint8)
        return (ctypes.c_char * size).from_buffer(raw.data, -raw.ctypes.data % ALIGNMENT)
    try:
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)  # private, also after a fork
    except OSError as error:
        raise MemoryError(f"the system refuses {size:,} bytes: {error.strerror}") from None
    with contextlib.suppress(AttributeError, OSError):  # only Linux has huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    return (ctypes.c_char * size).from_buffer(memory)


class Pool:
    def __init__(self) -> None:
        self.used_bytes = self.idle_bytes = self.peak_bytes = 0
        self._idle: dict[int, list[Block]] = {}  # by size; the size returned last is last
        self._lent: dict[int, tuple[weakref.ref[Any], Block]] = {}
        # The weak references' callback is deque.append: Python code there would swallow a Ctrl-C.
        self._returned: deque[weakref.ref[Any]] = deque()
        self._lock = threading.Lock()

    def empty(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...] | None = None
    ) -> NDArray[Any]:
        """Like numpy.empty. `strides` must be those of a dense array."""
        if current.capture is not None:
            return current.capture.empty(shape, dtype, strides)  # type: ignore[no-any-return]
        size = math.prod(shape) * dtype.itemsize
        if size < SMALLEST_POOLED:
            return np.ndarray(shape, dtype, None, 0, strides)
        return self._lend(block_size(size), shape, dtype, strides)

    def allocator(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...] | None = None
    ) -> Callable[[], NDArray[Any]]:
        """`empty`, for one kind of array."""
        size = math.prod(shape) * dtype.itemsize
        if size < SMALLEST_POOLED:
            make: Any = np.ndarray
            return functools.partial(make, shape, dtype, None, 0, strides)
        return functools.partial(self._lend, block_size(size), shape, dtype, strides)

    def release(self) -> None:
        """Give all idle blocks back to the system."""
        with self._lock:
            self._collect()
            self._trim(0)

    def _lend(self, size: int, shape: tuple[int, ...], dtype: Any, strides: Any) -> NDArray[Any]:
        with self._lock:
            if self._returned:
                self._collect()
            if size not in self._idle:
                size = self._roomier(size)
            if size in self._idle:
                block = self._take(size)
            else:
                expect_room(shape, dtype, self.used_bytes)
                self._trim(MEMORY // 2 - self.used_bytes - size)
                block = self._allocate(size)
            self.used_bytes += size
            if self.used_bytes > self.peak_bytes:
                self.peak_bytes = self.used_bytes
            lease: NDArray[Any] = np.ndarray(shape, dtype, block, 0, strides)
            watcher = weakref.ref(lease, self._returned.append)
            self._lent[id(watcher)] = watcher, block
        return lease

    def after_fork(self) -> None:
        """The lock may be held by a thread that the child does not have."""
        self._lock = threading.Lock()

    def _collect(self) -> None:
        while self._returned:
            loan = self._lent.pop(id(self._returned.popleft()), None)
            if loan is None:  # a Ctrl-C came before it was noted
                continue
            block = loan[1]
            size = len(block)
            blocks = self._idle.pop(size, [])
            blocks.append(block)
            self._idle[size] = blocks
            self.used_bytes -= size
            self.idle_bytes += size
        if self.idle_bytes > LEAST_IDLE_LIMIT:
            self._trim(min(max(2 * self.peak_bytes, LEAST_IDLE_LIMIT), GREATEST_IDLE_LIMIT))

    def _roomier(self, size: int) -> int:
        """The size of an idle block that is a little larger, if there is one. Without this,
        shapes that keep changing would leave blocks of every size."""
        fits = [other for other in self._idle if size < other <= size * 1.25]
        return min(fits, default=size)

    def _trim(self, limit: int) -> None:
        while self.idle_bytes > limit and self._idle:
            self._take(next(iter(self._idle)))

    def _take(self, size: int) -> Block:
        blocks = self._idle[size]
        self.idle_bytes -= size
        return (blocks if len(blocks) > 1 else self._idle.pop(size)).pop()

    def _allocate(self, size: int) -> Block:
        try:
            return _new_block(size)
        except MemoryError:
            self._trim(0)
            return _new_block(size)


POOL = Pool()
empty, allocator = POOL.empty, POOL.allocator

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.after_fork)


def zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """For small arrays, such as counters and totals; `layout.full` uses threads."""
    if current.capture is None:
        return np.zeros(shape, dtype)
    out = empty(shape, dtype)
    out.fill(0)
    return out


def aligned(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A flat array that starts on a cache line however small it is."""
    return empty((max(count, SMALLEST_POOLED // dtype.itemsize),), dtype)[:count]


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.arrays: dict[np.dtype[Any], NDArray[Any]] = {}


_workspace = _Workspace()


def fresh_scratch(parts: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """At least `count` elements for each part, on cache lines that no two parts share."""
    return empty((parts * (count // ALIGNMENT + 1) * ALIGNMENT,), dtype)


def scratch(parts: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """As `fresh_scratch`, but only until this thread asks for that dtype again.

    A part then finds its scratch where it was in the last kernel, still in its core's cache.
    """
    if count > KEPT_SCRATCH:
        return fresh_scratch(parts, count, dtype)
    if current.capture is not None:
        return current.capture.workspace(parts * KEPT_SCRATCH, dtype)  # type: ignore[no-any-return]
    return workspace(parts * KEPT_SCRATCH, dtype)[: parts * KEPT_SCRATCH]


def workspace(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """This thread's, with at least `count` elements."""
    kept = _workspace.arrays.get(dtype)
    if kept is None or len(kept) < count:
        raw = np.empty(count + ALIGNMENT, dtype)  # only what is touched costs memory
        kept = _workspace.arrays[dtype] = raw[-raw.ctypes.data % ALIGNMENT // dtype.itemsize :]
    return kept
