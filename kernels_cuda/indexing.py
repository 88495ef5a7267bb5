"""Slices, index arrays and class labels.

Index arrays are first turned into *places*: offsets into the array that they address. A bad index
gets no place, so it reads as 0 and writes nothing, and the device records an error.
"""

from typing import Any

import numpy as np

from kernels_cpu import faults
from kernels_cpu.dtypes import is_floating
from kernels_cpu.indexing import Index
from kernels_cuda import elementwise, formulas, layout
from kernels_cuda.device_errors import report_error
from kernels_cuda.registry import implements
from kernels_cuda.runtime.array import Shape, dense_strides
from kernels_cuda.runtime.device import Array, Device, selected
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import (
    Divisor,
    In,
    Long,
    Out,
    blocks_for,
    divisor,
    helper,
    int64,
    split,
    thread_number,
)
from kernels_cuda.runtime.pointers import atomic_add, atomic_max
from kernels_cuda.strided import Indexer, evaluate, indexers, offsets_of

_INT32, _INT64, _FLOAT64 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float64)
NO_PLACE = -(2**31)
_LOW_HALF = 2**32 - 1


@kernel
def _count(out: Out, start: Long, step: Long, count: int) -> None:
    if thread_number() < count:
        out[thread_number()] = start + step * thread_number()


@kernel
def _locate(
    places: Out,
    index: In,
    indexer: Indexer,
    size: int,
    stride: int,
    record: Out,
    number: int,
    adds: bool,
) -> None:
    """Set the places, or add to them, for the index array of one axis."""
    element = thread_number()
    if element < indexer.elements:
        target, source, _, _ = offsets_of(indexer, element)
        value, place = int64(index[source]), places[target] if adds else 0
        if not -size <= value < size:
            report_error(record, number, value, element)
            place = NO_PLACE
        if place != NO_PLACE:
            place += (value + size if value < 0 else value) * stride
        places[target] = place


@kernel
def _check_range(x: In, count: int, size: Long, record: Out, number: int) -> None:
    if thread_number() < count and not 0 <= x[thread_number()] < size:
        report_error(record, number, x[thread_number()], thread_number())


@kernel
def _take(out: Out, x: In, places: In, indexer: Indexer) -> None:
    if thread_number() < indexer.elements:
        target, within, entry, _ = offsets_of(indexer, thread_number())
        out[target] = out.dtype(0) if places[entry] == NO_PLACE else x[places[entry] + within]


@kernel
def _claim(owners: Out, cells: In, count: int) -> None:
    """A cell goes to the last entry that names it."""
    entry = thread_number()
    if entry < count and cells[entry] != NO_PLACE:
        atomic_max(owners, cells[entry], entry)


@kernel
def _yield_to_owners(places: Out, cells: In, owners: In, count: int) -> None:
    entry = thread_number()
    if entry < count and cells[entry] != NO_PLACE and owners[cells[entry]] != entry:
        places[entry] = NO_PLACE


@kernel
def _put(x: Out, value: In, places: In, indexer: Indexer) -> None:
    if thread_number() < indexer.elements:
        within, source, entry, _ = offsets_of(indexer, thread_number())
        if places[entry] != NO_PLACE:
            x[places[entry] + within] = value[source]


@kernel
def _add_in_any_order(out: Out, value: In, places: In, row: Divisor, count: int) -> None:
    entry, within = split(thread_number(), row)
    if thread_number() < count and places[entry] != NO_PLACE:
        atomic_add(out, places[entry] + within, value[thread_number()])


@kernel
def _order_pairs(keys: Out, flipped: int, count: int) -> None:
    """One step of a bitonic sort. The smaller key always goes first, so any count will do."""
    own = thread_number()
    other = own ^ flipped
    if own < other < count and keys[other] < keys[own]:
        keys[own], keys[other] = keys[other], keys[own]


@kernel
def _add_in_order(out: Out, value: In, keys: In, row: Divisor, entries: int) -> None:
    """`keys` are sorted (place, entry) pairs. The first thread of a place adds all its entries."""
    rank, within = split(thread_number(), row)
    if rank < entries:
        place, total = keys[rank] >> 32, out.dtype(0)
        if place != NO_PLACE and (rank == 0 or keys[rank - 1] >> 32 != place):
            while rank < entries and keys[rank] >> 32 == place:
                total = out.dtype(total + value[(keys[rank] & _LOW_HALF) * row.size + within])
                rank += 1
            out[place + within] = total


@helper
def _key(place: int, entry: int) -> int:
    return int64(place) << 32 | entry


@helper
def _class_of(label: In, row: int, classes: int, ignored: Any, record: Out, number: int) -> int:
    """-1 if the label is ignored or bad."""
    value = int64(label[row])
    if ignored[0] and value == ignored[1]:
        return -1
    if not 0 <= value < classes:
        report_error(record, number, value, row)
        return -1
    return value


@kernel
def _pick_class(
    out: Out,
    x: In,
    label: In,
    shape: tuple[int, int],
    strides: tuple[int, int],
    ignored: tuple[bool, Long],
    record: Out,
    number: int,
) -> None:
    row = thread_number()
    if row < shape[0]:
        column = _class_of(label, row, shape[1], ignored, record, number)
        out[row] = out.dtype(0) if column < 0 else x[row * strides[0] + column * strides[1]]


@kernel
def _place_class(
    out: Out,
    value: In,
    label: In,
    rows: int,
    classes: Divisor,
    ignored: tuple[bool, Long],
    record: Out,
    number: int,
) -> None:
    row, column = split(thread_number(), classes)
    if row < rows:
        is_chosen = column == _class_of(label, row, classes.size, ignored, record, number)
        out[thread_number()] = value[row] if is_chosen else out.dtype(0)


@implements("subscript")
def subscript(x: Array, *, index: Index) -> Array:
    return x.at(*[slice(*entry) if isinstance(entry, tuple) else entry for entry in index])


@implements("replace_slice")
def replace_slice(x: Array, value: Array, *, index: Index) -> Array:
    out = layout.copy(x, order=None)
    layout.assign(subscript(out, index=index), value)
    return out


@implements("place_slice")
def place_slice(value: Array, *, shape: tuple[int, ...], index: Index) -> Array:
    order = value.order if value.ndim == len(shape) else None
    out = layout.filled(value.device.empty(shape, value.dtype, order), 0)
    layout.assign(subscript(out, index=index), value)
    return out


@implements("add_slices")
def add_slices(x: Array | None, *values: Array, shape: Shape, indices: tuple[Index, ...]) -> Array:
    if x is None:
        out = place_slice(values[0], shape=shape, index=indices[0])
        values, indices = values[1:], indices[1:]
    else:
        out = layout.copy(x, order=None)
    for value, index in zip(values, indices, strict=True):
        part = subscript(out, index=index)
        evaluate(formulas.add, part, part, value)
    return out


def _places(indices: tuple[Array, ...], shape: Shape, strides: Shape) -> Array:
    device = indices[0].device
    places = device.empty(np.broadcast_shapes(*[index.shape for index in indices]), _INT32)
    for axis, index in enumerate(indices):
        for indexer, arrays in indexers(places, index.broadcast(places.shape)):
            reporting = device.record, device.register_error(faults.bad_index, shape[axis])
            blocks = blocks_for(indexer.elements)
            _locate(blocks, *arrays, indexer, shape[axis], strides[axis], *reporting, axis > 0)
    return places


def _spread(x: Array, places: Array, addressed: int) -> tuple[Array, Array]:
    """Both in the shape of the selection. The view of `x` lacks what the places will add."""
    shape = places.shape + x.shape[addressed:]
    within = x.view(shape, (0,) * places.ndim + x.strides[addressed:])
    return within, places.view(shape, places.strides + (0,) * (x.ndim - addressed))


def _reaching(x: Array, part: Array, addressed: int) -> Array:
    """`part` of `_spread`'s view, with the addressed axes, so that it spans what is touched."""
    return part.view(x.shape[:addressed] + part.shape, x.strides[:addressed] + part.strides)


@implements("take")
def take(x: Array, *indices: Array) -> Array:
    places = _places(indices, x.shape, x.strides)
    within, places = _spread(layout.as_int16(x), places, len(indices))
    out = x.device.empty(within.shape, x.dtype)
    for indexer, (target, source, entries) in indexers(layout.as_int16(out), within, places):
        _take(
            blocks_for(indexer.elements),
            target,
            _reaching(x, source, len(indices)),
            entries,
            indexer,
        )
    return out


@implements("padded_take")
def padded_take(x: Array, index: Array, *, padding: int) -> Array:
    out, column = take(x, index), index.view((*index.shape, 1), (*index.strides, 0))
    is_padding = elementwise.equal(layout.as_dtype(column, _INT64), layout.scalar(padding, _INT64))
    return elementwise.select(is_padding, layout.scalar(0, x.dtype), out)


@implements("put")
def put(x: Array, value: Array, *indices: Array) -> Array:
    """Write in place. Of several values for one position, the last stays."""
    addressed = x.shape[: len(indices)]
    places = _places(indices, x.shape, x.strides)
    cells = _places(indices, addressed, dense_strides(addressed))
    owners = layout.filled(x.device.empty(addressed, _INT32), -1)
    _claim(blocks_for(cells.size), owners, cells, cells.size)
    _yield_to_owners(blocks_for(cells.size), places, cells, owners, cells.size)
    within, places = _spread(layout.as_int16(x), places, len(indices))
    value = layout.as_int16(layout.copy(value, order=None) if layout.overlap(x, value) else value)
    for indexer, (target, *others) in indexers(within, value.broadcast(within.shape), places):
        _put(blocks_for(indexer.elements), _reaching(x, target, len(indices)), *others, indexer)
    return x


def _sorted_keys(places: Array) -> Array:
    count = places.size
    entries = positions(places.device, count)
    keys = elementwise.compute(_key, _INT64, places.reshape(count), entries, into=entries)
    for bits in range(1, (count - 1).bit_length() + 1):
        for flipped in [2**bits - 1, *(2**bit for bit in reversed(range(bits - 1)))]:
            _order_pairs(blocks_for(count), keys, flipped, count)
    return keys


def add_rows(out: Array, value: Array, places: Array) -> Array:
    """Add each row of a dense `value` to the zeros that start at its place."""
    row = divisor(value.size // max(places.size, 1))
    if is_floating(value.dtype) and not value.device.is_deterministic:
        _add_in_any_order(blocks_for(value.size), out, value, places, row, value.size)
    else:
        _add_in_order(blocks_for(value.size), out, value, _sorted_keys(places), row, places.size)
    return out


@implements("scatter_add")
def scatter_add(value: Array, *indices: Array, shape: tuple[int, ...]) -> Array:
    """Zeros of `shape`, with each value added at its position."""
    out = layout.filled(value.device.empty(shape, value.dtype), 0)
    places = _places(indices, shape, out.strides)
    return add_rows(
        out, layout.dense(value.broadcast(places.shape + shape[len(indices) :])), places
    )


@implements("within_range")
def within_range(x: Array, *, size: int, noun: str) -> Array:
    """`x` itself. Those that use it must still check, since the device error is raised later."""
    reporting = x.device.record, x.device.register_error(faults.out_of_range, size, noun)
    _check_range(blocks_for(x.size), layout.dense(x), x.size, size, *reporting)
    return x


def positions(device: Device, count: int, start: int = 0, step: int = 1) -> Array:
    out = device.empty((count,), _INT64)
    _count(blocks_for(count), out, start, step, count)
    return out


@implements("arange")
def arange(*, start: float, step: float, count: int, dtype: np.dtype[Any]) -> Array:
    if isinstance(start, int) and isinstance(step, int):
        return layout.as_dtype(positions(selected.device, count, start, step), dtype)
    steps = layout.cast(positions(selected.device, count), dtype=_FLOAT64)
    distances = elementwise.multiply(steps, layout.scalar(step, _FLOAT64))
    return layout.as_dtype(elementwise.add(distances, layout.scalar(start, _FLOAT64)), dtype)


def _label_checks(device: Device, classes: int, ignore_index: int | None) -> tuple[Any, ...]:
    number = device.register_error(faults.bad_label, classes, ignore_index)
    return (ignore_index is not None, ignore_index or 0), device.record, number


@implements("pick_class")
def pick_class(x: Array, label: Array, *, ignore_index: int | None) -> Array:
    """out[i] = x[i, label[i]], or 0 where the label is ignored."""
    out = x.device.empty(label.shape, x.dtype)
    checks = _label_checks(x.device, x.shape[1], ignore_index)
    _pick_class(blocks_for(out.size), out, x, layout.dense(label), x.shape, x.strides, *checks)
    return out


@implements("place_class")
def place_class(value: Array, label: Array, *, classes: int, ignore_index: int | None) -> Array:
    """Zeros, but for out[i, label[i]] = value[i] where the label is not ignored."""
    out = value.device.empty((value.size, classes), value.dtype)
    arrays = out, layout.dense(value), layout.dense(label)
    checks = _label_checks(value.device, classes, ignore_index)
    _place_class(blocks_for(out.size), *arrays, value.size, divisor(classes), *checks)
    return out
