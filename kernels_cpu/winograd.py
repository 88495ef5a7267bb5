"""When Winograd's algorithm pays, and launching it. Its kernels are in `winograd_kernels`."""

import functools
import os
from typing import NamedTuple

import numpy as np

from kernels_cpu import winograd_kernels as kernels
from kernels_cpu.convolution_plan import Geometry, Plan, Sweep
from kernels_cpu.microkernel import Epilogue, whole_tiles
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.simd import LANES
from kernels_cpu.winograd_kernels import HALF, POINTS, Tiling

IS_ENABLED = os.environ.get("IMPERATIVE_WINOGRAD") != "0"

# With fewer channels, the transforms cost more than they save. With fewer tiles, or with larger
# weights, moving the transformed weights does, as they are four times the size.
LEAST_CHANNELS, LEAST_TILES = 16, 64
_MOST_WEIGHTS_PER_TAP = 256 * 256
_LEAST_SAVING = 2.2  # in multiplications, once tiles that hang over the edge are paid for
_BLOCK = 24


def pays(geometry: Geometry, dtype: np.dtype[np.generic]) -> bool:
    """float64 is for checking, and is always direct."""
    filters, channels, *taps = geometry.weight_shape
    images, _, height, width = geometry.out_shape
    tiles = images * -(-height // 4) * -(-width // 4)
    return (
        IS_ENABLED
        and dtype == np.float32
        and (*taps, *geometry.stride, *geometry.dilation) == (3, 3, 1, 1, 1, 1)
        and channels == geometry.x_shape[1]
        and min(channels, filters) >= LEAST_CHANNELS
        and channels * filters <= _MOST_WEIGHTS_PER_TAP
        and tiles >= LEAST_TILES
        and 9 * images * height * width >= _LEAST_SAVING * POINTS * tiles
    )


class _Layout(NamedTuple):
    tiling: Tiling
    by_tile: Array
    by_channel: Array
    scratch: int


@functools.lru_cache(maxsize=512)
def _layout(s: Sweep) -> _Layout:
    down, across = -(-s.lines_per_image // 4), -(-s.line_length // 4)
    channels = -(-s.channels // LANES) * LANES
    # Each block reads all of the weights or their sums, so large ones need large blocks.
    block = _BLOCK if s.channels * s.group_columns <= 64 * 64 else 2 * _BLOCK
    planes = block * channels, block * s.panel_width, whole_tiles(s.channels) * s.panel_width
    count = s.lines // s.lines_per_image * down * across
    tiling = Tiling._make([down, across, count, block, channels, *[size + 16 for size in planes]])
    scratch = HALF + POINTS * (tiling.input_plane + tiling.output_plane)
    return _Layout(tiling, np.arange(block) * channels, np.arange(s.channels), scratch)


def transformed(panels: Array, plan: Plan, flip: bool) -> Array:
    """Packed filters, in the transformed domain."""
    out = pool.empty((4 * panels.size,), panels.dtype)
    parts, size = threads.parts_for(out.size), plan.sweep.channels * plan.sweep.panel_width
    kernels.winograd_filters(parts, panels, out, pool.scratch(parts, HALF, out.dtype), size, flip)
    return out


def convolve(
    source: Array, filters: Array, bias: Array, out: Array, plan: Plan, epilogue: Epilogue
) -> None:
    tiling, by_tile, by_channel, size = _layout(plan.sweep)
    arguments = by_tile, by_channel, plan.sweep, tiling, epilogue
    scratch = pool.scratch(plan.parts, size, out.dtype)
    kernels.winograd_convolve(plan.parts, source, filters, bias, out, *arguments, scratch)


def copies(plan: Plan) -> int:
    """How many partial results `correlate` writes."""
    return min(plan.parts, _layout(plan.sweep).tiling.total)


def correlate(source: Array, dout: Array, out: Array, plan: Plan, epilogue: Epilogue) -> None:
    tiling, by_tile, by_channel, size = _layout(plan.sweep)
    arguments = by_tile, by_channel, plan.sweep, tiling, epilogue
    scratch = pool.scratch(copies(plan), size + plan.panels * POINTS * tiling.sums_plane, out.dtype)
    kernels.winograd_correlate(copies(plan), source, dout, out, *arguments, scratch)
