"""A caching allocator for device memory.

Asking the driver takes long, and giving back waits for the card. All work goes through one stream,
so a block can be lent again as soon as its last array is gone, even if kernels that use it have
yet to run. Only a block that another library has seen must wait for that library's streams.
"""

import functools
import gc
import threading
import weakref
from collections import defaultdict, deque
from typing import Any, Protocol

from kernels_cpu.runtime.pool import block_size

_SMALLEST_BLOCK = 512


class Memory(Protocol):
    def allocate(self, size: int) -> int | None: ...
    def free(self, address: int) -> None: ...
    def free_and_total(self) -> tuple[int, int]: ...
    def wait_for_all(self) -> None: ...


class Lease:
    """A block is in use for as long as this lives."""

    __slots__ = "__weakref__", "address"
    address: int


def in_units(size: int) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{size / 2**20:.2f} MiB"


@functools.lru_cache(maxsize=4096)
def _size_for(count: int) -> int:
    return block_size(max(count, _SMALLEST_BLOCK))


class Pool:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._used = self.reserved = self.peak_used = self.peak_reserved = 0
        self._idle: defaultdict[int, list[int]] = defaultdict(list)  # addresses by size
        self._lent: dict[int, tuple[weakref.ref[Any], int, int]] = {}
        # The weak references' callback is deque.append: Python code there would swallow a Ctrl-C.
        self._returned: deque[weakref.ref[Any]] = deque()
        self._shared: set[int] = set()  # addresses
        self._lock = threading.RLock()

    @property
    def used(self) -> int:
        with self._lock:
            self._collect()
            return self._used

    def lend(self, count: int) -> Lease:
        """At least `count` bytes."""
        size, lease = _size_for(count), Lease()
        with self._lock:
            self._collect()
            idle = self._idle[size]
            lease.address = idle.pop() if idle else self._allocate(size)
            watcher = weakref.ref(lease, self._returned.append)
            self._lent[id(watcher)] = watcher, lease.address, size
            self._used += size
            if self._used > self.peak_used:
                self.peak_used = self._used
        return lease

    def share(self, owner: object) -> None:
        """Note that work on any stream may use this block from now on."""
        if isinstance(owner, Lease):
            self._shared.add(owner.address)

    def release(self) -> None:
        """Give the idle blocks back to the driver."""
        with self._lock:
            self._collect()
            for size, idle in self._idle.items():
                while idle:
                    self._memory.free(idle.pop())
                    self.reserved -= size

    def shortage(self, need: str) -> MemoryError:
        free, total = map(in_units, self._memory.free_and_total())
        return MemoryError(
            f"{self._memory} is out of memory: {need}, tensors hold {in_units(self._used)}, and "
            f"{free} of {total} is free. Use a smaller batch, or no_grad() where no gradient is "
            "needed."
        )

    def _collect(self) -> None:
        while self._returned:
            if loan := self._lent.pop(id(self._returned.popleft()), None):
                _, address, size = loan
                self._used -= size
                if address in self._shared:
                    self._memory.wait_for_all()
                    self._shared.remove(address)
                self._idle[size].append(address)

    def _allocate(self, size: int) -> int:
        address = self._memory.allocate(size)
        if address is None:
            gc.collect()  # tensors in reference cycles
            self.release()
            address = self._memory.allocate(size)
        if address is None:
            raise self.shortage(f"{in_units(size)} more is needed")
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return address
