"""Names such as `linear_0.w_0`, numbered as Paddle numbers them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

_counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def unique_name(stem: str) -> str:
    return f"{stem}_{next(_counters[stem])}"
