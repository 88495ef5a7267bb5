"""Convolution and pooling of sequences, which are [N, C, L] or, as "NLC", [N, L, C]."""

from typing import Any

from imperative.core.arguments import Ints, PaddingLike
from imperative.core.tensor import Tensor
from imperative.ops.convolution import convolve, convolve_transposed
from imperative.ops.pooling import adaptive, sliding, unpool

__all__ = [
    "adaptive_avg_pool1d", "adaptive_max_pool1d", "avg_pool1d", "conv1d", "conv1d_transpose",
    "max_pool1d", "max_unpool1d",
]  # fmt: skip


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """1-D convolution of sequences `[N, C, L]` with `weight`, `[filters, C // groups, kernel]`.

    The result is `[N, filters, L_out]`, where
    `L_out = (L + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1`. The arguments are as in
    `conv2d`, and two numbers for `padding` are before and after.
    """
    return convolve(x, weight, bias, stride, padding, dilation, groups, data_format, rank=1)


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: Ints | None = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Transposed convolution of `[N, C, L]` with `weight`, `[C, filters // groups, kernel]`.

    The arguments and the output's length are as in `conv2d_transpose`, for one axis.
    """
    geometry = stride, padding, dilation, groups, data_format
    return convolve_transposed(x, weight, bias, *geometry, output_padding, output_size, rank=1)


def max_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """`max_pool2d` for sequences: the maximum of each window along the last axis of `[N, C, L]`."""
    return sliding(1, x, kernel_size, stride, padding, ceil_mode, "NCL").maxima(return_mask)


def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCL",
    output_size: Ints | None = None,
    name: str | None = None,
) -> Tensor:
    """`max_unpool2d` for sequences.

    >>> F.max_unpool1d(paddle.to_tensor([[[5.0, 7.0]]]), paddle.to_tensor([[[1, 2]]]), 2).tolist()
    [[[0.0, 5.0, 7.0, 0.0]]]
    """
    return unpool(1, x, indices, kernel_size, stride, padding, data_format, output_size)


def avg_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """`avg_pool2d` for sequences: the mean of each window along the last axis of `[N, C, L]`."""
    return sliding(1, x, kernel_size, stride, padding, ceil_mode, "NCL").means(exclusive)


def adaptive_avg_pool1d(x: Tensor, output_size: Ints, name: str | None = None) -> Any:
    """`adaptive_avg_pool2d` for sequences, from `[N, C, L]` to `[N, C, output_size]`."""
    return adaptive(1, x, output_size, "NCL").means()


def adaptive_max_pool1d(
    x: Tensor, output_size: Ints, return_mask: bool = False, name: str | None = None
) -> Any:
    """`adaptive_max_pool2d` for sequences, from `[N, C, L]` to `[N, C, output_size]`."""
    return adaptive(1, x, output_size, "NCL").maxima(return_mask)
