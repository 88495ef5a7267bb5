"""Reading and writing by index tensors and masks. Each function gives a new tensor."""

import numpy as np

from imperative.core.arguments import axis_of, one_of
from imperative.core.dispatch import apply
from imperative.core.dtypes import iinfo
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec, broadcast_shape
from imperative.core.schema import Size
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.views import write
from imperative.ops.arithmetic import Operand
from imperative.ops.creation import arange, in_dtype_of, on_device_of, zeros
from imperative.ops.indexing import Put, ScatterAdd, Take, where
from imperative.ops.manipulation import broadcast, with_shape

__all__ = [
    "gather_nd", "index_sample", "masked_fill", "masked_select", "put_along_axis", "scatter",
    "scatter_nd_add", "take_along_axis",
]  # fmt: skip


class WithinRange(Op):
    """x itself, or an IndexError that calls its elements `noun`, unless 0 <= x < size."""

    shares = 0

    def infer(x: Spec, *, size: Size, noun: str) -> Spec:
        if x.dtype.kind not in "iu":
            raise op_error(TypeError, f"each {noun} must be an integer, got {x}; use astype")
        return x


def within_range(x: Tensor, size: int, noun: str) -> Tensor:
    checked = apply(WithinRange, x, size=size, noun=noun)
    checked._storage = x._storage  # so that a later write to x is noticed
    return checked


def coordinates(x: Tensor, size: int, axis: int, rank: int) -> Tensor:
    """0 to size - 1 along one of `rank` axes, on the device of `x`."""
    with on_device_of(x):
        return with_shape(arange(size), tuple(size if i == axis else 1 for i in range(rank)))


def _along_axis(arr: Tensor, indices: Tensor, axis: int, broadcasts: bool) -> list[Tensor]:
    """An index for every axis."""
    shape, own = shape_of(arr), shape_of(indices)
    axis = axis_of(axis, len(shape))
    if not shape or len(own) != len(shape):
        raise op_error(
            ValueError, f"indices {indices.shape} need as many axes as {arr.shape}, at least one"
        )
    if broadcasts:
        broadcast_shape((*shape[:axis], 1, *shape[axis + 1 :]), own)
    elif any(i != axis and own[i] > shape[i] for i in range(len(shape))):
        raise op_error(ValueError, f"indices {indices.shape} must be no larger than {arr.shape}")
    sizes = enumerate(shape if broadcasts else own)
    return [indices if i == axis else coordinates(arr, size, i, len(shape)) for i, size in sizes]


def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """Each element is the one that `indices` names along `axis`. The other axes broadcast."""
    return apply(Take, arr, *_along_axis(arr, indices, axis, broadcast))


def _added(x: Tensor, values: Tensor, indices: list[Tensor]) -> Tensor:
    return x + apply(ScatterAdd, values, *indices, shape=shape_of(x))


def _replaced(x: Tensor, values: Tensor, indices: list[Tensor]) -> Tensor:
    write(Put, out := x.clone(), values, *indices)
    return out


def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Operand,
    axis: int,
    reduce: str = "assign",
    *,
    broadcast: bool = True,
) -> Tensor:
    """A copy with `values` written, or with `reduce="add"` added, where `take_along_axis` reads."""
    combine = _added if one_of(reduce, "reduce", ("assign", "add")) == "add" else _replaced
    return combine(arr, in_dtype_of(arr, values), _along_axis(arr, indices, axis, broadcast))


def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """out[i, j] = x[i, index[i, j]]."""
    return take_along_axis(x, index, 1)


def _columns(x: Tensor, index: Tensor) -> list[Tensor]:
    depth = shape_of(index)[-1:]
    if not depth or not 0 < depth[0] <= len(shape_of(x)):
        raise op_error(
            ValueError,
            f"index must end in 1 to {x.ndim} coordinates for {x.shape}, got {index.shape}",
        )
    return [index[..., i] for i in range(depth[0])]


def gather_nd(x: Tensor, index: Tensor, name: str | None = None) -> Tensor:
    """The parts of `x` whose leading coordinates lie along the last axis of `index`."""
    return apply(Take, x, *_columns(x, index))


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, name: str | None = None) -> Tensor:
    """A copy with `updates` added where `gather_nd` reads."""
    return _added(x, updates, _columns(x, index))


def scatter(
    x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True, name: str | None = None
) -> Tensor:
    """A copy with rows replaced by their last update, or without `overwrite` by the sum."""
    if not shape_of(x) or shape_of(index)[1:] not in ((), (1,)):
        raise op_error(
            ValueError, f"needs rows and a vector of indices, got {x.shape}, {index.shape}"
        )
    rows = [index.flatten()]
    if overwrite:
        return _replaced(x, updates, rows)
    with on_device_of(x):
        return _added(_replaced(x, zeros([], dtype_of(x)), rows), updates, rows)


def masked_fill(x: Tensor, mask: Tensor, value: Operand, name: str | None = None) -> Tensor:
    """`value` where the mask is true, in the dtype of `x`. For integers, -inf is the least."""
    if dtype_of(x).kind in "iu" and isinstance(value, float | np.floating) and abs(value) >= 1e9:
        limits = iinfo(dtype_of(x))  # -1e9 and the like stand for an infinity too
        value = min(max(float(value), limits.min), limits.max)
    return where(mask.astype(bool), in_dtype_of(x, value), x)


def masked_select(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """A vector of the elements where the mask is true. The two broadcast."""
    if dtype_of(mask).kind != "b":
        raise op_error(TypeError, f"the mask must be bool, got {dtype_of(mask)}; use astype")
    shape = broadcast_shape(shape_of(x), shape_of(mask))
    return broadcast(x, shape)[broadcast(mask, shape)]
