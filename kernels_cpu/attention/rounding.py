"""Attention in bfloat16. Each operand is made in float32, and then rounded to pairs where it lies.

`z` is a thread's scratch as the microkernel reads it. If that is floats, these do nothing.
"""

import numpy as np

from kernels_cpu.pairing import pair_run
from kernels_cpu.runtime.kernel import Floats, Packed, Pairs, helper, subroutine
from kernels_cpu.runtime.pairs import as_floats, by_packing, paired, terms_in, unpaired
from kernels_cpu.runtime.simd import (
    LANES,
    Vector,
    fma,
    keep_loops_rolled,
    load,
    splat,
    store,
    where,
)


@helper
def _leave(z: Floats, at: int, pitch: int, rows: int, columns: int, target: int) -> None:
    pass


@subroutine
def _pair_along(z: Pairs, at: int, pitch: int, rows: int, columns: int, target: int) -> None:
    keep_loops_rolled()
    for i in range(rows):
        pair_run(as_floats(z), at + i * pitch, columns, z, target + i * pitch)


@subroutine
def _pair_down(z: Pairs, at: int, pitch: int, rows: int, columns: int, target: int) -> None:
    keep_loops_rolled()
    w, last = as_floats(z), rows // 2 * pitch
    for j in range(0, columns, LANES):
        for i in range(0, last, pitch):
            low, high = load(w, at + j + 2 * i, LANES), load(w, at + j + 2 * i + pitch, LANES)
            store(z, target + j + i, LANES, paired(low, high))
        if rows % 2:
            low = load(w, at + j + 2 * last, LANES)
            store(z, target + j + last, LANES, paired(low, splat(w, 0)))


@helper
def pair_along(z: Packed, at: int, pitch: int, rows: int, columns: int) -> None:
    """Pair the neighbours in each row, which becomes half as long."""
    by_packing(z, _leave, _pair_along)(z, at, pitch, rows, columns, at)


@helper
def pair_down(z: Packed, at: int, pitch: int, rows: int, columns: int, spare: int) -> int:
    """Pair each even row with the next, and say where the result is: at `spare`, if not in floats.

    That may be `at` itself.
    """
    by_packing(z, _leave, _pair_down)(z, at, pitch, rows, columns, spare)
    return at if terms_in(z) == 1 else spare


@helper
def query_factor(z: Packed, scale: float) -> float:
    """What multiplies the queries, leaving the rest of the scale to the scores.

    Queries that are bfloat16 already must stay so, since softmax magnifies the scores' errors.
    """
    is_power_of_two = np.float64(scale).view(np.int64) << 12 == 0
    return scale if terms_in(z) == 1 or is_power_of_two else 1.0


@helper
def _itself(x: Vector) -> Vector:
    return x


@helper
def _in_bfloat16(x: Vector) -> Vector:
    return unpaired(paired(x, x))[1]


@helper
def as_multiplied(z: Packed, x: Vector) -> Vector:
    """The values that the microkernel sees in place of these."""
    return by_packing(z, _itself, _in_bfloat16)(x)


@helper
def _add_term(x: Vector, y: Vector, total: Vector) -> Vector:
    return where((x == 0) | (y == 0), total, fma(x, y, total))


@helper
def _add_pair(x: Vector, y: Vector, total: Vector) -> Vector:
    left, right = unpaired(x), unpaired(y)
    return _add_term(left[0], right[0], _add_term(left[1], right[1], total))


@helper
def careful_step(z: Packed, x: Vector, y: Vector, total: Vector) -> Vector:
    """A step of the microkernel, without the terms that have a factor of 0."""
    return by_packing(z, _add_term, _add_pair)(x, y, total)
