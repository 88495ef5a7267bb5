"""DataLoader: batches of tensors from a data set."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from imperative.core.arguments import integer, number
from imperative.io.collate import as_tensors, default_collate_fn
from imperative.io.dataset import IterableDataset
from imperative.io.sampler import BatchSampler, batched
from imperative.io.workers import in_workers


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


class DataLoader:
    """Iterates over a data set in batches of tensors.

    `collate_fn` turns a list of samples into a batch; by default it stacks them. A `batch_sampler`
    yields lists of indices, in place of `batch_size`, `shuffle` and `drop_last`. A `batch_size` of
    None gives single samples.

    With `num_workers`, that many processes start for each pass. Each seeds `random`, NumPy and
    this package differently, calls `worker_init_fn(id)`, and works `prefetch_factor` batches
    ahead. `places`, `persistent_workers` and the buffer and memory settings are only hints.
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: None = None,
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
        if feed_list is not None or not return_list:
            raise ValueError("feed_list and return_list=False are for static programs; omit them")
        if batch_size is not None:
            batch_size = integer(batch_size, "batch_size", minimum=1)
            collate_fn = collate_fn or default_collate_fn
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
        self.batch_size, self.drop_last = batch_size, drop_last
        self.num_workers = integer(num_workers, "num_workers", minimum=0)
        self.prefetch_factor = integer(prefetch_factor, "prefetch_factor", minimum=1)
        self.timeout, self.worker_init_fn = number(timeout, "timeout", low=0), worker_init_fn

    def __len__(self) -> int:
        """The number of batches."""
        if self.batch_sampler is None:
            raise TypeError("a loader over an IterableDataset has no length")
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        reader = _Reader(self.dataset, self.collate_fn, self.batch_size, self.drop_last)
        requests = itertools.repeat(None) if self.batch_sampler is None else self.batch_sampler
        if not self.num_workers:
            return map(as_tensors, reader(requests))
        settings = self.num_workers, self.prefetch_factor, self.timeout, self.worker_init_fn
        return map(as_tensors, in_workers(reader, requests, self.dataset, *settings))

    __call__ = __iter__
