"""Fleet's collective mode, in which every rank is a worker and there are no servers."""

import copy
from typing import Any

from imperative.amp import AmpScaler
from imperative.core.tensor import Tensor
from imperative.distributed.collectives import barrier
from imperative.distributed.data_parallel import DataParallel
from imperative.distributed.fleet.strategy import DistributedStrategy, expect_data_parallelism
from imperative.distributed.parallel import get_rank, get_world_size, init_parallel_env
from imperative.ir.lookup import program_of
from imperative.ir.static_builder import in_static_mode
from imperative.nn import Layer
from imperative.optimizer import Optimizer


class Fleet:
    """A data-parallel job. The functions of the module `fleet` are the methods of one of these."""

    user_defined_optimizer: Optimizer

    def __init__(self) -> None:
        self._strategy = DistributedStrategy()

    def _adopt(self, strategy: DistributedStrategy | None) -> None:
        if not isinstance(strategy, DistributedStrategy | None):
            raise TypeError(f"strategy must be a fleet.DistributedStrategy, got {strategy!r}")
        self._strategy = strategy or self._strategy
        expect_data_parallelism(vars(self._strategy)["hybrid_configs"])  # it may have been edited

    def init(
        self,
        role_maker: None = None,
        is_collective: bool = False,
        strategy: DistributedStrategy | None = None,
        log_level: int | str = "INFO",
    ) -> "Fleet":
        """Join the other ranks, as `init_parallel_env` does."""
        if role_maker is not None or (not is_collective and get_world_size() > 1):
            raise NotImplementedError(
                "parameter servers and role makers are not offered; "
                "call fleet.init(is_collective=True)"
            )
        self._adopt(strategy)
        init_parallel_env()
        return self

    def worker_index(self) -> int:
        """This process's rank."""
        return get_rank()

    def worker_num(self) -> int:
        """The number of ranks."""
        return get_world_size()

    def is_first_worker(self) -> bool:
        """Whether this is rank 0."""
        return get_rank() == 0

    def barrier_worker(self) -> None:
        """Wait until every rank is here."""
        barrier()

    def distributed_model(self, model: Layer) -> Layer:
        """The model in a `DataParallel`, or as it is if there is only one rank."""
        sizes = self._strategy.fuse_grad_size_in_MB, self._strategy.last_comm_group_size_MB
        return DataParallel(model, None, *sizes) if get_world_size() > 1 else model

    def distributed_optimizer(
        self, optimizer: Optimizer, strategy: DistributedStrategy | None = None
    ) -> Any:
        """Eagerly, the optimizer itself, since the model's backward pass averages the gradients.

        In static mode, a `Fleet` whose `minimize` has the ranks train the program together.
        """
        self._adopt(strategy)
        self.user_defined_optimizer = optimizer
        return copy.copy(self) if in_static_mode() else optimizer

    def distributed_scaler(self, scaler: AmpScaler) -> AmpScaler:
        """The scaler, which from now on skips a step on all ranks if any has overflowed.

        For gradients that a `DataParallel` has averaged, every scaler does so.
        """
        if not isinstance(scaler, AmpScaler):
            raise TypeError(f"scaler must be an amp.GradScaler, got {scaler!r}")
        init_parallel_env()
        scaler._is_distributed = True  # noqa: SLF001
        return scaler

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
    ) -> Any:
        """`Optimizer.minimize`, in a program that then averages its gradients over the ranks."""
        program_of(loss, "loss").is_parallel = True
        optimizer = self.user_defined_optimizer
        return optimizer.minimize(loss, startup_program, parameter_list, no_grad_set)
