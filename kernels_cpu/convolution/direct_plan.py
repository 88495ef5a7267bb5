"""How a direct convolution goes through one phase of a pass: a *sweep*.

A *line* is one row of outputs, numbered through the whole batch. A *band* is a few lines. The
source rows that a band reads are copied, with their padding, into a *frame* that stays in cache.
In a volume, the frame has a *layer* of such rows for each depth tap.
A very long row, as of a sound, is cut into *pieces*, and each of them counts as a line and a band.
In bfloat16 there is always a frame, and its elements are pairs: see `direct_pairs`.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from kernels_cpu.convolution.passes import Axis, Pass
from kernels_cpu.gemm_kernels import stretch_of
from kernels_cpu.microkernel import panel_width
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.simd import LANES

# Enough output pixels to repay fetching each panel of weights, few enough for the cache.
# In bfloat16, half as many are faster.
BAND_PIXELS = 256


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
    copies: int  # 0 if the source is its own frame
    pitch: int  # of the frame's pixels
    pixel_gap: int  # between those that need rounding
    # From a pixel to its twin, or all 0: in rows of its image, source elements, and output pixels.
    twin_rows: int
    twin_offset: int
    twin_pixels: int
    # Along the depth: output slice z reads source slice `z * stride_z + front + layer * layer_gap`.
    depth: int
    slices: int
    stride_z: int
    front: int
    layers: int
    layer_gap: int
    # The windows.
    lines: int
    lines_per_image: int
    line_length: int
    row_length: int  # of all its pieces
    pieces: int
    stride_y: int
    stride_x: int
    window_height: int
    # Where the outputs go.
    out_start: int
    out_sample_stride: int
    out_image_stride: int
    out_line_stride: int
    out_pixel_stride: int
    # A group has its own channels and its own panels.
    groups: int
    group_channels: int
    group_depth: int  # the elements that they take in a frame or a panel
    group_columns: int
    panel_width: int
    stretch: int  # steps that are added up at a time, as in a plain product
    # The division of work. The weight gradient's parts first share out the panels, then the lines.
    band_lines: int
    frame_size: int
    panel_parts: int
    streams_weights: int  # 1 if they are what to prefetch, and 0 if the source is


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


def first_twins(job: Pass) -> tuple[int, int]:
    """How many samples, and rows of each image's outputs, have the others as their twins.

    If both numbers are odd, the middle sample has zeros.
    """
    samples, rows = job.samples, job.out[2]
    return (samples, rows // 2) if samples % 2 and not rows % 2 else (-(-samples // 2), rows)


def _twin_distances(job: Pass) -> tuple[int, int, int]:
    (samples, rows), (_, channels, height, width) = first_twins(job), job.source
    if rows < job.out[2]:
        down = rows * job.down[0].stride
        return down, down * width * channels, rows * job.out[3]
    pixels = samples * job.out_depth * rows * job.out[3]
    return 0, samples * job.depth * height * width * channels, pixels


def _plan(job: Pass, deep: Axis, down: Axis, across: Axis, parts: int, has_twins: bool) -> Plan:
    samples, rows = first_twins(job) if has_twins else (job.samples, down.outputs)
    images, (_, channels, height, width) = samples * deep.outputs, job.source
    down, (_, columns, out_height, out_width) = down._replace(outputs=rows), job.out
    groups, panel = job.groups, panel_width(columns // job.groups)
    group_depth = -(-channels // groups // (2 if job.is_paired and not has_twins else 1))
    pitch = groups * group_depth

    top, left = -min(down.shifts, default=0), -min(across.shifts, default=0)
    window_height = max(down.shifts, default=0) + top + 1
    window_width = max(across.shifts, default=0) + left + 1
    frame_height = (down.outputs - 1) * down.stride + window_height
    frame_width = (across.outputs - 1) * across.stride + window_width
    copies = max(top, left, frame_height - top - height, frame_width - left - width) > 0
    rounds = job.is_paired and down.taps and across.taps
    if rounds or (deep.outputs, deep.stride, deep.shifts) != (job.depth, 1, [0]):
        copies = True
    if not copies:
        frame_height, frame_width = height, width

    length = max(2 * BAND_PIXELS, copies * 4 * window_width // across.stride)
    pieces = max(across.outputs // length, 1) if window_height == 1 else 1
    length = -(-across.outputs // pieces)
    pieces = -(-across.outputs // length)
    if copies:
        frame_width = (length - 1) * across.stride + window_width

    lines = images * down.outputs * pieces
    panels = groups * -(-columns // groups // panel)
    # Every part reads all of the operand that is not split, so that should be the smaller one.
    by_panel = math.prod(job.weight) > math.prod(job.source) or lines < 2 * parts
    panel_parts = math.gcd(parts, panels) if by_panel else 1
    line_parts = min(parts // panel_parts, lines)
    own_lines = -(-lines // line_parts)
    band_pixels = -(-BAND_PIXELS // (1 + job.is_paired))
    least_lines = max(-(-band_pixels // across.outputs), window_height // down.stride)
    band_lines = -(-own_lines // max(1, own_lines // least_lines)) if pieces == 1 else 1
    images_entered = (band_lines - 1) // down.outputs + 1
    skipped_rows = max(0, frame_height - down.outputs * down.stride)
    frame_rows = (band_lines - 1) * down.stride + window_height + images_entered * skipped_rows

    layer_size = copies * -(-frame_rows * frame_width * pitch // LANES) * LANES
    layer_size += job.is_paired * LANES  # for `round_pixels` to overwrite
    corners = [
        layer * layer_size + ((y + top) * frame_width + x + left) * pitch
        for layer, y, x in itertools.product(range(len(deep.taps)), down.shifts, across.shifts)
    ]
    places = itertools.product(deep.taps, down.taps, across.taps)
    taps = np.array([(z * job.weight[-2] + y) * job.weight[-1] + x for z, y, x in places], np.int64)
    front, second, *_ = *deep.shifts, 0, 0
    slice_size = out_height * out_width * columns
    counts = np.array([tap not in job.zero_taps for tap in taps], bool)
    steps = np.add.outer(np.array(corners, np.int64)[counts], np.arange(group_depth)).ravel()
    sweep = Sweep(
        height, width, channels, top, left, frame_height, frame_width, int(copies), pitch,
        across.stride if window_width == 1 and left <= 0 else 1,
        *(_twin_distances(job) if has_twins else (0, 0, 0)),
        job.depth, deep.outputs, deep.stride, front, len(deep.taps), second - front,
        lines, down.outputs, length, across.outputs, pieces,
        down.stride, across.stride, window_height,
        out_start=deep.first * slice_size + (down.first * out_width + across.first) * columns,
        out_sample_stride=job.out_depth * slice_size,
        out_image_stride=deep.step * slice_size,
        out_line_stride=down.step * out_width * columns,
        out_pixel_stride=across.step * columns,
        groups=groups,
        group_channels=channels // groups,
        group_depth=group_depth,
        group_columns=columns // groups,
        panel_width=panel,
        stretch=stretch_of(max(len(steps), 1)),
        band_lines=band_lines,
        frame_size=len(deep.taps) * layer_size,
        panel_parts=panel_parts,
        streams_weights=int(by_panel),
    )  # fmt: skip
    return Plan(sweep, line_parts * panel_parts, steps, taps[counts])


def plans(job: Pass, parts: int, has_twins: bool = False) -> list[Plan]:
    phases = itertools.product(job.deep, job.down, job.across)
    return [_plan(job, *axes, parts, has_twins) for axes in phases]
