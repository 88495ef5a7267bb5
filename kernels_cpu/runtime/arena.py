"""Placing buffers in one block of memory, so that those whose lives do not overlap share it."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

Buffer = TypeVar("Buffer")


class Life(NamedTuple):
    """A buffer's bytes, and the first and the last step that use it."""

    size: int
    first: int
    last: int


def place(uses: Sequence[dict[Buffer, int]], alignment: int) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the arena's size, from the sizes of those that each step uses."""
    lives: dict[Buffer, Life] = {}
    for time, sizes in enumerate(uses):
        for buffer, size in sizes.items():
            lives[buffer] = Life(size, lives[buffer].first if buffer in lives else time, time)
    offsets, total = pack(list(lives.values()), alignment)
    return dict(zip(lives, offsets, strict=True)), total


def pack(lives: Sequence[Life], alignment: int) -> tuple[list[int], int]:
    """Each buffer's offset, and the arena's size. Each takes the smallest hole that it fits."""
    sizes = [-(-life.size // alignment) * alignment for life in lives]
    events = [(life.first, False, -life.size, i) for i, life in enumerate(lives) if life.size]
    events += [(life.last, True, 0, i) for i, life in enumerate(lives) if life.size]
    offsets, total = [0] * len(lives), 0
    holes: list[tuple[int, int]] = []  # their starts and ends, in order
    for _, is_freed, _, i in sorted(events):
        if is_freed:
            _release(holes, offsets[i], offsets[i] + sizes[i])
        elif fits := [(b - a, n) for n, (a, b) in enumerate(holes) if b - a >= sizes[i]]:
            room, n = min(fits)
            offsets[i], end = holes[n]
            holes[n : n + 1] = [(offsets[i] + sizes[i], end)] * (room > sizes[i])
        else:
            offsets[i] = holes.pop()[0] if holes and holes[-1][1] == total else total
            total = offsets[i] + sizes[i]
    return offsets, total


def _release(holes: list[tuple[int, int]], start: int, end: int) -> None:
    n = bisect.bisect(holes, (start, end))
    if n < len(holes) and holes[n][0] == end:
        end = holes.pop(n)[1]
    if n and holes[n - 1][1] == start:
        n -= 1
        start = holes.pop(n)[0]
    holes.insert(n, (start, end))
