"""Pooling, sampling, rearranging and dropout: the layers without parameters."""

import math
from collections.abc import Sequence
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
    "lrn",
    "maxout",
    "pixel_shuffle",
    "pool2d",
    "pool3d",
    "random_crop",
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
    """Max or average pooling, from images `[N, C, H, W]` to `[N, C, h, w]`.

    The height is `h = (H + 2 * pool_padding - pool_size) // pool_stride + 1`, and the width
    likewise. Unlike in `nn.functional.max_pool2d`, the stride is 1 by default.

    Args:
        pool_size: One number, or a pair of height and width. So is `pool_stride`.
        pool_type: `"max"` or `"avg"`.
        pool_padding: A number, a pair, `[top, bottom, left, right]`, `"SAME"` or `"VALID"`.
        global_pooling: Pool each whole image to `[N, C, 1, 1]`, whatever the window is.
        ceil_mode: Round the output's size up instead of down.
        exclusive: Leave the padding out of an average's count.

    >>> from imperative import fluid
    >>> image = to_tensor([[[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]]])
    >>> fluid.layers.pool2d(image, pool_size=2).tolist()
    [[[[5.0, 6.0]]]]
    """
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
    """`pool2d` for volumes, from `[N, C, D, H, W]` to `[N, C, d, h, w]`."""
    window = pool_size, pool_stride, pool_padding, global_pooling, ceil_mode
    return _pool(3, input, pool_type, exclusive, data_format, *window)


@operator
def adaptive_pool2d(
    input: Tensor, pool_size: Ints, pool_type: str = "max", require_index: bool = False
) -> Any:
    """Pool images `[N, C, H, W]` down to the height and width `pool_size`.

    Unlike in `pool2d`, `pool_size` is the size of the result, and the windows follow from it.
    `pool_type` is `"max"` or `"avg"`. With `require_index`, max pooling returns the maxima and
    their positions in the flattened image.
    """
    if one_of(pool_type, "pool_type", ("max",) if require_index else ("max", "avg")) == "max":
        return F.adaptive_max_pool2d(input, pool_size, require_index)
    return F.adaptive_avg_pool2d(input, pool_size)


@operator
def adaptive_pool3d(
    input: Tensor, pool_size: Ints, pool_type: str = "max", require_index: bool = False
) -> Any:
    """`adaptive_pool2d` for volumes `[N, C, D, H, W]`, whose result has the sizes `pool_size`."""
    if one_of(pool_type, "pool_type", ("max",) if require_index else ("max", "avg")) == "max":
        return F.adaptive_max_pool3d(input, pool_size, require_index)
    return F.adaptive_avg_pool3d(input, pool_size)


pixel_shuffle, maxout = operator(F.pixel_shuffle), operator(F.maxout)
temporal_shift, unfold = operator(F.temporal_shift), operator(F.unfold)


@operator
def shuffle_channel(x: Tensor, group: int) -> Tensor:
    """ShuffleNet's interleaving of `group` groups of channels, in images `[N, C, H, W]`.

    Today it is `nn.functional.channel_shuffle`.
    """
    return F.channel_shuffle(x, group)


@operator
def space_to_depth(x: Tensor, blocksize: int) -> Tensor:
    """Darknet's `reorg`: from `[N, C, H, W]` to `[N, C * b * b, H / b, W / b]`, for `blocksize` b.

    `C` must be a multiple of `b * b`. The elements come in another order than that of
    `nn.functional.pixel_unshuffle`.
    """
    batch, channels, height, width = shape_of(as_images(x, "NCHW"))
    side = integer(blocksize, "blocksize", minimum=1)
    blocks = x.reshape([batch, side, side, channels // side**2, height, width])
    shape = batch, channels * side**2, height // side, width // side
    return blocks.transpose([0, 3, 4, 1, 5, 2]).reshape(shape)


@operator
def random_crop(x: Tensor, shape: Sequence[int], seed: int | None = None) -> Tensor:
    """Crop the last axes of `x` to `shape`, at another random place for each index of the others.

    A `seed` fixes the places.
    """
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
    """Max-pool each box of images `[N, C, H, W]`, giving `[R, C, pooled_height, pooled_width]`.

    `rois` is `[R, 4]`, with rows of `(x1, y1, x2, y2)` that `spatial_scale` converts to the input's
    pixels. `rois_lod` `[N + 1]` is required: the boxes of image `i` are those from `rois_lod[i]` up
    to `rois_lod[i + 1]`. Today's form is `vision.ops.roi_pool`, which takes counts instead.
    """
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
    """As `roi_pool`, but each bin is the mean of points that are read bilinearly.

    `sampling_ratio` is the number of points along each side of a bin, and -1 chooses it from the
    bin's size. It is `vision.ops.roi_align` with `aligned=False`.
    """
    how = (pooled_height, pooled_width), spatial_scale, sampling_ratio
    return vision_ops.roi_align(input, rois, _counts(rois_lod), *how, aligned=False)


@operator
def affine_grid(theta: Tensor, out_shape: Any) -> Tensor:
    """The grid `[N, H, W, 2]` for `grid_sampler` that the affine maps `theta` `[N, 2, 3]` give.

    `out_shape` is `[N, C, H, W]`, of which only `H` and `W` are used.
    """
    return F.affine_grid(theta, [shape_of(theta)[0], 1, *pair(out_shape[2:], "out_shape")])


@operator
def grid_sampler(x: Tensor, grid: Tensor) -> Tensor:
    """Read images `[N, C, H, W]` bilinearly at the points of `grid` `[N, h, w, 2]`.

    The result is `[N, C, h, w]`. Each point is `(x, y)`, where -1 and 1 are the centres of the
    corner pixels, and outside the image there are zeros. Today it is `nn.functional.grid_sample`.
    """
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
    """`x * scale + bias` and then `act`, where `scale` and `bias` `[C]` have one value a channel.

    It stands in for a frozen batch norm. `data_layout` is `"NCHW"` or `"NHWC"`.
    """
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
    """Local response normalization of images `[N, C, H, W]`: `input / (k + alpha * s) ** beta`.

    `s` is the sum of the squares over the `n` nearest channels at the same pixel.
    """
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
    """Zero each element with probability `dropout_prob` in training.

    By default, and unlike `nn.functional.dropout`, it leaves the other elements as they are in
    training, and multiplies by `1 - dropout_prob` in testing.

    Args:
        is_test: Drop nothing. That is also so in a program's `clone(for_test=True)`, and under
            `dygraph.guard` within `no_grad` or after any layer's `eval()`.
        seed: Fixes the mask, so that every call drops the same elements.
        dropout_implementation: `"upscale_in_train"` divides by `1 - dropout_prob` in training
            instead, and changes nothing in testing.

    >>> from imperative import fluid
    >>> fluid.layers.dropout(to_tensor([4.0, 8.0]), 0.25, is_test=True).tolist()
    [3.0, 6.0]
    """
    is_in_eval = isinstance(modes.dialect, FluidDialect) and modes.dialect.is_evaluating()
    return dropped(x, dropout_prob, not (is_test or is_in_eval), seed, dropout_implementation)


def dropped(x: Tensor, p: float, training: bool, seed: int | None, implementation: str) -> Tensor:
    mode = one_of(
        implementation, "dropout_implementation", ("downgrade_in_infer", "upscale_in_train")
    )
    return seeded_dropout(x, p, None, training, mode.replace("downgrade", "downscale"), seed)
