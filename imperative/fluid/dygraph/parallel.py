"""Data parallelism, as Paddle 1.8 spelled it."""

from typing import Any

from imperative import distributed
from imperative.distributed import ParallelEnv
from imperative.distributed import ParallelEnv as Env
from imperative.distributed import ParallelEnv as ParallelStrategy
from imperative.distributed.data_parallel import DataParallel as _DataParallel
from imperative.fluid.layers.base import Layer
from imperative.fluid.namespaces import missing

__all__ = ["DataParallel", "Env", "ParallelEnv", "ParallelStrategy", "prepare_context"]
__getattr__ = missing(__name__)


def prepare_context(strategy: Any = None) -> Any:
    """Join the job, as `distributed.init_parallel_env` does, and return a strategy.

    The strategy is a `ParallelEnv`, which scripts pass on to `DataParallel`.
    """
    distributed.init_parallel_env()
    return strategy if isinstance(strategy, ParallelStrategy) else ParallelStrategy()


class DataParallel(_DataParallel, Layer):
    """Wraps a layer so that its gradients are averaged over the ranks, as in `paddle.DataParallel`.

    The averaging happens once, in `backward`, whether or not the script calls `scale_loss` and
    `apply_collective_grads`.
    """
