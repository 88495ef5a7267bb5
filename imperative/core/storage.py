"""The state that a tensor shares with its views."""

import weakref
from typing import Any, NamedTuple

from imperative.core import devices
from imperative.core.errors import Location, user_location, warn_at_caller
from imperative.core.locks import locks
from kernels_cpu import Array

UNSEEN_WRITES = (
    "another library shares the memory of an image or filter, or of a reshape of one. These are "
    "stored channels-last, so the reshape is a copy, and that library's writes will not pass "
    "between the two. Share or reshape a clone(), and store any changes with set_value."
)


class _Origin(NamedTuple):
    storage: "Storage"
    source: Array
    copy: Array


class Storage:
    """Counts the writes to some memory, and keeps what depends on that memory up to date.

    A reshape is a view in Paddle, but may need a copy here, where images are secretly
    channels-last. It is then a write-through copy: a write to either side goes to both.
    """

    # Defaults live on the class, since nearly every op makes a Storage and few ever change one.
    version = 0
    is_shared = False  # with another library, whose writes are not counted
    is_saved = False  # for a gradient, since the last write of the user's
    overwritten: tuple[int, Location | None] = -1, None  # the last version that was, and where
    _cache: tuple[Array, dict[Any, Array]] | None = None
    _origin: _Origin | None = None
    _readers: list[weakref.ref[Any]] | None = None  # a WeakSet would cost as much as a small op
    _most_readers = 32  # before the dead ones are dropped
    _copies: "weakref.WeakSet[Storage] | None" = None

    def cache_for(self, array: Array) -> dict[Any, Array]:
        """Where a kernel may keep what it derives from `array`, until the next write."""
        if self.is_shared or (self._origin is not None and self._origin.storage.is_shared):
            return {}
        cache = self._cache
        if cache is None or cache[0] is not array:
            cache = self._cache = array, {}
        return cache[1]

    def write_through(self, source: Array, copy: Array) -> "Storage":
        """The storage for a copy of `source`, which is part of this one."""
        if self.is_shared:
            warn_at_caller(UNSEEN_WRITES)
        storage = Storage()
        storage._origin = _Origin(self, source, copy)
        with locks.write:
            if self._copies is None:
                self._copies = weakref.WeakSet()
            self._copies.add(storage)
        return storage

    def has_copies(self) -> bool:
        return self._origin is not None or bool(self._copies)

    def announce_writes(self, reader: Any) -> None:
        """Have `reader.before_write(self)` called while the memory still has today's values."""
        if self.is_shared:
            reader.before_write(self)
            return
        with locks.write:
            if self._readers is None:
                self._readers = []
            elif len(self._readers) > self._most_readers:
                self._readers = [each for each in self._readers if each() is not None]
                self._most_readers = Storage._most_readers + 2 * len(self._readers)
            self._readers.append(weakref.ref(reader))

    def note_writer(self) -> None:
        """For the error of a backward pass that misses today's values."""
        if self.is_saved:
            self.is_saved, self.overwritten = False, (self.version, user_location())

    def before_write(self) -> None:
        if self._readers is not None:
            with locks.write:
                for each in list(self._readers or ()):
                    if (reader := each()) is not None:
                        reader.before_write(self)
                self._readers = None

    def written(self, by: "Storage | None" = None) -> None:
        self.version += 1
        self._cache = None
        if self._origin is not None or self._copies is not None:
            with locks.write:
                self._write_copies(by)

    def _write_copies(self, by: "Storage | None") -> None:
        if self._origin is not None and self._origin.storage is not by:
            self._origin.storage.before_write()
            devices.assign(self._origin.source, self._origin.copy)
            self._origin.storage.written(by=self)
        for other in list(self._copies or ()):
            if other is not by and other._origin is not None:
                other.before_write()
                devices.assign(other._origin.copy, other._origin.source)
                other.written(by=self)


def announce_write(storages: list[Storage]) -> None:
    """`before_write` for each. An optimizer writes hundreds, and few of them need a call."""
    for storage in storages:
        if storage._readers is not None:
            storage.before_write()


def count_write(storages: list[Storage]) -> None:
    """`written` for each, likewise."""
    for storage in storages:
        if storage._origin is None and storage._copies is None and not storage._cache:
            storage.version += 1
        else:
            storage.written()
