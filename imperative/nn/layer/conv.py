"""The convolution layer."""

import math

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
from imperative.core.variable import initializing, take_over
from imperative.nn.initializer import Normal
from imperative.nn.layer.layers import Layer
from imperative.nn.parameter import AttrLike, as_attr
from imperative.ops.convolution import PADDING_MODES, convolve, in_weight_layout


class Conv2D(Layer):
    """`functional.conv2d`, with a weight of [out_channels, in_channels / groups, height, width].

    `padding_mode` is "zeros", "reflect", "replicate" or "circular".
    """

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
                f"Conv2D: groups={groups} must divide both in_channels={in_channels} and "
                f"out_channels={out_channels}"
            )
        self._kernel_size = pair(kernel_size, "kernel_size")
        self._stride, self._dilation = pair(stride, "stride"), pair(dilation, "dilation")
        padding_of(padding, (1, 1), (1, 1), (1, 1), is_channels_last(data_format))  # to fail early
        self._padding, self._data_format = padding, data_format
        self._padding_mode = one_of(padding_mode, "padding_mode", PADDING_MODES)

        self.weight = self.create_parameter(
            [out_channels, in_channels // groups, *self._kernel_size],
            as_attr(weight_attr),
            default_initializer=Normal(
                0, math.sqrt(2 / in_channels / math.prod(self._kernel_size))
            ),
        )
        with initializing(self.weight):
            take_over(self.weight, in_weight_layout(self.weight.detach()))
        self.bias = self.create_parameter([out_channels], bias and bias_attr, is_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        geometry = self._stride, self._padding, self._dilation, self._groups
        return convolve(x, self.weight, self.bias, *geometry, self._data_format, self._padding_mode)

    def extra_repr(self) -> str:
        return (
            f"{self._in_channels}, {self._out_channels}, kernel_size={list(self._kernel_size)}, "
            f"stride={list(self._stride)}, padding={self._padding}, "
            f"dilation={list(self._dilation)}, groups={self._groups}"
        )
