"""Loaders for a `Model`, each with this rank's part of the data."""

import copy
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from imperative.comm import world
from imperative.io import BatchSampler, DataLoader, Dataset, DistributedBatchSampler


class _RoundRobin(BatchSampler):
    """The batches that one process would take, split among the ranks. No sample is repeated."""

    def __iter__(self) -> Iterator[list[int]]:
        return itertools.islice(
            super().__iter__(), world.current().rank, None, world.current().size
        )

    def __len__(self) -> int:
        return len(range(world.current().rank, super().__len__(), world.current().size))


def _loader(data: Any, batch_size: int, workers: int, **order: bool) -> Iterable[Any]:
    if data is None:
        raise ValueError("needs a Dataset, or a DataLoader or other iterable of batches; got None")
    if not isinstance(data, Dataset):
        return data  # type: ignore[no-any-return]
    order = {**order, "shuffle": False} if hasattr(data, "__iter__") else order
    return DataLoader(data, batch_size=batch_size, num_workers=workers, **order)  # type: ignore[arg-type]


def _can_be_sharded(data: Any) -> bool:
    return world.current().size > 1 and isinstance(data, Dataset) and not hasattr(data, "__iter__")


def for_training(
    data: Any, batch_size: int, workers: int, shuffle: bool, drop_last: bool, epoch: int
) -> Iterable[Any]:
    if not _can_be_sharded(data):
        return _loader(data, batch_size, workers, shuffle=shuffle, drop_last=drop_last)
    sampler = DistributedBatchSampler(data, batch_size, shuffle=shuffle, drop_last=drop_last)
    sampler.set_epoch(epoch)
    return DataLoader(data, batch_sampler=sampler, num_workers=workers)


def for_testing(data: Any, batch_size: int, workers: int) -> Iterable[Any]:
    if _can_be_sharded(data):
        sampler = _RoundRobin(data, batch_size=batch_size)
        return DataLoader(data, batch_sampler=sampler, num_workers=workers)
    given: Any = getattr(data, "batch_sampler", None)
    if type(given) is not DistributedBatchSampler or not 1 < given.nranks == world.current().size:
        return _loader(data, batch_size, workers)
    loader = copy.copy(data)  # without the repeats that would bias a metric
    loader.batch_sampler = _RoundRobin(
        given.data_source, batch_size=given.batch_size, drop_last=given.drop_last
    )
    return loader  # type: ignore[no-any-return]


def is_sharded(batches: Any) -> bool:
    return isinstance(getattr(batches, "batch_sampler", None), _RoundRobin)


def steps_in(batches: Any, most: int | None = None) -> int | None:
    """How many steps the rank with the most batches has, if all know theirs."""
    try:
        own = len(batches)
    except TypeError:
        own = None
    counts: list[Any] = world.current().gather(own, "counting batches")
    if None in counts:
        return most
    longest: int = max(counts)
    return longest if most is None else min(longest, most)
