"""Names such as `linear_0.w_0`, numbered as Paddle numbers them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator


class Namer:
    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


_namer = Namer()


def switch(namer: Namer) -> Namer:
    """Returns the one that was in use."""
    global _namer
    outer, _namer = _namer, namer
    return outer


def unique_name(stem: str) -> str:
    return f"{_namer.prefix}{stem}_{next(_namer.counters[stem])}"
