"""Data parallelism in a world of one process."""

from typing import Any

from imperative import nn
from imperative.core.tensor import Tensor
from imperative.fluid.layers.base import Layer
from imperative.fluid.namespaces import missing

__all__ = ["DataParallel", "Env", "ParallelEnv", "prepare_context"]
__getattr__ = missing(__name__)


class ParallelEnv:
    nranks, local_rank, dev_id = 1, 0, 0


Env = ParallelEnv


def prepare_context(strategy: Any = None) -> ParallelEnv:
    return ParallelEnv()


class DataParallel(Layer):
    """It has the state keys of the layer that it wraps."""

    def __init__(self, layers: nn.Layer, strategy: Any = None) -> None:
        super().__init__()
        self._layers = layers

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._layers(*inputs, **kwargs)

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Divided by the number of processes."""
        return loss / ParallelEnv.nranks

    def apply_collective_grads(self) -> None:
        """One process's gradients are their own sum."""

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        return self._layers.state_dict(*args, **kwargs)
