"""Convolution and pooling of volumes, which are [N, C, D, H, W] or, as "NDHWC", [N, D, H, W, C]."""

from typing import Any

from imperative.core.arguments import Ints, PaddingLike
from imperative.core.tensor import Tensor
from imperative.ops.convolution import convolve, convolve_transposed
from imperative.ops.pooling import GridSize, adaptive, sliding, unpool

__all__ = [
    "adaptive_avg_pool3d", "adaptive_max_pool3d", "avg_pool3d", "conv3d", "conv3d_transpose",
    "max_pool3d", "max_unpool3d",
]  # fmt: skip


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """3-D convolution of `[N, C, D, H, W]` with `weight`, `[filters, C // groups, d, h, w]`.

    `padding` is `"SAME"`, `"VALID"`, one number, one for each of the three axes,
    `[front, back, top, bottom, left, right]`, or a pair for each axis of `x`.

    >>> F.conv3d(paddle.ones([1, 2, 3, 3, 4]), paddle.ones([1, 2, 3, 3, 3])).tolist()
    [[[[[54.0, 54.0]]]]]
    """
    return convolve(x, weight, bias, stride, padding, dilation, groups, data_format, rank=3)


def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: Ints | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """`conv2d_transpose` for volumes, with a weight of `[C, filters // groups, d, h, w]`.

    As in Paddle, `groups` comes before `dilation` here.

    >>> x, weight = paddle.ones([1, 4, 2, 3, 4]), paddle.ones([4, 1, 2, 2, 2])
    >>> F.conv3d_transpose(x, weight, stride=2).shape
    [1, 1, 4, 6, 8]
    """
    geometry = stride, padding, dilation, groups, data_format
    return convolve_transposed(x, weight, bias, *geometry, output_padding, output_size, rank=3)


def max_pool3d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Any:
    """`max_pool2d` for volumes: the maximum of each window of `[N, C, D, H, W]`.

    With `return_mask`, it also returns each one's position, as `(slice * H + row) * W + column`.

    >>> F.max_pool3d(paddle.arange(16.0).reshape([1, 1, 2, 2, 4]), 2).tolist()
    [[[[[13.0, 15.0]]]]]
    """
    return sliding(3, x, kernel_size, stride, padding, ceil_mode, data_format).maxima(return_mask)


def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCDHW",
    output_size: Ints | None = None,
    name: str | None = None,
) -> Tensor:
    """`max_unpool2d` for volumes: zeros, with each maximum back where `max_pool3d` found it."""
    return unpool(3, x, indices, kernel_size, stride, padding, data_format, output_size)


def avg_pool3d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """`avg_pool2d` for volumes: the mean of each window of `[N, C, D, H, W]`."""
    pooling = sliding(3, x, kernel_size, stride, padding, ceil_mode, data_format)
    return pooling.means(exclusive, divisor_override)


def adaptive_avg_pool3d(
    x: Tensor, output_size: GridSize, data_format: str = "NCDHW", name: str | None = None
) -> Tensor:
    """`adaptive_avg_pool2d` for volumes `[N, C, D, H, W]`. A size of None keeps the input's."""
    return adaptive(3, x, output_size, data_format).means()


def adaptive_max_pool3d(
    x: Tensor, output_size: GridSize, return_mask: bool = False, name: str | None = None
) -> Any:
    """`adaptive_max_pool2d` for volumes `[N, C, D, H, W]`. A size of None keeps the input's."""
    return adaptive(3, x, output_size, "NCDHW").maxima(return_mask)
