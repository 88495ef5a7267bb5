"""Losses over very many classes, which arrange them in a tree so as to score only a few."""

import itertools
from collections.abc import Sequence

from imperative.core.arguments import integer, integers
from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.tensor import Tensor, dtype_of, shape_of, size_of
from imperative.nn.functional.elementwise_loss import binary_cross_entropy_with_logits
from imperative.nn.functional.features import embedding
from imperative.ops.arithmetic import as_float
from imperative.ops.classification import PickClass, log_softmax
from imperative.ops.gathering import coordinates, scatter_nd_add, within_range
from imperative.ops.linalg import linear

__all__ = ["adaptive_log_softmax_with_loss", "hsigmoid_loss"]


def _heap_paths(label: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The ancestors of each class in a binary heap, then -1, and the turn that is taken at each."""
    leaf = within_range(label, classes, "label").astype("int64").flatten().unsqueeze(1) + classes
    child = leaf // 2 ** coordinates(label, (classes - 1).bit_length(), 1, 2)  # the root is 1
    return child // 2 - 1, child % 2


@broadcasts_plainly
def hsigmoid_loss(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    weight: Tensor,
    bias: Tensor | None = None,
    path_table: Tensor | None = None,
    path_code: Tensor | None = None,
    is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """Hierarchical sigmoid: minus each label's log-probability `[N, 1]`, for features `[N, D]`.

    The classes are the leaves of a binary tree. Inner node i takes turn 1 with the probability
    `sigmoid(input @ weight[i] + bias[i])`. By default the tree is complete, with `num_classes - 1`
    inner nodes. For another, `path_table` `[N, L]` lists the nodes above each sample's label, up to
    a negative number, and `path_code` the turns, as 0 or 1. `is_sparse` is as in `embedding`.
    """
    if input.ndim != 2 or shape_of(weight)[1:] != shape_of(input)[1:]:
        raise op_error(
            ValueError,
            f"needs input [N, D] and weight [nodes, D], got {input.shape} and {weight.shape}",
        )
    if path_table is None and path_code is None:
        path_table, path_code = _heap_paths(label, integer(num_classes, "num_classes", minimum=2))
    elif path_table is None or path_code is None:
        raise op_error(ValueError, "give both path_table and path_code, or neither")
    if path_table.ndim != 2 or shape_of(path_table)[0] != shape_of(input)[0]:
        raise op_error(
            ValueError,
            f"each sample of {input.shape} needs a label or a path, got {label.shape} and "
            f"paths {path_table.shape}",
        )
    if bias is not None and size_of(bias) != shape_of(weight)[0]:
        raise op_error(ValueError, f"bias must be [{weight.shape[0]}, 1], got {bias.shape}")
    is_on_path = (path_table < 0).cumsum(1) == 0
    nodes = is_on_path.where(path_table, 0)
    logits = (embedding(nodes, weight, sparse=is_sparse) @ as_float(input).unsqueeze(2)).squeeze(2)
    if bias is not None:
        logits = logits + bias.flatten()[nodes]
    turns = (path_code != 0).astype(dtype_of(logits))
    losses = binary_cross_entropy_with_logits(logits, turns, reduction="none")
    return is_on_path.where(losses, 0).sum(1, keepdim=True)


def cluster_log_probs(input: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Of a cluster's classes among themselves, by its projection and its classifier."""
    projection, classifier = weights
    return log_softmax(linear(linear(input, projection), classifier))


def _picked(log_probs: Tensor, label: Tensor) -> Tensor:
    return apply(PickClass, log_probs, label, ignore_index=None)


def adaptive_log_softmax_with_loss(
    input: Tensor,
    label: Tensor,
    head_weight: Tensor,
    tail_weights: Sequence[Sequence[Tensor]],
    cutoffs: Sequence[int],
    head_bias: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Adaptive softmax: the log-probability `[N]` of each label, and minus the mean of those.

    `cutoffs` rise, and end with the number of classes. The head scores the classes below the first,
    and then one cluster for each further range. `tail_weights` holds two matrices for each cluster,
    which score its classes for only those rows of `input` `[N, D]` that have a label there.
    """
    ends = integers(cutoffs, "cutoffs", minimum=1)
    if not ends or sorted(set(ends)) != list(ends) or len(tail_weights) < len(ends) - 1:
        raise op_error(
            ValueError,
            f"cutoffs must rise, and each but the first needs tail_weights; got {cutoffs} and "
            f"{len(tail_weights)} pairs",
        )
    if input.ndim not in (1, 2) or shape_of(label) != shape_of(input)[:-1]:
        raise op_error(
            ValueError, f"needs input [N, D] and labels [N], got {input.shape} and {label.shape}"
        )
    rows = as_float(input if input.ndim == 2 else input.unsqueeze(0))
    labels = in_head = within_range(label, ends[-1], "label").astype("int64").flatten()
    tails = []
    for i, (start, stop) in enumerate(itertools.pairwise(ends)):
        is_member = (labels >= start) & (labels < stop)
        in_head, members = is_member.where(ends[0] + i, in_head), is_member.nonzero()
        log_probs = cluster_log_probs(rows.gather_nd(members), tail_weights[i])
        tails.append((members, _picked(log_probs, labels.gather_nd(members) - start)))
    out = _picked(log_softmax(linear(rows, head_weight, head_bias)), in_head)
    for members, log_probs in tails:
        out = scatter_nd_add(out, members, log_probs)
    return out.reshape(shape_of(label)), -out.mean()
