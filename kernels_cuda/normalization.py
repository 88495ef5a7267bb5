"""Batch normalization over every axis but axis 1, with an optional ReLU.

Kernels see the input as a channels-last matrix. A thread stays in one column, so it keeps that
channel's constants in registers. The backward ones find the ReLU's mask by normalizing again.
"""

import math
from typing import Any, NamedTuple

from kernels_cpu.layout import channels_last
from kernels_cuda import layout
from kernels_cuda.reduction import reduce_middle, team_sum
from kernels_cuda.runtime.array import Array
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import (
    BLOCK,
    In,
    Out,
    Real,
    blocks_for,
    cuda,
    helper,
    thread_number,
)
from kernels_cuda.runtime.numbers import like
from kernels_cuda.runtime.pointers import is_given
from kernels_cuda.teams import Teams, rows_of, seat_in, teams_for

Moments = tuple[Any, Any, Any]  # a count, a mean, and the sum of squared distances from it


class _Channel(NamedTuple):
    mean: Any
    deviation: Any
    scale: Any
    bias: Any


@helper
def _merged(first: Moments, second: Moments) -> Moments:
    """After Chan, Golub and LeVeque. Plain sums of squares would cancel when the mean is large."""
    count, distance = first[0] + second[0], second[1] - first[1]
    moved = distance * (second[0] / count)
    return count, first[1] + moved, first[2] + second[2] + distance * moved * first[0]


@helper
def _pooled(own: Moments, t: Teams, board: Any) -> tuple[Any, Any]:
    """A team's mean and squares, from those of its members."""
    count, mean, squares = own
    common = team_sum(count * mean, t, board) / team_sum(count, t, board)
    return common, team_sum(squares + count * (mean - common) * (mean - common), t, board)


@kernel
def _part_moments(means: Out, squares: Out, x: In, t: Teams) -> None:
    """For each part and channel. Means are measured from the channel's first value."""
    seat, zero = seat_in(t), x.dtype(0)
    own, origin = (zero, zero, zero), x[seat.column]
    for row in rows_of(seat):
        own = _merged(own, (x.dtype(1), x[seat.column + row * t.inner] - origin, zero))
    part = _pooled(own, t, cuda.shared.array(BLOCK, x.dtype))
    if seat.result >= 0:
        means[seat.result], squares[seat.result] = part


@kernel
def _moments(
    mean: Out, variance: Out, means: In, squares: In, x: In, t: Teams, first_stage: Teams
) -> None:
    """Pools the parts. Each weighs as many rows as it had."""
    seat, rows, each = seat_in(t), first_stage.length, first_stage.part_length
    own = x.dtype(0), x.dtype(0), x.dtype(0)
    for part in rows_of(seat):
        i = seat.column + part * t.inner
        own = _merged(own, (x.dtype(min(each, rows - part * each)), means[i], squares[i]))
    whole = _pooled(own, t, cuda.shared.array(BLOCK, x.dtype))
    if seat.result >= 0:
        mean[seat.column] = whole[0] + x[seat.column]
        variance[seat.column] = whole[1] / x.dtype(rows)


@helper
def _channel(mean: In, variance: In, weight: In, bias: In, epsilon: Real, c: int) -> _Channel:
    deviation = math.sqrt(variance[c] + epsilon)
    scale = (weight[c] if is_given(weight) else mean.dtype(1)) / deviation
    return _Channel(mean[c], deviation, scale, bias[c] if is_given(bias) else mean.dtype(0))


@helper
def _normalized(centred: Any, c: _Channel) -> Any:
    """Fused by hand, so that every kernel rounds it alike."""
    return cuda.fma(centred, c.scale, c.bias)


@helper
def _passed(grad: Any, centred: Any, c: _Channel, relu: bool) -> Any:
    return like(grad, 0) if relu and _normalized(centred, c) <= like(grad, 0) else grad


@kernel
def _normalize(
    out: Out,
    x: In,
    mean: In,
    variance: In,
    weight: In,
    bias: In,
    epsilon: Real,
    relu: bool,
    t: Teams,
) -> None:
    seat = seat_in(t)
    c = _channel(mean, variance, weight, bias, epsilon, seat.column)
    for row in rows_of(seat):
        i = seat.column + row * t.inner
        value = _normalized(x[i] - c.mean, c)
        out[i] = x.dtype(0) if relu and value < x.dtype(0) else value


@kernel
def _normalize_grad_sums(
    sums: Out,
    dout: In,
    x: In,
    mean: In,
    variance: In,
    weight: In,
    bias: In,
    epsilon: Real,
    relu: bool,
    t: Teams,
) -> None:
    """sums[0] and sums[1] are each part's share of the weight's and the bias's gradient."""
    seat, board = seat_in(t), cuda.shared.array(BLOCK, x.dtype)
    c = _channel(mean, variance, weight, bias, epsilon, seat.column)
    products = total = x.dtype(0)
    for row in rows_of(seat):
        i = seat.column + row * t.inner
        grad = _passed(dout[i], x[i] - c.mean, c, relu)
        products, total = products + grad * (x[i] - c.mean), total + grad
    products, total = team_sum(products, t, board), team_sum(total, t, board)
    if seat.result >= 0:
        sums[seat.result], sums[t.parts * t.inner + seat.result] = products / c.deviation, total


@kernel
def _normalize_input_grad(
    out: Out,
    dout: In,
    x: In,
    mean: In,
    variance: In,
    weight: In,
    bias: In,
    weight_grad: In,
    bias_grad: In,
    epsilon: Real,
    relu: bool,
    t: Teams,
) -> None:
    seat = seat_in(t)
    c = _channel(mean, variance, weight, bias, epsilon, seat.column)
    grad_mean = slope = x.dtype(0)
    if is_given(weight_grad) and is_given(bias_grad):
        grad_mean = bias_grad[seat.column] / x.dtype(t.length)
        slope = weight_grad[seat.column] / (c.deviation * x.dtype(t.length))
    for row in rows_of(seat):
        i = seat.column + row * t.inner
        centred = x[i] - c.mean
        out[i] = (_passed(dout[i], centred, c, relu) - (centred * slope + grad_mean)) * c.scale


@kernel
def _moving_average(
    average: Out, value: In, kept: Real, taken: Real, step: int, count: int
) -> None:
    i = thread_number()
    if i < count:
        average[i * step] = average[i * step] * kept + taken * value[i]


def _matrix(x: Array) -> Array:
    return layout.dense(x, channels_last(x.ndim))


def _vectors(*vectors: Array | None) -> list[Array | None]:
    return [vector and layout.dense(vector) for vector in vectors]


def _teams(x: Array) -> Teams:
    return teams_for(1, x.shape[0] * math.prod(x.shape[2:]), x.shape[1], x.device.processors)


def moments(x: Array) -> tuple[Array, Array]:
    """The mean and biased variance of each channel. `x` is not empty."""
    first, matrix = _teams(x), _matrix(x)
    second = teams_for(1, first.parts, first.inner, None)
    means, squares = (x.device.empty((first.parts, first.inner), x.dtype) for _ in range(2))
    mean, variance = (x.device.empty((first.inner,), x.dtype) for _ in range(2))
    _part_moments(first.blocks, means, squares, matrix, first)
    _moments(second.blocks, mean, variance, means, squares, matrix, second, first)
    return mean, variance


def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    epsilon: float,
    relu: bool,
) -> Array:
    out, teams = x.device.empty(x.shape, x.dtype, channels_last(x.ndim)), _teams(x)
    if x.size:
        vectors = _vectors(mean, variance, weight, bias)
        _normalize(teams.blocks, out, _matrix(x), *vectors, epsilon, relu, teams)
    return out


def batch_norm_parameter_grads(
    dout: Array,
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    epsilon: float,
    relu: bool,
) -> tuple[Array, Array]:
    teams, vectors = _teams(x), _vectors(mean, variance, weight, bias)
    sums = x.device.empty((2, teams.parts, teams.inner), x.dtype)
    if sums.size:
        _normalize_grad_sums(
            teams.blocks, sums, _matrix(dout), _matrix(x), *vectors, epsilon, relu, teams
        )
    totals = sums if teams.parts == 1 else reduce_middle(sums)
    return totals.at(0, 0), totals.at(1, 0)


def batch_norm_input_grad(
    dout: Array,
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None,
    bias: Array | None,
    weight_grad: Array | None,
    bias_grad: Array | None,
    *,
    epsilon: float,
    relu: bool,
) -> Array:
    """Given the two other gradients, it includes what flows through the batch's statistics."""
    out, teams = x.device.empty(x.shape, x.dtype, channels_last(x.ndim)), _teams(x)
    if x.size:
        vectors = _vectors(mean, variance, weight, bias, weight_grad, bias_grad)
        _normalize_input_grad(
            teams.blocks, out, _matrix(dout), _matrix(x), *vectors, epsilon, relu, teams
        )
    return out


def moving_average(average: Array, value: Array, *, momentum: float) -> Array:
    """Move the vector `average` towards `value`, in place."""
    settings = momentum, 1 - momentum, average.strides[0], average.size
    _moving_average(blocks_for(average.size), average, layout.dense(value), *settings)
    return average
