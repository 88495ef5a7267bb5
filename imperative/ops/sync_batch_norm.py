"""Batch normalization over the batches of all ranks, with the kernels of the plain one.

The gradient of the input is that of the sum of all ranks' losses. Those of the weight and the bias
are this rank's part of it, as for any other layer.
"""

import numpy as np

from imperative.comm import world
from imperative.core import devices
from imperative.core.op import Op, Spec
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.batch_norm import (
    BatchNorm,
    Statistics,
    count_of,
    gradient_rule,
    moments_grad,
    per_channel,
)
from imperative.ops.collective import all_sum, from_host_like, to_host
from imperative.ops.creation import full
from kernels_cpu import Array

_ROUNDING = np.finfo(np.float64).eps / 16  # of a total, less the few bits that may be spared


def _own_count(x: Tensor) -> Tensor:
    return full([], count_of(shape_of(x)), dtype_of(x))


class SharedMoments(Op):
    """Moments, over all ranks. Some of them may have no samples."""

    outputs = "mean", "variance"

    def infer(x: Spec) -> tuple[Spec, Spec]:
        return per_channel(x), per_channel(x)

    def compute(x: Array) -> tuple[Array, Array]:
        channels, centre = x.shape[1], np.zeros(x.shape[1])
        own = map(to_host, devices.kernels_of(x).moments(x)) if x.size else (centre, centre)
        own_mean, own_variance = own
        with np.errstate(all="ignore"):
            for _ in range(2):  # again only if a large mean has swamped a variance
                offset = own_mean - centre
                terms = count_of(x.shape) * np.array(
                    [np.ones(channels), offset, own_variance + offset**2]
                )
                count, *totals = world.current().sum(terms, f"SyncBatchNorm of {channels} channels")
                if not count.all():
                    raise ZeroDivisionError("every rank's batch is empty, so there is no mean")
                shift, square = totals / count
                centre, variance = centre + shift, np.maximum(square - shift**2, 0)
                if not (square * _ROUNDING > variance * np.finfo(x.dtype).eps).any():
                    break
        return from_host_like(x, centre), from_host_like(x, variance)

    def grad_x(dmean: Tensor, dvariance: Tensor, x: Tensor, mean: Tensor) -> Tensor:
        return moments_grad(all_sum(dmean), all_sum(dvariance), x, mean, all_sum(_own_count(x)))


class SharedSums(Op):
    """Takes the two parameter gradients, and gives what BatchNormInputGrad needs in their place.

    That divides by this rank's count, so the totals over all ranks are scaled to its share.
    """

    outputs = "weight_grad", "bias_grad"

    def infer(x: Spec, first: Spec, second: Spec) -> tuple[Spec, Spec]:
        vector = per_channel(x, first=first, second=second)
        return vector, vector

    def compute(x: Array, first: Array, second: Array) -> tuple[Array, Array]:
        own = np.array(
            [np.full(x.shape[1], float(count_of(x.shape))), to_host(first), to_host(second)]
        )
        purpose = f"the gradient of SyncBatchNorm of {x.shape[1]} channels"
        count, *totals = world.current().sum(own, purpose)
        weight_grad, bias_grad = (
            from_host_like(x, total * count_of(x.shape) / count) for total in totals
        )
        return weight_grad, bias_grad

    def decompose(x: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        share = _own_count(x) / all_sum(_own_count(x))
        return all_sum(first) * share, all_sum(second) * share


class BatchNormSharedMoments(BatchNorm, savable=False):
    """For a mean and variance that are the SharedMoments of x."""

    kernel = "batch_norm"
    grad = gradient_rule(SharedMoments, SharedSums)


def statistics_over_ranks() -> Statistics | None:
    """None in a world of one, whose programs keep the plain ops, and so can be saved."""
    return None if world.partners().size == 1 else (SharedMoments, BatchNormSharedMoments)
