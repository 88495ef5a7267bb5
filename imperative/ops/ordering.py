"""Sorting, and running sums. On a GPU both go through the host."""

from __future__ import annotations

from typing import TYPE_CHECKING

from imperative.core import dtypes
from imperative.core.arguments import axis_of, integer, takes_dim
from imperative.core.dispatch import apply, dtype_of, shape_of
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import refusal
from imperative.core.op import Op, Spec
from imperative.ops.creation import zeros_like
from imperative.ops.gathering import take_along_axis
from imperative.ops.indexing import narrow
from imperative.ops.rearranging import flip

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor


class Argsort(Op):
    @staticmethod
    def infer(x: Spec, *, axis: int, descending: bool) -> Spec:
        return Spec(x.shape, dtypes.INT64)


class Cumsum(Op):
    @staticmethod
    def infer(x: Spec, *, axis: int) -> Spec:
        return x

    @staticmethod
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
        raise refusal(ValueError, f"k={count} is more than axis {along} of {x.shape} holds")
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
    if dtype is not None or dtype_of(x).kind != "f":
        x = x.astype(dtypes.resolve(dtype, dtypes.INT64))
    if axis is None:
        return apply(Cumsum, x.flatten(), axis=0)
    along = axis_of(axis, x.ndim)
    return apply(Cumsum, x, axis=along) if x.ndim else x.clone()
