"""Convolution and its transpose. The three passes are each other's gradients, to any order.

There are ops for images and for volumes. A sequence is an image of one row.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias, Unpack

from imperative.core.arguments import Ints, PaddingLike, integer, integers
from imperative.core.dispatch import apply, apply_all
from imperative.core.errors import op_error
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.schema import Count, Margin, Padding, Pair, Rank1, Rank4, Rounding, Shape
from imperative.core.tensor import Tensor, shape_of
from imperative.core.views import as_root
from imperative.ops.interpolate import resample
from imperative.ops.manipulation import Copy, permute
from imperative.ops.windows import has_channels_last, per_axis, sides_of
from kernels_cpu.convolution import weight_order

__all__ = ["conv2d", "conv2d_transpose"]

PADDING_MODES = "zeros", "reflect", "replicate", "circular"
_TAPS = {1: "length", 2: "h, w", 3: "d, h, w"}

Rank5: TypeAlias = Annotated[Spec, lambda x, _: x.ndim == 5]


class Geometry(Rounding):
    stride: Pair
    padding: Padding
    dilation: Pair


class Geometry3d(Rounding):
    stride: tuple[Count, Count, Count]
    padding: tuple[Margin, Margin, Margin, Margin, Margin, Margin]
    dilation: tuple[Count, Count, Count]


def extent_of(weight_shape: Shape, dilation: Shape) -> Shape:
    return tuple([(weight_shape[i] - 1) * gap + 1 for i, gap in enumerate(dilation, 2)])


def _output_shape(
    x: Shape, weight: Shape, stride: Shape, padding: Shape, dilation: Shape, **_: Any
) -> Shape:
    axes = range(len(stride))
    if not len(x) == len(weight) == len(axes) + 2:
        raise op_error(
            ValueError, f"input {list(x)} and weight {list(weight)} must have {len(axes) + 2} axes"
        )
    if 0 in x[1:] or 0 in weight or x[1] % weight[1] or weight[0] % (x[1] // weight[1]):
        raise op_error(
            ValueError,
            f"input {list(x)} and weight {list(weight)} do not fit: only the batch may be empty, "
            "and the number of groups must divide both the channels and the filters",
        )
    extent = extent_of(weight, dilation)
    padded = [x[2 + i] + padding[2 * i] + padding[2 * i + 1] for i in axes]
    if any(extent[i] > padded[i] for i in axes):
        raise op_error(
            ValueError,
            f"the kernel spans {list(extent)}, more than the padded image's {padded}; "
            "use a larger image or more padding",
        )
    return x[0], weight[0], *((padded[i] - extent[i]) // stride[i] + 1 for i in axes)


class _Forward(Op, abstract=True):
    """The number of groups is the ratio of the channels of x and of weight."""

    caches = "weight"
    buffer = "accumulate"
    is_product = True

    def result(x: Spec, weight: Spec, bias: Spec | None, **geometry: Any) -> Spec:
        expect_shape(bias, "bias", weight.shape[:1])
        return Spec(_output_shape(x.shape, weight.shape, **geometry), common_float(x, weight, bias))

    def grad_x(dout: Tensor, weight: Tensor, x_spec: Spec, **geometry: Any) -> Tensor:
        return _input_grad(dout, weight, None, x_shape=x_spec.shape, **geometry)

    def grad_weight(dout: Tensor, x: Tensor, weight_spec: Spec, **geometry: Any) -> Tensor:
        return _weight_grad(x, dout, weight_shape=weight_spec.shape, **geometry)

    def grad_bias(dout: Tensor) -> Tensor:
        return dout.sum([0, *range(2, dout.ndim)])


class _InputGrad(Op, abstract=True):
    """y has the shape of the convolution's output. This is also a transposed convolution."""

    buffer = "accumulate"
    is_product = True

    def result(y: Spec, weight: Spec, bias: Spec | None, x_shape: Shape, **geometry: Any) -> Spec:
        expect_shape(y, "the output's gradient", _output_shape(x_shape, weight.shape, **geometry))
        expect_shape(bias, "bias", x_shape[1:2])
        return Spec(x_shape, common_float(y, weight, bias))

    def grad_y(dout: Tensor, weight: Tensor, x_shape: Shape, **geometry: Any) -> Tensor:
        return _forward(dout, weight, None, **geometry)

    def grad_weight(
        dout: Tensor, y: Tensor, weight_spec: Spec, x_shape: Shape, **geometry: Any
    ) -> Tensor:
        return _weight_grad(dout, y, weight_shape=weight_spec.shape, **geometry)

    grad_bias = _Forward.grad_bias


class _WeightGrad(Op, abstract=True):
    """y has the shape of the convolution's output."""

    buffer = "accumulate"
    is_product = True

    def result(x: Spec, y: Spec, weight_shape: Shape, **geometry: Any) -> Spec:
        expect_shape(y, "the output's gradient", _output_shape(x.shape, weight_shape, **geometry))
        return Spec(weight_shape, common_float(x, y))

    def grad_x(
        dout: Tensor, y: Tensor, x_spec: Spec, weight_shape: Shape, **geometry: Any
    ) -> Tensor:
        return _input_grad(y, dout, None, x_shape=x_spec.shape, **geometry)

    def grad_y(dout: Tensor, x: Tensor, weight_shape: Shape, **geometry: Any) -> Tensor:
        return _forward(x, dout, None, **geometry)


class Conv2d(_Forward):
    weight_order = weight_order(2)

    def infer(x: Rank4, weight: Rank4, bias: Rank1 | None, **geometry: Unpack[Geometry]) -> Spec:
        return _Forward.result(x, weight, bias, **geometry)


class Conv2dInputGrad(_InputGrad):
    saved_as = "conv2d_transpose"
    weight_order = weight_order(2)

    def infer(
        y: Rank4, weight: Rank4, bias: Rank1 | None, *, x_shape: Shape, **geometry: Unpack[Geometry]
    ) -> Spec:
        return _InputGrad.result(y, weight, bias, x_shape, **geometry)


class Conv2dWeightGrad(_WeightGrad, savable=False):
    def infer(x: Rank4, y: Rank4, *, weight_shape: Shape, **geometry: Unpack[Geometry]) -> Spec:
        return _WeightGrad.result(x, y, weight_shape, **geometry)


class Conv3d(_Forward):
    weight_order = weight_order(3)

    def infer(x: Rank5, weight: Rank5, bias: Rank1 | None, **geometry: Unpack[Geometry3d]) -> Spec:
        return _Forward.result(x, weight, bias, **geometry)


class Conv3dInputGrad(_InputGrad):
    saved_as = "conv3d_transpose"
    weight_order = weight_order(3)

    def infer(
        y: Rank5,
        weight: Rank5,
        bias: Rank1 | None,
        *,
        x_shape: Shape,
        **geometry: Unpack[Geometry3d],
    ) -> Spec:
        return _InputGrad.result(y, weight, bias, x_shape, **geometry)


class Conv3dWeightGrad(_WeightGrad, savable=False):
    def infer(x: Rank5, y: Rank5, *, weight_shape: Shape, **geometry: Unpack[Geometry3d]) -> Spec:
        return _WeightGrad.result(x, y, weight_shape, **geometry)


def _forward(*inputs: Tensor | None, **attributes: Any) -> Tensor:
    return apply_all(Conv3d if _is_3d(attributes) else Conv2d, inputs, attributes)[0]


def _input_grad(*inputs: Tensor | None, **attributes: Any) -> Tensor:
    op = Conv3dInputGrad if _is_3d(attributes) else Conv2dInputGrad
    return apply_all(op, inputs, attributes)[0]


def _weight_grad(*inputs: Tensor, **attributes: Any) -> Tensor:
    op = Conv3dWeightGrad if _is_3d(attributes) else Conv2dWeightGrad
    return apply_all(op, inputs, attributes)[0]


def _is_3d(attributes: dict[str, Any]) -> bool:
    return len(attributes["stride"]) == 3


def as_images(x: Tensor, data_format: str, rank: int = 2) -> Tensor:
    """A batch of sequences, images or volumes, with the channels on axis 1."""
    channels_last = has_channels_last(data_format, rank)
    if len(shape_of(x)) != rank + 2:
        raise op_error(ValueError, f"the input must be [{', '.join(data_format)}], got {x.shape}")
    return permute(x, (0, rank + 1, *range(1, rank + 1))) if channels_last else x


def in_format(images: Tensor, data_format: str) -> Tensor:
    """Undo `as_images`, for the fresh result of an op."""
    if data_format[1] == "C":
        return images
    return as_root(permute(images, (0, *range(2, len(data_format)), 1)))


def in_weight_layout(weight: Tensor, op: type[Op] | None = None) -> Tensor:
    """A copy that the kernels read, and write gradients for, without rearranging it."""
    order = op.weight_order if op and weight.ndim > 3 else weight_order(weight.ndim - 2)
    return apply(Copy, weight, order=order)


def pad_with_pixels(x: Tensor, sides: Sequence[Pair], mode: str) -> Tensor:
    """`sides` is (before, after) for each axis after the channels."""
    sizes = [size + sum(pair) for size, pair in zip(shape_of(x)[2:], sides, strict=True)]
    return resample(x, sizes, [(mode, *pair) for pair in sides])


def _dilation(value: Ints, rank: int, padding: PaddingLike) -> Shape:
    """Paddle drops it if the padding is "SAME", and models were trained that way."""
    is_dropped = modes.follows_paddle and isinstance(padding, str) and padding.upper() == "SAME"
    return per_axis(1 if is_dropped else value, rank, "dilation")


def _run(
    run: Callable[..., Tensor],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    **others: Shape,
) -> Tensor:
    if len(stride) > 1:
        return run(x, weight, bias, stride=stride, padding=padding, dilation=dilation, **others)
    geometry = (1, *stride), (0, 0, *padding), (1, *dilation)
    rows = _run(run, x.unsqueeze(2), weight.unsqueeze(2), bias, *geometry, **others)
    return as_root(rows.squeeze(2))


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: PaddingLike,
    dilation: Ints,
    groups: int,
    data_format: str,
    padding_mode: str = "zeros",
    rank: int = 2,
) -> Tensor:
    """A convolution along `rank` axes, with one of the PADDING_MODES."""
    images, weight_shape = as_images(x, data_format, rank), shape_of(weight)
    groups, shape = integer(groups, "groups", minimum=1), shape_of(images)
    if len(weight_shape) != len(shape):
        raise op_error(
            ValueError,
            f"weight must be [filters, C / groups, {_TAPS[rank]}], got {weight.shape}",
        )
    if weight_shape[1] * groups != shape[1]:
        raise op_error(
            ValueError,
            f"the input {x.shape} has {shape[1]} channels, but weight {weight.shape} "
            f"with groups={groups} expects {weight_shape[1] * groups}",
        )
    steps, gaps = per_axis(stride, rank, "stride"), _dilation(dilation, rank, padding)
    sides = sides_of(padding, shape[2:], extent_of(weight_shape, gaps), steps, images is not x)
    if padding_mode != "zeros":
        pairs = list(zip(sides[::2], sides[1::2], strict=True))
        images, sides = pad_with_pixels(images, pairs, padding_mode), (0,) * len(sides)
    return in_format(_run(_forward, images, weight, bias, steps, sides, gaps), data_format)


def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: PaddingLike,
    dilation: Ints,
    groups: int,
    data_format: str,
    output_padding: Ints,
    output_size: Ints | None,
    rank: int = 2,
) -> Tensor:
    """A transposed convolution along `rank` axes."""
    images, weight_shape, axes = as_images(x, data_format, rank), shape_of(weight), range(rank)
    groups, shape = integer(groups, "groups", minimum=1), shape_of(images)
    if len(weight_shape) != len(shape) or weight_shape[0] != shape[1] or weight_shape[0] % groups:
        raise op_error(
            ValueError,
            f"the input {x.shape} has {shape[1]} channels, so weight must be [{shape[1]}, filters "
            f"/ groups, {_TAPS[rank]}], and groups must divide them; got {weight.shape} and "
            f"groups={groups}",
        )
    steps, gaps = per_axis(stride, rank, "stride"), _dilation(dilation, rank, padding)
    extent = extent_of(weight_shape, gaps)
    extra = per_axis(output_padding, rank, "output_padding", minimum=0)
    sides = sides_of(padding, shape[2:], extent, steps, images is not x)
    least = [(shape[2 + i] - 1) * steps[i] + extent[i] - sum(sides[2 * i :][:2]) for i in axes]
    size = tuple([least[i] + extra[i] for i in axes])
    if output_size is not None:
        if any(extra):
            raise op_error(ValueError, f"give output_padding ({extra}) or output_size, not both")
        size = per_axis(integers(output_size, "output_size"), rank, "output_size")
    if any(n < 1 for n in size):
        raise op_error(ValueError, f"padding {padding} leaves a size of {list(size)}; use less")
    is_guess = any(type(n) is not int for n in least)  # the op checks it again with real sizes
    if not all(
        extra[i] < steps[i] and (is_guess or 0 <= size[i] - least[i] < steps[i]) for i in axes
    ):
        raise op_error(
            ValueError,
            f"output_padding or output_size gives {list(size)}, which must be at least {least} and "
            f"exceed that by less than the stride {list(steps)}",
        )
    x_shape = shape[0], weight_shape[1] * groups, *(1,) * (rank == 1), *size
    out = _run(_input_grad, images, weight, bias, steps, sides, gaps, x_shape=x_shape)
    return in_format(out, data_format)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """2-D convolution (strictly, cross-correlation): `[N, C, H, W]` to `[N, filters, H', W']`.

    `H' = (H + top + bottom - dilation * (kernel_h - 1) - 1) // stride + 1`, where `top` and
    `bottom` are the padding, and likewise for `W'`.

    Args:
        weight: The filters, `[filters, C / groups, kernel_h, kernel_w]` in either data format.
        bias: `[filters]`, or None.
        stride: The step between windows: one number, or `[down, across]`.
        padding: Zeros around the image: one number, `[down, across]`, `[top, bottom, left, right]`,
            a pair for each axis of `x`, "VALID" for none, or "SAME" for `H' = ceil(H / stride)`.
        dilation: The step between a filter's taps: one number, or `[down, across]`.
        groups: Channels and filters are cut into this many groups, and a filter sees only the
            channels of its group. `groups=C` is a depthwise convolution.
        data_format: "NCHW", or "NHWC" for an input and result with the channels last.

    >>> image = paddle.arange(6.0).reshape([1, 1, 2, 3])
    >>> F.conv2d(image, paddle.ones([1, 1, 2, 2])).tolist()  # 0 + 1 + 3 + 4, 1 + 2 + 4 + 5
    [[[[8.0, 12.0]]]]
    """
    return convolve(x, weight, bias, stride, padding, dilation, groups, data_format)


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    output_size: Ints | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Transposed 2-D convolution, which upsamples `[N, C, H, W]` to `[N, filters, H', W']`.

    It is the gradient of `conv2d` with respect to its input: each pixel adds a scaled copy of the
    filter to the result. Without padding, `H' = (H - 1) * stride + dilation * (kernel_h - 1) + 1`,
    and likewise for `W'`. The arguments that are not listed here are as in `conv2d`.

    Args:
        weight: `[C, filters / groups, kernel_h, kernel_w]`.
        padding: How much to cut from each side of the result.
        output_padding: Extra rows and columns at the bottom and right, fewer than the stride. It
            chooses among the sizes that `conv2d` would reduce to `H` and `W`.
        output_size: `[H', W']`, as another way to make that choice.

    >>> image = to_tensor([[[[1.0, 2.0]]]])
    >>> F.conv2d_transpose(image, paddle.ones([1, 1, 2, 2]), stride=2).tolist()
    [[[[1.0, 1.0, 2.0, 2.0], [1.0, 1.0, 2.0, 2.0]]]]
    """
    geometry = stride, padding, dilation, groups, data_format
    return convolve_transposed(x, weight, bias, *geometry, output_padding, output_size)
