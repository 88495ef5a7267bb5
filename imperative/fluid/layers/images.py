"""Pooling, resizing, sampling and dropout: the layers without parameters."""

import math
from typing import Any

from imperative.core.arguments import Ints, PaddingLike, integer, one_of, pair
from imperative.core.modes import modes
from imperative.core.symbolic_sizes import is_symbolic
from imperative.core.tensor import Tensor, shape_of
from imperative.fluid.dialect import FluidDialect
from imperative.fluid.layers.elementwise import activated
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.nn.functional.norm import cross_channel_norm
from imperative.nn.functional.regularization import seeded_dropout
from imperative.nn.functional.vision import new_sizes, resampled
from imperative.ops.arithmetic import as_float
from imperative.ops.convolution import as_images, in_format
from imperative.ops.windows import sides_of

__all__ = [
    "adaptive_pool2d",
    "affine_channel",
    "affine_grid",
    "dropout",
    "grid_sampler",
    "image_resize",
    "lrn",
    "pixel_shuffle",
    "pool2d",
    "resize_bilinear",
    "resize_nearest",
]


@operator
def pool2d(
    input: Tensor,
    pool_size: Ints = -1,
    pool_type: str = "max",
    pool_stride: Ints = 1,
    pool_padding: PaddingLike = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCHW",
) -> Tensor:
    """The stride is 1 by default. `pool_type` is "max" or "avg"."""
    is_max = one_of(pool_type, "pool_type", ("max", "avg")) == "max"
    if global_pooling:
        return in_format(adaptive_pool2d(as_images(input, data_format), 1, pool_type), data_format)
    size, window = shape_of(as_images(input, data_format))[2:], pair(pool_size, "pool_size")
    sides = sides_of(
        pool_padding, size, window, pair(pool_stride, "pool_stride"), data_format == "NHWC"
    )
    # Paddle rounded towards 0, so a window a little larger than the image gave one pixel.
    is_small = all(
        not is_symbolic(size[i]) and size[i] + sum(sides[2 * i : 2 * i + 2]) <= window[i]
        for i in (0, 1)
    )
    how = {"ceil_mode": ceil_mode or is_small, "data_format": data_format}
    if is_max:
        return F.max_pool2d(input, window, pool_stride, pool_padding, **how)  # type: ignore[arg-type, no-any-return]
    divisor = None if exclusive else math.prod(window)
    return F.avg_pool2d(input, window, pool_stride, pool_padding, divisor_override=divisor, **how)  # type: ignore[arg-type]


@operator
def adaptive_pool2d(
    input: Tensor, pool_size: Ints, pool_type: str = "max", require_index: bool = False
) -> Any:
    if one_of(pool_type, "pool_type", ("max",) if require_index else ("max", "avg")) == "max":
        return F.adaptive_max_pool2d(input, pool_size, require_index)
    return F.adaptive_avg_pool2d(input, pool_size)


@operator
def image_resize(
    input: Tensor,
    out_shape: Ints | None = None,
    scale: float | None = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Ints | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    """To `actual_shape`, or else `out_shape`, or else by `scale`."""
    mode = one_of(resample, "resample", ("BILINEAR", "NEAREST", "BICUBIC")).lower()
    given = out_shape if actual_shape is None else actual_shape
    images = as_images(input, data_format)
    sizes, _ = new_sizes(shape_of(images)[2:], given, scale if given is None else None)
    if mode != "nearest" or not align_corners:
        return F.interpolate(input, sizes, None, mode, align_corners, align_mode, data_format)
    return in_format(resampled(images, sizes, [("nearest", None, "corners")] * 2), data_format)


@operator
def resize_bilinear(
    input: Tensor,
    out_shape: Ints | None = None,
    scale: float | None = None,
    name: str | None = None,
    actual_shape: Ints | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    return image_resize(
        input,
        out_shape,
        scale,
        name,
        "BILINEAR",
        actual_shape,
        align_corners,
        align_mode,
        data_format,
    )


@operator
def resize_nearest(
    input: Tensor,
    out_shape: Ints | None = None,
    scale: float | None = None,
    name: str | None = None,
    actual_shape: Ints | None = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Tensor:
    return image_resize(
        input, out_shape, scale, name, "NEAREST", actual_shape, align_corners, 1, data_format
    )


pixel_shuffle = operator(F.pixel_shuffle)


@operator
def affine_grid(theta: Tensor, out_shape: Any) -> Tensor:
    """The batch is theta's, whatever `out_shape` starts with."""
    return F.affine_grid(theta, [shape_of(theta)[0], 1, *pair(out_shape[2:], "out_shape")])


@operator
def grid_sampler(x: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(x, grid)


@operator
def affine_channel(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    data_layout: str = "NCHW",
    name: str | None = None,
    act: str | None = None,
) -> Tensor:
    shape = [-1] + [1] * (x.ndim - 2) * (
        one_of(data_layout, "data_layout", ("NCHW", "NHWC")) == "NCHW"
    )
    return activated(x * scale.reshape(shape) + bias.reshape(shape), act)


@operator
def lrn(
    input: Tensor, n: int = 5, k: float = 1.0, alpha: float = 1e-4, beta: float = 0.75
) -> Tensor:
    """Divide by `(k + alpha * the sum of the squares of n channels) ** beta`."""
    x, n = as_float(as_images(input, "NCHW")), integer(n, "n", minimum=1)
    return cross_channel_norm(x, (n - 1) // 2, n // 2, alpha, beta, k)


@operator
def dropout(
    x: Tensor,
    dropout_prob: float,
    is_test: bool = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Tensor:
    """By default it scales by `1 - dropout_prob` in testing. A `seed` fixes the mask."""
    is_in_eval = isinstance(modes.dialect, FluidDialect) and modes.dialect.is_evaluating()
    return dropped(x, dropout_prob, not (is_test or is_in_eval), seed, dropout_implementation)


def dropped(x: Tensor, p: float, training: bool, seed: int | None, implementation: str) -> Tensor:
    mode = one_of(
        implementation, "dropout_implementation", ("downgrade_in_infer", "upscale_in_train")
    )
    return seeded_dropout(x, p, None, training, mode.replace("downgrade", "downscale"), seed)
