"""Data sets: things that give samples."""

import bisect
import itertools
import math
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from imperative.core.arguments import integers
from imperative.core.modes import eagerly
from imperative.core.tensor import Tensor
from imperative.ops.random import randperm

_TENSOR_DATASETS: "weakref.WeakSet[TensorDataset]" = weakref.WeakSet()


class Dataset:
    """The base of data sets that are read by index. Define `__getitem__` and `__len__`.

    A sample is usually a tuple or dict of NumPy arrays, tensors and numbers, which a `DataLoader`
    stacks field by field.

    >>> class Squares(paddle.io.Dataset):
    ...     def __len__(self):
    ...         return 4
    ...
    ...     def __getitem__(self, i):
    ...         return i, i * i
    >>> for x, y in paddle.io.DataLoader(Squares(), batch_size=2):
    ...     print(x.tolist(), y.tolist())
    [0, 1] [0, 1]
    [2, 3] [4, 9]
    """

    def __getitem__(self, idx: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class IterableDataset(Dataset):
    """The base of data sets that are streams. Define `__iter__`, which yields samples.

    Each worker of a `DataLoader` iterates over its own copy, so use `get_worker_info` to give each
    a different part.
    """

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} is a stream, and has no length")


class TensorDataset(Dataset):
    """A data set over tensors or arrays of one length: sample `i` is the tuple of their rows `i`.

    >>> data = paddle.io.TensorDataset([paddle.ones([5, 3]), paddle.arange(5)])
    >>> features, label = data[2]
    >>> len(data), features.shape, label.item()
    (5, [3], 2)
    """

    def __init__(self, tensors: Sequence[Any]) -> None:
        lengths = [len(tensor) for tensor in tensors]
        if len(set(lengths)) != 1:
            raise ValueError(f"TensorDataset needs tensors of one length, got lengths {lengths}")
        self.tensors = tensors
        self._copies: dict[int, tuple[Any, int, Tensor]] = {}
        _TENSOR_DATASETS.add(self)

    def _on_host(self) -> list[Any]:
        """Tensors on a GPU are copied, and copied again once they have changed."""
        tensors = list(self.tensors)
        for i, x in enumerate(tensors):
            if isinstance(x, Tensor) and x.place.is_gpu_place():
                state = x._storage, x._storage.version
                if self._copies.get(i, ())[:2] != state:
                    self._copies[i] = *state, eagerly(x.cpu)
                tensors[i] = self._copies[i][2]
        return tensors

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        return tuple(tensor[idx] for tensor in self._on_host())

    def __len__(self) -> int:
        return len(self.tensors[0])


def prepare_for_workers() -> None:
    """A worker process cannot use the GPU, so it needs copies that are up to date."""
    for dataset in list(_TENSOR_DATASETS):
        dataset._on_host()  # noqa: SLF001


class Subset(Dataset):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: int) -> Any:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset):
    """The samples of several data sets, one set after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self._starts = list(itertools.accumulate(map(len, self.datasets), initial=0))

    def __getitem__(self, idx: int) -> Any:
        position = range(len(self))[idx]
        which = bisect.bisect_right(self._starts, position) - 1
        return self.datasets[which][position - self._starts[which]]

    def __len__(self) -> int:
        return self._starts[-1]


class ChainDataset(IterableDataset):
    """The samples of several streams, one stream after another."""

    def __init__(self, datasets: Iterable[Iterable[Any]]) -> None:
        self.datasets = list(datasets)
        for each in self.datasets:
            if not isinstance(each, Iterable):
                raise TypeError(
                    f"ChainDataset needs streams, got a {type(each).__name__}; use ConcatDataset"
                )

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)


class ComposeDataset(Dataset):
    """Sample i has the fields of sample i of each of several data sets, side by side.

    >>> ComposeDataset([[(1, 2)], ["a"]])[0]
    (1, 2, 'a')
    """

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if len(set(lengths := list(map(len, self.datasets)))) != 1:
            raise ValueError(f"ComposeDataset needs data sets of one length, got lengths {lengths}")

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        samples = [dataset[idx] for dataset in self.datasets]
        parts = [each if isinstance(each, list | tuple) else [each] for each in samples]
        return tuple(itertools.chain(*parts))

    def __len__(self) -> int:
        return len(self.datasets[0])


def random_split(dataset: Any, lengths: Sequence[float], generator: None = None) -> list[Subset]:
    """Random subsets that do not overlap. `lengths` are counts, or fractions that add up to 1."""
    if generator is not None:
        raise ValueError(f"leave out generator={generator!r:.60}; to repeat a split, call seed")
    total = len(dataset)
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        spare = total - sum(counts)
        lengths = [count + (i < spare) for i, count in enumerate(counts)]
    sizes = integers(lengths, "a length", minimum=0)
    if sum(sizes) != total:
        raise ValueError(f"lengths {list(sizes)} must add up to the data set's {total} samples")
    order = eagerly(lambda: randperm(total).tolist())
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [Subset(dataset, order[start:stop]) for start, stop in bounds]
