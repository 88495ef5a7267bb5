"""Comparing values without keeping them.

A check first compares a checksum of each large value, which costs one pass over its memory. Only
if two checksums differ does it run again and keep the values, to see by how much they do.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from imperative.core import devices
from imperative.core.op import Spec
from imperative.core.tensor import Tensor, resolved
from imperative.verify.report import Tolerance, differing_specs

Result = TypeVar("Result")

_MOST_KEPT_BYTES = 4096
# A block of 64-bit words that stays in the cache between its two sums. Its sides are odd, or a
# change of every sign would add up to nothing.
_ROWS, _COLUMNS = 127, 509


class InconclusiveError(Exception):
    """Two values differ in some bit, and only their checksums were kept."""


class Snapshot(NamedTuple):
    """What a check remembers of a value. Equal digests stand for equal bits."""

    spec: Spec
    digest: bytes | tuple[int, ...]  # the bytes of a small value, or else a checksum and its order
    kept: NDArray[Any] | None = None

    def values(self) -> NDArray[Any]:
        if isinstance(self.digest, bytes):
            return np.frombuffer(self.digest, self.spec.dtype).reshape(self.spec.shape)
        if self.kept is None:
            raise InconclusiveError
        return self.kept

    def is_same(self, other: "Snapshot") -> bool:
        return self.digest == other.digest and self.spec == other.spec

    def difference(
        self, name: str, other: "Snapshot", tolerance: Tolerance, sides: tuple[str, str]
    ) -> str | None:
        """As `Tolerance.difference`. Raises InconclusiveError if it needs values that are gone."""
        if self.is_same(other):
            return None
        if self.spec != other.spec:
            return differing_specs(name, self.spec, other.spec, sides)
        return tolerance.between_arrays(name, self.values(), other.values(), sides)


def _checksum(array: NDArray[Any], order: tuple[int, ...]) -> int:
    """It sums both the rows and the columns of each block, and so sees elements change places."""
    if not array.transpose(order).flags.c_contiguous:
        array = devices.kernels_of(array).copy(array, order=order)
    data = array.transpose(order).ravel().view(np.uint8)
    end = data.size - data.size % (8 * _COLUMNS)
    words, total = data[:end].view(np.uint64).reshape(-1, _COLUMNS), zlib.crc32(data[end:].data)
    for start in range(0, len(words), _ROWS):
        block = words[start : start + _ROWS]
        total = zlib.crc32(block.sum(0), zlib.crc32(block.sum(1), total))
    return total


@dataclass
class Snapshotter:
    """Takes snapshots that can be compared with one another, whatever their values' layouts.

    It reads each value in the memory order of the first that had its shape, which is nearly always
    its own.
    """

    keeps_values: bool = False
    orders: dict[tuple[int, ...], tuple[int, ...]] = field(default_factory=dict)

    def keeping_values(self, keeps_values: bool = True) -> "Snapshotter":
        return Snapshotter(keeps_values, self.orders)

    def __call__(self, value: Tensor | NDArray[Any], may_change: bool = True) -> Snapshot:
        """A value that will not change can be kept without a copy."""
        data = resolved(value)._data if isinstance(value, Tensor) else value
        spec = Spec(data.shape, data.dtype)
        if data.dtype.kind == "O":  # a PyLayer's token
            return Snapshot(spec, b"")
        array = np.asarray(devices.moved(data, devices.CPU))
        if array.nbytes <= _MOST_KEPT_BYTES:
            return Snapshot(spec, array.tobytes())
        order = self.orders.setdefault(array.shape, devices.order_of(array))
        digest = _checksum(array, order), *order
        if not self.keeps_values:
            return Snapshot(spec, digest)
        return Snapshot(spec, digest, devices.copied(array) if may_change else array)


def looking_closer(compare: Callable[[Snapshotter], Result]) -> Result:
    """Call it with checksums alone, and if those settle nothing, again with the values."""
    try:
        return compare(Snapshotter())
    except InconclusiveError:
        pass  # the traceback holds the first attempt's memory until this block is left
    return compare(Snapshotter(keeps_values=True))
