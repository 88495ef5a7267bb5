"""Changing the shape, dtype or layout of a tensor, but not its values."""

import math
from typing import Any

import numpy as np

from imperative.core import dtypes
from imperative.core.arguments import (
    Ints,
    also_spelled,
    axes_of,
    axis_of,
    integers,
)
from imperative.core.devices import kernels_of
from imperative.core.dispatch import apply, apply_all, copy_when_needed, deferred_copy
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import op_error
from imperative.core.instrumentation import op_hooks
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, expect_to_fit, unchanged
from imperative.core.schema import AnyDType, Order, Shape
from imperative.core.symbolic_sizes import hints, is_one, is_same
from imperative.core.tensor import Tensor, dtype_of, shape_of, wrap
from imperative.core.views import ViewOp, as_root, logical_layout, repeat_view
from kernels_cpu import Array
from kernels_cpu.formula import SMALL

__all__ = [
    "broadcast_to", "cast", "clone", "expand", "expand_as", "flatten", "matrix_transpose",
    "moveaxis", "ravel", "reshape", "squeeze", "swapaxes", "transpose", "unflatten", "unsqueeze",
    "view", "view_as",
]  # fmt: skip


class Copy(Op):
    """`order` lists the axes from outermost to innermost in memory; None keeps the layout."""

    def infer(x: Spec, *, order: Order | None) -> Spec:
        return x

    grad_x = unchanged


class Cast(Op):
    is_elementwise = True

    def infer(x: Spec, *, dtype: AnyDType) -> Spec:
        return Spec(x.shape, dtype)

    def grad_x(dout: Tensor, x_spec: Spec) -> Tensor:
        return astype(dout, x_spec.dtype)


class Bitcast(Op):
    """The same bytes as another dtype. The last axis grows or shrinks to fit."""

    moves_data = True

    def infer(x: Spec, *, dtype: AnyDType) -> Spec:
        if dtype.itemsize == x.dtype.itemsize:
            return Spec(x.shape, dtype)
        if not x.ndim or (length := x.shape[-1] * x.dtype.itemsize) % dtype.itemsize:
            raise op_error(ValueError, f"the last axis of {x} must hold a whole number of {dtype}")
        return Spec((*x.shape[:-1], length // dtype.itemsize), dtype)


class Reshape(ViewOp):
    def infer(x: Spec, *, shape: Shape) -> Spec:
        if math.prod(shape) != math.prod(x.shape) or any(size < 0 for size in shape):
            raise op_error(
                ValueError,
                f"cannot give {list(x.shape)} ({math.prod(x.shape)} elements) the shape "
                f"{list(shape)}; the number of elements must stay the same",
            )
        return Spec(shape, x.dtype)

    def grad_x(dout: Tensor, x_spec: Spec) -> Tensor:
        if not modes.grad and _is_stored_in_order(dout):  # gradients may share memory
            dout = wrap(dout._data, dout._storage)
        return with_shape(dout, x_spec.shape)

    def must_copy(array: Array, **attributes: Any) -> bool:
        return not kernels_of(array).can_view(array, attributes["shape"])

    def write_back(parent: Spec, shape: Shape) -> Any:
        return Reshape, False, {"shape": parent.shape}


def _inverse(order: Shape) -> Shape:
    return tuple(map(order.index, range(len(order))))


class Transpose(ViewOp):
    def infer(x: Spec, *, order: Order) -> Spec:
        if sorted(order) != list(range(x.ndim)):
            raise op_error(ValueError, f"perm {list(order)} must name each axis of {x} once")
        return Spec(tuple(x.shape[axis] for axis in order), x.dtype)

    def grad_x(dout: Tensor, order: Shape) -> Tensor:
        return permute(dout, _inverse(order))

    def write_back(parent: Spec, order: Shape) -> Any:
        return Transpose, False, {"order": _inverse(order)}


class Broadcast(ViewOp):
    """A view whose elements overlap. It cannot be written, so users only ever get a copy."""

    def infer(x: Spec, *, shape: Shape) -> Spec:
        expect_to_fit(x, shape)
        return Spec(shape, x.dtype)

    grad_x = unchanged


def _is_stored_in_order(view: Tensor) -> bool:
    """Whether a large eager view is row-major, which in Paddle it need not be. Such is the
    transpose of a product whose heads are about to be merged."""
    data = view._data
    if view._logical is None or type(data) is not np.ndarray or modes.builder or op_hooks:
        return False
    return data.size >= SMALL and data.flags.carray and not view._storage.has_copies()


def _reshaped_copy(x: Tensor, shape: Shape) -> Tensor:
    """For `_is_stored_in_order`. The memory is shared until one side is written."""
    (alias,) = apply_all(Copy, (x,), {"order": tuple(range(x.ndim))}, lambda: x._data)
    out = as_root(apply(Reshape, alias, shape=shape))
    out._data = copy_when_needed(out._data, x._storage)  # type: ignore[assignment]
    return out


def with_shape(x: Tensor, shape: Shape) -> Tensor:
    """`reshape`, where each size means itself."""
    logical = x._logical
    is_row_major = logical is None or (type(logical) is np.ndarray and logical.flags.c_contiguous)
    if not is_row_major and not kernels_of(x._data).can_view(logical_layout(x), hints(shape)):
        if _is_stored_in_order(x):
            return _reshaped_copy(x, shape)
        x = apply(Copy, x, order=tuple(range(x.ndim)))  # Paddle also copies, so nothing is shared
    return repeat_view(Reshape, x, "shape", shape)


def permute(x: Tensor, order: Shape) -> Tensor:
    """`transpose`, for axes that are known to be plain integers from 0."""
    return repeat_view(Transpose, x, "order", order)


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    return x if is_same(shape_of(x), shape) else apply(Broadcast, x, shape=shape)


def clone(x: Tensor, name: str | None = None) -> Tensor:
    """A copy of `x` in memory of its own, through which gradients flow back to `x`.

    >>> x = paddle.zeros([2])
    >>> y = x.clone()
    >>> y[0] = 5
    >>> x.tolist(), y.tolist()
    ([0.0, 0.0], [5.0, 0.0])
    """
    return apply(Copy, x, order=None)


def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Convert to another dtype. If `x` has that dtype already, the result is `x` itself.

    Floats become integers by rounding towards 0, and any number but 0 becomes True. Gradients flow
    through a conversion between float dtypes.

    >>> to_tensor([1.7, -1.7]).astype("int64").tolist()
    [1, -1]
    """
    resolved = dtypes.resolve(dtype)
    return x if resolved == dtype_of(x) else apply(Cast, x, dtype=resolved)


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Convert to a dtype as `astype` does, but always make a copy.

    >>> paddle.cast(to_tensor([True, False]), "float32").tolist()
    [1.0, 0.0]
    """
    converted = astype(x, dtype)
    return clone(x) if converted is x else converted


def _sizes(first: Ints, more: tuple[int, ...]) -> Shape:
    return integers((first, *more) if more else first, "a size in shape", minimum=-1)


def reshape(x: Tensor, shape: Ints, *more: int, name: str | None = None) -> Tensor:
    """The same elements in row-major order, with another shape.

    One size may be -1, and is then worked out from the others. A size of 0 stands for the size that
    `x` has on that axis. The result is a view that shares the memory of `x`, unless it merges axes
    that a transposition or a slice has parted.

    >>> paddle.arange(6).reshape([2, -1]).tolist()
    [[0, 1, 2], [3, 4, 5]]
    >>> paddle.reshape(paddle.zeros([2, 3, 4]), [0, -1]).shape
    [2, 12]
    """
    old, sizes = shape_of(x), _sizes(shape, more)
    if 0 in sizes and (0 not in old or -1 in sizes):
        sizes = tuple(old[i] if not n and i < len(old) else n for i, n in enumerate(sizes))
    if -1 in sizes:
        known, size = -math.prod(sizes), math.prod(old)
        if sizes.count(-1) > 1 or known == 0 or (type(size) is type(known) is int and size % known):
            raise op_error(
                ValueError,
                f"cannot give {x.shape} ({size} elements) the shape {list(sizes)}; one size "
                "may be -1, and the others must divide the number of elements",
            )
        sizes = tuple([size // known if n == -1 else n for n in sizes])
    return with_shape(x, sizes)


def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: str | None = None) -> Tensor:
    """Merge the axes from `start_axis` to `stop_axis`, inclusive, into one.

    By default the result is a vector. It is a view whenever that of `reshape` would be.

    >>> x = paddle.zeros([2, 3, 4])
    >>> x.flatten().shape, paddle.flatten(x, 1).shape
    ([24], [2, 12])
    """
    shape = shape_of(x)
    start = axis_of(start_axis, len(shape), "start_axis")
    stop = axis_of(stop_axis, len(shape), "stop_axis") + 1
    if start >= stop:
        raise op_error(ValueError, f"start_axis {start_axis} must not follow stop_axis {stop_axis}")
    return with_shape(x, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def ravel(input: Tensor) -> Tensor:
    """All the elements as a vector, in row-major order. It is a view where `reshape` is."""
    return flatten(input)


def unflatten(x: Tensor, axis: int, shape: Ints, name: str | None = None) -> Tensor:
    """A view with one axis split into axes of these sizes, one of which may be -1."""
    old, sizes = shape_of(x), _sizes(shape, ())
    if not old:
        raise op_error(ValueError, "a 0-D tensor has no axis to split; use reshape")
    axis = axis_of(axis, len(old))
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes = tuple([old[axis] // -math.prod(sizes) if n == -1 else n for n in sizes])
    if -1 in sizes or math.prod(sizes) != old[axis]:
        raise op_error(ValueError, f"cannot split size {old[axis]} of {x.shape} into {shape}")
    return with_shape(x, (*old[:axis], *sizes, *old[axis + 1 :]))


def squeeze(x: Tensor, axis: Ints | None = None, *, name: str | None = None) -> Tensor:
    """A view without the axes of size 1: all of them, or those among `axis`.

    An axis that is named but has another size stays as it is.

    >>> x = paddle.zeros([1, 3, 1])
    >>> x.squeeze().shape, paddle.squeeze(x, 0).shape
    ([3], [3, 1])
    """
    shape = shape_of(x)
    axes = axes_of(axis, len(shape))
    return with_shape(x, tuple([n for i, n in enumerate(shape) if not (i in axes and is_one(n))]))


def unsqueeze(x: Tensor, axis: Ints, *, name: str | None = None) -> Tensor:
    """A view with a new axis of size 1, which is axis number `axis` of the result.

    Given a list, it inserts one axis after another.

    >>> x = paddle.zeros([2, 3])
    >>> x.unsqueeze(0).shape, paddle.unsqueeze(x, [1, -1]).shape
    ([1, 2, 3], [2, 1, 3, 1])
    """
    shape = list(shape_of(x))
    for position in integers(axis, "axis"):
        shape.insert(axis_of(position, len(shape) + 1), 1)
    return with_shape(x, tuple(shape))


def transpose(
    x: Tensor, perm: Ints, other: int | None = None, *, name: str | None = None
) -> Tensor:
    """A view with the axes reordered: its axis `i` is axis `perm[i]` of `x`.

    Given two axes in place of a list, it swaps them.

    >>> x = paddle.zeros([2, 3, 4])
    >>> paddle.transpose(x, [2, 0, 1]).shape, x.transpose(0, 1).shape
    ([4, 2, 3], [3, 2, 4])
    """
    rank = len(shape_of(x))
    if other is not None:
        a, b = axis_of(perm, rank), axis_of(other, rank)
        perm = [b if axis == a else a if axis == b else axis for axis in range(rank)]
    order = integers(perm, "perm")
    for axis in order:
        if type(axis) is not int or not 0 <= axis < rank:
            return permute(x, tuple([axis_of(axis, rank) for axis in order]))
    return permute(x, order)


def moveaxis(x: Tensor, source: Ints, destination: Ints, name: str | None = None) -> Tensor:
    """A view with each axis of `source` at its `destination`. The others keep their order.

    >>> paddle.moveaxis(paddle.ones([2, 3, 4]), 0, -1).shape
    [3, 4, 2]
    """
    rank = len(shape_of(x))
    old, new = (
        [axis_of(i, rank) for i in integers(each, "axis")] for each in (source, destination)
    )
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise op_error(
            ValueError, f"{source} and {destination} must name equally many axes, each once"
        )
    moved, others = dict(zip(new, old, strict=True)), (i for i in range(rank) if i not in old)
    return permute(x, tuple([moved[i] if i in moved else next(others) for i in range(rank)]))


def matrix_transpose(x: Tensor, name: str | None = None) -> Tensor:
    """A view with the last two axes swapped."""
    if (rank := len(shape_of(x))) < 2:
        raise op_error(ValueError, f"needs at least 2 axes, got {x.shape}")
    return permute(x, (*range(rank - 2), rank - 1, rank - 2))


def expand(x: Tensor, shape: Ints, *more: int, name: str | None = None) -> Tensor:
    """A copy of `x` that is broadcast to `shape`.

    Axes of size 1 are repeated, and new axes may be added in front. A size of -1 keeps the size
    that `x` has.

    >>> to_tensor([[1], [2]]).expand([-1, 3]).tolist()
    [[1, 1, 1], [2, 2, 2]]
    """
    old, sizes = shape_of(x), _sizes(shape, more)
    added = len(sizes) - len(old)
    if added < 0 or -1 in sizes[:added]:
        raise op_error(
            ValueError, f"shape {list(sizes)} must cover each axis of {x.shape}, and size new ones"
        )
    target = tuple([old[i - added] if n == -1 else n for i, n in enumerate(sizes)])
    later = deferred_copy((spread := broadcast(x, target))._data)
    return apply_all(Copy, (spread,), {"order": None}, lambda: later)[0] if later else clone(spread)


def expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """A copy of `x` that is broadcast to the shape of `y`. See `expand`.

    >>> to_tensor([1, 2]).expand_as(paddle.zeros([2, 2])).tolist()
    [[1, 2], [1, 2]]
    """
    return expand(x, shape_of(y))


def reorder(x: Tensor, dims: Ints, *more: int) -> Tensor:
    """A view with the axes in the order `dims`, given as a list or as separate arguments."""
    return transpose(x, integers((dims, *more) if more else dims, "dims"))


@also_spelled(shape_or_dtype="shape", size="shape", dtype="shape")
def view(x: Tensor, shape: Ints | DTypeLike, *more: int, name: str | None = None) -> Tensor:
    """`reshape`. Given a dtype, it is a copy of the bytes of `x` as that type, with no gradient.

    >>> paddle.to_tensor([1.0]).view("uint8").tolist()
    [0, 0, 128, 63]
    """
    if not isinstance(shape, dtypes.DType | str | type | np.dtype):
        return reshape(x, shape, *more)
    dtype = dtypes.resolve(shape)
    return with_shape(x, shape_of(x)) if dtype == dtype_of(x) else apply(Bitcast, x, dtype=dtype)


def view_as(x: Tensor, other: Tensor, name: str | None = None) -> Tensor:
    """`reshape`, to the shape of `other`."""
    return with_shape(x, shape_of(other))


broadcast_to = expand
swapaxes = transpose
