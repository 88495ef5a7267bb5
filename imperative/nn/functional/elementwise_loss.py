"""Losses that compare each element with its own target. `reduction` is "mean", "sum" or "none".

An element whose `weight` is 0 adds nothing, whatever it holds.
"""

import math
from collections.abc import Callable

from imperative.core.arguments import number
from imperative.core.dispatch import builder_for
from imperative.core.dtypes import FLOAT64, INT64, is_floating
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.nn.functional.activation import log_sigmoid, logistic_losses
from imperative.nn.functional.loss import log_where_counted, reduced, where_counted
from imperative.ops.arithmetic import as_float, difference, promote, strong_multiply
from imperative.ops.complex import real_float
from imperative.ops.formulas import formula
from imperative.ops.promotion import in_float32
from imperative.ops.unary import relu

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "gaussian_nll_loss",
    "hinge_embedding_loss", "kl_div", "l1_loss", "log_loss", "margin_ranking_loss", "mse_loss",
    "multi_label_soft_margin_loss", "poisson_nll_loss", "sigmoid_focal_loss", "smooth_l1_loss",
    "soft_margin_loss", "square_error_cost",
]  # fmt: skip

_TINY = 1e-12


@broadcasts_plainly
def errors(input: Tensor, label: Tensor) -> Tensor:
    """`input - label` as floats. Those of int32 and int64 are float64, which keeps their digits."""
    input, label = promote(input, label)
    return difference(input, label, FLOAT64 if dtype_of(input).itemsize >= 4 else None)


@formula
def _squared_errors(input: Tensor, label: Tensor, reduction: str) -> Tensor:
    return reduced(errors(input, label).square(), reduction)


@in_float32
def mse_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Mean squared error: `(input - label) ** 2`, reduced by `"mean"`, `"sum"` or `"none"`.

    The two shapes broadcast, so take care not to compare `[N, 1]` with `[N]`.

    >>> F.mse_loss(to_tensor([1.0, 2.0]), to_tensor([1.0, 5.0])).item()
    4.5
    """
    return _squared_errors(input, label, reduction)


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """`(input - label) ** 2` for each element."""
    return mse_loss(input, label, "none")


@formula
def _distances(input: Tensor, label: Tensor, reduction: str) -> Tensor:
    return reduced(errors(input, label).abs(), reduction)


@in_float32
def l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Mean absolute error: `abs(input - label)`, reduced by `"mean"`, `"sum"` or `"none"`.

    The two shapes broadcast. Integers give int64, except for a mean.
    """
    input, label = promote(input, label)
    if is_floating(dtype_of(input)) or reduction == "mean":
        return _distances(input, label, reduction)
    return reduced((input.astype(INT64) - label.astype(INT64)).abs(), reduction)


@formula
def _huber(input: Tensor, label: Tensor, delta: float, is_huber: bool, reduction: str) -> Tensor:
    error = errors(input, label)
    if not (is_huber or delta):
        return _distances(input, label, reduction)
    near = error.clip(-delta, delta)
    loss = strong_multiply(near, error - 0.5 * near)
    return reduced(loss if is_huber else loss / delta, reduction)


@in_float32
def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Huber loss of `d = abs(input - label)`: quadratic up to `delta`, and linear from there.

    Each term is `d ** 2 / 2` or `delta * (d - delta / 2)`. With `is_huber=False`, it is divided by
    `delta`, as in PyTorch's loss of this name.
    """
    return _huber(input, label, number(delta, "delta", low=0), is_huber, reduction)


def _counted(input: Tensor, label: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
    """The two as floats, fit to be weighted."""
    if shape_of(input) != shape_of(label):
        raise op_error(
            ValueError, f"the labels must have the input's shape {input.shape}, got {label.shape}"
        )
    input, label = map(real_float, promote(as_float(input), label))
    if weight is None:
        return input, label
    return where_counted(input, weight), where_counted(label, weight)


def _refuse(x: Tensor, is_wrong: Callable[[Tensor], Tensor], complaint: str) -> None:
    """Only eagerly on the CPU: to read `x` would break a trace, or wait for a GPU."""
    if builder_for(x) is None and x.place.is_cpu_place():
        marks = is_wrong(x.detach()).numpy()
        if marks.any():
            raise op_error(ValueError, f"{x.numpy()[marks][0]} {complaint}")


def _bounded_log(p: Tensor) -> Tensor:
    """At least -100, with a slope of at most 1 / _TINY."""
    saturated = p.detach().log().clip(-100) + (p - p.detach()) / _TINY
    return (p > _TINY).where(p.clip(_TINY).log(), saturated)


@formula
def _is_no_probability(x: Tensor) -> Tensor:
    return (x < 0) | (x > 1)


@formula
def _cross_entropies(input: Tensor, label: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    loss = (label - 1) * _bounded_log(1 - input) - label * _bounded_log(input)
    return reduced(loss if weight is None else loss * weight, reduction)


@formula
def _logistic(
    logit: Tensor, label: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: str
) -> Tensor:
    if_one, if_zero = logistic_losses(logit)
    positive = label if pos_weight is None else label * pos_weight
    loss = strong_multiply(positive, if_one) + strong_multiply(1 - label, if_zero)
    return reduced(loss if weight is None else strong_multiply(loss, weight), reduction)


@broadcasts_plainly
@in_float32
def binary_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Binary cross entropy: `-label * log(input) - (1 - label) * log(1 - input)`.

    `input` holds probabilities, and `label` has its shape. Each term is at most 100, and is
    multiplied by `weight`, which broadcasts.
    """
    input, label = _counted(input, label, weight)
    _refuse(  # or else the loss is NaN
        input,
        _is_no_probability,
        "is no probability; apply sigmoid, or use binary_cross_entropy_with_logits",
    )
    return _cross_entropies(input, label, weight, reduction)


@broadcasts_plainly
@in_float32
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Binary cross entropy of raw scores, with the sigmoid built in for accuracy.

    For `p = sigmoid(logit)`, each term is
    `-weight * (pos_weight * label * log(p) + (1 - label) * log(1 - p))`.

    Args:
        label: Targets from 0 to 1, in the shape of `logit`.
        weight: A factor for each term, which broadcasts.
        reduction: `"mean"`, `"sum"`, or `"none"` for each element's loss.
        pos_weight: A factor for the positive terms, usually one for each class on the last axis.

    >>> logit, label = to_tensor([0.0, -100.0]), to_tensor([1.0, 1.0])
    >>> losses = F.binary_cross_entropy_with_logits(logit, label, reduction="none")
    >>> [round(loss, 3) for loss in losses.tolist()]
    [0.693, 100.0]
    """
    return _logistic(*_counted(logit, label, weight), weight, pos_weight, reduction)


@in_float32
def multi_label_soft_margin_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Each sample's mean `binary_cross_entropy_with_logits` over the classes, on the last axis."""
    losses = binary_cross_entropy_with_logits(input, label, weight, "none")
    return reduced(losses.mean(-1), reduction)


@formula
def _log_loss(input: Tensor, label: Tensor, epsilon: float) -> Tensor:
    negative = (label - 1) * log_where_counted(1 - input + epsilon, 1 - label)
    return negative - label * log_where_counted(input + epsilon, label)


@in_float32
def log_loss(
    input: Tensor, label: Tensor, epsilon: float = 1e-4, name: str | None = None
) -> Tensor:
    """`-label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)` for each element."""
    return _log_loss(*_counted(input, label, None), number(epsilon, "epsilon", low=0))


@broadcasts_plainly
@in_float32
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Tensor:
    """Focal loss: binary cross entropy with less weight on what is already classified well.

    Each term is `-a * (1 - p) ** gamma * log(p) / normalizer`. Where the label is 1, `p` is
    `sigmoid(logit)` and `a` is `alpha`. Where it is 0, they are 1 minus those. The default
    reduction is the sum, and `normalizer` is usually the number of positive labels.
    """
    logit, label = _counted(logit, label, None)
    other, loss = 1 - label, binary_cross_entropy_with_logits(logit, label, reduction="none")
    miss = strong_multiply(label, (-logit).sigmoid()) + strong_multiply(other, logit.sigmoid())
    loss = strong_multiply(loss, strong_multiply(alpha * label + (1 - alpha) * other, miss**gamma))
    return reduced(loss if normalizer is None else loss / normalizer, reduction)


@broadcasts_plainly
@formula
def _divergence(input: Tensor, label: Tensor, log_target: bool, reduction: str) -> Tensor:
    if log_target:
        chance = label.exp()
        loss = chance * where_counted(label - input, chance)
    else:
        counts = ~(label <= 0)  # NaN counts
        loss = label * counts.where(counts.where(label, 1).log() - input, 0)
    if reduction == "batchmean":
        return loss.sum() / (shape_of(input) or (1,))[0]
    return reduced(loss, reduction)


@in_float32
def kl_div(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    name: str | None = None,
) -> Tensor:
    """Kullback-Leibler divergence: `label * (log(label) - input)`, for log-probabilities `input`.

    With `log_target`, the labels are log-probabilities too. `reduction="batchmean"` divides the sum
    by the batch size, which gives the true divergence, whereas `"mean"` divides by the number of
    elements.
    """
    return _divergence(*promote(as_float(input), label), log_target, reduction)


@formula
def _hinge(input: Tensor, other: Tensor, label: Tensor, margin: float, reduction: str) -> Tensor:
    return reduced(relu(margin - strong_multiply(label, errors(input, other))), reduction)


@broadcasts_plainly
@in_float32
def margin_ranking_loss(
    input: Tensor,
    other: Tensor,
    label: Tensor,
    margin: float = 0.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`max(0, margin - label * (input - other))`, for labels of 1 and -1."""
    return _hinge(input, other, label, margin, reduction)


@formula
def _soft_margin(input: Tensor, label: Tensor, reduction: str) -> Tensor:
    return reduced(-log_sigmoid(strong_multiply(label, input)), reduction)


@in_float32
def soft_margin_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """`log(1 + exp(-label * input))`, for labels of 1 and -1. It does not overflow.

    >>> F.soft_margin_loss(paddle.to_tensor([-200.0]), paddle.to_tensor([1.0])).item()
    200.0
    """
    input = as_float(input)
    return _soft_margin(*_counted(input, label.astype(dtype_of(input)), None), reduction)


@formula
def pair_loss(label: Tensor, if_alike: Tensor, excess: Tensor, reduction: str) -> Tensor:
    """The loss of pairs: `if_alike` for a label of 1, max(0, excess) for -1, and otherwise 0."""
    return reduced((label == 1).where(if_alike, (label == -1).where(relu(excess), 0)), reduction)


@broadcasts_plainly
@in_float32
def hinge_embedding_loss(
    input: Tensor,
    label: Tensor,
    margin: float = 1.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """For distances: `input` where the label is 1, and `max(0, margin - input)` where it is -1."""
    return pair_loss(label, as_float(input), margin - as_float(input), reduction)


@formula
def _poisson(
    input: Tensor, label: Tensor, log_input: bool, full: bool, epsilon: float, reduction: str
) -> Tensor:
    rate = input.exp() if log_input else input
    log_rate = input if log_input else log_where_counted(input + epsilon, label)
    loss = rate - strong_multiply(label, log_rate)
    if full:
        count = label.clip(1)
        stirling = count * count.log() - count + 0.5 * (2 * math.pi * count).log()
        loss = loss + (label > 1).where(stirling, 0)
    return reduced(loss, reduction)


@in_float32
def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-8,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The loss of counts `label` under Poisson distributions: `rate - label * log(rate)`.

    `input` is the rate's logarithm; without `log_input` it is the rate, and `epsilon` is added
    under the logarithm. `full` adds Stirling's approximation of log(label!).
    """
    epsilon = number(epsilon, "epsilon", low=0)
    return _poisson(*_counted(input, label, None), log_input, full, epsilon, reduction)


@formula
def _gaussian(
    input: Tensor, label: Tensor, variance: Tensor, full: bool, epsilon: float, reduction: str
) -> Tensor:
    is_small = (variance >= 0) & (variance < epsilon)
    variance = is_small.where(epsilon + (variance - variance.detach()), variance)
    loss = 0.5 * (variance.log() + (input - label).square() / variance)
    return reduced(loss + 0.5 * math.log(2 * math.pi) if full else loss, reduction)


@broadcasts_plainly
@in_float32
def gaussian_nll_loss(
    input: Tensor,
    label: Tensor,
    variance: Tensor,
    full: bool = False,
    epsilon: float = 1e-6,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`(log(variance) + (input - label) ** 2 / variance) / 2`, plus `log(2 * pi) / 2` if `full`.

    `variance` has the shape of `input`, or is shared along the last axis. One under `epsilon`
    counts as `epsilon`, and still gets a gradient.
    """
    shape, own = shape_of(input), shape_of(variance)
    if own not in (shape, shape[:-1], (*shape[:-1], 1)):
        raise op_error(
            ValueError,
            f"variance must have the input's shape {input.shape}, or that with the last axis "
            f"left out or 1; got {variance.shape}",
        )
    _refuse(variance, lambda x: x < 0, "is a negative variance; apply softplus or exp")
    variance = as_float(variance if len(own) == len(shape) else variance.unsqueeze(-1))
    epsilon = number(epsilon, "epsilon", low=0)
    return _gaussian(as_float(input), label, variance, full, epsilon, reduction)
