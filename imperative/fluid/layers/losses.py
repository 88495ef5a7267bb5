"""Losses, which are not reduced unless they say so, and accuracy."""

from imperative import metric
from imperative.core.dtypes import DTypeLike
from imperative.core.tensor import Tensor, dtype_of, size_of
from imperative.fluid.layers.variables import stored_in
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.nn.functional import elementwise_loss
from imperative.nn.functional.elementwise_loss import errors
from imperative.nn.functional.loss import where_counted
from imperative.ops.arithmetic import strong_multiply
from imperative.ops.creation import full, zeros_like

__all__ = [
    "accuracy",
    "cross_entropy",
    "huber_loss",
    "label_smooth",
    "log_loss",
    "mse_loss",
    "sigmoid_cross_entropy_with_logits",
    "smooth_l1",
    "softmax_with_cross_entropy",
    "square_error_cost",
]

softmax_with_cross_entropy = operator(F.softmax_with_cross_entropy)


@operator
def cross_entropy(
    input: Tensor, label: Tensor, soft_label: bool = False, ignore_index: int = -100
) -> Tensor:
    """Of probabilities, not of logits."""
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
def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
) -> Tensor:
    """The counts go into `correct` and `total`, which come from `create_tensor`."""
    share = metric.accuracy(input, label, k)
    if correct is not None:
        stored_in(correct, (share * full([], size_of(label), "float32")).round())
    if total is not None:
        stored_in(total, full([1], size_of(label), dtype_of(total)))
    return share
