"""Looking up vectors, and comparing them."""

import math

from imperative.core.arguments import axes_of, integer, number
from imperative.core.autocast import is_black
from imperative.core.dispatch import apply
from imperative.core.dtypes import finfo
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly, no_grad
from imperative.core.op import broadcast_shape
from imperative.core.signatures import name_was_in_place_of
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import as_float, promote
from imperative.ops.creation import ones_like
from imperative.ops.formulas import formula
from imperative.ops.gathering import within_range
from imperative.ops.indexing import PaddedTake, ScatterAdd, Take
from imperative.ops.inplace import assign
from imperative.ops.linalg import vector_norm
from imperative.ops.manipulation import broadcast, with_shape
from imperative.ops.promotion import at_least_float32, in_float32
from imperative.ops.reduction import without_axes

__all__ = [
    "bilinear", "cosine_similarity", "embedding", "label_smooth", "normalize", "pairwise_distance",
]  # fmt: skip


def with_gradient_times(x: Tensor, factor: Tensor | float) -> Tensor:
    """The values of `x`, through which a gradient passes scaled."""
    finite = x.isinf().where(0, x)
    return x.detach() + (finite - finite.detach()) * factor


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and not -rows <= integer(padding_idx, "padding_idx") < rows:
        raise op_error(
            ValueError, f"padding_idx must be from {-rows} to {rows - 1}, got {padding_idx}"
        )
    return None if padding_idx is None else padding_idx % rows


def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Tensor:
    """Look up a row of `weight`, which is `[rows, width]`, for each integer id in `x`.

    Ids of any shape `[...]` give `[..., width]`.

    Args:
        padding_idx: An id that reads zeros, and whose row gets no gradient.
        max_norm: Rows that are read are first scaled down to this norm, in place.
        norm_type: The `p` of that norm.
        sparse: Marks the weight for Adam's `lazy_mode`. The gradient itself is always dense.
        scale_grad_by_freq: Divide each row's gradient by how often `x` names that row.

    >>> F.embedding(to_tensor([1, 0]), to_tensor([[1.0, 2.0], [3.0, 4.0]])).tolist()
    [[3.0, 4.0], [1.0, 2.0]]
    """
    if len(shape_of(weight)) != 2:
        raise op_error(ValueError, f"weight must be [rows, width], got {weight.shape}")
    if sparse and not hasattr(weight, "_is_sparse"):
        vars(weight)["_is_sparse"] = True
    ids = within_range(x, shape_of(weight)[0], "id")
    skipped = padding_row(padding_idx, shape_of(weight)[0])
    if max_norm is not None:
        with no_grad():
            rows, read = apply(Take, weight, ids.flatten()), ids.flatten()
            norms = vector_norm(rows, norm_type, (1,))
            weight[read] = (norms > max_norm).where(rows * (max_norm / (norms + 1e-7)), rows)
    if skipped is None:
        out = apply(Take, weight, ids)
    else:
        out = apply(PaddedTake, weight, ids, padding=skipped)
    out = at_least_float32(out) if is_black("embedding") else out
    if not scale_grad_by_freq:
        return out
    counts = apply(ScatterAdd, ones_like(ids, dtype_of(out)), ids, shape=shape_of(weight)[:1])
    return with_gradient_times(out, 1 / apply(Take, counts, ids).unsqueeze(-1))


def unit_scale(x: Tensor, axes: tuple[int, ...], least: float = 0) -> Tensor:
    """Constant factors, which give lengths whose products neither overflow nor underflow.

    A length under `least` is scaled as that is.
    """
    bound = float(finfo(dtype_of(x)).max) ** 0.75
    return 1 / vector_norm(x.detach(), 2, axes).clip(min(max(least, 1 / bound), bound), bound)


def _length(scaled: Tensor, axes: tuple[int, ...]) -> Tensor:
    """That of zeros has no gradient."""
    squares = scaled.square().sum(axes, keepdim=True)
    return (squares == 0).where(0, (squares == 0).where(1, squares).sqrt())


def _over(x: Tensor, length: Tensor, least: Tensor | float) -> Tensor:
    """`x` over the greater of the two, or 0 if both are 0."""
    divisor = length.clip(least)
    return x / (divisor == 0).where(math.inf, divisor)


@formula
def _normalized(x: Tensor, scale: Tensor | int, order: float, epsilon: float, *axes: int) -> Tensor:
    x = x * scale
    return _over(
        x, _length(x, axes) if order == 2 else vector_norm(x, order, axes), epsilon * scale
    )


@in_float32
def _unit_vectors(x: Tensor, order: float, axes: tuple[int, ...], epsilon: float) -> Tensor:
    scale = unit_scale(x, axes, epsilon) if order else 1  # p = 0 only counts
    return _normalized(x, scale, order, epsilon, *axes)


@name_was_in_place_of("out")
def normalize(
    x: Tensor,
    p: float = 2,
    axis: int = 1,
    epsilon: float = 1e-12,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Scale the vectors along `axis` to unit length: `x / max(norm(x, p), epsilon)`.

    The result has the shape of `x`. The default axis is 1, not the last.

    >>> [round(y, 3) for y in F.normalize(to_tensor([[3.0, 4.0]]))[0].tolist()]
    [0.6, 0.8]
    """
    order, axes = number(p, "p"), axes_of(axis, len(shape_of(x)))
    result = _unit_vectors(as_float(x), order, axes, epsilon)
    return result if out is None else assign(result, out)


@formula
def _cosine(
    x1: Tensor, x2: Tensor, first: Tensor, second: Tensor, eps: float, *axes: int
) -> Tensor:
    a, b = x1 * first, x2 * second
    lengths = _length(a, axes) * _length(b, axes)
    cosine = _over((a * b).sum(axes, keepdim=True), lengths, eps * first * second)
    return cosine - (cosine.detach() - cosine.detach().clip(-1, 1))


@broadcasts_plainly
@in_float32
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `axis` of `x1` and `x2`, which broadcast.

    It is `sum(x1 * x2) / max(norm(x1) * norm(x2), eps)`, and the result lacks that axis. It stays
    between -1 and 1, and is 0 for a vector of zeros.
    """
    shape = broadcast_shape(shape_of(x1), shape_of(x2))
    axes = axes_of(axis, len(shape))
    a, b = (broadcast(as_float(x), shape) for x in promote(x1, x2))
    cosine = _cosine(a, b, unit_scale(a, axes), unit_scale(b, axes), eps, *axes)
    return without_axes(cosine, axes, keepdim=False)


@broadcasts_plainly
@in_float32
def pairwise_distance(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    epsilon: float = 1e-6,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The p-norm of `x - y + epsilon` along the last axis. The two broadcast.

    >>> F.pairwise_distance(paddle.to_tensor([[3.0, 4.0]]), paddle.zeros([2]), epsilon=0).tolist()
    [5.0]
    """
    steps = as_float(x) - as_float(y) + epsilon
    axes = axes_of(-1, steps.ndim)
    return without_axes(vector_norm(steps, number(p, "p"), axes), axes, keepdim)


@broadcasts_plainly
def bilinear(
    x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Tensor:
    """A bilinear form: `out[n, k] = x1[n] @ weight[k] @ x2[n] + bias[0, k]`.

    `x1` is `[N, in1]`, `x2` is `[N, in2]`, `weight` is `[out, in1, in2]` and `bias` is `[1, out]`.
    """
    *batch, first = shape_of(x1) or (0,)
    count, *widths = shape_of(weight) or (0,)
    if len(widths) != 2 or widths[0] != first or shape_of(x2) != (*batch, widths[1]):
        raise op_error(
            ValueError,
            f"needs x1 [N, in1], x2 [N, in2] and weight [out, in1, in2], got {x1.shape}, "
            f"{x2.shape} and {weight.shape}",
        )
    if bias is not None and shape_of(bias) not in ((count,), (1, count)):
        raise op_error(ValueError, f"bias must have shape {[1, count]}, got {bias.shape}")
    rows = as_float(x2).matmul(with_shape(weight, (count * first, widths[1])), transpose_y=True)
    out = (with_shape(rows, (*batch, count, first)) * x1.unsqueeze(-2)).sum(-1)
    return out if bias is None else out + bias.flatten()


@broadcasts_plainly
def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: str | None = None
) -> Tensor:
    """Smooth one-hot labels `[..., classes]`: `(1 - epsilon) * label + epsilon * prior_dist`.

    The prior is uniform by default.
    """
    if not shape_of(label):
        raise op_error(ValueError, "the labels need an axis of classes, got a 0-D tensor")
    share = number(epsilon, "epsilon", 0, 1)
    prior = 1 / shape_of(label)[-1] if prior_dist is None else prior_dist.flatten()
    return (1 - share) * label + share * prior
