"""Convolution in which each filter sees one channel. There is no sum over channels to tile.

Adjacent threads take adjacent channels, so loads are contiguous and the cache serves the overlap
of windows. Images are [image, y, x, channel], with adjacent channels.
"""

from typing import NamedTuple

from kernels_cuda.block_reduce import ReducePlan, plan_reduction, rows_of, thread_work
from kernels_cuda.operands import Target, Windows, activated, corner_of
from kernels_cuda.reduction import block_sum, reduce_middle
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import (
    BLOCK,
    Divisor,
    In,
    Out,
    blocks_for,
    cuda,
    divisor,
    is_within,
    split,
    thread_number,
    unrolled,
)

_STRIP = 4  # output pixels of one row, which share a thread and its loads of the weight


class _Fan(NamedTuple):
    """Going forward, a channel feeds `outputs` filters. Going back, it collects `inputs`."""

    outputs: Divisor
    inputs: int
    columns: Divisor
    strips: Divisor
    taps_down: int
    weight_steps: tuple[int, int]


@kernel
def _depthwise(out: Out, x: In, weight: In, bias: In, w: Windows, t: Target, fan: _Fan) -> None:
    rest, column = split(thread_number(), fan.columns)
    line, strip = split(rest, fan.strips)
    first = line * t.kept_width + strip * _STRIP
    if first >= t.rows:
        return
    image, top, left = corner_of(w, first)
    sums = cuda.local.array(_STRIP, out.dtype)
    for n in unrolled(_STRIP):
        sums[n] = 0
    for j in range(fan.inputs):
        plane = x + (image + split(column, fan.outputs)[0] * fan.inputs + j)
        taps = weight + (column * fan.inputs + j)
        for down in range(fan.taps_down):
            row = top + down * w.dilation[0]
            for across in range(w.taps_across.size if is_within(row, w.size[0]) else 0):
                factor = taps[down * fan.weight_steps[0] + across * fan.weight_steps[1]]
                for n in unrolled(_STRIP):
                    pixel = left + n * w.stride[1] + across * w.dilation[1]
                    if is_within(pixel, w.size[1]):
                        sums[n] += factor * plane[row * w.steps[1] + pixel * w.steps[2]]
    image, y = split(line, t.height)
    for n in unrolled(_STRIP):
        if strip * _STRIP + n < t.kept_width:
            i = image * t.steps[0] + y * t.steps[1] + (strip * _STRIP + n) * t.steps[2] + column
            out[i] = activated(sums[n], bias, t, column) + (
                out[i] if t.accumulate else out.dtype(0)
            )


@kernel
def _depthwise_weight_grad(
    sums: Out, x: In, dout: In, w: Windows, outputs: Divisor, p: ReducePlan
) -> None:
    """sums[tap, part, filter] over that part of the output's pixels."""
    work, total = thread_work(p), x.dtype(0)
    (down, across), channel = split(work.outer, w.taps_across), split(work.column, outputs)[0]
    for line in rows_of(work):
        image, top, left = corner_of(w, line)
        row, pixel = top + down * w.dilation[0], left + across * w.dilation[1]
        if is_within(row, w.size[0]) and is_within(pixel, w.size[1]):
            value = x[image + row * w.steps[1] + pixel * w.steps[2] + channel]
            total += value * dout[line * p.inner + work.column]
    total = block_sum(total, p, cuda.shared.array(BLOCK, x.dtype))
    if work.result >= 0:
        sums[work.result] = total


def sweep(
    out: Array, x: Array, weight: Array, bias: Array | None, windows: Windows, target: Target
) -> None:
    """`weight` is [tap down, tap across, filter], with adjacent filters."""
    (images, height, width, columns), channels = out.shape, x.shape[-1]
    strips, taps_down = blocks_for(width, _STRIP), weight.shape[0] if weight.size else 0
    ratios = divisor(columns // channels), max(channels // columns, 1)
    steps = weight.strides[0], weight.strides[1]
    fan = _Fan(*ratios, divisor(columns), divisor(strips), taps_down, steps)
    blocks = blocks_for(images * height * strips * columns)
    _depthwise(blocks, out, x, weight, bias, windows, target, fan)


def weight_grad(x: Array, dout: Array, taps: int, windows: Windows) -> Array:
    """A dense [tap, 1, filter]. `dout` is dense."""
    filters = dout.shape[-1]
    plan = plan_reduction(taps, windows.lines, filters, x.device.processors)
    sums = x.device.empty((taps, plan.parts, filters), x.dtype)
    outputs = divisor(filters // x.shape[-1])
    _depthwise_weight_grad(plan.blocks, sums, x, dout, windows, outputs, plan)
    return sums if plan.parts == 1 else reduce_middle(sums)
