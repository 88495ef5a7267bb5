"""The functions that make a convolution's parameters and apply it. The layers are in `classes`."""

from typing import Any

from imperative.core.arguments import Ints, PaddingLike
from imperative.core.tensor import Tensor
from imperative.fluid.layers import classes
from imperative.fluid.layers.elementwise import activated
from imperative.fluid.layers.parameters import layer_for
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.nn.parameter import AttrLike
from imperative.static.nn import channels_of, filter_size_for
from imperative.vision.ops import deform_conv2d

__all__ = ["conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose", "deformable_conv"]


@operator
def conv2d(
    input: Tensor,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """2-D convolution with new parameters, from `[N, C, H, W]` to `[N, num_filters, h, w]`.

    The height is `h = (H + 2 * padding - dilation * (filter_size - 1) - 1) // stride + 1`, and the
    width likewise. The weight is `[num_filters, C // groups, kh, kw]`, and starts normal with
    variance `2 / (C * kh * kw)`. Today, make an `nn.Conv2D` once and call it.

    Args:
        filter_size: One number or a pair `(kh, kw)`. So are `stride` and `dilation`.
        padding: A number, a pair, `[top, bottom, left, right]`, `"SAME"` or `"VALID"`.
        groups: Splits the channels and the filters into so many independent groups.
        act: The name of an activation to apply after the bias, such as `"relu"`.
        data_format: `"NCHW"`, or `"NHWC"` for channels last.

    >>> from imperative import fluid
    >>> with fluid.program_guard(fluid.Program(), fluid.Program()):
    ...     images = fluid.data("images", [None, 3, 32, 32])
    ...     features = fluid.layers.conv2d(images, 16, 3, stride=2, padding=1, act="relu")
    >>> list(features.shape)
    [-1, 16, 16, 16]
    """
    sizes = (
        channels_of(input, data_format),
        num_filters,
        filter_size,
        stride,
        padding,
        dilation,
        groups,
    )
    layer = layer_for(classes.Conv2D, name, "conv2d", input, *sizes, param_attr, bias_attr, act=act)
    layer._data_format = data_format  # noqa: SLF001
    return layer(input)  # type: ignore[no-any-return]


@operator
def conv2d_transpose(
    input: Tensor,
    num_filters: int,
    output_size: Ints | None = None,
    filter_size: Ints | None = None,
    padding: PaddingLike = 0,
    stride: Ints = 1,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Transposed 2-D convolution with new parameters, on images `[N, C, H, W]`.

    The result has `num_filters` channels and a height of `(H - 1) * stride - 2 * padding + dilation
    * (filter_size - 1) + 1`, and likewise a width. `output_size` may ask for up to `stride - 1`
    more. If `filter_size` is None, it is chosen to give `output_size`. The weight is `[C,
    num_filters // groups, kh, kw]`. Today's form is `nn.Conv2DTranspose`.
    """
    if filter_size is None:
        filter_size = filter_size_for(input, output_size, padding, stride, dilation, data_format)
    sizes = (
        channels_of(input, data_format),
        num_filters,
        filter_size,
        output_size,
        padding,
        stride,
        dilation,
        groups,
    )
    layer = layer_for(
        classes.Conv2DTranspose,
        name,
        "conv2d_transpose",
        input,
        *sizes,
        param_attr,
        bias_attr,
        act=act,
    )
    layer._data_format = data_format  # noqa: SLF001
    return layer(input)  # type: ignore[no-any-return]


@operator
def conv3d(
    input: Tensor,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Any:
    """`conv2d` for volumes, from `[N, C, D, H, W]` to `[N, num_filters, d, h, w]`."""
    sizes = channels_of(input, data_format), num_filters, filter_size
    settings = *sizes, stride, padding, dilation, groups, param_attr, bias_attr
    layer = layer_for(classes.Conv3D, name, "conv3d", input, *settings, act=act)
    layer._data_format = data_format  # noqa: SLF001
    return layer(input)


@operator
def conv3d_transpose(
    input: Tensor,
    num_filters: int,
    output_size: Ints | None = None,
    filter_size: Ints | None = None,
    padding: PaddingLike = 0,
    stride: Ints = 1,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Tensor:
    """`conv2d_transpose` for volumes `[N, C, D, H, W]`.

    If `filter_size` is None, it is chosen to give `output_size`.
    """
    if filter_size is None:
        filter_size = filter_size_for(input, output_size, padding, stride, dilation, data_format, 3)
    settings = channels_of(input, data_format), num_filters, filter_size, 0, 1, 1, groups
    layer = layer_for(
        classes.Conv3DTranspose, name, "conv3d_transpose", input, *settings, param_attr, bias_attr
    )
    geometry = stride, padding, 0, groups or 1, dilation, output_size, data_format
    return activated(F.conv3d_transpose(input, layer.weight, layer.bias, *geometry), act)


@operator
def deformable_conv(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    deformable_groups: int | None = None,
    im2col_step: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    modulated: bool = True,
    name: str | None = None,
) -> Tensor:
    """Deformable convolution with new parameters, from `[N, C, H, W]` to `[N, num_filters, h, w]`.

    It calls `vision.ops.deform_conv2d`. Below, `K` is the number of taps in a filter.

    Args:
        offset: How far each tap moves, as `(dy, dx)` pairs: `[N, deformable_groups * K * 2, h, w]`.
        mask: A factor on each tap, `[N, deformable_groups * K, h, w]`.
        im2col_step: Has no effect.
        modulated: If False, `mask` is not used.
    """
    sizes = channels_of(input), num_filters, filter_size, 1, 0, 1, groups, param_attr, bias_attr
    layer = layer_for(classes.Conv2D, name, "deformable_conv", input, *sizes)
    geometry = stride, padding, dilation, deformable_groups or 1, groups or 1
    return deform_conv2d(
        input, offset, layer.weight, layer.bias, *geometry, mask if modulated else None
    )
