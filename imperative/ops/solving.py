"""Linear systems, and the triangular factorizations that solve them.

Here and in the other files of `linalg`, the last two axes are a matrix and the others a batch.
"""

from collections.abc import Sequence

from imperative.core import dtypes
from imperative.core.arguments import one_of
from imperative.core.dispatch import apply, apply_all
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec, Wanted, broadcast_shape, common_float
from imperative.core.schema import Size
from imperative.core.symbolic_sizes import maximum
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import promote
from imperative.ops.creation import eye, on_device_of, zeros
from imperative.ops.gathering import coordinates, take_along_axis
from imperative.ops.joining import concat
from imperative.ops.manipulation import broadcast, matrix_transpose
from imperative.ops.promotion import in_float32

__all__ = ["cholesky"]


def conjugate(x: Tensor) -> Tensor:
    """`conj`, without the copy of a real tensor."""
    return x.conj() if dtype_of(x).kind == "c" else x


def adjoint(x: Tensor) -> Tensor:
    """The conjugate transpose, written ᴴ."""
    return conjugate(matrix_transpose(x))


def identity(x: Tensor, rows: int, columns: int | None = None) -> Tensor:
    """With the dtype, device and rank of `x`."""
    with on_device_of(x):
        return eye(rows, columns, dtype_of(x))[(None,) * (x.ndim - 2)]


def expect_matrices(x: Spec) -> Spec:
    if x.ndim < 2:
        raise op_error(ValueError, f"needs matrices, [..., m, n], got {x}")
    return Spec(x.shape, common_float(x))


def expect_square(x: Spec) -> Spec:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise op_error(ValueError, f"needs square matrices, [..., n, n], got {x}")
    return Spec(x.shape, common_float(x))


def matrix_size(x: Tensor, is_square: bool = False) -> tuple[int, int]:
    """The numbers of rows and columns, for a function that needs them before any op checks `x`."""
    checked = (expect_square if is_square else expect_matrices)(Spec(shape_of(x), dtype_of(x)))
    return checked.shape[-2], checked.shape[-1]


def shorter(rows: int, columns: int) -> int:
    """`min`, for sizes that may be symbolic."""
    return -maximum(-rows, -columns)  # type: ignore[no-any-return]


class Lapack(Op, abstract=True):
    """It runs on the host, for real and complex matrices."""

    on_host = takes_complex = True


def _solution(x: Spec, y: Spec) -> Spec:
    if y.ndim < 2 or y.shape[-2] != expect_square(x).shape[-1]:
        raise op_error(ValueError, f"needs [..., n, n] and [..., n, k], got {x} and {y}")
    return Spec(broadcast_shape(x.shape[:-2], y.shape[:-2]) + y.shape[-2:], common_float(x, y))


class Solve(Lapack):
    def infer(x: Spec, y: Spec) -> Spec:
        return _solution(x, y)

    def grad(dout: Tensor, x: Tensor, out: Tensor, wanted: Wanted) -> Sequence[Tensor | None]:
        dy = apply(Solve, adjoint(x), dout)
        return -dy @ adjoint(out) if wanted[0] else None, dy


class TriangularSolve(Lapack):
    """It reads one triangle of x, and if that is `unit`, not the diagonal."""

    def infer(x: Spec, y: Spec, *, upper: bool, unit: bool) -> Spec:
        return _solution(x, y)

    def grad(
        dout: Tensor, x: Tensor, out: Tensor, wanted: Wanted, upper: bool, unit: bool
    ) -> Sequence[Tensor | None]:
        dy = triangular_solve(adjoint(x), dout, not upper, unitriangular=unit)
        if not wanted[0]:
            return None, dy
        dx = -dy @ adjoint(out)
        return dx.triu(int(unit)) if upper else dx.tril(-int(unit)), dy


def over_adjoint(y: Tensor, upper: Tensor) -> Tensor:
    """y @ inv(upperᴴ), for an upper triangle."""
    return adjoint(triangular_solve(upper, adjoint(y)))


def mirrored(x: Tensor) -> Tensor:
    """The Hermitian matrix that has the lower triangle of x."""
    half = x.tril() + x.tril(-1)
    return (half + adjoint(half)) / 2


class Cholesky(Lapack):
    """The lower factor. The gradient is for changes that keep x Hermitian, and is so itself."""

    def infer(x: Spec) -> Spec:
        return expect_square(x)

    def grad_x(dout: Tensor, out: Tensor) -> Tensor:
        upper = adjoint(out)
        return over_adjoint(triangular_solve(upper, mirrored(upper @ dout.tril()) / 2), upper)


class PivotOrder(Lapack):
    """From LAPACK's swaps, counted from 1: for each row of L @ U, the row of x that it is."""

    def infer(pivots: Spec, *, rows: Size) -> Spec:
        if pivots.dtype.kind not in "iu" or not pivots.ndim or pivots.shape[-1] > rows:
            raise op_error(ValueError, f"pivots must be up to {rows} integers each, got {pivots}")
        return Spec((*pivots.shape[:-1], rows), dtypes.INT64)


def _order(factors: Tensor, pivots: Tensor) -> Tensor:
    """As a column."""
    rows, columns = matrix_size(factors)
    if shape_of(pivots) != (expected := (*shape_of(factors)[:-2], shorter(rows, columns))):
        raise op_error(
            ValueError, f"pivots for {factors.shape} must be {list(expected)}, got {pivots.shape}"
        )
    return apply(PivotOrder, pivots, rows=rows).unsqueeze(-1)


def _rows_at(x: Tensor, order: Tensor) -> Tensor:
    shape = (*broadcast_shape(shape_of(x)[:-2], shape_of(order)[:-2]), *shape_of(x)[-2:])
    return take_along_axis(broadcast(x, shape), broadcast(order, shape), -2)


class Lu(Lapack):
    outputs = "out", "pivots", "infos"

    def infer(x: Spec) -> tuple[Spec, ...]:
        *batch, rows, columns = expect_matrices(x).shape
        return (
            x,
            Spec((*batch, shorter(rows, columns)), dtypes.INT32),
            Spec((*batch,), dtypes.INT32),
        )

    def grad_x(dout: Tensor, out: Tensor, pivots: Tensor) -> Tensor:
        """What lies beside or below the leading square is a triangular solve with its factors."""
        k, is_wide = shape_of(pivots)[-1], shape_of(out)[-1] > shape_of(out)[-2]
        square, dsquare = out[..., :k, :k], dout[..., :k, :k]
        lower, upper = square.tril(-1) + identity(out, k), square.triu()
        beside = triangular_solve(adjoint(lower), dout[..., :k, k:])
        below = over_adjoint(dout[..., k:, :k], upper)
        dlower = (dsquare - beside @ adjoint(out[..., :k, k:])).tril(-1)
        dupper = (dsquare - adjoint(out[..., k:, :k]) @ below).triu()
        middle = (adjoint(lower) @ dlower).tril(-1) + (dupper @ adjoint(upper)).triu()
        corner = over_adjoint(triangular_solve(adjoint(lower), middle), upper)
        swapped = concat([corner, beside], -1) if is_wide else concat([corner, below], -2)
        return _rows_at(swapped, _order(out, pivots).argsort(-2))


def solve(x: Tensor, y: Tensor, left: bool = True, name: str | None = None) -> Tensor:
    """Solve the linear system `x @ out = y`, or with `left=False`, `out @ x = y`.

    `x` is `[..., n, n]` and `y` is `[..., n, k]`, and their batches broadcast. A `y` of shape
    `[n]`, or of shape `x.shape[:-1]`, holds vectors. A singular matrix raises `ZeroDivisionError`.

    >>> solve(paddle.to_tensor([[2.0, 0.0], [1.0, 1.0]]), paddle.to_tensor([4.0, 5.0])).tolist()
    [2.0, 3.0]
    """
    x, y = promote(x, y)
    matrices = x if left else matrix_transpose(x)
    if y.ndim == 1 or (left and shape_of(y) == shape_of(x)[:-1]):
        return apply(Solve, matrices, y.unsqueeze(-1)).squeeze(-1)
    out = apply(Solve, matrices, y if left else matrix_transpose(y))
    return out if left else matrix_transpose(out)


def triangular_solve(
    x: Tensor,
    y: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: str | None = None,
) -> Tensor:
    """Solve `T @ out = y`, where `T` is the upper triangle of `x`, or with `upper=False` the lower.

    `x` is `[..., n, n]` and `y` is `[..., n, k]`, and their batches broadcast. `transpose` solves
    with the transpose of `T`. With `unitriangular`, the diagonal counts as ones. A zero on the
    diagonal gives inf or NaN, as division does.
    """
    x, y = promote(x, y)
    if transpose:
        x, upper = matrix_transpose(x), not upper
    return apply(TriangularSolve, x, y, upper=bool(upper), unit=bool(unitriangular))


def cholesky(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The Cholesky factor: the lower triangular `L` with `x = L @ Lᴴ`, or with `upper`, `Lᴴ`.

    `x` is `[..., n, n]`, and is taken to be symmetric or Hermitian: only the triangle of the result
    is read. A matrix that is not positive definite raises `ValueError`.

    >>> cholesky(paddle.to_tensor([[4.0, 2.0], [2.0, 10.0]])).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    return adjoint(apply(Cholesky, adjoint(x))) if upper else apply(Cholesky, x)


@in_float32
def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """Solve `A @ out = x`, given the factor `y = cholesky(A, upper)`. `x` is `[..., n, k]`."""
    lower = adjoint(y) if upper else y
    return triangular_solve(adjoint(lower), triangular_solve(lower, x, upper=False))


@in_float32
def cholesky_inverse(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The inverse of a matrix `A`, given its factor `x = cholesky(A, upper)`."""
    return cholesky_solve(identity(x, matrix_size(x)[0]), x, upper)


def lu(
    x: Tensor, pivot: bool = True, get_infos: bool = False, name: str | None = None
) -> tuple[Tensor, ...]:
    """The LU decomposition `x = P @ L @ U`, packed as `(factors, pivots)` in LAPACK's format.

    `lu_unpack` and `lu_solve` take that pair. `factors` has `U` on and above its diagonal, and
    below it `L`, whose diagonal is ones. Row `i` was swapped with row `pivots[i] - 1`. `get_infos`
    adds the position of the first zero on the diagonal of `U`, counted from 1, or 0 if there is
    none.
    """
    if not pivot:
        raise op_error(ValueError, "LAPACK always swaps rows; leave out pivot=False")
    return apply_all(Lu, (x,), {})[: 3 if get_infos else 2]


def lu_unpack(
    x: Tensor,
    y: Tensor,
    unpack_ludata: bool = True,
    unpack_pivots: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The matrices `(P, L, U)`, from the factors `x` and the pivots `y` that `lu` returns.

    With `unpack_pivots=False`, `P` is empty, and with `unpack_ludata=False`, `L` and `U` are.
    """
    (rows, columns), order = matrix_size(x), _order(x, y)
    with on_device_of(x):
        swaps, lower, upper = (zeros([0], dtype_of(x)) for _ in range(3))
    if unpack_pivots:
        is_source = coordinates(x, rows, x.ndim - 2, x.ndim) == matrix_transpose(order)
        swaps = is_source.astype(dtype_of(x))
    if unpack_ludata:
        k = shorter(rows, columns)
        lower, upper = x[..., :k].tril(-1) + identity(x, rows, k), x[..., :k, :].triu()
    return swaps, lower, upper


@in_float32
def lu_solve(
    b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N", name: str | None = None
) -> Tensor:
    """Solve `A @ out = b`, given `lu, pivots = linalg.lu(A)`. `b` is `[..., n, k]`.

    With `trans` as "T" or "C", it solves with the transpose or the conjugate transpose of `A`.
    """
    (b, factors), order = promote(b, lu), _order(lu, pivots)
    _solution(*[Spec(shape_of(each), dtype_of(each)) for each in (factors, b)])
    if one_of(trans, "trans", ("N", "T", "C")) == "N":
        halfway = triangular_solve(factors, _rows_at(b, order), upper=False, unitriangular=True)
        return triangular_solve(factors, halfway)
    flipped = matrix_transpose(factors) if trans == "T" else adjoint(factors)
    halfway = triangular_solve(flipped, b, upper=False)
    return _rows_at(triangular_solve(flipped, halfway, unitriangular=True), order.argsort(-2))
