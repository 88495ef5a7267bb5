"""Pooling as layers."""

import inspect
from collections.abc import Callable
from typing import Any

from imperative.core.arguments import Ints, PaddingLike
from imperative.core.tensor import Tensor
from imperative.nn import functional as F
from imperative.nn.functional import pooling, sequences, volumes
from imperative.nn.layer.function import FunctionLayer
from imperative.ops.pooling import GridSize

__all__ = [
    "AdaptiveAvgPool1D", "AdaptiveAvgPool2D", "AdaptiveAvgPool3D", "AdaptiveMaxPool1D",
    "AdaptiveMaxPool2D", "AdaptiveMaxPool3D", "AvgPool1D", "AvgPool2D", "AvgPool3D",
    "FractionalMaxPool2D", "FractionalMaxPool3D", "LPPool1D", "LPPool2D", "MaxPool1D", "MaxPool2D",
    "MaxPool3D", "MaxUnPool1D", "MaxUnPool2D", "MaxUnPool3D",
]  # fmt: skip


class _Pooling(FunctionLayer):
    """Its settings are the function's parameters, in order. Older pickles do not list them."""

    _shown: tuple[str, ...] = "kernel_size", "stride", "padding"

    def __init_subclass__(cls, function: Callable[..., Any] | None = None) -> None:
        super().__init_subclass__(function)
        if function is not None:
            cls._setting_names = tuple(inspect.signature(function).parameters)[1:-1]

    def forward(self, x: Tensor) -> Any:
        return self._function(x, *[getattr(self, name) for name in self._setting_names])

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)


class _Adaptive(_Pooling):
    _shown = ("output_size",)


class _Unpooling(FunctionLayer):
    def forward(self, x: Tensor, indices: Tensor, output_size: Ints | None = None) -> Any:
        return super().forward(
            x, indices, **({} if output_size is None else {"output_size": output_size})
        )


class MaxPool1D(FunctionLayer, function=sequences.max_pool1d):
    """`MaxPool2D` for sequences: the maximum of each window along the last axis of `[N, C, L]`."""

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


class MaxPool2D(_Pooling, function=F.max_pool2d):
    """Max pooling: the maximum of each window, in each channel of images `[N, C, H, W]`.

    The output is `[N, C, H_out, W_out]`, where
    `H_out = (H + 2 * padding - kernel_size) // stride + 1`, and likewise for the width.

    Args:
        kernel_size: The size of a window: one number, or `(height, width)`.
        stride: The step from one window to the next, by default `kernel_size`.
        padding: In any form that `Conv2D` takes. The padding is never the maximum.
        return_mask: Also return where each maximum lies, as `row * W + column`, for `MaxUnPool2D`.
        ceil_mode: Round the output's size up, which keeps a partial window at the edge.
        data_format: `"NCHW"`, or `"NHWC"` for images with their channels last.

    >>> nn.MaxPool2D(2)(to_tensor([[[[1.0, 2.0, 5.0, 0.0], [3.0, 4.0, 1.0, 2.0]]]])).tolist()
    [[[[4.0, 5.0]]]]
    """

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
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
            data_format=data_format,
        )


class MaxPool3D(_Pooling, function=volumes.max_pool3d):
    """`MaxPool2D` for volumes: the maximum of each window of `[N, C, D, H, W]`."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
            data_format=data_format,
        )


class AvgPool1D(FunctionLayer, function=sequences.avg_pool1d):
    """`AvgPool2D` for sequences: the mean of each window along the last axis of `[N, C, L]`."""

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


class AvgPool2D(_Pooling, function=F.avg_pool2d):
    """Average pooling: the mean of each window, in each channel of images `[N, C, H, W]`.

    The output is `[N, C, H_out, W_out]`, where
    `H_out = (H + 2 * padding - kernel_size) // stride + 1`, and likewise for the width.

    Args:
        kernel_size: The size of a window: one number, or `(height, width)`.
        stride: The step from one window to the next, by default `kernel_size`.
        padding: Zeros around the image, in any form that `Conv2D` takes.
        ceil_mode: Round the output's size up, which keeps a partial window at the edge.
        exclusive: Leave the padding out of the count by which a window's sum is divided.
        divisor_override: Divide each sum by this number instead.
        data_format: `"NCHW"`, or `"NHWC"` for images with their channels last.

    >>> nn.AvgPool2D(2)(to_tensor([[[[1.0, 2.0, 5.0, 0.0], [3.0, 4.0, 1.0, 2.0]]]])).tolist()
    [[[[2.5, 2.0]]]]
    """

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
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            divisor_override=divisor_override,
            data_format=data_format,
        )


class AvgPool3D(_Pooling, function=volumes.avg_pool3d):
    """`AvgPool2D` for volumes: the mean of each window of `[N, C, D, H, W]`."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            divisor_override=divisor_override,
            data_format=data_format,
        )


class AdaptiveAvgPool1D(FunctionLayer, function=sequences.adaptive_avg_pool1d):
    """Average pooling of sequences `[N, C, L]` of any length, to `[N, C, output_size]`.

    Output `i` is the mean of the positions from `floor(i * L / output_size)` up to, but not
    including, `ceil((i + 1) * L / output_size)`.

    >>> nn.AdaptiveAvgPool1D(2)(to_tensor([[[1.0, 3.0, 5.0, 7.0]]])).tolist()
    [[[2.0, 6.0]]]
    """

    def __init__(self, output_size: Ints, name: str | None = None) -> None:
        super().__init__(output_size=output_size)


class AdaptiveAvgPool2D(_Adaptive, function=F.adaptive_avg_pool2d):
    """Average pooling of images `[N, C, H, W]` of any size, to a fixed size `[N, C, h, w]`.

    `output_size` is one number or `(h, w)`, in which None keeps the input's size. A size of 1 gives
    global average pooling. Output row `i` covers the rows from `floor(i * H / h)` up to, but not
    including, `ceil((i + 1) * H / h)`, and likewise for columns.

    >>> nn.AdaptiveAvgPool2D(1)(to_tensor([[[[1.0, 2.0], [3.0, 6.0]]]])).tolist()
    [[[[3.0]]]]
    """

    def __init__(
        self, output_size: GridSize, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, data_format=data_format)


class AdaptiveAvgPool3D(_Adaptive, function=volumes.adaptive_avg_pool3d):
    """`AdaptiveAvgPool2D` for volumes `[N, C, D, H, W]`, with up to three output sizes."""

    def __init__(
        self, output_size: GridSize, data_format: str = "NCDHW", name: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, data_format=data_format)


class AdaptiveMaxPool1D(FunctionLayer, function=sequences.adaptive_max_pool1d):
    """`AdaptiveMaxPool2D` for sequences, from `[N, C, L]` to `[N, C, output_size]`."""

    def __init__(
        self, output_size: Ints, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, return_mask=return_mask)


class AdaptiveMaxPool2D(_Adaptive, function=F.adaptive_max_pool2d):
    """Max pooling of images `[N, C, H, W]` of any size, to a fixed `output_size`.

    The windows are those of `AdaptiveAvgPool2D`, and `return_mask` is as in `MaxPool2D`.
    """

    def __init__(
        self, output_size: GridSize, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, return_mask=return_mask)


class AdaptiveMaxPool3D(_Adaptive, function=volumes.adaptive_max_pool3d):
    """`AdaptiveMaxPool2D` for volumes `[N, C, D, H, W]`, with up to three output sizes."""

    def __init__(
        self, output_size: GridSize, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, return_mask=return_mask)


class MaxUnPool1D(_Unpooling, function=sequences.max_unpool1d):
    """`MaxUnPool2D` for sequences `[N, C, L]`."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        data_format: str = "NCL",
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


class MaxUnPool2D(_Unpooling, function=F.max_unpool2d):
    """Puts each maximum back where `MaxPool2D` found it, in images that are otherwise 0.

    Call it with the maxima `[N, C, H, W]` and the indices from `return_mask=True`. Unless
    `output_size` is given, the height is `(H - 1) * stride - 2 * padding + kernel_size`, and
    likewise for the width.
    """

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


class MaxUnPool3D(_Unpooling, function=volumes.max_unpool3d):
    """`MaxUnPool2D` for volumes `[N, C, D, H, W]`."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        data_format: str = "NCDHW",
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


class LPPool1D(FunctionLayer, function=pooling.lp_pool1d):
    """`LPPool2D` for sequences `[N, C, L]`."""

    def __init__(
        self,
        norm_type: float,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(
            norm_type=norm_type,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            data_format=data_format,
        )


class LPPool2D(FunctionLayer, function=pooling.lp_pool2d):
    """Power pooling of images: `sum(x ** p) ** (1 / p)` over each window, for `p = norm_type`.

    The windows and the output's shape are those of `MaxPool2D`.
    """

    def __init__(
        self,
        norm_type: float,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: PaddingLike = 0,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            norm_type=norm_type,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            data_format=data_format,
        )


class FractionalMaxPool2D(FunctionLayer, function=pooling.fractional_max_pool2d):
    """Max pooling of images `[N, C, H, W]` over `output_size` unevenly spaced windows.

    Without `kernel_size`, the windows tile the image. `random_u`, between 0 and 1, fixes where they
    fall. By default each call draws it, in evaluation mode too.
    """

    def __init__(
        self,
        output_size: GridSize,
        kernel_size: Ints | None = None,
        random_u: float | None = None,
        return_mask: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            output_size=output_size,
            kernel_size=kernel_size,
            random_u=random_u,
            return_mask=return_mask,
        )


class FractionalMaxPool3D(FunctionLayer, function=pooling.fractional_max_pool3d):
    """`FractionalMaxPool2D` for volumes `[N, C, D, H, W]`."""

    def __init__(
        self,
        output_size: GridSize,
        kernel_size: Ints | None = None,
        random_u: float | None = None,
        return_mask: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            output_size=output_size,
            kernel_size=kernel_size,
            random_u=random_u,
            return_mask=return_mask,
        )
