"""What is offered of `fluid.contrib`. This module is also its `reader`."""

from collections.abc import Iterator
from typing import Any

from imperative.comm import world
from imperative.fluid.namespaces import also_at, missing
from imperative.io.sampler import batched
from imperative.reader import Reader

__all__ = ["distributed_batch_reader"]
__getattr__ = missing(__name__)


def distributed_batch_reader(batch_reader: Reader) -> Reader:
    """Shards a reader's batches over the ranks, round-robin. As in Paddle, a last round that has
    too few for all is left out."""

    def own_batches() -> Iterator[Any]:
        ranks = world.current()
        return (each[ranks.rank] for each in batched(batch_reader(), ranks.size, drop_last=True))

    return own_batches


also_at(__name__, f"{__name__}.reader")
