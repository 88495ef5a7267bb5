"""How attention is cut into tasks and tiles, and where a thread keeps each in its scratch.

The queries that share a head of keys are its *rows*: row r is position r // group of that group's
head r % group. A *panel* holds `width` rows transposed, a lane for each, so softmax takes no step
across lanes and the microkernel multiplies by it as it is. A thread packs a *chunk* of rows once,
and takes the keys past them a *block* at a time.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from kernels_cpu.microkernel import panel_width, whole_tiles
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Offsets
from kernels_cpu.runtime.simd import LANES
from kernels_cpu.runtime.streaming import LINE

Shape = tuple[int, ...]

_MOST_KEYS = 144  # in a block, so that a panel of scores stays in the first cache
_MOST_ROWS = 512  # in a chunk
_MOST_ELEMENTS = 1 << 16  # likewise
_BAND = 64  # rows whose terms are added to the keys' gradients at once
_MOST_COPIES = 4  # of those gradients, where threads must share a head


class Scratch(NamedTuple):
    """Offsets. The backward pass alone uses those from `douts` on."""

    stage: int  # rows on their way to or from a panel
    keys: int  # a block, with rows `pitch` apart
    values: int
    bias: int  # a panel; after the scores are made, it holds dropout's factors
    statistics: int  # for each panel of the chunk: a peak, a total or its inverse, and a delta
    scores: int  # a band of panels
    queries: int  # the chunk's panels, `depth` long
    sums: int  # likewise: the result, or the queries' gradient
    douts: int
    dscores: int
    paired_keys: int  # the block again, if it is rounded
    query_rows: int  # the chunk as it is, in strips of `strip` columns
    dout_rows: int
    dkeys: int  # a block, in such strips
    dvalues: int
    end: int


class Plan(NamedTuple):
    batch: int
    heads: int  # of keys
    group: int
    rows: int
    keys: int
    width: int
    band: int
    chunk: int
    block: int
    depth: int  # room for the features of a query or of a value
    pitch: int
    stage_pitch: int
    strip: int
    copies: int  # the backward pass has as many tasks for a head, which take its chunks in turn
    parts: int
    at: Scratch
    # Tables of offsets for the microkernel. The last two are for panels that are paired along rows.
    features: Offsets  # along a key
    block_rows: Offsets  # down a block
    panel_rows: Offsets  # down a panel
    band_lanes: Offsets  # across the panels of a band


def rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


def _evenly(size: int, most: int) -> int:
    """The length of the fewest equal pieces that are no longer than `most`."""
    return -(-size // -(-size // most))


def _pitch(size: int) -> int:
    """An odd number of cache lines, so that a column is spread over all the cache's sets."""
    return (-(-size // LINE) | 1) * LINE


@functools.lru_cache(maxsize=256)
def plan_for(query: Shape, value: Shape, is_backward: bool, thread_count: int, terms: int) -> Plan:
    """No size is 0, except perhaps the queries' features. `terms` is 2 for pairs, or else 1."""
    batch, keys, heads, _ = value
    group, features = query[2] // heads, max(query[3], value[3])
    rows, pairs = query[1] * group, batch * heads
    work = pairs * (rows + 2 * LANES) * (keys + LANES) * (features + 16) // LANES
    parts = min(thread_count, threads.parts_for(work * (4 if is_backward else 2)))
    width, strip = panel_width(rows), panel_width(features)
    band = max(_BAND // width, 1) * width
    most = max(min(_MOST_ROWS, _MOST_ELEMENTS // (features or 1)) // (1 + is_backward), band)
    copies = 1
    if parts > 1 and pairs < 4 * parts:  # too few heads to share out evenly
        if is_backward:
            copies = min(parts // math.gcd(parts, pairs), _MOST_COPIES, -(-rows // band))
        pieces = 4 * copies - 3 if is_backward else -(-4 * parts // pairs)
        most = min(most, -(-rows // pieces))
    chunk = rounded_up(_evenly(rows, most), band)
    block = whole_tiles(_evenly(keys, _MOST_KEYS))
    length, depth = rounded_up(block, LANES), rounded_up(whole_tiles(features), LANES)
    pitch, stage_pitch = _pitch(features), _pitch(max(features, block))
    columns = rounded_up(features, strip)
    sizes = [LANES * stage_pitch, block * pitch, block * pitch, length * width, chunk * LANES]
    sizes += [length * band, chunk * depth, chunk * depth, chunk * depth, length * band]
    sizes += [block // 2 * pitch * (terms - 1)]
    sizes += [chunk * columns, chunk * columns, block * columns, block * columns]
    at = Scratch(*itertools.accumulate([rounded_up(size, LINE) for size in sizes], initial=0))
    lanes, across = np.arange(band // terms), width // terms
    return Plan(
        *(batch, heads, group, rows, keys, width, band, chunk, block, depth),
        *(pitch, stage_pitch, strip, copies, parts, at),
        features=np.arange(features),
        block_rows=np.arange(block) * pitch,
        panel_rows=np.arange(block) * across,
        band_lanes=lanes // across * width * length + lanes % across,
    )
