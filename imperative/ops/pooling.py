"""Pooling. The ops are 2-D: a `window` is (size, stride, padding), or None for adaptive pooling.

A sequence is an image of one row. A volume is pooled slice by slice, and then along its depth.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

from imperative.core import dtypes
from imperative.core.arguments import Ints, PaddingLike, integers, number
from imperative.core.dispatch import apply, apply_all
from imperative.core.errors import op_error
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.schema import Padding, Pair, Positive, Rank4, Shape
from imperative.core.tensor import Tensor, shape_of
from imperative.core.views import as_root
from imperative.ops.convolution import as_images, in_format
from imperative.ops.creation import zeros
from imperative.ops.gathering import put_along_axis, take_along_axis, within_range
from imperative.ops.manipulation import permute, with_shape
from imperative.ops.windows import per_axis, sides_of

__all__ = ["adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool2d", "max_pool2d", "max_unpool2d"]

Window: TypeAlias = tuple[Pair, Pair, Padding] | None
Divisor: TypeAlias = Positive | Literal["pixels", "padded"]  # the last counts padding too
GridSize: TypeAlias = int | Sequence[int | None]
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


class Slide(NamedTuple):
    """How windows move along one axis. With no `extent`, they divide it evenly."""

    outputs: int
    extent: int | None = 1
    stride: int = 1
    before: int = 0
    after: int = 0


class Pooling(NamedTuple):
    """An input with its channels first, and the windows over it."""

    images: Tensor
    slides: list[Slide]
    data_format: str

    def maxima(self, return_mask: bool) -> Any:
        if len(self.slides) == 3:
            results = _volume_maxima(self.images, self.slides, return_mask)
        else:
            results = apply_all(MaxPool2d, (_as_planes(self.images),), _windows(*self.slides))
        out = self._finished(results[0])
        return (out, self._finished(results[1])) if return_mask else out

    def means(self, exclusive: bool = True, divisor_override: float | None = None) -> Tensor:
        divisor: str | float = "pixels" if exclusive else "padded"
        if divisor_override is not None:
            divisor = number(divisor_override, "divisor_override")
            if divisor <= 0:
                raise op_error(
                    ValueError, f"divisor_override must be positive, got {divisor_override}"
                )
        if len(self.slides) == 3:
            return self._finished(_volume_means(self.images, self.slides, divisor))
        windows = _windows(*self.slides)
        return self._finished(apply(AvgPool2d, _as_planes(self.images), **windows, divisor=divisor))

    def _finished(self, planes: Tensor) -> Tensor:
        if len(self.slides) != 2:
            planes = _from_planes(planes, tuple([slide.outputs for slide in self.slides]))
        return in_format(planes, self.data_format)


def sliding(
    rank: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: PaddingLike,
    ceil_mode: bool,
    data_format: str,
) -> Pooling:
    images, extent = as_images(x, data_format, rank), per_axis(kernel_size, rank, "kernel_size")
    steps, size = extent if stride is None else per_axis(stride, rank, "stride"), shape_of(images)
    sides = sides_of(padding, size[2:], extent, steps, images is not x)
    if isinstance(padding, str) and padding.upper() == "SAME":
        ceil_mode = False  # the padding has rounded up already
    padded, slides = [size[2 + i] + sides[2 * i] + sides[2 * i + 1] for i in range(rank)], []
    for i, step in enumerate(steps):
        room = padded[i] + (step - 1 if ceil_mode else 0) - extent[i]
        if modes.follows_paddle and -step < room < 0:  # its division rounds towards zero
            room = 0
        if (outputs := room // step + 1) < 1:
            raise op_error(
                ValueError,
                f"the window {list(extent)} is larger than the padded image {padded}; "
                "use a larger image, more padding or adaptive pooling",
            )
        slides.append(Slide(outputs, extent[i], step, sides[2 * i], sides[2 * i + 1]))
    return Pooling(images, slides, data_format)


def grid_size(images: Tensor, output_size: GridSize) -> Shape:
    """A size of None keeps that of the input."""
    size = shape_of(images)[2:]
    if isinstance(output_size, list | tuple) and len(output_size) == len(size):
        output_size = [size[i] if new is None else new for i, new in enumerate(output_size)]
    return per_axis(output_size, len(size), "output_size")


def adaptive(rank: int, x: Tensor, output_size: GridSize, data_format: str) -> Pooling:
    images = as_images(x, data_format, rank)
    return Pooling(images, [Slide(n, None) for n in grid_size(images, output_size)], data_format)


def _windows(*slides: Slide) -> dict[str, Any]:
    """The ops' attributes, from a slide across and perhaps one down before it."""
    down, across = slides if len(slides) == 2 else (Slide(1), *slides)
    sides = down.before, down.after, across.before, across.after
    window = (down.extent, across.extent), (down.stride, across.stride), sides
    return {
        "output_size": (down.outputs, across.outputs),
        "window": None if None in window[0] else window,
    }


def _as_planes(x: Tensor) -> Tensor:
    """With just one axis between the channels and the last. Flat positions stay as they are."""
    if x.ndim == 4:
        return x
    shape = shape_of(x)
    return with_shape(x, (*shape[:2], math.prod(shape[2:-1]), shape[-1]))


def _from_planes(planes: Tensor, size: Shape) -> Tensor:
    return planes if len(size) == 2 else as_root(with_shape(planes, shape_of(planes)[:2] + size))


def _as_slices(volumes: Tensor) -> Tensor:
    """From [N, C, D, H, W] to [N * D, C, H, W], which is a view if the channels are last."""
    count, channels, depth, *size = shape_of(volumes)
    return with_shape(as_root(permute(volumes, (0, 2, 1, 3, 4))), (count * depth, channels, *size))


def _as_columns(slices: Tensor, volumes: Tensor) -> Tensor:
    """From the pooled slices of `volumes` to [N, C, D, pixels]."""
    (count, channels, depth), pixels = shape_of(volumes)[:3], math.prod(shape_of(slices)[2:])
    return permute(with_shape(slices, (count, depth, channels, pixels)), (0, 2, 1, 3))


def _along_depth(slides: list[Slide]) -> dict[str, Any]:
    return _windows(slides[0], Slide(slides[1].outputs * slides[2].outputs))


def _volume_maxima(volumes: Tensor, slides: list[Slide], return_mask: bool) -> tuple[Tensor, ...]:
    slices, in_slice = apply_all(MaxPool2d, (_as_slices(volumes),), _windows(*slides[1:]))
    out, in_columns = apply_all(MaxPool2d, (_as_columns(slices, volumes),), _along_depth(slides))
    if not return_mask:
        return (out,)
    depth = (in_columns < 0).where(0, in_columns // shape_of(out)[3])
    place = take_along_axis(_as_columns(in_slice, volumes), depth, 2)
    is_empty = (in_columns < 0) | (place < 0)
    return out, is_empty.where(-1, depth * math.prod(shape_of(volumes)[3:]) + place)


def _volume_means(volumes: Tensor, slides: list[Slide], divisor: str | float) -> Tensor:
    slices = apply(AvgPool2d, _as_slices(volumes), **_windows(*slides[1:]), divisor=divisor)
    rest = divisor if isinstance(divisor, str) else 1.0
    return apply(AvgPool2d, _as_columns(slices, volumes), **_along_depth(slides), divisor=rest)


def unpool(
    rank: int,
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    data_format: str,
    output_size: Ints | None,
) -> Tensor:
    images, extent = as_images(x, data_format, rank), per_axis(kernel_size, rank, "kernel_size")
    steps = extent if stride is None else per_axis(stride, rank, "stride")
    sides, axes = per_axis(padding, rank, "padding", 0), range(rank)
    usual = [(shape_of(images)[2 + i] - 1) * steps[i] + extent[i] - 2 * sides[i] for i in axes]
    size = tuple(usual) if output_size is None else integers(output_size, "output_size")
    size = size if len(size) != rank + 2 else size[1:-1] if images is not x else size[2:]
    is_known = all(type(n) is int for n in (*size, *usual))
    if len(size) != rank or (is_known and any(abs(size[i] - usual[i]) >= steps[i] for i in axes)):
        raise op_error(
            ValueError,
            f"output_size {list(size)} must differ from {usual} by less than the stride "
            f"{list(steps)}",
        )
    if any(n < 1 for n in size):
        raise op_error(ValueError, f"the output would have size {list(size)}; use less padding")
    if shape_of(indices) != shape_of(x):
        raise op_error(ValueError, f"indices must have shape {x.shape}, got {indices.shape}")
    mask = as_images(within_range(indices, math.prod(size), "index"), data_format, rank)
    plane = math.prod(size[:-1]), size[-1]
    out = apply(MaxUnpool2d, _as_planes(images), _as_planes(mask), output_size=plane)
    return in_format(_from_planes(out, size), data_format)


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
    """The maximum of each window of each channel: `[N, C, H, W]` to `[N, C, H', W']`.

    The windows and the size of the result are as in `avg_pool2d`. Padding is never the maximum.
    With `return_mask`, it also returns each maximum's position in its image, as `row * W + column`,
    for `max_unpool2d`.

    >>> F.max_pool2d(paddle.arange(8.0).reshape([1, 1, 2, 4]), 2).tolist()
    [[[[5.0, 7.0]]]]
    """
    return sliding(2, x, kernel_size, stride, padding, ceil_mode, data_format).maxima(return_mask)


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
    return unpool(2, x, indices, kernel_size, stride, padding, data_format, output_size)


def adaptive_max_pool2d(
    x: Tensor,
    output_size: GridSize,
    return_mask: bool = False,
    name: str | None = None,
) -> Any:
    """Max pooling to a given height and width, over the windows of `adaptive_avg_pool2d`.

    With `return_mask`, it also returns the positions of the maxima, as `max_pool2d` does.
    """
    return adaptive(2, x, output_size, "NCHW").maxima(return_mask)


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
    """The mean of each window of each channel: `[N, C, H, W]` to `[N, C, H', W']`.

    `H' = (H + top + bottom - kernel_size) // stride + 1`, where `top` and `bottom` are the padding,
    and likewise for `W'`.

    Args:
        kernel_size: The window: one number, or `[height, width]`.
        stride: The step between windows. By default it is `kernel_size`.
        padding: In any of the forms that `conv2d` takes.
        ceil_mode: Round the division for `H'` up, which keeps a last, partial window.
        exclusive: Divide by the number of real pixels in a window. If False, padding counts too.
        divisor_override: Divide each window's sum by this number instead.

    >>> F.avg_pool2d(paddle.arange(8.0).reshape([1, 1, 2, 4]), 2).tolist()
    [[[[2.5, 4.5]]]]
    """
    pooling = sliding(2, x, kernel_size, stride, padding, ceil_mode, data_format)
    return pooling.means(exclusive, divisor_override)


def adaptive_avg_pool2d(
    x: Tensor,
    output_size: GridSize,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Average pooling to a given size: `[N, C, H, W]` to `[N, C, H', W']`.

    `output_size` is one number or `[H', W']`, where None keeps the input's size. Row `i` of the
    result averages the rows from `floor(i * H / H')` up to `ceil((i + 1) * H / H')`, and columns
    likewise. A size of 1 is global average pooling.

    >>> F.adaptive_avg_pool2d(paddle.arange(8.0).reshape([1, 1, 2, 4]), 1).tolist()
    [[[[3.5]]]]
    """
    return adaptive(2, x, output_size, data_format).means()
