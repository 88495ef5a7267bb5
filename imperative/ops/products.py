"""Products and distances that are made of matrix products and elementwise ones."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from imperative.core.arguments import axis_of, integer, integers, number, one_of
from imperative.core.dtypes import INT64, is_inexact
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.op import broadcast_shape
from imperative.core.symbolic_sizes import hints, maximum
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import as_float, difference, promote
from imperative.ops.creation import on_device_of
from imperative.ops.formulas import formula
from imperative.ops.grids import triu_indices
from imperative.ops.joining import stack
from imperative.ops.linalg import addmm, inner_product, matmul, vector_norm
from imperative.ops.manipulation import broadcast, moveaxis, permute, with_shape
from imperative.ops.promotion import in_float32
from imperative.ops.solving import conjugate

__all__ = ["baddbmm", "cdist", "cross", "inner", "kron", "pdist", "tensordot", "vecdot"]

_FIRST_OF_SIZE_3 = 9  # Paddle's way to leave out the axis of `cross`
# For each of `cdist`'s modes, how many points it takes to use a matrix product.
_POINTS_FOR_A_PRODUCT = {
    "use_mm_for_euclid_dist_if_necessary": 26,
    "use_mm_for_euclid_dist": 0,
    "donot_use_mm_for_euclid_dist": math.inf,
}


def baddbmm(
    input: Tensor,
    x: Tensor,
    y: Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """`beta * input + alpha * bmm(x, y)`."""
    if len(shape_of(x)) != 3 or len(shape_of(y)) != 3:
        raise op_error(ValueError, f"needs [b, m, k] and [b, k, n], got {x.shape} and {y.shape}")
    return addmm(input, x, y, beta, alpha)


def _paired_axes(axes: Any, left: int, right: int) -> tuple[list[int], list[int]]:
    """From any of `tensordot`'s spellings, for operands of these ranks."""
    axes = axes.tolist() if hasattr(axes, "tolist") else axes
    if not isinstance(axes, list | tuple):
        if (count := integer(axes, "axes", minimum=0)) > min(left, right):
            raise op_error(ValueError, f"cannot sum over {count} axes of {min(left, right)}")
        return list(range(left - count, left)), list(range(count))
    is_nested = any(isinstance(each, list | tuple) or getattr(each, "ndim", 0) for each in axes)
    lists = [integers(each, "axes") for each in (axes if is_nested else [axes])]
    if len(lists) > 2:
        raise op_error(ValueError, f"axes must be one list or two, got {axes}")
    first, second = lists[0], lists[-1]
    own = [axis_of(axis, left) for axis in first + second[len(first) :]]
    other = [axis_of(axis, right) for axis in second + first[len(second) :]]
    if len(set(own)) < len(own) or len(set(other)) < len(other) or len(own) > min(left, right):
        raise op_error(ValueError, f"axes {axes} must name each axis at most once")
    return own, other


def tensordot(x: Tensor, y: Tensor, axes: Any = 2, name: str | None = None) -> Tensor:
    """Sum products over pairs of axes. The result has the other axes of `x`, then those of `y`.

    A size of 1 broadcasts. `axes` is one of:

    - a number `n`, for the last `n` axes of `x` and the first `n` of `y`;
    - one list of axes, for both operands;
    - a list for each operand. If one is shorter, the end of the other completes it.

    >>> paddle.tensordot(paddle.ones([2, 3, 4]), paddle.ones([3, 5]), [[1], [0]]).shape
    [2, 4, 5]
    """
    own, other = _paired_axes(axes, len(shape_of(x)), len(shape_of(y)))
    x = permute(x, (*[i for i in range(x.ndim) if i not in own], *own))
    y = permute(y, (*other, *[i for i in range(y.ndim) if i not in other]))
    rows, columns = shape_of(x)[: x.ndim - len(own)], shape_of(y)[len(own) :]
    depth = broadcast_shape(shape_of(x)[len(rows) :], shape_of(y)[: len(own)])
    left = with_shape(broadcast(x, rows + depth), (math.prod(rows), math.prod(depth)))
    right = with_shape(broadcast(y, depth + columns), (math.prod(depth), math.prod(columns)))
    return with_shape(matmul(left, right), rows + columns)


def inner(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The dot product of each vector along the last axis of `x` with each such vector of `y`.

    The result has the shape `x.shape[:-1] + y.shape[:-1]`. A 0-D operand just multiplies.
    """
    if not shape_of(x) or not shape_of(y):
        return x.multiply(y)
    if shape_of(x)[-1] != shape_of(y)[-1]:
        raise op_error(ValueError, f"the last sizes must be equal, got {x.shape} and {y.shape}")
    return tensordot(x, y, [-1])


@in_float32
def vecdot(x: Tensor, y: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The dot products of the vectors along `axis`, after broadcasting.

    Complex `x` is conjugated, and integers count as int64.
    """
    x, y = promote(conjugate(x), y)
    wide = dtype_of(x) if is_inexact(dtype_of(x)) else INT64
    shape = broadcast_shape(shape_of(x), shape_of(y))
    return inner_product(
        *[moveaxis(broadcast(each.astype(wide), shape), axis, -1) for each in (x, y)]
    )


def kron(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The Kronecker product: a block `x[i, j] * y` for each element of `x`, for any rank."""
    rank = max(len(shape_of(x)), len(shape_of(y)))
    outer, block = ((1,) * (rank - each.ndim) + shape_of(each) for each in (x, y))
    spaced_x = with_shape(x, tuple(n for size in outer for n in (size, 1)))
    spaced_y = with_shape(y, tuple(n for size in block for n in (1, size)))
    return with_shape(spaced_x * spaced_y, tuple(a * b for a, b in zip(outer, block, strict=True)))


@in_float32
def cross(x: Tensor, y: Tensor, axis: int | None = 9, name: str | None = None) -> Tensor:
    """The cross products of the 3-vectors along `axis`, by default the first axis of size 3."""
    shape = broadcast_shape(shape_of(x), shape_of(y))
    if axis is None or axis == _FIRST_OF_SIZE_3:
        axis = next((i for i, size in enumerate(shape) if size == 3), 0)
    axis = axis_of(axis, len(shape)) - len(shape)
    if not shape or any(each.ndim < -axis or shape_of(each)[axis] != 3 for each in (x, y)):
        raise op_error(ValueError, f"needs an axis of size 3 in both {x.shape} and {y.shape}")
    a, b = (broadcast(each, shape).unbind(axis) for each in (x, y))
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in [(1, 2), (2, 0), (0, 1)]], axis)


def multi_dot(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The product of a chain of matrices, in the order that takes the fewest multiplications.

    The first and the last may be vectors.
    """
    ranks = [len(shape_of(each)) for each in x]
    if len(x) < 2 or {*ranks[1:-1]} - {2} or {*ranks} - {1, 2}:
        raise op_error(ValueError, f"needs two or more matrices, got {[each.shape for each in x]}")
    chain = [x[0].unsqueeze(0) if ranks[0] == 1 else x[0], *x[1:-1]]
    chain.append(x[-1].unsqueeze(1) if ranks[-1] == 1 else x[-1])
    sizes = hints((*[shape_of(each)[0] for each in chain], shape_of(chain[-1])[1]))

    @functools.cache
    def _cheapest(start: int, stop: int) -> tuple[int, int]:
        """The cost of `chain[start:stop]`, and where its last product splits it."""
        ends = sizes[start] * sizes[stop]
        costs = (
            (_cheapest(start, cut)[0] + _cheapest(cut, stop)[0] + ends * sizes[cut], cut)
            for cut in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def _product(start: int, stop: int) -> Tensor:
        cut = _cheapest(start, stop)[1]
        return chain[start] if cut == start else matmul(_product(start, cut), _product(cut, stop))

    return with_shape(_product(0, len(chain)), shape_of(x[0])[:-1] + shape_of(x[-1])[1:])


def _distances(x: Tensor, y: Tensor, p: float) -> Tensor:
    gaps = difference(x, y)
    return vector_norm(gaps, p, (gaps.ndim - 1,)).squeeze(-1)


@formula
def _root_of_sum(products: Tensor, x_squares: Tensor, y_squares: Tensor) -> Tensor:
    squares = x_squares + y_squares - 2 * products
    return (is_zero := squares <= 0).where(0, is_zero.where(1, squares).sqrt())


def _distances_by_product(x: Tensor, y: Tensor) -> Tensor:
    """Squares cancel less about the points' own centre than about 0."""
    centre = y.isfinite().where(y.detach(), 0).sum(-2, keepdim=True) / maximum(shape_of(y)[-2], 1)
    x, y = x - centre, y - centre
    squares = x.square().sum(-1).unsqueeze(-1), y.square().sum(-1).unsqueeze(-2)
    return _root_of_sum(matmul(x, y, transpose_y=True), *squares)


@broadcasts_plainly
@in_float32
def cdist(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    name: str | None = None,
) -> Tensor:
    """The p-norm distance between each row of `x` and each row of `y`.

    `[..., m, k]` and `[..., n, k]` give `[..., m, n]`. For `p=2` and more than 25 rows it uses a
    matrix product. That is fast and needs no `[m, n, k]` array, but distances between near points
    are only accurate to the square root of the rounding error. To force either way, set
    `compute_mode` to "use_mm_for_euclid_dist" or "donot_use_mm_for_euclid_dist".

    >>> paddle.cdist(paddle.zeros([1, 2]), paddle.to_tensor([[3.0, 4.0], [0.0, 1.0]])).tolist()
    [[5.0, 1.0]]
    """
    left, right, p = shape_of(x), shape_of(y), number(p, "p", low=0)
    if len(left) < 2 or len(right) < 2 or left[-1] != right[-1]:
        raise op_error(
            ValueError, f"needs [..., m, k] and [..., n, k], got {x.shape} and {y.shape}"
        )
    enough = _POINTS_FOR_A_PRODUCT[one_of(compute_mode, "compute_mode", _POINTS_FOR_A_PRODUCT)]
    if p == 2 and max(hints((left[-2], right[-2]))) >= enough:
        return _distances_by_product(*map(as_float, promote(x, y)))
    return _distances(x.unsqueeze(-2), y.unsqueeze(-3), p)


@in_float32
def pdist(x: Tensor, p: float = 2.0, name: str | None = None) -> Tensor:
    """The p-norm distance between each two rows of a matrix `[n, k]`, as `[n * (n - 1) / 2]`.

    The pairs come in the order (0, 1), (0, 2), ..., (1, 2), and so on.
    """
    if len(shape_of(x)) != 2:
        raise op_error(ValueError, f"needs a matrix with a point in each row, got {x.shape}")
    with on_device_of(x):
        first, second = triu_indices(shape_of(x)[0], offset=1).unbind()
    return _distances(x[first], x[second], number(p, "p", low=0))
