"""Losses that compare each element with its own target. `reduction` is "mean", "sum" or "none".

An element whose `weight` is 0 adds nothing, whatever it holds.
"""

from imperative.core.arguments import number
from imperative.core.dispatch import builder_for
from imperative.core.dtypes import FLOAT64, INT64, is_floating
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.nn.functional.activation import logistic_losses
from imperative.nn.functional.loss import reduced, where_counted
from imperative.ops.arithmetic import as_float, difference, promote, strong_multiply
from imperative.ops.formulas import formula
from imperative.ops.unary import relu

_TINY = 1e-12


@broadcasts_plainly
def errors(input: Tensor, label: Tensor) -> Tensor:
    """`input - label` as floats. Those of int32 and int64 are float64, which keeps their digits."""
    input, label = promote(input, label)
    return difference(input, label, FLOAT64 if dtype_of(input).itemsize >= 4 else None)


@formula
def _squared_errors(input: Tensor, label: Tensor, reduction: str) -> Tensor:
    return reduced(errors(input, label).square(), reduction)


def mse_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Squared differences. The two shapes broadcast."""
    return _squared_errors(input, label, reduction)


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    return mse_loss(input, label, "none")


@formula
def _distances(input: Tensor, label: Tensor, reduction: str) -> Tensor:
    return reduced(errors(input, label).abs(), reduction)


def l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Absolute differences. The two shapes broadcast. Integers give int64, except for a mean."""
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


def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Half the square of a difference up to `delta`, then linear. Without `is_huber`, over
    `delta`."""
    return _huber(input, label, number(delta, "delta", low=0), is_huber, reduction)


def _counted(input: Tensor, label: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
    """The two as floats, fit to be weighted."""
    if shape_of(input) != shape_of(label):
        raise op_error(
            ValueError, f"the labels must have the input's shape {input.shape}, got {label.shape}"
        )
    input, label = promote(as_float(input), label)
    if weight is None:
        return input, label
    return where_counted(input, weight), where_counted(label, weight)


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
def binary_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The loss of probabilities, each term at most 100."""
    input, label = _counted(input, label, weight)
    if builder_for(input) is None and input.place.is_cpu_place():  # elsewhere the loss is NaN
        is_wrong = _is_no_probability(input.detach())
        if is_wrong.numpy().any():
            raise op_error(
                ValueError,
                f"{input.numpy()[is_wrong.numpy()][0]} is no probability; apply sigmoid, or use "
                "binary_cross_entropy_with_logits",
            )
    return _cross_entropies(input, label, weight, reduction)


@broadcasts_plainly
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(logit)`, without its rounding. `pos_weight` scales the
    positive term."""
    return _logistic(*_counted(logit, label, weight), weight, pos_weight, reduction)


@broadcasts_plainly
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Tensor:
    """`binary_cross_entropy_with_logits`, with less weight on what is already right."""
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


def kl_div(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    name: str | None = None,
) -> Tensor:
    """`label * (log(label) - input)`, for log-probabilities. "batchmean" divides the sum by N."""
    return _divergence(*promote(as_float(input), label), log_target, reduction)


@formula
def _hinge(input: Tensor, other: Tensor, label: Tensor, margin: float, reduction: str) -> Tensor:
    return reduced(relu(margin - strong_multiply(label, errors(input, other))), reduction)


@broadcasts_plainly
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
