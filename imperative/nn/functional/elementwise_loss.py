"""Losses that compare each element with its own target. `reduction` is "mean", "sum" or "none"."""

from imperative.core.arguments import number
from imperative.core.dispatch import builder_for
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.tensor import Tensor, shape_of
from imperative.nn.functional.activation import log_sigmoid
from imperative.nn.functional.loss import reduced
from imperative.ops.arithmetic import subtract
from imperative.ops.unary import relu

_TINY = 1e-12


def mse_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Squared differences. The two shapes broadcast."""
    return reduced(subtract(input, label).square(), reduction)


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    return mse_loss(input, label, "none")


def l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Absolute differences. The two shapes broadcast."""
    return reduced(subtract(input, label).abs(), reduction)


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
    difference, delta = subtract(input, label), number(delta, "delta", low=0)
    near = difference.clip(-delta, delta)
    if not (is_huber or delta):
        return reduced(difference.abs(), reduction)
    loss = near * (difference - 0.5 * near)
    return reduced(loss if is_huber else loss / delta, reduction)


def _expect_same_shape(input: Tensor, label: Tensor) -> None:
    if shape_of(input) != shape_of(label):
        raise op_error(
            ValueError, f"the labels must have the input's shape {input.shape}, got {label.shape}"
        )


def _bounded_log(p: Tensor) -> Tensor:
    """At least -100, with a slope of at most 1 / _TINY."""
    saturated = p.detach().log().clip(-100) + (p - p.detach()) / _TINY
    return (p > _TINY).where(p.clip(_TINY).log(), saturated)


@broadcasts_plainly
def binary_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The loss of probabilities, each term at most 100."""
    _expect_same_shape(input, label)
    if builder_for(input) is None and input.place.is_cpu_place():  # elsewhere the loss is NaN
        values = input.numpy()
        if (wrong := values[(values < 0) | (values > 1)]).size:
            raise op_error(
                ValueError,
                f"{wrong[0]} is no probability; apply sigmoid, or use "
                "binary_cross_entropy_with_logits",
            )
    loss = (label - 1) * _bounded_log(1 - input) - label * _bounded_log(input)
    return reduced(loss if weight is None else loss * weight, reduction)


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
    _expect_same_shape(logit, label)
    log_p = log_sigmoid(logit)
    loss = (1 - label) * logit - (
        log_p if pos_weight is None else (1 + (pos_weight - 1) * label) * log_p
    )
    return reduced(loss if weight is None else loss * weight, reduction)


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
    p, loss = logit.sigmoid(), binary_cross_entropy_with_logits(logit, label, reduction="none")
    loss = loss * (alpha * label + (1 - alpha) * (1 - label)) * (p + label - 2 * p * label) ** gamma
    return reduced(loss if normalizer is None else loss / normalizer, reduction)


@broadcasts_plainly
def kl_div(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    name: str | None = None,
) -> Tensor:
    """`label * (log(label) - input)`, for log-probabilities. "batchmean" divides the sum by N."""
    if log_target:
        loss = label.exp() * (label - input)
    else:
        counts = ~(label <= 0)  # NaN counts
        loss = label * counts.where(counts.where(label, 1).log() - input, 0)
    if reduction == "batchmean":
        return loss.sum() / (shape_of(input) or (1,))[0]
    return reduced(loss, reduction)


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
    return reduced(relu(margin - label * subtract(input, other)), reduction)
