"""Scaled dot-product attention."""

import math
from typing import Any

from imperative.core.arguments import number
from imperative.core.dispatch import apply, apply_all, train_or_test
from imperative.core.dtypes import is_floating
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.op import broadcast_shape
from imperative.core.symbolic_sizes import is_same
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.nn.functional import regularization
from imperative.ops.arithmetic import as_float
from imperative.ops.attention import Attention, attention_weights, weighted_values
from imperative.ops.creation import on_device_of, zeros
from imperative.ops.manipulation import broadcast, with_shape
from imperative.ops.promotion import promoted_dtype
from imperative.ops.random import ReserveDraw, random_state

__all__ = ["scaled_dot_product_attention"]


def _as_bias(mask: Tensor, query: Tensor) -> Tensor:
    shape = shape_of(mask)
    if len(shape) > 4:
        raise op_error(
            ValueError,
            f"a mask must broadcast to [batch, heads, queries, keys], got {mask.shape}",
        )
    mask = mask if len(shape) == 4 else with_shape(mask, (1,) * (4 - len(shape)) + shape)
    if is_floating(dtype_of(mask)):
        return mask.astype(dtype_of(query))
    with on_device_of(mask):
        return mask.astype(bool).where(zeros([], dtype_of(query)), -math.inf)


def _broadcast(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> list[Tensor]:
    """With one batch, and as many heads of values as of keys."""
    shapes = [shape_of(x) for x in (query, key, value)]
    masked = (1, 1) if bias is None else shape_of(bias)
    (batch,) = broadcast_shape(*[shape[:1] for shape in (*shapes, masked)])
    (shared,) = broadcast_shape(shapes[1][2:3], shapes[2][2:3])
    (heads,) = broadcast_shape((shared,), masked[1:2]) if shapes[0][2] == 1 else shapes[0][2:3]
    return [
        broadcast(x, (batch, shape_of(x)[1], count, shape_of(x)[3]))
        for x, count in ((query, heads), (key, shared), (value, shared))
    ]


def _inputs(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> tuple[Any, ...]:
    """As the op takes them."""
    q, k, v = shape_of(query), shape_of(key), shape_of(value)
    if not len(q) == len(k) == len(v) == 4:
        shapes = f"{query.shape}, {key.shape} and {value.shape}"
        raise op_error(ValueError, f"needs [batch, length, heads, width], got {shapes}")
    if not (is_floating(dtype := dtype_of(query)) and dtype == dtype_of(key) == dtype_of(value)):
        dtype = promoted_dtype([as_float(query), key, value])
        query, key, value = (x.astype(dtype) for x in (query, key, value))
    bias = None if mask is None else _as_bias(mask, query)
    may_spread = is_same(q[2], 1) or (bias is not None and is_same(q[0], 1))
    if is_same(q[0], k[0]) and is_same(k[0], v[0]) and is_same(k[2], v[2]) and not may_spread:
        return query, key, value, bias
    return *_broadcast(query, key, value, bias), bias


def _scale(scale: float | None, query: Tensor) -> float:
    return 1 / math.sqrt(max(shape_of(query)[3], 1)) if scale is None else number(scale, "scale")


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    inputs = _inputs(query, key, value, mask)
    settings = {"scale": _scale(scale, query), "is_causal": bool(is_causal)}

    def steady() -> Tensor:
        return apply_all(Attention, (*inputs, None), settings | {"dropout": 0.0})[0]

    def with_dropout() -> Tensor:
        seed = apply(ReserveDraw, random_state())
        return apply_all(Attention, (*inputs, seed), settings | {"dropout": dropout})[0]

    return train_or_test(query, with_dropout, steady) if dropout else steady()


@broadcasts_plainly
def attend_with_weights(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`attend`, and its weights after dropout: [batch, heads, queries, keys]."""
    query, key, value, bias = _inputs(query, key, value, mask)
    weights = attention_weights(query, key, bias, _scale(scale, query), is_causal)
    weights = regularization.dropout(weights, dropout)
    return weighted_values(weights, value, is_masked=is_causal or bias is not None), weights


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Tensor:
    """Attention: `softmax(scale * query @ key.T + mask) @ value` in each head.

    The three inputs and the result are `[batch, length, heads, width]`, whereas PyTorch has the
    heads before the length.

    `scale` is by default `1 / sqrt(width)`. The memory needed is linear in the lengths.

    A mask broadcasts to `[batch, heads, queries, keys]`. Floats are added to the scores. False, the
    integer 0 and -inf hide a key and its value, whatever they hold. `is_causal` also hides the keys
    after i from query i, counting both from the start. A query that sees no key gives 0.

    With `enable_gqa`, consecutive heads of queries may share a head of keys and values. While
    `training`, each weight is dropped with probability `dropout_p`. `backend` is only a hint.

    >>> x = paddle.zeros([1, 2, 1, 4])
    >>> value = paddle.to_tensor([2.0, 4.0]).reshape([1, 2, 1, 1])
    >>> F.scaled_dot_product_attention(x, x, value, is_causal=True).flatten().tolist()
    [2.0, 3.0]
    """
    if not enable_gqa:
        broadcast_shape(*[shape_of(x)[2:3] for x in (query, key, value)])
    rate = number(dropout_p, "dropout_p", 0, 1) if training else 0
    return attend(query, key, value, attn_mask, rate, is_causal, scale)
