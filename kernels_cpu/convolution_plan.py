"""The geometry of a convolution, worked out once for each combination of shapes.

Every pass is made of *sweeps*: a window slides over a channels-last source, which is zero outside
its edges. The forward pass and the weight gradient are one sweep over the input. The input gradient
sweeps the output's gradient once for each position within a stride, with only the taps that reach
that position, so nothing is multiplied by inserted zeros.

A *line* is one row of outputs, numbered through the whole batch. A *band* is a few lines. The
source rows that a band reads are copied, with their padding, into a *frame* that stays in cache.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from kernels_cpu.microkernel import panel_width
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.simd import LANES

Pair = tuple[int, int]
Shape = tuple[int, ...]

# Enough output pixels to repay fetching each panel of weights, few enough for the cache.
BAND_PIXELS = 256


class Geometry(NamedTuple):
    """A convolution. Shapes are Paddle's; `padding` is the part above and to the left."""

    x_shape: Shape
    weight_shape: Shape
    out_shape: Shape
    stride: Pair
    padding: Pair
    dilation: Pair


class _Axis(NamedTuple):
    """Output i reads source `i * stride + shift` for each tap, and lands at `first + i * step`."""

    outputs: int
    stride: int
    taps: list[int]
    shifts: list[int]
    first: int = 0
    step: int = 1


class Sweep(NamedTuple):
    """All that a kernel knows about a sweep. Offsets and strides count elements."""

    # The source, and the padded rectangle of each image that the windows cover.
    height: int
    width: int
    channels: int
    top: int
    left: int
    frame_height: int
    frame_width: int
    frame_channels: int
    copies: int  # 0 if the source is its own frame
    # The windows.
    lines: int
    lines_per_image: int
    line_length: int
    stride_y: int
    stride_x: int
    window_height: int
    # Where the outputs go.
    out_start: int
    out_image_stride: int
    out_line_stride: int
    out_pixel_stride: int
    # A group has its own channels and its own panels. A depthwise sweep is one lanewise group.
    groups: int
    group_channels: int
    group_columns: int
    panel_width: int
    lanewise: int
    # The division of work: parts first share out the panels, then the lines.
    band_lines: int
    frame_size: int
    panel_parts: int


class Plan(NamedTuple):
    sweep: Sweep
    parts: int
    steps: Array  # from a window's corner to each value it multiplies, tap by tap
    taps: Array  # the position of each tap in the flattened filter

    @property
    def panels(self) -> int:
        return self.sweep.groups * -(-self.sweep.group_columns // self.sweep.panel_width)

    @property
    def band_pixels(self) -> int:
        return self.sweep.band_lines * self.sweep.line_length


def _plan(
    source: Shape, out: Shape, geometry: Geometry, down: _Axis, across: _Axis, parts: int
) -> Plan:
    images, channels, height, width = source
    _, columns, out_height, out_width = out
    groups = geometry.x_shape[1] // geometry.weight_shape[1]
    lanewise = channels == columns == groups > 1
    depth = channels // groups
    if lanewise:
        groups = 1
    panel = LANES if lanewise else panel_width(columns // groups)

    top, left = -min(down.shifts, default=0), -min(across.shifts, default=0)
    window_height = max(down.shifts, default=0) + top + 1
    window_width = max(across.shifts, default=0) + left + 1
    frame_height = (down.outputs - 1) * down.stride + window_height
    frame_width = (across.outputs - 1) * across.stride + window_width
    frame_channels = -(-channels // LANES) * LANES if lanewise else channels
    inside = max(top, left, frame_height - top - height, frame_width - left - width) <= 0
    copies = not inside or frame_channels != channels
    if not copies:
        frame_height, frame_width = height, width

    lines = images * down.outputs
    panels = groups * -(-columns // groups // panel)
    # Whatever the parts do not share out, they all read. That should be the smaller operand.
    by_panel = math.prod(geometry.weight_shape) > math.prod(source) or lines < 2 * parts
    panel_parts = math.gcd(parts, panels) if by_panel else 1
    line_parts = min(parts // panel_parts, lines)
    own_lines = -(-lines // line_parts)
    least_lines = max(-(-BAND_PIXELS // across.outputs), window_height // down.stride)
    band_lines = -(-own_lines // max(1, own_lines // least_lines))
    images_entered = (band_lines - 1) // down.outputs + 1
    skipped_rows = max(0, frame_height - down.outputs * down.stride)
    frame_rows = (band_lines - 1) * down.stride + window_height + images_entered * skipped_rows

    corners = np.add.outer(
        (np.array(down.shifts, np.int64) + top) * frame_width,
        np.array(across.shifts, np.int64) + left,
    )
    taps = [y * geometry.weight_shape[3] + x for y in down.taps for x in across.taps]
    sweep = Sweep(
        height, width, channels, top, left, frame_height, frame_width, frame_channels, int(copies),
        lines, down.outputs, across.outputs, down.stride, across.stride, window_height,
        out_start=(down.first * out_width + across.first) * columns,
        out_image_stride=out_height * out_width * columns,
        out_line_stride=down.step * out_width * columns,
        out_pixel_stride=across.step * columns,
        groups=groups,
        group_channels=channels // groups,
        group_columns=columns // groups,
        panel_width=panel,
        lanewise=int(lanewise),
        band_lines=band_lines,
        frame_size=copies * -(-frame_rows * frame_width * frame_channels // LANES) * LANES,
        panel_parts=panel_parts,
    )  # fmt: skip
    steps = np.add.outer(corners * frame_channels, np.arange(depth)).ravel()
    return Plan(sweep, line_parts * panel_parts, steps, np.array(taps, np.int64))


def _shifts(geometry: Geometry, axis: int) -> list[int]:
    taps = range(geometry.weight_shape[2 + axis])
    return [tap * geometry.dilation[axis] - geometry.padding[axis] for tap in taps]


def _forward_axis(geometry: Geometry, axis: int) -> _Axis:
    shifts = _shifts(geometry, axis)
    count = geometry.out_shape[2 + axis]
    return _Axis(count, geometry.stride[axis], list(range(len(shifts))), shifts)


def _backward_axes(geometry: Geometry, axis: int) -> list[_Axis]:
    """Input i was read by output (i - shift) / stride, for each tap that makes this whole."""
    size, stride = geometry.x_shape[2 + axis], geometry.stride[axis]
    shifts, phases = _shifts(geometry, axis), []
    for first in range(min(stride, size)):
        taps = [tap for tap, shift in enumerate(shifts) if (first - shift) % stride == 0]
        reach = [(first - shifts[tap]) // stride for tap in taps]
        phases.append(_Axis(len(range(first, size, stride)), 1, taps, reach, first, stride))
    return phases


@functools.lru_cache(maxsize=512)
def forward_plan(geometry: Geometry, parts: int) -> Plan:
    down, across = _forward_axis(geometry, 0), _forward_axis(geometry, 1)
    return _plan(geometry.x_shape, geometry.out_shape, geometry, down, across, parts)


@functools.lru_cache(maxsize=512)
def input_grad_plans(geometry: Geometry, parts: int) -> list[Plan]:
    phases = itertools.product(_backward_axes(geometry, 0), _backward_axes(geometry, 1))
    return [
        _plan(geometry.out_shape, geometry.x_shape, geometry, down, across, parts)
        for down, across in phases
    ]
