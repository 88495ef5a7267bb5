"""How the GEMM sees its operands and its result: as matrices, whatever they are in memory.

An operand has *lines*, whose elements lie next to each other. It is read a *quad* of four at a
time, so its lines are aligned to four and are a multiple of four long. Outside it, all is zero.
"""

from typing import Any, NamedTuple

from kernels_cuda import formulas, layout
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.language import (
    Divisor,
    In,
    Out,
    blocks_for,
    divisor,
    helper,
    int32,
    is_within,
    split,
    unrolled,
)
from kernels_cuda.runtime.pointers import QUAD_ALIGNMENT, is_given, load_quad, store_quad

Pair = tuple[int, int]
Quad = tuple[Any, Any, Any, Any]


class Matrix(NamedTuple):
    lines: int
    length: int
    stride: int


class Windows(NamedTuple):
    """A line for each output pixel, which holds the [tap down, tap across, channel] under it."""

    lines: int
    length: int
    out_height: Divisor
    out_width: Divisor
    taps_across: Divisor
    channels: Divisor
    stride: Pair
    origin: Pair  # of the first window, so negative in the padding
    dilation: Pair
    size: Pair  # of an image
    steps: tuple[int, int, int]  # in memory, between images, rows and pixels


class Target(NamedTuple):
    """Where a GEMM's rows go. They are numbered by [image, y, x]; columns are adjacent."""

    rows: int
    columns: int
    height: Divisor
    width: Divisor
    kept_width: int  # rows with a larger x come from padding, and are dropped
    steps: tuple[int, int, int]
    is_aligned: bool
    relu: bool
    accumulate: bool


class Grid(NamedTuple):
    """A GEMM's blocks are numbered by [split, batch, tile down, tile across]."""

    across: Divisor
    down: Divisor
    batch: Divisor
    depth: int
    split_depth: int
    split_step: int  # between the splits' results in memory


@helper
def _zeros(x: In) -> Quad:
    return x.dtype(0), x.dtype(0), x.dtype(0), x.dtype(0)


@helper
def quad_at(x: In, start: int, place: tuple[int, bool]) -> Any:
    return load_quad(x, start + place[0]) if place[1] else _zeros(x)


@helper
def in_matrix(m: Matrix, line: int, position: int) -> tuple[int, bool]:
    """An element's offset, and whether there is one."""
    return line * m.stride + position, is_within(line, m.lines) & is_within(position, m.length)


@helper
def corner_of(w: Windows, line: int) -> tuple[int, int, int]:
    """Where a window's image starts in memory, and the row and column of its first tap."""
    rest, x = split(line, w.out_width)
    image, y = split(rest, w.out_height)
    top, left = y * w.stride[0] + w.origin[0], x * w.stride[1] + w.origin[1]
    return int32(image * w.steps[0]), int32(top), int32(left)


@helper
def in_windows(w: Windows, line: int, position: int) -> tuple[int, bool]:
    """One of `line` and `position` is fixed for a thread, so half of this leaves its loop."""
    image, top, left = corner_of(w, line)
    tap, channel = split(position, w.channels)
    down, across = split(tap, w.taps_across)
    row, column = int32(top + down * w.dilation[0]), int32(left + across * w.dilation[1])
    is_inside = is_within(line, w.lines) & is_within(position, w.length)
    is_inside &= is_within(row, w.size[0]) & is_within(column, w.size[1])
    return image + row * w.steps[1] + column * w.steps[2] + channel, is_inside


LOCATORS: dict[type, Any] = {Matrix: in_matrix, Windows: in_windows}


@helper
def row_of(t: Target, row: int) -> int:
    """Its offset, or -1 if it is not kept."""
    rest, x = split(row, t.width)
    image, y = split(rest, t.height)
    offset = image * t.steps[0] + y * t.steps[1] + x * t.steps[2]
    return int32(offset if row < t.rows and x < t.kept_width else -1)


@helper
def activated(value: Any, bias: In, t: Target, column: int) -> Any:
    if is_given(bias) and column < t.columns:
        value += bias[column]
    return formulas.gated(value, value) if t.relu else value


@helper
def emit(out: Out, bias: In, t: Target, row: int, column: int, sums: Quad) -> None:
    """Finish and store four columns of the row that starts at `row`."""
    if row < 0 or column >= t.columns:
        return
    a, b = activated(sums[0], bias, t, column), activated(sums[1], bias, t, column + 1)
    c, d = activated(sums[2], bias, t, column + 2), activated(sums[3], bias, t, column + 3)
    if t.is_aligned and not t.accumulate:
        store_quad(out, row + column, (a, b, c, d))
        return
    for n in unrolled(4):
        if column + n < t.columns:
            i = row + column + n
            out[i] = (a, b, c, d)[n] + (out[i] if t.accumulate else out.dtype(0))


def in_fours(count: int) -> int:
    return 4 * blocks_for(count, 4)


def has_quads(x: Array) -> bool:
    """Whether its last axis can be read and written by quads."""
    steps = [step for size, step in zip(x.shape[:-1], x.strides, strict=False) if size > 1]
    is_spaced = x.strides[-1] == 1 and not any(n % 4 for n in (x.shape[-1], *steps))
    return is_spaced and x.address % QUAD_ALIGNMENT == 0


def padded(x: Array, shape: tuple[int, ...]) -> Array:
    """A dense copy, with zeros after each axis up to this shape."""
    out = x.device.empty(shape, x.dtype)
    if shape != x.shape:
        layout.filled(out, 0)
    layout.assign(out.view(x.shape, out.strides), x)
    return out


def target_of(out: Array, width: int, relu: bool = False, accumulate: bool = False) -> Target:
    """For an array that ends in [image, y, x, column], whose x is counted up to `width`."""
    (images, height, kept, columns), (image, y, x, _) = out.shape[-4:], out.strides[-4:]
    sizes = images * height * width, columns, divisor(height), divisor(width), kept
    return Target(*sizes, (image, y, x), has_quads(out), relu, accumulate)
