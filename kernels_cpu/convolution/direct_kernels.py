"""Convolution as an implicit GEMM. `direct_plan` explains the terms."""

from typing import NamedTuple

from kernels_cpu.convolution.direct_pairs import Corners, round_filters, round_outputs, round_pixels
from kernels_cpu.convolution.direct_plan import Sweep
from kernels_cpu.convolution.passes import locate_slice
from kernels_cpu.microkernel import DEPTH, ROWS, Epilogue, Product, multiply, pack_panel
from kernels_cpu.runtime.kernel import (
    Floats,
    Offsets,
    Packed,
    Positions,
    helper,
    inlined,
    kernel,
    own,
    routine,
    share,
)
from kernels_cpu.runtime.pairs import as_floats, as_packed, by_packing
from kernels_cpu.runtime.simd import LANES, keep_loops_rolled, peek, splat, store
from kernels_cpu.runtime.stealing import claim
from kernels_cpu.runtime.streaming import read


class _Band(NamedTuple):
    """Rows `first` to `last` of the outputs, and `length` pixels of each from column `left`."""

    first: int
    last: int
    left: int
    length: int


@helper
def _band(s: Sweep, line: int, stop: int) -> _Band:
    row, left = line // s.pieces, line % s.pieces * s.line_length
    return _Band(row, row + stop - line, left, min(s.line_length, s.row_length - left))


@helper
def _panel_count(s: Sweep) -> int:
    return s.groups * -(-s.group_columns // s.panel_width)


@helper
def _locate_panel(s: Sweep, panel: int) -> tuple[int, int, int]:
    """Where a panel's channels start in a pixel, its first column, and how many it has."""
    group, position = divmod(panel, _panel_count(s) // s.groups)
    left = position * s.panel_width
    columns = min(s.panel_width, s.group_columns - left)
    return group * s.group_depth, group * s.group_columns + left, columns


@helper
def _frame_row(s: Sweep, line: int) -> int:
    """The top row of a line's windows, counting through the frames of the whole batch."""
    return line // s.lines_per_image * s.frame_height + line % s.lines_per_image * s.stride_y


@helper
def _source_slice(s: Sweep, image: int, shift: int) -> tuple[int, int]:
    """The first row of the slice that a layer reads, and how many it has: none in the padding."""
    sample, z = locate_slice(image, s.slices)
    z = z * s.stride_z + shift
    return (sample * s.depth + z) * s.height, s.height if 0 <= z < s.depth else 0


@helper
def _copy_pixels(
    source: Floats, s: Sweep, corners: Corners, pixels: int, frame: Floats, start: int
) -> None:
    size = pixels * s.channels
    for i in range(0, size, LANES):
        store(frame, start + i, size - i, read(source, corners[0] + i, size - i))


@routine
def _fill_layer(source: Floats, s: Sweep, band: _Band, shift: int, frame: Packed) -> None:
    keep_loops_rolled()
    top, row_size = _frame_row(s, band.first), s.frame_width * s.pitch
    edge = s.left - band.left * s.stride_x
    left = min(max(edge, 0), s.frame_width)
    right = max(min(edge + s.width, s.frame_width), left)
    image, y = divmod(top, s.frame_height)
    y, (first_row, height) = y - s.top, _source_slice(s, image, shift)
    for row in range(_frame_row(s, band.last - 1) + s.window_height - top):
        if y + s.top == s.frame_height:
            image, y = image + 1, -s.top
            first_row, height = _source_slice(s, image, shift)
        corner = ((first_row + y) * s.width + left - edge) * s.channels
        has_twin = 0 <= y + s.twin_rows < height and corner + s.twin_offset < len(source)
        corners = corner if 0 <= y < height else -1, corner + s.twin_offset if has_twin else -1
        pixels = right - left if max(corners) >= 0 else 0
        start = row * row_size + left * s.pitch
        stop = start + pixels * s.pitch
        for i in range(row * row_size, start, LANES):
            store(frame, i, start - i, splat(frame, 0))
        if s.window_height >= s.stride_y or (y + s.top) % s.stride_y < s.window_height:
            by_packing(frame, _copy_pixels, round_pixels)(source, s, corners, pixels, frame, start)
        for i in range(stop, (row + 1) * row_size, LANES):
            store(frame, i, (row + 1) * row_size - i, splat(frame, 0))
        y += 1


@routine
def _prepare_band(source: Floats, s: Sweep, band: _Band, frame: Packed, windows: Offsets) -> None:
    """Fill the frame if there is one, and note where in it, or in `source`, each window starts."""
    keep_loops_rolled()
    if s.copies:
        for layer in range(s.layers):
            rows = frame[s.frame_size // s.layers * layer :]
            _fill_layer(source, s, band, s.front + layer * s.layer_gap, rows)
        origin = _frame_row(s, band.first) * s.frame_width
    else:
        origin = s.top * s.width + s.left - band.left * s.stride_x
    for line in range(band.first, band.last):
        corner = _frame_row(s, line) * s.frame_width - origin
        row = windows[(line - band.first) * band.length :]
        for x in range(band.length):
            row[x] = (corner + x * s.stride_x) * s.pitch


@routine
def _note_targets(s: Sweep, band: _Band, targets: Offsets) -> None:
    keep_loops_rolled()
    image, y = divmod(band.first, s.lines_per_image)
    sample, z = locate_slice(image, s.slices)
    for line in range(band.first, band.last):
        start = s.out_start + sample * s.out_sample_stride + z * s.out_image_stride
        start += y * s.out_line_stride
        y += 1
        if y == s.lines_per_image:
            y, (sample, z) = 0, (sample + 1, 0) if z + 1 == s.slices else (sample, z + 1)
        row = targets[(line - band.first) * band.length :]
        for x in range(band.length):
            row[x] = start + (band.left + x) * s.out_pixel_stride


@helper
def _has_any(mask: Positions, start: int, count: int) -> bool:
    while count > 0 and peek(mask, start + count - 1) == 0:
        count -= 1
    return count > 0


@routine
def _keep_chosen(
    mask: Positions, start: int, count: int, windows: Offsets, targets: Offsets
) -> int:
    """Move the chosen pixels to the front of both tables, and say how many they are."""
    keep_loops_rolled()
    kept = 0
    for i in range(count):
        windows[kept], targets[kept] = peek(windows, i), peek(targets, i)
        kept += peek(mask, start + i) != 0
    return kept


@inlined
def _in_next_band(images: Floats, s: Sweep, turn: tuple[int, int, int]) -> Floats:
    """What to prefetch. `turn` is the band's first line, and which of how many shares of it."""
    line, number, count = turn
    is_ahead = s.streams_weights == 0 and s.twin_pixels == 0
    size = len(images) // s.lines * s.band_lines // count * is_ahead
    start = int(line / s.lines * len(images)) + number * size
    return images[start : start + size]


@helper
def _copy_outputs(
    dout: Floats, s: Sweep, first: int, count: int, column: int, columns: int, panel: Floats
) -> None:
    filters = s.out_pixel_stride
    pack_panel(dout, first * filters + column, filters, 1, count, columns, panel, s.panel_width)


@kernel
def pack_weight(
    part: int,
    parts: int,
    panels: Packed,
    weight: Floats,
    taps: Offsets,
    s: Sweep,
    tap_stride: int,
    group_stride: int,
    depth_stride: int,
    column_stride: int,
) -> None:
    """Copy the filters into panels, in the order of the plan's steps."""
    first, last = share(_panel_count(s) * len(taps), part, parts)
    for task in range(first, last):
        _, column, columns = _locate_panel(s, task // len(taps))
        group, left = divmod(column, s.group_columns)
        corner = taps[task % len(taps)] * tap_stride + group * group_stride + left * column_stride
        rows = panels[task * s.group_depth * s.panel_width :]
        by_packing(panels, pack_panel, round_filters)(
            weight, corner, depth_stride, column_stride, s.group_channels, columns, rows,
            s.panel_width,
        )  # fmt: skip


@kernel
def convolve(
    part: int,
    parts: int,
    panels: Packed,
    source: Floats,
    bias: Floats,
    out: Floats,
    steps: Offsets,
    chosen: Positions,
    s: Sweep,
    epilogue: Epilogue,
    scratch: Floats,
    tables: Offsets,
    queue: Offsets,
) -> None:
    """out[pixel, column] = sum over k of window(pixel)[k] * panels[k, column].

    A task is one panel of a band. Each output is summed in one order, whatever the number of parts.
    Unless `chosen` is empty, only the pixels that are not 0 in it are computed.
    """
    scratch, tables = own(scratch, part, parts), own(tables, part, parts)
    frame, sums = as_packed(panels, scratch[: s.frame_size]), scratch[s.frame_size :]
    windows, targets = tables, tables[s.band_lines * s.line_length :]
    a = frame if s.copies else as_packed(panels, source)
    width, count, prepared, pixels = s.panel_width, _panel_count(s), -1, 0
    while True:
        task = claim(queue, -(-s.lines // s.band_lines) * count, part, parts)
        if task < 0:
            return
        first, panel = task // count * s.band_lines, task % count
        last = min(first + s.band_lines, s.lines)
        if first != prepared:
            band, prepared = _band(s, first, last), -1
            start, pixels = band.first * s.row_length + band.left, (last - first) * band.length
            if len(chosen) and not _has_any(chosen, start, pixels):
                continue
            _prepare_band(source, s, band, frame, windows)
            _note_targets(s, band, targets)
            if len(chosen):
                pixels = _keep_chosen(chosen, start, pixels, windows, targets)
            prepared = first
        rows, (channel, column, columns) = windows[:pixels], _locate_panel(s, panel)
        turn = last, panel, count
        coming = _in_next_band(source, s, turn)
        soon = as_packed(panels, _in_next_band(out, s, turn))
        for k in range(0, max(len(steps), 1), s.stretch):  # with no taps, the sums are zero
            stretch, weights = steps[k : k + s.stretch], panels[(panel * len(steps) + k) * width :]
            if s.streams_weights:
                soon = weights[len(stretch) * width :][: s.stretch * width]
            multiply(
                Product(a[channel:], rows, stretch, weights, width, sums, k > 0, soon),
                k + s.stretch >= len(steps), out[column:], targets, columns, bias[column:],
                epilogue, coming,
            )  # fmt: skip
            coming, soon = source[:0], panels[:0]


@kernel
def correlate(
    part: int,
    parts: int,
    scratch: Packed,
    source: Floats,
    dout: Floats,
    out: Floats,
    steps: Offsets,
    targets: Offsets,
    s: Sweep,
    epilogue: Epilogue,
    tables: Offsets,
    copies: int,
    queue: Offsets,
) -> None:
    """out[k, column] = sum over pixels of window(pixel)[k] * dout[pixel, column].

    This is `convolve` with its two tables swapped. `out` has `copies` partial results, each from
    its own lines, for the caller to add up. A task is some panels of one.
    """
    scratch, windows, width = own(scratch, part, parts), own(tables, part, parts), s.panel_width
    frame, packed = scratch[: s.frame_size], scratch[s.frame_size :]
    sums, panel_sums = (
        as_floats(packed[DEPTH * width :]),
        -(-len(steps) // ROWS) * ROWS * width,
    )
    a, filters = frame if s.copies else as_packed(frame, source), s.out_pixel_stride
    while True:
        task = claim(queue, copies * s.panel_parts, part, parts)
        if task < 0:
            return
        copy = own(out, task // s.panel_parts, copies)
        first_line, last_line = share(s.lines, task // s.panel_parts, copies)
        first_panel, last_panel = share(_panel_count(s), task % s.panel_parts, s.panel_parts)
        for first in range(first_line, last_line, s.band_lines):
            last = min(first + s.band_lines, last_line)
            band = _band(s, first, last)
            _prepare_band(source, s, band, frame, windows)
            start, pixels = band.first * s.row_length + band.left, (last - first) * band.length
            even_depth = -(-pixels // -(-pixels // DEPTH))
            for panel in range(first_panel, last_panel):
                channel, column, columns = _locate_panel(s, panel)
                turn = last, panel - first_panel, last_panel - first_panel
                coming, soon = _in_next_band(source, s, turn), _in_next_band(dout, s, turn)
                totals = sums[(panel - first_panel) * panel_sums :]
                for k in range(0, pixels, even_depth):
                    stretch = windows[k : min(k + even_depth, pixels)]
                    # The output's gradient is a panel already, if it has just one.
                    right = as_packed(frame, dout[(start + k) * filters + column :])
                    if s.twin_pixels or columns != width or filters != width:
                        right = packed
                        by_packing(frame, _copy_outputs, round_outputs)(
                            dout, s, start + k, len(stretch), column, columns, packed
                        )
                    resume = first > first_line or k > 0
                    multiply(
                        Product(a[channel:], steps, stretch, right, width, totals, resume, soon),
                        last == last_line and k + even_depth >= pixels, copy[column:], targets,
                        columns, sums, epilogue, coming,
                    )  # fmt: skip
                    coming = soon = sums[:0]
