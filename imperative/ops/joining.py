"""Joining tensors along an axis, and cutting them apart."""

import itertools
from collections.abc import Iterable, Sequence

from imperative.core.arguments import Ints, also_spelled, axis_of, integer, integers
from imperative.core.dispatch import apply, apply_all
from imperative.core.errors import op_error
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_dtype
from imperative.core.schema import Axis, Index, Shape
from imperative.core.symbolic_sizes import is_symbolic, presumed
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.views import as_root
from imperative.ops.indexing import AddSlices, indices_along, subscripts
from imperative.ops.manipulation import with_shape
from imperative.ops.promotion import promoted_dtype
from imperative.ops.shapes import at_least

__all__ = [
    "add_n", "cat", "chunk", "column_stack", "concat", "dsplit", "dstack", "hsplit", "hstack",
    "split", "split_with_sizes", "stack", "tensor_split", "vsplit", "vstack",
]  # fmt: skip


def _cuts(axis: int, sizes: Iterable[int]) -> tuple[Index, ...]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return indices_along(axis, [(start, stop, None) for start, stop in bounds])


class Concat(Op):
    def infer(*parts: Spec, axis: Axis) -> Spec:
        first = parts[0]
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for part in parts:
            others = part.ndim, part.shape[:axis], part.shape[axis + 1 :]
            if not part.ndim or others != (first.ndim, before, after):
                shapes = ", ".join(str(list(part.shape)) for part in parts)
                raise op_error(
                    ValueError, f"shapes {shapes} must have axis {axis} and agree elsewhere"
                )
        length = sum(part.shape[axis] for part in parts)
        return Spec((*before, length, *after), common_dtype(*parts))

    def grad(dout: Tensor, parts_spec: tuple[Spec, ...], axis: int) -> list[Tensor]:
        return subscripts(dout, _cuts(axis, [part.shape[axis] for part in parts_spec]))


class Split(Op):
    """Copies of two or more parts."""

    def infer(x: Spec, *, axis: Axis, sizes: Shape) -> tuple[Spec, ...]:
        if len(sizes) < 2 or sum(sizes) != x.shape[axis]:
            raise op_error(ValueError, f"cannot split axis {axis} of {x} into {list(sizes)}")
        return tuple(Spec((*x.shape[:axis], n, *x.shape[axis + 1 :]), x.dtype) for n in sizes)

    def grad_x(douts: list[Tensor | None], x_spec: Spec, axis: int, sizes: Shape) -> Tensor:
        are_used = [dout is not None for dout in douts]
        indices = tuple(itertools.compress(_cuts(axis, sizes), are_used))
        values = itertools.compress(douts, are_used)
        return apply(AddSlices, None, *values, shape=x_spec.shape, indices=indices)

    def decompose(x: Tensor, *, axis: int, sizes: Shape) -> list[Tensor]:
        return [piece.clone() for piece in subscripts(x, _cuts(axis, sizes))]


def _first_rank(x: Sequence[Tensor]) -> int:
    if len(x) == 0:
        raise op_error(ValueError, "needs at least one tensor, got none")
    return len(shape_of(x[0]))


def concat(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """Join a list of tensors along an existing axis.

    Their sizes on all other axes must be equal. Different dtypes are promoted to a common one.

    >>> a, b = to_tensor([[1, 2]]), to_tensor([[3, 4]])
    >>> paddle.concat([a, b]).tolist(), paddle.concat([a, b], axis=1).tolist()
    ([[1, 2], [3, 4]], [[1, 2, 3, 4]])
    """
    if modes.follows_paddle and isinstance(x, list | tuple):  # scalars once had the shape [1]
        x = [part if shape_of(part) else part.reshape([1]) for part in x]
    axis = axis_of(axis, _first_rank(x))
    if len(set(map(dtype_of, x))) > 1 or modes.widened:
        dtype = promoted_dtype(list(x))
        x = [part.astype(dtype) for part in x]
    return apply(Concat, *x, axis=axis)


def stack(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """Join a list of tensors of one shape along a new axis, which is `axis` in the result.

    >>> a, b = to_tensor([1, 2]), to_tensor([3, 4])
    >>> paddle.stack([a, b]).tolist(), paddle.stack([a, b], axis=1).tolist()
    ([[1, 2], [3, 4]], [[1, 3], [2, 4]])
    """
    axis = axis_of(axis, _first_rank(x) + 1)
    shape = shape_of(x[0])
    if list(map(shape_of, x)).count(shape) < len(x):
        raise op_error(ValueError, f"shapes must be equal, got {[part.shape for part in x]}")
    if axis == len(shape) or is_symbolic(shape[axis]):
        return concat([part.unsqueeze(axis) for part in x], axis)
    # The same elements in the same order, without a view of each part.
    return as_root(with_shape(concat(x, axis), (*shape[:axis], len(x), *shape[axis:])))


def hstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Join along axis 1, or vectors and numbers end to end."""
    parts = [at_least(part, 1) for part in x]
    return concat(parts, 0 if _first_rank(parts) == 1 else 1)


def vstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Join along axis 0. A vector counts as one row."""
    return concat([at_least(part, 2) for part in x], 0)


def dstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Join along axis 2, after `atleast_3d`."""
    return concat([at_least(part, 3) for part in x], 2)


def column_stack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Join along axis 1. A vector counts as one column."""
    return concat([part if len(shape_of(part)) > 1 else at_least(part, 2).T for part in x], 1)


def _axis_to_split(x: Tensor, axis: int) -> int:
    if not shape_of(x):
        raise op_error(ValueError, "cannot split a 0-D tensor; give it an axis first")
    return axis_of(axis, x.ndim)


def _sections(x: Tensor, num_or_sections: Ints, axis: int) -> tuple[int, Shape]:
    """The axis, and the size of each part."""
    shape, axis = shape_of(x), _axis_to_split(x, axis)
    if isinstance(num_or_sections, list | tuple):
        given = integers(num_or_sections, "a section", minimum=-1)
        rest = shape[axis] - sum(given) - 1
        sizes = [rest if size == -1 else size for size in given]
        is_valid = given.count(-1) <= 1 and all(presumed(size, ">=", 0) for size in sizes)
    else:
        count = integer(num_or_sections, "the number of parts", minimum=1)
        sizes, is_valid = [shape[axis] // count] * count, True
    if not is_valid or sum(sizes) != shape[axis]:
        raise op_error(
            ValueError,
            f"cannot split size {shape[axis]} into {num_or_sections}; give a number that "
            "divides it, or sizes that add up to it",
        )
    return axis, tuple(sizes)


def split_views(x: Tensor, num_or_sections: Ints, axis: int) -> list[Tensor]:
    """`split` without the copies, for a function that only reads the parts."""
    return subscripts(x, _cuts(*_sections(x, num_or_sections, axis)))


def split(x: Tensor, num_or_sections: Ints, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """Cut `x` into parts along `axis`, and return a list of copies.

    `num_or_sections` is the number of equal parts, which must divide the size of the axis, or a
    list of the parts' sizes, in which one -1 stands for the rest. Note that PyTorch's `split` takes
    a number to be the size of each part.

    >>> [part.tolist() for part in paddle.split(paddle.arange(6), 2)]
    [[0, 1, 2], [3, 4, 5]]
    >>> [part.tolist() for part in paddle.split(paddle.arange(6), [2, -1])]
    [[0, 1], [2, 3, 4, 5]]
    """
    axis, sizes = _sections(x, num_or_sections, axis)
    if len(sizes) < 2:
        return [x.clone() for _ in sizes]
    return list(apply_all(Split, (x,), {"axis": axis, "sizes": sizes}))


def chunk(x: Tensor, chunks: int, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """Cut `x` into `chunks` equal parts along `axis`, and return a list of copies.

    `chunks` must divide the size of the axis. `tensor_split` allows unequal parts.

    >>> [part.shape for part in paddle.zeros([2, 6]).chunk(3, axis=1)]
    [[2, 2], [2, 2], [2, 2]]
    """
    return split(x, chunks, axis)


def split_with_sizes(x: Tensor, split_sizes: Ints, dim: int = 0) -> list[Tensor]:
    """Cut `x` along `dim` into a list of views with the sizes `split_sizes`."""
    return split_views(x, integers(split_sizes, "split_sizes", minimum=0), dim)


@also_spelled(
    indices_or_sections="num_or_indices", indices="num_or_indices", sections="num_or_indices"
)
def tensor_split(
    x: Tensor, num_or_indices: Ints, axis: int = 0, name: str | None = None
) -> list[Tensor]:
    """Cut `x` along `axis` into a number of nearly equal parts, or at a list of indices.

    The parts are copies. If a number does not divide the axis, the first parts are larger by one.

    >>> [part.tolist() for part in paddle.tensor_split(paddle.arange(5), 2)]
    [[0, 1, 2], [3, 4]]
    >>> [part.tolist() for part in paddle.tensor_split(paddle.arange(5), [1, 3])]
    [[0], [1, 2], [3, 4]]
    """
    axis = _axis_to_split(x, axis)
    if isinstance(num_or_indices, Sequence) or getattr(num_or_indices, "shape", None):
        cuts = itertools.pairwise([0, *integers(num_or_indices, "an index"), None])
        parts = subscripts(x, indices_along(axis, [(start, stop, None) for start, stop in cuts]))
        return [part.clone() for part in parts]
    count, size = integer(num_or_indices, "the number of parts", minimum=1), shape_of(x)[axis]
    return split(x, [(size + count - 1 - i) // count for i in range(count)], axis)


def hsplit(x: Tensor, num_or_indices: Ints, name: str | None = None) -> list[Tensor]:
    """`tensor_split` along axis 1, or along a vector."""
    return tensor_split(x, num_or_indices, 1 if len(shape_of(x)) > 1 else 0)


def vsplit(x: Tensor, num_or_indices: Ints, name: str | None = None) -> list[Tensor]:
    """`tensor_split` along axis 0."""
    return tensor_split(x, num_or_indices, 0)


def dsplit(x: Tensor, num_or_indices: Ints, name: str | None = None) -> list[Tensor]:
    """`tensor_split` along axis 2."""
    return tensor_split(x, num_or_indices, 2)


def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape. Among tensors of shape `[1]`, some may be 0-D."""
    terms = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    if {shape_of(x) for x in terms} == {(), (1,)}:  # as a model's losses may be
        terms = [x.reshape([1]) for x in terms]
    stacked = stack(terms)
    return stacked.sum(0, stacked.dtype)


cat = concat
