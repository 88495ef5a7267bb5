"""3x3 convolution by Winograd's F(4x4, 3x3): 36 multiplications in place of 144.

A *tile* is 4x4 outputs and the 6x6 inputs that they read. In the transformed domain a convolution
is 36 independent matrix products, one for each *point*, which run on the microkernel. A block of
tiles is transformed, multiplied and transformed back at a time, so that it stays in cache.
"""

from typing import NamedTuple

from kernels_cpu.convolution_plan import Sweep
from kernels_cpu.microkernel import DEPTH, Epilogue, deliver, multiply
from kernels_cpu.runtime.kernel import Floats, Offsets, helper, kernel, own, share
from kernels_cpu.runtime.simd import LANES, Vector, load, prefetch, splat
from kernels_cpu.winograd_transforms import (
    Vectors,
    gather_filter,
    gather_output,
    put,
    six,
    spread_filter,
    spread_input,
    spread_output,
)

POINTS = 36
HALF = POINTS * LANES  # room for a tile that is transformed one way and not yet the other
_ROW = 6 * LANES


class Tiling(NamedTuple):
    """Sizes count elements. A *plane* holds one point of a block, padded to stagger cache sets."""

    down: int
    across: int
    total: int
    block: int
    channels: int  # rounded up to whole vectors
    input_plane: int
    output_plane: int
    sums_plane: int  # of the weight's gradient


@helper
def _corner(t: Tiling, tile: int) -> tuple[int, int, int]:
    """The image, row and column of a tile's first output."""
    line = tile // t.across
    return line // t.down, line % t.down * 4, tile % t.across * 4


@helper
def _pixel(image: Floats, start: int, row: int, rows: int, stride: int, count: int) -> Vector:
    """Zero outside the image. The next tile's pixels are fetched meanwhile."""
    if row < 0 or row >= rows:
        return splat(image, 0)
    prefetch(image, start + (row + 4) * stride)
    return load(image, start + row * stride, count)


@helper
def _spread_tiles(
    source: Floats, s: Sweep, t: Tiling, first: int, count: int, half: Floats, planes: Floats
) -> None:
    """planes[point][tile, channel]."""
    stride = s.width * s.channels
    for i in range(count):
        image, top, left = _corner(t, first + i)
        y, left = top - s.top, left - s.left
        for c in range(0, s.channels, LANES):
            for j in range(6):
                rows = s.height if 0 <= left + j < s.width else 0
                start, rest = (
                    image * s.height * stride + (left + j) * s.channels + c,
                    s.channels - c,
                )
                column = (
                    _pixel(source, start, y, rows, stride, rest),
                    _pixel(source, start, y + 1, rows, stride, rest),
                    _pixel(source, start, y + 2, rows, stride, rest),
                    _pixel(source, start, y + 3, rows, stride, rest),
                    _pixel(source, start, y + 4, rows, stride, rest),
                    _pixel(source, start, y + 5, rows, stride, rest),
                )
                put(half, j * LANES, _ROW, spread_input(column))
            for j in range(6):
                start = 6 * j * t.input_plane + i * t.channels + c
                put(planes, start, t.input_plane, spread_input(six(half, j * _ROW, LANES)))


@helper
def _three(array: Floats, start: int, step: int) -> Vectors:
    return (
        load(array, start, LANES),
        load(array, start + step, LANES),
        load(array, start + 2 * step, LANES),
    )


@kernel
def winograd_filters(
    part: int, parts: int, panels: Floats, out: Floats, scratch: Floats, size: int, flip: bool
) -> None:
    """From [panel][tap][size] to [panel][point][size]. `flip` reads the taps backwards."""
    half, step = own(scratch, part, parts), -size if flip else size
    first, last = share(len(panels) // (9 * LANES), part, parts)
    for task in range(first, last):
        panel, i = divmod(task * LANES, size)
        start = (9 * panel + (8 if flip else 0)) * size + i
        for j in range(3):
            put(half, j * LANES, _ROW, spread_filter(_three(panels, start + j * step, 3 * step)))
        for j in range(6):
            row = spread_filter(_three(half, j * _ROW, LANES))
            put(out, (POINTS * panel + 6 * j) * size + i, size, row)


@kernel
def winograd_convolve(
    part: int,
    parts: int,
    source: Floats,
    filters: Floats,
    bias: Floats,
    out: Floats,
    by_tile: Offsets,
    by_channel: Offsets,
    s: Sweep,
    t: Tiling,
    epilogue: Epilogue,
    scratch: Floats,
) -> None:
    """As `convolve`. The two tables give the offsets of tiles and of channels within a plane."""
    half = own(scratch, part, parts)
    inputs, outputs = half[HALF:], half[HALF + POINTS * t.input_plane :]
    width, columns = s.panel_width, s.group_columns
    first_tile, last_tile = share(t.total, part, parts)
    for first in range(first_tile, last_tile, t.block):
        count = min(t.block, last_tile - first)
        _spread_tiles(source, s, t, first, count, half, inputs)
        for left in range(0, columns, width):
            for point in range(POINTS):
                panel = (left // width * POINTS + point) * s.channels
                for k in range(0, s.channels, DEPTH):
                    multiply(
                        inputs[point * t.input_plane :], by_tile[:count], by_channel[k : k + DEPTH],
                        filters[(panel + k) * width :], width, False,
                        outputs[point * t.output_plane :], k > 0, False,
                        out, by_tile, 0, bias, epilogue,
                    )  # fmt: skip
            for i in range(count):
                image, top, x = _corner(t, first + i)
                corner = image * s.out_image_stride + top * s.out_line_stride + x * columns
                for c in range(left, min(left + width, columns), LANES):
                    for j in range(6):
                        start = j * t.output_plane + i * width + c - left
                        put(
                            half,
                            j * LANES,
                            _ROW,
                            gather_output(six(outputs, start, 6 * t.output_plane)),
                        )
                    for j in range(min(4, s.lines_per_image - top)):
                        target, room = corner + j * s.out_line_stride + c, s.line_length - x
                        for value in gather_output(six(half, j * _ROW, LANES)):
                            if room > 0:
                                deliver(value, out, target, columns - c, bias, c, epilogue)
                            target, room = target + columns, room - 1


@helper
def _spread_gradients(
    dout: Floats,
    s: Sweep,
    t: Tiling,
    first: int,
    count: int,
    left: int,
    half: Floats,
    planes: Floats,
) -> None:
    """planes[point][tile, column], for the panel that starts at column `left`."""
    columns, stride = s.group_columns, s.out_line_stride
    for i in range(count):
        image, y, x = _corner(t, first + i)
        for c in range(left, left + s.panel_width, LANES):
            for j in range(4):
                rows = s.lines_per_image if x + j < s.line_length and c < columns else 0
                start = image * s.out_image_stride + (x + j) * columns + c
                column = (
                    _pixel(dout, start, y, rows, stride, columns - c),
                    _pixel(dout, start, y + 1, rows, stride, columns - c),
                    _pixel(dout, start, y + 2, rows, stride, columns - c),
                    _pixel(dout, start, y + 3, rows, stride, columns - c),
                )
                put(half, j * LANES, _ROW, spread_output(column))
            for j in range(6):
                start = 6 * j * t.output_plane + i * s.panel_width + c - left
                put(planes, start, t.output_plane, spread_output(six(half, j * _ROW, LANES)))


@kernel
def winograd_correlate(
    part: int,
    parts: int,
    source: Floats,
    dout: Floats,
    out: Floats,
    by_tile: Offsets,
    by_channel: Offsets,
    s: Sweep,
    t: Tiling,
    epilogue: Epilogue,
    scratch: Floats,
) -> None:
    """As `correlate`. Each part has at least one tile, and writes its own copy of the result."""
    half, out = own(scratch, part, parts), own(out, part, parts)
    inputs, gradients = half[HALF:], half[HALF + POINTS * t.input_plane :]
    sums, width, columns = gradients[POINTS * t.output_plane :], s.panel_width, s.group_columns
    first_tile, last_tile = share(t.total, part, parts)
    for first in range(first_tile, last_tile, t.block):
        count = min(t.block, last_tile - first)
        _spread_tiles(source, s, t, first, count, half, inputs)
        for left in range(0, columns, width):
            _spread_gradients(dout, s, t, first, count, left, half, gradients)
            for point in range(POINTS):
                multiply(
                    inputs[point * t.input_plane :], by_channel, by_tile[:count],
                    gradients[point * t.output_plane :], width, False,
                    sums[(left // width * POINTS + point) * t.sums_plane :], first > first_tile,
                    False, out, by_tile, 0, out, epilogue,
                )  # fmt: skip
    for channel in range(s.channels):
        for c in range(0, columns, LANES):
            start = c // width * POINTS * t.sums_plane + channel * width + c % width
            for j in range(6):
                column = six(sums, start + j * t.sums_plane, 6 * t.sums_plane)
                put(half, j * LANES, _ROW, gather_filter(column))
            target = channel * columns + c
            for j in range(3):
                for value in gather_filter(six(half, j * _ROW, LANES)):
                    deliver(value, out, target, columns - c, out, 0, epilogue)
                    target += s.channels * columns
