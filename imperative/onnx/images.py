"""Rules for convolution, pooling, normalization and resampling."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from imperative.core.dispatch import apply
from imperative.core.dtypes import FLOAT32, INT32, INT64
from imperative.core.op import Spec
from imperative.core.schema import Pair, Shape
from imperative.core.symbolic_sizes import is_same, maximum
from imperative.onnx.graph import GraphBuilder, NoFormError, Wire, are_fixed, fixed
from imperative.ops.convolution import extent_of
from imperative.ops.creation import to_tensor
from imperative.ops.interpolate import Resample
from imperative.ops.pooling import Window

# Takes images, what to pad them with, and how many outputs to give: maxima, and their places.
Pool = Callable[[str, str, int], list[str]]

_PLACINGS = {"centres": "half_pixel", "corners": "align_corners", "origins": "asymmetric"}


def _pads(padding: Shape) -> list[int]:
    return [*padding[::2], *padding[1::2]]


def _padded(g: GraphBuilder, x: str, padding: tuple[Any, ...], value: str | None = None) -> str:
    return g.pad(x, [(0, 0), (0, 0), *zip(padding[::2], padding[1::2], strict=True)], value)


def _per_channel(g: GraphBuilder, vector: Wire, rank: int) -> str:
    return g.reshape(vector, vector.shape + (1,) * (rank - 2))


def _conv(
    g: GraphBuilder,
    x: Wire,
    weight: Wire,
    bias: Wire | None,
    *,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
) -> str:
    channels, each = fixed(x.shape[1], weight.shape[1])
    how = {"strides": stride, "dilations": dilation, "group": channels // each}
    if are_fixed(padding):
        return g("Conv", x, weight, bias, pads=_pads(padding), **how)
    return g("Conv", _padded(g, x, padding), weight, bias, **how)


def _conv_transpose(
    g: GraphBuilder,
    y: Wire,
    weight: Wire,
    bias: Wire | None,
    *,
    x_shape: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
) -> str:
    channels, each = fixed(x_shape[1], weight.shape[1])
    how = {"strides": stride, "dilations": dilation, "group": channels // each}
    extent, axes = extent_of(weight.shape, dilation), range(len(stride))
    whole = [(y.shape[2 + i] - 1) * stride[i] + extent[i] for i in axes]
    after = [x_shape[2 + i] + padding[2 * i] - whole[i] for i in axes]
    if are_fixed([*padding, *after]):
        extra = [after[i] + padding[2 * i + 1] for i in axes]
        return g("ConvTranspose", y, weight, bias, pads=_pads(padding), output_padding=extra, **how)
    sides = tuple(side for i in axes for side in (-padding[2 * i], after[i]))
    out = _padded(g, g("ConvTranspose", y, weight, **how), sides)
    return out if bias is None else g("Add", out, _per_channel(g, bias, len(x_shape)))


def _even_window(x: Wire, output_size: Pair) -> Any:
    """Adaptive pooling is plain pooling if the sizes divide."""
    sizes = list(zip(fixed(*x.shape[2:]), fixed(*output_size), strict=True))
    extent = tuple(size // count for size, count in sizes)
    return None if any(size % count for size, count in sizes) else (extent, extent, (0, 0, 0, 0))


def _reach(x: Wire, output_size: Pair, window: Any) -> tuple[tuple[Any, ...], bool]:
    """The padding that gives `output_size` with no rounding up, and whether a node can take it."""
    extent, stride, padding = window
    sides = list(padding)
    for i in 0, 1:
        padded = x.shape[2 + i] + padding[2 * i] + padding[2 * i + 1]
        if not is_same((padded - extent[i]) // stride[i] + 1, output_size[i]):
            sides[2 * i + 1] += maximum((output_size[i] - 1) * stride[i] + extent[i] - padded, 0)
    return tuple(sides), are_fixed(sides) and all(n < extent[i // 2] for i, n in enumerate(sides))


def _pooler(g: GraphBuilder, x: Wire, output_size: Pair, window: Window) -> Pool:
    if window is None and is_same(output_size, (1, 1)) and not g.readers[1]:
        if x.dtype != FLOAT32:
            return lambda images, *_: [g.along("ReduceMax", images, [2, 3])]
        return lambda images, *_: [g("GlobalMaxPool", images)]
    if (window := window or _even_window(x, output_size)) is None:
        raise NoFormError("its output size must divide the input's")
    how = {"kernel_shape": fixed(*window[0]), "strides": fixed(*window[1])}
    sides, is_plain = _reach(x, output_size, window)
    if is_plain:
        return lambda images, _, count: g.several(
            "MaxPool", count, images, pads=_pads(sides), **how
        )
    if g.readers[1]:
        raise NoFormError("a mask needs padding that is fixed, and less than the window")
    return lambda images, fill, _: [g("MaxPool", _padded(g, images, sides, fill), **how)]


def _max_pool2d(g: GraphBuilder, x: Wire, *, output_size: Pair, window: Window) -> Any:
    pool = _pooler(g, x, output_size, window)
    lowest = np.finfo(x.dtype).min  # of a window with no pixels
    out, *places = pool(x, g.constant(lowest, x.dtype), 1 + bool(g.readers[1]))
    masks = [g("Mod", each, g.constant(x.shape[2] * x.shape[3])) for each in places]
    # The node skips NaN, and may give `lowest` for -inf. Within a convolutional network it stays
    # bare all the same, or runtimes could not keep the images in their own layout.
    if not g.is_convolved(x):
        nans = g("IsNaN", x)
        is_number = g("Not", g("Equal", x, g.constant(-np.inf, x.dtype)))
        ranks = g("Add", g.cast(nans, FLOAT32), g.cast(is_number, FLOAT32))
        rank = g.cast(pool(ranks, g.constant(-1, FLOAT32), 1)[0], INT64)
        special = g("Gather", g.constant([-np.inf, 0, np.nan, lowest], x.dtype), rank)
        out = g("Where", g("Equal", rank, g.constant(1)), out, special)
        masks = [_at_last_nan(g, x, nans, pool, mask) for mask in masks]
    return [out, *(g.cast(mask, INT32) for mask in masks)]


def _at_last_nan(g: GraphBuilder, x: Wire, nans: str, pool: Pool, mask: str) -> str:
    numbers = g.cast(g.reshape(g.arange(x.shape[2] * x.shape[3]), x.shape[2:]), FLOAT32)
    none = g.constant(-1, FLOAT32)
    (last,) = pool(g("Where", nans, numbers, none), none, 1)
    return g("Where", g("Equal", last, none), mask, g.cast(last, INT64))


def _avg_pool2d(
    g: GraphBuilder, x: Wire, *, output_size: Pair, window: Window, divisor: Any
) -> str:
    if window is None and is_same(output_size, (1, 1)):
        return g("GlobalAveragePool", x)
    is_open = not are_fixed([*x.shape[2:], *output_size])
    if (window := window or (None if is_open else _even_window(x, output_size))) is None:
        for axis, size in enumerate(output_size, 2):
            shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
            x = Wire(_by_area(g, x, axis, size), Spec(shape, x.dtype))
        return x
    how = {"kernel_shape": fixed(*window[0]), "strides": fixed(*window[1])}
    sides, is_plain = _reach(x, output_size, window)
    if is_plain and (divisor == "pixels" or (divisor == "padded" and sides == window[2])):
        return g(
            "AveragePool", x, pads=_pads(sides), count_include_pad=int(divisor == "padded"), **how
        )
    means, area = g("AveragePool", _padded(g, x, sides), **how), math.prod(window[0])
    if not isinstance(divisor, str):
        return g("Mul", means, g.constant(area / divisor, x.dtype))
    # The share of each window that counts is its mean over an image of ones.
    counted = window[2] if divisor == "padded" else (0, 0, 0, 0)
    sizes = [x.shape[2 + i] + counted[2 * i] + counted[2 * i + 1] for i in (0, 1)]
    rest = tuple(side - own for side, own in zip(sides, counted, strict=True))
    shares = g("AveragePool", _padded(g, g.full((1, 1, *sizes), 1, x.dtype), rest), **how)
    return g("Div", means, g("Max", shares, g.constant(1 / area, x.dtype)))


def _by_area(g: GraphBuilder, x: Wire, axis: int, size: Any) -> str:
    """Each output is the mean of the inputs that it overlaps."""
    old, rank = x.shape[axis], len(x.shape)
    length, count, outputs = g.constant(old), g.constant(size), g.arange(size)
    first = g("Div", g("Mul", outputs, length), count)
    stop = g("Div", g("Add", g("Mul", outputs, length), g.constant(old + size - 1)), count)
    widest = (old + size - 1) // size + 1
    sources = g("Add", g.reshape(g.arange(widest), (widest, 1)), first)  # [tap, output]
    padded = g.pad(x, [(0, int(i == axis)) for i in range(rank)])  # a 0 for the spare taps to read
    taps = g("Gather", padded, g("Where", g("Less", sources, stop), sources, length), axis=axis)
    widths = g.reshape(g.cast(g("Sub", stop, first), x.dtype), (size,) + (1,) * (rank - 1 - axis))
    return g.along("ReduceSum", g("Div", taps, widths), [axis], keepdims=0)


def _max_unpool2d(g: GraphBuilder, x: Wire, mask: Wire, *, output_size: Pair) -> str:
    flat = [
        g.reshape(each, (*x.shape[:2], math.prod(x.shape[2:]))) for each in (g.cast(mask, INT64), x)
    ]
    zeros = g.full((*x.shape[:2], math.prod(output_size)), 0, x.dtype)
    return g.reshape(g("ScatterElements", zeros, *flat, axis=2), x.shape[:2] + output_size)


def _batch_norm(
    g: GraphBuilder,
    x: Wire,
    mean: Wire,
    variance: Wire,
    weight: Wire | None,
    bias: Wire | None,
    *,
    epsilon: float,
    relu: bool,
) -> str:
    scale, shift = weight or g.full(mean.shape, 1, x.dtype), bias or g.full(mean.shape, 0, x.dtype)
    out = g("BatchNormalization", x, scale, shift, mean, variance, epsilon=float(epsilon))
    return g("Relu", out) if relu else out


def _moments(g: GraphBuilder, x: str, axes: list[int], keepdims: int) -> list[str]:
    centred = g("Sub", x, g("ReduceMean", x, axes=axes))
    return [
        g("ReduceMean", y, axes=axes, keepdims=keepdims) for y in (x, g("Mul", centred, centred))
    ]


def _group_norm(
    g: GraphBuilder, x: Wire, weight: Wire | None, bias: Wire | None, *, groups: int, epsilon: float
) -> str:
    rows = g.reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    mean, variance = _moments(g, rows, [2], keepdims=1)
    spread = g("Sqrt", g("Add", variance, g.constant(epsilon, x.dtype)))
    out = g.reshape(g("Div", g("Sub", rows, mean), spread), x.shape)
    for kind, vector in ("Mul", weight), ("Add", bias):
        out = out if vector is None else g(kind, out, _per_channel(g, vector, len(x.shape)))
    return out


def _by_matrix(g: GraphBuilder, x: Wire, *, axis: int, size: int, **how: Any) -> str:
    """Any resampling is linear, and its matrix is what it makes of the identity.

    Only the weights that are not 0 are used, so that a NaN reaches just the outputs that read it.
    """
    old, new = fixed(x.shape[axis], size)
    matrix = apply(Resample, to_tensor(np.eye(old)[None]), axis=2, size=new, **how).numpy()[0]
    sources = np.argsort(matrix == 0, 0, stable=True)[: np.count_nonzero(matrix, 0).max()]
    weights = np.take_along_axis(matrix, sources, 0)  # [tap, output]
    sides = [(0, int(i == axis)) for i in range(len(x.shape))]  # a 0 for the spare taps to read
    taps = g("Gather", g.pad(x, sides), g.constant(np.where(weights, sources, old)), axis=axis)
    aligned = weights.reshape(weights.shape + (1,) * (len(x.shape) - 1 - axis))
    return g.along("ReduceSum", g("Mul", taps, g.constant(aligned, x.dtype)), [axis], keepdims=0)


def _resample(
    g: GraphBuilder, x: Wire, *, axis: int, size: int, rule: tuple[Any, ...], transposed: bool
) -> str:
    kind, old, rank = None if transposed else rule[0], x.shape[axis], len(x.shape)
    if kind in ("reflect", "replicate"):
        sides: Any = [rule[1:] if i == axis else (0, 0) for i in range(rank)]
        return g.pad(x, sides, mode="reflect" if kind == "reflect" else "edge")
    if kind == "area":
        return _by_area(g, x, axis, size)
    if kind in ("linear", "cubic") and rank == 3 and not are_fixed([old, size]):
        rows = Wire(g.along("Unsqueeze", x, [0]), Spec((1, *x.shape), x.dtype))
        out = _resample(g, rows, axis=axis + 1, size=size, rule=rule, transposed=False)
        return g.along("Squeeze", out, [0])
    if kind == "circular":
        return g(
            "Gather",
            x,
            g("Mod", g("Sub", g.arange(size), g.constant(rule[1])), g.constant(old)),
            axis=axis,
        )
    if (
        kind == "nearest" and rule[2] != "corners"
    ):  # in float32, as the kernel decides between two pixels
        ratio = g("Div", *(g.constant(n, FLOAT32) for n in (old, size)))
        step = ratio if rule[1] is None else g.constant(1 / rule[1], FLOAT32)
        sources = g.cast(g("Mul", g.cast(g.arange(size), FLOAT32), step), INT64)
        return g("Gather", x, sources, axis=axis)
    is_resize = (kind, rank) in (("linear", 4), ("cubic", 4), ("linear", 5)) and x.dtype == FLOAT32
    # Runtimes differ over a fractional scale, so that goes by the matrix if it can.
    if is_resize and ((rule[1] or 1) % 1 == 0 or rule[2] == "corners" or not are_fixed([old])):
        return _resize(g, x, axis, size, rule)
    return _by_matrix(g, x, axis=axis, size=size, rule=rule, transposed=transposed)


def _resize(g: GraphBuilder, x: Wire, axis: int, size: Any, rule: tuple[Any, ...]) -> str:
    how = {"mode": rule[0], "coordinate_transformation_mode": _PLACINGS[rule[2]]}
    unused = g.constant([], FLOAT32) if g.opset < 13 else None
    if rule[1] is None or rule[2] == "corners":
        shape = [size if i == axis else old for i, old in enumerate(x.shape)]
        return g("Resize", x, unused, unused, g.sizes(shape), **how)
    scales = [rule[1] if i == axis else 1 for i in range(len(x.shape))]
    return g("Resize", x, unused, g.constant(scales, FLOAT32), **how)


def _grid_sample(
    g: GraphBuilder, x: Wire, grid: Wire, *, placing: str, nearest: bool, slopes: Any
) -> str:
    g.needs(16)
    points: str = grid
    if placing == "pixels":
        sizes, one = g.cast(g.sizes(x.shape[:1:-1]), x.dtype), g.constant(1, x.dtype)
        points = g("Sub", g("Div", g("Add", g("Add", grid, grid), one), sizes), one)
    # onnxruntime reads a pixel for a point that is NaN or very far away. 4 is always outside.
    far = g.constant(4, x.dtype)
    points = g("Where", g("Less", g("Abs", points), far), points, far)
    mode = "nearest" if nearest else "bilinear"
    return g("GridSample", x, points, mode=mode, align_corners=int(placing == "corners"))


RULES: dict[str, Callable[..., Any]] = {
    "conv2d": _conv,
    "conv3d": _conv,
    "conv2d_transpose": _conv_transpose,
    "conv3d_transpose": _conv_transpose,
    "max_pool2d": _max_pool2d,
    "avg_pool2d": _avg_pool2d,
    "max_unpool2d": _max_unpool2d,
    "batch_norm": _batch_norm,
    "batch_norm_own_moments": _batch_norm,
    "moments": lambda g, x: _moments(g, x, [0, *range(2, len(x.shape))], keepdims=0),
    "group_norm": _group_norm,
    "resample": _resample,
    "grid_sample": _grid_sample,
}
