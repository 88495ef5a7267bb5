"""Samplers: the order in which a loader visits a data set."""

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from imperative.comm import world
from imperative.core.arguments import integer
from imperative.core.modes import building
from imperative.ops.random import randint, randperm


def batched(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        if len(batch) == size or not drop_last:
            yield batch


class Sampler:
    """The base of the samplers, which order a data set. Define `__iter__`, which yields indices."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequenceSampler(Sampler):
    """Every index, in order."""

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler):
    """Yields `num_samples` indices, by default all, in a new random order in each pass.

    With `replacement`, an index may come more than once. `paddle.seed` makes the orders repeatable.
    As in Paddle, a `generator` is an iterator of indices, which are taken in place of random ones.
    """

    generator: Iterator[int] | None = None  # which earlier pickles lack

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Iterator[int] | None = None,
    ) -> None:
        super().__init__(data_source)
        if not isinstance(generator, Iterator | None):
            raise TypeError(
                f"generator must be an iterator of indices, got {type(generator).__name__}. To "
                "repeat a random order, call seed."
            )
        self.replacement, self.generator = replacement, generator
        self._count = None if num_samples is None else integer(num_samples, "num_samples", 1)
        if not replacement and len(self) > len(data_source):
            raise ValueError(
                f"{num_samples} samples out of {len(data_source)} need replacement=True"
            )

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            return itertools.islice(self.generator, len(self))
        total = len(self.data_source)
        with building(None):
            order = randint(0, total, [len(self)]) if self.replacement else randperm(total)
            indices: list[int] = order.tolist()
        return iter(indices[: len(self)])

    def __len__(self) -> int:
        return self.num_samples

    @property
    def num_samples(self) -> int:
        """How many indices a pass yields, by default the length of the data set."""
        return self._count or len(self.data_source)

    @num_samples.setter
    def num_samples(self, count: int) -> None:
        self._count = integer(count, "num_samples", minimum=1)


class SubsetRandomSampler(Sampler):
    """The given indices, in a new random order each time."""

    def __init__(self, indices: Sequence[int]) -> None:
        super().__init__()
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[i] for i in RandomSampler(self.indices))

    def __len__(self) -> int:
        return len(self.indices)


class BatchSampler(Sampler):
    """Yields lists of `batch_size` indices, for a `DataLoader`'s `batch_sampler`.

    Give it either a `dataset`, which it visits in order or with `shuffle`, or a `sampler` of
    indices. `drop_last` leaves out a last batch that is smaller than the others.

    >>> list(BatchSampler(sampler=[4, 2, 0], batch_size=2))
    [[4, 2], [0]]
    """

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset)
        if (dataset is None) == (sampler is None):
            raise ValueError("BatchSampler needs either a dataset or a sampler, and not both")
        if sampler is None:
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        elif shuffle:
            raise ValueError("shuffle=True has no meaning beside a sampler; use a RandomSampler")
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = integer(batch_size, "batch_size", minimum=1)

    def __iter__(self) -> Iterator[list[int]]:
        return batched(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        batches, rest = divmod(len(self.sampler), self.batch_size)
        return batches + (rest > 0 and not self.drop_last)


class WeightedRandomSampler(Sampler):
    """Draws `num_samples` indices in each pass, with chances in proportion to `weights`."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        super().__init__()
        self.weights, self.replacement = np.array(weights, np.float64), replacement
        self.num_samples = integer(num_samples, "num_samples", minimum=1)
        if (
            self.weights.ndim != 1
            or not (self.weights >= 0).all()
            or not 0 < self.weights.sum() < np.inf
        ):
            raise ValueError(
                f"weights must be a list of numbers from 0 up, not all 0; got {self.weights}"
            )

    def __iter__(self) -> Iterator[int]:
        with building(None):
            random = np.random.default_rng(int(randint(2**62)))
        shares = self.weights / self.weights.sum()
        return map(int, random.choice(len(shares), len(self), self.replacement, shares))

    def __len__(self) -> int:
        return self.num_samples


class DistributedBatchSampler(BatchSampler):
    """A batch sampler that gives each rank of a job its own share of the data set.

    Each rank gets `batch_size` samples in a step. Some samples are repeated if that is needed for
    all ranks to get as many.

    Args:
        num_replicas: The number of ranks, by default the job's.
        rank: Whose batches to yield, by default this process's.
        shuffle: Shuffle each pass. The order depends only on the epoch, so all ranks agree on it.
        drop_last: Leave out a last batch that is smaller than the others.

    >>> for rank in 0, 1:
    ...     print(list(DistributedBatchSampler(range(8), 2, num_replicas=2, rank=rank)))
    [[0, 1], [4, 5]]
    [[2, 3], [6, 7]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, batch_size=batch_size, drop_last=drop_last)
        num_replicas = world.current().size if num_replicas is None else num_replicas
        self.nranks = integer(num_replicas, "num_replicas", minimum=1)
        if rank is None:
            rank = world.current().rank if self.nranks > 1 else 0
        self.local_rank = integer(rank, "rank", minimum=0)
        self.shuffle = shuffle
        self.epoch = 0
        if self.local_rank >= self.nranks:
            raise ValueError(f"rank {rank} must be under num_replicas, which is {self.nranks}")
        self.num_samples = -(-len(dataset) // self.nranks)

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch that seeds the next shuffle. It otherwise goes up by 1 each pass."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.data_source)), self.num_samples * self.nranks)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        rounds = batched(order.tolist(), self.batch_size * self.nranks, self.drop_last)
        return (np.split(np.array(each), self.nranks)[self.local_rank].tolist() for each in rounds)

    def __len__(self) -> int:
        batches, rest = divmod(self.num_samples, self.batch_size)
        return batches + (rest > 0 and not self.drop_last)
