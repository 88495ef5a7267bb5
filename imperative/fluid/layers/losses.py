"""Losses, which are not reduced unless they say so, and accuracy."""

from imperative import metric
from imperative.core.dtypes import DTypeLike
from imperative.core.tensor import Tensor, dtype_of, size_of
from imperative.fluid.layers.variables import stored_in
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.ops.creation import full

softmax_with_cross_entropy = operator(F.softmax_with_cross_entropy)


@operator
def cross_entropy(
    input: Tensor, label: Tensor, soft_label: bool = False, ignore_index: int = -100
) -> Tensor:
    """Of probabilities, not of logits."""
    loss = F.cross_entropy(input, label, None, ignore_index, "none", soft_label, use_softmax=False)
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
    losses = counts.where(F.binary_cross_entropy_with_logits(x, label, reduction="none"), 0)
    return losses / counts.astype(dtype_of(x)).sum().clip(1e-5) if normalize else losses


@operator
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    return (input - label).square()


@operator
def mse_loss(input: Tensor, label: Tensor) -> Tensor:
    """The mean of `square_error_cost`."""
    return F.mse_loss(input, label)


@operator
def log_loss(input: Tensor, label: Tensor, epsilon: float = 1e-4) -> Tensor:
    return (label - 1) * (1 - input + epsilon).log() - label * (input + epsilon).log()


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
    errors, square = (x - y) * (1 if inside_weight is None else inside_weight), (sigma or 1) ** 2
    losses = square * huber_loss(errors, errors.detach() * 0, 1 / square)
    return (
        (losses * (1 if outside_weight is None else outside_weight)).flatten(1).sum(1, keepdim=True)
    )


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
