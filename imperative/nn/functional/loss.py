"""Losses over classes. `reduction` is "mean", "sum" or "none"."""

import math

from imperative.core.arguments import axis_of, integer, number, one_of
from imperative.core.dispatch import apply
from imperative.core.dtypes import is_floating
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.op import Op
from imperative.core.tensor import Tensor, dtype_of, shape_of, size_of
from imperative.ops.arithmetic import as_float, strong_multiply
from imperative.ops.classification import (
    MeanClassLoss,
    PickClass,
    PickLogSoftmax,
    log_softmax,
    softmax,
)
from imperative.ops.formulas import formula
from imperative.ops.manipulation import broadcast, permute, with_shape
from imperative.ops.promotion import in_float32

__all__ = ["cross_entropy", "dice_loss", "nll_loss", "softmax_with_cross_entropy"]

REDUCTIONS = "mean", "sum", "none"
_MANY_CLASSES = 1024


def reduced(loss: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    """`weights` says how much each term counts in a mean. If none counts, the mean is 0."""
    if one_of(reduction, "reduction", REDUCTIONS) != "mean":
        return loss if reduction == "none" else loss.sum()
    if weights is None:
        return loss.mean()
    total = weights.sum()
    return loss.sum() / (total + (total == 0))


def where_counted(x: Tensor, weight: Tensor) -> Tensor:
    """`x`, with 0 for each inf or NaN that has no weight, which would still spoil a product.

    Finite values stay, since they are the weight's gradient.
    """
    return ((x.detach().abs() < math.inf) | (weight != 0)).where(x, 0)


def log_where_counted(p: Tensor, weight: Tensor) -> Tensor:
    """As `where_counted` of log(p), but for the gradient of p as well."""
    return (((p > 0) & (p < math.inf)) | (weight != 0)).where(p, 1).log()


def class_weights(weight: Tensor, scores: Tensor, axis: int) -> Tensor:
    if shape_of(weight) != (shape_of(scores)[axis],):
        raise op_error(
            ValueError, f"weight must have shape {[scores.shape[axis]]}, got {weight.shape}"
        )
    return weight.astype(dtype_of(scores))


@formula
def _soft_terms(scores: Tensor, target: Tensor, axis: int, take_log: bool) -> Tensor:
    if take_log:
        log_p = log_where_counted(scores, target)
    else:  # `where_counted`, with a step less since none is +inf
        log_p = ((scores > -math.inf) | (target != 0)).where(scores, 0)
    return -(target * log_p).sum(axis, keepdim=True)


@broadcasts_plainly
def _soft_loss(
    scores: Tensor, target: Tensor, weight: Tensor | None, axis: int, take_log: bool
) -> tuple[Tensor, Tensor | None]:
    """Each sample's loss, and its weight: that of its classes, mixed as in the target."""
    weights = None
    if weight is not None:
        aligned = class_weights(weight, scores, axis).unsqueeze([-1] * (scores.ndim - 1 - axis))
        weights = (target * aligned).sum(axis, keepdim=True)
        target = target * weights
    return _soft_terms(scores, target, axis, take_log), weights


def _as_rows(scores: Tensor, label: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """A row of scores for each sample, and a vector of labels."""
    shape = shape_of(scores)
    before, after = shape[:axis], shape[axis + 1 :]
    if shape_of(label) not in (before + after, (*before, 1, *after)):
        raise op_error(
            ValueError,
            f"for input {scores.shape} the labels must have shape {[*before, *after]} or "
            f"{[*before, 1, *after]}, got {label.shape}. The classes are along `axis`, which is "
            f"{axis}; pass soft_label=True for probabilities",
        )
    if (len(shape), axis) != (2, 1):
        order = *range(axis), *range(axis + 1, len(shape)), axis
        scores = with_shape(permute(scores, order), (size_of(label), shape[axis]))
    return scores, label if label.ndim == 1 else label.flatten()


def _hard_loss(
    scores: Tensor,
    label: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    axis: int,
    smoothing: float = 0.0,
    take_log: bool = False,
    pick: type[Op] = PickClass,
) -> tuple[Tensor, Tensor]:
    """Each sample's loss and its weight, both in the label's shape."""
    rows, labels = _as_rows(scores, label, axis)

    def at_label(values: Tensor, op: type[Op] = PickClass) -> Tensor:
        return apply(op, values, labels, ignore_index=integer(ignore_index, "ignore_index"))

    def smoothed(picked: Tensor, every_class: Tensor) -> Tensor:
        uniform = is_counted.where(every_class.mean(-1), 0)
        return strong_multiply(picked, 1 - smoothing) + smoothing * uniform

    log_p = at_label(rows, pick)
    is_counted, weights = labels != ignore_index, None
    if weight is not None:
        per_class = class_weights(weight, scores, axis)
        weights = at_label(broadcast(per_class, shape_of(rows)))
        weights = smoothed(weights, per_class) if smoothing else weights
    if take_log:  # after picking, since other classes may have probability 0
        log_p = is_counted.where(log_p, 1)
        log_p = log_p.log() if weights is None else log_where_counted(log_p, weights)
    if smoothing:
        counts = (is_counted if weights is None else weights).unsqueeze(1)
        log_p = smoothed(log_p, log_where_counted(rows, counts) if take_log else rows)
    loss = 0 - log_p
    if weights is None:
        weights = is_counted.astype(dtype_of(rows))
    else:
        loss = where_counted(loss, weights) * weights
    return loss if label.ndim == 1 else with_shape(loss, shape_of(label)), weights


def _has_many_classes(scores: Tensor, axis: int) -> bool:
    """On the last axis."""
    classes, dtype = shape_of(scores)[axis], dtype_of(scores)
    is_many = axis == scores.ndim - 1 and type(classes) is int and classes >= _MANY_CLASSES
    return is_many and is_floating(dtype)


@in_float32
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """The loss for classification: `-log(softmax(input)[label])` for each sample.

    A sample that is ignored or has no weight adds nothing, whatever its scores are.

    Args:
        input: Raw scores, such as `[N, classes]`, with the classes along `axis`.
        label: Class numbers, in the shape of `input` without `axis`, or with a size of 1 there.
        weight: A factor for each class, `[classes]`. The mean then divides by the sum of the
            samples' factors.
        ignore_index: A label whose samples add nothing, and do not count in the mean.
        reduction: `"mean"`, `"sum"`, or `"none"` for each sample's loss.
        soft_label: The labels are probabilities in the shape of `input`, and the loss is
            `-sum(label * log(softmax(input)))`.
        axis: The last by default, so pass 1 for scores `[N, classes, H, W]`.
        use_softmax: False if `input` holds probabilities already.
        label_smoothing: The share of each label that is spread evenly over all classes.

    >>> loss = F.cross_entropy(paddle.zeros([2, 4]), to_tensor([0, 3]))
    >>> round(loss.item(), 4)  # log(4), since the four classes are equally likely
    1.3863
    """
    if not shape_of(input):
        raise op_error(ValueError, "the input needs an axis of classes, got a 0-D tensor")
    axis = axis_of(axis, input.ndim)
    smoothing = number(label_smoothing, "label_smoothing", 0, 1)
    weights: Tensor | None
    if use_softmax and not (soft_label or smoothing) and _has_many_classes(input, axis):
        loss, weights = _hard_loss(input, label, weight, ignore_index, axis, pick=PickLogSoftmax)
        return reduced(loss, reduction, weights)
    scores = log_softmax(input, axis) if use_softmax else as_float(input)
    if soft_label or (smoothing and is_floating(dtype_of(label)) and label.ndim == input.ndim):
        if shape_of(label) != shape_of(input) or ignore_index != -100:
            raise op_error(
                ValueError,
                f"soft labels need the input's shape {input.shape} and no ignore_index, "
                f"got {label.shape} and {ignore_index}",
            )
        target = label.astype(dtype_of(scores))
        target = (
            (1 - smoothing) * target + smoothing / shape_of(input)[axis] if smoothing else target
        )
        loss, weights = _soft_loss(scores, target, weight, axis, take_log=not use_softmax)
    elif use_softmax and weight is None and not smoothing and reduction == "mean":
        ignored = integer(ignore_index, "ignore_index")
        return apply(MeanClassLoss, *_as_rows(scores, label, axis), ignore_index=ignored)
    else:
        loss, weights = _hard_loss(
            scores, label, weight, ignore_index, axis, smoothing, take_log=not use_softmax
        )
        if smoothing and label.ndim < input.ndim:
            loss = loss.unsqueeze(axis)  # as Paddle, for which smoothed labels are soft ones
    return reduced(loss, reduction, weights)


@in_float32
def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Negative log-likelihood: `-input[label]`, for log-probabilities `[N, classes, ...]`.

    `label` holds class numbers `[N, ...]`. The other arguments are as in `cross_entropy`.
    """
    if len(shape_of(input)) < 2:
        raise op_error(ValueError, f"the input must be [N, classes, ...], got {input.shape}")
    loss, weights = _hard_loss(as_float(input), label, weight, ignore_index, axis=1)
    return reduced(loss.squeeze(1) if loss.ndim == input.ndim else loss, reduction, weights)


def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Tensor | tuple[Tensor, Tensor]:
    """Each sample's `cross_entropy`, unreduced, with a size of 1 in place of the classes at `axis`.

    With `return_softmax`, the result is `(loss, softmax(logits))`.
    """
    loss = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    loss = loss if loss.ndim == logits.ndim else loss.unsqueeze(axis)
    return (loss, softmax(logits, axis)) if return_softmax else loss


@in_float32
def dice_loss(
    input: Tensor, label: Tensor, epsilon: float = 1e-5, name: str | None = None
) -> Tensor:
    """The mean over samples of 1 - Dice coefficient, for probabilities `[N, ..., classes]`.

    `label` holds class numbers `[N, ..., 1]`. With those as one-hot vectors t, the coefficient is
    `2 * sum(input * t) / (sum(input) + sum(t) + epsilon)`.
    """
    if len(shape_of(input)) < 2:
        raise op_error(ValueError, f"the input must be [N, ..., classes], got {input.shape}")
    input, (count, *others, _) = as_float(input), shape_of(input)
    picked = apply(PickClass, *_as_rows(input, label, input.ndim - 1), ignore_index=None)
    overlap = with_shape(picked, (count, math.prod(others))).sum(1)
    return (1 - 2 * overlap / (input.flatten(1).sum(1) + math.prod(others) + epsilon)).mean()
