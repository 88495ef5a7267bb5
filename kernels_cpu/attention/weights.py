"""The steps of attention that keeps its weights. What is not finite takes slower ways."""

import numpy as np

from kernels_cpu import elementwise, layout
from kernels_cpu.gemm import matmul
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.capture import is_set
from kernels_cpu.runtime.kernel import Array, Floats, Offsets, helper, kernel, share
from kernels_cpu.runtime.numpy_calls import quiet
from kernels_cpu.runtime.simd import LANES, Vector, lane_bits, lane_sum, load, splat, where
from kernels_cpu.runtime.streaming import read, write
from kernels_cpu.softmax import softmax

_MORE_THAN_ANY_COUNT = 2.0**40


@kernel
def _find_nan(part: int, parts: int, x: Floats, step: int, status: Offsets) -> None:
    first, last = share(-(-len(x) // step), part, parts)
    for i in range(first * step, last * step, step):
        value = read(x, i, len(x) - i)
        if lane_bits(value != value):
            status[0] = 1


def _has_nan(x: Array, step: int = LANES) -> bool:
    """In a vector at each step through the memory of a dense array."""
    status = pool.zeros((1,), np.dtype(np.int64))
    _find_nan(threads.parts_for(x.size * LANES // step), layout.flat(x), step, status)
    return is_set(status)


@implements("masked_softmax")
@quiet
def masked_softmax(x: Array, bias: Array) -> Array:
    """Softmax of x + bias along the last axis, with 0 wherever the bias is -inf."""
    scores = elementwise.add(x, bias)
    out = softmax(scores, axis=scores.ndim - 1)
    # One NaN fills its row, as does hiding all of it.
    if _has_nan(out, max(out.shape[-1], LANES) if out.flags.c_contiguous else LANES):
        rows = np.isnan(out[..., 0])
        is_hidden = np.broadcast_to(bias, out.shape)[rows] == -np.inf
        scores[rows] = mended = np.where(is_hidden, -np.inf, scores[rows])
        out = softmax(scores, axis=scores.ndim - 1)  # of all, since the size chooses the kernel
        out[rows] = np.where(mended == -np.inf, 0, out[rows])
    return out


@helper
def _times(a: Vector, b: Vector) -> Vector:
    return where((a == 0) | (b == 0), 0, a * b)


@kernel
def _masked_softmax_grad(
    part: int, parts: int, dout: Floats, weights: Floats, out: Floats, length: int
) -> None:
    first, last = share(len(out) // length, part, parts)
    for start in range(first * length, last * length, length):
        stop, terms = start + length, splat(out, 0)
        for i in range(start, stop, LANES):
            terms += _times(read(weights, i, stop - i), read(dout, i, stop - i))
        total = lane_sum(terms)
        for i in range(start, stop, LANES):
            grad = _times(load(weights, i, stop - i), load(dout, i, stop - i) - total)
            write(out, i, stop - i, grad)


@implements("masked_softmax_grad")
def masked_softmax_grad(dout: Array, weights: Array) -> Array:
    out, order = pool.empty(dout.shape, dout.dtype), tuple(range(dout.ndim))
    if out.size:
        inputs = layout.elements(dout, order), layout.elements(weights, order)
        _masked_softmax_grad(threads.parts_for(2 * out.size), *inputs, out.ravel(), out.shape[-1])
    return out


@implements("attention_scores")
def attention_scores(x: Array, y: Array, *, precision: str | None = None) -> Array:
    return matmul(x, y, None, precision=precision)


@implements("matmul_no_nan")
def matmul_no_nan(x: Array, y: Array, *, precision: str | None = None) -> Array:
    """x @ y without the terms that have a factor of 0."""
    out = matmul(x, y, None, precision=precision)
    if _has_nan(out):
        finite, marks = [], []
        for each in x, y:
            is_finite = np.isfinite(each)
            finite.append(np.where(is_finite, each, 0))
            marks.append(np.where(is_finite, (each != 0).astype(x.dtype), _MORE_THAN_ANY_COUNT))
        has_finite_terms = matmul(marks[0], marks[1], None) < _MORE_THAN_ANY_COUNT
        np.copyto(
            out, matmul(finite[0], finite[1], None, precision=precision), where=has_finite_terms
        )
    return out
