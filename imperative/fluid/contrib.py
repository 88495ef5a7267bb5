"""What is offered of `fluid.contrib`. This module is also each of its parts."""

import math
from collections.abc import Iterator
from typing import Any

from imperative.comm import world
from imperative.core.arguments import integer
from imperative.core.symbolic_sizes import declared_shape
from imperative.fluid.layers.cells import BasicGRUUnit, BasicLSTMUnit
from imperative.fluid.layers.recurrent import basic_gru, basic_lstm
from imperative.fluid.namespaces import also_at, missing
from imperative.io.sampler import batched
from imperative.ir.program import Program
from imperative.reader import Reader
from imperative.static import amp

__all__ = [
    "BasicGRUUnit",
    "BasicLSTMUnit",
    "basic_gru",
    "basic_lstm",
    "distributed_batch_reader",
    "memory_usage",
]
__getattr__ = missing(__name__)


def distributed_batch_reader(batch_reader: Reader) -> Reader:
    """Shards a reader's batches over the ranks, round-robin. As in Paddle, a last round that has
    too few for all is left out."""

    def own_batches() -> Iterator[Any]:
        ranks = world.current()
        return (each[ranks.rank] for each in batched(batch_reader(), ranks.size, drop_last=True))

    return own_batches


def memory_usage(program: Program, batch_size: int) -> tuple[float, float, str]:
    """Bounds on the size of all the ops' results, if none were freed, and their unit."""
    batch_size = integer(batch_size, "batch_size", minimum=1)
    specs = [value.spec for operation in program.ops for value in operation.outputs]
    total = sum(
        math.prod(batch_size if size < 0 else size for size in declared_shape(shape))
        * dtype.itemsize
        for shape, dtype in specs
    )
    power = (total > 2**10) + (total > 2**20)
    return 1.05 * total / 1024**power, 1.1 * total / 1024**power, ("B", "KB", "MB")[power]


_PARTS = "layers layers.rnn_impl memory_usage_calc reader reader.distributed_reader"
also_at(__name__, *(f"{__name__}.{part}" for part in _PARTS.split()))
also_at(amp.__name__, f"{__name__}.mixed_precision")
also_at(
    amp.decorate.__module__,
    f"{__name__}.mixed_precision.decorator",
    f"{__name__}.mixed_precision.fp16_lists",
)
