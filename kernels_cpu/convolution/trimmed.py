"""Direct convolution without the taps that read padding, for when those are much of the work.

That is so with a large dilation, or on an image that is hardly larger than the filter. The outputs
are cut into regions whose windows all have the same taps inside the source, and each is a phase.
"""

import itertools
import math

from kernels_cpu.convolution.direct import LAUNCH_COST, DirectCorrelator, direct_cost
from kernels_cpu.convolution.passes import Axis, Pass, reach
from kernels_cpu.layout import CHANNELS_LAST, elements
from kernels_cpu.microkernel import Epilogue
from kernels_cpu.reduction import add_copies
from kernels_cpu.runtime import pool
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.simd import LANES

_PACKING_COST = 40  # of a vector of weights, in vector multiplications
_MOST_TAPS = 256  # more make too many regions to be worth counting


def _part(axis: Axis, outputs: range, chosen: list[int]) -> Axis:
    taps = [axis.taps[i] for i in chosen]
    shifts = [axis.shifts[i] + outputs.start * axis.stride for i in chosen]
    first = axis.first + outputs.start * axis.step
    return Axis(len(outputs), axis.stride, taps, shifts, first, axis.step)


def _regions(phases: list[Axis], size: int) -> list[Axis]:
    regions = []
    for axis in phases:
        reaches = [reach(axis, shift, size) for shift in axis.shifts]
        cuts = {0, axis.outputs} | {cut for r in reaches if r for cut in (r.start, r.stop)}
        for start, stop in itertools.pairwise(sorted(cuts)):
            inside = [i for i, outputs in enumerate(reaches) if start in outputs]
            regions.append(_part(axis, range(start, stop), inside))
    return regions


def trim(job: Pass) -> Pass:
    down, across = _regions(job.down, job.source[2]), _regions(job.across, job.source[3])
    return job._replace(down=down, across=across)


def trimmed_cost(job: Pass, correlates: bool = False) -> float:
    taps = math.prod(job.weight[2:])
    if taps > _MOST_TAPS or 4 * (trimmed := trim(job)).products > 3 * job.products:
        return math.inf
    if correlates:  # with a copy of the output's gradient for each tap
        products = direct_cost(job, True) * trimmed.products / job.products
        return products * (1 + 2 * LANES / job.weight[1]) + 2 * taps * LAUNCH_COST
    packed = math.prod(
        sum(len(axis.taps) for axis in axes) for axes in (trimmed.down, trimmed.across)
    )
    packing = _PACKING_COST * (packed - taps) * job.weight[0] * job.weight[1] / LANES
    return direct_cost(trimmed) + packing + 4 * LAUNCH_COST


class TrimmedCorrelator:
    """Each tap's gradient is that of a 1x1 convolution, over the outputs that it reaches."""

    order = CHANNELS_LAST
    copies, rounds_once = 1, False

    def __init__(self, job: Pass) -> None:
        (down,), (across,), (images, filters, height, width) = job.down, job.across, job.out
        self._shape = images, height, width, filters
        self._taps: list[tuple[slice, slice, DirectCorrelator] | None] = []
        for y, x in itertools.product(down.taps, across.taps):
            ys = reach(down, down.shifts[y], job.source[2])
            xs = reach(across, across.shifts[x], job.source[3])
            tap = job._replace(
                weight=(*job.weight[:2], 1, 1),
                out=(images, filters, len(ys), len(xs)),
                down=[_part(down, ys, [y])],
                across=[_part(across, xs, [x])],
            )
            crop = slice(ys.start, ys.stop), slice(xs.start, xs.stop)
            self._taps.append((*crop, DirectCorrelator(tap)) if ys and xs else None)

    def correlate(self, source: Array, dout: Array, out: Array, how: Epilogue) -> None:
        for tap, grad in zip(self._taps, out.reshape(len(self._taps), -1), strict=True):
            if tap is None:
                grad.fill(0)
                continue
            ys, xs, direct = tap
            reached = elements(dout.reshape(self._shape)[:, ys, xs], (0, 1, 2, 3))
            copies = direct.copies
            partial = grad if copies == 1 else pool.empty((copies * grad.size,), grad.dtype)
            direct.correlate(source, reached, partial, how)
            if copies > 1:
                add_copies(partial, grad)
