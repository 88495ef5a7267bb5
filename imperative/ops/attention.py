"""Attention, in which what a mask hides has no effect, even if it is NaN.

`Attention` is tiled, and never holds all the weights. The ops before it are its steps, for
decompositions and for callers that want the weights.
"""

import math
from typing import Annotated, Any, TypeAlias, Unpack

from imperative.core.autocast import call_under
from imperative.core.dispatch import apply, apply_all
from imperative.core.errors import op_error
from imperative.core.op import (
    Op,
    Spec,
    Wanted,
    broadcast_shape,
    common_float,
    expect_shape,
    expect_to_fit,
)
from imperative.core.schema import Rank2Up, Rank4, Rounding
from imperative.core.symbolic_sizes import maximum
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import strong_multiply
from imperative.ops.classification import softmax
from imperative.ops.creation import full, on_device_of, zeros
from imperative.ops.joining import concat
from imperative.ops.linalg import Matmul
from imperative.ops.manipulation import permute, with_shape
from imperative.ops.random import DropoutMask, State
from imperative.ops.reduction import SumTo

Probability: TypeAlias = Annotated[float, lambda x, _: 0 <= x <= 1]

_SWAPPED = 0, 2, 1, 3  # between [batch, length, heads, width] and [batch, heads, length, width]
_MORE_THAN_ANY_COUNT = 2.0**40


def _times(x: Tensor, y: Tensor) -> Tensor:
    """x * y, but 0 where a factor is 0 and the other is not finite."""
    is_dropped = ((x == 0) | (y == 0)) & ~(x * y).isfinite()
    return is_dropped.where(0, x) * is_dropped.where(0, y)


class MaskedSoftmax(Op):
    """Softmax of x + bias along the last axis. A bias of -inf gives 0, whatever x is, and also if
    it fills the row."""

    saved_as = "masked_softmax"

    def infer(x: Rank2Up, bias: Spec) -> Spec:
        return Spec(broadcast_shape(x.shape, bias.shape), common_float(x, bias))

    def grad(dout: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
        grad = apply(MaskedSoftmaxGrad, dout, out)
        return grad, grad

    def decompose(x: Tensor, bias: Tensor) -> Tensor:
        scores = (bias == -math.inf).where(-math.inf, x + bias)
        return (scores == -math.inf).where(0, softmax(scores))


class MaskedSoftmaxGrad(Op, savable=False):
    """The gradient of the scores, where y is that of the `weights`."""

    def infer(y: Rank2Up, weights: Spec) -> Spec:
        expect_shape(y, "the output's gradient", weights.shape)
        return Spec(y.shape, common_float(y, weights))

    def decompose(y: Tensor, weights: Tensor) -> Tensor:
        return _times(weights, y - _times(weights, y).sum(-1, keepdim=True))


class MatmulNoNan(Op):
    """x @ y without the terms that have a factor of 0, so that inf or NaN does not count there."""

    saved_as = "matmul_no_nan"
    is_product = True

    def infer(x: Rank2Up, y: Rank2Up, **_: Unpack[Rounding]) -> Spec:
        return Spec(Matmul.infer(x, y, None).shape, common_float(x, y))

    def grad_x(dout: Tensor, y: Tensor, **rounding: str) -> Tensor:
        return apply(MatmulNoNan, dout, y.transpose(-1, -2), **rounding)

    def grad_y(dout: Tensor, x: Tensor, **rounding: str) -> Tensor:
        return apply(MatmulNoNan, x.transpose(-1, -2), dout, **rounding)

    def decompose(x: Tensor, y: Tensor) -> Tensor:
        finite, marks = [], []
        for each in x, y:
            is_finite = each.isfinite()
            finite.append(is_finite.where(each, 0))
            marks.append(is_finite.where((each != 0).astype(dtype_of(x)), _MORE_THAN_ANY_COUNT))
        counts = call_under(None, Tensor.matmul, *marks)  # the marks do not fit in float16
        return (counts < _MORE_THAN_ANY_COUNT).where(finite[0] @ finite[1], x @ y)


class AttentionScores(MatmulNoNan):
    """A plain product, since the mask hides what spoils a score, with gradients that skip zeros."""

    def decompose(x: Tensor, y: Tensor) -> Tensor:
        return x @ y


def _by_head(x: Tensor, heads: int) -> Tensor:
    """[batch, heads, length, features], with a shared head repeated for each of its group."""
    x, own = permute(x, _SWAPPED), shape_of(x)[2]
    return x if own in (heads, 1) else x.repeat_interleave(heads // maximum(own, 1), 1)


def _by_position(grad: Tensor, x: Tensor) -> Tensor:
    """The gradient of `_by_head(x)`."""
    batch, length, own, features = shape_of(x)
    grouped = with_shape(grad, (batch, own, shape_of(grad)[1] // (own or 1), length, features))
    return permute(grouped.sum(2), _SWAPPED)


def _scores(
    query: Tensor, key: Tensor, bias: Tensor | None, scale: float, is_causal: bool
) -> tuple[Tensor, Tensor | None]:
    """[batch, heads, queries, keys], and what to add to them."""
    if is_causal:
        with on_device_of(query):
            future = full([shape_of(query)[1], shape_of(key)[1]], -math.inf, query.dtype).triu(1)
        bias = future if bias is None else (future == 0).where(bias, future)
    q, k = permute(query, _SWAPPED) * scale, _by_head(key, shape_of(query)[2])
    if bias is None:
        return q.matmul(k, transpose_y=True), None
    return apply(AttentionScores, q, k.transpose(-1, -2)), bias


def attention_weights(
    query: Tensor, key: Tensor, bias: Tensor | None, scale: float, is_causal: bool
) -> Tensor:
    """Those of `Attention` before dropout, as [batch, heads, queries, keys]."""
    scores, bias = _scores(query, key, bias, scale, is_causal)
    return softmax(scores) if bias is None else apply(MaskedSoftmax, scores, bias)


def weighted_values(weights: Tensor, value: Tensor, is_masked: bool) -> Tensor:
    v = _by_head(value, shape_of(weights)[1])
    return permute(apply(MatmulNoNan, weights, v) if is_masked else weights @ v, _SWAPPED)


def _dropped(x: Tensor, seed: Tensor | None, dropout: float) -> Tensor:
    if seed is None:
        return x
    settings = {"p": dropout, "kept": 1 / (1 - dropout) if dropout < 1 else 1.0}
    with on_device_of(x):
        mask = apply(DropoutMask, seed.clone(), shape=shape_of(x), dtype=dtype_of(x), **settings)
    return strong_multiply(x, mask)


def _statistics(scores: Tensor, bias: Tensor | None) -> Tensor:
    scores = scores if bias is None else (bias == -math.inf).where(-math.inf, scores + bias)
    with on_device_of(scores):
        floor = full([*shape_of(scores)[:3], 1], -math.inf, scores.dtype)  # there may be no key
    peak = concat([scores, floor], 3).max(3, keepdim=True)
    peak = (peak == -math.inf).where(0, peak)
    total = (scores - peak).exp().sum(3, keepdim=True)
    return permute(concat([peak, (total == 0).where(0, 1 / total)], 3), _SWAPPED)


class Attention(Op):
    """softmax(scale * query @ key.T + bias) @ value, for [batch, length, heads, features].

    Consecutive heads of queries may share a head of keys and values. The bias broadcasts to [batch,
    heads, queries, keys]. With `is_causal`, query i sees keys 0 to i. With a `seed`, the weights
    are multiplied by the `DropoutMask` that it draws. `statistics` has each query's greatest score
    and the inverse of softmax's total, or zeros if it sees no key.
    """

    outputs = "out", "statistics"
    auxiliary = ("statistics",)
    host_input = "seed"
    is_product = True
    saved_as = "attention"

    def infer(
        query: Rank4,
        key: Rank4,
        value: Rank4,
        bias: Rank4 | None,
        seed: State | None,
        *,
        scale: float,
        is_causal: bool,
        dropout: Probability,
        **_: Unpack[Rounding],
    ) -> tuple[Spec, Spec]:
        (batch, length, heads, features), (keys, shared) = query.shape, key.shape[1:3]
        if (
            key.shape != (batch, keys, shared, features)
            or value.shape[:3] != key.shape[:3]
            or (shared != heads and (shared == 0 or heads % shared != 0))
        ):
            raise op_error(
                ValueError,
                "attention needs a query [batch, queries, heads, width], a key [batch, keys, "
                "shared heads, width] whose heads divide those, and a value for each key; got "
                f"{list(query.shape)}, {list(key.shape)} and {list(value.shape)}",
            )
        if bias is not None:
            expect_to_fit(bias, (batch, heads, length, keys))
        dtype, rows = common_float(query, key, value, bias), query.shape[:3]
        return Spec((*rows, value.shape[3]), dtype), Spec((*rows, 2), dtype)

    def grad(
        dout: Tensor,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        bias: Tensor | None,
        seed: Tensor | None,
        out: Tensor,
        statistics: Tensor,
        wanted: Wanted,
        **attributes: Any,
    ) -> tuple[Tensor | None, ...]:
        inputs = dout, query, key, value, bias, seed, out, statistics
        *grads, dbias = apply_all(AttentionGrad, inputs, attributes | {"for_bias": wanted[3]})
        return *grads, dbias if wanted[3] else None, None

    def decompose(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        bias: Tensor | None,
        seed: Tensor | None,
        *,
        scale: float,
        is_causal: bool,
        dropout: float,
    ) -> tuple[Tensor, Tensor]:
        weights = _dropped(attention_weights(query, key, bias, scale, is_causal), seed, dropout)
        out = weighted_values(weights, value, is_masked=is_causal or bias is not None)
        return out, _statistics(*_scores(query, key, bias, scale, is_causal))


class AttentionGrad(Op, savable=False):
    """`dbias` is empty unless it is `for_bias`."""

    outputs = "dquery", "dkey", "dvalue", "dbias"
    host_input = "seed"
    is_product = True

    def infer(
        dout: Rank4,
        query: Rank4,
        key: Rank4,
        value: Rank4,
        bias: Rank4 | None,
        seed: State | None,
        out: Rank4,
        statistics: Rank4,
        *,
        scale: float,
        is_causal: bool,
        dropout: Probability,
        for_bias: bool,
        **_: Unpack[Rounding],
    ) -> tuple[Spec, ...]:
        settings: Any = {"scale": scale, "is_causal": is_causal, "dropout": dropout}
        result, rows = Attention.infer(query, key, value, bias, seed, **settings)
        expect_shape(dout, "the output's gradient", result.shape)
        expect_shape(out, "the output", result.shape)
        expect_shape(statistics, "the statistics", rows.shape)
        nothing = Spec((0,), common_float(dout, query, out, statistics))
        return query, key, value, bias if bias and for_bias else nothing

    def decompose(
        dout: Tensor,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        bias: Tensor | None,
        seed: Tensor | None,
        out: Tensor,
        statistics: Tensor,
        *,
        scale: float,
        is_causal: bool,
        dropout: float,
        for_bias: bool,
    ) -> tuple[Tensor, ...]:
        weights = attention_weights(query, key, bias, scale, is_causal)
        dout, q, k, v = (_by_head(x, shape_of(query)[2]) for x in (dout, query, key, value))
        dweights = _dropped(apply(MatmulNoNan, dout, v.transpose(-1, -2)), seed, dropout)
        dscores = apply(MaskedSoftmaxGrad, dweights, weights)
        dq = apply(MatmulNoNan, dscores, k) * scale
        dk = apply(MatmulNoNan, dscores.transpose(-1, -2), q) * scale
        dv = apply(MatmulNoNan, _dropped(weights, seed, dropout).transpose(-1, -2), dout)
        if bias is not None and for_bias:
            dbias = apply(SumTo, dscores, shape=shape_of(bias))
        else:
            with on_device_of(query):
                dbias = zeros([0], query.dtype)
        return permute(dq, _SWAPPED), _by_position(dk, key), _by_position(dv, value), dbias
