"""Finding the results that Winograd's algorithm would spoil with pixels that they do not depend on.

The transforms mix all the pixels of a patch, so each output of a tile is rounded as coarsely as the
tile's *peak*, the greatest magnitude that it reads. That is harmless if the output's own window has
a value of about that size. Otherwise the peak *leaks* into it: a window of zeros does not give
zero, and a huge pixel drowns its neighbours. The transforms note the peaks as they go, and the
searches here end at the first few pixels of ordinary data.
"""

import collections
import itertools

import numpy as np

from kernels_cpu.convolution.passes import Axis, Pass, reach
from kernels_cpu.convolution.winograd_tiling import Tiling, tile_corner
from kernels_cpu.runtime.kernel import Array, Floats, Offsets, helper, kernel, routine, share
from kernels_cpu.runtime.simd import (
    LANES,
    keep_loops_rolled,
    lane_max,
    load,
    max_magnitude,
    peek,
    splat,
)

# How far a peak may exceed the greatest value in a window. Errors are about 5e-7 of the peak.
RANGE = 64
# The same for the weight gradient's terms, which are products of two pixels, and how many of that
# size a tap needs. With fewer, channels that are zero at those few pixels would show the leak.
TERM_RANGE, TERMS = 256, 32
_LARGEST = 2.0**100  # beyond it, a transform might overflow where the result does not


def _readers(down: Axis, across: Axis) -> dict[tuple[int, int], int]:
    """For each pixel that a tile reads, a bit for each output whose window holds it."""
    readers: dict[tuple[int, int], int] = collections.defaultdict(int)
    for i, j, y, x in itertools.product(range(4), range(4), down.shifts, across.shifts):
        readers[i * down.stride + y, j * across.stride + x] |= 1 << 4 * i + j
    return readers


def probes_for(job: Pass) -> Array:
    """[phase, pixel]: its row, column and readers. A few that cover every window come first."""
    phases = [_readers(*axes) for axes in itertools.product(job.down, job.across)]
    table = np.zeros((len(phases), max(map(len, phases)), 3), np.int64)
    for rows, readers in zip(table, phases, strict=True):
        order, uncovered = sorted(readers, key=lambda pixel: -readers[pixel].bit_count()), 0xFFFF
        for row in rows[: len(order)]:
            gains = [(readers[pixel] & uncovered).bit_count() for pixel in order]
            pixel = order.pop(gains.index(max(gains)))
            row[:] = *pixel, readers[pixel]
            uncovered &= ~readers[pixel]
    return table.ravel()


@helper
def _pixel_peak(images: Floats, pixel: int, channels: int, enough: float) -> float:
    """The greatest magnitude among a pixel's channels, or the first that is enough."""
    peak = splat(images, 0)
    for c in range(0, channels, LANES):
        peak = max_magnitude(peak, (load(images, pixel * channels + c, channels - c),))
        if lane_max(peak) >= enough:
            break
    return np.float64(lane_max(peak))


@helper
def _inside(t: Tiling, top: int, left: int) -> int:
    """A bit for each output of a tile that is in the image, given where its first one lands."""
    if top + 3 * t.step_y < t.out_height and left + 3 * t.step_x < t.out_width:
        return 0xFFFF
    rows = columns = 0
    for i in range(4):
        rows |= 0xF << 4 * i if top + i * t.step_y < t.out_height else 0
        columns |= 0x1111 << i if left + i * t.step_x < t.out_width else 0
    return rows & columns


@routine
def find_leaks(
    source: Floats,
    probes: Offsets,
    t: Tiling,
    first: int,
    count: int,
    peaks: Floats,
    leaks: Offsets,
) -> None:
    """leaks[phase, tile] gets a bit for each output, row by row, that the peak would leak into."""
    keep_loops_rolled()
    phases = len(leaks) // t.total
    size = len(probes) // phases
    for phase in range(phases):
        down, across = divmod(phase, t.phases_across)
        has_taps = peek(probes, phase * size + 2) != 0
        for tile in range(first, first + count):
            sample, z, top, left = tile_corner(t, tile)
            peak, doubtful = np.float64(peek(peaks, tile)), 0
            if peak != 0 and has_taps:
                doubtful = _inside(t, top * t.step_y + down, left * t.step_x + across)
            front, enough = z * t.stride_z + t.front, peak / RANGE
            for z in range(max(front, 0), min(front + t.layers, t.depth)):
                i = phase * size
                while doubtful and i < (phase + 1) * size and peak < _LARGEST:
                    y = top * t.stride_y + peek(probes, i)
                    x = left * t.stride_x + peek(probes, i + 1)
                    if doubtful & peek(probes, i + 2) and 0 <= y < t.height and 0 <= x < t.width:
                        pixel = ((sample * t.depth + z) * t.height + y) * t.width + x
                        if _pixel_peak(source, pixel, t.channels, enough) >= enough:
                            doubtful &= ~peek(probes, i + 2)
                    i += 3
            leaks[phase * t.total + tile] = doubtful


def output_masks(leaks: Array, job: Pass, t: Tiling) -> list[Array]:
    """The same leaks, as a flat mask of each phase's output pixels."""
    bits = np.unpackbits(leaks.astype("<u2").view(np.uint8), bitorder="little")
    tiles = bits.reshape(-1, job.samples, t.down, t.across, t.out_depth, 4, 4)
    phases = tiles.transpose(0, 1, 4, 2, 5, 3, 6).reshape(len(tiles), -1, 4 * t.down, 4 * t.across)
    return [
        phase[:, : down.outputs, : across.outputs].astype(np.int32).ravel()
        for phase, (down, across) in zip(
            phases, itertools.product(job.down, job.across), strict=True
        )
    ]


def quotas_for(job: Pass) -> Array:
    """For each tap: its three shifts, and how many large terms it needs. One sample has as many."""
    (deep,), (down,), (across,) = job.deep, job.down, job.across
    quota = min(max(deep.outputs * down.outputs * across.outputs // 6, 2), TERMS)
    shifts = itertools.product(deep.shifts, down.shifts, across.shifts)
    # A layer that reads only padding has slots of zeros, into which nothing leaks.
    rows = [(z, y, x, quota if reach(deep, z, job.depth) else 0) for z, y, x in shifts]
    return np.array(rows, np.int64).ravel()


@helper
def _term_peak(peaks: Floats, t: Tiling, tile: int) -> float:
    """A bound on the products in a tile, or infinity if they or their factors might overflow."""
    pixel, gradient = np.float64(peek(peaks, tile)), 0.0
    for i in range(t.total + tile, len(peaks), t.total):
        gradient = max(gradient, peek(peaks, i)) if peek(peaks, i) < _LARGEST else np.inf
    return pixel * gradient if pixel < _LARGEST and pixel * gradient < _LARGEST else np.inf


@kernel
def find_leaking_taps(
    part: int,
    parts: int,
    source: Floats,
    dout: Floats,
    quotas: Offsets,
    t: Tiling,
    peaks: Floats,
    leaks: Offsets,
) -> None:
    """leaks[tap] is not 0 if the weight gradient's sum there has too few terms near the peak.

    All tiles add to the same sums, so the peak is the greatest of theirs. A term's size is the
    product of two pixels' peaks.
    """
    keep_loops_rolled()
    enough = 0.0
    for tile in range(t.total):
        enough = max(enough, _term_peak(peaks, t, tile) / TERM_RANGE)
    first, last = share(len(leaks), part, parts)
    for tap in range(first, last):
        lacking, tile = peek(quotas, 4 * tap + 3) if enough > 0 else 0, 0
        while lacking > 0 and tile < t.total and enough < np.inf:
            for i in range(16 if _term_peak(peaks, t, tile) >= enough else 0):
                sample, front, top, left = tile_corner(t, tile)
                top, left = top + i // 4, left + i % 4
                z = front * t.stride_z + peek(quotas, 4 * tap)
                y = top * t.stride_y + peek(quotas, 4 * tap + 1)
                x = left * t.stride_x + peek(quotas, 4 * tap + 2)
                if (
                    top < t.out_height
                    and left < t.out_width
                    and 0 <= z < t.depth
                    and 0 <= y < t.height
                    and 0 <= x < t.width
                ):
                    image = sample * t.out_depth + front
                    output = (image * t.out_height + top) * t.out_width + left
                    wanted = enough / _pixel_peak(dout, output, t.columns, np.inf)
                    pixel = ((sample * t.depth + z) * t.height + y) * t.width + x
                    lacking -= _pixel_peak(source, pixel, t.channels, wanted) >= wanted
            tile += 1
        leaks[tap] = max(lacking, 0)
