"""Putting values on diagonals. Each function gives a new tensor."""

from collections.abc import Sequence

from imperative.core.arguments import integer
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.views import as_root
from imperative.ops.arithmetic import Operand
from imperative.ops.creation import in_dtype_of, on_device_of, zeros
from imperative.ops.gathering import coordinates
from imperative.ops.indexing import where
from imperative.ops.manipulation import clone, moveaxis
from imperative.ops.promotion import promoted_dtype
from imperative.ops.rearranging import diag, diagonal_view
from imperative.ops.shapes import at_least

__all__ = [
    "block_diag", "diag_embed", "diagflat", "diagonal_scatter", "fill_diagonal_tensor", "trace",
]  # fmt: skip


def trace(
    x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor:
    """The sum of the elements that `diagonal` selects. Integers under 32 bits add up as int64."""
    dtype = dtype_of(x)
    return diagonal_view(x, offset, axis1, axis2).sum(-1, dtype if dtype.itemsize >= 4 else None)


def diagonal_scatter(
    x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor:
    """A copy of `x` with `y` written over the diagonal that `diagonal` selects."""
    diagonal_view(out := clone(x), offset, axis1, axis2)[...] = y
    return out


def fill_diagonal_tensor(
    x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, name: str | None = None
) -> Tensor:
    """`diagonal_scatter`, with other names for the axes."""
    return diagonal_scatter(x, y, offset, dim1, dim2)


def fill_diagonal(
    x: Tensor, value: Operand, offset: int = 0, wrap: bool = False, name: str | None = None
) -> Tensor:
    """`value` at [i, ..., i, i + offset]. More than two axes must have equal sizes.

    With `wrap`, the diagonal of a tall matrix starts again one row after it ends.
    """
    shape = shape_of(x)
    if len(shape) < 2 or (len(shape) > 2 and shape.count(shape[0]) < len(shape)):
        raise op_error(ValueError, f"needs a matrix, or more axes of one size, got {x.shape}")
    rows, *middle, columns = (coordinates(x, n, axis, len(shape)) for axis, n in enumerate(shape))
    is_chosen = columns - (rows % (shape[-1] + 1) if wrap else rows) == integer(offset, "offset")
    for positions in middle:
        is_chosen = is_chosen & (positions == rows)
    return where(is_chosen, in_dtype_of(x, value), x)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices with the last axis of `input` as a diagonal, and zeros elsewhere.

    Their rows and columns are the axes `dim1` and `dim2` of the result.

    >>> paddle.diag_embed(paddle.to_tensor([[1, 2], [3, 4]])).tolist()
    [[[1, 0], [0, 2]], [[3, 0], [0, 4]]]
    """
    if not shape_of(input := at_least(input, 0)):
        raise op_error(ValueError, "needs at least one axis, got a 0-D tensor")
    *batch, length = shape_of(input)
    size = length + abs(integer(offset, "offset"))
    with on_device_of(input):
        out = zeros([*batch, size, size], dtype_of(input))
    diagonal_view(out, offset, -2, -1)[...] = input
    return as_root(moveaxis(out, [-2, -1], [dim1, dim2]))


def diagflat(x: Tensor, offset: int = 0, name: str | None = None) -> Tensor:
    """A matrix with all the elements of `x` on a diagonal, and zeros elsewhere."""
    return diag(x.flatten(), offset)


def block_diag(inputs: Sequence[Tensor], name: str | None = None) -> Tensor:
    """A matrix with these blocks along its diagonal, and zeros elsewhere. A vector is one row."""
    blocks = [at_least(x, 2) for x in inputs]
    if not blocks or any(block.ndim > 2 for block in blocks):
        raise op_error(ValueError, f"needs one or more matrices, got {[x.shape for x in blocks]}")
    heights, widths = zip(*map(shape_of, blocks), strict=True)
    with on_device_of(blocks[0]):
        out = zeros([sum(heights), sum(widths)], promoted_dtype(blocks))
    top = left = 0
    for block, height, width in zip(blocks, heights, widths, strict=True):
        out[top : top + height, left : left + width] = block
        top, left = top + height, left + width
    return out
