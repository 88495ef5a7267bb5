"""The matrix products of a piece's points, on the microkernel. `winograd_kernels` has the terms.

Each is only a few short tiles, so they share one loop, with as little as possible between them.
"""

from typing import NamedTuple

from kernels_cpu.convolution.winograd_tiling import Tiling
from kernels_cpu.microkernel import ROWS, WIDE, WIDEST, six_from, tile_product
from kernels_cpu.runtime.kernel import Floats, Offsets, helper, routine
from kernels_cpu.runtime.simd import (
    LANES,
    Strip,
    fma_strip,
    load_strip,
    store_strip,
    trailing_zeros,
    zero_strip,
)
from kernels_cpu.runtime.streaming import LINE, fetch


class Planes(NamedTuple):
    """A matrix for each point, `size` elements apart."""

    values: Floats
    size: int


class Products(NamedTuple):
    """sums[point] = a[point] @ panels[point]. The tables are the microkernel's, in whole tiles."""

    a: Planes
    rows: Offsets
    steps: Offsets
    panels: Planes
    sums: Planes
    points: int  # a bit for each
    started: int  # those whose sums are to be added to
    soon: Planes  # to prefetch, a point ahead


class Streams(NamedTuple):
    """The two arrays of images, and how far each has been prefetched."""

    source: Floats
    coming: int
    out: Floats
    going: int


@helper
def _multiply(zero: Strip, p: Products, t: Tiling, s: Streams) -> tuple[int, int]:
    width, depth, points = len(zero) * LANES, len(p.steps), p.points
    coming, going = s.coming, s.going
    pace = min(-(-p.soon.size * ROWS // (len(p.rows) * depth)), LINE // 2)
    while points:
        point = trailing_zeros(points)
        points &= points - 1
        coming, going = fetch(s.source, coming, t.source_fetch), fetch(s.out, going, t.out_fetch)
        corner, start, ahead = point * p.panels.size, point * p.sums.size, (point + 1) * p.soon.size
        for m in range(0, len(p.rows), ROWS):
            tile = tile_product(
                zero, p.a.values, six_from(p.rows, m, point * p.a.size), p.steps,
                p.panels.values, corner, p.soon.values, ahead, pace,
            )  # fmt: skip
            for i, row in enumerate(tile):
                total, place = row, start + i * width
                if p.started >> point & 1:
                    total = fma_strip(1, load_strip(row, p.sums.values, place), row)
                store_strip(p.sums.values, place, total)
            start, ahead = start + ROWS * width, ahead + depth * pace
    return coming, going


@routine
def multiply_points(p: Products, t: Tiling, s: Streams) -> tuple[int, int]:
    """Gives how far the streams have come."""
    if t.panel_width == LANES:
        return _multiply(zero_strip(s.out, 1), p, t, s)
    if t.panel_width == 2 * LANES or WIDEST == 2:
        return _multiply(zero_strip(s.out, 2), p, t, s)
    if t.panel_width == 3 * LANES:
        return _multiply(zero_strip(s.out, WIDE), p, t, s)
    return _multiply(zero_strip(s.out, WIDEST), p, t, s)
