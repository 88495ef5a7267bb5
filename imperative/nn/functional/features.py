"""Looking up vectors, comparing them, and attending to them."""

import math

from imperative.core.arguments import axes_of, integer, number, one_of, takes_dim
from imperative.core.dispatch import apply
from imperative.core.dtypes import is_floating
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly, no_grad
from imperative.core.op import broadcast_shape
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.nn.functional.regularization import dropout
from imperative.ops.classification import softmax
from imperative.ops.creation import on_device_of, ones
from imperative.ops.gathering import within_range
from imperative.ops.indexing import Take
from imperative.ops.linalg import vector_norm
from imperative.ops.manipulation import broadcast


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
    """The row of `weight` for each id. `padding_idx` reads zeros, and gives its row no gradient.

    With `max_norm`, rows that are read are first shrunk to that norm, in place. Gradients are
    dense, so `sparse` is only a hint.
    """
    if len(shape_of(weight)) != 2:
        raise op_error(ValueError, f"weight must be [rows, width], got {weight.shape}")
    one_of(scale_grad_by_freq, "scale_grad_by_freq", [False])
    ids = within_range(x, shape_of(weight)[0], "id")
    skipped = padding_row(padding_idx, shape_of(weight)[0])
    if max_norm is not None:
        with no_grad():
            rows, read = apply(Take, weight, ids.flatten()), ids.flatten()
            norms = vector_norm(rows, norm_type, (1,))
            weight[read] = (norms > max_norm).where(rows * (max_norm / (norms + 1e-7)), rows)
    out = apply(Take, weight, ids)
    return out if skipped is None else (ids == skipped).unsqueeze(-1).where(0, out)


@takes_dim
def normalize(
    x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12, name: str | None = None
) -> Tensor:
    """`x` over its p-norm along `axis`, or over `epsilon` if that is more."""
    return x / vector_norm(x, number(p, "p"), axes_of(axis, len(shape_of(x)))).clip(epsilon)


@takes_dim
@broadcasts_plainly
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """The dot product along `axis`, over the product of the lengths or `eps`. The two broadcast."""
    shape = broadcast_shape(shape_of(x1), shape_of(x2))
    first, second = (broadcast(x, shape).square().sum(axis) for x in (x1, x2))
    return (x1 * x2).sum(axis) / (first * second).clip(eps * eps).sqrt()


@broadcasts_plainly
def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: str | None = None
) -> Tensor:
    """Mix a share `epsilon` of a prior, by default the uniform one, into one-hot labels."""
    if not shape_of(label):
        raise op_error(ValueError, "the labels need an axis of classes, got a 0-D tensor")
    share = number(epsilon, "epsilon", 0, 1)
    prior = 1 / shape_of(label)[-1] if prior_dist is None else prior_dist.flatten()
    return (1 - share) * label + share * prior


@broadcasts_plainly
def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """For [..., length, width]. A mask of floats is added to the scores; any other says what
    counts."""
    scores = (query * scale).matmul(key, transpose_y=True)
    if mask is not None:
        is_additive = is_floating(dtype_of(mask))
        scores = scores + (
            mask.astype(dtype_of(scores))
            if is_additive
            else (mask.astype(dtype_of(scores)) - 1) * 1e9
        )
    return softmax(scores)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    *,
    scale: float | None = None,
    name: str | None = None,
) -> Tensor:
    """Attention for tensors of [batch, length, heads, width]."""
    if any(len(shape_of(x)) != 4 for x in (query, key, value)):
        shapes = f"{query.shape}, {key.shape} and {value.shape}"
        raise op_error(ValueError, f"needs [batch, length, heads, width], got {shapes}")
    if is_causal:
        if attn_mask is not None:
            raise op_error(ValueError, "give attn_mask or is_causal, not both")
        with on_device_of(query):
            attn_mask = ones([shape_of(query)[1], shape_of(key)[1]], bool).tril()
    q, k, v = (x.transpose([0, 2, 1, 3]) for x in (query, key, value))
    weights = attention_weights(
        q, k, attn_mask, 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    )
    return (dropout(weights, dropout_p, training=training) @ v).transpose([0, 2, 1, 3])
