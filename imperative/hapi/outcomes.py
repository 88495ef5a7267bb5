"""What the ranks tell each other of a step, so that all report the same figures."""

from typing import Any, NamedTuple

import numpy as np

from imperative.core.world import World


class Outcome(NamedTuple):
    """Of one rank's batch."""

    size: int  # 0 if the batch only fills a gap
    losses: list[Any]
    computed: list[list[Any]]  # what each metric's `update` takes


def pooled(ranks: World, own: Outcome) -> list[Outcome]:
    """Those that count, by rank. There is at least one."""
    everyones = ranks.gather(own, "pooling results")
    return [each for each in everyones if each.size] or everyones[:1]


def weight_among(outcomes: list[Outcome], size: int, ranks: int) -> float:
    """What a batch's mean loss is multiplied by, so that every sample weighs the same."""
    return size * ranks / max(sum(each.size for each in outcomes), 1)


def mean_losses(outcomes: list[Outcome]) -> list[Any]:
    if len(outcomes) == 1:
        return outcomes[0].losses
    sizes = [each.size for each in outcomes]
    return [
        np.array(np.average(list(map(np.mean, parts)), weights=sizes), parts[0].dtype)
        for parts in zip(*(each.losses for each in outcomes), strict=True)
    ]
