"""Fitting a pass to Winograd's algorithm, and what that costs. `winograd_kernels` has the terms.

Any undilated filter splits into pieces of at most 3x3 adjacent taps: a stride gives a piece for
each position within it, and a large filter is cut up. A piece whose first or last taps are absent
is zero at the first or last point, so its products there are left out. That makes F(4, 3) into
F(4, 2) for the 4x4 filters of stride 2, and for the rim of a 5x5 one.
"""

import enum
import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.convolution import winograd_kernels as kernels
from kernels_cpu.convolution import winograd_leaks
from kernels_cpu.convolution.direct import Direct, DirectCorrelator
from kernels_cpu.convolution.passes import Axis, Cache, Pass
from kernels_cpu.convolution.winograd_kernels import PIECE, POINTS
from kernels_cpu.convolution.winograd_tiling import Tiling
from kernels_cpu.layout import CHANNELS_LAST
from kernels_cpu.microkernel import DEPTH, Epilogue, panel_width, whole_tiles
from kernels_cpu.reduction import add_copies
from kernels_cpu.runtime import capture, pool
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.simd import LANES
from kernels_cpu.runtime.stealing import copies_for, new_queue
from kernels_cpu.runtime.streaming import LINE

# Measured: transforming one vector of a patch, a tile or a filter, in vector multiplications.
_PATCH_COST, _TILE_COST, _FILTER_COST = 480, 380, 220
_SETUP_TERMS = 6  # what a tile of the microkernel costs beside its sums, in terms of them
_MOST_PIECES = 16
_NOTHING, _INT64 = np.empty(0, np.float32), np.dtype(np.int64)
# A part keeps the transformed filters if they are at most this many elements. Otherwise it makes
# them anew for each block, which reads a quarter as much as loading them would.
MOST_KEPT = 320_000
MOST_CACHED = 3 << 20  # for a weight that is not being trained; more would wait on memory
_CHUNK, _GRADIENT_CHUNK = 64, 48  # channels; the second fills whole tiles of the microkernel
# The weight gradient transforms all its sums back after each block, so its blocks are larger, if
# a tile's patches have at most so many channels in all.
_GRADIENT_BLOCK, _MOST_SPREAD = 132, 512
_MOST_FETCHED_CHANNELS = 64  # the hardware prefetches longer pixels by itself


class Mode(enum.Enum):
    KEEPS = "each part transforms the filters once"
    REPEATS = "they are transformed for each block"
    CACHES = "they are transformed once, for all calls"
    CORRELATES = "the weight gradient, which has none"


class _Cut(NamedTuple):
    """A pass along one axis. `taps[phase][patch]` has three entries, -1 for an absent tap."""

    corners: list[int]  # of each patch, from the first pixel of the tile's own
    taps: list[list[list[int]]]


def _cut(phases: list[Axis]) -> _Cut:
    stride, left = phases[0].stride, sorted({s for phase in phases for s in phase.shifts})
    corners = []
    while left:
        first = left[0]
        corners.append(first if first + 2 * stride in left else first - stride)
        left = [shift for shift in left if shift not in range(first, first + 3 * stride, stride)]
    taps = []
    for phase in phases:
        unused = dict(zip(phase.shifts, phase.taps, strict=True))
        taps.append([[unused.pop(c + i * stride, -1) for i in range(3)] for c in corners])
    return _Cut(corners, taps)


def _points(taps: list[int]) -> range:
    return range(taps[0] < 0, 6 - (taps[2] < 0)) if max(taps) >= 0 else range(0)


def _tiles(job: Pass) -> tuple[int, int, int]:
    down, across = -(-job.down[0].outputs // 4), -(-job.across[0].outputs // 4)
    return down, across, job.out[0] * down * across


def _vectors(count: int) -> int:
    return -(-count // LANES)


def _patches(job: Pass) -> int:
    return len(_cut(job.down).corners) * len(_cut(job.across).corners)


def _layers(job: Pass) -> int:
    return len(job.deep[0].taps)


def _slots(job: Pass, tiles: int) -> int:
    """The most that this many tiles in a row can need."""
    stacks, stride = (tiles + job.out_depth - 2) // job.out_depth + 1, job.deep[0].stride
    overlap = _layers(job) - stride
    return tiles * stride + overlap * (stacks if overlap > 0 else 1)


def _filter_vectors(job: Pass) -> int:
    return _patches(job) * job.phases * _layers(job) * job.source[1] * _vectors(job.out[1])


def _keeps_filters(job: Pass) -> bool:
    return _filter_vectors(job) * LANES * POINTS <= MOST_KEPT


def _largest_block(job: Pass, keeps_filters: bool) -> int:
    """Small blocks stay in cache, and large ones repay a pass over the filters."""
    if _layers(job) > 1:  # and the slots that neighbouring blocks both transform
        return 96
    if _patches(job) * job.source[1] <= 16 and job.out[1] <= 32:
        return 24
    if keeps_filters:
        return 18
    return 66 if _patches(job) == 1 else 36


def winograd_cost(job: Pass) -> float:
    """It does not depend on the number of threads, so neither does the choice."""
    phases, tiles, channels = job.phases, _tiles(job)[2], job.source[1]
    if job.deep[0].step > 1:  # the input gradient of a stride in depth
        return math.inf
    if job.groups > 1 or job.is_dilated or job.zero_taps or phases > _MOST_PIECES:
        return math.inf
    if not 0 < _patches(job) * phases <= _MOST_PIECES or math.prod(job.weight[-2:]) == 1:
        return math.inf
    points = math.prod(
        sum(len(_points(taps)) for phase in _cut(axes).taps for taps in phase)
        for axes in (job.down, job.across)
    )
    terms, block = channels * _layers(job) + _SETUP_TERMS, _largest_block(job, _keeps_filters(job))
    products = 1.1 * whole_tiles(tiles) * points * terms * _vectors(job.out[1])
    transforms = _patches(job) * _vectors(channels) * _PATCH_COST * _slots(job, block) / block
    transforms += phases * _vectors(job.out[1]) * _TILE_COST
    times = min(-(-tiles // _largest_block(job, False)), 2 if _keeps_filters(job) else tiles)
    filters = _filter_vectors(job) * _FILTER_COST
    if _filter_vectors(job) * LANES * POINTS > MOST_CACHED:
        filters += filters // 2  # they come from main memory
    return products + tiles * transforms + times * filters


def _tables(job: Pass) -> tuple[Array, Array]:
    """The corner of each patch; and for each phase and patch, a mask of points and nine taps."""
    down, across = _cut(job.down), _cut(job.across)
    pieces = []
    for phase in itertools.product(down.taps, across.taps):
        for rows, columns in itertools.product(*phase):
            pieces.append(sum(1 << 6 * i + j for i in _points(rows) for j in _points(columns)))
            pieces += [
                -1 if min(y, x) < 0 else y * job.weight[-1] + x for y in rows for x in columns
            ]
    corners = list(itertools.product(down.corners, across.corners))
    return np.array(corners, np.int64).ravel(), np.array(pieces, np.int64)


def _panel_parts(job: Pass, panels: int, tiles: int) -> int:
    """Every part transforms all of the operand that is not split, so that should be the smaller."""
    filters = _filter_vectors(job) * _FILTER_COST
    patches = tiles * _patches(job) * _vectors(job.source[1]) * _PATCH_COST
    return math.gcd(job.parts, panels) if filters > patches else 1


class _Launch:
    """What a kernel is given, apart from the arrays of data."""

    def __init__(self, job: Pass, mode: Mode) -> None:
        (_, channels, height, width), (_, columns, out_height, out_width) = job.source, job.out
        (down, across, tiles), (deep,), layers = _tiles(job), job.deep, _layers(job)
        panel = panel_width(columns) if _vectors(columns) % 2 else 2 * LANES
        panels = -(-columns // panel)
        chunk = _GRADIENT_CHUNK if mode is Mode.CORRELATES and channels > _CHUNK else _CHUNK
        chunk = min(chunk, _vectors(channels) * LANES, _vectors(-(-DEPTH // layers)) * LANES)
        chunks = -(-channels // chunk)

        panel_parts = 1 if mode is Mode.KEEPS else _panel_parts(job, panels, tiles)
        task_panels = panels // panel_parts if mode in (Mode.KEEPS, Mode.CORRELATES) else 1
        largest = _largest_block(job, mode is Mode.KEEPS)
        if mode is Mode.CORRELATES and layers == 1 and _patches(job) * channels <= _MOST_SPREAD:
            largest = _GRADIENT_BLOCK
        shares = min(job.parts // panel_parts, tiles)
        if mode is Mode.CORRELATES:
            shares = copies_for(shares, max(tiles // largest, shares), math.prod(job.weight))
        own_tiles = -(-tiles // shares)
        block = whole_tiles(-(-own_tiles // -(-own_tiles // largest)))

        corners, pieces = _tables(job)
        products = sum(int(mask).bit_count() for mask in pieces[::PIECE]) * chunks * panels
        is_fetched = max(channels, columns) <= _MOST_FETCHED_CHANNELS and job.depth == 1
        sizes = [is_fetched * math.prod(shape) * block // tiles for shape in (job.source, job.out)]
        planes = _slots(job, block) * chunk, block * panel, whole_tiles(chunk * layers) * panel
        keeps_filters = mode in (Mode.KEEPS, Mode.CACHES)
        t = Tiling._make([
            job.depth, job.out_depth, deep.stride, min(deep.shifts), layers,
            math.prod(job.weight[-2:]), (job.out_depth - 1) * deep.stride + layers,
            height, width, channels, job.down[0].stride, job.across[0].stride,
            out_height, out_width, columns, job.down[0].step, job.across[0].step, len(job.across),
            *job.weight_strides, down, across, tiles, block, _slots(job, block), chunk, panel,
            task_panels * panel, int(keeps_filters),
            *[-(-size // products // LINE) * LINE for size in sizes],
            *[size + LINE for size in planes],
        ])  # fmt: skip

        self.parts, self.shares, self.tiling, self.panels = job.parts, shares, t, panels
        by_channel = np.add.outer(np.arange(chunk), (np.array(deep.shifts) - t.front) * chunk)
        self.tables = corners, pieces, np.resize(by_channel, whole_tiles(by_channel.size)), t
        homes = len(pieces) // PIECE * chunks * panels if keeps_filters else 1
        self.filters = homes * POINTS * t.filter_plane
        blocks = POINTS * (_patches(job) * chunks * t.input_plane + t.output_plane)
        self._scratch = kernels.staging_size(t) + blocks + (mode is not Mode.CACHES) * self.filters

    def scratch(self, like: Array) -> tuple[Array, Array]:
        """Room for each part's floats, and for its table of tiles."""
        floats = pool.scratch(self.parts, self._scratch, like.dtype)
        return floats, pool.scratch(self.parts, self.tiling.block, _INT64)


class Winograd:
    """It leaves the outputs that their neighbours would leak into to the direct algorithm."""

    order = CHANNELS_LAST

    def __init__(self, job: Pass) -> None:
        self._plain = _Launch(job, Mode.KEEPS if _keeps_filters(job) else Mode.REPEATS)
        self._caching = None if _keeps_filters(job) else _Launch(job, Mode.CACHES)
        self._key = "transformed", job.is_backward, self._plain.tables[1].tobytes()
        self._job, self._probes = job, winograd_leaks.probes_for(job)

    @functools.cached_property
    def _direct(self) -> Direct:
        return Direct(self._job)

    def convolve(
        self, source: Array, weight: Array, bias: Array, out: Array, how: Epilogue, cache: Cache
    ) -> None:
        launch, found, kept = self._plain, None, _NOTHING
        if cache is not None and self._caching and self._caching.filters <= MOST_CACHED:
            launch, found = self._caching, cache.get(self._key)
            kept = pool.aligned(launch.filters, out.dtype) if found is None else found
        peaks = pool.empty((launch.tiling.total,), out.dtype)
        leaks = pool.empty((self._job.phases * len(peaks),), _INT64)
        kernels.winograd_convolve(
            launch.parts, source, weight, bias, out, *launch.tables, self._probes, peaks, leaks,
            how, *launch.scratch(out), kept, kept is found, new_queue(launch.parts),
        )  # fmt: skip
        if cache is not None and kept is not _NOTHING:
            cache[self._key] = kept  # only now, since another thread may look
        capture.when(leaks, self._mend, leaks, source, weight, bias, out, how, cache)

    def _mend(self, leaks: Array, *arguments: Any) -> None:
        chosen = winograd_leaks.output_masks(leaks, self._job, self._plain.tiling)
        self._direct.convolve(*arguments, chosen=chosen)  # type: ignore[misc]


class WinogradCorrelator:
    """If one tap's gradient would be lost in another's rounding, it starts again, directly."""

    order = CHANNELS_LAST
    rounds_once = False

    def __init__(self, job: Pass) -> None:
        self._job, self._launch = job, _Launch(job, Mode.CORRELATES)
        self.copies, self._quotas = self._launch.shares, winograd_leaks.quotas_for(job)

    @functools.cached_property
    def _direct(self) -> DirectCorrelator:
        return DirectCorrelator(self._job)

    def correlate(self, source: Array, dout: Array, out: Array, how: Epilogue) -> None:
        launch, parts, t = self._launch, self._launch.parts, self._launch.tiling
        peaks = pool.empty(((1 + launch.panels) * t.total,), out.dtype)
        arguments = *launch.tables, peaks, *launch.scratch(out), self.copies, new_queue(parts)
        kernels.winograd_correlate(parts, source, dout, out, *arguments)
        leaks = pool.empty((math.prod(self._job.weight[2:]),), _INT64)
        winograd_leaks.find_leaking_taps(parts, source, dout, self._quotas, t, peaks, leaks)
        capture.when(leaks, self._start_again, source, dout, out, how)

    def _start_again(self, source: Array, dout: Array, out: Array, how: Epilogue) -> None:
        size = len(out) // self.copies
        partial = pool.empty((self._direct.copies * size,), out.dtype)
        self._direct.correlate(source, dout, partial, how)
        add_copies(partial, out[:size])
        out[size:] = 0
