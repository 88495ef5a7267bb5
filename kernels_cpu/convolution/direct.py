"""Direct convolution: an implicit GEMM for any shape. Its kernels are in `direct_kernels`."""

import math
from collections.abc import Sequence

import numpy as np

from kernels_cpu.convolution import direct_kernels as kernels
from kernels_cpu.convolution.direct_plan import Plan, first_twins, plans
from kernels_cpu.convolution.passes import Cache, Pass
from kernels_cpu.layout import CHANNELS_LAST
from kernels_cpu.microkernel import DEPTH, Epilogue, whole_tiles
from kernels_cpu.precision import SPEEDUP
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.pairs import PAIR
from kernels_cpu.runtime.simd import LANES
from kernels_cpu.runtime.stealing import copies_for, new_queue

LAUNCH_COST = 100_000  # of a phase, in vector multiplications
_WRITE_COST = 30  # of a pixel with few channels
_ROUNDING_COST = 10  # of a vector, or of a pixel's channels if they are fewer
_ALL = np.empty(0, np.int32)


def _paired_share(job: Pass, correlates: bool) -> float:
    """The time of the products in bfloat16, as a share of their time in float32."""
    if correlates:
        return math.prod(first_twins(job)) / (job.samples * job.out[2]) * 2 / SPEEDUP
    channels = job.source[1] // job.groups
    return -(-channels // 2) / channels * 2 / SPEEDUP


def _rounding_cost(job: Pass, correlates: bool) -> float:
    pixels = min(job.phases * job.source[0] * job.source[2] * job.source[3], job.products)
    vectors = pixels * job.groups * -(-job.source[1] // job.groups // LANES)
    return _ROUNDING_COST * (vectors + correlates * math.prod(job.out) / LANES)


def direct_cost(job: Pass, correlates: bool = False) -> float:
    """In vector multiplications, which is the unit of every algorithm's estimate."""
    columns, overhead = job.out[1] // job.groups, 1.15 if job.phases == 1 else 1.4
    products = overhead * job.products * job.source[1] * -(-columns // LANES)
    if job.is_paired:
        products = products * _paired_share(job, correlates) + _rounding_cost(job, correlates)
    writes = _WRITE_COST * math.prod(job.out) // columns if columns <= LANES // 2 else 0
    return products + writes + max(job.phases - 4, 0) * LAUNCH_COST  # the overhead covers four


class _Phase:
    def __init__(self, job: Pass, plan: Plan) -> None:
        s, (filters, channels) = plan.sweep, job.weight[:2]
        self.plan, self.key = plan, (job.is_backward, job.is_paired, s.groups, plan.taps.tobytes())
        self._is_paired = job.is_paired
        self.scratch = s.frame_size + whole_tiles(plan.band_pixels) * s.panel_width
        self.table = 2 * plan.band_pixels
        self._size = plan.panels * len(plan.steps) * s.panel_width
        self._strides = channels * filters, filters // s.groups, *job.weight_strides

    def packed(self, weight: Array) -> Array:
        plan, dtype = self.plan, PAIR if self._is_paired else weight.dtype
        panels = pool.aligned(self._size, dtype)
        if self._size:
            parts = threads.parts_for(2 * self._size)
            kernels.pack_weight(parts, panels, weight, plan.taps, plan.sweep, *self._strides)
        return panels


class Direct:
    order = CHANNELS_LAST

    def __init__(self, job: Pass) -> None:
        self._phases = [_Phase(job, plan) for plan in plans(job, job.parts)]

    def convolve(
        self,
        source: Array,
        weight: Array,
        bias: Array,
        out: Array,
        how: Epilogue,
        cache: Cache,
        chosen: Sequence[Array] = (),
    ) -> None:
        """If given, `chosen` has a mask for each phase, of the only output pixels to write."""
        for i, phase in enumerate(self._phases):
            if chosen and not chosen[i].any():
                continue
            if cache is None:
                panels = phase.packed(weight)
            elif (panels := cache.get(phase.key)) is None:  # type: ignore[assignment]
                panels = cache[phase.key] = phase.packed(weight)
            s, parts, steps, _ = phase.plan
            scratch = pool.scratch(parts, phase.scratch, out.dtype)
            tables = pool.scratch(parts, phase.table, steps.dtype)
            mask = chosen[i] if chosen else _ALL
            arguments = steps, mask, s, how, scratch, tables, new_queue(parts)
            kernels.convolve(parts, panels, source, bias, out, *arguments)


class DirectCorrelator:
    order = CHANNELS_LAST
    rounds_once = True

    def __init__(self, job: Pass) -> None:
        (plan,) = plans(job, job.parts, has_twins=job.is_paired)
        s = plan.sweep
        sums = plan.panels // s.panel_parts * whole_tiles(len(plan.steps))
        teams, self._plan = plan.parts // s.panel_parts, plan
        self.copies = copies_for(teams, max(s.lines // s.band_lines, teams), math.prod(job.weight))
        self._targets = np.arange(len(plan.steps)) * s.out_pixel_stride
        self._scratch = s.frame_size + (DEPTH + sums) * s.panel_width

    def correlate(self, source: Array, dout: Array, out: Array, how: Epilogue) -> None:
        s, parts, steps, _ = self._plan
        scratch = pool.scratch(parts, self._scratch, out.dtype)
        scratch = scratch.view(PAIR) if s.twin_pixels else scratch
        tables = pool.scratch(parts, self._plan.band_pixels, steps.dtype)
        arguments = steps, self._targets, s, how, tables, self.copies, new_queue(parts)
        kernels.correlate(parts, scratch, source, dout, out, *arguments)
