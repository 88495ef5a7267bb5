"""Moving elements about."""

import math
from collections.abc import Sequence
from typing import Any

from imperative.core.arguments import Ints, integer, integers, one_of
from imperative.core.dtypes import DTypeLike, is_floating
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of, size_of
from imperative.fluid.layers.elementwise import activated
from imperative.fluid.mode import operator
from imperative.ir.static_builder import Variable
from imperative.nn import functional as F
from imperative.ops import (
    creation,
    gathering,
    indexing,
    joining,
    manipulation,
    rearranging,
    scattering,
    slicing,
)

__all__ = [
    "cast",
    "concat",
    "crop",
    "crop_tensor",
    "expand",
    "expand_as",
    "flatten",
    "gather",
    "gather_nd",
    "multiplex",
    "one_hot",
    "pad",
    "pad2d",
    "pad_constant_like",
    "rank",
    "reshape",
    "reverse",
    "scatter",
    "scatter_nd",
    "scatter_nd_add",
    "sequence_mask",
    "shape",
    "shard_index",
    "size",
    "slice",
    "split",
    "squeeze",
    "stack",
    "strided_slice",
    "transpose",
    "unsqueeze",
    "unstack",
    "where",
]

cast, slice = operator(manipulation.cast), operator(rearranging.slice)
unstack = operator(rearranging.unstack)
reverse = operator(rearranging.flip)
multiplex, shard_index = operator(gathering.multiplex), operator(gathering.shard_index)
scatter_nd, crop_tensor = operator(scattering.scatter_nd), operator(slicing.crop)


@operator
def strided_slice(input: Tensor, axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> Tensor:
    """The slice `starts[i]:ends[i]:strides[i]` along each axis `axes[i]`, as in Python."""
    return rearranging.strided_slice(input, axes, starts, ends, strides)


@operator
def shape(input: Tensor) -> Tensor:
    """The sizes of `input` as an int32 vector. In a program, they are those of each run."""
    sizes = creation.shape(input).astype("int32")
    sizes._sizes = shape_of(input)  # noqa: SLF001
    return sizes


@operator
def rank(input: Tensor) -> Tensor:
    """The number of axes, as an int32 tensor `[1]`."""
    return creation.full([1], input.ndim, "int32")


@operator
def size(input: Tensor) -> Tensor:
    """The number of elements, as an int64 tensor `[1]`."""
    return creation.full([1], size_of(input), "int64")


@operator
def reshape(
    x: Tensor,
    shape: Ints,
    actual_shape: Ints | None = None,
    act: str | None = None,
    inplace: bool = False,
) -> Tensor:
    """The elements of `x` in a new `shape`, and then `act`.

    One size may be -1, which is inferred, and a 0 copies the size of `x` on that axis.
    `actual_shape`, if given, takes the place of `shape`. `inplace` has no effect.

    >>> from imperative import fluid
    >>> fluid.layers.reshape(paddle.ones([2, 3, 4]), [0, -1]).shape
    [2, 12]
    """
    return activated(manipulation.reshape(x, shape if actual_shape is None else actual_shape), act)


@operator
def flatten(x: Tensor, axis: int = 1) -> Tensor:
    """Reshape to a matrix: the axes before `axis` make the rows, and the others the columns.

    Unlike today's `flatten`, it always gives two axes. With `axis=0` there is one row.
    """
    sizes = shape_of(x)
    axis = one_of(axis, "axis", range(len(sizes) + 1))
    return manipulation.with_shape(x, (math.prod(sizes[:axis]), math.prod(sizes[axis:])))


@operator
def transpose(x: Tensor, perm: Ints) -> Tensor:
    """Permute the axes, so that axis `i` of the result is axis `perm[i]` of `x`."""
    return manipulation.transpose(x, perm)


@operator
def squeeze(input: Tensor, axes: Ints) -> Tensor:
    """Remove those of `axes` that have size 1. An empty list removes every axis of size 1."""
    return manipulation.squeeze(input, integers(axes, "axes") or None)


@operator
def unsqueeze(input: Tensor, axes: Ints) -> Tensor:
    """Insert an axis of size 1 at each position in `axes`, one after another."""
    return manipulation.unsqueeze(input, axes)


@operator
def concat(input: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join a list of tensors along an existing `axis`. Their other sizes must agree.

    >>> from imperative import fluid
    >>> left, right = to_tensor([[1.0], [2.0]]), to_tensor([[3.0], [4.0]])
    >>> fluid.layers.concat([left, right], axis=1).tolist()
    [[1.0, 3.0], [2.0, 4.0]]
    """
    return joining.concat([input] if isinstance(input, Tensor) else input, axis)


@operator
def stack(x: Tensor | Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join a list of tensors of one shape along a new axis at `axis`."""
    return joining.stack([x] if isinstance(x, Tensor) else x, axis)


@operator
def split(input: Tensor, num_or_sections: Ints, dim: int = -1) -> list[Tensor]:
    """Split along `dim` into so many equal parts, or into parts of the listed sizes.

    One listed size may be -1, for the rest. The default is the last axis, whereas today's `split`
    takes the first.
    """
    return joining.split(input, num_or_sections, dim)


@operator
def expand(x: Tensor, expand_times: Ints) -> Tensor:
    """Repeat `x` `expand_times[i]` times along each axis `i`. This is today's `tile`."""
    return rearranging.tile(x, expand_times)


@operator
def expand_as(x: Tensor, target_tensor: Tensor) -> Tensor:
    """Repeat `x` to the shape of `target_tensor`, whose sizes must be multiples of those of `x`."""
    sizes = zip(shape_of(x), shape_of(target_tensor), strict=True)
    return rearranging.tile(x, [new // old for old, new in sizes]).reshape(shape_of(target_tensor))


@operator
def gather(input: Tensor, index: Tensor, overwrite: bool = True) -> Tensor:
    """The rows of `input` at the positions in the vector `index`.

    `overwrite` has no effect: the gradients of a row that is taken twice always add up.
    """
    return indexing.gather(input, index)


@operator
def gather_nd(input: Tensor, index: Tensor) -> Tensor:
    """The elements or slices of `input` at the coordinates along the last axis of `index`.

    An index `[..., k]` gives a result of shape `index.shape[:-1] + input.shape[k:]`.
    """
    return gathering.gather_nd(input, index)


@operator
def scatter(
    input: Tensor, index: Tensor, updates: Tensor, name: str | None = None, overwrite: bool = True
) -> Tensor:
    """A copy of `input` in which row `index[i]` is replaced by `updates[i]`.

    If a row is named twice, its last update counts. With `overwrite=False`, it becomes the sum of
    its updates, without its old value.
    """
    return gathering.scatter(input, index, updates, overwrite)


@operator
def scatter_nd_add(ref: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """A copy of `ref` with `updates` added at the coordinates along the last axis of `index`.

    `updates` has the shape that `gather_nd(ref, index)` would give. Updates of one place add up.
    """
    return gathering.scatter_nd_add(ref, index, updates)


@operator
def crop(x: Tensor, shape: Ints, offsets: Ints | None = None) -> Tensor:
    """The block of `shape` that starts at `offsets`, by default at 0 on every axis.

    Unlike in `crop_tensor`, a tensor as `shape` gives its own shape, not its values.
    """
    return slicing.crop(x, shape_of(shape) if isinstance(shape, Tensor) else shape, offsets)


@operator
def where(condition: Tensor) -> Any:
    """The positions of the true elements, as int64 `[count, ndim]`. This is today's `nonzero`."""
    return indexing.nonzero(condition)


@operator
def pad(x: Tensor, paddings: Sequence[int], pad_value: float = 0.0) -> Tensor:
    """Pad every axis with `pad_value`.

    `paddings` lists the amounts before and after axis 0, then those of axis 1, and so on.
    """
    if len(paddings) != 2 * len(shape_of(x)):
        raise op_error(ValueError, f"paddings {paddings} needs two numbers for each of {x.shape}")
    return F.pad(x, paddings, value=pad_value)


@operator
def pad2d(
    input: Tensor,
    paddings: Ints = (0, 0, 0, 0),
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
) -> Tensor:
    """Pad the height and width of images by `paddings`, which is `[top, bottom, left, right]`.

    `mode` is `"constant"` for `pad_value`, `"reflect"` or `"edge"`. Today's `nn.functional.pad`
    lists the left and right first.
    """
    sides = integers(paddings, "paddings")
    mode = one_of(mode, "mode", ("constant", "reflect", "edge")).replace("edge", "replicate")
    return F.pad(input, sides[2:] + sides[:2], mode, pad_value, data_format)


@operator
def pad_constant_like(x: Tensor, y: Tensor, pad_value: float = 0.0) -> Tensor:
    """`y`, padded with `pad_value` at the end of each axis to the shape of `x`."""
    sizes = zip(shape_of(x), shape_of(y), strict=True)
    return pad(y, [side for new, old in sizes for side in (0, new - old)], pad_value)


def as_ids(ids: Tensor) -> Tensor:
    """Paddle did not check feeds, so programs declare as floats what they feed as integers."""
    return ids.astype("int64") if isinstance(ids, Variable) and is_floating(dtype_of(ids)) else ids


def without_last_axis(ids: Tensor) -> Tensor:
    """The older functions take ids as a column."""
    if shape_of(ids)[-1:] != (1,):
        raise op_error(
            ValueError,
            f"the ids must end in an axis of 1, got {ids.shape}; fluid.one_hot and fluid.embedding "
            "take any",
        )
    return ids.squeeze(-1)


@operator
def appended_one_hot(input: Tensor, depth: int, allow_out_of_range: bool = False) -> Tensor:
    """One-hot vectors for class ids: `[...]` gives float32 `[..., depth]`.

    An id outside the range from 0 to `depth - 1` is an error, or gives zeros with
    `allow_out_of_range`.
    """
    if not allow_out_of_range:
        return F.one_hot(as_ids(input), depth)
    classes = gathering.coordinates(input, integer(depth, "depth", 1), 0, 1)
    return (input.unsqueeze(-1) == classes).astype("float32")


@operator
def one_hot(input: Tensor, depth: int, allow_out_of_range: bool = False) -> Tensor:
    """One-hot vectors for a column of class ids: `[..., 1]` gives float32 `[..., depth]`.

    The arguments are those of `fluid.one_hot`, which takes ids of any shape and adds an axis.
    """
    return appended_one_hot(without_last_axis(input), depth, allow_out_of_range)


@operator
def sequence_mask(x: Tensor, maxlen: Any = None, dtype: DTypeLike = "int64") -> Tensor:
    """A mask `[..., maxlen]` that is 1 at the positions below each length in `x`, and otherwise 0.

    By default `maxlen` is the greatest length.
    """
    return F.sequence_mask(x, maxlen, dtype)
