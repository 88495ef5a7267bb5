"""2-D convolution and its transpose. The three passes are each other's gradients, to any order."""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

from imperative.core.arguments import (
    Ints,
    PaddingLike,
    integer,
    integers,
    is_channels_last,
    padding_of,
    pair,
)
from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.schema import Padding, Pair, Rank1, Rank4, Shape
from imperative.core.tensor import Tensor, shape_of
from imperative.core.views import as_root
from imperative.ops.interpolate import resample
from imperative.ops.manipulation import Copy, permute
from kernels_cpu.convolution import WEIGHT_ORDER

__all__ = ["conv2d", "conv2d_transpose"]

PADDING_MODES = "zeros", "reflect", "replicate", "circular"


class Geometry(TypedDict):
    stride: Pair
    padding: Padding
    dilation: Pair


def extent_of(weight_shape: Shape, dilation: Pair) -> Pair:
    return (weight_shape[2] - 1) * dilation[0] + 1, (weight_shape[3] - 1) * dilation[1] + 1


def _output_shape(x: Shape, weight: Shape, stride: Pair, padding: Padding, dilation: Pair) -> Shape:
    if len(x) != 4 or len(weight) != 4:
        raise op_error(ValueError, f"input {list(x)} and weight {list(weight)} must have 4 axes")
    if 0 in x[1:] or 0 in weight or x[1] % weight[1] or weight[0] % (x[1] // weight[1]):
        raise op_error(
            ValueError,
            f"input {list(x)} and weight {list(weight)} do not fit: only the batch may be empty, "
            "and the number of groups must divide both the channels and the filters",
        )
    extent = extent_of(weight, dilation)
    padded = x[2] + padding[0] + padding[1], x[3] + padding[2] + padding[3]
    if extent[0] > padded[0] or extent[1] > padded[1]:
        raise op_error(
            ValueError,
            f"the kernel spans {list(extent)}, more than the padded image's {list(padded)}; "
            "use a larger image or more padding",
        )
    return x[0], weight[0], *((padded[i] - extent[i]) // stride[i] + 1 for i in (0, 1))


class Conv2d(Op):
    """The number of groups is the ratio of the channels of x and of weight."""

    weight_order = WEIGHT_ORDER
    caches = "weight"
    buffer = "accumulate"

    def infer(x: Rank4, weight: Rank4, bias: Rank1 | None, **geometry: Unpack[Geometry]) -> Spec:
        expect_shape(bias, "bias", weight.shape[:1])
        return Spec(_output_shape(x.shape, weight.shape, **geometry), common_float(x, weight, bias))

    def grad_x(dout: Tensor, weight: Tensor, x_spec: Spec, **geometry: Any) -> Tensor:
        return apply(Conv2dInputGrad, dout, weight, None, x_shape=x_spec.shape, **geometry)

    def grad_weight(dout: Tensor, x: Tensor, weight_spec: Spec, **geometry: Any) -> Tensor:
        return apply(Conv2dWeightGrad, x, dout, weight_shape=weight_spec.shape, **geometry)

    def grad_bias(dout: Tensor) -> Tensor:
        return dout.sum([0, 2, 3])


class Conv2dInputGrad(Op):
    """y has the shape of the convolution's output. This is also a transposed convolution."""

    saved_as = "conv2d_transpose"
    weight_order = WEIGHT_ORDER
    buffer = "accumulate"

    def infer(
        y: Rank4, weight: Rank4, bias: Rank1 | None, *, x_shape: Shape, **geometry: Unpack[Geometry]
    ) -> Spec:
        expect_shape(y, "the output's gradient", _output_shape(x_shape, weight.shape, **geometry))
        expect_shape(bias, "bias", x_shape[1:2])
        return Spec(x_shape, common_float(y, weight, bias))

    def grad_y(dout: Tensor, weight: Tensor, x_shape: Shape, **geometry: Any) -> Tensor:
        return apply(Conv2d, dout, weight, None, **geometry)

    def grad_weight(
        dout: Tensor, y: Tensor, weight_spec: Spec, x_shape: Shape, **geometry: Any
    ) -> Tensor:
        return apply(Conv2dWeightGrad, dout, y, weight_shape=weight_spec.shape, **geometry)

    grad_bias = Conv2d.grad_bias


class Conv2dWeightGrad(Op, savable=False):
    """y has the shape of the convolution's output."""

    buffer = "accumulate"

    def infer(x: Rank4, y: Rank4, *, weight_shape: Shape, **geometry: Unpack[Geometry]) -> Spec:
        expect_shape(y, "the output's gradient", _output_shape(x.shape, weight_shape, **geometry))
        return Spec(weight_shape, common_float(x, y))

    def grad_x(
        dout: Tensor, y: Tensor, x_spec: Spec, weight_shape: Shape, **geometry: Any
    ) -> Tensor:
        return apply(Conv2dInputGrad, y, dout, None, x_shape=x_spec.shape, **geometry)

    def grad_y(dout: Tensor, x: Tensor, weight_shape: Shape, **geometry: Any) -> Tensor:
        return apply(Conv2d, x, dout, None, **geometry)


def dilation_under(padding: PaddingLike, dilation: Ints) -> Ints:
    """Paddle drops the dilation if the padding is "SAME", and models were trained that way."""
    is_dropped = modes.follows_paddle and isinstance(padding, str) and padding.upper() == "SAME"
    return 1 if is_dropped else dilation


def as_images(x: Tensor, data_format: str) -> Tensor:
    """A batch of images as [N, C, H, W]."""
    channels_last = is_channels_last(data_format)
    if len(shape_of(x)) != 4:
        raise op_error(ValueError, f"the input must be [{', '.join(data_format)}], got {x.shape}")
    return permute(x, (0, 3, 1, 2)) if channels_last else x


def in_format(images: Tensor, data_format: str) -> Tensor:
    """Undo `as_images`, for the fresh result of an op."""
    return as_root(permute(images, (0, 2, 3, 1))) if is_channels_last(data_format) else images


def in_weight_layout(weight: Tensor, op: type[Op] = Conv2d) -> Tensor:
    """A copy that the kernels read, and write gradients for, without rearranging it."""
    return apply(Copy, weight, order=op.weight_order if weight.ndim == 4 else (2, 1, 0))


def pad_with_pixels(x: Tensor, sides: Sequence[Pair], mode: str) -> Tensor:
    """`sides` is (before, after) for each axis after the channels."""
    sizes = [size + sum(pair) for size, pair in zip(shape_of(x)[2:], sides, strict=True)]
    return resample(x, sizes, [(mode, *pair) for pair in sides])


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: PaddingLike,
    dilation: Ints,
    groups: int,
    data_format: str,
    padding_mode: str,
) -> Tensor:
    """`conv2d` with one of the PADDING_MODES."""
    images, weight_shape = as_images(x, data_format), shape_of(weight)
    groups, shape = integer(groups, "groups", minimum=1), shape_of(images)
    if len(weight_shape) != 4:
        raise op_error(
            ValueError, f"weight must be [filters, C / groups, h, w], got {weight.shape}"
        )
    if weight_shape[1] * groups != shape[1]:
        raise op_error(
            ValueError,
            f"the input {x.shape} has {shape[1]} channels, but weight {weight.shape} "
            f"with groups={groups} expects {weight_shape[1] * groups}",
        )
    steps, gaps = pair(stride, "stride"), pair(dilation_under(padding, dilation), "dilation")
    sides = padding_of(padding, shape[2:], extent_of(weight_shape, gaps), steps, images is not x)
    if padding_mode != "zeros":
        images, sides = pad_with_pixels(images, [sides[:2], sides[2:]], padding_mode), (0, 0, 0, 0)
    out = apply(Conv2d, images, weight, bias, stride=steps, padding=sides, dilation=gaps)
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
    """Correlate images with `weight`, which is [filters, channels / groups, height, width].

    `padding` is "SAME", "VALID", one number, [down, across], [top, bottom, left, right], or a pair
    for each axis of `x`.
    """
    return convolve(x, weight, bias, stride, padding, dilation, groups, data_format, "zeros")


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
    """Stamp `weight`, which is [channels, filters / groups, height, width], once for each pixel.

    `padding` is cut from the result. Several sizes convolve to that of `x`; `output_padding`, which
    is under the stride, or else `output_size` chooses among them.
    """
    images, weight_shape = as_images(x, data_format), shape_of(weight)
    groups, shape = integer(groups, "groups", minimum=1), shape_of(images)
    if len(weight_shape) != 4 or weight_shape[0] != shape[1] or weight_shape[0] % groups:
        raise op_error(
            ValueError,
            f"the input {x.shape} has {shape[1]} channels, so weight must be [{shape[1]}, filters "
            f"/ groups, h, w], and groups must divide them; got {weight.shape} and groups={groups}",
        )
    steps, gaps = pair(stride, "stride"), pair(dilation_under(padding, dilation), "dilation")
    extent, extra = extent_of(weight_shape, gaps), pair(output_padding, "output_padding", minimum=0)
    sides = padding_of(padding, shape[2:], extent, steps, images is not x)
    least = [
        (shape[2 + i] - 1) * steps[i] + extent[i] - sum(sides[2 * i : 2 * i + 2]) for i in (0, 1)
    ]
    size = least[0] + extra[0], least[1] + extra[1]
    if output_size is not None:
        if any(extra):
            raise op_error(ValueError, f"give output_padding ({extra}) or output_size, not both")
        size = pair(integers(output_size, "output_size"), "output_size")
    if any(n < 1 for n in size):
        raise op_error(ValueError, f"padding {padding} leaves a size of {list(size)}; use less")
    is_guess = any(type(n) is not int for n in least)  # the op checks it again with real sizes
    if not all(
        extra[i] < steps[i] and (is_guess or 0 <= size[i] - least[i] < steps[i]) for i in (0, 1)
    ):
        raise op_error(
            ValueError,
            f"output_padding or output_size gives {list(size)}, which must be at least {least} and "
            f"exceed that by less than the stride {list(steps)}",
        )
    out_shape = shape[0], weight_shape[1] * groups, *size
    geometry = {"stride": steps, "padding": sides, "dilation": gaps}
    return in_format(
        apply(Conv2dInputGrad, images, weight, bias, x_shape=out_shape, **geometry), data_format
    )
