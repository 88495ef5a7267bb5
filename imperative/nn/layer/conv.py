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
    """`functional.conv2d`, with a weight of [out_channels, in_channels / groups, height, width].

    `padding_mode` is "zeros", "reflect", "replicate" or "circular".
    """


class Conv1D(_Convolution):
    """`Conv2D` for sequences. `data_format` is "NCL", the default, or "NLC"."""

    _rank = 1


class Conv3D(_Convolution):
    """`Conv2D` for volumes. `data_format` is "NCDHW", the default, or "NDHWC".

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
        """`output_size` takes the place of `output_padding`."""
        sizes = self._output_padding if output_size is None else 0, output_size
        return convolve_transposed(x, self.weight, self.bias, *self._geometry(), *sizes, self._rank)


class Conv2DTranspose(_TransposedConvolution):
    """`functional.conv2d_transpose`, with a weight of [in, out / groups, height, width]."""


class Conv3DTranspose(_TransposedConvolution):
    """`Conv2DTranspose` for volumes. `data_format` is "NCDHW", the default, or "NDHWC"."""

    _rank = 3


class Conv1DTranspose(_TransposedConvolution):
    """`Conv2DTranspose` for sequences. As in Paddle, `groups` comes before `dilation`."""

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
