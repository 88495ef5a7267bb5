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
    return rearranging.strided_slice(input, axes, starts, ends, strides)


@operator
def shape(input: Tensor) -> Tensor:
    """As int32."""
    sizes = creation.shape(input).astype("int32")
    sizes._sizes = shape_of(input)  # noqa: SLF001
    return sizes


@operator
def rank(input: Tensor) -> Tensor:
    return creation.full([1], input.ndim, "int32")


@operator
def size(input: Tensor) -> Tensor:
    """The number of elements."""
    return creation.full([1], size_of(input), "int64")


@operator
def reshape(
    x: Tensor,
    shape: Ints,
    actual_shape: Ints | None = None,
    act: str | None = None,
    inplace: bool = False,
) -> Tensor:
    """`actual_shape` takes the place of `shape`. `inplace` is only a hint."""
    return activated(manipulation.reshape(x, shape if actual_shape is None else actual_shape), act)


@operator
def flatten(x: Tensor, axis: int = 1) -> Tensor:
    """To a matrix, with the axes before `axis` as rows."""
    sizes = shape_of(x)
    axis = one_of(axis, "axis", range(len(sizes) + 1))
    return manipulation.with_shape(x, (math.prod(sizes[:axis]), math.prod(sizes[axis:])))


@operator
def transpose(x: Tensor, perm: Ints) -> Tensor:
    return manipulation.transpose(x, perm)


@operator
def squeeze(input: Tensor, axes: Ints) -> Tensor:
    return manipulation.squeeze(input, integers(axes, "axes") or None)


@operator
def unsqueeze(input: Tensor, axes: Ints) -> Tensor:
    return manipulation.unsqueeze(input, axes)


@operator
def concat(input: Sequence[Tensor], axis: int = 0) -> Tensor:
    return joining.concat([input] if isinstance(input, Tensor) else input, axis)


@operator
def stack(x: Tensor | Sequence[Tensor], axis: int = 0) -> Tensor:
    return joining.stack([x] if isinstance(x, Tensor) else x, axis)


@operator
def split(input: Tensor, num_or_sections: Ints, dim: int = -1) -> list[Tensor]:
    return joining.split(input, num_or_sections, dim)


@operator
def expand(x: Tensor, expand_times: Ints) -> Tensor:
    """Today's `tile`."""
    return rearranging.tile(x, expand_times)


@operator
def expand_as(x: Tensor, target_tensor: Tensor) -> Tensor:
    """Tiled to the other's shape."""
    sizes = zip(shape_of(x), shape_of(target_tensor), strict=True)
    return rearranging.tile(x, [new // old for old, new in sizes]).reshape(shape_of(target_tensor))


@operator
def gather(input: Tensor, index: Tensor, overwrite: bool = True) -> Tensor:
    """The gradients of a row that is taken twice always add up."""
    return indexing.gather(input, index)


@operator
def gather_nd(input: Tensor, index: Tensor) -> Tensor:
    return gathering.gather_nd(input, index)


@operator
def scatter(
    input: Tensor, index: Tensor, updates: Tensor, name: str | None = None, overwrite: bool = True
) -> Tensor:
    return gathering.scatter(input, index, updates, overwrite)


@operator
def scatter_nd_add(ref: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return gathering.scatter_nd_add(ref, index, updates)


@operator
def crop(x: Tensor, shape: Ints, offsets: Ints | None = None) -> Tensor:
    """Unlike in `crop_tensor`, a tensor as `shape` gives its own shape, not its values."""
    return slicing.crop(x, shape_of(shape) if isinstance(shape, Tensor) else shape, offsets)


@operator
def where(condition: Tensor) -> Any:
    """Today's `nonzero`."""
    return indexing.nonzero(condition)


@operator
def pad(x: Tensor, paddings: Sequence[int], pad_value: float = 0.0) -> Tensor:
    """`paddings` has a before and an after for each axis."""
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
    """`paddings` is top, bottom, left, right. `mode` is "constant", "reflect" or "edge"."""
    sides = integers(paddings, "paddings")
    mode = one_of(mode, "mode", ("constant", "reflect", "edge")).replace("edge", "replicate")
    return F.pad(input, sides[2:] + sides[:2], mode, pad_value, data_format)


@operator
def pad_constant_like(x: Tensor, y: Tensor, pad_value: float = 0.0) -> Tensor:
    """`y`, padded at the ends of its axes to the shape of `x`."""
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
    """With a new last axis. With `allow_out_of_range`, a bad id gives zeros."""
    if not allow_out_of_range:
        return F.one_hot(as_ids(input), depth)
    classes = gathering.coordinates(input, integer(depth, "depth", 1), 0, 1)
    return (input.unsqueeze(-1) == classes).astype("float32")


@operator
def one_hot(input: Tensor, depth: int, allow_out_of_range: bool = False) -> Tensor:
    """In the place of the last axis, which must be 1."""
    return appended_one_hot(without_last_axis(input), depth, allow_out_of_range)


@operator
def sequence_mask(x: Tensor, maxlen: Any = None, dtype: DTypeLike = "int64") -> Tensor:
    """1 at the positions below each length, up to `maxlen` or else the longest."""
    return F.sequence_mask(x, maxlen, dtype)
