"""The processes that train together. Without a launcher it is a world of one, which needs no MPI.

Every exchange has a `purpose`, in words that can follow "rank 1 is at". All ranks must give the
same, so ranks that have fallen out of step get an error where they would hang or mix up their data.
"""

import contextlib
import importlib
import os
import threading
import uuid
from collections.abc import Iterator
from typing import Any, NoReturn, TypeVar

from imperative.core import launcher
from imperative.core.modes import modes
from kernels_cpu import Array

Item = TypeVar("Item")


class World:
    """A world of one. `mpi.MpiWorld` has several ranks."""

    rank, size, local_rank = 0, 1, 0
    meetings = 0  # how many exchanges there have been

    def description(self) -> str:
        return "one process"

    def meet(self, purpose: str) -> None:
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


class _Onlooker(World):
    """The world as a rank's child sees it, such as a loader's worker."""

    def __init__(self, launched: launcher.Launch) -> None:
        if launched.size is None:
            raise RuntimeError("call distributed.init_parallel_env before starting other processes")
        self.rank, self.size = launched.rank, launched.size
        self.local_rank = launched.local_rank or 0

    def _refuse(self, *_: Any) -> NoReturn:
        raise RuntimeError(
            f"this process is a child of rank {self.rank}, so it cannot talk to the other ranks. "
            "Do that in the rank itself, or start this one with IMPERATIVE_DISTRIBUTED=0."
        )

    meet = gather = share = sum = call_meeting = _refuse  # type: ignore[assignment]


ALONE = World()
_world: World | None = None
_joining = threading.RLock()


def _join() -> World:
    if (launched := launcher.launch()) is None:
        launcher.expect_no_other_launcher()
        return ALONE
    if launcher.is_child():
        return _Onlooker(launched)
    try:
        importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # the second is for mpi4py without a library
        raise ImportError(
            f"a launcher started this process ({launched.source} is set), but MPI cannot be loaded "
            f'({error}). In the checkout, run pip install ".[mpi]", and pip install mpich if there '
            "is no MPI library. For separate runs, set IMPERATIVE_DISTRIBUTED=0."
        ) from error
    return importlib.import_module("imperative.core.mpi").join(launched)  # type: ignore[no-any-return]


def current() -> World:
    """The first call starts MPI under a launcher, and waits for the other ranks."""
    global _world
    if _world is None:
        with _joining:
            _world = _world or _join()
    return _world


def expect_size(asked: object, claim: str, unset: object) -> None:
    """For an argument that names a number of ranks, which only the launcher can choose."""
    if asked not in (unset, size := current().size):
        raise ValueError(f"{claim}, but this job has {size}. Start it with mpiexec -n {asked}.")


def joined() -> World:
    """As `current`, but a world of one until something has needed the other ranks."""
    return _world or ALONE


def partners() -> World:
    """The ranks that layers work with."""
    return ALONE if modes.is_alone else current()


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """For tools that run a model and leave no mark on it, so that any one rank may use them."""
    outer = modes.is_alone
    try:
        modes.is_alone = True
        yield
    finally:
        modes.is_alone = outer


def local_rank() -> int:
    """It starts MPI only if the launcher does not say."""
    if (launched := launcher.launch()) is None:
        return 0
    if launched.local_rank is None:
        with contextlib.suppress(ImportError):  # training will report that
            return current().local_rank
    return launched.local_rank or 0


def _leave_to_parent() -> None:
    global _world
    _world = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
launcher.watch_for_failure()
