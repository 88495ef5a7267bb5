"""Losses, which are not reduced unless they say so."""

import math
from typing import Any

from imperative.core.arguments import one_of
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.layers.shaping import as_ids
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.nn.functional import elementwise_loss
from imperative.nn.functional.elementwise_loss import errors
from imperative.nn.functional.loss import where_counted
from imperative.ops.arithmetic import strong_multiply
from imperative.ops.creation import arange, zeros_like
from imperative.ops.gathering import coordinates
from imperative.ops.joining import concat
from imperative.ops.random import uniform

__all__ = [
    "bpr_loss",
    "cross_entropy",
    "dice_loss",
    "huber_loss",
    "kldiv_loss",
    "label_smooth",
    "log_loss",
    "margin_rank_loss",
    "mse_loss",
    "npair_loss",
    "rank_loss",
    "sampled_softmax_with_cross_entropy",
    "sigmoid_cross_entropy_with_logits",
    "sigmoid_focal_loss",
    "smooth_l1",
    "softmax_with_cross_entropy",
    "square_error_cost",
]

npair_loss = operator(F.npair_loss)


@operator
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    how = soft_label, ignore_index, numeric_stable_mode, return_softmax, axis
    return F.softmax_with_cross_entropy(logits, label if soft_label else as_ids(label), *how)


@operator
def cross_entropy(
    input: Tensor, label: Tensor, soft_label: bool = False, ignore_index: int = -100
) -> Tensor:
    """Of probabilities, not of logits."""
    label = label if soft_label else as_ids(label)
    flat = (input == 0).where(0, input)  # no gradient where the loss is cut off
    loss = F.cross_entropy(flat, label, None, ignore_index, "none", soft_label, use_softmax=False)
    return loss.clip(max=1e20)


@operator
def sigmoid_cross_entropy_with_logits(
    x: Tensor,
    label: Tensor,
    ignore_index: int = -100,
    name: str | None = None,
    normalize: bool = False,
) -> Tensor:
    """With `normalize`, divided by the number of labels that are not ignored."""
    counts = label != ignore_index
    losses = F.binary_cross_entropy_with_logits(counts.where(x, 0), label, reduction="none")
    losses = counts.where(losses, 0)
    return losses / counts.astype(dtype_of(x)).sum().clip(1e-5) if normalize else losses


@operator
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    return F.square_error_cost(input, label)


@operator
def mse_loss(input: Tensor, label: Tensor) -> Tensor:
    """The mean of `square_error_cost`."""
    return F.mse_loss(input, label)


@operator
def log_loss(input: Tensor, label: Tensor, epsilon: float = 1e-4) -> Tensor:
    return elementwise_loss.log_loss(input, label, epsilon)


@operator
def huber_loss(input: Tensor, label: Tensor, delta: float) -> Tensor:
    return F.smooth_l1_loss(input, label, "none", delta)


@operator
def smooth_l1(
    x: Tensor,
    y: Tensor,
    inside_weight: Tensor | None = None,
    outside_weight: Tensor | None = None,
    sigma: float | None = None,
) -> Tensor:
    """Summed over each sample, as [N, 1]."""
    error, square = errors(x, y), (sigma or 1) ** 2
    for weight in inside_weight, outside_weight:
        error = error if weight is None else where_counted(error, weight)
    error = error if inside_weight is None else error * inside_weight
    losses = square * huber_loss(error, zeros_like(error), 1 / square)
    losses = losses if outside_weight is None else strong_multiply(losses, outside_weight)
    return losses.flatten(1).sum(1, keepdim=True)


@operator
def label_smooth(
    label: Tensor,
    prior_dist: Tensor | None = None,
    epsilon: float = 0.1,
    dtype: DTypeLike = "float32",
) -> Tensor:
    return F.label_smooth(label, prior_dist, epsilon).astype(dtype)


@operator
def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-5) -> Tensor:
    """The mean over the samples. `input` has probabilities along its last axis."""
    return F.dice_loss(input, as_ids(label), epsilon)


@operator
def kldiv_loss(x: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return F.kl_div(x, target, reduction)


@operator
def rank_loss(label: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """RankNet's. `label` is the probability that `left` ranks above `right`."""
    return F.binary_cross_entropy_with_logits(left - right, label, reduction="none")


@operator
def margin_rank_loss(label: Tensor, left: Tensor, right: Tensor, margin: float = 0.1) -> Tensor:
    return F.margin_ranking_loss(left, right, label, margin, "none")


@operator
def bpr_loss(input: Tensor, label: Tensor) -> Tensor:
    """Bayesian personalized ranking: the mean `rank_loss` of the label against each other class."""
    is_label = F.one_hot(as_ids(label).flatten(), shape_of(input)[1]) > 0
    losses = F.softplus(input - is_label.where(input, 0).sum(1, keepdim=True))
    return is_label.where(0, losses).sum(1, keepdim=True) / (shape_of(input)[1] - 1)


@operator
def sigmoid_focal_loss(
    x: Tensor, label: Tensor, fg_num: Tensor, gamma: float = 2.0, alpha: float = 0.25
) -> Tensor:
    """Of each logit, divided by `fg_num`. The classes count from 1: a label of 0 is the
    background, and one of -1 is ignored."""
    label = label.reshape([-1, 1])
    targets = (label == coordinates(x, shape_of(x)[1], 1, 2) + 1).astype(dtype_of(x))
    losses = F.sigmoid_focal_loss(x, targets, None, alpha, gamma, "none")
    return (label == -1).where(0, losses) / fg_num.clip(1).astype(dtype_of(x))


def _log_uniform_samples(
    label: Tensor, classes: int, count: int, seed: int
) -> tuple[Tensor, Tensor]:
    """Each row's label and then `count` distinct classes, and their chances to be among those.

    Each class arrives at a rate that falls with its id, and the first to arrive are taken.
    """
    rates = (1 / arange(1, classes + 1, dtype="float64")).log1p() / math.log(classes + 1)
    arrivals = -uniform([classes], "float64", 0, 1, seed).log() / rates
    times, drawn = arrivals.topk(count, largest=False)
    samples = concat([label, drawn.expand([shape_of(label)[0], count])], 1)
    return samples, -(-rates[samples] * times.max()).expm1()


@operator
def sampled_softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    num_samples: int,
    num_true: int = 1,
    remove_accidental_hits: bool = True,
    use_customized_samples: bool = False,
    customized_samples: Tensor | None = None,
    customized_probabilities: Tensor | None = None,
    seed: int = 0,
) -> Tensor:
    """Over each row's label and `num_samples` classes, of which those with low ids are likelier.

    Customized samples and their probabilities are [rows, 1 + num_samples], with the label first.
    """
    one_of(num_true, "num_true", (1,))
    samples, chances = customized_samples, customized_probabilities
    if not use_customized_samples:
        samples, chances = _log_uniform_samples(
            as_ids(label), int(shape_of(logits)[1]), num_samples, seed
        )
    if samples is None or chances is None:
        raise op_error(ValueError, "give customized_samples and customized_probabilities")
    scores = logits.take_along_axis(samples, 1) - chances.log().astype(dtype_of(logits))
    if remove_accidental_hits:
        is_hit = (samples == samples[:, :1]) & (coordinates(logits, num_samples + 1, 1, 2) > 0)
        scores = is_hit.where(-1e20, scores)
    return -F.log_softmax(scores)[:, :1]
