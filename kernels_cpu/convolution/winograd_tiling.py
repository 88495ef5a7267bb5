"""The sizes that Winograd's kernels share. `winograd_kernels` has the terms."""

from typing import NamedTuple

import numpy as np

from kernels_cpu.runtime.kernel import helper


class Tiling(NamedTuple):
    """Sizes count elements. A *plane* holds one point of a block, padded to stagger cache sets."""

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
def tile_corner(t: Tiling, tile: int) -> tuple[int, int, int]:
    """The image, row and column of a tile's first output."""
    line, across = divmod(np.uint64(tile), np.uint64(t.across))  # unsigned is faster
    image, down = divmod(line, np.uint64(t.down))
    return np.int64(image), np.int64(down) * 4, np.int64(across) * 4  # type: ignore[return-value]
