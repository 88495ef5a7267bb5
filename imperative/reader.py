"""Readers, as fluid scripts use them: functions that return an iterator of samples.

Each function here makes a new reader from others. New code should use `io.DataLoader`.
"""

import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from imperative.core.arguments import integer
from imperative.core.errors import not_offered
from imperative.io.sampler import batched

__all__ = [
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "map_readers",
    "multiprocess_reader",
    "shuffle",
    "xmap_readers",
]
__getattr__ = not_offered(__name__)

Reader: TypeAlias = Callable[[], Iterable[Any]]


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    """A reader that groups samples into lists of `batch_size`. `drop_last` omits a short one."""
    size = integer(int(batch_size), "batch_size", minimum=1)
    return lambda: batched(reader(), size, drop_last)


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Shuffles each run of `buf_size` samples, with Python's `random`."""

    def shuffled() -> Iterator[Any]:
        for samples in batched(reader(), max(int(buf_size), 1), drop_last=False):
            random.shuffle(samples)
            yield from samples

    return shuffled


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """A reader of `func(a, b, ...)`, which takes one sample from each of the readers."""
    return lambda: map(func, *(reader() for reader in readers))


def xmap_readers(
    mapper: Callable[[Any], Any],
    reader: Reader,
    process_num: int,
    buffer_size: int,
    order: bool = False,
) -> Reader:
    """`map_readers`, in order and on this thread."""
    return map_readers(mapper, reader)


def buffered(reader: Reader, size: int) -> Reader:
    """The reader itself. Nothing is read ahead."""
    return reader


def chain(*readers: Reader) -> Reader:
    """A reader of all the samples of each of these readers in turn."""
    return lambda: itertools.chain.from_iterable(reader() for reader in readers)


def multiprocess_reader(
    readers: Iterable[Reader], use_pipe: bool = True, queue_size: int = 1000
) -> Reader:
    """`chain`, in this process."""
    return chain(*readers)


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """Joins the readers' samples side by side, into flat tuples."""

    def joined() -> Iterator[Any]:
        for parts in zip(*(reader() for reader in readers), strict=check_alignment):
            yield tuple(x for part in parts for x in (part if isinstance(part, tuple) else [part]))

    return joined


def firstn(reader: Reader, n: int) -> Reader:
    """A reader of only the first `n` samples."""
    return lambda: itertools.islice(reader(), n)


def cache(reader: Reader) -> Reader:
    """Reads everything once, and keeps it."""
    return functools.partial(iter, tuple(reader()))
