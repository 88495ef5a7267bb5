"""Moving the channels of images: among themselves, out of the pixels, and between frames."""

from imperative.core.arguments import integer, number
from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor, shape_of
from imperative.core.views import as_root
from imperative.nn.functional.padding import pad
from imperative.ops.convolution import as_images, in_format
from imperative.ops.joining import concat
from imperative.ops.manipulation import Copy, permute, with_shape

__all__ = ["channel_shuffle", "pixel_unshuffle", "temporal_shift"]


def _pixels(x: Tensor, data_format: str) -> Tensor:
    """[N, H, W, C]. That is how convolutions keep images in memory."""
    return permute(as_images(x, data_format), (0, 2, 3, 1))


def _images(pixels: Tensor, data_format: str) -> Tensor:
    return in_format(as_root(permute(pixels, (0, 3, 1, 2))), data_format)


def _regrouped(pixels: Tensor, cells: Shape, order: tuple[int, ...], shape: Shape) -> Tensor:
    moved = permute(with_shape(pixels, cells), order)
    return with_shape(apply(Copy, moved, order=tuple(range(len(order)))), shape)


def channel_shuffle(
    x: Tensor, groups: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Interleave `groups` equal runs of channels, as ShuffleNet does.

    >>> F.channel_shuffle(paddle.arange(6).reshape([1, 6, 1, 1]), 2).flatten().tolist()
    [0, 3, 1, 4, 2, 5]
    """
    pixels, count = _pixels(x, data_format), integer(groups, "groups", minimum=1)
    *others, channels = shape_of(pixels)
    if channels % count:
        raise op_error(ValueError, f"{count} groups must divide the channels of {x.shape}")
    cells = *others, count, channels // count
    return _images(_regrouped(pixels, cells, (0, 1, 2, 4, 3), shape_of(pixels)), data_format)


def pixel_unshuffle(
    x: Tensor, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """From `[N, C, H * r, W * r]` to `[N, C * r * r, H, W]`: the inverse of `pixel_shuffle`."""
    pixels, r = _pixels(x, data_format), integer(downscale_factor, "downscale_factor", minimum=1)
    count, height, width, channels = shape_of(pixels)
    if any(type(size) is int and size % r for size in (height, width)):
        raise op_error(ValueError, f"{r} must divide the height and the width of {x.shape}")
    cells = count, height // r, r, width // r, r, channels
    shape = count, height // r, width // r, channels * r * r
    return _images(_regrouped(pixels, cells, (0, 1, 3, 5, 2, 4), shape), data_format)


def temporal_shift(
    x: Tensor,
    seg_num: int,
    shift_ratio: float = 0.25,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """The shift of TSM, for a batch `[N * seg_num, C, H, W]` of clips with `seg_num` frames each.

    The first `shift_ratio` of the channels come from the frame before, and as many more from the
    frame after. Beyond a clip's ends they are 0.
    """
    pixels, frames = _pixels(x, data_format), integer(seg_num, "seg_num", minimum=1)
    count, *others, channels = shape_of(pixels)
    if type(count) is int and count % frames:
        raise op_error(ValueError, f"seg_num={frames} must divide the batch of {x.shape}")
    share = int(channels) * number(shift_ratio, "shift_ratio", 0, 0.5)
    first, second = (int(n * share + 1e-6) for n in (1, 2))  # 100 * 0.29 is 29
    clips = with_shape(pixels, (count // frames, frames, *others, channels))
    delayed = pad(clips[:, :-1, ..., :first], [0, 0, 1, 0] + [0, 0] * 3)
    advanced = pad(clips[:, 1:, ..., first:second], [0, 0, 0, 1] + [0, 0] * 3)
    shifted = concat([delayed, advanced, clips[..., second:]], -1)
    return _images(with_shape(shifted, shape_of(pixels)), data_format)
