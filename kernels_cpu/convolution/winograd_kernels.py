"""Convolution by Winograd's F(4x4, 3x3): 36 multiplications in place of 144.

A *tile* is 4x4 outputs, and a *patch* is 6x6 inputs that they read. A *piece* is the 3x3 taps that
lead from one patch to one phase's tile. In the transformed domain, a piece is up to 36 independent
matrix products, one for each *point*, which run on the microkernel. A *block* of tiles is
transformed, multiplied and transformed back at a time, a *chunk* of channels at a time, so that it
stays in cache.

In a volume, the tiles at one place in every slice are a *stack*, and are numbered in a row. Each
source slice that a stack reads has a *slot* for its transformed patches, which the tiles over it
share. A *layer* is a depth tap. Layers lengthen the products' sums, as more channels would.

`corners` has the row and column of each patch. `pieces` has PIECE entries for each phase and patch:
a bit for each point that counts, then the place of each tap in the filter, or -1. `winograd_leaks`
explains `peaks`, `probes` and `leaks`.
"""

from kernels_cpu.convolution.passes import locate_slice
from kernels_cpu.convolution.winograd_leaks import find_leaks
from kernels_cpu.convolution.winograd_products import Planes, Products, Streams, multiply_points
from kernels_cpu.convolution.winograd_tiling import Tiling, first_slot, stack_corner, tile_corner
from kernels_cpu.convolution.winograd_transforms import (
    gather_filter,
    gather_output,
    put,
    six,
    spread_filter,
    spread_input,
    spread_output,
    three,
)
from kernels_cpu.microkernel import (
    ADD,
    OVERWRITE,
    Epilogue,
    deliver,
    deliver_four,
    pack_panel,
    whole_tiles,
)
from kernels_cpu.runtime.kernel import (
    Floats,
    Offsets,
    helper,
    kernel,
    own,
    routine,
    share,
    subroutine,
)
from kernels_cpu.runtime.simd import (
    LANES,
    keep_loops_rolled,
    lane_max,
    load,
    max_magnitude,
    peek,
    prefetch,
    splat,
    store,
)
from kernels_cpu.runtime.stealing import claim
from kernels_cpu.runtime.streaming import LINE, fetch

POINTS, PIECE = 36, 10
HALF = POINTS * LANES  # room for a tile that is transformed one way and not yet the other
STAGE = 9 * (LANES + 1)  # rows of a panel, for filters on their way to being transformed
_ROW = 6 * LANES
_SLICES_AHEAD = 2


@helper
def staging_size(t: Tiling) -> int:
    """The start of a part's scratch, which the transforms use in turn."""
    return HALF + max(STAGE * t.panel_width, t.slots * LANES)


@helper
def _patch_size(t: Tiling) -> int:
    return -(-t.channels // t.chunk) * POINTS * t.input_plane


@helper
def _depth(t: Tiling, k: int) -> int:
    """The terms in each sum of the chunk from channel `k`."""
    return min(t.chunk, t.channels - k) * t.layers


@helper
def _count(position: int, size: int, lanes: int) -> int:
    """How many lanes to load: none from outside the image, which makes it zero there."""
    return lanes if 0 <= position < size else 0


@subroutine
def _fetch_rows(images: Floats, start: int, step: int, rows: int, length: int) -> None:
    """The hardware cannot follow a stack from slice to slice."""
    keep_loops_rolled()
    for row in range(rows):
        fetch(images, start + row * step, length + LINE - 1)


@routine
def _spread_patches(
    source: Floats,
    corners: Offsets,
    t: Tiling,
    first: int,
    count: int,
    half: Floats,
    out: Floats,
    by_tile: Offsets,
    peaks: Floats,
) -> None:
    """out[patch][chunk][point][slot, channel], where in a plane each tile starts, and its peak."""
    keep_loops_rolled()
    gap, down, origin = t.stride_y, t.stride_y * t.width * t.channels, first_slot(t, first)
    for i in range(first_slot(t, first + count - 1) + t.layers - origin):
        stack, z = locate_slice(origin + i, t.stack_slots)
        sample, top, left = stack_corner(t, stack)
        image, peak = sample * t.depth + z + t.front, splat(half, 0)
        height = t.height if 0 <= z + t.front < t.depth else 0
        if t.depth > 1:
            y, x = top * gap + peek(corners, 0), left * t.stride_x + peek(corners, 1)
            ahead = (((image + _SLICES_AHEAD) * t.height + y) * t.width + x) * t.channels
            _fetch_rows(source, ahead, t.width * t.channels, 6 * gap, 6 * t.stride_x * t.channels)
        for patch in range(len(corners) // 2):
            y = top * gap + peek(corners, 2 * patch)
            x = left * t.stride_x + peek(corners, 2 * patch + 1)
            target = patch * _patch_size(t) + i * t.chunk
            for c in range(0, t.channels, LANES):
                start = ((image * t.height + y) * t.width + x) * t.channels + c
                lanes = t.channels - c
                for j in range(6):
                    if 0 <= x + j * t.stride_x < t.width:
                        column = (
                            load(source, start, _count(y, height, lanes)),
                            load(source, start + down, _count(y + gap, height, lanes)),
                            load(source, start + 2 * down, _count(y + 2 * gap, height, lanes)),
                            load(source, start + 3 * down, _count(y + 3 * gap, height, lanes)),
                            load(source, start + 4 * down, _count(y + 4 * gap, height, lanes)),
                            load(source, start + 5 * down, _count(y + 5 * gap, height, lanes)),
                        )
                        peak = max_magnitude(peak, column)
                        put(half, j * LANES, _ROW, spread_input(column))
                    else:
                        zero = splat(half, 0)
                        put(half, j * LANES, _ROW, (zero, zero, zero, zero, zero, zero))
                    start += t.stride_x * t.channels
                for j in range(6):
                    row = spread_input(six(half, j * _ROW, LANES))
                    put(out, target + 6 * j * t.input_plane, t.input_plane, row)
                target += LANES
                if (c + LANES) % t.chunk == 0:
                    target += POINTS * t.input_plane - t.chunk
        store(half, HALF + i * LANES, LANES, peak)
    for i in range(count):
        slot, peak = first_slot(t, first + i) - origin, splat(half, 0)
        for j in range(slot, slot + t.layers):
            peak = max_magnitude(peak, (load(half, HALF + j * LANES, LANES),))
        by_tile[i], peaks[first + i] = slot * t.chunk, lane_max(peak)
    for i in range(count, whole_tiles(count)):
        by_tile[i] = 0


@helper
def _reached(array: Floats, t: Tiling, tile: int) -> int:
    """About how far into an array of images the tiles before this one reach."""
    return int((tile + t.across) / t.total * len(array))


@routine
def _spread_filters(
    weight: Floats, piece: Offsets, t: Tiling, k: int, left: int, scratch: Floats, out: Floats
) -> None:
    """out[point][channel, layer, column], for the chunk from `k` and the panel from `left`."""
    keep_loops_rolled()
    half, stage, width = scratch, scratch[HALF:], t.panel_width
    depth, columns = min(t.chunk, t.channels - k), min(width, t.columns - left)
    size = STAGE // 9 * width
    for turn in range(t.layers * -(-depth // LANES)):
        top, layer = locate_slice(turn, t.layers)
        top *= LANES
        rows = min(LANES, depth - top)
        corner = layer * t.slice_taps * t.channels * t.columns
        corner += (k + top) * t.depth_stride + left * t.column_stride
        for n in range(9):
            tap = peek(piece, 1 + n)
            pack_panel(
                weight, tap * t.channels * t.columns + corner, t.depth_stride, t.column_stride,
                rows, 0 if tap < 0 else columns, stage[n * size :], width,
            )  # fmt: skip
        for i in range(0, rows * width, LANES):
            channel, column = divmod(i, width)
            ahead = corner + LANES * t.depth_stride + column * t.column_stride
            ahead += channel * max(t.depth_stride, t.column_stride)
            target = ((top + channel) * t.layers + layer) * width + column
            for n in range(9):
                prefetch(weight, peek(piece, 1 + n) * t.channels * t.columns + ahead)
            for j in range(3):
                put(half, j * LANES, _ROW, spread_filter(three(stage, j * size + i, 3 * size)))
            for j in range(6):
                if peek(piece, 0) >> 6 * j & 63:
                    row = spread_filter(three(half, j * _ROW, LANES))
                    put(out, 6 * j * t.filter_plane + target, t.filter_plane, row)


@routine
def _gather_tiles(
    planes: Floats,
    t: Tiling,
    first: int,
    count: int,
    phase: int,
    left: int,
    half: Floats,
    out: Floats,
    bias: Floats,
    epilogue: Epilogue,
    leaks: Offsets,
) -> None:
    """From planes[point][tile, column] to the output, for the panel from column `left`.

    Outputs that are in `leaks[tile]` are left as they were.
    """
    keep_loops_rolled()
    down, across = t.step_y * t.out_width * t.columns, t.step_x * t.columns
    for i in range(count):
        sample, z, top, x = tile_corner(t, first + i)
        top, x = top * t.step_y + phase // t.phases_across, x * t.step_x + phase % t.phases_across
        corner = (((sample * t.out_depth + z) * t.out_height + top) * t.out_width + x) * t.columns
        if t.out_depth > 1 and left == 0:
            ahead = corner + _SLICES_AHEAD * t.out_height * t.out_width * t.columns
            _fetch_rows(out, ahead, down, 4, 4 * across)
        for c in range(left, min(left + t.panel_width, t.columns), LANES):
            for j in range(6):
                start = j * t.output_plane + i * t.panel_width + c - left
                put(half, j * LANES, _ROW, gather_output(six(planes, start, 6 * t.output_plane)))
            for j in range(4):
                target = corner + j * down + c
                room = t.out_width - x if top + j * t.step_y < t.out_height else 0
                row = gather_output(six(half, j * _ROW, LANES))
                skipped = peek(leaks, first + i) >> 4 * j
                if room > 3 * t.step_x and skipped == 0:
                    places = target, target + across, target + 2 * across, target + 3 * across
                    deliver_four(row, out, places, t.columns - c, bias, c, epilogue)
                    continue
                for value in row:
                    if room > 0 and skipped & 1 == 0:
                        deliver(value, out, target, t.columns - c, bias, c, epilogue)
                    target, room, skipped = target + across, room - t.step_x, skipped >> 1


@kernel
def winograd_convolve(
    part: int,
    parts: int,
    source: Floats,
    weight: Floats,
    bias: Floats,
    out: Floats,
    corners: Offsets,
    pieces: Offsets,
    by_channel: Offsets,
    t: Tiling,
    probes: Offsets,
    peaks: Floats,
    leaks: Offsets,
    epilogue: Epilogue,
    scratch: Floats,
    tables: Offsets,
    kept: Floats,
    is_ready: bool,
    queue: Offsets,
) -> None:
    """The forward pass or the input gradient. `by_channel` steps through an input plane.

    A task is some columns of a block. Transformed filters go to `kept`, or if that is empty to the
    part's scratch. With `is_ready`, an earlier call has left them there. Each output is summed in
    one order, whatever the number of parts. Parts that share a block write the same `peaks` and
    `leaks` for it.
    """
    keep_loops_rolled()
    scratch, patches, width = own(scratch, part, parts), len(corners) // 2, t.panel_width
    outputs, by_tile = scratch[staging_size(t) :], own(tables, part, parts)
    inputs = outputs[POINTS * t.output_plane :]
    streamed = t.filter_plane if len(kept) else 0  # cached filters come from afar
    home = kept if len(kept) else inputs[patches * _patch_size(t) :]
    groups, spread, coming, going = -(-t.columns // t.task_columns), -1, 0, 0
    homes = len(pieces) // PIECE * -(-t.channels // t.chunk) * t.keeps_filters  # of one panel
    while True:
        task = claim(queue, -(-t.total // t.block) * groups, part, parts)
        if task < 0:
            return
        first, first_column = task // groups * t.block, task % groups * t.task_columns
        count = min(t.block, t.total - first)
        if first != spread:
            _spread_patches(source, corners, t, first, count, scratch, inputs, by_tile, peaks)
            find_leaks(source, probes, t, first, count, peaks, leaks)
            coming, going, spread = (
                _reached(source, t, first + count),
                _reached(out, t, first),
                first,
            )
        for left in range(first_column, min(first_column + t.task_columns, t.columns), width):
            place = left // width * homes * POINTS * t.filter_plane
            for phase in range(len(pieces) // (PIECE * patches)):
                started, plane = 0, 0
                for patch in range(patches):
                    piece = pieces[(phase * patches + patch) * PIECE :]
                    for k in range(0, t.channels, t.chunk):
                        filters, steps = home[place:], by_channel[: _depth(t, k)]
                        if not is_ready:
                            _spread_filters(weight, piece, t, k, left, scratch, filters)
                        products = Products(
                            Planes(inputs[plane * t.input_plane :], t.input_plane),
                            by_tile[: whole_tiles(count)], steps, Planes(filters, t.filter_plane),
                            Planes(outputs, t.output_plane), piece[0], started,
                            Planes(filters, streamed),
                        )  # fmt: skip
                        streams = Streams(source, coming, out, going)
                        coming, going = multiply_points(products, t, streams)
                        started, plane = started | piece[0], plane + POINTS
                        place += t.keeps_filters * POINTS * t.filter_plane
                for point in range(POINTS):
                    for i in range(0, 0 if started >> point & 1 else count * width, LANES):
                        store(outputs, point * t.output_plane + i, LANES, splat(outputs, 0))
                _gather_tiles(
                    outputs, t, first, count, phase, left, scratch, out, bias, epilogue,
                    leaks[phase * t.total :],
                )  # fmt: skip
        is_ready = is_ready or (t.keeps_filters == 1 and groups == 1)


@routine
def _spread_gradients(
    dout: Floats,
    t: Tiling,
    first: int,
    count: int,
    left: int,
    half: Floats,
    planes: Floats,
    peaks: Floats,
) -> None:
    """planes[point][tile, column] and peaks[tile], for the panel that starts at column `left`."""
    keep_loops_rolled()
    columns, height, down = t.columns, t.out_height, t.out_width * t.columns
    for i in range(count):
        sample, z, y, x = tile_corner(t, first + i)
        image, peak = sample * t.out_depth + z, splat(half, 0)
        if t.out_depth > 1 and left == 0:
            ahead = ((image + _SLICES_AHEAD) * height + y) * down + x * columns
            _fetch_rows(dout, ahead, down, 4, 4 * columns)
        for c in range(left, left + t.panel_width, LANES):
            for j in range(4):
                lanes = _count(x + j, t.out_width, max(columns - c, 0))
                start = (image * height + y) * down + (x + j) * columns + c
                column = (
                    load(dout, start, lanes),
                    load(dout, start + down, _count(y + 1, height, lanes)),
                    load(dout, start + 2 * down, _count(y + 2, height, lanes)),
                    load(dout, start + 3 * down, _count(y + 3, height, lanes)),
                )
                peak = max_magnitude(peak, column)
                put(half, j * LANES, _ROW, spread_output(column))
            for j in range(6):
                start = 6 * j * t.output_plane + i * t.panel_width + c - left
                put(planes, start, t.output_plane, spread_output(six(half, j * _ROW, LANES)))
        peaks[first + i] = lane_max(peak)


@routine
def _gather_filters(
    sums: Floats,
    piece: Offsets,
    t: Tiling,
    k: int,
    left: int,
    half: Floats,
    out: Floats,
    epilogue: Epilogue,
) -> None:
    """The inverse of `_spread_filters`. Points that do not count reach only absent taps."""
    keep_loops_rolled()
    for row in range(_depth(t, k)):
        channel, layer = locate_slice(row, t.layers)
        channel += layer * t.slice_taps * t.channels + k
        for c in range(left, min(left + t.panel_width, t.columns), LANES):
            start = row * t.panel_width + c - left
            for j in range(6):
                column = six(sums, start + j * t.filter_plane, 6 * t.filter_plane)
                put(half, j * LANES, _ROW, gather_filter(column))
            n = 1
            for j in range(3):
                for value in gather_filter(six(half, j * _ROW, LANES)):
                    if peek(piece, n) >= 0:
                        target = (peek(piece, n) * t.channels + channel) * t.columns + c
                        prefetch(out, target + 2 * t.columns)
                        deliver(value, out, target, t.columns - c, out, 0, epilogue)
                    n += 1


@kernel
def winograd_correlate(
    part: int,
    parts: int,
    source: Floats,
    dout: Floats,
    out: Floats,
    corners: Offsets,
    pieces: Offsets,
    by_channel: Offsets,
    t: Tiling,
    peaks: Floats,
    scratch: Floats,
    tables: Offsets,
    copies: int,
    queue: Offsets,
) -> None:
    """The weight gradient. A task is some columns of one copy, which has at least one tile.

    `peaks` gets a row for the source, and then one for each panel of `dout`.
    """
    scratch, width = own(scratch, part, parts), t.panel_width
    gradients, by_tile = scratch[staging_size(t) :], own(tables, part, parts)
    groups = -(-t.columns // t.task_columns)
    sums = gradients[POINTS * t.output_plane :]
    inputs = sums[POINTS * t.filter_plane :]
    while True:
        task = claim(queue, copies * groups, part, parts)
        if task < 0:
            return
        copy, first_column = own(out, task // groups, copies), task % groups * t.task_columns
        first_tile, last_tile = share(t.total, task // groups, copies)
        for first in range(first_tile, last_tile, t.block):
            count = min(t.block, last_tile - first)
            how = Epilogue(False, 0, False, ADD if first > first_tile else OVERWRITE)
            _spread_patches(source, corners, t, first, count, scratch, inputs, by_tile, peaks)
            coming, going = _reached(source, t, first + count), _reached(dout, t, first + count)
            for left in range(first_column, min(first_column + t.task_columns, t.columns), width):
                panel_peaks = peaks[(1 + left // width) * t.total :]
                _spread_gradients(dout, t, first, count, left, scratch, gradients, panel_peaks)
                plane = 0
                for patch in range(len(corners) // 2):
                    piece = pieces[patch * PIECE :]
                    for k in range(0, t.channels, t.chunk):
                        patches = Planes(inputs[plane * t.input_plane :], t.input_plane)
                        products = Products(
                            patches, by_channel[: whole_tiles(_depth(t, k))],
                            by_tile[:count], Planes(gradients, t.output_plane),
                            Planes(sums, t.filter_plane), piece[0], 0, patches,
                        )  # fmt: skip
                        streams = Streams(source, coming, dout, going)
                        coming, going = multiply_points(products, t, streams)
                        _gather_filters(sums, piece, t, k, left, scratch, copy, how)
                        plane += POINTS
