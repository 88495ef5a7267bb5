"""2-D pooling. A `window` is (size, stride, padding), or None for adaptive pooling."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

from imperative.core import dtypes
from imperative.core.arguments import Ints, PaddingLike, integers, number, padding_of, pair
from imperative.core.dispatch import apply, apply_all
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.schema import Padding, Pair, Positive, Rank4
from imperative.core.tensor import Tensor, shape_of
from imperative.ops.convolution import as_images, in_format
from imperative.ops.creation import zeros
from imperative.ops.gathering import put_along_axis, within_range
from imperative.ops.manipulation import with_shape

__all__ = ["adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool2d", "max_pool2d", "max_unpool2d"]

Window: TypeAlias = tuple[Pair, Pair, Padding] | None
Divisor: TypeAlias = Positive | Literal["pixels", "padded"]  # the last counts padding too
Mask: TypeAlias = Annotated[Rank4, lambda x, _: x.dtype.kind in "iu"]


def _resized(x: Spec, size: tuple[int, ...]) -> Spec:
    if 0 in x.shape[2:]:
        raise op_error(ValueError, f"images must have at least one pixel, got {x}")
    return Spec(x.shape[:2] + size, common_float(x))


class MaxPool2d(Op):
    outputs = "out", "mask"

    def infer(x: Rank4, *, output_size: Pair, window: Window) -> tuple[Spec, Spec]:
        out = _resized(x, output_size)
        return out, Spec(out.shape, dtypes.INT32)

    def grad_x(dout: Tensor, mask: Tensor, x_spec: Spec, window: Window) -> Tensor:
        return apply(MaxPool2dGrad, dout, mask, input_size=x_spec.shape[2:], window=window)


class MaxPool2dGrad(Op, savable=False):
    def infer(y: Spec, mask: Spec, *, input_size: Pair, window: Window) -> Spec:
        expect_shape(mask, "the mask", y.shape)
        return _resized(y, input_size)

    def grad_y(dout: Tensor, mask: Tensor) -> Tensor:
        return apply(TakePooled, dout, mask)


class TakePooled(Op, savable=False):
    """The pixels of x that a mask points at, or 0."""

    def infer(x: Spec, mask: Spec) -> Spec:
        expect_shape(mask, "the mask", x.shape[:2] + mask.shape[2:])
        return _resized(x, mask.shape[2:])

    def grad_x(dout: Tensor, mask: Tensor, x_spec: Spec) -> Tensor:
        planes = zeros([*x_spec.shape[:2], math.prod(x_spec.shape[2:])], x_spec.dtype)
        values = (mask < 0).where(0, dout).flatten(2)
        return with_shape(put_along_axis(planes, mask.flatten(2), values, 2, "add"), x_spec.shape)


class MaxUnpool2d(Op):
    """As in Paddle, all entries that point at one pixel get its gradient."""

    def infer(x: Rank4, mask: Mask, *, output_size: Pair) -> Spec:
        expect_shape(mask, "indices", x.shape)
        if any(n < 1 for n in output_size):
            raise op_error(
                ValueError, f"the output would have size {list(output_size)}; use less padding"
            )
        return _resized(x, output_size)

    def grad_x(dout: Tensor, mask: Tensor) -> Tensor:
        return apply(TakePooled, dout, mask)


class AvgPool2d(Op):
    def infer(x: Rank4, *, output_size: Pair, window: Window, divisor: Divisor) -> Spec:
        return _resized(x, output_size)

    def grad_x(dout: Tensor, x_spec: Spec, output_size: Pair, **windows: Any) -> Tensor:
        return apply(AvgPool2dGrad, dout, input_size=x_spec.shape[2:], **windows)


class AvgPool2dGrad(Op, savable=False):
    def infer(y: Spec, *, input_size: Pair, window: Window, divisor: Divisor) -> Spec:
        return _resized(y, input_size)

    def grad_y(dout: Tensor, y_spec: Spec, input_size: Pair, **windows: Any) -> Tensor:
        return apply(AvgPool2d, dout, output_size=y_spec.shape[2:], **windows)


def _sliding(
    images: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: PaddingLike,
    ceil_mode: bool,
    data_format: str,
) -> dict[str, Any]:
    size, extent = shape_of(images)[2:], pair(kernel_size, "kernel_size")
    steps = extent if stride is None else pair(stride, "stride")
    sides = padding_of(padding, size, extent, steps, data_format == "NHWC")
    padded = [size[i] + sides[2 * i] + sides[2 * i + 1] for i in (0, 1)]
    overhang = [step - 1 if ceil_mode else 0 for step in steps]
    if isinstance(padding, str) and padding.upper() == "SAME":
        overhang = [0, 0]  # the padding has rounded up already
    output_size = tuple([(padded[i] + overhang[i] - extent[i]) // steps[i] + 1 for i in (0, 1)])
    if any(n < 1 for n in output_size):
        raise op_error(
            ValueError,
            f"the window {list(extent)} is larger than the padded image {padded}; "
            "use a larger image, more padding or adaptive pooling",
        )
    return {"output_size": output_size, "window": (extent, steps, sides)}


def _adaptive(images: Tensor, output_size: int | Sequence[int | None]) -> dict[str, Any]:
    if isinstance(output_size, list | tuple) and len(output_size) == 2:
        sizes = zip(output_size, shape_of(images)[2:], strict=True)
        output_size = [old if new is None else new for new, old in sizes]
    return {"output_size": pair(output_size, "output_size"), "window": None}


def _max_pool(images: Tensor, windows: dict[str, Any], return_mask: bool, data_format: str) -> Any:
    out, mask = apply_all(MaxPool2d, (images,), windows)
    out = in_format(out, data_format)
    return (out, in_format(mask, data_format)) if return_mask else out


def max_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    """The maximum of each window and, if asked, its position as `row * width + column`."""
    images = as_images(x, data_format)
    windows = _sliding(images, kernel_size, stride, padding, ceil_mode, data_format)
    return _max_pool(images, windows, return_mask, data_format)


def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCHW",
    output_size: Ints | None = None,
    name: str | None = None,
) -> Tensor:
    """Zeros, with each maximum back at the position that `max_pool2d` gave for it.

    `output_size` is a height and width, or a whole shape. It may differ from the default by less
    than the stride. Positions are flat, so a width other than the pooled image's shears the result.
    """
    images, extent = as_images(x, data_format), pair(kernel_size, "kernel_size")
    steps, sides = extent if stride is None else pair(stride, "stride"), pair(padding, "padding", 0)
    usual = [(shape_of(images)[2 + i] - 1) * steps[i] + extent[i] - 2 * sides[i] for i in (0, 1)]
    size = tuple(usual) if output_size is None else integers(output_size, "output_size")
    size = size if len(size) != 4 else size[1:3] if images is not x else size[2:]
    is_known = all(type(n) is int for n in (*size, *usual))
    if len(size) != 2 or (is_known and any(abs(size[i] - usual[i]) >= steps[i] for i in (0, 1))):
        raise op_error(
            ValueError,
            f"output_size {list(size)} must differ from {usual} by less than the stride "
            f"{list(steps)}",
        )
    mask = as_images(within_range(indices, size[0] * size[1], "index"), data_format)
    return in_format(apply(MaxUnpool2d, images, mask, output_size=size), data_format)


def adaptive_max_pool2d(
    x: Tensor,
    output_size: int | Sequence[int | None],
    return_mask: bool = False,
    name: str | None = None,
) -> Any:
    """Maxima over a grid of `output_size` cells. A size of None keeps that of the input."""
    return _max_pool(x, _adaptive(as_images(x, "NCHW"), output_size), return_mask, "NCHW")


def avg_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The mean of each window. With `exclusive`, padding does not count towards the divisor."""
    images = as_images(x, data_format)
    windows = _sliding(images, kernel_size, stride, padding, ceil_mode, data_format)
    divisor: str | float = "pixels" if exclusive else "padded"
    if divisor_override is not None:
        divisor = number(divisor_override, "divisor_override")
        if divisor <= 0:
            raise op_error(ValueError, f"divisor_override must be positive, got {divisor_override}")
    return in_format(apply(AvgPool2d, images, **windows, divisor=divisor), data_format)


def adaptive_avg_pool2d(
    x: Tensor,
    output_size: int | Sequence[int | None],
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Means over a grid of `output_size` cells. A size of None keeps that of the input."""
    images = as_images(x, data_format)
    out = apply(AvgPool2d, images, **_adaptive(images, output_size), divisor="pixels")
    return in_format(out, data_format)
