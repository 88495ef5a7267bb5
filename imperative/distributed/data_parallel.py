"""DataParallel: the layer that users see. `replica` does the work."""

import contextlib
from typing import Any

from imperative.comm import buckets, world
from imperative.core.arguments import number
from imperative.core.dispatch import builder_for
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves
from imperative.distributed.replica import Replica
from imperative.nn import Layer


def expect_no_group(group: object) -> None:
    if group is not None:
        raise ValueError(f"the only group is the whole job, so leave it out; got {group!r}")


class DataParallel(Layer):
    """Wraps a layer so that all ranks train one model, each on its own batches.

    Making it copies rank 0's state to the others. Each `backward` that reaches the layer then
    leaves the mean of the ranks' gradients. It has the layer's own state keys, so its checkpoints
    load into the bare layer.

    Args:
        layers: The model.
        comm_buffer_size: Gradients travel in buckets of this many megabytes, while the backward
            pass goes on.
        last_comm_buffer_size: The size of the last bucket, in megabytes.
        find_unused_parameters: It has no effect. A parameter that a rank did not use always counts
            as a gradient of zero there.

    >>> model = paddle.DataParallel(nn.Linear(4, 2))
    >>> model(paddle.ones([3, 4])).shape, list(model.state_dict())
    ([3, 2], ['weight', 'bias'])
    """

    def __init__(
        self,
        layers: Layer,
        strategy: Any = None,
        comm_buffer_size: float = buckets.USUAL_MEGABYTES,
        last_comm_buffer_size: float = buckets.LAST_MEGABYTES,
        find_unused_parameters: bool = False,
        group: None = None,
    ) -> None:
        super().__init__()
        if not isinstance(layers, Layer):
            raise TypeError(f"DataParallel needs a Layer, got {type(layers).__name__}")
        expect_no_group(group)
        asked = getattr(strategy, "nranks", None)
        world.expect_size(asked, f"the strategy is for {asked} ranks", unset=None)
        usual = number(comm_buffer_size, "comm_buffer_size", low=0)
        last = number(last_comm_buffer_size, "last_comm_buffer_size", low=0)
        self._layers, self._replica = layers, Replica(layers, usual, last)

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        tensors = [leaf for leaf in leaves((inputs, kwargs)) if isinstance(leaf, Tensor)]
        if (builder := builder_for(*tensors)) is not None and builder.is_static:
            builder.program.is_parallel = True
            return super().__call__(*inputs, **kwargs)
        with self._replica.starting_alike():
            return super().__call__(*inputs, **kwargs)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._layers(*inputs, **kwargs)

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        """A `with` block in which gradients add up on each rank, without being exchanged.

        The next `backward` after the block averages their totals.
        """
        return self._replica.averaging(False)

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Return the loss unchanged, since `backward` takes the mean. It is for older scripts."""
        return loss

    def apply_collective_grads(self) -> None:
        """Do nothing, since `backward` averages the gradients. It is for older scripts."""

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """The wrapped layer's state, under its own keys."""
        return self._layers.state_dict(*args, **kwargs)
