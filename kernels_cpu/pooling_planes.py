"""Pooling of row-major images, where a vector holds neighbouring windows of one channel."""

from typing import NamedTuple

import numpy as np

from kernels_cpu.runtime.kernel import Array, Floats, Positions, Real, helper, kernel, share
from kernels_cpu.runtime.lanes import gather_within
from kernels_cpu.runtime.simd import LANES, Vector, fma, load, peek, prefetch, splat, where
from kernels_cpu.runtime.streaming import AHEAD, write


class Planes(NamedTuple):
    """Of the array that a kernel reads, then for each row and column that it writes, a span."""

    height: int
    width: int
    tops: Positions
    bottoms: Positions
    lefts: Positions
    rights: Positions
    widest: int

    @staticmethod
    def of(size: tuple[int, int], out_height: int, spans: Array) -> "Planes":
        starts, stops = spans.reshape(-1, 2).T.astype(np.int32, order="C")
        rows, columns = slice(out_height), slice(out_height, None)
        widest = int((stops[columns] - starts[columns]).max())
        return Planes(*size, starts[rows], stops[rows], starts[columns], stops[columns], widest)


class _Windows(NamedTuple):
    """A vector of them. They start within `reach` pixels from `left`, and end by `right`."""

    left: int
    reach: int
    right: int
    offsets: Vector
    widths: Vector


@helper
def _windows(p: Planes, column: int) -> _Windows:
    count = min(len(p.lefts) - column, LANES)
    left, lefts, last = (
        peek(p.lefts, column),
        load(p.lefts, column, count),
        column + count - 1,
    )
    widths = load(p.rights, column, count) - lefts
    reach, right = peek(p.lefts, last) + 1 - left, peek(p.rights, last)
    return _Windows(left, reach, right, lefts - left, widths)


@helper
def _tap(x: Floats, row: int, w: _Windows, tap: int) -> Vector:
    """Each window's pixel number `tap` in a row, or 0."""
    span, places = min(w.reach, w.right - w.left - tap), where(w.widths > tap, w.offsets, -1)
    prefetch(x, row + w.left + tap * LANES + AHEAD)
    return gather_within(x, row + w.left + tap, span, places)


@kernel
def max_pool_planes(
    part: int, parts: int, x: Floats, out: Floats, mask: Positions, p: Planes, lowest: Real
) -> None:
    """Each window's first maximum, or a NaN, and its position. No pixels give `lowest` and -1."""
    columns = len(p.lefts)
    for line in range(*share(len(out) // columns, part, parts)):
        plane, row = divmod(line, len(p.tops))
        top, bottom = peek(p.tops, row), peek(p.bottoms, row)
        for column in range(0, columns, LANES):
            w = _windows(p, column)
            has_pixels = w.widths > (0 if top < bottom else p.width)
            best = where(has_pixels, splat(x, -np.inf), lowest)
            place = where(has_pixels, w.offsets + (top * p.width + w.left), -1)
            for y in range(top, bottom):
                for tap in range(min(p.widest, w.right - w.left)):
                    value = _tap(x, (plane * p.height + y) * p.width, w, tap)
                    better = ((value > best) | (value != value)) & (w.widths > tap)
                    best = where(better, value, best)
                    place = where(better, w.offsets + (y * p.width + w.left + tap), place)
            write(out, line * columns + column, columns - column, best)
            write(mask, line * columns + column, columns - column, place)


@kernel
def max_pool_planes_grad(
    part: int, parts: int, dout: Floats, out: Floats, mask: Positions, windows: int, pixels: int
) -> None:
    """Each window adds to the pixel that its mask points at. A part has whole planes."""
    for plane in range(*share(len(out) // pixels, part, parts)):
        for i in range(0, pixels, LANES):
            write(out, plane * pixels + i, pixels - i, splat(out, 0))
        for i in range(plane * windows, (plane + 1) * windows):
            if 0 <= peek(mask, i) < pixels:
                out[np.uint64(plane * pixels + peek(mask, i))] += peek(dout, i)


@kernel
def window_sum_planes(
    part: int, parts: int, x: Floats, out: Floats, weights: Floats, p: Planes, weigh_inputs: bool
) -> None:
    """Sums over windows, with a weight for each output pixel, or for each input pixel."""
    columns = len(p.lefts)
    for line in range(*share(len(out) // columns, part, parts)):
        plane, row = divmod(line, len(p.tops))
        for column in range(0, columns, LANES):
            w, total = _windows(p, column), splat(x, 0)
            for y in range(peek(p.tops, row), peek(p.bottoms, row)):
                row_total = splat(x, 0)
                for tap in range(min(p.widest, w.right - w.left)):
                    weight = _tap(weights, y * p.width, w, tap) if weigh_inputs else splat(x, 1)
                    value = _tap(x, (plane * p.height + y) * p.width, w, tap)
                    row_total = fma(value, weight, row_total)
                total += row_total
            if not weigh_inputs:
                total = total * load(weights, row * columns + column, columns - column)
            write(out, line * columns + column, columns - column, total)
