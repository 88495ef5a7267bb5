"""Rows side by side, a lane for each, so that work along a row needs no step across lanes.

A *table* is scratch with a vector for each column, and SQUARE elements to spare at its end.
"""

from kernels_cpu.runtime.kernel import Floats, helper
from kernels_cpu.runtime.simd import LANES, load, prefetch, store, transpose_square

SQUARE = LANES * LANES


@helper
def load_square(
    x: Floats, start: int, stride: int, rows: int, columns: int, table: Floats, at: int
) -> None:
    """Up to LANES columns of up to LANES rows. Other rows' lanes are left with any value."""
    spare = len(table) - SQUARE
    for row in range(rows):
        prefetch(x, start + (row + LANES) * stride)
        store(table, spare + row * LANES, LANES, load(x, start + row * stride, columns))
    transpose_square(table, spare, LANES, table, at, LANES)


@helper
def store_square(
    out: Floats, start: int, stride: int, rows: int, columns: int, table: Floats, at: int
) -> None:
    spare = len(table) - SQUARE
    transpose_square(table, at, LANES, table, spare, LANES)
    for row in range(rows):
        prefetch(out, start + (row + LANES) * stride)
        store(out, start + row * stride, columns, load(table, spare + row * LANES, LANES))
