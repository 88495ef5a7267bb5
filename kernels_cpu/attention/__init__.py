"""Attention on arrays of [batch, length, heads, features], in memory that is linear in the length.

What is hidden has no effect even if it is not finite. The tiled kernels multiply it by 0, so if a
result has a NaN they run again, leaving such terms out.
"""

import functools
import math
from typing import Any

import numpy as np

from kernels_cpu import layout
from kernels_cpu.attention.backward import Inputs, attend_tiles_grad
from kernels_cpu.attention.decoding import BUNDLE, Sizes, attend_rows
from kernels_cpu.attention.forward import attend_tiles
from kernels_cpu.attention.plan import Plan, Shape, plan_for, rounded_up
from kernels_cpu.attention.tiles import Operand, Settings
from kernels_cpu.precision import wants_pairs
from kernels_cpu.random import stream_of
from kernels_cpu.reduction import add_copies, reduce_sum
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.capture import is_set
from kernels_cpu.runtime.kernel import Array, Kernel
from kernels_cpu.runtime.numpy_calls import quiet
from kernels_cpu.runtime.pairs import PAIR
from kernels_cpu.runtime.simd import LANES
from kernels_cpu.runtime.stealing import new_queue
from kernels_cpu.tiles import broadcast_strides, in_elements, memory_of

_BY_POSITION = 0, 2, 1, 3  # from the order of a bias's axes to that of a query's
_NO_SEED = np.empty(0, np.int64)
_LEAST_TO_ROUND = 32  # rows and keys, and half as many features. With less, it costs what it saves


@functools.lru_cache(maxsize=1024)
def _steps(shape: Shape, strides: Shape, itemsize: int) -> Shape | None:
    """The rest of an `Operand`, unless the array must be copied. An axis of 1 broadcasts."""
    steps = broadcast_strides(shape, in_elements(strides, itemsize), 4)
    return (*steps[:3], shape[3]) if min(steps) >= 0 and (steps[3] == 1 or shape[3] < 2) else None


def _operand(x: Array) -> Operand:
    steps = _steps(x.shape, x.strides, x.itemsize)
    if steps is None:
        return _operand(layout.copy(x, order=(0, 1, 2, 3)))
    return tuple.__new__(Operand, (memory_of(x, x.dtype), *steps))  # twice as fast as a call


def _bias_operand(bias: Array | None, like: Array, keys: int) -> Operand:
    if bias is None:
        return Operand(np.empty(0, like.dtype), 0, 0, 0, 0)
    if bias.shape[3] != keys:
        bias = layout.copy(np.broadcast_to(bias, (*bias.shape[:3], keys)), order=(0, 1, 2, 3))
    return _operand(bias.transpose(_BY_POSITION))


def _unseeded(seed: Array | None, scale: float, is_causal: bool, dropout: float) -> Settings:
    if seed is None:
        return Settings(float(scale), is_causal, 0, 1.0, 0, False)
    kept = 1 / (1 - dropout) if dropout < 1 else 1.0
    return Settings(float(scale), is_causal, math.ceil(dropout * 2**53), kept, 0, False)


@quiet
def settings_for(seed: Array | None, **settings: Any) -> Settings:
    """For a GPU, whose kernels do not read the seed themselves."""
    stream = 0 if seed is None else int(np.uint64(stream_of(seed)).view(np.int64))
    return _unseeded(seed, **settings)._replace(stream=stream)


def _launch_tiles(
    launch: Kernel, plan: Plan, how: Settings, seed: Array | None, *arrays: Any
) -> bool:
    """Says whether a result has a NaN."""
    queue, state = new_queue(plan.parts), _NO_SEED if seed is None else layout.elements(seed, (0,))
    launch(plan.parts, *arrays, plan, how, state, queue)
    return is_set(queue[-1:])


def _is_decoding(query: Array, key: Array, seed: Array | None) -> bool:
    return seed is None and query.shape[1] * query.shape[2] <= key.shape[2] * (LANES // 2)


def _terms(query: Array, value: Array, precision: str | None) -> int:
    """2 to round to pairs, or else 1. It is the same for both passes, whose scores must agree."""
    rows = query.shape[1] * query.shape[2] // value.shape[2]
    is_large = min(rows, value.shape[1], 2 * query.shape[3], 2 * value.shape[3]) >= _LEAST_TO_ROUND
    return 2 if is_large and wants_pairs(precision, query.dtype) else 1


def _scratch(plan: Plan, size: int, dtype: np.dtype[Any], terms: int) -> Array:
    floats = pool.scratch(plan.parts, size, dtype)
    return floats if terms == 1 else floats.view(PAIR)


def _forward(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None,
    seed: Array | None,
    how: Settings,
    precision: str | None,
    by_rows: bool,
) -> tuple[Array, Array]:
    (batch, length, query_heads, _), (_, keys, heads, features) = query.shape, value.shape
    out = pool.empty((batch, length, query_heads, features), query.dtype)
    statistics = pool.empty((batch, length, query_heads, 2), query.dtype)
    if not (statistics.size and keys):
        return layout.filled(out, 0), layout.filled(statistics, 0)
    inputs = _operand(query), _operand(key), _operand(value), _bias_operand(bias, query, keys)
    operands = *inputs, _operand(out), _operand(statistics)
    if by_rows:
        group, width = query_heads // heads, max(query.shape[3], features)
        parts = threads.parts_for(2 * batch * length * query_heads * keys * width)
        sums, scores = rounded_up(width, LANES), rounded_up(keys, LANES)
        sizes = Sizes(batch, heads, group, length * group, keys, sums, sums + scores)
        scratch = pool.scratch(parts, BUNDLE * sizes.slot, query.dtype)
        attend_rows(parts, scratch, *operands, sizes, how.scale, how.is_causal)
        return out, statistics
    terms = _terms(query, value, precision)
    plan = plan_for(query.shape, value.shape, False, threads.COUNT, terms)
    scratch = _scratch(plan, plan.at.douts, query.dtype, terms)
    if _launch_tiles(attend_tiles, plan, how, seed, scratch, *operands):
        _launch_tiles(attend_tiles, plan, how._replace(is_careful=True), seed, scratch, *operands)
    return out, statistics


@implements("attention")
def attention(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None,
    seed: Array | None,
    *,
    precision: str | None = None,
    **settings: Any,
) -> tuple[Array, Array]:
    """The result, and for each query the peak of its scores and the inverse of softmax's total."""
    how = _unseeded(seed, **settings)
    return _forward(query, key, value, bias, seed, how, precision, _is_decoding(query, key, seed))


@implements("attention_grad")
def attention_grad(
    dout: Array,
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None,
    seed: Array | None,
    out: Array,
    statistics: Array,
    *,
    for_bias: bool,
    precision: str | None = None,
    **settings: Any,
) -> tuple[Array, ...]:
    """The gradients of the query, the key and the value, and then that of the bias or nothing."""
    dtype, keys, how = query.dtype, key.shape[1], _unseeded(seed, **settings)
    bias_shape = bias.shape if bias is not None and for_bias else (0,)
    if not (dout.size and keys):
        return tuple(
            pool.zeros(s, dtype) for s in (query.shape, key.shape, value.shape, bias_shape)
        )
    if _is_decoding(query, key, seed):  # the statistics must be of scores that round as these do
        out, statistics = _forward(query, key, value, bias, seed, how, precision, by_rows=False)
    terms = _terms(query, value, precision)
    plan = plan_for(query.shape, value.shape, True, threads.COUNT, terms)
    inputs = Inputs(
        *(_operand(dout), _operand(query), _operand(key), _operand(value)),
        *(_bias_operand(bias, query, keys), _operand(out), _operand(statistics)),
    )
    dq = pool.empty(query.shape, dtype)
    dk, dv = (pool.empty((plan.copies * len(x), *x.shape[1:]), dtype) for x in (key, value))
    task_axes = (len(query), query.shape[2], query.shape[1])[: 3 if plan.copies > 1 else 2]
    is_shared = for_bias and bias_shape[: len(task_axes)] != task_axes  # between threads
    dbias = pool.empty((plan.parts if is_shared else 1, *bias_shape[:3], keys), dtype)
    target, step = _bias_operand(None, query, keys), dbias[0].size * is_shared
    if for_bias:
        target = _bias_operand(dbias[0], query, keys)._replace(data=dbias.ravel())
    grads = _operand(dq), _operand(dk), _operand(dv), target, step
    scratch = _scratch(plan, plan.at.end, dtype, terms)
    for attempt in how, how._replace(is_careful=True):
        if for_bias:
            layout.filled(dbias, 0)
        if not _launch_tiles(attend_tiles_grad, plan, attempt, seed, scratch, inputs, *grads):
            break
    dbias = _total(dbias, 1)[0] if for_bias else pool.empty((0,), dtype)
    if for_bias and bias_shape[3] != keys:
        dbias = reduce_sum(dbias, axes=(3,), keepdim=True)
    return dq, _total(dk, len(key)), _total(dv, len(key)), dbias


def _total(copies: Array, length: int) -> Array:
    """The sum of arrays of this length that lie one after another."""
    if len(copies) == length:
        return copies
    out = pool.empty((length, *copies.shape[1:]), copies.dtype)
    if out.size:
        add_copies(copies.ravel(), out.ravel())
    return out
