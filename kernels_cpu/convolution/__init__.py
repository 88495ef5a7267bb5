"""The three passes of a convolution, each by the algorithm that suits its shapes.

Images may come in any layout, and results are channels-last. Weights are fastest in WEIGHT_ORDER,
which their gradients also have. `padding` is (top, bottom, left, right). The number of groups
follows from the shapes. The functions take volumes too, which `volumes.py` gives them.

`accumulate` is an array of the result's shape. If given, the finished result is added to it, once,
so that it rounds as a separate sum would. Only the returned array is sure to hold the total.
`cache` is a dict in which packed weights are kept; its owner empties it when the weight changes.
With a `precision` of bfloat16, the direct algorithm may round its operands, and then competes with
the float32 ones.
"""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from kernels_cpu import elementwise, layout
from kernels_cpu.batch_norm import epilogue_vectors
from kernels_cpu.convolution.col2im import Col2im, col2im_cost
from kernels_cpu.convolution.depthwise import Depthwise, depthwise_cost
from kernels_cpu.convolution.direct import Direct, DirectCorrelator, direct_cost
from kernels_cpu.convolution.passes import (
    Cache,
    Convolver,
    Correlator,
    Padding,
    Pair,
    Pass,
    Shape,
    backward_pass,
    forward_pass,
)
from kernels_cpu.convolution.planar import Planar, planar_cost
from kernels_cpu.convolution.pointwise import Pointwise, pointwise_cost
from kernels_cpu.convolution.trimmed import TrimmedCorrelator, trim, trimmed_cost
from kernels_cpu.convolution.winograd import Winograd, WinogradCorrelator, winograd_cost
from kernels_cpu.layout import Order, channels_last, elements, flat
from kernels_cpu.microkernel import ADD, ADD_RELU, OVERWRITE, RELU_GRAD, Epilogue
from kernels_cpu.precision import wants_pairs
from kernels_cpu.reduction import add_copies
from kernels_cpu.registry import implements
from kernels_cpu.runtime import capture, pool
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.pairs import PAIR
from kernels_cpu.zero_rows import zero_rows


@functools.cache
def weight_order(rank: int) -> Order:
    """[the taps' axes, input channels of a group, filters]: a matrix with a column per filter."""
    return *range(2, 2 + rank), 1, 0


WEIGHT_ORDER = weight_order(2)

Algorithm = TypeVar("Algorithm")
Options = list[tuple[float, Callable[[], Algorithm]]]  # each one's cost, and what makes it

_MERGES = {"add": ADD, "add_relu": ADD_RELU, "relu_grad": RELU_GRAD}
_choices: list[Any] = []
_allows_winograd = os.environ.get("IMPERATIVE_WINOGRAD") != "0"


def allows_winograd() -> bool:
    return _allows_winograd


def allow_winograd(allowed: bool) -> None:
    global _allows_winograd
    _allows_winograd = allowed
    forget_choices()


def output_shape(x: Shape, weight: Shape, stride: Pair, padding: Padding, dilation: Pair) -> Shape:
    return forward_pass(x, weight, stride, padding, dilation).out


def choice(function: Callable[..., Algorithm]) -> Callable[..., Algorithm]:
    """Remember what a function chooses for each problem, until `forget_choices`."""
    _choices.append(cached := functools.lru_cache(maxsize=512)(function))
    return cached


def forget_choices() -> None:
    for cached in _choices:
        cached.cache_clear()
    capture.forget_plans()


def operand_type(x: Array, precision: str | None) -> np.dtype[Any]:
    """The narrowest that an algorithm may multiply in. PAIR allows float32 too."""
    return PAIR if wants_pairs(precision, x.dtype) else x.dtype


def _winograd_cost(job: Pass, dtype: np.dtype[Any]) -> float:
    """float64 is for checking, and never takes an algorithm that rounds more."""
    return winograd_cost(job) if _allows_winograd and dtype != np.float64 else math.inf


def _cheapest(options: Options[Algorithm]) -> Algorithm:
    return min(options, key=lambda option: option[0])[1]()


def _direct_convolvers(job: Pass, forward: Pass) -> Options[Convolver]:
    options: Options[Convolver] = [(direct_cost(job), lambda: Direct(job))]
    if len(job.weight) == 4:
        options += [
            (pointwise_cost(job, forward), lambda: Pointwise(job, forward)),
            (trimmed_cost(job), lambda: Direct(trim(job))),
        ]
    return options


def _direct_correlators(job: Pass) -> Options[Correlator]:
    options: Options[Correlator] = [(direct_cost(job, True), lambda: DirectCorrelator(job))]
    if len(job.weight) == 4:
        options += [
            (pointwise_cost(job, job, True), lambda: Pointwise(job, job)),
            (trimmed_cost(job, True), lambda: TrimmedCorrelator(job)),
        ]
    return options


def convolvers(job: Pass, forward: Pass, dtype: np.dtype[Any]) -> Options[Convolver]:
    options = _direct_convolvers(job, forward)
    options.append((_winograd_cost(job, dtype), lambda: Winograd(job)))
    if len(job.weight) == 4:
        options += [
            (depthwise_cost(job), lambda: Depthwise(job)),
            (col2im_cost(job), lambda: Col2im(job, forward)),
            (planar_cost(job), lambda: Planar(job)),
        ]
    if dtype == PAIR:
        options += _direct_convolvers(job._replace(is_paired=True), forward)
    return options


def correlators(job: Pass, dtype: np.dtype[Any]) -> Options[Correlator]:
    options = _direct_correlators(job)
    options.append((_winograd_cost(job, dtype), lambda: WinogradCorrelator(job)))
    if len(job.weight) == 4:
        options += [
            (depthwise_cost(job), lambda: Depthwise(job, correlates=True)),
            (planar_cost(job, True), lambda: Planar(job, correlates=True)),
        ]
    if dtype == PAIR:
        options += _direct_correlators(job._replace(is_paired=True))
    return options


@choice
def _convolver(
    zero_taps: frozenset[int], is_backward: bool, dtype: np.dtype[Any], *geometry: Any
) -> tuple[Shape, Convolver | None]:
    """The result's shape, and what computes it unless it is empty."""
    forward = forward_pass(*geometry)
    job = (backward_pass(forward) if is_backward else forward)._replace(zero_taps=zero_taps)
    shape = job.out
    if len(job.weight) == 5:
        shape = job.samples, job.out[1], job.out_depth, *job.out[2:]
    return shape, None if 0 in shape else _cheapest(convolvers(job, forward, dtype))


@choice
def _correlator(dtype: np.dtype[Any], *geometry: Any) -> Correlator:
    return _cheapest(correlators(forward_pass(*geometry), dtype))


def _pixels(x: Array, algorithm: Convolver | Correlator) -> Array:
    return elements(x, algorithm.order if x.ndim == 4 else channels_last(5))


def _destination(shape: Shape, like: Array, order: Order, accumulate: Array | None) -> Array:
    if accumulate is not None and layout.is_dense(accumulate, order):
        return accumulate
    return layout.empty(shape, like.dtype, order)


def _deliver(result: Array, accumulate: Array | None) -> Array:
    if accumulate is None or accumulate is result:
        return result
    return elementwise.add(accumulate, result, into=accumulate)


def _convolve(
    problem: tuple[Any, ...],
    source: Array,
    weight: Array,
    bias: Array | None,
    relu: bool,
    accumulate: Array | None,
    cache: Cache,
    norm: Array | None = None,
    merge: int = ADD,
) -> Array:
    """`problem` has the arguments of `_convolver` that do not depend on values."""
    weights = elements(weight, weight_order(weight.ndim - 2))
    zero_taps = zero_rows(weights, weight.shape[0] * weight.shape[1])
    shape, algorithm = _convolver(zero_taps, *problem)
    out = _destination(shape, source, channels_last(source.ndim), accumulate)
    if algorithm is not None:
        biases = weights if bias is None else elements(bias, (0,))  # unread if there are none
        biases, normalize = (biases, 0) if norm is None else (norm, shape[1])
        how = Epilogue(bias is not None, normalize, relu, merge if out is accumulate else OVERWRITE)
        algorithm.convolve(_pixels(source, algorithm), weights, biases, flat(out), how, cache)
    return _deliver(out, accumulate)


@implements("conv2d")
def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    relu: bool = False,
    accumulate: Array | None = None,
    cache: Cache = None,
    precision: str | None = None,
) -> Array:
    """x correlated with each filter, plus bias, through a ReLU if asked."""
    problem = False, operand_type(x, precision), x.shape, weight.shape, stride, padding, dilation
    return _convolve(problem, x, weight, bias, relu, accumulate, cache)


@implements("fused_conv2d")
def fused_conv2d(
    x: Array,
    weight: Array,
    bias: Array | None,
    mean: Array | None,
    variance: Array | None,
    scale: Array | None,
    shift: Array | None,
    *,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    epsilon: float,
    relu: bool,
    cache: Cache = None,
    precision: str | None = None,
) -> Array:
    """`conv2d`, then `batch_norm` if there is a mean. It rounds as they do."""
    norm = None
    if mean is not None and variance is not None:
        norm = epilogue_vectors(bias, mean, variance, scale, shift, epsilon)
    problem = False, operand_type(x, precision), x.shape, weight.shape, stride, padding, dilation
    return _convolve(problem, x, weight, bias, relu, None, cache, norm)


@implements("conv2d_input_grad")
def conv2d_input_grad(
    dout: Array,
    weight: Array,
    bias: Array | None,
    *,
    x_shape: Shape,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    relu: bool = False,
    accumulate: Array | None = None,
    cache: Cache = None,
    precision: str | None = None,
) -> Array:
    """The gradient of conv2d's input. It has an epilogue because it is also a transposed conv."""
    problem = True, operand_type(dout, precision), x_shape, weight.shape, stride, padding, dilation
    return _convolve(problem, dout, weight, bias, relu, accumulate, cache)


@implements("merged_conv2d")
def merged_conv2d(
    other: Array | None,
    x: Array,
    weight: Array,
    bias: Array | None,
    *vectors: Any,
    merge: str,
    epsilon: float,
    x_shape: Shape | None,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    into: Array | None = None,
    cache: Cache = None,
    precision: str | None = None,
) -> Array:
    """The kernel called `merge`, of a result and any `other`, which is best given as `into` too.

    The result is that of `fused_conv2d`, or with an `x_shape`, of `conv2d_input_grad`.
    """
    mean, variance, scale, shift = vectors
    norm = None if mean is None else epilogue_vectors(bias, mean, variance, scale, shift, epsilon)
    shapes = x_shape or x.shape, weight.shape
    problem = x_shape is not None, operand_type(x, precision), *shapes, stride, padding, dilation
    if other is None:
        return _convolve(problem, x, weight, bias, True, None, cache, norm)
    if into is other is not x and layout.is_dense(other, layout.CHANNELS_LAST):
        return _convolve(problem, x, weight, bias, False, other, cache, norm, _MERGES[merge])
    out = _convolve(problem, x, weight, bias, False, None, cache, norm)
    return getattr(elementwise, merge)(out, other, into=out)  # type: ignore[no-any-return]


@implements("conv2d_weight_grad")
def conv2d_weight_grad(
    x: Array,
    dout: Array,
    *,
    weight_shape: Shape,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    accumulate: Array | None = None,
    precision: str | None = None,
) -> Array:
    """The gradient of conv2d's weight. Its last bits depend on the number of threads."""
    order = weight_order(x.ndim - 2)
    if dout.size == 0:
        zeros = layout.empty(weight_shape, x.dtype, order)
        zeros.fill(0)
        return _deliver(zeros, accumulate)
    geometry = weight_shape, stride, padding, dilation
    algorithm = _correlator(operand_type(x, precision), x.shape, *geometry)
    copies = algorithm.copies
    adds_in_place = copies == 1 and algorithm.rounds_once
    out = _destination(weight_shape, x, order, accumulate if adds_in_place else None)
    partial = flat(out) if copies == 1 else pool.empty((copies * out.size,), x.dtype)
    how = Epilogue(False, 0, False, ADD if out is accumulate else OVERWRITE)
    algorithm.correlate(_pixels(x, algorithm), _pixels(dout, algorithm), partial, how)
    if copies > 1:
        add_copies(partial, flat(out))
    return _deliver(out, accumulate)
