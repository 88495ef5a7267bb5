"""The steps of cross-entropy that the CPU fuses. Here they are made of other kernels."""

import math
from typing import Any

from kernels_cuda import elementwise, layout
from kernels_cuda.indexing import pick_class
from kernels_cuda.reduction import reduce_sum
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.language import helper
from kernels_cuda.runtime.numbers import like


@helper
def _logit_grad(dout: Any, log: Any, total: Any) -> Any:
    return dout if total == like(total, 0) else dout - math.exp(log) * total


@implements("log_softmax_grad")
def log_softmax_grad(dout: Array, logs: Array, *, axis: int) -> Array:
    """The gradient of the scores, given that of their `log_softmax`."""
    total = reduce_sum(dout, axes=(axis,), keepdim=True)
    return elementwise.compute(_logit_grad, dout.dtype, dout, logs, total)


@implements("mean_class_loss")
def mean_class_loss(x: Array, label: Array, *, ignore_index: int) -> tuple[Array, Array]:
    """Minus the mean of x[i, label[i]] where the label is not ignored, and each term's factor."""
    zero = layout.filled(x.device.empty((), x.dtype), 0)
    one = layout.full_like(zero, value=1)
    total, count = (
        reduce_sum(pick_class(values, label, ignore_index=ignore_index), axes=(0,), keepdim=False)
        for values in (x, layout.broadcast(one, shape=x.shape))
    )
    count = elementwise.maximum(count, one)
    loss, factor = (elementwise.divide(elementwise.subtract(zero, v), count) for v in (total, one))
    return loss, factor
