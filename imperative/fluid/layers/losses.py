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
    """Each sample's cross entropy `[N, 1]`, for logits `[N, classes]` and class ids `[N, 1]`.

    It is `softmax` and then `cross_entropy`, computed stably. More axes are allowed.

    Args:
        soft_label: The labels are probabilities, with the shape of the logits.
        ignore_index: Samples with this label have a loss of 0.
        numeric_stable_mode: Has no effect.
        return_softmax: Return `(loss, softmax(logits))`.
        axis: The axis of the classes, which has size 1 in the result.
    """
    how = soft_label, ignore_index, numeric_stable_mode, return_softmax, axis
    return F.softmax_with_cross_entropy(logits, label if soft_label else as_ids(label), *how)


@operator
def cross_entropy(
    input: Tensor, label: Tensor, soft_label: bool = False, ignore_index: int = -100
) -> Tensor:
    """Each sample's `-log(input[label])`, for probabilities `[N, classes]` and class ids `[N, 1]`.

    Unlike `nn.functional.cross_entropy`, it takes the result of a softmax instead of logits, and
    gives losses `[N, 1]` instead of their mean. No loss exceeds 1e20, and a label of `ignore_index`
    has a loss of 0. With `soft_label`, the labels are probabilities too, and the loss is
    `-sum(label * log(input))`.

    >>> from imperative import fluid
    >>> probabilities = to_tensor([[0.5, 0.5], [0.25, 0.75]])
    >>> losses = fluid.layers.cross_entropy(probabilities, to_tensor([[1], [0]]))
    >>> np.exp(-losses.numpy()).round(4).tolist()
    [[0.5], [0.25]]
    """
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
    """The binary cross entropy of each logit: `log(1 + exp(x)) - label * x`, in the shape of `x`.

    The labels are floats from 0 to 1, and one that equals `ignore_index` has a loss of 0. With
    `normalize`, the losses are divided by the number of the other labels. Today's form is
    `nn.functional.binary_cross_entropy_with_logits`, which takes the mean by default.
    """
    counts = label != ignore_index
    losses = F.binary_cross_entropy_with_logits(counts.where(x, 0), label, reduction="none")
    losses = counts.where(losses, 0)
    return losses / counts.astype(dtype_of(x)).sum().clip(1e-5) if normalize else losses


@operator
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """`(input - label) ** 2`, element by element."""
    return F.square_error_cost(input, label)


@operator
def mse_loss(input: Tensor, label: Tensor) -> Tensor:
    """The mean of `(input - label) ** 2` over all elements, of shape `[1]`."""
    return F.mse_loss(input, label)


@operator
def log_loss(input: Tensor, label: Tensor, epsilon: float = 1e-4) -> Tensor:
    """The binary cross entropy of each probability in `input`, for labels from 0 to 1.

    It is `-label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)`.
    """
    return elementwise_loss.log_loss(input, label, epsilon)


@operator
def huber_loss(input: Tensor, label: Tensor, delta: float) -> Tensor:
    """The Huber loss of each `d = abs(input - label)`: quadratic up to `delta`, and then linear.

    That is `d ** 2 / 2` or `delta * (d - delta / 2)`. Today it is `nn.functional.smooth_l1_loss`
    with `reduction="none"`.
    """
    return F.smooth_l1_loss(input, label, "none", delta)


@operator
def smooth_l1(
    x: Tensor,
    y: Tensor,
    inside_weight: Tensor | None = None,
    outside_weight: Tensor | None = None,
    sigma: float | None = None,
) -> Tensor:
    """Fast R-CNN's smooth L1 loss of `x` and `y` `[N, ...]`, summed over each sample to `[N, 1]`.

    With `d = abs(x - y) * inside_weight` and `s = sigma ** 2`, each term is `s * d ** 2 / 2` if
    `d < 1 / s`, and otherwise `d - 0.5 / s`. It is then multiplied by `outside_weight`. The weights
    and `sigma` are 1 by default.
    """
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
    """Smooth one-hot labels `[..., classes]`: `(1 - epsilon) * label + epsilon * prior_dist`.

    The prior is uniform by default, and the result is converted to `dtype`.
    """
    return F.label_smooth(label, prior_dist, epsilon).astype(dtype)


@operator
def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-5) -> Tensor:
    """The mean over samples of 1 minus the Dice coefficient, of shape `[1]`.

    `input` holds probabilities `[N, ..., classes]`, and `label` class ids `[N, ..., 1]`. With those
    as one-hot vectors `t`, the coefficient is
    `2 * sum(input * t) / (sum(input) + sum(t) + epsilon)`.
    """
    return F.dice_loss(input, as_ids(label), epsilon)


@operator
def kldiv_loss(x: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """Kullback-Leibler divergence: `target * (log(target) - x)`, for log-probabilities `x`.

    `reduction` is `"none"`, `"sum"`, `"mean"` over all elements, or `"batchmean"`, which divides
    the sum by the batch size. Today it is `nn.functional.kl_div`.
    """
    return F.kl_div(x, target, reduction)


@operator
def rank_loss(label: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """RankNet's loss for each pair of scores: `log(1 + exp(d)) - label * d` for `d = left - right`.

    `label` is the probability that `left` ranks above `right`. All three have one shape.
    """
    return F.binary_cross_entropy_with_logits(left - right, label, reduction="none")


@operator
def margin_rank_loss(label: Tensor, left: Tensor, right: Tensor, margin: float = 0.1) -> Tensor:
    """`max(0, margin - label * (left - right))` for each pair of scores.

    `label` is 1 where `left` should rank higher, and -1 where `right` should.
    """
    return F.margin_ranking_loss(left, right, label, margin, "none")


@operator
def bpr_loss(input: Tensor, label: Tensor) -> Tensor:
    """Bayesian personalized ranking losses `[N, 1]`, for scores `[N, classes]` and ids `[N, 1]`.

    Each is the mean of `log(1 + exp(input[j] - input[label]))` over the other classes `j`.
    """
    is_label = F.one_hot(as_ids(label).flatten(), shape_of(input)[1]) > 0
    losses = F.softplus(input - is_label.where(input, 0).sum(1, keepdim=True))
    return is_label.where(0, losses).sum(1, keepdim=True) / (shape_of(input)[1] - 1)


@operator
def sigmoid_focal_loss(
    x: Tensor, label: Tensor, fg_num: Tensor, gamma: float = 2.0, alpha: float = 0.25
) -> Tensor:
    """RetinaNet's focal loss of each logit in `x` `[N, classes]`, divided by `max(fg_num, 1)`.

    Each binary cross entropy is weighted by `(1 - p) ** gamma`, where `p` is the probability of the
    right answer, and by `alpha` for a positive or `1 - alpha` for a negative. `label` `[N, 1]`
    counts the classes from 1: a label of 0 is the background, and -1 is ignored. `fg_num` `[1]` is
    the number of foreground samples.
    """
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
    """Cross entropy `[N, 1]` over each row's label and only `num_samples` sampled classes.

    `logits` is `[N, classes]`, and `label` is `[N, 1]`. Low ids are sampled more often, and each
    logit is corrected by the logarithm of its chance to be sampled.

    Args:
        num_true: The number of labels in a row, which must be 1.
        remove_accidental_hits: Leave out a sample that equals its row's label.
        use_customized_samples: Use `customized_samples` and `customized_probabilities` instead of
            sampling. Both are `[N, 1 + num_samples]`, with the label first.
        seed: Unless it is 0, every call draws the same samples.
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
