"""Power and fractional pooling, in terms of the plain kinds."""

import math
from typing import Any

from imperative.core.arguments import Ints, PaddingLike, number
from imperative.core.dtypes import FLOAT32, INT32, INT64
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, shape_of
from imperative.ops.convolution import as_images
from imperative.ops.creation import arange, full, on_device_of
from imperative.ops.formulas import formula
from imperative.ops.indexing import index_select
from imperative.ops.pooling import GridSize, Pooling, grid_size, sliding
from imperative.ops.promotion import in_float32
from imperative.ops.random import rand
from imperative.ops.windows import FORMATS, per_axis

__all__ = ["fractional_max_pool2d", "fractional_max_pool3d", "lp_pool1d", "lp_pool2d"]


@formula
def _root(total: Tensor, degree: float) -> Tensor:
    """Its gradient at zero is zero, as that of a norm is."""
    is_zero = total == 0
    return is_zero.where(0, is_zero.where(1, total) ** (1 / degree))


def _lp_pool(pooling: Pooling, norm_type: float) -> Any:
    power = number(norm_type, "norm_type")
    if power in (0, -math.inf):
        raise op_error(ValueError, f"norm_type must be neither 0 nor -inf, got {norm_type}")
    if power == math.inf:
        return pooling.maxima(return_mask=False)
    totals = pooling._replace(images=pooling.images**power).means(divisor_override=1)
    return _root(totals, power) if power > 1 else totals ** (1 / power)


@in_float32
def lp_pool1d(
    x: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    data_format: str = "NCL",
    name: str | None = None,
) -> Any:
    """`lp_pool2d` for sequences.

    >>> F.lp_pool1d(paddle.to_tensor([[[3.0, 4.0, 0.0, 2.0]]]), 2, 2).tolist()
    [[[5.0, 2.0]]]
    """
    return _lp_pool(sliding(1, x, kernel_size, stride, padding, ceil_mode, data_format), norm_type)


@in_float32
def lp_pool2d(
    x: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    """Power pooling of images: `sum(x ** p) ** (1 / p)` over each window, for `p = norm_type`.

    The windows are those of `max_pool2d`, which an infinite `p` gives. No absolute value is taken,
    so unless `p` is 1 or even, the input should not be negative.
    """
    return _lp_pool(sliding(2, x, kernel_size, stride, padding, ceil_mode, data_format), norm_type)


def _fractional_windows(size: int, count: int, extent: int | None, u: Tensor) -> Tensor:
    """[window, tap]: the positions that each window covers. A short one repeats its last.

    Window i starts at floor((i + u) * step) - floor(u * step), in float32 as in Paddle.
    """
    if size < count - 1 + (extent or 1):
        raise op_error(
            ValueError,
            f"a size of {size} has no room for {count} windows of {extent or 1}; "
            "use a smaller output_size or kernel_size",
        )
    length, gaps = (size, count) if extent is None else (size - extent, max(count - 1, 1))
    step = full([], length, FLOAT32) / gaps
    if extent is None:  # so that the last window ends with the input
        least = size // count
        u = u * ((least + 2) / step - 1).minimum((size + 1 - least) / step - (count - 1))
    bounds = ((arange(count + 1, dtype=FLOAT32) + u) * step).floor() - (u * step).floor()
    bounds = bounds.astype(INT64).unsqueeze(1)
    if extent is None:
        return (bounds[:-1] + arange(size // count + 1)).minimum(bounds[1:].clip(max=size) - 1)
    return (bounds[:-1] + arange(extent)).clip(max=size - 1)


def _fractional_max_pool(
    rank: int,
    x: Tensor,
    output_size: GridSize,
    kernel_size: Ints | None,
    random_u: float | None,
    return_mask: bool,
) -> Any:
    """The windows are laid side by side, which makes it a plain pooling."""
    images = as_images(x, FORMATS[rank][0], rank)
    extents = [None] * rank if kernel_size is None else per_axis(kernel_size, rank, "kernel_size")
    if random_u is not None and not 0 < number(random_u, "random_u") < 1:
        raise op_error(ValueError, f"random_u must be over 0 and under 1, or None, got {random_u}")
    with on_device_of(x):
        u = rand([], FLOAT32) if random_u is None else full([], random_u, FLOAT32)
        axes = zip(shape_of(x)[2:], grid_size(x, output_size), extents, strict=True)
        windows = [_fractional_windows(*axis, u) for axis in axes]
    for axis, positions in enumerate(windows, 2):
        images = index_select(images, positions.flatten(), axis)
    taps = [shape_of(positions)[1] for positions in windows]
    result = sliding(rank, images, taps, None, 0, False, FORMATS[rank][0]).maxima(return_mask)
    if not return_mask:
        return result
    places = windows[0].flatten()
    for size, positions in zip(shape_of(x)[3:], windows[1:], strict=True):
        places = (places.unsqueeze(1) * size + positions.flatten()).flatten()
    return result[0], places.astype(INT32)[result[1]]


def fractional_max_pool2d(
    x: Tensor,
    output_size: GridSize,
    kernel_size: Ints | None = None,
    random_u: float | None = None,
    return_mask: bool = False,
    name: str | None = None,
) -> Any:
    """Maxima over `output_size` unevenly spaced windows, as in Graham's Fractional Max-Pooling.

    Without `kernel_size` the windows tile the image. `random_u`, between 0 and 1, fixes where they
    fall; by default each call draws it. The mask is as in `max_pool2d`.

    >>> x = paddle.arange(7.0).reshape([1, 1, 1, 7])
    >>> F.fractional_max_pool2d(x, [1, 5], random_u=0.3).tolist()
    [[[[0.0, 2.0, 3.0, 5.0, 6.0]]]]
    """
    return _fractional_max_pool(2, x, output_size, kernel_size, random_u, return_mask)


def fractional_max_pool3d(
    x: Tensor,
    output_size: GridSize,
    kernel_size: Ints | None = None,
    random_u: float | None = None,
    return_mask: bool = False,
    name: str | None = None,
) -> Any:
    """`fractional_max_pool2d` for volumes."""
    return _fractional_max_pool(3, x, output_size, kernel_size, random_u, return_mask)
