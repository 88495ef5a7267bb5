"""Joining tensors along an axis, and cutting them apart."""

import itertools
from collections.abc import Iterable, Sequence

from imperative.core.arguments import Ints, axis_of, integer, integers, takes_dim
from imperative.core.dispatch import apply, apply_all
from imperative.core.errors import op_error
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_dtype
from imperative.core.schema import Axis, Index, Shape
from imperative.core.symbolic_sizes import is_symbolic
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.views import as_root
from imperative.ops.arithmetic import promoted_dtype
from imperative.ops.indexing import AddSlices, indices_along, subscripts
from imperative.ops.manipulation import with_shape

__all__ = ["add_n", "cat", "chunk", "concat", "split", "stack"]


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


@takes_dim
def concat(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """Join along an existing axis."""
    axis = axis_of(axis, _first_rank(x))
    if len(set(map(dtype_of, x))) > 1 or modes.widened:
        dtype = promoted_dtype(list(x))
        x = [part.astype(dtype) for part in x]
    return apply(Concat, *x, axis=axis)


@takes_dim
def stack(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """Join along a new axis."""
    axis = axis_of(axis, _first_rank(x) + 1)
    shape = shape_of(x[0])
    if list(map(shape_of, x)).count(shape) < len(x):
        raise op_error(ValueError, f"shapes must be equal, got {[part.shape for part in x]}")
    if axis == len(shape) or is_symbolic(shape[axis]):
        return concat([part.unsqueeze(axis) for part in x], axis)
    # The same elements in the same order, without a view of each part.
    return as_root(with_shape(concat(x, axis), (*shape[:axis], len(x), *shape[axis:])))


def _sections(x: Tensor, num_or_sections: Ints, axis: int) -> tuple[int, Shape]:
    """The axis, and the size of each part."""
    shape = shape_of(x)
    if not shape:
        raise op_error(ValueError, "cannot split a 0-D tensor; give it an axis first")
    axis = axis_of(axis, len(shape))
    if isinstance(num_or_sections, list | tuple):
        given = integers(num_or_sections, "a section", minimum=-1)
        rest = shape[axis] - sum(given) - 1
        sizes = [rest if size == -1 else size for size in given]
        is_valid = given.count(-1) <= 1 and min(sizes, default=0) >= 0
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
    """Copies of some equal parts, or of parts with the given sizes, one of which may be -1."""
    axis, sizes = _sections(x, num_or_sections, axis)
    if len(sizes) < 2:
        return [x.clone() for _ in sizes]
    return list(apply_all(Split, (x,), {"axis": axis, "sizes": sizes}))


@takes_dim
def chunk(x: Tensor, chunks: int, axis: int = 0, name: str | None = None) -> list[Tensor]:
    return split(x, chunks, axis)


def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape."""
    stacked = stack(inputs if isinstance(inputs, list | tuple) else [inputs])  # type: ignore[list-item]
    return stacked.sum(0, stacked.dtype)


cat = concat
