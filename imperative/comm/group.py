"""The interface of a process group, and the group of one, which needs no MPI.

Every exchange has a `purpose`, in words that can follow "rank 1 is at". All ranks must give the
same, so ranks that have fallen out of step get an error where they would hang or mix up their data.
"""

import uuid
from typing import TypeVar

from kernels_cpu import Array

Item = TypeVar("Item")


class World:
    """A world of one. `mpi.MpiWorld` has several ranks."""

    rank, size, local_rank = 0, 1, 0
    handshakes = 0  # how many exchanges there have been

    def description(self) -> str:
        return "one process"

    def barrier(self, purpose: str) -> None:
        """Wait for every rank."""

    def gather(self, value: Item, purpose: str) -> list[Item]:
        """Each rank's value, in order. It must be one that can be pickled."""
        return [value]

    def share(self, value: Item, source: int, purpose: str) -> Item:
        """The value that `source` gives."""
        return value

    def sum(self, array: Array, purpose: str) -> Array:
        """The total of the ranks' arrays, which may overwrite this one. It must be row-major."""
        return array

    def moment(self) -> str:
        """32 hex digits that all ranks have alike until their next exchange, and no other job."""
        return uuid.uuid4().hex


ALONE = World()
