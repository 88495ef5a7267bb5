"""The kernels of `depthwise.py`.

A *run* is some neighbouring outputs. Up to three taps that are a stride apart share its loads,
which are a *span*. Tables say all that can be known beforehand, since the loops have neither the
registers nor the time for arithmetic on indices.
"""

from typing import NamedTuple

from numba.cpython.unsafe.tuple import tuple_setitem

from kernels_cpu.microkernel import Epilogue, deliver, is_plain
from kernels_cpu.runtime.kernel import (
    Floats,
    Offsets,
    Positions,
    helper,
    kernel,
    own,
    routine,
    share,
)
from kernels_cpu.runtime.simd import (
    LANES,
    REGISTERS,
    Strip,
    fma,
    fma_strip,
    load,
    peek,
    shuffle,
    store,
    zero_strip,
)
from kernels_cpu.runtime.stealing import claim
from kernels_cpu.runtime.streaming import fetch

RUN = 8 if REGISTERS == 32 else 6
SPAN = RUN + 2
# The fields of a set of three taps: its row in the window, its channel within a group, where its
# span starts from the window's corner, and where each tap's weights or sums start, or -1.
_ROW, _CHANNEL, _START, _TAPS, THREE = 0, 1, 2, 3, 6


class Tables(NamedTuple):
    phases: Offsets  # four for each: its first row and column, and its range of threes
    threes: Offsets  # a phase's are sorted by row
    inside: Positions  # [run, three]: a bit for each pixel of the span that is to be read
    lanes: Positions  # for each channel within a group, a shuffle; none if groups have one of each


class Sizes(NamedTuple):
    images: int
    source_channels: int
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    stride_y: int
    stride_x: int
    step_y: int
    step_x: int
    lines: int  # in an image; a line is one row of each phase
    band: int  # lines
    vectors: int  # for one pixel
    source_lanes: int  # channels that a vector reads
    lanes: int  # and writes
    source_lead: int  # from a line's own row of the source to where prefetching is
    source_fetched: int  # what to prefetch with each run
    fetched: int  # the same, of the outputs


class _Line(NamedTuple):
    """One phase of a line. Offsets are those of its first window and its first output."""

    source: int
    out: int
    outputs: int
    first: int  # of the threes whose rows are in the image
    last: int
    coming: int  # where to start prefetching the source
    soon: int  # and the outputs


@helper
def _band(s: Sizes, task: int) -> tuple[int, int, int]:
    """A task's image and its range of lines."""
    image, band = divmod(task, -(-s.lines // s.band))
    return image, band * s.band, min((band + 1) * s.band, s.lines)


@helper
def _line(t: Tables, s: Sizes, image: int, y: int, phase: int) -> _Line:
    top, left = y * s.step_y + t.phases[4 * phase], t.phases[4 * phase + 1]
    first, last, row = t.phases[4 * phase + 2], t.phases[4 * phase + 3], y * s.stride_y
    while first < last and row + t.threes[first * THREE + _ROW] < 0:
        first += 1
    while first < last and row + t.threes[(last - 1) * THREE + _ROW] >= s.height:
        last -= 1
    source = (image * s.height + row) * s.width * s.source_channels
    out = (image * s.out_height + y * s.step_y) * s.out_width * s.channels
    lead = (s.step_y * s.out_width if s.lines > 1 else 2 * RUN) * s.channels
    turns = phase * -(-s.out_width // (s.step_x * RUN)) * s.vectors
    return _Line(
        source,
        ((image * s.out_height + top) * s.out_width + left) * s.channels,
        -((left - s.out_width) // s.step_x) if top < s.out_height else 0,
        first,
        last,
        source + s.source_lead + turns * s.source_fetched,
        out + lead + turns * s.fetched,
    )


@helper
def _is_whole(t: Tables, s: Sizes) -> bool:
    """Whether no vector needs a mask or a shuffle. The loops are compiled apart for that."""
    return len(t.lanes) == 0 and s.channels % LANES == 0


@helper
def _pixels(pixels: Strip, images: Floats, start: int, step: int, count: int, bits: int) -> Strip:
    """Into a strip of zeros, those that have a bit."""
    for i in range(len(pixels)):
        if bits >> i & 1:
            pixels = tuple_setitem(pixels, i, load(images, start, count))
        start += step
    return pixels


@helper
def _span(
    source: Floats,
    t: Tables,
    s: Sizes,
    corner: int,
    vector: int,
    three: int,
    bits: int,
    is_whole: bool,
) -> Strip:
    first, step = vector * s.source_lanes, s.stride_x * s.source_channels
    start = corner + first + peek(t.threes, three * THREE + _START)
    count = LANES if is_whole else s.source_channels - first
    pixels = _pixels(zero_strip(source, SPAN), source, start, step, count, bits)
    if not is_whole and len(t.lanes):
        wanted = load(t.lanes, peek(t.threes, three * THREE + _CHANNEL) * LANES, LANES)
        for i in range(SPAN):
            pixels = tuple_setitem(pixels, i, shuffle(pixels[i], wanted))
    return pixels


@helper
def _taps(t: Tables, three: int) -> tuple[int, int, int]:
    i = three * THREE + _TAPS
    return peek(t.threes, i), peek(t.threes, i + 1), peek(t.threes, i + 2)


@helper
def _add_tap(weight: Floats, place: int, c: int, count: int, pixels: Strip, run: Strip) -> Strip:
    return run if place < 0 else fma_strip(load(weight, place + c, count), pixels, run)


@helper
def _convolve_runs(
    source: Floats, weight: Floats, bias: Floats, out: Floats, t: Tables, s: Sizes, line: _Line,
    epilogue: Epilogue, is_whole: bool,
) -> None:  # fmt: skip
    coming, soon, step, threes = (
        line.coming,
        line.soon,
        s.step_x * s.channels,
        len(t.threes) // THREE,
    )
    for x in range(0, line.outputs, RUN):
        corner, inside = line.source + x * s.stride_x * s.source_channels, x // RUN * threes
        for vector in range(s.vectors):
            coming, soon = fetch(source, coming, s.source_fetched), fetch(out, soon, s.fetched)
            c, run = vector * s.lanes, zero_strip(out, RUN)
            count = LANES if is_whole else min(s.lanes, s.channels - c)
            for i in range(line.first, line.last):
                v = _span(source, t, s, corner, vector, i, peek(t.inside, inside + i), is_whole)
                left, middle, right = _taps(t, i)
                run = fma_strip(load(weight, left + c, count), v[:-2], run)
                run = _add_tap(weight, middle, c, count, v[1:-1], run)
                run = _add_tap(weight, right, c, count, v[2:], run)
            target, room = line.out + x * step + c, line.outputs - x
            if is_plain(epilogue):
                for i in range(RUN):
                    if i < room:
                        store(out, target + i * step, count, run[i])
                continue
            for i, total in enumerate(run):
                if i < room:
                    deliver(total, out, target + i * step, count, bias, c, epilogue)


@routine
def _convolve_line(
    source: Floats, weight: Floats, bias: Floats, out: Floats, t: Tables, s: Sizes, line: _Line,
    epilogue: Epilogue,
) -> None:  # fmt: skip
    if _is_whole(t, s):
        _convolve_runs(source, weight, bias, out, t, s, line, epilogue, True)
    else:
        _convolve_runs(source, weight, bias, out, t, s, line, epilogue, False)


@kernel
def depthwise_convolve(
    part: int, parts: int, source: Floats, weight: Floats, bias: Floats, out: Floats, t: Tables,
    s: Sizes, epilogue: Epilogue, queue: Offsets,
) -> None:  # fmt: skip
    """The forward pass or the input gradient. A task is a band of one image."""
    while True:
        task = claim(queue, s.images * -(-s.lines // s.band), part, parts)
        if task < 0:
            return
        image, first, last = _band(s, task)
        for y in range(first, last):
            for phase in range(len(t.phases) // 4):
                line = _line(t, s, image, y, phase)
                _convolve_line(source, weight, bias, out, t, s, line, epilogue)


@helper
def _add_products(sums: Floats, place: int, c: int, v: Strip, run: Strip, room: int) -> None:
    if place < 0:
        return
    total = fma(run[0], v[0], load(sums, place + c, LANES))
    for i in range(1, RUN):
        if i >= room:  # what is beyond the edge may be infinite
            break
        total = fma(run[i], v[i], total)
    store(sums, place + c, LANES, total)


@helper
def _correlate_runs(
    source: Floats, dout: Floats, sums: Floats, t: Tables, s: Sizes, line: _Line, is_whole: bool
) -> None:
    coming, soon, step, threes = line.coming, line.soon, s.channels, len(t.threes) // THREE
    for x in range(0, line.outputs, RUN):
        corner, inside = line.source + x * s.stride_x * s.source_channels, x // RUN * threes
        room = min(line.outputs - x, RUN)
        for vector in range(s.vectors):
            coming, soon = fetch(source, coming, s.source_fetched), fetch(dout, soon, s.fetched)
            c, run = vector * s.lanes, zero_strip(dout, RUN)
            count = LANES if is_whole else step - c
            run = _pixels(run, dout, line.out + x * step + c, step, count, (1 << room) - 1)
            for i in range(line.first, line.last):
                v = _span(source, t, s, corner, vector, i, peek(t.inside, inside + i), is_whole)
                left, middle, right = _taps(t, i)
                _add_products(sums, left, vector * LANES, v[:-2], run, room)
                _add_products(sums, middle, vector * LANES, v[1:-1], run, room)
                _add_products(sums, right, vector * LANES, v[2:], run, room)


@routine
def _correlate_line(
    source: Floats, dout: Floats, sums: Floats, t: Tables, s: Sizes, line: _Line
) -> None:
    if _is_whole(t, s):
        _correlate_runs(source, dout, sums, t, s, line, True)
    else:
        _correlate_runs(source, dout, sums, t, s, line, False)


@kernel
def depthwise_correlate(
    part: int, parts: int, source: Floats, dout: Floats, out: Floats, t: Tables, s: Sizes,
    scratch: Floats,
) -> None:  # fmt: skip
    """The weight gradient. Each part writes its own copy. Bands are summed apart to round less."""
    out, sums, step = own(out, part, parts), own(scratch, part, parts), s.channels
    taps = len(out) // step
    out[:] = 0
    first_task, last_task = share(s.images * -(-s.lines // s.band), part, parts)
    for task in range(first_task, last_task):
        image, first, last = _band(s, task)
        sums[: taps * s.vectors * LANES] = 0
        for y in range(first, last):
            _correlate_line(source, dout, sums, t, s, _line(t, s, image, y, 0))
        for tap in range(taps):
            for vector in range(s.vectors):
                c, total = vector * s.lanes, load(sums, (tap * s.vectors + vector) * LANES, LANES)
                count = min(s.lanes, step - c)
                store(out, tap * step + c, count, load(out, tap * step + c, count) + total)
