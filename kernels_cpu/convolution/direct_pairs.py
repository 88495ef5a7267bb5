"""How the direct algorithm rounds its operands to pairs of bfloat16, as it copies them.

A pair is two terms of one sum. In the forward pass and the input gradient they are neighbouring
channels. The weight gradient sums over pixels, so it pairs each pixel with its *twin*, which is at
the same place in the other half of the batch, or of the image.
"""

from kernels_cpu.convolution.direct_plan import Sweep
from kernels_cpu.pairing import pack_pairs
from kernels_cpu.runtime.kernel import Floats, Pairs, helper, routine
from kernels_cpu.runtime.pairs import paired, paired_neighbours
from kernels_cpu.runtime.simd import LANES, keep_loops_rolled, load, prefetch, splat, store
from kernels_cpu.runtime.streaming import read

_ROWS_AHEAD = 8

Corners = tuple[int, int]  # where some pixels start, and their twins; negative if they are padding


@helper
def _pair_twins(
    source: Floats, corners: Corners, left: int, count: int, frame: Pairs, at: int
) -> None:
    first, second = corners
    for i in range(0, count, LANES):
        low = read(source, first + left + i, (count - i) * (first >= 0))
        high = read(source, second + left + i, (count - i) * (second >= 0))
        store(frame, at + i, LANES, paired(low, high))


@helper
def _pair_channels(source: Floats, start: int, count: int, frame: Pairs, at: int) -> None:
    for i in range(0, count, 2 * LANES):
        first = read(source, start + i, count - i)
        second = read(source, start + i + LANES, max(count - i - LANES, 0))
        store(frame, at + i // 2, LANES, paired_neighbours(first, second))


@routine
def round_pixels(
    source: Floats, s: Sweep, corners: Corners, pixels: int, frame: Pairs, at: int
) -> None:
    """Part of a row. It stores whole vectors, so it overwrites up to LANES elements after that."""
    keep_loops_rolled()
    run, groups = s.channels if s.twin_pixels else s.group_channels, s.groups
    if s.pixel_gap == 1 and s.pitch * (1 if s.twin_pixels else 2) == s.channels and pixels:
        run, groups, pixels = pixels * s.channels, 1, 1  # they are one run
    elif s.channels < LANES and groups == 1 and not s.twin_pixels:  # as in a colour image
        for x in range(pixels):
            pixel = read(source, corners[0] + x * run, run)
            store(frame, at + x * s.pitch, LANES, paired_neighbours(pixel, pixel))
        return
    for x in range(0, pixels, s.pixel_gap):
        left, target = x * s.channels, at + x * s.pitch
        if s.twin_pixels:
            _pair_twins(source, corners, left, run, frame, target)
            continue
        for group in range(groups):
            start = corners[0] + left + group * run
            _pair_channels(source, start, run, frame, target + group * s.group_depth)


@routine
def round_outputs(
    dout: Floats, s: Sweep, first: int, count: int, column: int, columns: int, panel: Pairs
) -> None:
    """A panel of `count` twins. Pixels come in runs of `twin_pixels`, each before its twins'."""
    keep_loops_rolled()
    filters, width, (run, place) = s.out_pixel_stride, s.panel_width, divmod(first, s.twin_pixels)
    for row in range(count):
        at = (2 * run * s.twin_pixels + place) * filters + column
        twin = at + s.twin_pixels * filters
        for j in range(0, width, LANES):
            prefetch(dout, at + _ROWS_AHEAD * filters + j)
            prefetch(dout, twin + _ROWS_AHEAD * filters + j)
            used = max(columns - j, 0)
            low, high = load(dout, at + j, used), load(dout, twin + j, used * (twin < len(dout)))
            store(panel, row * width + j, LANES, paired(low, high))
        run, place = (run + 1, 0) if place + 1 == s.twin_pixels else (run, place + 1)


@helper
def round_filters(
    weight: Floats, start: int, down: int, across: int, rows: int, columns: int, panel: Pairs,
    width: int,
) -> None:  # fmt: skip
    """`pack_panel`, with two rows in each."""
    for j in range(columns // LANES * LANES, width, LANES):
        for i in range((rows + 1) // 2):
            store(panel, i * width + j, LANES, splat(panel, 0))
    pack_pairs(weight, start, down, across, rows, columns, panel, width, False)
