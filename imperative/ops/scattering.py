"""Copies of a tensor with some of its parts replaced, or added to."""

from collections.abc import Sequence

from imperative.core.arguments import Ints, axis_of, integer
from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.symbolic_sizes import is_symbolic
from imperative.core.tensor import Tensor, dtype_of, shape_of, size_of
from imperative.ops.arithmetic import Operand, whole
from imperative.ops.creation import in_dtype_of, on_device_of, zeros
from imperative.ops.gathering import (
    coordinates,
    element_numbers,
    expect_mask,
    put_along_axis,
    scatter_nd_add,
)
from imperative.ops.indexing import ScatterAdd, nonzero
from imperative.ops.manipulation import broadcast, clone, moveaxis, with_shape
from imperative.ops.rearranging import strided_slice

__all__ = [
    "index_add", "index_fill", "index_put", "masked_scatter", "scatter_add", "scatter_nd",
    "scatter_reduce", "select_scatter", "slice_scatter",
]  # fmt: skip


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Combine each element of `src` with the one of `input` that `index` names along `dim`.

    `reduce` is "sum", "prod", "mean", "amax" or "amin". It is `put_along_axis` without
    broadcasting.

    >>> index, src = paddle.to_tensor([0, 0, 2]), paddle.to_tensor([4, 7, -1])
    >>> paddle.scatter_reduce(paddle.zeros([3], "int64"), 0, index, src, "amax").tolist()
    [7, 0, 0]
    """
    return put_along_axis(input, index, src, dim, reduce, include_self, broadcast=False)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy of `input` with each element of `src` added where `index` says along `dim`.

    For a matrix and `dim=1`, that is `out[i, index[i, j]] += src[i, j]`.
    """
    return scatter_reduce(input, dim, index, src, "sum")


def scatter_nd(index: Tensor, updates: Tensor, shape: Ints, name: str | None = None) -> Tensor:
    """A tensor of zeros of `shape`, with `updates` added as by `scatter_nd_add`."""
    dtype = dtype_of(updates)
    with on_device_of(updates):
        return scatter_nd_add(zeros(shape, dtype), index, updates)


def _index_vector(index: Tensor) -> Tensor:
    if len(shape_of(index)) > 1 or dtype_of(index).kind not in "iu":
        raise op_error(
            ValueError, f"index must be a vector of integers, got {dtype_of(index)}{index.shape}"
        )
    return index.flatten()


def index_add(
    x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: float = 1, name: str | None = None
) -> Tensor:
    """A copy of `x` with `alpha * value` added to the entries at `index` along `axis`.

    `value` has the shape of `index_select(x, index, axis)`. Repeated indices add up.
    """
    rows, shape = _index_vector(index), shape_of(x)
    axis = axis_of(axis, len(shape))
    expected = (*shape[:axis], *shape_of(rows), *shape[axis + 1 :])
    if not shape or shape_of(value) != expected:
        raise op_error(
            ValueError, f"for x of {x.shape}, value must be {list(expected)}, got {value.shape}"
        )
    terms = moveaxis(in_dtype_of(x, value if alpha == 1 else value * whole(alpha)), axis, 0)
    sums = apply(ScatterAdd, terms, rows, shape=(shape[axis], *shape_of(terms)[1:]))
    return x + moveaxis(sums, 0, axis)


def index_fill(
    x: Tensor, index: Tensor, axis: int, value: Operand, name: str | None = None
) -> Tensor:
    """A copy of `x` with the entries at `index` along `axis` set to one `value`."""
    before = [slice(None)] * axis_of(axis, len(shape_of(x)))
    return index_put(x, (*before, _index_vector(index)), value)  # type: ignore[arg-type]


def index_put(
    x: Tensor,
    indices: Sequence[Tensor],
    value: Operand,
    accumulate: bool = False,
    name: str | None = None,
) -> Tensor:
    """A copy of `x` after `x[indices] = value`, where `indices` has a tensor for each leading axis.

    With `accumulate`, the values are added instead, and those for one position add up.
    """
    key = tuple(indices) if isinstance(indices, list | tuple) else (indices,)
    if not accumulate:
        (out := clone(x))[key] = value
        return out
    sums = apply(ScatterAdd, in_dtype_of(x, value), element_numbers(x)[key], shape=(size_of(x),))
    return x + with_shape(sums, shape_of(x))


def masked_scatter(x: Tensor, mask: Tensor, value: Tensor, name: str | None = None) -> Tensor:
    """A copy of `x` in which successive elements of `value` replace those where `mask` is true.

    The mask broadcasts. `value` is read in row-major order, and may have elements to spare.
    """
    positions = nonzero(broadcast(expect_mask(mask), shape_of(x)).flatten())[:, 0]
    if not is_symbolic(count := shape_of(positions)[0]) and count > size_of(value):
        raise op_error(ValueError, f"the mask selects {count} elements, but value has {value.size}")
    taken = value.flatten()[coordinates(x, count, 0, 1)]
    return with_shape(index_put(x.flatten(), [positions], taken), shape_of(x))


def select_scatter(
    x: Tensor, values: Tensor, axis: int, index: int, name: str | None = None
) -> Tensor:
    """A copy of `x` with `values` as entry `index` along `axis`."""
    out = clone(x)
    out[(*[slice(None)] * axis_of(axis, x.ndim), integer(index, "index"))] = values
    return out


def slice_scatter(
    x: Tensor,
    value: Tensor,
    axes: Ints,
    starts: Ints,
    ends: Ints,
    strides: Ints,
    name: str | None = None,
) -> Tensor:
    """A copy of `x` with `value` written over the part that `strided_slice` selects."""
    strided_slice(out := clone(x), axes, starts, ends, strides)[...] = value
    return out
