"""Asking about shapes, and giving tensors shapes that fit together."""

from collections.abc import Sequence
from typing import Any

from imperative.core import op
from imperative.core.arguments import Ints, integers
from imperative.core.tensor import Tensor, shape_of, size_of
from imperative.ops.creation import full, on_device_of, to_tensor
from imperative.ops.manipulation import expand

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_shape", "broadcast_shapes",
    "broadcast_tensors", "is_empty", "rank",
]  # fmt: skip

# For each rank that is wanted, the axes that a tensor of rank 0, 1... gains.
_NEW_AXES = {1: [[0]], 2: [[0, 1], [0]], 3: [[0, 1, 2], [0, 2], [2]]}


def rank(input: Tensor) -> Tensor:
    """`ndim`, as a 0-D int32 tensor."""
    count = len(shape_of(input))
    with on_device_of(input):
        return full([], count, "int32")


def is_empty(x: Tensor, name: str | None = None) -> Tensor:
    """Whether `x` has no elements, as a 0-D bool tensor."""
    size = size_of(x)
    with on_device_of(x):
        return full([], size, "int64") == 0


def at_least(value: Any, ndim: int) -> Tensor:
    """`value` as a tensor of at least `ndim` axes."""
    x = value if isinstance(value, Tensor) else to_tensor(value)
    return x.unsqueeze(_NEW_AXES[ndim][x.ndim]) if x.ndim < ndim else x


def _each_at_least(inputs: Sequence[Any], ndim: int) -> Any:
    only = inputs[0] if len(inputs) == 1 else None
    if isinstance(only, list | tuple) and only and all(isinstance(x, Tensor) for x in only):
        inputs = only
    results = [at_least(x, ndim) for x in inputs]
    return results[0] if len(results) == 1 else results


def atleast_1d(*inputs: Any, name: str | None = None) -> Any:
    """Each input, or if it is 0-D a view of shape `[1]`. Several inputs give a list."""
    return _each_at_least(inputs, 1)


def atleast_2d(*inputs: Any, name: str | None = None) -> Any:
    """Each input with at least two axes: a view in which `[]` is `[1, 1]` and `[n]` is `[1, n]`.

    Several inputs give a list.
    """
    return _each_at_least(inputs, 2)


def atleast_3d(*inputs: Any, name: str | None = None) -> Any:
    """Each input, or a view in which `[n]` is `[1, n, 1]` and `[m, n]` is `[m, n, 1]`.

    Several inputs give a list.
    """
    return _each_at_least(inputs, 3)


def broadcast_shapes(*shapes: Ints) -> list[int]:
    """The shape that tensors of these shapes broadcast to. A size of -1 is not known.

    >>> paddle.broadcast_shapes([2, 1], [3], [-1, 1, 1])
    [-1, 2, 3]
    """
    given = [integers(shape, "a size", minimum=-1) for shape in shapes]
    sizes = list(op.broadcast_shape((), *[tuple(1 if n == -1 else n for n in s) for s in given]))
    for shape in given:
        for axis, size in enumerate(shape, -len(shape)):
            if size == -1 and sizes[axis] == 1:
                sizes[axis] = -1
    return sizes


def broadcast_shape(x_shape: Ints, y_shape: Ints) -> list[int]:
    """The shape that tensors of these two shapes broadcast to. See `broadcast_shapes`."""
    return broadcast_shapes(x_shape, y_shape)


def broadcast_tensors(input: Sequence[Tensor], name: str | None = None) -> list[Tensor]:
    """Copies of the tensors, all broadcast to one shape."""
    shape = op.broadcast_shape((), *map(shape_of, input))
    return [expand(x, shape) for x in input]
