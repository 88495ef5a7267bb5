"""Tiled attention on [batch, length, heads, features], by the formulas of `kernels_cpu/attention/`.

A block owns 64 x 64 elements of one result, so there are no atomics. Wider heads take more blocks.

After a kernel of `tensor_attention.py`, its twin here runs with `only_nan`. That redoes the tiles
which have a NaN, since it may have come from a hidden position.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import kernels_cpu
from kernels_cpu.attention import settings_for
from kernels_cuda import layout, tensor_attention, tensor_cores
from kernels_cuda.attention_tiles import (
    FOR_BIAS,
    FOR_KEYS,
    FOR_QUERIES,
    FOR_VALUES,
    PITCH,
    SHARED,
    SPOTS,
    STAGE,
    TILE,
    Axes,
    Matrix,
    Problem,
    after_dropout,
    by_feature,
    by_position,
    corner_of,
    dropped_bits,
    finite,
    greater,
    has_nan,
    make_scores,
    multiply_no_nan,
    own_column,
    own_part,
    own_row,
    row_number,
    write_tile,
)
from kernels_cuda.attention_weights import times_no_nan
from kernels_cuda.elementwise import compute
from kernels_cuda.reduction import reduce_sum
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array, Device
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import (
    ALL_LANES,
    In,
    Out,
    Real,
    blocks_for,
    cuda,
    helper,
    int32,
    unrolled,
)
from kernels_cuda.runtime.pointers import pointer_to
from kernels_cuda.tensor_attention import Cores

_BY_POSITION = 0, 2, 1, 3  # from the order of a bias's axes to that of a query's


@kernel
def _attention(
    out: Out, statistics: Out, q: In, k: In, v: In, bias: In, size: Axes, p: Problem, only_nan: bool
) -> None:
    """An online softmax over the keys' tiles. The 16 threads of a row share its peak and total."""
    if only_nan and not has_nan(out, size):
        return
    shared = pointer_to(cuda.shared.array(SHARED, out.dtype))
    tile, sums = cuda.local.array(16, out.dtype), cuda.local.array(16, out.dtype)
    peaks, totals = cuda.local.array(4, out.dtype), cuda.local.array(4, out.dtype)
    for n in unrolled(16):
        sums[n], peaks[n // 4], totals[n // 4] = 0, -math.inf, 0
    batch, top, head, column = corner_of(size)
    for left in range(0, min(p.keys, top + TILE) if p.is_causal else p.keys, TILE):
        place = batch, top, head, int32(left)
        if not make_scores(shared, tile, q, k, bias, p, place):
            continue
        own, dropped = own_part(shared), dropped_bits(p, place)
        for i in unrolled(4):
            peak, total, row = peaks[i], out.dtype(0), own + SPOTS[4 * i]
            for j in range(4):
                peak = greater(peak, row[16 * j])
            for bit in range(4):
                peak = greater(peak, cuda.shfl_xor_sync(ALL_LANES, peak, int32(1 << bit)))
            for j in range(4):
                power = math.exp(row[16 * j] - finite(peak))
                total, row[16 * j] = total + power, after_dropout(power, dropped >> 4 * i + j, p)
            shrink = math.exp(peaks[i] - finite(peak))
            for j in unrolled(4):
                sums[4 * i + j] = times_no_nan(sums[4 * i + j], shrink)
            peaks[i], totals[i] = peak, totals[i] * shrink + total
        cuda.syncthreads()
        powers = Matrix(shared + STAGE, int32(PITCH), int32(1), int32(TILE))
        values = by_feature(v, p.v, (batch, left, head // p.group, column), size.feature)
        depth = min(TILE, p.keys - left) if size.feature else 0
        multiply_no_nan(tile, shared, powers, values, depth)
        for n in unrolled(16):
            sums[n] += tile[n]
    for i in unrolled(4):
        total = totals[i]
        for bit in unrolled(4):
            total += cuda.shfl_xor_sync(ALL_LANES, total, int32(1 << bit))
        inverse = total if total == out.dtype(0) else out.dtype(1) / total
        for j in unrolled(4):
            sums[4 * i + j] *= inverse
        if column + own_column(0) == 0 and top + own_row(i) < size.position:
            row = row_number(size, batch, top + own_row(i), head)
            statistics[2 * row], statistics[2 * row + 1] = finite(peaks[i]), inverse
    write_tile(out, size, sums)


@helper
def _span(first: int, count: int, is_own: bool) -> range:
    """The tiles that a block visits along one axis."""
    return range(first if is_own else 0, first + 1 if is_own else count, TILE)


@helper
def _make_terms(
    shared: Any,
    tile: Any,
    statistics: Any,
    deltas: Any,
    p: Problem,
    place: tuple[int, ...],
    for_values: bool,
) -> None:
    """Turn the scores in shared memory into weights after dropout, or else into their own gradient.

    For that, `tile` has the gradient of those weights. It gets the result too.
    """
    (batch, top, head, _), own, dropped = place, own_part(shared), dropped_bits(p, place)
    for i in unrolled(4):
        row = row_number(p.size, batch, min(top + own_row(i), p.size.position - 1), head)
        peak, inverse, delta = statistics[2 * row], statistics[2 * row + 1], deltas[row]
        for j in unrolled(4):
            weight = times_no_nan(math.exp(own[SPOTS[4 * i + j]] - peak), inverse)
            term = after_dropout(weight if for_values else tile[4 * i + j], dropped >> 4 * i + j, p)
            term = term if for_values else times_no_nan(weight, term - delta)
            tile[4 * i + j] = own[SPOTS[4 * i + j]] = term


@kernel
def _gradient(
    out: Out,
    x: In,
    dout: In,
    q: In,
    k: In,
    v: In,
    bias: In,
    statistics: In,
    deltas: In,
    size: Axes,
    x_steps: Axes,
    dout_steps: Axes,
    p: Problem,
    target: int,
    factor: Real,
    only_nan: bool,
) -> None:
    """`factor` times the sum that `target` names, also over the batches or heads that share it."""
    if only_nan and not has_nan(out, size):
        return
    shared = pointer_to(cuda.shared.array(SHARED, out.dtype))
    tile, sums = cuda.local.array(16, out.dtype), cuda.local.array(16, out.dtype)
    for n in unrolled(16):
        sums[n] = 0
    own_batch, own_top, own_head, column = corner_of(size)
    batches, heads = p.size.batch // size.batch, p.size.head // size.head
    by_key = target in (FOR_KEYS, FOR_VALUES)
    for member in range(batches * heads):
        batch, head = own_batch + member // heads, own_head * heads + member % heads
        for top in _span(own_top, p.size.position, not by_key):
            for left in _span(own_top if by_key else column, p.keys, target != FOR_QUERIES):
                place = int32(batch), int32(top), int32(head), int32(left)
                if p.is_causal and left >= top + TILE:
                    break
                if not make_scores(shared, tile, q, k, bias, p, place):
                    continue
                if target != FOR_VALUES:
                    douts = by_position(dout, dout_steps, batch, top, head, p.size.position)
                    values = by_position(v, p.v, batch, left, head // p.group, p.keys)
                    multiply_no_nan(tile, shared, douts, values, p.value_features)
                _make_terms(shared, tile, statistics, deltas, p, place, target == FOR_VALUES)
                if target != FOR_BIAS:
                    cuda.syncthreads()
                    down, along = (1, PITCH) if by_key else (PITCH, 1)
                    terms = Matrix(shared + STAGE, int32(down), int32(along), int32(TILE))
                    first, length = (top, p.size.position) if by_key else (left, p.keys)
                    x_head = head if by_key else head // p.group
                    others = by_feature(x, x_steps, (batch, first, x_head, column), size.feature)
                    multiply_no_nan(tile, shared, terms, others, min(TILE, length - first))
                for n in unrolled(16):
                    sums[n] += tile[n] * factor
    write_tile(out, size, sums)


def _steps(x: Array) -> Axes:
    return Axes(*[step if size > 1 else 0 for size, step in zip(x.shape, x.strides, strict=True)])


def _problem(
    query: Array, key: Array, value: Array, bias: Array | None, seed: Any, **settings: Any
) -> Problem:
    sizes = Axes(*query.shape), key.shape[1], query.shape[2] // key.shape[2], value.shape[3]
    terms = query if bias is None else bias.transpose(_BY_POSITION)
    steps = map(_steps, (query, key, value, terms))
    return Problem._make([*sizes, *steps, *settings_for(seed, **settings)[:5]])


def _blocks(size: Axes) -> int:
    tiles = blocks_for(size.position, TILE) * max(blocks_for(size.feature, TILE), 1)
    return size.batch * size.head * tiles


def _forward(
    query: Array, key: Array, value: Array, bias: Array | None, p: Problem, cores: Cores | None
) -> tuple[Array, Array]:
    size = p.size._replace(feature=p.value_features)
    out, statistics = (query.device.empty((*size[:3], n), query.dtype) for n in (size.feature, 2))
    if cores:
        tensor_attention.forward(out, statistics, (query, key, value), bias, p, cores)
    _attention(_blocks(size), out, statistics, query, key, value, bias, size, p, bool(cores))
    return out, statistics


def _backward(
    inputs: tuple[Array, ...],
    bias: Array | None,
    results: tuple[Array, Array],
    p: Problem,
    cores: Cores | None,
) -> Callable[..., Array]:
    """A function that makes one gradient. `inputs` are the query, key, value and dout."""
    (query, key, value, dout), (out, statistics) = inputs, results
    deltas = reduce_sum(compute(times_no_nan, dout.dtype, dout, out), axes=(3,), keepdim=True)
    rows = [layout.dense(each, (0, 1, 2, 3)) for each in (statistics, deltas)]
    packed = [tensor_cores.packed(x, cores.precision) for x in inputs] if cores else []

    def gradient(shape: tuple[int, ...], target: int, x: Array, is_bias: bool = False) -> Array:
        size, grad = Axes(*shape), dout.device.empty(shape, dout.dtype)
        factor, own = 1 if is_bias or target == FOR_VALUES else p.scale, None if is_bias else cores
        if own:
            tensor_attention.gradient(grad, packed, bias, rows, p, target, factor, own)
        given = x, dout, query, key, value, bias, *rows, size, _steps(x), _steps(dout), p
        _gradient(_blocks(size) if grad.size else 0, grad, *given, target, factor, bool(own))
        return grad

    return gradient


def _trial(device: Device, target: int | None, width: int, cores: Cores | None) -> list[Array]:
    """A forward pass, or else one gradient, over several tiles."""
    values = np.random.default_rng(0).integers(-4, 5, (4, 1, 80, 1, width)).astype(np.float32) / 4
    q, k, v, dout = inputs = tuple(map(device.write, values))
    p = _problem(q, k, v, None, None, scale=2 / math.sqrt(width), is_causal=True, dropout=0.0)
    if target is None:
        return list(_forward(q, k, v, None, p, cores))
    gradient = _backward(inputs, None, _forward(q, k, v, None, p, None), p, cores)
    return [gradient(q.shape, target, (k, q, dout)[target])]


@functools.cache
def _is_sound(device: Device, target: int | None, cores: Cores) -> bool:
    """The trial's inputs are exact in any precision, but its weights are rounded."""
    trial = functools.partial(_trial, device, target, cores.width)
    return tensor_cores.agrees(device, f"{cores.precision} attention", trial, cores, 2**-6)


def _cores_for(
    precision: str | None, inputs: tuple[Array, ...], p: Problem, *targets: int | None
) -> Cores | None:
    device, features = inputs[0].device, (p.size.feature, p.value_features)
    precision = precision or ("tf32" if device.tf32_products else None)
    work = 2 * math.prod(p.size[:3]) * p.keys * min(features)
    precision = tensor_cores.worthwhile(precision, work, *inputs)
    cores = tensor_attention.cores_for(precision, max(features)) if precision else None
    return cores if cores and all(_is_sound(device, each, cores) for each in targets) else None


@implements("attention")
def attention(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None,
    seed: kernels_cpu.Array | None,
    *,
    precision: str | None = None,
    **settings: Any,
) -> tuple[Array, Array]:
    if not math.prod(rows := query.shape[:3]):
        empty = query.device.empty
        return empty((*rows, value.shape[3]), query.dtype), empty((*rows, 2), query.dtype)
    inputs, p = (query, key, value), _problem(query, key, value, bias, seed, **settings)
    return _forward(*inputs, bias, p, _cores_for(precision, inputs, p, None))


@implements("attention_grad")
def attention_grad(
    dout: Array,
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None,
    seed: kernels_cpu.Array | None,
    out: Array,
    statistics: Array,
    *,
    for_bias: bool,
    precision: str | None = None,
    **settings: Any,
) -> tuple[Array, ...]:
    device, dtype, keys = query.device, query.dtype, key.shape[1]
    bias_shape = bias.shape if bias is not None and for_bias else (0,)
    if not (dout.size and keys):
        shapes = query.shape, key.shape, value.shape, bias_shape
        return tuple(layout.filled(device.empty(shape, dtype), 0) for shape in shapes)
    p = _problem(query, key, value, bias, seed, **settings)
    inputs = query, key, value, dout
    cores = _cores_for(precision, inputs[:3], p, FOR_QUERIES, FOR_KEYS, FOR_VALUES)
    gradient = _backward(inputs, bias, (out, statistics), p, cores)
    dq, dk = gradient(query.shape, FOR_QUERIES, key), gradient(key.shape, FOR_KEYS, query)
    dv = gradient(value.shape, FOR_VALUES, dout)
    if not for_bias:
        return dq, dk, dv, device.empty(bias_shape, dtype)
    batch, heads, queries, columns = bias_shape
    if queries == 1:  # the sum over queries is a product with ones
        ones = layout.filled(device.empty((1, 1, 1, 1), dtype), 1)
        dbias = gradient((batch, keys, heads, 1), FOR_KEYS, ones, True).transpose((0, 2, 3, 1))
    else:
        dbias = gradient((batch, queries, heads, keys), FOR_BIAS, query, True).transpose(
            _BY_POSITION
        )
    return dq, dk, dv, dbias if columns == keys else reduce_sum(dbias, axes=(3,), keepdim=True)
