"""Sorting, and running sums."""

from typing import Any

import numpy as np

from imperative.core import dtypes
from imperative.core.arguments import axis_of, integer, one_of
from imperative.core.dispatch import apply
from imperative.core.dtypes import DTypeLike, is_floating
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec
from imperative.core.schema import Axis, Size
from imperative.core.signatures import name_was_in_place_of
from imperative.core.symbolic_sizes import is_same, maximum, presumed
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.creation import tensor_on_device_of, zeros_like
from imperative.ops.gathering import take_along_axis
from imperative.ops.manipulation import with_shape
from imperative.ops.reduction import index_dtype, reduced_shape, without_axes
from kernels_cpu import kernels

__all__ = [
    "argsort", "cumsum", "kthvalue", "median", "msort", "sort", "topk", "unique",
    "unique_consecutive",
]  # fmt: skip


class Argsort(Op):
    """The positions of the values that come from `start` to `stop` in sorted order."""

    def infer(
        x: Spec, *, axis: Axis, descending: bool, start: Size = 0, stop: Size | None = None
    ) -> Spec:
        if not x.ndim:
            raise op_error(ValueError, f"needs an axis to sort along, got {x}")
        end = x.shape[axis] if stop is None else stop
        if not start <= end <= x.shape[axis]:
            raise op_error(ValueError, f"axis {axis} of {x} has no ranks from {start} to {end}")
        count = end if is_same(start, 0) else end - start
        return Spec((*x.shape[:axis], count, *x.shape[axis + 1 :]), dtypes.INT64)


class Cumsum(Op):
    def infer(x: Spec, *, axis: Axis, reverse: bool = False) -> Spec:
        return x

    def grad_x(dout: Tensor, axis: int, **attributes: Any) -> Tensor:
        reverse = attributes.get("reverse")  # which an older pickled program lacks
        return apply(Cumsum, dout, axis=axis, reverse=not reverse)


def _ranked(x: Tensor, axis: int, descending: bool, start: int, stop: int) -> tuple[Tensor, Tensor]:
    """Part of the sorted order, which is faster to find than all of it: values and positions."""
    if not x.ndim:
        return x.clone(), zeros_like(x, "int64")
    positions = apply(Argsort, x, axis=axis, descending=descending, start=start, stop=stop)
    return take_along_axis(x, positions, axis), positions


def argsort(
    x: Tensor,
    axis: int = -1,
    descending: bool = False,
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """The int64 positions that would sort `x` along `axis`, in the shape of `x`.

    The sort is always stable: equal values keep their order. NaN counts as the largest value.

    >>> paddle.argsort(to_tensor([30, 10, 20])).tolist()
    [1, 2, 0]
    """
    axis = axis_of(axis, len(shape_of(x)))
    if not x.ndim:
        return zeros_like(x, "int64")
    return apply(Argsort, x, axis=axis, descending=bool(descending))


def sort(
    x: Tensor,
    axis: int = -1,
    descending: bool = False,
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """The values of `x`, sorted along `axis`. `argsort` gives their positions.

    NaN counts as the largest value.
    """
    order = argsort(x, axis, descending)
    return take_along_axis(x, order, axis) if x.ndim else x.clone()


def msort(input: Tensor) -> Tensor:
    """Sort along the first axis."""
    return sort(input, 0)


def _axis_holding(x: Tensor, axis: int | None, k: int, least: int) -> tuple[int, int]:
    """The axis, by default the last, and a `k` that it is long enough for."""
    shape, count = shape_of(x), integer(k, "k", minimum=least)
    along = axis_of(-1 if axis is None else axis, len(shape))
    if not presumed(count, "<=", shape[along] if shape else 1):
        raise op_error(ValueError, f"k={count} is more than axis {along} of {x.shape} holds")
    return along, count


def topk(
    x: Tensor,
    k: int,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The `k` largest values along `axis`, by default the last, and their int64 positions.

    With `largest=False`, they are the smallest. They always come in order, the most extreme first.

    >>> values, positions = paddle.topk(to_tensor([3.0, 9.0, 5.0]), 2)
    >>> values.tolist(), positions.tolist()
    ([9.0, 5.0], [1, 2])
    """
    along, count = _axis_holding(x, axis, k, least=0)
    return _ranked(x, along, bool(largest), 0, count)


def kthvalue(
    x: Tensor, k: int, axis: int | None = None, keepdim: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The value of rank `k` along `axis`, by default the last, and its position.

    `k=1` gives the smallest.

    >>> kthvalue(to_tensor([5.0, 3.0, 4.0]), 2)[0].item()
    4.0
    """
    along, rank = _axis_holding(x, axis, k, least=1)
    found = _ranked(x, along, False, rank - 1, rank)
    values, positions = (without_axes(each, (along,)[: x.ndim], keepdim) for each in found)
    return values, positions


def cumsum(
    x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Running sums along `axis`, or by default of the flattened tensor.

    If `dtype` is given, `x` is converted to it first. Otherwise integers add up as int64.

    >>> paddle.cumsum(to_tensor([1, 2, 3])).tolist()
    [1, 3, 6]
    """
    if dtype is not None or not dtypes.is_inexact(dtype_of(x)):
        x = x.astype(dtypes.resolve(dtype, dtypes.INT64))
    if axis is None:
        return apply(Cumsum, x.flatten(), axis=0)
    along = axis_of(axis, x.ndim)
    return apply(Cumsum, x, axis=along) if x.ndim else x.clone()


def _lower_median(x: Tensor, axis: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    along = axis_of(axis, x.ndim)
    if not x.ndim:
        return _ranked(x, along, False, 0, 1)
    middle = maximum(shape_of(x)[along] - 1, 0) // 2
    positions = apply(Argsort, x, axis=along, descending=False, start=middle, stop=middle + 1)
    if is_floating(dtype_of(x)):
        has_nan = x.isnan().any(along, keepdim=True)
        positions = has_nan.where(x.argmax(along, keepdim=True), positions)
    shape = reduced_shape(shape_of(x), (along,), keepdim)
    return with_shape(take_along_axis(x, positions, along), shape), with_shape(positions, shape)


def median(
    x: Tensor,
    axis: int | None = None,
    keepdim: bool = False,
    mode: str = "avg",
    name: str | None = None,
) -> Any:
    """The middle value along `axis`, or of all elements. Any NaN makes it NaN.

    Of an even number of values, it is the mean of the middle two. With `mode="min"` it is the lower
    of them, and if `axis` is given, their positions are returned too.

    >>> x = to_tensor([4.0, 1.0, 2.0, 3.0])
    >>> median(x).item(), median(x, mode="min").item()
    (2.5, 2.0)
    """
    if one_of(mode, "mode", ("avg", "min")) == "min":
        if axis is not None:
            return _lower_median(x, axis, keepdim)
        return _lower_median(x.flatten(), 0, False)[0].reshape([1] * x.ndim if keepdim else [])
    wide = x if is_floating(dtype_of(x)) else x.astype(dtypes.INT64)
    values = wide.flatten() if axis is None or not x.ndim else wide
    along = axis_of(axis or 0, values.ndim)
    count = shape_of(values)[along]
    below = maximum(count - 1, 0) // 2
    middle, _ = _ranked(values, along, False, below, count - below)
    out = middle.mean(along, keepdim)
    if is_floating(dtype_of(x)):
        out = out.isinf().where((middle / 2).mean(along, keepdim) * 2, out)  # the sum may overflow
        out = values.isnan().any(along, keepdim).where(np.nan, out)
    return out.reshape([1] * x.ndim) if keepdim and (axis is None or not x.ndim) else out


def _distinct(array: Any, has_index: bool, has_inverse: bool, axis: int | None) -> Any:
    """`numpy.unique`, always with counts, since without them it uses a slow hash table."""
    if axis is not None or not (has_index or has_inverse):
        return np.unique(array, has_index, has_inverse, True, axis)  # type: ignore[call-overload]
    order = kernels.argsort(array.ravel(), axis=0, descending=False)  # faster than NumPy's own
    values, starts, counts = np.unique(array.ravel()[order], True, False, True)
    inverse = np.empty_like(order)
    inverse[order] = np.repeat(np.arange(len(values)), counts)
    return values, *[order[starts]] * has_index, *[inverse] * has_inverse, counts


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
    """The distinct values of `x`, or its distinct slices along `axis`, always sorted.

    If any of the three flags is set, it returns a tuple: the values, and then the vectors asked
    for, in this order. It has no gradient, and in a trace it is a graph break.

    Args:
        return_index: Where each distinct value first occurs.
        return_inverse: For each element or slice of `x`, its position among the distinct ones.
        return_counts: How often each distinct value occurs.
        dtype: The dtype of those vectors.

    >>> values, counts = paddle.unique(to_tensor([7, 2, 7]), return_counts=True)
    >>> values.tolist(), counts.tolist()
    ([2, 7], [1, 2])
    """
    along = None if axis is None else axis_of(axis, len(shape_of(x)))
    values, *found = _distinct(x.numpy(), bool(return_index), bool(return_inverse), along)
    wanted = found if return_counts else found[:-1]
    others = [tensor_on_device_of(x, each.ravel(), dtype) for each in wanted]
    distinct = tensor_on_device_of(x, values, dtype_of(x))
    return (distinct, *others) if others else distinct


def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Any:
    """The first of each run of equal values, or of equal slices along `axis`.

    `return_inverse` adds the number of the run that each element is in, and `return_counts` the
    length of each run. It has no gradient, and in a trace it is a graph break.

    >>> [part.tolist() for part in unique_consecutive(to_tensor([1, 1, 2, 1]), return_counts=True)]
    [[1, 2, 1], [2, 1, 1]]
    """
    along = 0 if axis is None else axis_of(axis, len(shape_of(x)))
    array = x.numpy().ravel() if axis is None or not x.ndim else x.numpy()
    slices = np.moveaxis(array, along, 0)
    is_new = np.ones(len(slices), bool)
    is_new[1:] = (slices[1:] != slices[:-1]).any(tuple(range(1, slices.ndim)))
    starts = np.flatnonzero(is_new)
    found = [is_new.cumsum() - 1] if return_inverse else []
    found += [np.diff(starts, append=len(slices))] if return_counts else []
    others = [tensor_on_device_of(x, each, index_dtype(dtype)) for each in found]
    firsts = tensor_on_device_of(x, array.take(starts, along), dtype_of(x))
    return (firsts, *others) if others else firsts
