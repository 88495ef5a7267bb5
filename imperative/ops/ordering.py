"""Sorting, and running sums."""

from typing import Any

import numpy as np

from imperative.core import dtypes
from imperative.core.arguments import axis_of, integer, takes_dim
from imperative.core.dispatch import apply
from imperative.core.dtypes import DTypeLike, is_floating
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec
from imperative.core.schema import Axis
from imperative.core.signatures import name_was_in_place_of
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.creation import tensor_on_device_of, zeros_like
from imperative.ops.gathering import take_along_axis
from imperative.ops.indexing import narrow
from imperative.ops.rearranging import flip

__all__ = ["argsort", "cumsum", "median", "sort", "topk", "unique"]


class Argsort(Op):
    on_host = True

    def infer(x: Spec, *, axis: Axis, descending: bool) -> Spec:
        return Spec(x.shape, dtypes.INT64)


class Cumsum(Op):
    on_host = True

    def infer(x: Spec, *, axis: Axis) -> Spec:
        return x

    def grad_x(dout: Tensor, axis: int) -> Tensor:
        return flip(cumsum(flip(dout, axis), axis), axis)


@takes_dim
def argsort(
    x: Tensor,
    axis: int = -1,
    descending: bool = False,
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """The positions in sorted order. Equal values always keep theirs, and NaN is the largest."""
    axis = axis_of(axis, len(shape_of(x)))
    if not x.ndim:
        return zeros_like(x, "int64")
    return apply(Argsort, x, axis=axis, descending=bool(descending))


@takes_dim
def sort(
    x: Tensor,
    axis: int = -1,
    descending: bool = False,
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    order = argsort(x, axis, descending)
    return take_along_axis(x, order, axis) if x.ndim else x.clone()


@takes_dim
def topk(
    x: Tensor,
    k: int,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest along an axis, by default the last, and their positions."""
    shape, count = shape_of(x), integer(k, "k", minimum=0)
    along = axis_of(-1 if axis is None else axis, len(shape))
    if count > (shape[along] if shape else 1):
        raise op_error(ValueError, f"k={count} is more than axis {along} of {x.shape} holds")
    order = argsort(x, along, largest)
    if not shape:
        return x.clone(), order
    positions = narrow(order, along, 0, count).clone()
    return take_along_axis(x, positions, along), positions


@takes_dim
def cumsum(
    x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Running sums, of the flattened tensor if `axis` is None. Integers add up as int64."""
    if dtype is not None or not is_floating(dtype_of(x)):
        x = x.astype(dtypes.resolve(dtype, dtypes.INT64))
    if axis is None:
        return apply(Cumsum, x.flatten(), axis=0)
    along = axis_of(axis, x.ndim)
    return apply(Cumsum, x, axis=along) if x.ndim else x.clone()


@takes_dim
def median(
    x: Tensor, axis: int | None = None, keepdim: bool = False, *, name: str | None = None
) -> Tensor:
    """Of an even number of values, the mean of the middle two."""
    wide = x if is_floating(dtype_of(x)) else x.astype(dtypes.INT64)
    values, along = wide.flatten() if axis is None else wide, axis or 0
    count = shape_of(values)[axis_of(along, values.ndim)]
    middle = values.sort(along).slice([along], [(count - 1) // 2], [count // 2 + 1])
    out = middle.mean(along, keepdim)
    if is_floating(dtype_of(x)):
        out = out.isinf().where((middle / 2).mean(along, keepdim) * 2, out)  # the sum may overflow
        out = values.isnan().any(along, keepdim).where(np.nan, out)
    return out.reshape([1] * x.ndim) if axis is None and keepdim else out


@name_was_in_place_of("sorted")
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
    name: str | None = None,
) -> Any:
    """The distinct values or slices, always in order. It reads the tensor, and has no gradient."""
    along = None if axis is None else axis_of(axis, len(shape_of(x)))
    values, *found = np.unique(x.numpy(), True, True, True, along)
    wanted = zip(found, (return_index, return_inverse, return_counts), strict=True)
    others = [
        tensor_on_device_of(x, each.ravel(), dtype) for each, is_wanted in wanted if is_wanted
    ]
    distinct = tensor_on_device_of(x, values, dtype_of(x))
    return (distinct, *others) if others else distinct
