"""Running extremes, and linear recurrences along the middle axis of [outer, length, inner]."""

import math

import numpy as np

from kernels_cpu import layout
from kernels_cpu.formula import SMALL
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, helper, kernel, own, share
from kernels_cpu.runtime.simd import keep_loops_rolled, peek

_TILE = 256  # columns, whose states stay in the first-level cache


@helper
def _advanced(state: float, factor: float, term: float) -> float:
    """A factor of 0 beats an infinity, as in `strong_multiply`."""
    total = state * factor + term
    if total != total and (state == 0 or factor == 0) and state == state and factor == factor:
        return term
    return total


@kernel
def _recurrence(
    part: int,
    parts: int,
    factors: Floats,
    terms: Floats,
    out: Floats,
    scratch: Doubles,
    length: int,
    inner: int,
) -> None:
    """The states are float64, or a long sum would drop its small terms."""
    keep_loops_rolled()
    states, tiles = own(scratch, part, parts), -(-inner // _TILE)
    first, last = share(len(out) // (length * inner) * tiles, part, parts)
    for task in range(first, last):
        if inner == 1:  # the state stays in a register
            total: float = np.float64(peek(terms, task * length))
            out[np.uint64(task * length)] = total
            for i in range(task * length + 1, (task + 1) * length):
                total = _advanced(total, peek(factors, i), np.float64(peek(terms, i)))
                out[np.uint64(i)] = total
            continue
        left = task % tiles * _TILE
        start, width = task // tiles * length * inner + left, min(_TILE, inner - left)
        for row in range(length):
            for column in range(width):
                i = start + row * inner + column
                state: float = np.float64(peek(terms, i))
                if row:
                    state = _advanced(peek(states, column), peek(factors, i), state)
                states[np.uint64(column)] = out[np.uint64(i)] = state


@implements("recurrence")
def recurrence(factors: Array, terms: Array, *, axis: int) -> Array:
    out, order = pool.empty(terms.shape, terms.dtype), tuple(range(terms.ndim))
    if out.size:
        parts, inner = threads.parts_for(4 * out.size), math.prod(out.shape[axis + 1 :])
        arrays = layout.elements(factors, order), layout.elements(terms, order), out.ravel()
        scratch = pool.scratch(parts, _TILE, np.dtype(float))
        _recurrence(parts, *arrays, scratch, out.shape[axis], inner)
    return out


@helper
def _better(best: float, value: float, largest: bool) -> float:
    """NaN wins, and of equal values the later."""
    return best if (best > value if largest else best < value) | (best != best) else value


@kernel
def _running_extreme(
    part: int, parts: int, x: Floats, out: Floats, length: int, inner: int, largest: bool
) -> None:
    """For integers too. A thread has whole [length, inner] blocks."""
    size = length * inner
    for block in range(*share(len(x) // size, part, parts)):
        start = block * size
        if inner == 1:  # the extreme stays in a register
            best = peek(x, start)
            for i in range(start, start + size):
                out[np.uint64(i)] = best = _better(best, peek(x, i), largest)
            continue
        for i in range(start, start + inner):
            out[np.uint64(i)] = peek(x, i)
        for i in range(start + inner, start + size):
            out[np.uint64(i)] = _better(peek(out, i - inner), peek(x, i), largest)


@implements("running_extreme")
def running_extreme(x: Array, *, axis: int, largest: bool) -> Array:
    if x.size < SMALL or x.itemsize < 4:
        return (np.maximum if largest else np.minimum).accumulate(x, axis)
    out, inner = pool.empty(x.shape, x.dtype), math.prod(x.shape[axis + 1 :])
    arrays = layout.elements(x, tuple(range(x.ndim))), out.ravel()
    _running_extreme(threads.parts_for(2 * x.size), *arrays, x.shape[axis], inner, largest)
    return out
