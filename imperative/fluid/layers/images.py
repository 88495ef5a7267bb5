"""Pooling, resizing, sampling and dropout: the layers without parameters."""

import math
from collections.abc import Callable, Sequence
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
from imperative.ops.gathering import coordinates
from imperative.ops.pooling import adaptive, sliding
from imperative.ops.random import uniform
from imperative.ops.windows import per_axis, sides_of
from imperative.vision import ops as vision_ops

__all__ = [
    "adaptive_pool2d",
    "adaptive_pool3d",
    "affine_channel",
    "affine_grid",
    "dropout",
    "grid_sampler",
    "image_resize",
    "image_resize_short",
    "interpolate",
    "lrn",
    "maxout",
    "pixel_shuffle",
    "pool2d",
    "pool3d",
    "random_crop",
    "resize_bilinear",
    "resize_nearest",
    "resize_trilinear",
    "roi_align",
    "roi_pool",
    "shuffle_channel",
    "space_to_depth",
    "temporal_shift",
    "unfold",
]


def _pool(
    rank: int,
    x: Tensor,
    pool_type: str,
    exclusive: bool,
    data_format: str,
    pool_size: Ints,
    pool_stride: Ints,
    padding: PaddingLike,
    is_global: bool,
    ceil_mode: bool,
) -> Tensor:
    is_max = one_of(pool_type, "pool_type", ("max", "avg")) == "max"
    if is_global:
        whole = adaptive(rank, x, 1, data_format)
        return whole.maxima(False) if is_max else whole.means()
    size, is_last = shape_of(as_images(x, data_format, rank))[2:], data_format.endswith("C")
    window = per_axis(pool_size, rank, "pool_size")
    sides = sides_of(padding, size, window, per_axis(pool_stride, rank, "pool_stride"), is_last)
    # Paddle rounded towards 0, so a window a little larger than the image gave one pixel.
    is_small = all(
        not is_symbolic(size[i]) and size[i] + sum(sides[2 * i : 2 * i + 2]) <= window[i]
        for i in range(rank)
    )
    pooling = sliding(rank, x, window, pool_stride, padding, ceil_mode or is_small, data_format)
    if is_max:
        return pooling.maxima(False)  # type: ignore[no-any-return]
    return pooling.means(True, None if exclusive else math.prod(window))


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
    window = pool_size, pool_stride, pool_padding, global_pooling, ceil_mode
    return _pool(2, input, pool_type, exclusive, data_format, *window)


@operator
def pool3d(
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
    data_format: str = "NCDHW",
) -> Tensor:
    """`pool2d` for volumes."""
    window = pool_size, pool_stride, pool_padding, global_pooling, ceil_mode
    return _pool(3, input, pool_type, exclusive, data_format, *window)


@operator
def adaptive_pool2d(
    input: Tensor, pool_size: Ints, pool_type: str = "max", require_index: bool = False
) -> Any:
    if one_of(pool_type, "pool_type", ("max",) if require_index else ("max", "avg")) == "max":
        return F.adaptive_max_pool2d(input, pool_size, require_index)
    return F.adaptive_avg_pool2d(input, pool_size)


@operator
def adaptive_pool3d(
    input: Tensor, pool_size: Ints, pool_type: str = "max", require_index: bool = False
) -> Any:
    if one_of(pool_type, "pool_type", ("max",) if require_index else ("max", "avg")) == "max":
        return F.adaptive_max_pool3d(input, pool_size, require_index)
    return F.adaptive_avg_pool3d(input, pool_size)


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
    mode = one_of(resample, "resample", ("BILINEAR", "NEAREST", "BICUBIC", "TRILINEAR")).lower()
    given = out_shape if actual_shape is None else actual_shape
    if mode == "trilinear":
        layout = {"NCHW": "NCDHW", "NHWC": "NDHWC"}.get(data_format, data_format)
        old = shape_of(as_images(input, layout, 3))[2:]
        sizes, _ = new_sizes(old, given, scale if given is None else None)
        return F.interpolate(input, sizes, None, mode, align_corners, align_mode, layout)
    images = as_images(input, data_format)
    sizes, _ = new_sizes(shape_of(images)[2:], given, scale if given is None else None)
    if mode != "nearest" or not align_corners:
        return F.interpolate(input, sizes, None, mode, align_corners, align_mode, data_format)
    return in_format(resampled(images, sizes, [("nearest", None, "corners")] * 2), data_format)


def _resizing(resample: str) -> Callable[..., Tensor]:
    def resize(
        input: Tensor,
        out_shape: Ints | None = None,
        scale: float | None = None,
        name: str | None = None,
        actual_shape: Ints | None = None,
        align_corners: bool = True,
        align_mode: int = 1,
        data_format: str = "NCHW",
    ) -> Tensor:
        """See `image_resize`."""
        how = actual_shape, align_corners, align_mode, data_format
        return image_resize(input, out_shape, scale, name, resample, *how)

    return resize


resize_bilinear, resize_trilinear = _resizing("BILINEAR"), _resizing("TRILINEAR")
interpolate = image_resize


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


@operator
def image_resize_short(input: Tensor, out_short_len: int, resample: str = "BILINEAR") -> Tensor:
    """So that the shorter side has this length, and the other keeps its proportion."""
    sides = [int(size) for size in shape_of(input)[2:]]
    sizes = [int(side * out_short_len / min(sides) + 0.5) for side in sides]
    return image_resize(input, sizes, resample=resample)


pixel_shuffle, maxout = operator(F.pixel_shuffle), operator(F.maxout)
temporal_shift, unfold = operator(F.temporal_shift), operator(F.unfold)


@operator
def shuffle_channel(x: Tensor, group: int) -> Tensor:
    return F.channel_shuffle(x, group)


@operator
def space_to_depth(x: Tensor, blocksize: int) -> Tensor:
    """Darknet's `reorg`, whose order of elements is not that of `F.pixel_unshuffle`."""
    batch, channels, height, width = shape_of(as_images(x, "NCHW"))
    side = integer(blocksize, "blocksize", minimum=1)
    blocks = x.reshape([batch, side, side, channels // side**2, height, width])
    shape = batch, channels * side**2, height // side, width // side
    return blocks.transpose([0, 3, 4, 1, 5, 2]).reshape(shape)


@operator
def random_crop(x: Tensor, shape: Sequence[int], seed: int | None = None) -> Tensor:
    """Of the last axes, to `shape`, at a place of its own for each index of the others."""
    first = x.ndim - len(shape)
    draws = uniform(
        [len(shape), *shape_of(x)[:first], *[1] * len(shape)], "float64", 0, 1, seed or 0
    )
    for axis, (size, draw) in enumerate(zip(shape, draws.unbind(), strict=True), first):
        start = (draw * (shape_of(x)[axis] - size + 1)).astype("int64")
        x = x.take_along_axis(start + coordinates(x, size, axis, x.ndim), axis)
    return x


def _counts(rois_lod: Tensor | None) -> Tensor:
    if rois_lod is None:
        raise NotImplementedError(
            "LoD tensors are out of scope. Give rois_lod, the offsets of each image's boxes"
        )
    return rois_lod.diff().astype("int32")


@operator
def roi_pool(
    input: Tensor,
    rois: Tensor,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    rois_lod: Tensor | None = None,
) -> Tensor:
    """The boxes of image i are those from `rois_lod[i]` up to `rois_lod[i + 1]`."""
    size = pooled_height, pooled_width
    return vision_ops.roi_pool(input, rois, _counts(rois_lod), size, spatial_scale)


@operator
def roi_align(
    input: Tensor,
    rois: Tensor,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    name: str | None = None,
    rois_lod: Tensor | None = None,
) -> Tensor:
    """`rois_lod` is as in `roi_pool`."""
    how = (pooled_height, pooled_width), spatial_scale, sampling_ratio
    return vision_ops.roi_align(input, rois, _counts(rois_lod), *how, aligned=False)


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
    input: Tensor,
    n: int = 5,
    k: float = 1.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Divide by `(k + alpha * the sum of the squares of n channels) ** beta`."""
    x, n = as_float(as_images(input, data_format)), integer(n, "n", minimum=1)
    return in_format(cross_channel_norm(x, (n - 1) // 2, n // 2, alpha, beta, k), data_format)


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
