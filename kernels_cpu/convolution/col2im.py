"""The input gradient by GEMM and col2im, for few input channels, as at the end of a decoder.

A panel with a column for each channel would be mostly empty. This has a column for each tap and
channel, so each source pixel gives a *patch* as large as the filter, which is added to the result.
That also suits a large stride, whose phases would each be a launch of their own.
"""

import math
from typing import NamedTuple

import numpy as np

from kernels_cpu.convolution.passes import Cache, Pass
from kernels_cpu.layout import CHANNELS_LAST
from kernels_cpu.microkernel import (
    DEPTH,
    OVERWRITE,
    Epilogue,
    Product,
    deliver,
    multiply,
    pack_panel,
    panel_width,
    whole_tiles,
)
from kernels_cpu.runtime import pool
from kernels_cpu.runtime.kernel import Array, Floats, Offsets, kernel, own, routine
from kernels_cpu.runtime.simd import LANES, first_lanes, keep_loops_rolled, load, store, where
from kernels_cpu.runtime.stealing import claim, new_queue

BAND_SIZE = 32_768  # elements of the result that are built up at a time
_MANY_PHASES = 16
_ADDING_COST = 8  # of a vector of a patch, in vector multiplications


class _Sizes(NamedTuple):
    images: int
    filters: int
    height: int
    width: int
    channels: int  # from here on, of the result
    out_height: int
    out_width: int
    taps_down: int
    taps_across: int
    stride_y: int
    stride_x: int
    top: int
    left: int
    band: int  # rows
    panel_width: int
    band_pitch: int  # its rows have margins, for the patches that hang over the edges
    pitch: int  # of the patches: whole panels, which the microkernel writes fastest


@routine
def _add_patches(patches: Floats, s: _Sizes, top: int, rows: int, band: Floats) -> None:
    """One line's patches, which start at row `top` of the band.

    A load that overlaps a recent store has to wait, so neighbours are not taken in turn.
    """
    keep_loops_rolled()
    span, step = s.taps_across * s.channels, s.stride_x * s.channels
    gap = LANES // step + 1
    for y in range(max(-top, 0), min(s.taps_down, rows - top)):
        for i in range(0, span, LANES):
            used, row = first_lanes(span - i), (top + y) * s.band_pitch + i
            for first in range(gap):
                for x in range(first, s.width, gap):
                    terms = where(used, load(patches, x * s.pitch + y * span + i, LANES), 0)
                    store(band, row + x * step, LANES, load(band, row + x * step, LANES) + terms)


@kernel
def _gemm_col2im(
    part: int,
    parts: int,
    source: Floats,
    weight: Floats,
    bias: Floats,
    out: Floats,
    pixels: Offsets,
    steps: Offsets,
    targets: Offsets,
    s: _Sizes,
    epilogue: Epilogue,
    scratch: Floats,
    queue: Offsets,
) -> None:
    """A task is a band of one image's rows. The tables index one line's pixels and patches."""
    columns, width = s.taps_down * s.taps_across * s.channels, s.panel_width
    panels, row_size = own(scratch, part, parts), s.out_width * s.channels
    sums = panels[s.pitch * s.filters :]
    patches = sums[(s.width + 5) * width :]
    biases = patches[s.width * s.pitch :]
    band = biases[row_size + LANES :]
    for i in range(row_size if epilogue.add_bias else 0):
        biases[i] = bias[i] if i < s.channels else biases[i - s.channels]
    for left in range(0, columns, width):
        panel, count = panels[left * s.filters :], min(width, columns - left)
        pack_panel(weight, left * s.filters, 1, s.filters, s.filters, count, panel, width)
    bands, line_size = -(-s.out_height // s.band), s.width * s.filters
    while True:
        task = claim(queue, s.images * bands, part, parts)
        if task < 0:
            return
        image, top = task // bands, task % bands * s.band
        rows = min(s.band, s.out_height - top)
        band[: rows * s.band_pitch] = 0
        highest = max((top + s.top - s.taps_down) // s.stride_y + 1, 0)
        for y in range(highest, min((top + rows + s.top - 1) // s.stride_y + 1, s.height)):
            line = source[(image * s.height + y) * line_size :]
            soon = line[line_size : 2 * line_size]
            for left in range(0, columns, width):
                for k in range(0, s.filters, DEPTH):
                    panel, stretch = panels[left * s.filters + k * width :], steps[k : k + DEPTH]
                    multiply(
                        Product(line, pixels, stretch, panel, width, sums, k > 0, soon),
                        k + DEPTH >= s.filters, patches[left:], targets, width,
                        bias, Epilogue(False, 0, False, OVERWRITE), line[:0],
                    )  # fmt: skip
            _add_patches(patches, s, y * s.stride_y - s.top - top, rows, band)
        for y in range(rows):
            start = (image * s.out_height + top + y) * row_size
            for i in range(0, row_size, LANES):
                value = load(band, y * s.band_pitch + s.left * s.channels + i, LANES)
                deliver(value, out, start + i, row_size - i, biases, i, epilogue)


def col2im_cost(job: Pass) -> float:
    filters, channels, down, across = job.weight
    if not job.is_backward or job.groups > 1 or job.is_dilated or job.zero_taps:
        return math.inf
    if channels >= 2 * LANES and job.phases <= _MANY_PHASES:
        return math.inf
    products = 1.15 * (filters + 4) * -(-down * across * channels // LANES)
    adding = _ADDING_COST * down * -(-across * channels // LANES)
    lines = job.source[0] * job.source[2]
    return lines * (whole_tiles(job.source[3]) * products + job.source[3] * adding)


class Col2im:
    order = CHANNELS_LAST

    def __init__(self, job: Pass, forward: Pass) -> None:
        (images, filters, _, width), (_, channels, height, out_width) = job.source, job.out
        (down,), (across,), parts = forward.down, forward.across, job.parts
        columns = math.prod(job.weight[1:])
        band = max(BAND_SIZE // (out_width * channels), 4 * len(down.taps))
        band = min(band, -(-height // -(-parts // images)))
        panel = panel_width(columns)
        pitch = -(-columns // panel) * panel
        top, left = -down.shifts[0], -across.shifts[0]
        reach = max((width - 1) * across.stride + len(across.taps), left + out_width)
        band_pitch = reach * channels + LANES
        geometry = down.stride, across.stride, top, left, band, panel, band_pitch, pitch
        self._sizes = _Sizes._make(job.source + job.out[1:] + job.weight[2:] + geometry)
        self._tables = np.arange(width) * filters, np.arange(filters), np.arange(width) * pitch
        products = (filters + width) * pitch + (width + 5) * panel
        self._parts, self._scratch = parts, products + (band + 1) * band_pitch

    def convolve(
        self, source: Array, weight: Array, bias: Array, out: Array, how: Epilogue, cache: Cache
    ) -> None:
        scratch = pool.scratch(self._parts, self._scratch, out.dtype)
        arguments = *self._tables, self._sizes, how, scratch, new_queue(self._parts)
        _gemm_col2im(self._parts, source, weight, bias, out, *arguments)
