"""The stand-in driver's cards: their memory, their streams, and the running of queued work.

Work runs as late as NVIDIA's rules allow: only when the host waits for it, or for work that is
ordered after it. So an ordering that is missing, or memory that is reused too early, changes
results. The host faults if it touches device memory.
"""

import bisect
import contextlib
import ctypes
import functools
import mmap
import os
import traceback

IS_IDLE = bool(os.environ.get("STAND_IN_IDLE"))
CAPACITY = int(os.environ.get("STAND_IN_MEMORY", 80 << 10)) << 20

_ADDRESSES, _NO_RESERVE = 1 << 38, 0x4000


class Memory:
    """No address is given out twice, so a stale one is always refused."""

    def __init__(self, is_guarded):
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
        self._mapping, self._is_guarded = mmap.mmap(-1, _ADDRESSES, flags), is_guarded
        self._base = self._end = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        self._protect = ctypes.CDLL(None).mprotect
        self._protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        self._starts, self.blocks = [], {}

    @contextlib.contextmanager
    def exposed(self):
        self._protect(self._base, self._end - self._base, mmap.PROT_READ | mmap.PROT_WRITE)
        try:
            yield
        finally:
            if self._is_guarded:
                self._protect(self._base, self._end - self._base, 0)

    def allocate(self, size, card):
        start = self._end
        self._end += (size // mmap.PAGESIZE + 2) * mmap.PAGESIZE
        self._starts.append(start)
        self.blocks[start] = size, card
        if not IS_IDLE:
            with self.exposed():
                ctypes.memset(start, 0xFF, size)
        return start

    def free(self, start):
        size, _ = self.blocks.pop(start)
        self._starts.remove(start)
        self._mapping.madvise(mmap.MADV_DONTNEED, start - self._base, size)

    def block_of(self, address, size=1):
        """The start of the block that holds these bytes, or None."""
        start = self._starts[max(bisect.bisect(self._starts, address) - 1, 0)] if self.blocks else 0
        is_inside = start and start <= address <= start + self.blocks[start][0] - size
        return start if is_inside else None


device_memory, pinned_memory = Memory(is_guarded=not IS_IDLE), Memory(is_guarded=False)


class Work:
    def __init__(self, card, action, after):
        self.card, self.action = card, action
        self.after = [each for each in after if each and not each.is_done]
        self.is_done = IS_IDLE

    def finish(self):
        stack = [self]
        with device_memory.exposed():
            while stack:
                if stack[-1].after:
                    stack.append(stack[-1].after.pop())
                elif not (work := stack.pop()).is_done:
                    work.is_done = True
                    work.card.run(work.action)


class Stream:
    """The legacy default stream and the blocking streams wait for each other."""

    def __init__(self, card, is_blocking):
        self.card, self.last, self._is_blocking = card, None, is_blocking
        card.streams.append(self)

    def queue(self, action=None, after=None):
        if self is self.card.legacy:
            others = [each.last for each in self.card.streams if each._is_blocking]
        else:
            others = [self.card.legacy.last] if self._is_blocking else []
        self.last = Work(self.card, action, [self.last, after, *others])
        return self.last


class Card:
    """It is also its primary context."""

    def __init__(self, index, capability):
        self.index, self.capability, self.streams = index, capability, []
        self.legacy, self.per_thread = Stream(self, False), Stream(self, True)
        self.used, self.has_faulted = 0, False

    def run(self, action):
        """As on a card, a fault ends all work in the context."""
        try:
            if action and not self.has_faulted:
                action()
        except Exception:
            traceback.print_exc()
            self.has_faulted = True


def copy(target, source, size, *checked):
    """`checked` pairs a Memory with an address that must still be in it."""
    if not all(memory.block_of(address, size) for memory, address in checked):
        raise RuntimeError("memory was freed before a queued copy had run")
    ctypes.memmove(target, source, size)


class Function:
    """A kernel of a module. The emulator runs it from `variant`, of which it was built."""

    def __init__(self, card, entry):
        self.card, self.entry, self.variant = card, entry, None
        self.most_dynamic_bytes = (48 << 10) - entry.shared_bytes

    @functools.cached_property
    def _emulated(self):
        from kernels_cuda.emulator.device import Emulator
        from kernels_cuda.runtime.kernel import addresses_among

        emulator = Emulator()
        return emulator, emulator.load(self.variant), addresses_among(self.variant.signature)

    def run(self, grid, block, shared_bytes, values):
        """It may touch the blocks of its own card that its parameters point into."""
        import numpy as np

        from kernels_cuda.runtime.array import DeviceArray

        emulator, function, addresses = self._emulated
        signature, words, arrays = self.variant.signature, np.array(values, np.uint64), []
        for position, word in addresses.items():
            start = device_memory.block_of(values[word], 0)
            size, card = device_memory.blocks.get(start, (0, None))
            if card is self.card:
                kind = signature[position]  # a pointer, or an array of a user's kernel
                dtype = np.dtype(str(getattr(kind, "stored", kind.dtype)))
                shape = (size // dtype.itemsize,)
                arrays.append((DeviceArray(None, None, start, dtype, shape, (1,)), True))
        pointers = words.ctypes.data + 8 * np.arange(len(words), dtype=np.uint64)
        emulator.launch(function, grid, block, pointers.ctypes.data, arrays, shared_bytes)
