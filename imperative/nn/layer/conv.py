"""Convolution layers."""

import math
from typing import Any

from imperative.core.arguments import Ints, PaddingLike, integer, one_of
from imperative.core.dtypes import DTypeLike
from imperative.core.tensor import Tensor
from imperative.ir.static_builder import initializing, take_over
from imperative.nn.initializer import Normal
from imperative.nn.layer.layers import Layer, ParameterShortcut
from imperative.nn.parameter import AttrLike, as_attr
from imperative.ops.convolution import (
    PADDING_MODES,
    convolve,
    convolve_transposed,
    in_weight_layout,
)
from imperative.ops.windows import FORMATS, has_channels_last, per_axis, sides_of

__all__ = ["Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]


class _Convolution(Layer):
    weight: Any = ParameterShortcut()
    bias: Any = ParameterShortcut()
    _rank, _is_transposed = 2, False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: PaddingLike = 0,
        dilation: Ints = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        *,
        bias: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        self._in_channels = integer(in_channels, "in_channels", minimum=1)
        self._out_channels = integer(out_channels, "out_channels", minimum=1)
        self._groups = integer(groups, "groups", minimum=1)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{type(self).__name__}: groups={groups} must divide both "
                f"in_channels={in_channels} and out_channels={out_channels}"
            )
        self._kernel_size = per_axis(kernel_size, self._rank, "kernel_size")
        self._stride = per_axis(stride, self._rank, "stride")
        self._dilation = per_axis(dilation, self._rank, "dilation")
        data_format = self._own_format(data_format)
        ones = (1,) * self._rank
        is_last = has_channels_last(data_format, self._rank)
        sides_of(padding, ones, ones, ones, is_last)  # to fail early
        self._padding, self._data_format = padding, data_format
        self._padding_mode = one_of(padding_mode, "padding_mode", PADDING_MODES)

        spread = Normal(0, math.sqrt(2 / in_channels / math.prod(self._kernel_size)))
        first, second = (in_channels, out_channels)[:: 1 if self._is_transposed else -1]
        self.weight = self.create_parameter(
            [first, second // groups, *self._kernel_size],
            as_attr(weight_attr),
            default_initializer=None if self._is_transposed else spread,
        )
        with initializing(self.weight):
            take_over(self.weight, in_weight_layout(self.weight.detach()))
        self.bias = self.create_parameter([out_channels], bias and bias_attr, is_bias=True)

    def _own_format(self, data_format: str) -> str:
        """The default, "NCHW", means channels first at any rank."""
        return FORMATS[self._rank][0] if data_format == "NCHW" else data_format

    def _geometry(self) -> tuple[Ints, PaddingLike, Ints, int, str]:
        data_format = self._own_format(self._data_format)
        return self._stride, self._padding, self._dilation, self._groups, data_format

    def forward(self, x: Tensor) -> Tensor:
        geometry = self._geometry()
        return convolve(x, self.weight, self.bias, *geometry, self._padding_mode, self._rank)

    def extra_repr(self) -> str:
        return (
            f"{self._in_channels}, {self._out_channels}, kernel_size={list(self._kernel_size)}, "
            f"stride={list(self._stride)}, padding={self._padding}, "
            f"dilation={list(self._dilation)}, groups={self._groups}"
        )


class Conv2D(_Convolution):
    """2-D convolution: slide learned filters over a batch of images, and add a bias.

    The input is `[N, in_channels, H, W]` and the output `[N, out_channels, H_out, W_out]`, where
    `H_out = (H + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`, and likewise for
    the width. As in other frameworks, the filters are not flipped.

    `weight` is `[out_channels, in_channels // groups, kernel_h, kernel_w]`, and starts normal with
    variance `2 / (in_channels * kernel_h * kernel_w)`. `bias` is `[out_channels]`, and starts at 0.

    Args:
        kernel_size: The size of a filter: one number, or `(height, width)`.
        stride: The step from one window to the next: one number, or a pair.
        padding: One number, `(height, width)`, `(top, bottom, left, right)`, `"VALID"` for none, or
            `"SAME"` for an output of `ceil(H / stride)` by `ceil(W / stride)`.
        dilation: The distance between the pixels that a filter reads: one number, or a pair.
        groups: Splits the input and output channels into this many independent convolutions.
            `groups=in_channels` gives a depthwise convolution.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`.
        weight_attr: A `ParamAttr` or an initializer for the weight.
        bias_attr: The same for the bias. False leaves it out, as does `bias=False`.
        data_format: `"NCHW"`, or `"NHWC"` if the input and output have their channels last.

    >>> conv = nn.Conv2D(3, 8, kernel_size=3, stride=2, padding=1)
    >>> conv(paddle.ones([2, 3, 8, 8])).shape
    [2, 8, 4, 4]
    >>> conv.weight.shape
    [8, 3, 3, 3]
    """


class Conv1D(_Convolution):
    """1-D convolution, from `[N, in_channels, L]` to `[N, out_channels, L_out]`.

    `L_out = (L + 2 * padding - dilation * (kernel_size - 1) - 1) // stride +
    1`, and `weight` is `[out_channels, in_channels // groups,
    kernel_size]`. The arguments are those of `Conv2D`, for one axis. Pass `data_format="NLC"` for
    sequences with their channels last.

    >>> nn.Conv1D(2, 4, kernel_size=3)(paddle.ones([1, 2, 10])).shape
    [1, 4, 8]
    """

    _rank = 1


class Conv3D(_Convolution):
    """3-D convolution, from `[N, in_channels, D, H, W]` to `[N, out_channels, d, h, w]`.

    `weight` is `[out_channels, in_channels // groups, kernel_d, kernel_h, kernel_w]`. The arguments
    and the output's sizes are as in `Conv2D`, for three axes. Pass `data_format="NDHWC"` for
    volumes with their channels last.

    >>> nn.Conv3D(1, 8, 3, padding=1)(paddle.zeros([2, 1, 4, 5, 6])).shape
    [2, 8, 4, 5, 6]
    """

    _rank = 3


class _TransposedConvolution(_Convolution):
    _is_transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: PaddingLike = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(*sizes, "zeros", weight_attr, bias_attr, data_format)
        self._output_padding = output_padding

    def forward(self, x: Tensor, output_size: Ints | None = None) -> Tensor:
        """Convolve `x`. If `output_size` is given, it takes the place of `output_padding`."""
        sizes = self._output_padding if output_size is None else 0, output_size
        return convolve_transposed(x, self.weight, self.bias, *self._geometry(), *sizes, self._rank)


class Conv2DTranspose(_TransposedConvolution):
    """Transposed 2-D convolution, which enlarges images: each pixel adds a scaled filter.

    It is the gradient of `Conv2D` with respect to its input. The input is `[N, in_channels, H, W]`
    and the output `[N, out_channels, H_out, W_out]`, where `H_out = (H - 1) * stride - 2 * padding
    + dilation * (kernel_size - 1) + 1 + output_padding`, and likewise for the width.

    `weight` is `[in_channels, out_channels // groups, kernel_h, kernel_w]`, and starts as
    `XavierUniform`. `bias` is `[out_channels]`, and starts at 0.

    Args:
        kernel_size: The size of a filter: one number, or `(height, width)`.
        stride: The factor by which the image grows: one number, or a pair.
        padding: How much is cut from each edge of the output, in any form that `Conv2D` takes.
        output_padding: Rows and columns to add at the bottom and right. A strided convolution maps
            several sizes to one, and this chooses among them.
        dilation: The distance between the pixels that a filter writes.
        groups: Splits the input and output channels into this many independent convolutions.
        data_format: `"NCHW"`, or `"NHWC"` if the input and output have their channels last.

    >>> up = nn.Conv2DTranspose(8, 3, kernel_size=4, stride=2, padding=1)
    >>> up(paddle.ones([1, 8, 5, 5])).shape
    [1, 3, 10, 10]
    """


class Conv3DTranspose(_TransposedConvolution):
    """Transposed 3-D convolution, which enlarges volumes `[N, in_channels, D, H, W]`.

    `weight` is `[in_channels, out_channels // groups, kernel_d, kernel_h, kernel_w]`. The arguments
    and the output's sizes are as in `Conv2DTranspose`, for three axes. Pass `data_format="NDHWC"`
    for volumes with their channels last.
    """

    _rank = 3


class Conv1DTranspose(_TransposedConvolution):
    """Transposed 1-D convolution, which lengthens sequences `[N, in_channels, L]`.

    `weight` is `[in_channels, out_channels // groups, kernel_size]`. The arguments and the output's
    length are as in `Conv2DTranspose`, except that, as in Paddle, `groups` comes before `dilation`.
    """

    _rank = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: PaddingLike = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, output_padding
        super().__init__(*sizes, dilation, groups, weight_attr, bias_attr, data_format)
