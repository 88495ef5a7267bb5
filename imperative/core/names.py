"""Names such as `linear_0.w_0`, numbered as Paddle numbers them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from imperative.core.modes import modes


class Namer:
    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


_namer = Namer()


def switch(namer: Namer | None) -> Namer | None:
    """For this thread, where None is the process's. Returns the one that was in use."""
    outer, modes.namer = modes.namer, namer
    return outer  # type: ignore[no-any-return]


def current() -> Namer:
    return modes.namer or _namer


def unique_name(stem: str) -> str:
    namer = current()
    return f"{namer.prefix}{stem}_{next(namer.counters[stem])}"
