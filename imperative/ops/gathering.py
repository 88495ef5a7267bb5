"""Reading and writing by index tensors and masks. Each function gives a new tensor."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from imperative.core.arguments import Function, also_spelled, axis_of, integer, one_of
from imperative.core.dispatch import apply
from imperative.core.dtypes import INT64, iinfo
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec, broadcast_shape
from imperative.core.schema import Size
from imperative.core.symbolic_sizes import is_unknown
from imperative.core.tensor import Tensor, dtype_of, shape_of, size_of
from imperative.core.views import ReplaceValues, write
from imperative.ops.arithmetic import Operand
from imperative.ops.creation import arange, in_dtype_of, on_device_of, ones_like, scalar_like
from imperative.ops.indexing import Nonzero, Put, ScatterAdd, Take, where
from imperative.ops.joining import concat, stack
from imperative.ops.manipulation import broadcast, with_shape

__all__ = [
    "argwhere", "gather_nd", "index_sample", "masked_fill", "masked_select", "multiplex",
    "put_along_axis", "scatter", "scatter_nd_add", "shard_index", "take", "take_along_axis",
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
    """Pick elements along `axis`: for a matrix and axis 1, `out[i, j] = arr[i, indices[i, j]]`.

    `indices` has as many axes as `arr`, as the result of `argsort` or `topk` does. The other axes
    broadcast. With `broadcast=False`, the result has the shape of `indices`, which on those axes
    may be smaller than `arr`.

    >>> paddle.take_along_axis(to_tensor([[1, 2], [3, 4]]), to_tensor([[1], [0]]), 1).tolist()
    [[2], [3]]
    """
    return apply(Take, arr, *_along_axis(arr, indices, axis, broadcast))


def element_numbers(x: Tensor) -> Tensor:
    """For each element, its position in the flattened tensor."""
    return with_shape(coordinates(x, size_of(x), 0, 1), shape_of(x))


def _added(x: Tensor, values: Tensor, indices: list[Tensor]) -> Tensor:
    return x + apply(ScatterAdd, values, *indices, shape=shape_of(x))


def _replaced(x: Tensor, values: Tensor, indices: list[Tensor]) -> Tensor:
    write(Put, out := x.clone(), values, *indices)
    return out


def _summed(x: Tensor, values: Tensor, indices: list[Tensor], include_self: bool = True) -> Tensor:
    return _added(x if include_self else _replaced(x, scalar_like(x, 0), indices), values, indices)


def _averaged(x: Tensor, values: Tensor, indices: list[Tensor], include_self: bool) -> Tensor:
    ones = ones_like(x, INT64)
    counts = _summed(ones, scalar_like(ones, 1), indices, include_self)
    if dtype_of(x).kind in "fc":
        return _summed(x, values, indices, include_self) / counts
    # Quotients and remainders add up apart, since the integers' own sum could wrap round.
    own = apply(Take, counts, *indices)
    quotients = _summed(x // counts, values // own, indices, include_self)
    remainders = _summed(x % counts, values % own, indices, include_self)
    return (quotients + remainders // counts).astype(dtype_of(x))


def _listed(x: Tensor, values: Tensor, indices: list[Tensor]) -> tuple[Tensor, Tensor]:
    """As vectors: the values, and where in the flattened `x` each goes."""
    targets = apply(Take, element_numbers(x), *indices)
    return broadcast(values, shape_of(targets)).flatten(), targets.flatten()


def _multiplied(x: Tensor, values: Tensor, indices: list[Tensor], include_self: bool) -> Tensor:
    """A segmented scan: sorted by target, the last value of each run becomes the run's product."""
    values, targets = _listed(x, values, indices)
    order, reach = targets.argsort(), 1
    values, targets = values[order], targets[order]
    (count,) = shape_of(targets)
    while reach < (2**40 if is_unknown(count) else count):  # further rounds change nothing
        earlier = where(targets[reach:] == targets[:-reach], values[:-reach], True)
        values, reach = concat([values[:reach], values[reach:] * earlier]), 2 * reach
    products = with_shape(_replaced(ones_like(x).flatten(), values, [targets]), shape_of(x))
    return products * (x if include_self else _replaced(x, scalar_like(x, 1), indices))


def _extreme(
    x: Tensor, values: Tensor, indices: list[Tensor], include_self: bool, largest: bool
) -> Tensor:
    """Written in sorted order, the best value stays. Equal ones share its gradient."""
    (values, targets), own = _listed(x, values, indices), x.flatten()
    keys = values.detach() if largest else -values.detach() if x.is_floating_point() else ~values
    order = keys.argsort()  # with NaN last
    best = _replaced(own.detach(), values.detach()[order], [targets[order]])
    if include_self:
        best = best.maximum(own.detach()) if largest else best.minimum(own.detach())
    if x.is_floating_point():
        wins, stays = values == best[targets], own == best
        counts = _summed(stays.astype(x.dtype), wins.astype(x.dtype), [targets], include_self)
        totals = _summed(where(stays, own, 0), where(wins, values, 0), [targets], include_self)
        best = apply(ReplaceValues, totals / counts.clip(1), best).clone()
    return with_shape(best, shape_of(x))


_REDUCTIONS: dict[str, Callable[[Tensor, Tensor, list[Tensor], bool], Tensor]] = {
    **dict.fromkeys(["add", "sum"], _summed),
    **dict.fromkeys(["mul", "multiply", "prod"], _multiplied),
    "mean": _averaged,
    "amax": functools.partial(_extreme, largest=True),
    "amin": functools.partial(_extreme, largest=False),
}


def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Operand,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """A copy of `arr` with `values` written at the positions that `take_along_axis` reads.

    Args:
        reduce: "assign" overwrites. "add", "mul", "mean", "amax" and "amin" combine all the values
            for one position. A mean of integers is rounded down.
        include_self: Whether the old element is among those that are combined.
        broadcast: If False, `indices` does not broadcast, and `values` may be larger than it. The
            excess is not used.

    >>> index, values = paddle.to_tensor([0, 0, 2]), paddle.to_tensor([2, 3, 4])
    >>> paddle.to_tensor([5, 5, 5]).put_along_axis(index, values, 0, "mul").tolist()
    [30, 5, 20]
    """
    positions, given = _along_axis(arr, indices, axis, broadcast), in_dtype_of(arr, values)
    if not broadcast and given.ndim == indices.ndim and shape_of(given) != shape_of(indices):
        given = given[tuple([slice(size) for size in shape_of(indices)])]
    if one_of(reduce, "reduce", ["assign", *_REDUCTIONS]) == "assign":
        return _replaced(arr, given, positions)
    return _REDUCTIONS[reduce](arr, given, positions, bool(include_self))


def take(x: Tensor, index: Tensor, mode: str = "raise", name: str | None = None) -> Tensor:
    """The elements of the flattened `x` at `index`, in the shape of `index`.

    An index out of range is an error. With `mode="wrap"` it wraps round instead, and with
    `mode="clip"` it becomes the nearest end, so that any negative one is 0.
    """
    if dtype_of(index).kind not in "iu":
        raise op_error(TypeError, f"index must hold integers, got {dtype_of(index)}; use astype")
    if one_of(mode, "mode", ("raise", "wrap", "clip")) != "raise" and (size := size_of(x)) != 0:
        index = index % size if mode == "wrap" else index.astype(INT64).clip(0, size - 1)
    return apply(Take, x.flatten(), index)


def multiplex(inputs: Sequence[Tensor], index: Tensor, name: str | None = None) -> Tensor:
    """Choose each row from one of several tensors: `out[i] = inputs[index[i]][i]`.

    The `inputs` have one shape, and `index` is a vector or a column.
    """
    stacked = stack(inputs)
    if stacked.ndim < 2 or not shape_of(index) or shape_of(index)[1:] not in ((), (1,)):
        raise op_error(
            ValueError, f"needs rows and an index for each, got {inputs[0].shape}, {index.shape}"
        )
    choices = within_range(index.flatten(), len(inputs), "index")
    return apply(Take, stacked, choices, coordinates(stacked, shape_of(choices)[0], 0, 1))


def shard_index(
    input: Tensor, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Tensor:
    """Each index counted from the start of shard `shard_id`, or `ignore_value` if it is elsewhere.

    The indices from 0 to `index_num - 1` are cut into shards of `ceil(index_num / nshards)`.
    """
    count, shards = integer(index_num, "index_num", 1), integer(nshards, "nshards", minimum=1)
    if not 0 <= integer(shard_id, "shard_id") < shards:
        raise op_error(ValueError, f"shard_id must be from 0 to {shards - 1}, got {shard_id}")
    index, size = within_range(input, count, "index"), -(-count // shards)
    own = (index % size).astype(dtype_of(input))
    return where(index // size == shard_id, own, in_dtype_of(input, ignore_value))


def argwhere(input: Tensor) -> Tensor:
    """A row of coordinates for each element that is not zero, as from `nonzero`."""
    return apply(Nonzero, input)


def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """Pick elements from each row of a matrix: `out[i, j] = x[i, index[i, j]]`."""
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
    """Pick elements or slices by their coordinates, which lie along the last axis of `index`.

    If `index` is `[..., k]`, each of its rows addresses the first `k` axes of `x`, and the result
    has the shape `index.shape[:-1] + x.shape[k:]`.

    >>> paddle.gather_nd(to_tensor([[1, 2], [3, 4]]), to_tensor([[1, 0], [0, 1]])).tolist()
    [3, 2]
    """
    return apply(Take, x, *_columns(x, index))


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, name: str | None = None) -> Tensor:
    """A copy of `x` with `updates` added at the positions that `gather_nd(x, index)` reads.

    `updates` has the shape of what that would return. Updates for one position add up.
    """
    return _added(x, updates, _columns(x, index))


def _scatter_along_axis(
    x: Tensor, axis: int, index: Tensor, src: Operand, reduce: str | None = None
) -> Tensor:
    return put_along_axis(x, index, src, axis, reduce or "assign", broadcast=False)


def _or_along_axis(function: Function) -> Function:
    """Let `scatter` take PyTorch's arguments too, which start with an axis."""
    other = also_spelled(dim="axis", value="src")(_scatter_along_axis)

    @functools.wraps(function)
    def _call(*args: Any, **kwargs: Any) -> Any:
        has_axis = (len(args) > 1 and isinstance(args[1], int)) or kwargs.keys() & {"axis", "dim"}
        return (other if has_axis else function)(*args, **kwargs)

    return cast(Function, _call)


@_or_along_axis
def scatter(
    x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True, name: str | None = None
) -> Tensor:
    """A copy of `x` in which row `index[i]` is replaced by `updates[i]`.

    If a row is named twice, its last update counts. With `overwrite=False`, it becomes the sum of
    its updates, without its old value. PyTorch's form, `scatter(x, dim, index, src, reduce=None)`,
    writes single elements instead: it is `put_along_axis` without broadcasting.

    >>> paddle.scatter(to_tensor([1, 2, 3]), to_tensor([2, 0]), to_tensor([30, 10])).tolist()
    [10, 2, 30]
    """
    if not shape_of(x) or shape_of(index)[1:] not in ((), (1,)):
        raise op_error(
            ValueError, f"needs rows and a vector of indices, got {x.shape}, {index.shape}"
        )
    rows = [index.flatten()]
    return _replaced(x, updates, rows) if overwrite else _summed(x, updates, rows, False)


def masked_fill(x: Tensor, mask: Tensor, value: Operand, name: str | None = None) -> Tensor:
    """A copy of `x` with `value` wherever `mask` is true. The mask broadcasts.

    The result has the dtype of `x`. For integers, an infinite value stands for the dtype's extreme.

    >>> to_tensor([1.0, 2.0]).masked_fill(to_tensor([False, True]), -np.inf).tolist()
    [1.0, -inf]
    """
    if dtype_of(x).kind in "iu" and isinstance(value, float | np.floating) and abs(value) >= 1e9:
        limits = iinfo(dtype_of(x))  # -1e9 and the like stand for an infinity too
        value = min(max(float(value), limits.min), limits.max)
    return where(mask.astype(bool), in_dtype_of(x, value), x)


def expect_mask(mask: Tensor) -> Tensor:
    if dtype_of(mask).kind != "b":
        raise op_error(TypeError, f"the mask must be bool, got {dtype_of(mask)}; use astype")
    return mask


def masked_select(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """A vector of the elements of `x` where the bool `mask` is true. The two broadcast."""
    shape = broadcast_shape(shape_of(x), shape_of(expect_mask(mask)))
    return broadcast(x, shape)[broadcast(mask, shape)]
