"""The steps of attention that keeps its weights, with passes that undo what hidden values do."""

import math
from typing import Any

from kernels_cuda.elementwise import compute
from kernels_cuda.gemm import matmul
from kernels_cuda.reduction import reduce_sum, softmax
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import In, Out, blocks_for, helper, thread_number
from kernels_cuda.runtime.numbers import like
from kernels_cuda.strided import Indexer, indexers, offsets_of


@helper
def _biased(x: Any, bias: Any) -> Any:
    return bias if bias == like(x, -math.inf) else x + bias


@helper
def _unless_hidden(weight: Any, score: Any) -> Any:
    return like(weight, 0) if score == like(score, -math.inf) else weight


@helper
def times_no_nan(x: Any, y: Any) -> Any:
    return like(x, 0) if x == like(x, 0) or y == like(x, 0) else x * y


@helper
def _score_grad(dout: Any, weight: Any, total: Any) -> Any:
    return times_no_nan(weight, dout - total)


@implements("masked_softmax")
def masked_softmax(x: Array, bias: Array) -> Array:
    scores = compute(_biased, x.dtype, x, bias)
    weights = softmax(scores, axis=scores.ndim - 1)
    return compute(_unless_hidden, x.dtype, weights, scores, into=weights)


@implements("masked_softmax_grad")
def masked_softmax_grad(dout: Array, weights: Array) -> Array:
    terms = compute(times_no_nan, dout.dtype, dout, weights)
    total = reduce_sum(terms, axes=(dout.ndim - 1,), keepdim=True)
    return compute(_score_grad, dout.dtype, dout, weights, total, into=terms)


@implements("attention_scores")
def attention_scores(x: Array, y: Array, *, precision: str | None = None) -> Array:
    return matmul(x, y, None, precision=precision)


@kernel
def _redo_nan(
    out: Out, x: In, y: In, indexer: Indexer, depth: int, x_step: int, y_step: int
) -> None:
    """A thread for each element of out = x @ y. If that is NaN, it adds the terms again, without
    those that have a factor of 0. The indexer gives the first factors, and the steps the rest."""
    if thread_number() < indexer.elements:
        target, a, b, _ = offsets_of(indexer, thread_number())
        if out[target] != out[target]:
            total = out.dtype(0)
            for k in range(depth):
                total += times_no_nan(x[a + k * x_step], y[b + k * y_step])
            out[target] = total


@implements("matmul_no_nan")
def matmul_no_nan(x: Array, y: Array, *, precision: str | None = None) -> Array:
    out = matmul(x, y, None, precision=precision)
    rows = x.view((*x.shape[:-1], 1), x.strides).broadcast(out.shape)
    columns = y.view((*y.shape[:-2], 1, y.shape[-1]), y.strides).broadcast(out.shape)
    depth, steps = x.shape[-1], (x.strides[-1], y.strides[-2])
    for indexer, (part, *starts) in indexers(out, rows, columns):
        factors = [
            start.view((*start.shape, depth), (*start.strides, step))
            for start, step in zip(starts, steps, strict=True)
        ]
        _redo_nan(blocks_for(indexer.elements), part, *factors, indexer, depth, *steps)
    return out
