"""Data parallelism for a `Model`: keeping it in sync with those of the other ranks."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from imperative.comm import world
from imperative.distributed.data_parallel import DataParallel
from imperative.distributed.replica import Replica
from imperative.nn import Layer


class Outcome(NamedTuple):
    """The results of one rank's batch."""

    samples: int
    losses: list[Any]
    computed: list[list[Any]]  # what each metric's `update` takes


def mean_losses(outcomes: list[Outcome]) -> list[Any]:
    if len(outcomes) == 1:
        return outcomes[0].losses
    weights = [each.samples for each in outcomes]
    return [
        np.array(np.average(list(map(np.mean, parts)), weights=weights), parts[0].dtype)
        for parts in zip(*(each.losses for each in outcomes), strict=True)
    ]


class _Outsiders(Layer):
    """What an optimizer trains besides the network, such as a loss's own weights."""

    def hold(self, tensors: list[Any]) -> None:
        self._parameters = {f"trained tensor {i}": x for i, x in enumerate(tensors)}


class RankSync:
    """In a world of one, none of this changes anything."""

    def __init__(self) -> None:
        self._own: dict[Layer, Replica] = {}  # which act only within `training`
        self._outsiders = _Outsiders()
        self._ranks, self._samples = world.ALONE, 1  # outside a pass, a batch is only this rank's
        self.is_fitting = False
        self.epochs = 0  # for which a Dataset has been sharded, so that each has another order

    def _replicas(self, model: Any) -> list[Replica]:
        if world.current().size == 1:
            return []
        within = set(model.network.parameters())
        trained = getattr(model._optimizer, "_parameter_list", ())
        self._outsiders.hold([x for x in trained if x not in within])
        return [self._replica_of(model.network), self._replica_of(self._outsiders)]

    def _replica_of(self, layer: Layer) -> Replica:
        if isinstance(layer, DataParallel):
            return layer._replica  # noqa: SLF001
        if layer not in self._own:
            self._own[layer] = Replica(layer, is_averaged=False)
        return self._own[layer]

    def copy_first_weights(self, model: Any) -> None:
        """Broadcast rank 0's weights, since only it may have loaded them."""
        for replica in self._replicas(model):
            replica.agree(copies_all=True)

    @contextlib.contextmanager
    def training(self, model: Any, is_averaged: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for replica in self._replicas(model):
                stack.enter_context(replica.starting_alike())
                stack.enter_context(replica.averaging(is_averaged))
            yield

    @contextlib.contextmanager
    def step(self, samples: int) -> Iterator[None]:
        """A step that all ranks take. A batch that is only padding counts as no samples."""
        outer = self._ranks, self._samples
        try:
            self._ranks, self._samples = world.current(), samples
            yield
        finally:
            self._ranks, self._samples = outer

    def is_idle(self) -> bool:
        return self._ranks.size > 1 and not self._samples

    def pooled(self, losses: list[Any], computed: list[list[Any]]) -> list[Outcome]:
        """The outcomes that count, by rank. There is at least one."""
        everyones = self._ranks.gather(Outcome(self._samples, losses, computed), "pooling results")
        return [each for each in everyones if each.samples] or everyones[:1]

    def weight(self, outcomes: list[Outcome] | None = None) -> float | None:
        """What scales this rank's mean losses, so that every sample of the step weighs the same.

        Before there are outcomes, it has to ask the other ranks.
        """
        if self._ranks.size == 1:
            return None
        if outcomes is None:
            total = sum(self._ranks.gather(self._samples, "counting samples"))
        else:
            total = sum(each.samples for each in outcomes)
        return self._samples * self._ranks.size / max(total, 1)
