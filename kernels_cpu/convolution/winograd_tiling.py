"""The sizes that Winograd's kernels share. `winograd_kernels` has the terms."""

from typing import NamedTuple

import numpy as np

from kernels_cpu.convolution.passes import locate_slice
from kernels_cpu.runtime.kernel import helper


class Tiling(NamedTuple):
    """Sizes count elements. A *plane* holds one point of a block, padded to stagger cache sets."""

    depth: int
    out_depth: int
    stride_z: int
    front: int  # the first source slice that output slice 0 reads
    layers: int  # depth taps
    slice_taps: int  # the taps in each
    stack_slots: int
    height: int
    width: int
    channels: int
    stride_y: int
    stride_x: int
    out_height: int
    out_width: int
    columns: int
    step_y: int
    step_x: int
    phases_across: int
    depth_stride: int  # of the weight
    column_stride: int
    down: int  # tiles
    across: int
    total: int
    block: int
    slots: int  # at most, for a block
    chunk: int
    panel_width: int
    task_columns: int
    keeps_filters: int
    source_fetch: int  # what to prefetch before each product, so that it arrives meanwhile
    out_fetch: int
    input_plane: int
    output_plane: int
    filter_plane: int


@helper
def stack_corner(t: Tiling, stack: int) -> tuple[int, int, int]:
    """The sample, row and column of a stack's first output."""
    line, across = divmod(np.uint64(stack), np.uint64(t.across))  # unsigned is faster
    sample, down = divmod(line, np.uint64(t.down))
    return np.int64(sample), np.int64(down) * 4, np.int64(across) * 4  # type: ignore[return-value]


@helper
def tile_corner(t: Tiling, tile: int) -> tuple[int, int, int, int]:
    """The sample, slice, row and column of a tile's first output."""
    stack, z = locate_slice(tile, t.out_depth)
    sample, top, left = stack_corner(t, stack)
    return sample, z, top, left


@helper
def first_slot(t: Tiling, tile: int) -> int:
    stack, z = locate_slice(tile, t.out_depth)
    return stack * t.stack_slots + z * t.stride_z
