"""Copies with the elements repeated, turned round or left out."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from imperative.core.arguments import Ints, axes_of, axis_of, integer, integers, one_of
from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_dtype, expect_shape
from imperative.core.schema import Rank2Up
from imperative.core.symbolic_sizes import maximum
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.views import ViewOp
from imperative.ops.creation import arange, full, on_device_of, zeros
from imperative.ops.gathering import coordinates
from imperative.ops.indexing import index_select, indices_along, narrow, subscripts, where
from imperative.ops.joining import concat
from imperative.ops.manipulation import broadcast, permute, with_shape

__all__ = [
    "diag", "diagonal", "flip", "meshgrid", "repeat_interleave", "reverse", "roll", "rot90",
    "slice", "strided_slice", "tile", "tril", "triu", "unbind", "unstack",
]  # fmt: skip


def tile(x: Tensor, repeat_times: Ints, *more: int, name: str | None = None) -> Tensor:
    """Repeat the whole tensor `repeat_times[i]` times along each axis `i`.

    If `repeat_times` and the shape differ in length, the shorter one gets leading ones.

    >>> paddle.tile(to_tensor([1, 2]), [2, 2]).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    counts = integers((repeat_times, *more) if more else repeat_times, "repeat_times", minimum=0)
    shape = (1,) * (len(counts) - len(shape_of(x))) + shape_of(x)
    pairs = list(zip((1,) * (len(shape) - len(counts)) + counts, shape, strict=True))
    spaced = with_shape(x, tuple(n for size in shape for n in (1, size)))
    copies = broadcast(spaced, tuple(n for pair in pairs for n in pair)).clone()
    return with_shape(copies, tuple(count * size for count, size in pairs))


def repeat_interleave(
    x: Tensor,
    repeats: int | Tensor,
    axis: int | None = None,
    name: str | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each entry along `axis`, or each element of the flattened tensor, in its place.

    `repeats` is one count for all, or a vector with a count for each. `output_size`, if given, must
    be the size of that axis in the result.

    >>> paddle.repeat_interleave(to_tensor([1, 2]), 2).tolist()
    [1, 1, 2, 2]
    """
    x = x.flatten() if axis is None or not shape_of(x) else x
    along, counts = axis_of(axis or 0, x.ndim), integers(repeats, "repeats", minimum=0)
    size = shape_of(x)[along]
    if len(counts) != 1 and len(counts) != size:
        raise op_error(ValueError, f"repeats must be one number or {size}, got {len(counts)}")
    if output_size is not None:
        one_of(output_size, "output_size", [size * counts[0] if len(counts) == 1 else sum(counts)])
    if len(counts) != 1:
        positions = np.repeat(np.arange(len(counts)), np.array(counts, int))
        return x[(*[builtins.slice(None)] * along, positions)]
    with on_device_of(x):
        return index_select(x, arange(size * counts[0]) // maximum(counts[0], 1), along)


def flip(x: Tensor, axis: Ints, name: str | None = None) -> Tensor:
    """A copy with the order of the entries reversed along one axis, or a list of axes.

    >>> paddle.flip(to_tensor([[1, 2], [3, 4]]), -1).tolist()
    [[2, 1], [4, 3]]
    """
    axes = axes_of(axis, len(shape_of(x))) if integers(axis, "axis") else ()
    return x[
        tuple(builtins.slice(None, None, -1 if i in axes else None) for i in range(x.ndim))
    ].clone()


def roll(x: Tensor, shifts: Ints, axis: Ints | None = None, name: str | None = None) -> Tensor:
    """Shift the entries along `axis` to higher positions. Those that leave one end enter the other.

    `shifts` and `axis` are integers, or equally long lists. A negative shift goes the other way.
    Without `axis`, the flattened tensor is shifted, and then gets its shape back.

    >>> paddle.roll(to_tensor([1, 2, 3, 4]), 1).tolist()
    [4, 1, 2, 3]
    """
    if axis is None:
        return with_shape(roll(x.flatten(), shifts, 0), shape_of(x))
    distances, axes = integers(shifts, "shifts"), integers(axis, "axis")
    if len(distances) != len(axes):
        raise op_error(ValueError, f"shifts {shifts} and axis {axis} must be equally long")
    out = x
    for distance, along in zip(
        distances, (axis_of(i, len(shape_of(x))) for i in axes), strict=True
    ):
        if x.ndim and (size := shape_of(x)[along]):
            cut = -distance % size
            out = concat([narrow(out, along, cut, size), narrow(out, along, 0, cut)], along)
    return x.clone() if out is x else out


def _diagonal_numbers(x: Tensor) -> Tensor:
    """For each element of the last two axes, how far it is above the main diagonal."""
    if len(shape_of(x)) < 2:
        raise op_error(ValueError, f"needs at least 2 axes, got {x.shape}")
    rows, columns = shape_of(x)[-2:]
    return coordinates(x, columns, 1, 2) - coordinates(x, rows, 0, 2)


def triu(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """The upper triangle of each matrix in `[..., m, n]`, with zeros below it.

    It keeps the elements with `column - row >= diagonal`.
    """
    return where(_diagonal_numbers(x) >= integer(diagonal, "diagonal"), x, False)


def tril(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """The lower triangle of each matrix in `[..., m, n]`, with zeros above it.

    It keeps the elements with `column - row <= diagonal`.

    >>> paddle.tril(paddle.ones([2, 3], "int64")).tolist()
    [[1, 0, 0], [1, 1, 0]]
    """
    return where(_diagonal_numbers(x) <= integer(diagonal, "diagonal"), x, False)


class Diagonal(ViewOp):
    """Of the square matrices in the last two axes."""

    def infer(x: Rank2Up) -> Spec:
        if x.shape[-1] != x.shape[-2]:
            raise op_error(ValueError, f"needs square matrices, got {x}")
        return Spec(x.shape[:-1], x.dtype)

    def grad_x(dout: Tensor, x_spec: Spec) -> Tensor:
        return apply(ReplaceDiagonal, zeros(*x_spec), dout)

    def decompose(x: Tensor) -> Tensor:
        steps = coordinates(x, shape_of(x)[-1], 0, 1)
        return x[..., steps, steps]

    def write_back(parent: Spec) -> Any:
        return ReplaceDiagonal, True, {}


class ReplaceDiagonal(Op):
    """A copy of x, with value in place of its diagonal."""

    moves_data = True

    def infer(x: Rank2Up, value: Spec) -> Spec:
        expect_shape(value, "value", Diagonal.infer(x).shape)
        return Spec(x.shape, common_dtype(x, value))

    def grad_x(dout: Tensor) -> Tensor:
        return where(_diagonal_numbers(dout) == 0, False, dout)

    def grad_value(dout: Tensor) -> Tensor:
        return apply(Diagonal, dout)

    def decompose(x: Tensor, value: Tensor) -> Tensor:
        return where(_diagonal_numbers(x) == 0, value.unsqueeze(-1), x)


def diagonal_view(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    shape, offset = shape_of(x), integer(offset, "offset")
    pair = axis_of(axis1, len(shape), "axis1"), axis_of(axis2, len(shape), "axis2")
    if pair[0] == pair[1]:
        raise op_error(
            ValueError, f"needs two different axes of {x.shape}, got {axis1} and {axis2}"
        )
    matrices = permute(x, (*(i for i in range(x.ndim) if i not in pair), *pair))
    top, left = max(-offset, 0), max(offset, 0)
    size = maximum(-maximum(top - shape[pair[0]], left - shape[pair[1]]), 0)
    return apply(Diagonal, matrices[..., top : top + size, left : left + size])


def diagonal(
    x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor:
    """The diagonal of the axes `axis1` and `axis2`, which a new last axis replaces.

    A positive `offset` chooses a diagonal above the main one. The result is a copy, but under
    `imperative run` a view, as in Paddle.
    """
    view = diagonal_view(x, offset, axis1, axis2)
    return view if modes.follows_paddle else view.clone()


def diag(x: Tensor, offset: int = 0, padding_value: float = 0, name: str | None = None) -> Tensor:
    """The diagonal of a matrix, or given a vector, a matrix with that diagonal.

    A positive `offset` chooses a diagonal above the main one. `padding_value` fills the rest of a
    new matrix.
    """
    if len(shape_of(x)) not in (1, 2):
        raise op_error(ValueError, f"needs a vector or a matrix, got {x.shape}")
    if x.ndim == 2:
        return diagonal_view(x, offset).clone()
    size = shape_of(x)[0] + abs(integer(offset, "offset"))
    with on_device_of(x):
        out = full([size, size], padding_value, dtype_of(x))
    diagonal_view(out, offset)[...] = x
    return out


def meshgrid(*args: Any, indexing: str = "ij", name: str | None = None) -> list[Tensor]:
    """Coordinate grids: from vectors of lengths `n1, n2, ...`, as many tensors `[n1, n2, ...]`.

    Tensor `i` has vector `i` along axis `i`, repeated along the others. The vectors come as
    separate arguments or as one list. `indexing="xy"` swaps the first two axes, as NumPy does by
    default.

    >>> rows, columns = paddle.meshgrid(paddle.arange(2), paddle.arange(3))
    >>> rows.tolist(), columns.tolist()
    ([[0, 0, 0], [1, 1, 1]], [[0, 1, 2], [0, 1, 2]])
    """
    vectors = list(args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args)
    if any(len(shape_of(vector)) > 1 for vector in vectors):
        raise op_error(ValueError, f"needs vectors, got {[vector.shape for vector in vectors]}")
    if one_of(indexing, "indexing", ("ij", "xy")) == "xy" and len(vectors) > 1:
        second, first, *rest = meshgrid(vectors[1], vectors[0], *vectors[2:])
        return [first, second, *rest]
    shape = tuple(shape_of(vector.flatten())[0] for vector in vectors)
    return [
        broadcast(with_shape(vector, (shape[i],) + (1,) * (len(shape) - i - 1)), shape).clone()
        for i, vector in enumerate(vectors)
    ]


def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """A list of views, one for each entry along `axis`, without that axis. It undoes `stack`."""
    if not shape_of(input):
        raise op_error(ValueError, "cannot unbind a 0-D tensor; give it an axis first")
    axis = axis_of(axis, input.ndim)
    positions = range(shape_of(input)[axis])
    if input.ndim == 1:  # a dialect may give these a shape
        return [input[i,] for i in positions]
    return subscripts(input, indices_along(axis, positions))


def slice(input: Tensor, axes: Sequence[int], starts: Ints, ends: Ints) -> Tensor:
    """A view of `starts[i]:ends[i]` along each axis `axes[i]`, as in a Python slice."""
    bounds = integers(axes, "axes"), integers(starts, "starts"), integers(ends, "ends")
    if len(set(map(len, bounds))) > 1:
        raise op_error(ValueError, f"axes, starts and ends must be equally long, got {bounds}")
    for axis, start, end in zip(*bounds, strict=True):
        input = narrow(input, axis_of(axis, len(shape_of(input))), start, end)
    return input


def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """As `unbind`, but the parts are copies. `num`, if given, must be the size of the axis."""
    parts = x.unbind(axis)
    one_of(num, "num", (None, len(parts)))
    return [part.clone() for part in parts]


def strided_slice(
    x: Tensor, axes: Ints, starts: Ints, ends: Ints, strides: Ints, name: str | None = None
) -> Tensor:
    """A view of `starts[i]:ends[i]:strides[i]` along each axis `axes[i]`, as in a Python slice."""
    lists = [integers(each, "an index") for each in (axes, starts, ends, strides)]
    if len(set(map(len, lists))) != 1:
        raise op_error(ValueError, f"axes, starts, ends and strides must be equally long: {lists}")
    key = [builtins.slice(None)] * len(shape_of(x))
    for axis, *bounds in zip(*lists, strict=True):
        key[axis_of(axis, x.ndim)] = builtins.slice(*bounds)
    return x[tuple(key)]


def rot90(x: Tensor, k: int = 1, axes: Sequence[int] = (0, 1), name: str | None = None) -> Tensor:
    """Rotate by `k` quarter turns in the plane of two `axes`, from the first towards the second.

    >>> paddle.rot90(to_tensor([[1, 2], [3, 4]])).tolist()
    [[2, 4], [1, 3]]
    """
    plane = [axis_of(axis, len(shape_of(x))) for axis in axes]
    if len(plane) != 2 or plane[0] == plane[1]:
        raise op_error(ValueError, f"needs two different axes of {x.shape}, got {axes}")
    for _ in range(integer(k, "k") % 4):
        x = x.flip(plane[1]).transpose(*plane)
    return x.clone()


reverse = flip
