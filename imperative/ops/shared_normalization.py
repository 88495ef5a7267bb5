"""Batch normalization over the batches of all ranks, with the kernels of the plain one.

The gradient of the input is that of the sum of all ranks' losses. Those of the weight and the bias
are this rank's part of it, as for any other layer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from imperative.core import devices, world
from imperative.core.dispatch import apply_all
from imperative.core.op import Op, Spec
from imperative.ops.collective import all_sum, from_host_like, to_host
from imperative.ops.creation import ones_like
from imperative.ops.normalization import BatchNorm, Statistics, gradient_rule, per_channel
from kernels_cpu import Array

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor

_ROUNDING = np.finfo(np.float64).eps / 16  # of a total, less the few bits that may be spared


def _count(x: Array) -> int:
    """How many values each channel has."""
    return math.prod((x.shape[0], *x.shape[2:]))


class SharedMoments(Op):
    """Moments, over all ranks. Some of them may have no samples."""

    outputs = "mean", "variance"

    @staticmethod
    def infer(x: Spec) -> tuple[Spec, Spec]:
        return per_channel(x), per_channel(x)

    @staticmethod
    def compute(x: Array) -> tuple[Array, Array]:
        channels, centre = x.shape[1], np.zeros(x.shape[1])
        own = map(to_host, devices.kernels_of(x).moments(x)) if x.size else (centre, centre)
        own_mean, own_variance = own
        with np.errstate(all="ignore"):
            for _ in range(2):  # again only if a large mean has swamped a variance
                offset = own_mean - centre
                terms = _count(x) * np.array([np.ones(channels), offset, own_variance + offset**2])
                count, *totals = world.current().sum(terms, f"SyncBatchNorm of {channels} channels")
                if not count.all():
                    raise ZeroDivisionError("every rank's batch is empty, so there is no mean")
                shift, square = totals / count
                centre, variance = centre + shift, np.maximum(square - shift**2, 0)
                if not (square * _ROUNDING > variance * np.finfo(x.dtype).eps).any():
                    break
        return from_host_like(x, centre), from_host_like(x, variance)


class SharedSums(Op):
    """Takes the two parameter gradients, and gives what BatchNormInputGrad needs in their place.

    That divides by this rank's count, so the totals over all ranks are scaled to its share.
    """

    outputs = "weight_grad", "bias_grad"

    @staticmethod
    def infer(x: Spec, first: Spec, second: Spec) -> tuple[Spec, Spec]:
        vector = per_channel(x, first=first, second=second)
        return vector, vector

    @staticmethod
    def compute(x: Array, first: Array, second: Array) -> tuple[Array, Array]:
        own = np.array([np.full(x.shape[1], float(_count(x))), to_host(first), to_host(second)])
        purpose = f"the gradient of SyncBatchNorm of {x.shape[1]} channels"
        count, *totals = world.current().sum(own, purpose)
        weight_grad, bias_grad = (from_host_like(x, total * _count(x) / count) for total in totals)
        return weight_grad, bias_grad


def _mean_over_ranks(x: Tensor, axes: Sequence[int]) -> Tensor:
    return all_sum(x.sum(axes, keepdim=True)) / all_sum(ones_like(x).sum(axes, keepdim=True))


def _shared_sums(x: Tensor, sums: tuple[Any, ...]) -> tuple[Tensor, ...]:
    return apply_all(SharedSums, (x, *sums), {})


class BatchNormSharedMoments(BatchNorm):
    """For a mean and variance that are the SharedMoments of x."""

    kernel = "batch_norm"
    grad = staticmethod(gradient_rule(_mean_over_ranks, _shared_sums))


def statistics_over_ranks() -> Statistics | None:
    """None in a world of one, whose programs keep the plain ops, and so can be saved."""
    return None if world.partners().size == 1 else (SharedMoments, BatchNormSharedMoments)
