"""This process's place in a job."""

import dataclasses
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

from imperative.comm import world
from imperative.core import devices
from imperative.core.arguments import expect_hints, one_of
from imperative.core.errors import not_offered, op_error
from imperative.distributed.data_parallel import DataParallel as DataParallel
from imperative.distributed.data_parallel import expect_no_group

__getattr__ = not_offered(__name__)

_is_initialized = False


def init_parallel_env(nccl_config: None = None) -> None:
    """Join the other ranks of the job. Without a launcher, the job is this process alone.

    Whatever needs the other ranks joins them too, but the earlier the better: from here on, ranks
    share their machine's cores, and notice when one of them exits.

    >>> paddle.distributed.init_parallel_env()
    >>> paddle.distributed.is_initialized()
    True
    """
    global _is_initialized
    one_of(nccl_config, "nccl_config", [None])
    world.current()
    _is_initialized = True


def is_initialized() -> bool:
    """Whether `init_parallel_env` has been called, or the ranks have joined otherwise."""
    return _is_initialized or world.joined().size > 1


def is_available() -> bool:
    """True, since a world of one needs no MPI."""
    return True


def get_rank(group: None = None) -> int:
    """This process's number in the job, from 0. By custom, only rank 0 logs and saves.

    >>> paddle.distributed.get_rank()  # without a launcher
    0
    """
    expect_no_group(group)
    return world.current().rank


def get_world_size(group: None = None) -> int:
    """How many processes the job has.

    >>> paddle.distributed.get_world_size()  # without a launcher
    1
    """
    expect_no_group(group)
    return world.current().size


@dataclasses.dataclass(init=False)
class ParallelEnv:
    """This process's place in the job: `rank`, `world_size`, and `device_id`, its GPU's number.

    As in Paddle, these are also called `local_rank`, `nranks` and `dev_id`, so `local_rank` counts
    through the whole job. MPI does the addressing, so the endpoints are empty.

    >>> env = paddle.distributed.ParallelEnv()
    >>> env.rank, env.world_size  # without a launcher
    (0, 1)
    """

    rank: int = 0
    world_size: int = 1
    device_id: int = 0
    local_rank, nranks, dev_id = 0, 1, 0

    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()
        self.world_size = self.nranks = get_world_size()
        self.device_id = self.dev_id = devices.index_for_rank()
        self.current_endpoint, self.trainer_endpoints = "", list[str]()


def spawn(
    func: Callable[..., Any],
    args: Iterable[Any] = (),
    nprocs: int = -1,
    join: bool = True,
    daemon: bool = False,
    **options: Any,
) -> None:
    """Call `func(*args)` in this process. It starts no others: that is the launcher's job."""
    expect_hints(options, "backend", "print_config", "start_method")
    world.expect_size(nprocs, f"nprocs is {nprocs}", unset=-1)
    if not join:
        raise op_error(ValueError, "join=False is not offered, since func runs in this process")
    func(*args)


parallel_helper = SimpleNamespace(_is_parallel_ctx_initialized=is_initialized)  # scripts use it
