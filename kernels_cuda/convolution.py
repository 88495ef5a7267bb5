"""The three passes of a 2-D convolution, as implicit GEMMs over the image's windows.

There is no im2col copy. Arguments and layouts are as on the CPU. Weights are read where they
lie, so there is nothing to keep in `cache`. Groups are the GEMM's batch.

The input gradient takes one GEMM for each *phase*: the pixels that have one position modulo the
stride. Each phase meets only some of the taps, so no zero is ever multiplied.
"""

import itertools
import math
from typing import Any, NamedTuple

from kernels_cpu.convolution import WEIGHT_ORDER, output_shape
from kernels_cpu.convolution.passes import Padding
from kernels_cpu.convolution.slicewise import Slicewise
from kernels_cpu.layout import CHANNELS_LAST
from kernels_cuda import depthwise, elementwise, layout, tiled_gemm
from kernels_cuda.batch_norm import batch_norm
from kernels_cuda.operands import Matrix, Pair, Windows, has_quads, target_of
from kernels_cuda.registry import implements, kernels
from kernels_cuda.runtime.array import Order, Shape
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.language import divisor
from kernels_cuda.tiled_gemm import Cores, as_lines, line_length

Cache = dict[Any, Array] | None

_FARTHEST = 2**30


class _Slide(NamedTuple):
    """How windows move along one axis."""

    stride: int
    origin: int
    dilation: int


def _slides(stride: Pair, padding: Padding, dilation: Pair) -> tuple[_Slide, _Slide]:
    if max(*stride, *padding, *dilation) >= _FARTHEST // 2:
        raise ValueError(
            f"stride {stride}, padding {padding} and dilation {dilation} must each be under "
            f"{_FARTHEST // 2:,} on a GPU; run this convolution on the CPU"
        )
    return _Slide(stride[0], -padding[0], dilation[0]), _Slide(stride[1], -padding[2], dilation[1])


def _windows(images: Array, out: Shape, taps: Shape, slides: tuple[_Slide, ...]) -> Windows:
    """`images` and the shape `out` end in [image, y, x, channel]."""
    (count, height, width, _), channels = out[-4:], images.shape[-1]
    return Windows._make(
        [
            count * height * width,
            math.prod(taps) * channels,
            *map(divisor, (height, width, taps[1], channels)),
            *zip(*slides, strict=True),
            images.shape[-3:-1],
            images.strides[-4:-1],
        ]
    )


def _pixels(x: Array) -> Array:
    return layout.dense(x, CHANNELS_LAST).transpose(CHANNELS_LAST)


def _by_group(x: Array, groups: int) -> Array:
    """From [..., channel] to [group, ..., the group's channel]."""
    each, step = x.shape[-1] // groups, x.strides[-1]
    return x.view((groups, *x.shape[:-1], each), (each * step, *x.strides))


def _cores_for(
    precision: str | None, runs_deep: bool, sizes: Any, *operands: Array
) -> Cores | None:
    precision = precision or ("tf32" if operands[0].device.tf32_convolutions else None)
    return tiled_gemm.cores_for(precision, (Windows, runs_deep, False), sizes, *operands)


def _source(x: Array, groups: int, cores: Cores | None) -> Array:
    """[group, image, y, x, channel] in quads, with evenly spaced pixels."""
    grouped = _by_group(x.transpose(CHANNELS_LAST), groups)
    if grouped.shape[-1] % 4 == 0 and not x.is_dense(CHANNELS_LAST):
        grouped = _by_group(_pixels(x), groups)
    return as_lines(grouped, cores)


def _matrix(x: Array) -> tiled_gemm.Operand:
    """From [group, a, b, c, column], whose middle axes are the depth."""
    groups, *depth, columns = x.shape
    lines = x.reshape(groups, math.prod(depth), columns)
    return tiled_gemm.Operand(lines, Matrix(lines.shape[1], columns, lines.strides[1]), False)


def _sweep(
    out: Array,
    source: Array,
    weight: Array,
    bias: Array | None,
    slides: Any,
    cores: Cores | None,
    *epilogue: bool,
) -> None:
    """`weight` is [group, tap down, tap across, source channel, out channel].

    For a depthwise convolution, all three arrays lack the group, and `weight` one more axis.
    """
    bias, target = bias and layout.dense(bias), target_of(out, out.shape[-2], *epilogue)
    if weight.ndim == 3:
        windows = _windows(source, out.shape, weight.shape[:2], slides)
        depthwise.sweep(out, source, weight, bias, windows, target)
        return
    shape = *weight.shape[:3], source.shape[-1], line_length(weight.shape[-1], cores)
    depth = math.prod(shape[1:4])
    is_usable = shape == weight.shape and layout.can_view(weight, (shape[0], depth, shape[-1]))
    if cores or not (is_usable and has_quads(weight)):
        weight = as_lines(weight, cores, source.shape[-1])
    windows = _windows(source, out.shape, weight.shape[1:3], slides)
    left = tiled_gemm.Operand(source, windows, True)
    tiled_gemm.multiply(
        out, left, _matrix(weight), bias and _by_group(bias, shape[0]), target, depth, cores
    )


def _destination(shape: Shape, like: Array, order: Order, accumulate: Array | None) -> Array:
    if accumulate is not None and accumulate.is_dense(order):
        return accumulate
    return like.device.empty(shape, like.dtype, order)


def _deliver(result: Array, accumulate: Array | None) -> Array:
    if accumulate is None or accumulate is result:
        return result
    return elementwise.add(accumulate, result, into=accumulate)


def _is_depthwise(channels: int, weight_shape: Shape) -> bool:
    return weight_shape[1] == 1 < channels


def _filters(weight: Array) -> Array:
    """A depthwise weight as [tap down, tap across, filter]."""
    return layout.dense(weight, WEIGHT_ORDER).at(slice(None), 0).transpose((1, 2, 0))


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
    shape = output_shape(x.shape, weight.shape, stride, padding, dilation)
    out, groups = _destination(shape, x, CHANNELS_LAST, accumulate), x.shape[1] // weight.shape[1]
    if _is_depthwise(x.shape[1], weight.shape):
        arrays, cores = (_pixels(out), _pixels(x), _filters(weight)), None
    else:
        sizes = (
            groups,
            shape[0] * shape[2] * shape[3],
            shape[1] // groups,
            math.prod(weight.shape[1:]),
        )
        cores = _cores_for(precision, True, sizes, x, weight)
        taps = _by_group(weight.transpose(WEIGHT_ORDER), groups)
        arrays = _by_group(_pixels(out), groups), _source(x, groups, cores), taps
    _sweep(*arrays, bias, _slides(stride, padding, dilation), cores, relu, out is accumulate)
    return _deliver(out, accumulate)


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
    """Here a batch norm is still a pass of its own."""
    how: Any = {"stride": stride, "padding": padding, "dilation": dilation, "precision": precision}
    out = conv2d(x, weight, bias, relu=relu and mean is None, **how)
    if mean is None or variance is None:
        return out
    return batch_norm(out, mean, variance, scale, shift, epsilon=epsilon, relu=relu)


def _phases(size: int, taps: int, slide: _Slide) -> list[tuple[slice, slice, _Slide]]:
    """For each: its pixels, its taps, and how those slide over the output's gradient."""
    phases, common = [], math.gcd(slide.stride, slide.dilation)
    for phase in range(min(slide.stride, size)):
        reach = [
            divmod(phase - slide.origin - k * slide.dilation, slide.stride) for k in range(taps)
        ]
        first, origin = next(((k, n) for k, (n, rest) in enumerate(reach) if not rest), (taps, 0))
        own = slice(phase, None, slide.stride), slice(first, None, slide.stride // common)
        phases.append((*own, _Slide(1, origin, -slide.dilation // common)))
    return phases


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
    out = _destination(x_shape, dout, CHANNELS_LAST, accumulate)
    groups = x_shape[1] // weight.shape[1]
    if _is_depthwise(x_shape[1], weight.shape):
        pixels, source, taps, cores = _pixels(out), _pixels(dout), _filters(weight), None
    else:
        depth = weight.shape[0] // groups * math.prod(weight.shape[2:])  # of all the phases
        sizes = groups, dout.shape[0] * math.prod(dout.shape[2:]), weight.shape[1], depth
        cores = _cores_for(precision, True, sizes, dout, weight)
        pixels, source = _by_group(_pixels(out), groups), _source(dout, groups, cores)
        taps = _by_group(weight.transpose(WEIGHT_ORDER), groups).transpose((0, 1, 2, 4, 3))
    group = [slice(None)] * (pixels.ndim - 4)
    axes = map(_phases, x_shape[2:], weight.shape[2:], _slides(stride, padding, dilation))
    for phase in itertools.product(*axes):
        own_pixels, own_taps, slides = zip(*phase, strict=True)
        arrays = pixels.at(*group, slice(None), *own_pixels), source, taps.at(*group, *own_taps)
        _sweep(*arrays, bias, slides, cores, relu, out is accumulate)
    return _deliver(out, accumulate)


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
    """Here only a ReLU or a plain sum saves a pass."""
    mean, variance, scale, shift = vectors
    adds = merge == "add" and mean is None and into is other is not x
    how: Any = {"stride": stride, "padding": padding, "dilation": dilation, "relu": other is None}
    how |= {"precision": precision} | ({"accumulate": other} if adds else {})
    if x_shape is not None:
        out = conv2d_input_grad(x, weight, bias, x_shape=x_shape, **how)
    elif mean is None:
        out = conv2d(x, weight, bias, **how)
    else:
        out = fused_conv2d(x, weight, bias, mean, variance, scale, shift, epsilon=epsilon, **how)
    return out if adds or other is None else getattr(elementwise, merge)(out, other, into=out)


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
    """The depth is every pixel of the batch, so it nearly always uses split-K."""
    groups, taps = x.shape[1] // weight_shape[1], weight_shape[2:]
    slides = _slides(stride, padding, dilation)
    if _is_depthwise(x.shape[1], weight_shape):
        source, grads = _pixels(x), _pixels(dout)
        windows = _windows(source, grads.shape, taps, slides)
        sums = depthwise.weight_grad(source, grads, math.prod(taps), windows)
        return _deliver(sums.as_dense(weight_shape, WEIGHT_ORDER), accumulate)
    out = _destination(weight_shape, x, WEIGHT_ORDER, accumulate)
    depth = dout.shape[0] * math.prod(dout.shape[2:])
    sizes = groups, math.prod(weight_shape[1:]), weight_shape[0] // groups, depth
    cores = _cores_for(precision, False, sizes, x, dout)
    source, grads = _source(x, groups, cores), _source(dout, groups, cores)
    if not layout.can_view(grads, (groups, math.prod(grads.shape[1:4]), grads.shape[4])):
        grads = layout.dense(grads)
    windows = _windows(source, grads.shape, taps, slides)
    rows = _by_group(out.transpose(WEIGHT_ORDER), groups)
    target = target_of(rows, source.shape[-1], accumulate=out is accumulate)
    left = tiled_gemm.Operand(source, windows, False)
    tiled_gemm.multiply(rows, left, _matrix(grads), None, target, depth, cores)
    return _deliver(out, accumulate)


_slicewise = Slicewise(kernels, lambda like, shape: like.device.empty(shape, like.dtype))
implements("conv3d")(_slicewise.convolve)
implements("conv3d_input_grad")(_slicewise.input_grad)
implements("conv3d_weight_grad")(_slicewise.weight_grad)
