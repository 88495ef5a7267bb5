"""Giving all ranks the same number of steps."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from imperative.comm import world

Batch = TypeVar("Batch")


def turns(batches: Iterable[Batch]) -> Iterator[tuple[Batch, bool]]:
    """As `even_batches`, each with a flag that is true if the batch is only padding."""
    ranks, end = world.current(), object()
    latest: Any = end
    for step, batch in enumerate(itertools.chain(batches, itertools.repeat(end))):
        have_more = ranks.gather(batch is not end, "taking the next batch")
        if not any(have_more):
            return
        latest = latest if batch is end else batch
        if step == 0 and not all(have_more):
            lender = have_more.index(True)
            spare = ranks.share(batch if ranks.rank == lender else None, lender, "lending a batch")
            latest = spare if batch is end else batch
        yield latest, batch is end


def even_batches(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield this rank's batches, and go on for as long as any rank has one.

    That keeps ranks with unequal data in step. A rank that has run out repeats its last batch, and
    one that has none at all borrows another's first.
    """
    return (batch for batch, _ in turns(batches))
