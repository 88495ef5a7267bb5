"""The processes that train together: joining them, and which of them a layer works with."""

import contextlib
import os
import threading
from typing import Any, NoReturn

from imperative.comm import launcher
from imperative.comm.group import ALONE as ALONE
from imperative.comm.group import World as World
from imperative.core import devices
from imperative.core.modes import Context, changed, modes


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

    barrier = gather = share = sum = start_handshake = _refuse  # type: ignore[assignment]


_world: World | None = None
_joining = threading.RLock()


def _join() -> World:
    if (launched := launcher.launch()) is None:
        launcher.expect_no_other_launcher()
        return ALONE
    if launcher.is_child():
        return _Onlooker(launched)
    try:
        from imperative.comm import mpi  # mpi4py is optional, and importing it starts MPI
    except (ImportError, RuntimeError) as error:  # the second is for mpi4py without a library
        raise ImportError(
            f"a launcher started this process ({launched.source} is set), but MPI cannot be loaded "
            f'({error}). In the checkout, run pip install ".[mpi]", and pip install mpich if there '
            "is no MPI library. For separate runs, set IMPERATIVE_DISTRIBUTED=0."
        ) from error
    return mpi.join(launched)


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


def alone() -> Context:
    """For tools that run a model and leave no mark on it, so that any one rank may use them."""
    return changed(modes, "is_alone", True)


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
devices.local_rank = local_rank
