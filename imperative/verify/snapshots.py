"""Comparing values without keeping them.

A check first compares a checksum of each large value, which costs one pass over its memory. Only
if two checksums differ does it run again and keep the values, to see by how much they do.
"""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from imperative.core import devices
from imperative.core.op import Spec
from imperative.core.tensor import Tensor, resolved
from imperative.verify.report import Tolerance, differing_specs
from kernels_cpu import Array, layout

Result = TypeVar("Result")

_MOST_KEPT_BYTES = 4096
# A block of 64-bit words that stays in the cache between its two sums. Its sides are odd, or a
# change of every sign would add up to nothing.
_ROWS, _COLUMNS = 127, 509


class InconclusiveError(Exception):
    """Two values differ in some bit or in their layout, and only their checksums were kept."""


def looking_closer(compare: Callable[[bool], Result]) -> Result:
    """`compare(keeps_values)` without keeping them, and again if that settles nothing."""
    try:
        return compare(False)
    except InconclusiveError:
        pass  # the traceback holds the first attempt's memory until this block is left
    return compare(True)


def _checksum(array: Array) -> tuple[Any, ...]:
    """It sums both the rows and the columns of each block, and so sees elements change places."""
    order = layout.memory_order(array)
    data = layout.elements(array, order).view(np.uint8)
    end = data.size - data.size % (8 * _COLUMNS)
    words, total = data[:end].view(np.uint64).reshape(-1, _COLUMNS), zlib.crc32(data[end:].data)
    for start in range(0, len(words), _ROWS):
        block = words[start : start + _ROWS]
        total = zlib.crc32(block.sum(0), zlib.crc32(block.sum(1), total))
    return total, *(axis for axis in order if array.shape[axis] > 1)


class Snapshot(NamedTuple):
    """What a check remembers of a value. Equal digests stand for equal bits."""

    spec: Spec
    digest: bytes | tuple[Any, ...]  # the bytes of a small value, or else a checksum
    kept: Array | None = None

    @classmethod
    def of(cls, value: Tensor | Array, keeps_values: bool) -> "Snapshot":
        data = resolved(value)._data if isinstance(value, Tensor) else value
        spec = Spec(data.shape, data.dtype)
        if data.dtype.kind == "O":  # a PyLayer's token
            return cls(spec, b"")
        array = np.asarray(devices.moved(data, devices.CPU))
        if array.nbytes <= _MOST_KEPT_BYTES:
            return cls(spec, array.tobytes())
        return cls(spec, _checksum(array), devices.copied(array) if keeps_values else None)

    def values(self) -> Array:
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
