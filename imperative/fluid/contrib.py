"""Recurrent layers and training helpers from Paddle's `fluid.contrib`.

They can also be imported from its old submodules, such as `contrib.layers`.
`contrib.mixed_precision` is `static.amp`.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

from imperative.comm import world
from imperative.core.arguments import integer
from imperative.core.symbolic_sizes import declared_shape
from imperative.core.tensor import Tensor, shape_of
from imperative.fluid.layers.cells import BasicGRUUnit, BasicLSTMUnit
from imperative.fluid.layers.recurrent import basic_gru, basic_lstm
from imperative.fluid.layers.variables import assign
from imperative.fluid.mode import operator
from imperative.fluid.namespaces import also_at, missing
from imperative.fluid.optimizer.base import Optimizer
from imperative.io.sampler import batched
from imperative.ir.lookup import program_of
from imperative.ir.program import OPTIMIZE, Program
from imperative.ir.static_builder import Variable, appending
from imperative.ops.random import uniform
from imperative.reader import Reader
from imperative.static import amp

__all__ = [
    "BasicGRUUnit",
    "BasicLSTMUnit",
    "basic_gru",
    "basic_lstm",
    "distributed_batch_reader",
    "extend_with_decoupled_weight_decay",
    "memory_usage",
    "shuffle_batch",
]
__getattr__ = missing(__name__)


def distributed_batch_reader(batch_reader: Reader) -> Reader:
    """A reader of this rank's share of the batches, which go to the ranks in turn.

    As in Paddle, a last round that has too few batches for all the ranks is left out.
    """

    def own_batches() -> Iterator[Any]:
        ranks = world.current()
        return (each[ranks.rank] for each in batched(batch_reader(), ranks.size, drop_last=True))

    return own_batches


def memory_usage(program: Program, batch_size: int) -> tuple[float, float, str]:
    """Estimate the memory of all the ops' results at this batch size, if none were freed.

    It returns `(low, high, unit)`: the total plus 5% and plus 10%, in `"B"`, `"KB"` or `"MB"`.
    """
    batch_size = integer(batch_size, "batch_size", minimum=1)
    specs = [value.spec for operation in program.ops for value in operation.outputs]
    total = sum(
        math.prod(batch_size if size < 0 else size for size in declared_shape(shape))
        * dtype.itemsize
        for shape, dtype in specs
    )
    power = (total > 2**10) + (total > 2**20)
    return 1.05 * total / 1024**power, 1.1 * total / 1024**power, ("B", "KB", "MB")[power]


@operator
def shuffle_batch(x: Tensor, seed: int | None = None) -> Tensor:
    """Shuffle the rows of `x` `[..., width]` across its leading axes. A `seed` fixes the order."""
    rows = x.flatten(0, -2)
    order = uniform(shape_of(rows)[:1], "float64", 0, 1, seed or 0).argsort()
    return rows.index_select(order).reshape(shape_of(x))


class _DecoupledWeightDecay(Optimizer):
    def __init__(
        self,
        weight_decay: float | Tensor,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._coefficient, self._is_decayed = weight_decay, apply_decay_param_fun

    def minimize(  # type: ignore[override]
        self,
        loss: Tensor,
        startup_program: Program | None = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
    ) -> Any:
        pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
        decayed = [p for p, _ in pairs if self._is_decayed is None or self._is_decayed(p.name)]
        if not isinstance(loss, Variable):
            for parameter in decayed:
                parameter.set_value(parameter.detach() * (1 - self._coefficient))
            return super().minimize(loss, None, parameter_list, no_grad_set)
        with appending(program_of(loss, "loss"), OPTIMIZE):
            for parameter in decayed:
                assign(parameter.detach() * (1 - self._coefficient), parameter)
        return self.apply_optimize(loss, startup_program, pairs), pairs


def extend_with_decoupled_weight_decay(base_optimizer: type[Optimizer]) -> type[Optimizer]:
    """Make a subclass of a fluid optimizer that multiplies the weights by `1 - weight_decay`.

    That happens before each update, and unlike in `AdamW`, the learning rate plays no part in it.
    The subclass takes `weight_decay` first, then perhaps `apply_decay_param_fun`, which is given a
    parameter's name and says whether it decays, and then the optimizer's own arguments as keywords.
    """
    if not (isinstance(base_optimizer, type) and issubclass(base_optimizer, Optimizer)):
        raise TypeError(f"expected a class of fluid.optimizer, got {base_optimizer!r}")
    return type("OptimizerWithDecoupledWeightDecay", (_DecoupledWeightDecay, base_optimizer), {})


_PARTS = """extend_optimizer layers layers.nn layers.rnn_impl memory_usage_calc reader
reader.distributed_reader"""
also_at(__name__, *(f"{__name__}.{part}" for part in _PARTS.split()))
also_at(amp.__name__, f"{__name__}.mixed_precision")
also_at(
    amp.decorate.__module__,
    f"{__name__}.mixed_precision.decorator",
    f"{__name__}.mixed_precision.fp16_lists",
)
