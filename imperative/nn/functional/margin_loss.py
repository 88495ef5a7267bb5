"""Losses that keep classes, or embeddings, a margin apart."""

import math
from collections.abc import Callable

from imperative.comm import world
from imperative.core.arguments import number
from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.tensor import Tensor, dtype_of, shape_of, size_of
from imperative.nn.functional.elementwise_loss import pair_loss
from imperative.nn.functional.features import cosine_similarity, pairwise_distance
from imperative.nn.functional.loss import class_weights, cross_entropy, reduced, where_counted
from imperative.ops.arithmetic import as_float
from imperative.ops.classification import PickClass, softmax
from imperative.ops.creation import zeros_like
from imperative.ops.formulas import formula
from imperative.ops.gathering import coordinates, put_along_axis, within_range
from imperative.ops.promotion import in_float32
from imperative.ops.trigonometry import acos
from imperative.ops.unary import relu

__all__ = [
    "cosine_embedding_loss", "margin_cross_entropy", "multi_label_margin_loss", "multi_margin_loss",
    "npair_loss", "triplet_margin_loss", "triplet_margin_with_distance_loss",
]  # fmt: skip

Distance = Callable[[Tensor, Tensor], Tensor]


def _at_labels(scores: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    """The column of each row's score for its label, and a mask of where those lie."""
    if scores.ndim != 2 or shape_of(label) not in (shape_of(scores)[:1], (shape_of(scores)[0], 1)):
        raise op_error(
            ValueError,
            f"needs scores [N, classes] and labels [N], got {scores.shape} and {label.shape}",
        )
    picked = apply(PickClass, scores, label.flatten(), ignore_index=None)
    is_label = coordinates(scores, shape_of(scores)[1], 1, 2) == label.flatten().unsqueeze(1)
    return picked.unsqueeze(1), is_label


@formula
def _mean_shortfall(x: Tensor, own: Tensor, is_label: Tensor, margin: float, p: float) -> Tensor:
    return (relu(is_label.where(0, margin - own + x)) ** p).mean(1)


@in_float32
def multi_margin_loss(
    input: Tensor,
    label: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The hinge loss of scores x `[N, C]` for labels y `[N]`.

    A sample's is `weight[y] / C` times the sum of `max(0, margin - x[y] + x[i]) ** p` over the
    other classes i.

    >>> F.multi_margin_loss(paddle.to_tensor([[2.0, 1.5]]), paddle.to_tensor([0])).item()
    0.25
    """
    input = as_float(input)
    loss = _mean_shortfall(input, *_at_labels(input, label), margin, number(p, "p", low=1))
    if weight is not None:
        weights = class_weights(weight, input, 1)[label.flatten()]
        loss = where_counted(loss, weights) * weights
    return reduced(loss, reduction)


def _angle(cosine: Tensor) -> Tensor:
    """Rounding can put a cosine at or beyond -1 or 1, where the slope would be infinite."""
    is_inside = cosine.abs() < 1
    return is_inside.where(acos(is_inside.where(cosine, 0)), acos(cosine.detach().clip(-1, 1)))


@in_float32
def margin_cross_entropy(
    logits: Tensor,
    label: Tensor,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
    group: object = None,
    return_softmax: bool = False,
    reduction: str | None = "mean",
) -> Tensor | tuple[Tensor, Tensor]:
    """The loss of ArcFace, CosFace and SphereFace, for cosines `[N, C]` and labels `[N]`.

    The label's cos(a) becomes `cos(margin1 * a + margin2) - margin3`. All are multiplied by `scale`
    for `cross_entropy`, which is `[N, 1]` without a reduction. `return_softmax` adds their softmax.

    Classes cannot be split among ranks, so a job with several must pass `group=False`.
    """
    if group is not False and world.partners().size > 1:
        raise op_error(
            NotImplementedError,
            "classes cannot be split among ranks; give each rank all of them, and group=False",
        )
    logits = as_float(logits)
    own, is_label = _at_labels(logits, label)
    if (margin1, margin2) != (1, 0):
        own = (margin1 * _angle(own) + margin2).cos()
    scores = scale * is_label.where(own - margin3, logits)
    loss = cross_entropy(scores, label.flatten().unsqueeze(1), reduction=reduction or "none")
    return (loss, softmax(scores)) if return_softmax else loss


@in_float32
def multi_label_margin_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """The hinge loss of scores x `[N, C]` for samples with several labels.

    Each row of `label` `[N, C]` lists classes, up to its first negative number. A sample's loss is
    the sum of `max(0, 1 - x[j] + x[i]) / C` over each listed class j and each other class i.
    """
    if input.ndim != 2 or shape_of(label) != shape_of(input):
        raise op_error(
            ValueError, f"both must be [N, classes], got {input.shape} and {label.shape}"
        )
    x, classes, is_listed = as_float(input), shape_of(input)[1], (label < 0).cumsum(1) == 0
    ids = within_range(is_listed.where(label, 0), classes, "label")
    listings = put_along_axis(zeros_like(x), ids, is_listed.astype(dtype_of(x)), 1, "add")
    # In place of all C * C pairs: sort the scores, with the margin added to the other classes'.
    # A gap between neighbours then counts once for each label below it and other class above it.
    shifted = x + (listings == 0)
    order = shifted.detach().argsort(1)
    ranked, listings = (each.take_along_axis(order, 1) for each in (shifted, listings))
    others = (listings == 0).astype(dtype_of(x))
    pairs = (listings.cumsum(1) * (others.sum(1, keepdim=True) - others.cumsum(1)))[:, :-1]
    total = (where_counted(ranked[:, 1:] - ranked[:, :-1], pairs) * pairs).sum(1)
    return reduced(x.isnan().any(1).where(math.nan, total / classes), reduction)


@broadcasts_plainly
@in_float32
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    label: Tensor,
    margin: float = 0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """For the cosine c of each pair: `1 - c` if its label is 1, and `max(0, c - margin)` if -1.

    The inputs are `[N, D]` with labels `[N]`, or `[D]` with one label.
    """
    cosine = cosine_similarity(input1, input2, -1, 1e-11)
    if cosine.ndim > 1 or label.ndim > 1:
        raise op_error(
            ValueError,
            f"needs two inputs [N, D] and labels [N], got {input1.shape}, {input2.shape} and "
            f"{label.shape}",
        )
    return pair_loss(label, 1 - cosine, cosine - margin, reduction)


def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`max(0, d(input, positive) - d(input, negative) + margin)`; by default `pairwise_distance`.

    With `swap`, `d(positive, negative)` takes the second one's place where it is less.
    """
    if not shape_of(input) == shape_of(positive) == shape_of(negative):
        raise op_error(
            ValueError,
            f"the three must have one shape, got {input.shape}, {positive.shape} and "
            f"{negative.shape}",
        )
    distance = pairwise_distance if distance_function is None else distance_function
    far = distance(input, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    excess = distance(input, positive) - far + number(margin, "margin", low=0)
    return reduced(relu(excess), reduction)


@in_float32
def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`triplet_margin_with_distance_loss` by `pairwise_distance`, with its `p` and `epsilon`.

    >>> anchor, positive, negative = paddle.to_tensor([[[0.0]], [[2.0]], [[2.5]]])
    >>> F.triplet_margin_loss(anchor, positive, negative, epsilon=0).item()
    0.5
    """

    def distance(x: Tensor, y: Tensor) -> Tensor:
        return pairwise_distance(x, y, p, epsilon)

    return triplet_margin_with_distance_loss(
        input, positive, negative, distance, margin, swap, reduction
    )


@in_float32
def npair_loss(anchor: Tensor, positive: Tensor, labels: Tensor, l2_reg: float = 0.002) -> Tensor:
    """The N-pair loss of two batches of embeddings `[N, D]`, which share `labels` `[N]`.

    It is the cross entropy of `anchor @ positive.T`, with all pairs of equal labels as targets,
    plus `l2_reg / 4` times the mean squared length of each batch.
    """
    shape = shape_of(anchor)
    if len(shape) != 2 or shape_of(positive) != shape or size_of(labels) != shape[0]:
        raise op_error(
            ValueError,
            f"needs two batches [N, D] and labels [N], got {anchor.shape}, {positive.shape} and "
            f"{labels.shape}",
        )
    anchor, positive, labels = as_float(anchor), as_float(positive), labels.flatten()
    alike = (labels.unsqueeze(1) == labels.unsqueeze(0)).astype(dtype_of(anchor))
    scores, targets = anchor.matmul(positive, transpose_y=True), alike / alike.sum(1, keepdim=True)
    squares = (anchor.square() + positive.square()).sum(1).mean()
    return cross_entropy(scores, targets, soft_label=True) + l2_reg / 4 * squares
