"""Convolution as one plain matrix product, if windows neither overlap nor read padding.

That is so for 1x1 filters, and for the patches of a vision transformer. A packed product is faster
than the implicit one if both sides are wide. It adds up in the same order, so the direct algorithm
can stand in for it, to apply an epilogue or to use cached weights.
"""

import functools
import math

from kernels_cpu import gemm
from kernels_cpu.convolution.direct import Direct, direct_cost
from kernels_cpu.convolution.passes import Cache, Pass, forward_pass
from kernels_cpu.copying import copy_into
from kernels_cpu.layout import CHANNELS_LAST, elements, filled
from kernels_cpu.microkernel import Epilogue, is_plain
from kernels_cpu.runtime import pool
from kernels_cpu.runtime.kernel import Array

LEAST_SIDE = 128  # of each matrix


def _pairs_across_taps(job: Pass) -> bool:
    """Whether a pair of bfloat16 would hold two pixels' channels, as no direct one does."""
    return job.is_paired and job.weight[1] % 2 == 1 and max(job.weight[2:]) > 1


def _flattened(job: Pass) -> Pass:
    """A forward pass as one of 1x1 filters, whose pixels are its windows."""
    (images, filters, *size), depth = job.out, math.prod(job.weight[1:])
    shapes = (images, depth, *size), (filters, depth, 1, 1)
    return forward_pass(*shapes, (1, 1), (0, 0, 0, 0), (1, 1))._replace(is_paired=job.is_paired)


def pointwise_cost(job: Pass, forward: Pass, correlates: bool = False) -> float:
    (filters, channels, *taps), axes = job.weight, (*forward.down, *forward.across)
    is_apart = all(
        axis.shifts == list(range(size))
        and size in (1, axis.stride)
        and (axis.outputs - 1) * axis.stride + size <= length
        for axis, size, length in zip(axes, taps, forward.source[2:], strict=True)
    )
    is_wide = min(job.windows, filters, channels * math.prod(taps)) >= LEAST_SIDE
    is_dense = job.groups == 1 and not job.zero_taps and not (job.is_backward and max(taps) > 1)
    if not (is_apart and is_wide and is_dense):
        return math.inf
    return 0.9 * direct_cost(_flattened(job) if _pairs_across_taps(job) else job, correlates)


class Pointwise:
    order = CHANNELS_LAST
    copies, rounds_once = 1, False

    def __init__(self, job: Pass, forward: Pass) -> None:
        self._job, self._forward = job, forward
        precision = "bfloat16" if job.is_paired else None
        self._multiply = functools.partial(gemm.product_into, precision=precision)
        self._is_whole = forward.source[2:] == forward.out[2:]

    @functools.cached_property
    def _direct(self) -> Direct:
        return Direct(_flattened(self._job) if _pairs_across_taps(self._job) else self._job)

    def _windows(self, images: Array) -> Array:
        """A view of the input: [image, row, column, a tap's row, its column, channel]."""
        (count, channels, height, width), taps = self._forward.source, self._job.weight[2:]
        (down,), (across,) = self._forward.down, self._forward.across
        rows, columns = (
            slice(0, axis.outputs * axis.stride, axis.stride // size)
            for axis, size in zip((down, across), taps, strict=True)
        )
        pixels = images.reshape(count, height, width, channels)[:, rows, columns]
        return pixels.reshape(
            count, down.outputs, taps[0], across.outputs, taps[1], channels
        ).transpose(0, 1, 3, 2, 4, 5)

    def _matrix(self, images: Array) -> Array:
        return elements(self._windows(images), tuple(range(6))).reshape(self._job.windows, -1)

    def convolve(
        self, source: Array, weight: Array, bias: Array, out: Array, how: Epilogue, cache: Cache
    ) -> None:
        rows, has_gaps = self._job.windows, self._job.is_backward and not self._is_whole
        is_simple = is_plain(how if has_gaps else how._replace(add_bias=False))
        if cache is not None or not is_simple:
            source = self._matrix(source).ravel() if _pairs_across_taps(self._job) else source
            self._direct.convolve(source, weight, bias, out, how, cache)
            return
        filters, shift = weight.reshape(-1, self._job.weight[0]), bias if how.add_bias else None
        if not self._job.is_backward:
            self._multiply(self._matrix(source), filters, shift, out.reshape(rows, -1))
            return
        product = pool.empty((rows * len(filters),), out.dtype) if has_gaps else out
        self._multiply(source.reshape(rows, -1), filters.mT, shift, product.reshape(rows, -1))
        if has_gaps:
            windows = self._windows(filled(out, 0))
            copy_into(windows, product.reshape(windows.shape))

    def correlate(self, source: Array, dout: Array, out: Array, how: Epilogue) -> None:
        filters = self._job.weight[0]
        self._multiply(
            self._matrix(source).mT, dout.reshape(-1, filters), None, out.reshape(-1, filters)
        )
