"""Blocks and sliding windows of a tensor. Windows may overlap, so they are copies."""

from imperative.core.arguments import Ints, axis_of, integer, integers
from imperative.core.devices import kernels_of
from imperative.core.errors import op_error
from imperative.core.symbolic_sizes import presumed
from imperative.core.tensor import Tensor, dtype_of, shape_of, size_of
from imperative.ops import indexing
from imperative.ops.creation import full, on_device_of
from imperative.ops.gathering import coordinates
from imperative.ops.manipulation import moveaxis

__all__ = ["as_strided", "crop", "narrow", "unfold"]


def _axis_and_size(x: Tensor, axis: int) -> tuple[int, int]:
    if not (shape := shape_of(x)):
        raise op_error(ValueError, "a 0-D tensor has no axis to cut along; give it one first")
    axis = axis_of(axis, len(shape))
    return axis, shape[axis]


def narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    """A view of `length` entries along `dim`. A negative `start` counts from the end."""
    axis, size = _axis_and_size(input, dim)
    first, count = integer(start, "start"), integer(length, "length", minimum=0)
    first = first + size if first < 0 else first
    if first < 0 or not presumed(size - first - count, ">=", 0):
        raise op_error(
            IndexError, f"{count} entries from {start} do not fit axis {axis} of {input.shape}"
        )
    return indexing.narrow(input, axis, first, first + count)


def crop(
    x: Tensor, shape: Ints | None = None, offsets: Ints | None = None, name: str | None = None
) -> Tensor:
    """A copy of the block of `shape` that starts at `offsets`. A size of -1 runs to the end."""
    whole = shape_of(x)
    sizes = (-1,) * len(whole) if shape is None else integers(shape, "shape", minimum=-1)
    starts = (0,) * len(whole) if offsets is None else integers(offsets, "offsets", minimum=0)
    if not len(sizes) == len(starts) == len(whole):
        raise op_error(
            ValueError,
            f"shape {list(sizes)} and offsets {list(starts)} need an entry for each axis of "
            f"{x.shape}",
        )
    for axis, (size, start) in enumerate(zip(sizes, starts, strict=True)):
        x = narrow(x, axis, start, whole[axis] - start if size == -1 else size)
    return x.clone()


def unfold(x: Tensor, axis: int, size: int, step: int, name: str | None = None) -> Tensor:
    """A copy of the windows of `size` entries that start every `step` along `axis`.

    That axis then counts the windows, and a new last one runs through each.

    >>> paddle.unfold(paddle.arange(5), 0, 3, 2).tolist()
    [[0, 1, 2], [2, 3, 4]]
    """
    axis, length = _axis_and_size(x, axis)
    size, step = integer(size, "size", minimum=0), integer(step, "step", minimum=1)
    if size > length:
        raise op_error(ValueError, f"a window of {size} does not fit axis {axis} of {x.shape}")
    starts = coordinates(x, (length - size) // step + 1, 0, 2) * step
    windows = x[(*[slice(None)] * axis, starts + coordinates(x, size, 1, 2))]
    return moveaxis(windows, axis + 1, -1)


def as_strided(
    x: Tensor, shape: Ints, stride: Ints, offset: int = 0, name: str | None = None
) -> Tensor:
    """A copy with the given `shape`, read from the elements of `x` in steps of `stride`.

    Its element `[i, j, ...]` is element `i * stride[0] + j * stride[1] + ...` of the flattened `x`,
    counted from a start that is `offset` *bytes* in.

    >>> paddle.as_strided(paddle.arange(4), [3, 2], [1, 1]).tolist()
    [[0, 1], [1, 2], [2, 3]]
    """
    sizes, steps = integers(shape, "shape", minimum=0), integers(stride, "stride", minimum=0)
    first, rest = divmod(integer(offset, "offset", minimum=0), dtype_of(x).itemsize)
    if len(sizes) != len(steps):
        raise op_error(ValueError, f"shape {shape} and stride {stride} must be equally long")
    if rest:
        raise op_error(
            ValueError, f"offset is in bytes, so {offset} must be a multiple of those of {x.dtype}"
        )
    if x._logical is not None and not kernels_of(x._data).can_view(x._logical, (x._data.size,)):
        raise op_error(ValueError, "x is a view that is not in row-major order; give a clone()")
    last = first + sum((size - 1) * step for size, step in zip(sizes, steps, strict=True))
    if 0 not in sizes and last >= size_of(x):
        raise op_error(IndexError, f"the strides reach element {last}, but x has {x.size}")
    with on_device_of(x):
        positions = full([1] * (len(sizes) + 1), first, "int64")
    for axis, (size, step) in enumerate(zip(sizes, steps, strict=True), 1):
        positions = positions + coordinates(x, size, axis, len(sizes) + 1) * step
    return x.flatten()[positions].squeeze(0)
