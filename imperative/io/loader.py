"""DataLoader: batches of tensors from a data set."""

import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from imperative.core import devices
from imperative.core.arguments import integer, number
from imperative.core.modes import eagerly
from imperative.core.place import resolve
from imperative.core.tensor import Tensor
from imperative.io.collate import as_tensors, default_collate_fn
from imperative.io.dataset import IterableDataset, prepare_for_workers
from imperative.io.sampler import BatchSampler, batched
from imperative.io.shared_memory import collate_for_sending
from imperative.io.workers import Workers
from imperative.ops.random import randint

# Not on the loaders themselves, which could then not be copied or pickled.
_idle_workers: "weakref.WeakKeyDictionary[DataLoader, Workers]" = weakref.WeakKeyDictionary()


@dataclass
class _Reader:
    """The part of a loader that a worker needs. A batch size of None passes single samples."""

    dataset: Any
    collate: Callable[[Any], Any] | None
    batch_size: int | None
    drop_last: bool

    def __call__(self, requests: Iterable[Any]) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            size, stream = self.batch_size, self.dataset
            groups = stream if size is None else batched(stream, size, self.drop_last)
            items = (item for _, item in zip(requests, groups, strict=False))
        elif self.batch_size is None:
            items = (self.dataset[index] for (index,) in requests)
        else:
            items = ([self.dataset[index] for index in indices] for indices in requests)
        for item in items:
            yield item if self.collate is None else self.collate(item)


def _on_cpu(items: Iterable[Any]) -> Iterator[Any]:
    """Take each item with the CPU as the current device."""
    with devices.on(devices.CPU):
        remaining, end = iter(items), object()
    while True:
        with devices.on(devices.CPU):
            item = next(remaining, end)
        if item is end:
            return
        yield item


class DataLoader:
    """Iterates over a data set in batches of tensors. Its `len` is the number of batches.

    The data set's code runs with the CPU as its current device. The buffer settings have no effect.

    Args:
        dataset: A `Dataset`, an `IterableDataset`, or anything with a length and indexing.
        feed_list: The input variables of a static program, for `return_list=False`.
        places: The device that batches go to, or a list of which the first is used. By default it
            is the current device.
        return_list: If False, each batch is a feed: a dict by the names in `feed_list`.
        batch_sampler: Yields lists of indices, in place of `batch_size`, `shuffle` and `drop_last`.
        batch_size: How many samples a batch has. None gives single samples, with no batch axis.
        shuffle: Visit the samples in a new random order in each pass.
        drop_last: Leave out a last batch that is smaller than the others.
        collate_fn: Turns a list of samples into a batch. By default each field is stacked.
        num_workers: How many processes load batches. With 0, this process does. Each worker seeds
            `random`, NumPy and this package differently.
        prefetch_factor: How many batches each worker prepares ahead.
        use_shared_memory: Send large arrays through shared memory where there is room, instead of
            through a pipe.
        timeout: How many seconds to wait for a worker's batch. With 0, there is no limit.
        worker_init_fn: Called in each new worker, with its number.
        persistent_workers: Keep the workers, with their copies of the data set, from one complete
            pass to the next. Otherwise each pass starts new ones.

    >>> data = paddle.io.TensorDataset([paddle.ones([5, 3]), paddle.arange(5)])
    >>> for features, labels in paddle.io.DataLoader(data, batch_size=3):
    ...     print(features.shape, labels.tolist())
    [3, 3] [0, 1, 2]
    [2, 3] [3, 4]
    """

    use_shared_memory, persistent_workers = True, False  # for loaders in old pickles

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Tensor] | None = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        if not return_list and not feed_list:
            raise ValueError("return_list=False needs the program's inputs as feed_list")
        self._feed_names = None if return_list else [variable.name for variable in feed_list or ()]
        self._place = next(iter(places), None) if isinstance(places, list | tuple) else places
        if batch_size is not None:
            batch_size = integer(batch_size, "batch_size", minimum=1)
        if isinstance(dataset, IterableDataset):
            if shuffle or batch_sampler is not None:
                raise ValueError("an IterableDataset sets its own order; omit shuffle and samplers")
        elif batch_sampler is None:
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size or 1, drop_last)
        elif batch_size != 1 or shuffle or drop_last:
            raise ValueError(
                "a batch_sampler replaces batch_size, shuffle and drop_last; omit them"
            )
        self.dataset, self.batch_sampler, self.collate_fn = dataset, batch_sampler, collate_fn
        self.batch_size = getattr(batch_sampler, "batch_size", batch_size) if batch_size else None
        self.drop_last = drop_last
        self.num_workers = integer(num_workers, "num_workers", minimum=0)
        self.prefetch_factor = integer(prefetch_factor, "prefetch_factor", minimum=1)
        self.timeout, self.worker_init_fn = number(timeout, "timeout", low=0), worker_init_fn
        self.use_shared_memory, self.persistent_workers = use_shared_memory, persistent_workers

    def __len__(self) -> int:
        """The number of batches."""
        if self.batch_sampler is None:
            raise TypeError("a loader over an IterableDataset has no length")
        return len(self.batch_sampler)

    def _batches(self) -> Iterator[Any]:
        default = collate_for_sending if self.num_workers else default_collate_fn
        collate = self.collate_fn or (default if self.batch_size else None)
        reader = _Reader(self.dataset, collate, self.batch_size, self.drop_last)
        requests = itertools.repeat(None) if self.batch_sampler is None else self.batch_sampler
        with devices.on(devices.CPU):
            seed = int(randint(2**31))  # drawn without workers too, so that they change no order
            workers = self._workers(reader, seed) if self.num_workers else None
        if workers is None:
            yield from map(self._delivered, _on_cpu(reader(requests)))
            return
        try:
            yield from workers.batches(_on_cpu(requests), self._delivered, self.timeout)
        except BaseException:  # also when the pass is abandoned
            workers.stop()
            raise
        if self.persistent_workers:
            _idle_workers[self] = workers
        else:
            workers.stop()

    def _workers(self, reader: _Reader, seed: int) -> Workers:
        if (idle := _idle_workers.pop(self, None)) and idle.owner == os.getpid():
            return idle
        prepare_for_workers()
        settings = self.num_workers, self.prefetch_factor, self.worker_init_fn
        return Workers(reader, self.dataset, *settings, seed, self.use_shared_memory)

    def _delivered(self, batch: Any) -> Any:
        with devices.on(resolve(self._place)):
            batch = as_tensors(batch)
        if self._feed_names is None:
            return batch
        fields = batch if isinstance(batch, list | tuple) else [batch]
        return dict(zip(self._feed_names, fields, strict=True))

    def __iter__(self) -> Iterator[Any]:
        """Data is loaded eagerly, also in static mode."""
        batches, end = self._batches(), object()
        while (batch := eagerly(next, batches, end)) is not end:
            yield batch

    __call__ = __iter__
