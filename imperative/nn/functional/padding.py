"""Padding."""

import functools
from collections.abc import Callable

from imperative.core.arguments import Ints, integers, one_of
from imperative.core.dispatch import apply
from imperative.core.dtypes import FLOAT64, INT64, is_floating
from imperative.core.errors import op_error
from imperative.core.symbolic_sizes import maximum
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.batch_norm import channels_first, in_own_format, is_channels_last_format
from imperative.ops.convolution import pad_with_pixels
from imperative.ops.creation import full, on_device_of
from imperative.ops.gathering import coordinates
from imperative.ops.indexing import PlaceSlice, ReplaceSlice, index_select
from imperative.ops.manipulation import broadcast

__all__ = ["pad", "zeropad2d"]

Sides = list[tuple[int, int]]  # before and after, for each axis


def _sides(
    amounts: Ints, rank: int, is_constant: bool, channels_last: bool, from_left: bool
) -> Sides:
    numbers = integers(amounts, "pad")
    if len(numbers) % 2 or len(numbers) > 2 * (rank if is_constant else rank - 2):
        raise op_error(
            ValueError,
            f"pad must have a pair for each of some axes, got {list(numbers)} for {rank} axes; "
            "only mode 'constant' pads the batch and the channels",
        )
    pairs = list(zip(numbers[::2], numbers[1::2], strict=True))
    if len(pairs) == rank and from_left:
        return pairs
    last = [(0, 0)] * (channels_last and (len(pairs) == rank - 2 or not is_constant))
    return [(0, 0)] * (rank - len(pairs) - len(last)) + pairs[::-1] + last


def _framed(x: Tensor, sides: Sides, value: float | Tensor) -> Tensor:
    frames = list(zip(shape_of(x), sides, strict=True))
    shape = tuple(before + size + after for size, (before, after) in frames)
    index = tuple((before, before + size, None) for size, (before, _) in frames)
    if not isinstance(value, Tensor) and value == 0:
        return apply(PlaceSlice, x, shape=shape, index=index)
    with on_device_of(x):
        return apply(ReplaceSlice, broadcast(full([], value, dtype_of(x)), shape), x, index=index)


def copied_along(x: Tensor, axis: int, move: Callable[[Tensor], Tensor]) -> Tensor:
    """For integers, which floats would round: along `axis`, the elements that `move` copies from a
    sequence [1, 1, length]."""
    positions = coordinates(x, shape_of(x)[axis], 2, 3).astype(FLOAT64)
    return index_select(x, move(positions).flatten().astype(INT64), axis)


def _with_pixels(images: Tensor, sides: Sides, mode: str) -> Tensor:
    if is_floating(dtype_of(images)):
        return pad_with_pixels(images, sides, mode)
    for axis, pair in enumerate(sides, 2):
        move = functools.partial(pad_with_pixels, sides=[pair], mode=mode)
        images = copied_along(images, axis, move)
    return images


def pad(
    x: Tensor,
    pad: Ints,
    mode: str = "constant",
    value: float | Tensor = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> Tensor:
    """Pad a tensor at the start and the end of some of its axes.

    Args:
        pad: A flat list with `before, after` for each padded axis, starting at the last spatial
            axis: `[left, right, top, bottom]` for images. A list that covers every axis of `x`
            starts at the first axis instead. A negative amount cuts.
        mode: `"constant"` fills with `value`, `"reflect"` mirrors without repeating the edge,
            `"replicate"` repeats the edge, and `"circular"` wraps around. Only `"constant"` can pad
            the batch and channel axes.
        data_format: By default the channels are on axis 1. `"NHWC"` and its like put them last.
        pad_from_left_axis: If False, a list that covers every axis starts at the last one too, as
            in PyTorch.

    >>> sequence = to_tensor([[[1.0, 2.0, 3.0]]])
    >>> F.pad(sequence, [2, 1]).tolist()
    [[[0.0, 0.0, 1.0, 2.0, 3.0, 0.0]]]
    >>> F.pad(sequence, [2, 1], mode="reflect").tolist()
    [[[3.0, 2.0, 1.0, 2.0, 3.0, 2.0]]]
    >>> F.pad(paddle.ones([2, 3]), [1, 0, 0, 0]).shape  # covers both axes
    [3, 3]
    """
    is_constant = (
        one_of(mode, "mode", ("constant", "reflect", "replicate", "circular")) == "constant"
    )
    data_format, shape = (data_format or "NCHW").upper(), shape_of(x)
    channels_last = is_channels_last_format(data_format)
    sides = _sides(pad, len(shape), is_constant, channels_last, pad_from_left_axis)
    if any(type(n) is int and n < 0 for pair in sides for n in pair):
        cuts = [
            (maximum(-before, 0), size - maximum(-after, 0))
            for size, (before, after) in zip(shape, sides, strict=True)
        ]
        if any(start > stop for start, stop in cuts):
            raise op_error(ValueError, f"pad {pad} cuts more than {x.shape} has")
        x = x[tuple(slice(*cut) for cut in cuts)]
        sides = [(maximum(before, 0), maximum(after, 0)) for before, after in sides]
    if is_constant:
        return _framed(x, sides, value)
    spatial = sides[1:-1] if channels_last else sides[2:]
    return in_own_format(_with_pixels(channels_first(x, data_format), spatial, mode), data_format)


def for_each_side(padding: Ints, sides: int) -> list[int]:
    """From a number for each, or one for all."""
    amounts = integers(padding, "padding")
    if len(amounts) not in (1, sides):
        raise op_error(ValueError, f"padding must be 1 or {sides} integers, got {padding}")
    return list(amounts) * (sides // len(amounts))


def zeropad2d(
    x: Tensor, padding: Ints, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Surround images with zeros, by `[left, right, top, bottom]` or by one number on each side."""
    return pad(x, for_each_side(padding, 4), data_format=data_format, pad_from_left_axis=False)
