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
    """`distributed.init_parallel_env`. It returns the strategy to give to DataParallel."""
    distributed.init_parallel_env()
    return strategy if isinstance(strategy, ParallelStrategy) else ParallelStrategy()


class DataParallel(_DataParallel, Layer):
    """`paddle.DataParallel`. Gradients are averaged once, in `backward`, whether or not a script
    calls `scale_loss` and `apply_collective_grads`."""
