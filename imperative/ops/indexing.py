"""Reading and writing parts of a tensor.

Integers and slices make a view. Index tensors and masks then act on that view, with the axes that
they address moved to the front, so the primitives need to know only that one case.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from imperative.core import dtypes
from imperative.core.arguments import axis_of, integer, known_sizes
from imperative.core.callers import note_call
from imperative.core.dispatch import apply, builder_for
from imperative.core.dtypes import is_floating
from imperative.core.errors import op_error
from imperative.core.grad_node import Node
from imperative.core.instrumentation import op_hooks
from imperative.core.modes import modes
from imperative.core.op import (
    Call,
    Op,
    Spec,
    broadcast_shape,
    common_dtype,
    common_float,
    expect_shape,
    expect_to_fit,
    unchanged,
)
from imperative.core.schema import Index, Rank2, Shape, Size
from imperative.core.symbolic_sizes import Dim, is_same, is_unknown, sliced
from imperative.core.tensor import Tensor, dtype_of, shape_of, spec_of, wrap
from imperative.core.views import View, ViewOp, as_root, logical_layout, repeat_view, write
from imperative.ops.arithmetic import Operand, promote
from imperative.ops.creation import arange, full, in_dtype_of, tensor_on_device_of, zeros
from imperative.ops.manipulation import permute, with_shape
from kernels_cpu.indexing import subscripts as cpu_subscripts

__all__ = ["gather", "index_select", "nonzero", "where"]

_ALL: Any = (None, None, None)


class Subscript(ViewOp):
    def infer(x: Spec, *, index: Index) -> Spec:
        shape, axis = [], 0
        for entry in index:
            if entry is None:
                shape.append(1)
                continue
            size = x.shape[axis]
            if isinstance(entry, tuple):
                shape.append(sliced(size, entry))
            elif not (is_unknown(size) or is_unknown(entry) or -size <= entry < size):
                raise op_error(
                    IndexError,
                    f"index {entry} is out of range for axis {axis} of {x}; "
                    f"expected {-size} <= index < {size}",
                )
            axis += 1
        return Spec((*shape, *x.shape[axis:]), x.dtype)

    def grad_x(dout: Tensor, x_spec: Spec, index: Index) -> Tensor:
        return apply(PlaceSlice, dout, shape=x_spec.shape, index=index)

    def write_back(parent: Spec, index: Index) -> Any:
        return ReplaceSlice, True, {"index": index}


class ReplaceSlice(Op):
    """A copy of x, with value in place of x[index]."""

    def infer(x: Spec, value: Spec, *, index: Index) -> Spec:
        expect_to_fit(value, Subscript.infer(x, index=index).shape)
        return Spec(x.shape, common_dtype(x, value))

    def grad_x(dout: Tensor, index: Index) -> Tensor:
        return apply(ReplaceSlice, dout, zeros([], dtype_of(dout)), index=index)

    def grad_value(dout: Tensor, index: Index) -> Tensor:
        return apply(Subscript, dout, index=index)


class PlaceSlice(Op):
    """Zeros of `shape`, with value as out[index]."""

    def infer(value: Spec, *, shape: Shape, index: Index) -> Spec:
        return ReplaceSlice.infer(Spec(shape, value.dtype), value, index=index)

    grad_value = ReplaceSlice.grad_value


class AddSlices(Op):
    """A copy of x, or else zeros of `shape`, with each value added to its slice in turn."""

    def infer(x: Spec | None, *values: Spec, shape: Shape, indices: tuple[Index, ...]) -> Spec:
        expect_shape(x, "x", shape)
        out = Spec(shape, common_float(x, *values))
        for value, index in zip(values, indices, strict=True):
            ReplaceSlice.infer(out, value, index=index)
        return out

    def grad(dout: Tensor, indices: tuple[Index, ...]) -> list[Tensor]:
        return [dout, *subscripts(dout, indices)]

    def decompose(
        x: Tensor | None, *values: Tensor, shape: Shape, indices: tuple[Index, ...]
    ) -> Tensor:
        terms = [] if x is None else [x]
        for value, index in zip(values, indices, strict=True):
            terms.append(apply(PlaceSlice, value, shape=shape, index=index))
        return functools.reduce(operator.add, terms)


class Assign(Op):
    writes = ("target",)

    def infer(target: Spec, value: Spec) -> Spec:
        expect_to_fit(value, target.shape)
        return Spec(target.shape, common_dtype(target, value))

    grad_value = unchanged


class Take(Op):
    """x[indices], where the indices address the leading axes."""

    def infer(x: Spec, *indices: Spec) -> Spec:
        for index in indices:
            if index.dtype.kind not in "iu":
                raise op_error(IndexError, f"an index must hold integers, got {index}; use astype")
        selected = broadcast_shape(*[index.shape for index in indices])
        return Spec(selected + x.shape[len(indices) :], x.dtype)

    def grad_x(dout: Tensor, x_spec: Spec, indices: tuple[Tensor, ...]) -> Tensor:
        return apply(ScatterAdd, dout, *indices, shape=x_spec.shape)


class PaddedTake(Op):
    """The rows of a matrix, with zeros for those that `index` names as `padding`."""

    def infer(x: Rank2, index: Spec, *, padding: Size) -> Spec:
        return Take.infer(x, index)

    def grad_x(dout: Tensor, x_spec: Spec, index: Tensor, padding: int) -> Tensor:
        return Take.grad_x(_unless_padding(dout, index, padding), x_spec, (index,))

    def decompose(x: Tensor, index: Tensor, *, padding: int) -> Tensor:
        return _unless_padding(apply(Take, x, index), index, padding)


def _unless_padding(rows: Tensor, index: Tensor, padding: int) -> Tensor:
    return where((index == padding).unsqueeze(-1), False, rows)


class ScatterAdd(Op):
    def infer(value: Spec, *indices: Spec, shape: Shape) -> Spec:
        expect_to_fit(value, Take.infer(Spec(shape, value.dtype), *indices).shape)
        return Spec(shape, value.dtype)

    def grad_value(dout: Tensor, indices: tuple[Tensor, ...]) -> Tensor:
        return apply(Take, dout, *indices)


class Put(Op):
    """x[indices] = value. Of several values for one position, the last stays."""

    writes = ("x",)

    def infer(x: Spec, value: Spec, *indices: Spec) -> Spec:
        expect_to_fit(value, Take.infer(x, *indices).shape)
        return Spec(x.shape, common_dtype(x, value))

    def grad_x(dout: Tensor, indices: tuple[Tensor, ...]) -> Tensor:
        return apply(Put, dout.clone(), zeros([], dtype_of(dout)), *indices)

    def grad_value(dout: Tensor, indices: tuple[Tensor, ...]) -> Tensor:
        # Repeat the write with numbered values, to see which of them were not overwritten.
        selected = broadcast_shape(*map(shape_of, indices))
        numbers = with_shape(arange(math.prod(selected)), selected)
        owners = apply(Put, full(shape_of(dout)[: len(indices)], -1, "int64"), numbers, *indices)
        stayed = apply(Take, owners, *indices) == numbers
        stayed = with_shape(stayed, selected + (1,) * (dout.ndim - len(indices)))
        return where(stayed, apply(Take, dout, *indices), 0)


class Nonzero(Op):
    on_host = True

    def infer(x: Spec) -> Spec:
        return Spec((-1, x.ndim), dtypes.INT64)


class Select(Op):
    is_elementwise = True

    def infer(condition: Spec, x: Spec, y: Spec) -> Spec:
        if condition.dtype.kind != "b":
            raise op_error(TypeError, f"the condition must be bool, got {condition}; use astype")
        return Spec(broadcast_shape(condition.shape, x.shape, y.shape), common_dtype(x, y))

    def grad_x(dout: Tensor, condition: Tensor) -> Tensor:
        return where(condition, dout, 0)

    def grad_y(dout: Tensor, condition: Tensor) -> Tensor:
        return where(condition, 0, dout)


def is_whole(index: Iterable[Any]) -> bool:
    """Whether a Subscript with this index leaves the tensor as it is."""
    return all(type(entry) is tuple and entry[0] is entry[1] is entry[2] is None for entry in index)


def _plain(x: Tensor, entry: Any) -> Any:
    """One entry of a key as None, Ellipsis, a slice, an int or a Tensor."""
    if entry is None or entry is ... or type(entry) in (int, slice, Dim):
        return entry
    if isinstance(
        entry, Tensor
    ):  # a 0-D one gives a view, except outside a static program's blocks
        reads = not entry.ndim and getattr(modes.builder, "indexes_by_views", False)
        if isinstance(size := known_sizes(entry, reads), int):
            return size
    if isinstance(entry, np.integer):
        return int(entry)
    if isinstance(entry, list | tuple | range | np.ndarray | np.generic | bool):
        array = np.asarray(entry)
        entry = tensor_on_device_of(
            x, array, None if array.size or array.dtype == bool else "int64"
        )
    if not isinstance(entry, Tensor) or is_floating(dtype_of(entry)):
        shown = f"a tensor of {dtype_of(entry)}" if hasattr(entry, "_data") else repr(entry)
        raise op_error(IndexError, f"cannot index with {shown}; use integers, slices or booleans")
    is_unreadable = (builder := builder_for(entry)) is not None and builder.is_static
    return entry if entry.ndim or _is_mask(entry) or is_unreadable else int(entry)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Tensor) and dtype_of(entry).kind == "b"


def _axes_used(entry: Any) -> int:
    return 0 if entry is None or entry is ... else entry.ndim if _is_mask(entry) else 1


def _bounds(entry: slice) -> tuple[int | None, int | None, int | None]:
    start = None if entry.start is None else integer(entry.start, "a slice's bound")
    stop = None if entry.stop is None else integer(entry.stop, "a slice's bound")
    step = None if entry.step is None else integer(entry.step, "a slice's bound")
    if step == 0:
        raise op_error(ValueError, "a slice's step must not be 0")
    return start, stop, step


def _columns(matrix: Tensor) -> list[Tensor]:
    return [apply(Subscript, matrix, index=(_ALL, i)) for i in range(shape_of(matrix)[1])]


class _Selection(NamedTuple):
    view: Tensor  # what the slices leave, with the axes that `indices` address first
    indices: list[Tensor]
    position: int  # how many of the view's other axes precede the selected ones in the result

    def orders(self) -> tuple[Shape, Shape]:
        """From the axes that Take gives to those that the user expects, and back."""
        count = max(index.ndim for index in self.indices)
        rank, moved = self.view.ndim - len(self.indices) + count, self.position + count
        return (
            (*range(count, moved), *range(count), *range(moved, rank)),
            (*range(self.position, moved), *range(self.position), *range(moved, rank)),
        )


def _by_slices(x: Tensor, key: Any) -> Tensor | None:
    """The view for a key of plain integers and slices alone."""
    index: list[Any] = []
    for entry in key if isinstance(key, tuple) else (key,):
        if type(entry) is int:
            index.append(entry)
        elif type(entry) is slice:
            index.append(_bounds(entry))
        else:
            return None
    fits = len(index) <= len(shape_of(x))
    return repeat_view(Subscript, x, "index", tuple(index)) if fits else None


def _select(x: Tensor, key: Any) -> _Selection:
    shape, given = shape_of(x), key if isinstance(key, tuple) else (key,)
    entries = [_plain(x, entry) for entry in given]
    used = sum(map(_axes_used, entries))
    if used > len(shape):
        raise op_error(IndexError, f"{used} indices are too many for shape {list(shape)}")
    if sum(entry is ... for entry in entries) > 1:
        raise op_error(IndexError, "an index may hold only one '...'")
    index: list[Any] = []
    by_axis: dict[int, Tensor] = {}  # for axes of the view
    axis = rank = 0  # the next axis of x, and of the view
    for entry in entries:
        if _is_mask(entry):
            if shape_of(entry) != shape[axis : axis + entry.ndim]:
                raise op_error(
                    IndexError,
                    f"a mask of shape {entry.shape} does not fit {x.shape} at axis {axis}",
                )
            coordinates = nonzero(entry if entry.ndim else entry[None])
            by_axis |= enumerate(_columns(coordinates), rank)
            added = [_ALL] * entry.ndim or [None]
        elif isinstance(entry, Tensor):
            by_axis[rank], added = entry, [_ALL]
        elif entry is ...:
            added = [_ALL] * (len(shape) - used)
        else:
            added = [_bounds(entry) if isinstance(entry, slice) else entry]
        index += added
        axis += len(added) - added.count(None)
        rank += 0 if isinstance(entry, int) else len(added)
    if not by_axis:
        return _Selection(repeat_view(Subscript, x, "index", tuple(index)), [], 0)
    view = x
    if builder_for(x, *by_axis.values()) or not is_whole(index) or max(by_axis) >= len(by_axis):
        view = apply(Subscript, x, index=tuple(index))
        view = permute(view, (*by_axis, *(i for i in range(view.ndim) if i not in by_axis)))
    are_adjacent = max(by_axis) - min(by_axis) < len(by_axis)
    return _Selection(view, list(by_axis.values()), min(by_axis) if are_adjacent else 0)


def getitem(x: Tensor, key: Any) -> Tensor:
    """`x[key]`: a view, or a copy if the key holds a list, an index tensor or a mask."""
    if (view := _by_slices(x, key)) is None:
        view, indices, position = selection = _select(x, key)
        if indices:
            taken = apply(Take, view, *indices)
            return as_root(permute(taken, selection.orders()[0])) if position else taken
    if not view.ndim and x.ndim and (dialect := getattr(view._data, "dialect", modes.dialect)):
        view = dialect.on_index(view)
    if x._sizes is not None and isinstance(key, int | slice):
        view._sizes = x._sizes[key]
    return view


def _with_rank(value: Tensor, rank: int) -> Tensor:
    """Add or remove leading axes of size 1, as far as that is possible."""
    shape = (1,) * (rank - value.ndim) + shape_of(value)
    while len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return value if len(shape) == value.ndim else with_shape(value, shape)


def setitem(x: Tensor, key: Any, value: Any) -> None:
    """`x[key] = value`, converted to the dtype of `x`."""
    if _is_mask(key) and is_same(shape_of(key), shape_of(x)):
        value = in_dtype_of(x, value)
        if not value.ndim:  # this needs no coordinates, but the gradient reads the mask
            write(Assign, x, where(key.clone(), value, x))
            return
    view = _by_slices(x, key)
    selection = _select(x, key) if view is None else _Selection(view, [], 0)
    value = in_dtype_of(x, value)
    if not selection.indices:
        write(Assign, selection.view, _with_rank(value, min(value.ndim, selection.view.ndim)))
        return
    order = selection.orders()[1]
    value = _with_rank(value, len(order))
    if value.ndim == len(order):
        value = permute(value, order)
    # The gradient needs the indices, and they may be x itself.
    indices = [i.clone() if i._storage is x._storage else i for i in selection.indices]
    write(Put, selection.view, value, *indices)


def indices_along(axis: int, entries: Iterable[Any]) -> tuple[Index, ...]:
    """For each entry, the index that has it at this axis."""
    before = (_ALL,) * axis
    return tuple([(*before, entry) for entry in entries])


def narrow(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return repeat_view(Subscript, x, "index", (*[_ALL] * axis, (start, stop, None)))


@functools.lru_cache(maxsize=256)
def _subscript_calls(x: Spec, indices: tuple[Index, ...]) -> list[Call]:
    return [Call(Subscript, [x], {"index": index}) for index in indices]


def subscripts(x: Tensor, indices: tuple[Index, ...]) -> list[Tensor]:
    """A view for each index, which must be valid. A plain eager call on the CPU takes a fast path
    around `apply`."""
    if type(x._data) is not np.ndarray or modes.builder or modes.dialect or op_hooks:
        return [apply(Subscript, x, index=index) for index in indices]
    storage, logical, arrays = x._storage, logical_layout(x), cpu_subscripts(x._data, indices)
    aliases = arrays if logical is x._data else cpu_subscripts(logical, indices)
    views = list(map(wrap, arrays, itertools.repeat(storage)))
    for view, alias in zip(views, aliases, strict=True):
        view._logical = alias
    if not modes.grad:
        return views
    source, version = x._source(), storage.version
    parents, nothing, caller = (source,), dict[int, Any](), note_call(2)
    for view, call in zip(views, _subscript_calls(spec_of(x), indices), strict=True):
        view._view = View(Subscript, call.attributes, x, source, version, x._former)
        if source is not None:  # as `link` does, for a rule that saves nothing
            view._node, view._stop_gradient = (node := Node()), False
            node.call, node.parents, node.saved, node.caller = call, parents, nothing, caller
    return views


def index_select(x: Tensor, index: Tensor, axis: int = 0, name: str | None = None) -> Tensor:
    """A copy of the entries at `index` along `axis`.

    `index` is a vector of integers, and its length becomes the size of that axis. PyTorch's order,
    `index_select(x, axis, index)`, works too.

    >>> paddle.index_select(to_tensor([[1, 2, 3], [4, 5, 6]]), to_tensor([2, 0]), 1).tolist()
    [[3, 1], [6, 4]]
    """
    if isinstance(index, int) and isinstance(axis, Tensor):
        index, axis = axis, index
    if len(shape_of(index)) > 1 or dtype_of(index).kind not in "iu":
        raise op_error(
            ValueError, f"index must be a vector of integers, got {dtype_of(index)}{index.shape}"
        )
    selected = getitem(x, (*[slice(None)] * axis_of(axis, len(shape_of(x))), index))
    return selected if index.ndim else selected.clone()


def gather(
    x: Tensor,
    index: Tensor,
    axis: int | None = None,
    name: str | None = None,
    *,
    dim: int | None = None,
) -> Tensor:
    """A copy of the entries at `index` along `axis`, which by default are rows.

    It is `index_select`, but `index` may also be a column `[n, 1]`. PyTorch's form,
    `gather(x, dim, index)`, picks single elements instead: it is `take_along_axis` without
    broadcasting.

    >>> paddle.gather(to_tensor([[1, 2], [3, 4], [5, 6]]), to_tensor([2, 0])).tolist()
    [[5, 6], [1, 2]]
    """
    if isinstance(index, int) and isinstance(axis, Tensor):
        index, axis, dim = axis, None, index
    if dim is not None:
        if axis is not None:
            raise op_error(TypeError, "give axis or dim, not both")
        return x.take_along_axis(index, dim, False)
    is_column = shape_of(index)[1:] == (1,)
    return index_select(x, index.flatten() if is_column else index, axis or 0)


def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    """The coordinates of the nonzero elements in row-major order, as int64 `[count, x.ndim]`.

    With `as_tuple`, it returns a vector `[count]` for each axis, which together can index `x`.

    >>> paddle.nonzero(to_tensor([[0, 7], [8, 0]])).tolist()
    [[0, 1], [1, 0]]
    """
    coordinates = apply(Nonzero, x)
    return tuple(column.clone() for column in _columns(coordinates)) if as_tuple else coordinates


def where(
    condition: Tensor, x: Operand | None = None, y: Operand | None = None, name: str | None = None
) -> Tensor:
    """Take each element from `x` where the bool `condition` is true, and from `y` elsewhere.

    All three broadcast, and `x` and `y` may be numbers. Without them, it is
    `nonzero(condition, as_tuple=True)`.

    >>> x = to_tensor([-1.0, 2.0, -3.0])
    >>> paddle.where(x > 0, x, 0).tolist()
    [0.0, 2.0, 0.0]
    """
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)  # type: ignore[no-any-return]
    if x is None or y is None:
        raise op_error(ValueError, "needs both x and y, or neither")
    return apply(Select, condition, *promote(x, y))
