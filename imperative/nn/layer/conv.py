"""Convolution layers."""

import math
from typing import Any

from imperative.core.arguments import (
    Ints,
    PaddingLike,
    integer,
    is_channels_last,
    one_of,
    padding_of,
    pair,
)
from imperative.core.dtypes import DTypeLike
from imperative.core.tensor import Tensor
from imperative.ir.static_builder import initializing, take_over
from imperative.nn import functional as F
from imperative.nn.functional.sequences import as_pair, convolve_sequence
from imperative.nn.initializer import Normal
from imperative.nn.layer.layers import Layer, underscored
from imperative.nn.parameter import AttrLike, as_attr
from imperative.ops.convolution import PADDING_MODES, convolve, in_weight_layout


class _Convolution(Layer):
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
        self._kernel_size = self._sizes(kernel_size, "kernel_size")
        self._stride = self._sizes(stride, "stride")
        self._dilation = self._sizes(dilation, "dilation")
        if self._rank == 2:  # to fail early
            padding_of(padding, (1, 1), (1, 1), (1, 1), is_channels_last(data_format))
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

    def _sizes(self, value: Ints, name: str) -> tuple[int, ...]:
        return pair(value, name) if self._rank == 2 else pair(as_pair(value, name), name)[1:]

    def _geometry(self) -> dict[str, Any]:
        names = "stride", "padding", "dilation", "groups", "data_format"
        return {name: getattr(self, f"_{name}") for name in names}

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

    _paddle_names = underscored(_updated_padding="_padding")

    def forward(self, x: Tensor) -> Tensor:
        geometry = self._stride, self._padding, self._dilation, self._groups
        return convolve(x, self.weight, self.bias, *geometry, self._data_format, self._padding_mode)


class Conv1D(_Convolution):
    """`Conv2D` for sequences. `data_format` is "NCL", the default, or "NLC"."""

    _rank = 1

    def forward(self, x: Tensor) -> Tensor:
        geometry: Any = self._geometry() | {"data_format": self._data_format.replace("NCHW", "NCL")}
        return convolve_sequence(
            x, self.weight, self.bias, **geometry, padding_mode=self._padding_mode
        )


class Conv2DTranspose(_Convolution):
    """`functional.conv2d_transpose`, with a weight of [in, out / groups, height, width]."""

    _is_transposed = True
    _paddle_names = underscored(output_padding="_output_padding")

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
        function = F.conv2d_transpose if self._rank == 2 else F.conv1d_transpose
        extra = self._output_padding if output_size is None else 0
        return function(
            x,
            self.weight,
            self.bias,
            output_padding=extra,
            output_size=output_size,
            **self._geometry(),
        )


class Conv1DTranspose(_Convolution):
    """`Conv2DTranspose` for sequences. As in Paddle, `groups` comes before `dilation`."""

    _rank, _is_transposed = 1, True
    _paddle_names = underscored(output_padding="_output_padding")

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
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(*sizes, "zeros", weight_attr, bias_attr, data_format)
        self._output_padding = output_padding

    forward = Conv2DTranspose.forward
