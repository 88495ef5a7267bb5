"""Softmax along the middle axis of a dense [outer, length, inner].

A task is a run of vectors. If `inner` is 1 they lie along one row, and their lanes are combined.
Otherwise they lie below one another, and each lane has a column of its own.
"""

import numpy as np

from kernels_cpu import layout
from kernels_cpu.formula import SMALL
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.elementary import (
    EXP_SCALE,
    exp,
    log,
    max_of_lanes,
    scaled_exp,
    sum_of_lanes,
)
from kernels_cpu.runtime.kernel import (
    Array,
    Floats,
    Offsets,
    helper,
    kernel,
    own,
    share,
    share_vectors,
)
from kernels_cpu.runtime.simd import (
    LANES,
    Vector,
    first_lanes,
    keep_loops_rolled,
    load,
    prefetch,
    splat,
    store,
    where,
)
from kernels_cpu.runtime.squares import SQUARE, load_square, store_square
from kernels_cpu.runtime.stealing import claim, new_queue
from kernels_cpu.runtime.streaming import AHEAD, read, write

_MOVES_PER_EXP = 4
_LONGEST_SHORT_ROW = 4 * LANES
_BLOCK = 64  # vectors that are added up by themselves, which bounds rounding
_LONGEST_ROW, _TOGETHER = 2 * _BLOCK * LANES, 2048  # elements, for `_row_softmax`


@helper
def _scores(x: Floats, offset: int, count: int) -> Vector:
    return where(first_lanes(count), load(x, offset, count), -np.inf)


@helper
def _tasks(size: int, length: int, inner: int, part: int, parts: int) -> tuple[int, int, int]:
    """How many fall to one part, where the matrix of the first starts, and its column."""
    across = -(-inner // LANES)
    first, last = share(size // (length * inner) * across, part, parts)
    return last - first, first // across * length * inner, first % across * LANES


@kernel
def _softmax(
    part: int, parts: int, x: Floats, out: Floats, length: int, inner: int, as_logarithm: bool
) -> None:
    keep_loops_rolled()
    tasks, top, column = _tasks(len(x), length, inner, part, parts)
    for _ in range(tasks):
        start, stop = top + column, top + length * inner
        step, width = (LANES, LANES) if inner == 1 else (inner, inner - column)
        highest, i = splat(x, -np.inf), start
        while i < stop:
            prefetch(x, i + AHEAD)
            value = _scores(x, i, min(width, stop - i))
            highest, i = where(value > highest, value, highest), i + step
        highest = max_of_lanes(highest) if inner == 1 else highest
        total, i = splat(x, 0), start
        while i < stop:
            block, end = splat(x, 0), min(i + _BLOCK * step, stop)
            while i < end:  # meanwhile, memory has time for the result and the next task
                prefetch(out, i)
                prefetch(x, i + (length if inner == 1 else LANES))
                power = scaled_exp(_scores(x, i, min(width, stop - i)) - highest)
                if not as_logarithm:
                    store(out, i, min(width, stop - i), power)
                block, i = block + power, i + step
            total += block
        total, i = sum_of_lanes(total) if inner == 1 else total, start
        total = log(total * (1 / EXP_SCALE)) if as_logarithm else 1 / total
        while i < stop:
            count = min(width, stop - i)
            if as_logarithm:
                store(out, i, count, load(x, i, count) - highest - total)
            else:
                store(out, i, count, load(out, i, count) * total)
            i += step
        top, column = (top, column + LANES) if column + LANES < inner else (stop, 0)


@helper
def _greater(a: Vector, b: Vector) -> Vector:
    return where(a > b, a, b)


@kernel
def _row_softmax(
    part: int, parts: int, x: Floats, out: Floats, length: int, scratch: Floats, queue: Offsets
) -> None:
    """For rows of at least two vectors, whose last is moved back so that it needs no mask.

    A task's rows take each step together, so that their latencies overlap.
    """
    keep_loops_rolled()
    table, rows, together = own(scratch, part, parts), len(x) // length, -(-_TOGETHER // length)
    last, whole = length - LANES, (length - 1) // LANES * LANES
    is_repeated = first_lanes(whole - last)
    while True:
        top = claim(queue, -(-rows // together), part, parts) * together
        if top < 0:
            return
        count = min(together, rows - top)
        for r in range(count):
            start = (top + r) * length
            even, odd = load(x, start + last, LANES), load(x, start + last - LANES, LANES)
            for i in range(start, start + last - LANES, 2 * LANES):
                even = _greater(load(x, i, LANES), even)
                odd = _greater(load(x, i + LANES, LANES), odd)
            store(table, r * LANES, LANES, max_of_lanes(_greater(even, odd)))
        for r in range(count):
            start, highest = (top + r) * length, load(table, r * LANES, LANES)
            power = scaled_exp(load(x, start + last, LANES) - highest)
            store(out, start + last, LANES, power)
            total = where(is_repeated, 0, power)
            for i in range(start, start + whole, LANES):
                prefetch(x, i + together * length)
                prefetch(out, i + AHEAD)
                power = scaled_exp(load(x, i, LANES) - highest)
                store(out, i, LANES, power)
                total += power
            store(table, r * LANES, LANES, 1 / sum_of_lanes(total))
        for r in range(count):
            start, inverse = (top + r) * length, load(table, r * LANES, LANES)
            final = load(out, start + last, LANES) * inverse
            for i in range(start, start + whole, LANES):
                store(out, i, LANES, load(out, i, LANES) * inverse)
            store(out, start + last, LANES, final)


@kernel
def _short_softmax(
    part: int, parts: int, x: Floats, out: Floats, length: int, as_logarithm: bool, scratch: Floats
) -> None:
    keep_loops_rolled()
    table, size = own(scratch, part, parts), length * LANES
    first, last = share_vectors(len(x) // length, part, parts)
    for top in range(first, last, LANES):
        rows, highest, total = min(LANES, last - top), splat(x, -np.inf), splat(x, 0)
        for c in range(0, length, LANES):
            load_square(x, top * length + c, length, rows, length - c, table, c * LANES)
        for i in range(0, size, LANES):
            highest = where(load(table, i, LANES) > highest, load(table, i, LANES), highest)
        for i in range(0, size, LANES):
            below = load(table, i, LANES) - highest
            power = scaled_exp(below)
            store(table, i, LANES, below if as_logarithm else power)
            total += power
        total = log(total * (1 / EXP_SCALE)) if as_logarithm else 1 / total
        for i in range(0, size, LANES):
            value = load(table, i, LANES)
            store(table, i, LANES, value - total if as_logarithm else value * total)
        for c in range(0, length, LANES):
            store_square(out, top * length + c, length, rows, length - c, table, c * LANES)


@kernel
def _log_softmax_grad(
    part: int, parts: int, dout: Floats, logs: Floats, out: Floats, length: int, inner: int
) -> None:
    keep_loops_rolled()
    tasks, top, column = _tasks(len(out), length, inner, part, parts)
    for _ in range(tasks):
        start, stop = top + column, top + length * inner
        step, width = (LANES, LANES) if inner == 1 else (inner, inner - column)
        total, i = splat(out, 0), start
        while i < stop:
            block, end = splat(out, 0), min(i + _BLOCK * step, stop)
            while i < end:
                block, i = block + read(dout, i, min(width, stop - i)), i + step
            total += block
        total, i = sum_of_lanes(total) if inner == 1 else total, start
        while i < stop:
            count = min(width, stop - i)
            prefetch(dout, i + (length if inner == 1 else LANES))
            chances = where(total == 0, 0, exp(read(logs, i, count)))
            write(out, i, count, load(dout, i, count) - chances * total)
            i += step
        top, column = (top, column + LANES) if column + LANES < inner else (stop, 0)


def _dense_like(model: Array, axis: int, *inputs: Array) -> tuple[Array, list[Array], int, int]:
    """A result laid out as `model`, the inputs and it as flat arrays, `inner`, and the parts."""
    order = layout.memory_order(model)
    out = layout.empty(model.shape, model.dtype, order)
    arrays = [*(layout.elements(x, order) for x in inputs), layout.flat(out)]
    parts = threads.parts_for(_MOVES_PER_EXP * out.size)
    return out, arrays, out.strides[axis] // out.itemsize, parts


def _normalized_exponential(x: Array, axis: int, as_logarithm: bool) -> Array:
    (out, arrays, inner, parts), length = _dense_like(x, axis, x), x.shape[axis]
    if inner == 1 and length <= _LONGEST_SHORT_ROW and x.size >= SMALL:
        scratch = pool.scratch(parts, _LONGEST_SHORT_ROW * LANES + SQUARE, x.dtype)
        _short_softmax(parts, *arrays, length, as_logarithm, scratch)
    elif inner == 1 and length <= _LONGEST_ROW and x.size >= SMALL and not as_logarithm:
        scratch = pool.scratch(parts, _TOGETHER, x.dtype)
        _row_softmax(parts, *arrays, length, scratch, new_queue(parts))
    elif x.size:
        _softmax(parts, *arrays, length, inner, as_logarithm)
    return out


@implements("softmax")
def softmax(x: Array, *, axis: int) -> Array:
    return _normalized_exponential(x, axis, as_logarithm=False)


@implements("log_softmax")
def log_softmax(x: Array, *, axis: int) -> Array:
    return _normalized_exponential(x, axis, as_logarithm=True)


@implements("log_softmax_grad")
def log_softmax_grad(dout: Array, logs: Array, *, axis: int) -> Array:
    """The gradient of the scores, given that of their `log_softmax`."""
    out, arrays, inner, parts = _dense_like(logs, axis, dout, logs)
    if out.size:
        _log_softmax_grad(parts, *arrays, out.shape[axis], inner)
    return out
