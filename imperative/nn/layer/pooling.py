"""Pooling as layers."""

from collections.abc import Sequence
from typing import Any

from imperative.core.arguments import Ints, PaddingLike
from imperative.core.tensor import Tensor
from imperative.nn import functional as F
from imperative.nn.layer.function import FunctionLayer
from imperative.nn.layer.layers import Layer, underscored


class MaxPool2D(Layer):
    """See `functional.max_pool2d`."""

    _paddle_names = underscored(ksize="kernel_size")

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.return_mask = return_mask
        self.ceil_mode = ceil_mode
        self.data_format = data_format

    def forward(self, x: Tensor) -> Any:
        return F.max_pool2d(
            x,
            self.kernel_size,
            self.stride,
            self.padding,
            self.return_mask,
            self.ceil_mode,
            self.data_format,
        )

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class AvgPool2D(Layer):
    """See `functional.avg_pool2d`."""

    _paddle_names = underscored(ksize="kernel_size", divisor="divisor_override")

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.exclusive = exclusive
        self.divisor_override = divisor_override
        self.data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(
            x,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.exclusive,
            self.divisor_override,
            self.data_format,
        )

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class AdaptiveAvgPool2D(Layer):
    """See `functional.adaptive_avg_pool2d`."""

    _paddle_names = underscored("output_size", "data_format")
    _name = None  # which PaddleClas's subclass passes on

    def __init__(
        self,
        output_size: int | Sequence[int | None],
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(x, self.output_size, self.data_format)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}"


class AdaptiveMaxPool2D(Layer):
    """See `functional.adaptive_max_pool2d`."""

    _paddle_names = underscored("output_size", "return_mask")

    def __init__(
        self,
        output_size: int | Sequence[int | None],
        return_mask: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_mask = return_mask

    def forward(self, x: Tensor) -> Any:
        return F.adaptive_max_pool2d(x, self.output_size, self.return_mask)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}"


class MaxUnPool2D(FunctionLayer, function=F.max_unpool2d):
    _paddle_names = underscored(ksize="kernel_size")

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        data_format: str = "NCHW",
        output_size: Ints | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            data_format=data_format,
            output_size=output_size,
        )

    def forward(self, x: Tensor, indices: Tensor, output_size: Ints | None = None) -> Any:
        return super().forward(
            x, indices, **({} if output_size is None else {"output_size": output_size})
        )


class MaxPool1D(FunctionLayer, function=F.max_pool1d):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
        )


class AvgPool1D(FunctionLayer, function=F.avg_pool1d):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        exclusive: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            exclusive=exclusive,
            ceil_mode=ceil_mode,
        )


class AdaptiveAvgPool1D(FunctionLayer, function=F.adaptive_avg_pool1d):
    def __init__(self, output_size: Ints, name: str | None = None) -> None:
        super().__init__(output_size=output_size)


class AdaptiveMaxPool1D(FunctionLayer, function=F.adaptive_max_pool1d):
    def __init__(
        self, output_size: Ints, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, return_mask=return_mask)
