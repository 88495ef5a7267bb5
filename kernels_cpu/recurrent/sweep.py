"""The time loop, its division among threads, and the product that each step begins with.

Samples and directions are independent, so threads share those and never meet. Where they are too
few, or the weights too large for each thread to read them all, threads share the units instead,
and go through the steps in lockstep. Every sum has one order either way.

If the panels are pairs of bfloat16, each product first rounds its rows of the left operand.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.microkernel import MULTIPLICATIONS_PER_MOVE, ROWS, pack_panel
from kernels_cpu.pairing import pack_pairs, pair_run, steps_for
from kernels_cpu.precision import wants_pairs
from kernels_cpu.recurrent.sequences import Sequences
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import (
    Array,
    Floats,
    Offsets,
    Packed,
    Pairs,
    helper,
    kernel,
    own,
    routine,
    share,
)
from kernels_cpu.runtime.lockstep import finish_piece, new_counters, take_piece, wait_for_round
from kernels_cpu.runtime.pairs import PAIR, as_pairs, by_packing, dot_strip
from kernels_cpu.runtime.simd import (
    LANES,
    load_strip,
    peek,
    prefetch,
    splat,
    store,
    store_strip,
    zero_strip,
)

WIDTH = 2 * LANES  # units in a panel
_PANELS = 4  # of units in a block, whose sums are still in cache when their gates are applied
_TALLEST = 8 * ROWS  # samples in a block
_STEPS_AHEAD = 48  # rows of a panel that are prefetched
SUMS_STRIDE = (4 * _PANELS + 1) * WIDTH  # room for four gates, and no power of two
_SUMS = _TALLEST * SUMS_STRIDE
# Numbers of weights. From the first, one sample's step repays a barrier. From the second, they
# come from so far that each thread should read only its share.
_WORTH_SHARING, _TOO_LARGE_TO_REPEAT = 1 << 16, 1 << 20
_LEAST_TO_ROUND = 32  # units


class Block(NamedTuple):
    """Samples from `top` to `bottom`, and units from `left` to `right`, at one step."""

    direction: int
    step: int
    top: int
    bottom: int
    left: int
    right: int


class Factors(NamedTuple):
    """`height` rows of `a`, each of `depth` elements, and `breadth` adjacent panels."""

    a: Packed
    start: int
    stride: int
    height: int
    depth: int
    panels: Packed
    first: int  # where they start
    breadth: int


@helper
def _round_panel(
    b: Floats, start: int, down: int, across: int, rows: int, columns: int, panel: Pairs, width: int
) -> None:
    for i in range(0, steps_for(panel, rows) * width * (columns < width), LANES):
        store(panel, i, LANES, splat(panel, 0))
    pack_pairs(b, start, down, across, rows, columns, panel, width, False)


@kernel
def _pack_recurrent(
    part: int, parts: int, panels: Packed, weight: Floats, s: Sequences, transposed: bool
) -> None:
    down, across = (1, s.units) if transposed else (s.units, 1)
    columns, pack = -(-s.units // WIDTH), by_packing(panels, pack_panel, _round_panel)
    for i in range(*share(s.directions * columns * s.gates, part, parts)):
        direction, left, gate = i // s.gates // columns, i // s.gates % columns * WIDTH, i % s.gates
        start = (direction * s.gates + gate) * s.units * s.units + left * across
        used, panel = min(WIDTH, s.units - left), panels[i * steps_for(panels, s.units) * WIDTH :]
        pack(weight, start, down, across, s.units, used, panel, WIDTH)


def panels_dtype(s: Sequences, dtype: np.dtype[Any], precision: str | None) -> np.dtype[Any]:
    return PAIR if s.units >= _LEAST_TO_ROUND and wants_pairs(precision, dtype) else dtype


def packed(weight: Array, s: Sequences, dtype: np.dtype[Any], transposed: bool) -> Array:
    """A panel of [units, WIDTH] for each direction, each WIDTH of units and each gate."""
    steps = -(-s.units // 2) if dtype == PAIR else s.units
    size = s.directions * -(-s.units // WIDTH) * s.gates * steps * WIDTH
    panels = pool.aligned(size, dtype)
    _pack_recurrent(threads.parts_for(size), panels, weight, s, transposed)
    return panels


@helper
def first_panel(panels: Packed, s: Sequences, b: Block) -> int:
    columns = b.direction * -(-s.units // WIDTH) * WIDTH + b.left
    return columns * s.gates * steps_for(panels, s.units)


@helper
def _place(f: Factors, i: int, m: int, n: int, height: int) -> tuple[int, int, int]:
    """Where strip i of a tile reads and writes. Over an edge, it repeats the last row or panel."""
    row, panel = min(m + i % height, f.height - 1), min(n + i // height, f.breadth - 1)
    target = row * SUMS_STRIDE + panel * WIDTH
    return f.start + row * f.stride, f.first + panel * f.depth * WIDTH, target


@helper
def _add(f: Factors, place: tuple[int, int, int], k: int, total: Any) -> Any:
    strip = load_strip(total, f.panels, place[1] + k * WIDTH)
    return dot_strip(peek(f.a, place[0] + k), strip, total)


@helper
def _tile(f: Factors, sums: Floats, m: int, n: int, height: int, breadth: int) -> None:
    """`height` rows times `breadth` panels. Both are constants, so the compiler drops the strips
    that are not stored, and merges the loads that repeat."""
    p0, p1, p2 = _place(f, 0, m, n, height), _place(f, 1, m, n, height), _place(f, 2, m, n, height)
    p3, p4, p5 = _place(f, 3, m, n, height), _place(f, 4, m, n, height), _place(f, 5, m, n, height)
    t0 = t1 = t2 = t3 = t4 = t5 = zero_strip(sums, 2)
    for k in range(f.depth):
        if breadth == 1:
            prefetch(f.panels, p0[1] + (k + _STEPS_AHEAD) * WIDTH)
        t0, t1, t2 = _add(f, p0, k, t0), _add(f, p1, k, t1), _add(f, p2, k, t2)
        t3, t4, t5 = _add(f, p3, k, t3), _add(f, p4, k, t4), _add(f, p5, k, t5)
    store_strip(sums, p0[2], t0)
    store_strip(sums, p1[2], t1)
    store_strip(sums, p2[2], t2)
    store_strip(sums, p3[2], t3)
    if height * breadth > 4:
        store_strip(sums, p4[2], t4)
    if height * breadth > 5:
        store_strip(sums, p5[2], t5)


@routine
def _tiles(f: Factors, sums: Floats) -> None:
    """The microkernel's tile has six rows, of which a small batch would leave most idle. These
    fit the rows, and take several panels where that is needed to hide the latency of a sum."""
    if f.height == 1:
        for n in range(0, f.breadth, 4):
            _tile(f, sums, 0, n, 1, 4)
    elif f.height == 2:
        for n in range(0, f.breadth, 2):
            _tile(f, sums, 0, n, 2, 2)
    else:
        for n in range(f.breadth):
            m = 0
            while m < f.height:
                rest = f.height - m
                if rest <= 4 or rest == 7 or rest == 8:
                    _tile(f, sums, m, n, 4, 1)
                    m += 4
                elif rest % 6 == 0 or rest > 15:
                    _tile(f, sums, m, n, 6, 1)
                    m += 6
                else:
                    _tile(f, sums, m, n, 5, 1)
                    m += 5


@helper
def _plain_tiles(f: Factors, units: int, sums: Floats) -> None:
    _tiles(f, sums)


@helper
def _rounded_tiles(f: Factors, units: int, sums: Floats) -> None:
    """Pairs lie within a gate, as the panels' do. They are kept after the sums."""
    pairs, steps, gates = as_pairs(sums[_SUMS:]), (units + 1) // 2, f.depth // units
    for m in range(f.height):
        for i in range(gates):
            pair_run(f.a, f.start + m * f.stride + i * units, units, pairs, (m * gates + i) * steps)
    depth = gates * steps
    _tiles(Factors(pairs, 0, depth, f.height, depth, f.panels, f.first, f.breadth), sums)


@helper
def multiply(f: Factors, units: int, sums: Floats) -> None:
    """The left operand is floats, and its depth is of one or more gates."""
    by_packing(f.panels, _plain_tiles, _rounded_tiles)(f, units, sums)


@functools.lru_cache(maxsize=256)
def _division(s: Sequences, most_parts: int) -> tuple[int, int, bool]:
    """The number of parts, the blocks of samples in a direction, and whether to go in lockstep."""
    weights, chains = s.gates * s.units**2, s.directions * s.samples
    work = chains * s.steps * (weights // MULTIPLICATIONS_PER_MOVE + 4 * s.gates * s.units)
    parts = min(most_parts, threads.parts_for(work))
    blocks = -(-s.samples // _TALLEST)
    is_thin = weights >= _WORTH_SHARING and chains < ROWS * parts
    if s.directions % parts and (is_thin or weights >= _TOO_LARGE_TO_REPEAT):
        return parts, blocks, True
    multiple = parts // math.gcd(parts, s.directions)
    return min(parts, chains), min(-(-blocks // multiple) * multiple, s.samples), False


def sweep_of(name: str, arrays_type: Any, run_block: Any) -> Callable[..., None]:
    """A launcher of `run_block(panels, arrays, s, block, sums)` for steps 0 to `s.steps`."""

    def sweep(
        part: int,
        parts: int,
        panels: Packed,
        arrays: arrays_type,
        s: Sequences,
        blocks: int,
        in_lockstep: bool,
        scratch: Floats,
        counters: Offsets,
    ) -> None:
        sums, steps, chains = own(scratch, part, parts), s.steps + 1, s.directions * blocks
        first, last = (0, chains) if in_lockstep else share(chains, part, parts)
        team = parts if in_lockstep else 1
        for chain in range(first, last):
            direction, (top, bottom) = chain // blocks, share(s.samples, chain % blocks, blocks)
            for step in range(steps):
                for turn in range(part, part + team):
                    start, stop = 0, s.units
                    if in_lockstep:
                        if not take_piece(counters, turn % team, chain * steps + step):
                            continue
                        start, stop = share(-(-s.units // WIDTH), turn % team, team)
                        start, stop = start * WIDTH, min(stop * WIDTH, s.units)
                    count = -(-(stop - start) // (_PANELS * WIDTH))
                    for i in range(count):  # to and fro, since the last weights are still in cache
                        left = start + (count - 1 - i if step % 2 else i) * _PANELS * WIDTH
                        right = min(left + _PANELS * WIDTH, stop)
                        block = Block(direction, step, top, bottom, left, right)
                        run_block(panels, arrays, s, block, sums)
                    if in_lockstep:
                        finish_piece(counters)
                if in_lockstep:
                    wait_for_round(counters, chain * steps + step, team)

    sweep.__name__ = sweep.__qualname__ = name
    compiled = kernel(sweep)

    def launch(panels: Array, arrays: Any, s: Sequences) -> None:
        parts, blocks, in_lockstep = _division(s, threads.COUNT)
        rounded = _TALLEST * s.gates * -(-s.units // 2) if panels.dtype == PAIR else 0
        scratch = pool.scratch(parts, _SUMS + rounded, arrays.gates.dtype)
        compiled(parts, panels, arrays, s, blocks, in_lockstep, scratch, new_counters(parts))

    return launch
