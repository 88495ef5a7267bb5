"""Sorting and selecting. Equal values keep their order, and NaN is the largest.

Each value becomes an int64 *key* in the wanted order, with its position in the low bits. NumPy
sorts and partitions those with vector instructions, many times as fast as it sorts stably.
"""

import numpy as np

from kernels_cpu import layout
from kernels_cpu.dtypes import is_floating
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Floats, Offsets, helper, kernel, routine, share
from kernels_cpu.runtime.simd import LANES, keep_loops_rolled, lane_bits, peek, trailing_zeros
from kernels_cpu.runtime.streaming import read

_INT64 = np.dtype(np.int64)
_SMALL = 4096
_MAGNITUDE, _NAN = 2**63 - 1, 0x7FF8 << 48
_SPARE_BITS = 29  # which float32 leaves at 0 in a float64
_LENGTH_PER_HEAP_ENTRY = 100  # with less, partitioning is faster


@helper
def _key(value: float, sign: int) -> int:
    """Floats with no sign are in the order of their bits."""
    size = np.float64(value).view(np.int64) & _MAGNITUDE
    return sign * (_NAN if value != value else -size if value < 0 else size)  # type: ignore[return-value]


@kernel
def _float_keys(part: int, parts: int, x: Floats, keys: Offsets, sign: int) -> None:
    first, last = share(len(x), part, parts)
    for i in range(first, last):
        keys[np.uint64(i)] = _key(peek(x, i), sign)


@helper
def _is_later(key: int, position: int, other_key: int, other_position: int) -> bool:
    return (key > other_key) | ((key == other_key) & (position > other_position))


@routine
def _replace_root(keys: Offsets, out: Offsets, root: int, size: int, key: int, place: int) -> None:
    """In a binary heap whose root is the latest in order."""
    node, child = root, root + 1
    while child < root + size:
        other = min(child + 1, root + size - 1)
        child += _is_later(peek(keys, other), peek(out, other), peek(keys, child), peek(out, child))
        if _is_later(key, place, peek(keys, child), peek(out, child)):
            break
        keys[node], out[node] = peek(keys, child), peek(out, child)
        node, child = child, 2 * child - root + 1
    keys[node], out[node] = key, place


@kernel
def _first_few(
    part: int, parts: int, x: Floats, keys: Offsets, out: Offsets, length: int, few: int, sign: int
) -> None:
    """The positions of each row's `few` first values, in order. `keys` starts as the largest int64.

    A heap holds the best so far. Most vectors have nothing to beat its root, and are passed over.
    """
    keep_loops_rolled()
    first, last = share(len(x) // length, part, parts)
    for row in range(first, last):
        start, root, bound = row * length, row * few, np.nan
        for i in range(0, length, LANES):
            rivals = ~lane_bits(read(x, start + i, length - i) * sign >= bound)
            rivals &= (1 << min(LANES, length - i)) - 1
            while rivals:
                place, rivals = i + trailing_zeros(rivals), rivals & rivals - 1
                key = _key(peek(x, start + place), sign)
                if key < peek(keys, root):
                    _replace_root(keys, out, root, few, key, place)
                    if place >= few - 1:
                        bound = peek(x, start + peek(out, root)) * sign
        for end in range(root + few - 1, root, -1):
            latest = peek(out, root)
            _replace_root(keys, out, root, end - root, peek(keys, end), peek(out, end))
            out[end] = latest


def _keys(rows: Array, descending: bool, bits: int) -> tuple[Array, bool]:
    """A key for each value, and whether its low `bits` are free."""
    keys = pool.empty(rows.shape, _INT64)
    if is_floating(rows.dtype):
        parts, sign = threads.parts_for(3 * rows.size), -1 if descending else 1
        _float_keys(parts, rows.ravel(), keys.ravel(), sign)
        return keys, rows.itemsize == 4 and bits <= _SPARE_BITS
    keys[...] = ~rows if descending else rows
    spare = 63 - max(int(keys.max()), ~int(keys.min())).bit_length()
    keys <<= min(spare, bits)
    return keys, spare >= bits


def _by_sorting(rows: Array, descending: bool, start: int, stop: int) -> Array:
    length = rows.shape[1]
    bits = (length - 1).bit_length()
    keys, has_room = _keys(rows, descending, bits)
    packed = keys if has_room else keys & -1 << bits
    packed |= np.arange(length)
    if has_room and length > 256 and 2 * (stop - start) < length:
        packed.partition(stop - 1)
        if 0 < start < stop - 1:
            packed[:, : stop - 1].partition(start)
        packed[:, start:stop].sort()
    else:
        packed.sort()
    if has_room:
        return packed[:, start:stop] & 2**bits - 1  # type: ignore[no-any-return]
    packed &= 2**bits - 1
    # Only values that differ in their last bits are out of order, so this sort has little to do.
    again = np.argsort(np.take_along_axis(keys, packed, 1), stable=True)
    return np.take_along_axis(packed, again[:, start:stop], 1)


def _by_heap(rows: Array, descending: bool, few: int) -> Array:
    keys, out = np.full(len(rows) * few, _MAGNITUDE), np.zeros((len(rows), few), _INT64)
    parts, sign = threads.parts_for(rows.size), -1 if descending else 1
    _first_few(parts, rows.ravel(), keys, out.ravel(), rows.shape[1], few, sign)
    return out


@implements("argsort")
def argsort(
    x: Array, *, axis: int, descending: bool, start: int = 0, stop: int | None = None
) -> Array:
    """The positions of the values that come from `start` to `stop` in order."""
    order, length = (*range(axis), *range(axis + 1, x.ndim), axis), x.shape[axis]
    rows, stop = layout.arrange(x, order), length if stop is None else stop
    if x.size < _SMALL or start == stop:
        found = np.argsort(rows[..., ::-1] if descending else rows, stable=True)
        found = (length - 1 - found[..., ::-1] if descending else found)[..., start:stop]
    elif is_floating(x.dtype) and stop * _LENGTH_PER_HEAP_ENTRY <= length:
        found = _by_heap(rows.reshape(-1, length), descending, stop)[:, start:]
    else:
        found = _by_sorting(rows.reshape(-1, length), descending, start, stop)
    found = found.reshape(*rows.shape[:-1], stop - start)
    return layout.restore(np.ascontiguousarray(found), order)
