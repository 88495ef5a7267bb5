"""Joining tensors along an axis, and cutting them apart."""

import itertools
from collections.abc import Sequence

from imperative.core.arguments import Ints, axis_of, integer, integers, takes_dim
from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec, common_dtype
from imperative.core.schema import Axis
from imperative.core.tensor import Tensor, shape_of
from imperative.ops.arithmetic import promoted_dtype
from imperative.ops.indexing import narrow

__all__ = ["add_n", "cat", "chunk", "concat", "split", "stack"]


def _pieces(x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [narrow(x, axis, start, stop) for start, stop in bounds]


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
        return _pieces(dout, axis, [part.shape[axis] for part in parts_spec])


def _first_rank(x: Sequence[Tensor]) -> int:
    if len(x) == 0:
        raise op_error(ValueError, "needs at least one tensor, got none")
    return len(shape_of(x[0]))


@takes_dim
def concat(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """Join along an existing axis."""
    axis = axis_of(axis, _first_rank(x))
    dtype = promoted_dtype(list(x))
    return apply(Concat, *[part.astype(dtype) for part in x], axis=axis)


@takes_dim
def stack(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """Join along a new axis."""
    axis = axis_of(axis, _first_rank(x) + 1)
    if any(shape_of(part) != shape_of(x[0]) for part in x):
        raise op_error(ValueError, f"shapes must be equal, got {[part.shape for part in x]}")
    return concat([part.unsqueeze(axis) for part in x], axis)


def split(x: Tensor, num_or_sections: Ints, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """Copies of some equal parts, or of parts with the given sizes, one of which may be -1."""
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
    return [piece.clone() for piece in _pieces(x, axis, sizes)]


@takes_dim
def chunk(x: Tensor, chunks: int, axis: int = 0, name: str | None = None) -> list[Tensor]:
    return split(x, chunks, axis)


def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape."""
    stacked = stack(inputs if isinstance(inputs, list | tuple) else [inputs])  # type: ignore[list-item]
    return stacked.sum(0, stacked.dtype)


cat = concat
