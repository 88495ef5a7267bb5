"""Functions of whole matrices: determinants, powers, pseudo-inverses, norms and covariances."""

from imperative.core import dtypes
from imperative.core.arguments import Ints, axes_of, integer, integers, number, one_of
from imperative.core.dispatch import apply, apply_all
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import op_error
from imperative.core.op import Spec
from imperative.core.symbolic_sizes import maximum
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.views import ReplaceValues
from imperative.ops import linalg
from imperative.ops.arithmetic import as_float, promote
from imperative.ops.creation import on_device_of, ones_like, scalar_like, zeros, zeros_like
from imperative.ops.decompositions import eigvalsh, svdvals
from imperative.ops.joining import concat, stack
from imperative.ops.linalg import inverse, norm
from imperative.ops.manipulation import expand_as, matrix_transpose
from imperative.ops.promotion import in_float32
from imperative.ops.reduction import without_axes
from imperative.ops.solving import (
    Lapack,
    adjoint,
    conjugate,
    expect_matrices,
    expect_square,
    identity,
    matrix_size,
    mirrored,
)


def _per_matrix(numbers: Tensor) -> Tensor:
    return numbers.unsqueeze([-1, -1])


class Cofactors(Lapack, savable=False):
    """det(x) * inv(x).T, which a singular matrix has too. Its own gradient needs the inverse."""

    def infer(x: Spec) -> Spec:
        return expect_square(x)

    def grad_x(dout: Tensor, x: Tensor, out: Tensor) -> Tensor:
        inverted, cofactors = adjoint(inverse(x)), conjugate(out)
        total = (dout * cofactors).sum([-2, -1], keepdim=True)
        return total * inverted - inverted @ matrix_transpose(dout) @ cofactors


class Det(Lapack):
    def infer(x: Spec) -> Spec:
        return Spec(expect_square(x).shape[:-2], x.dtype)

    def grad_x(dout: Tensor, x: Tensor) -> Tensor:
        return _per_matrix(dout) * conjugate(apply(Cofactors, x))


class Slogdet(Lapack):
    outputs = "sign", "log"

    def infer(x: Spec) -> tuple[Spec, ...]:
        return (sign := Det.infer(x)), Spec(sign.shape, dtypes.real_of(x.dtype))

    def grad_x(dsign: Tensor, dlog: Tensor, x: Tensor, sign: Tensor) -> Tensor:
        if dtypes.is_complex(dtype_of(x)):
            dlog = dlog + 1j * (dsign * sign.conj()).imag()
        return _per_matrix(dlog) * adjoint(inverse(x))


class MatrixExp(Lapack):
    def infer(x: Spec) -> Spec:
        return expect_square(x)

    def grad_x(dout: Tensor, x: Tensor) -> Tensor:
        """The derivative of exp at A along G is the top right block of exp([[A, G], [0, A]])."""
        flipped, n = adjoint(x), shape_of(x)[-1]
        top, bottom = concat([flipped, dout], -1), concat([zeros_like(x), flipped], -1)
        return matrix_exp(concat([top, bottom], -2))[..., :n, n:]


class Pinv(Lapack):
    """The gradient is for changes that keep the rank. Equal singular values do it no harm."""

    def infer(x: Spec, *, rcond: float) -> Spec:
        *batch, rows, columns = expect_matrices(x).shape
        return Spec((*batch, columns, rows), x.dtype)

    def grad_x(dout: Tensor, x: Tensor, out: Tensor) -> Tensor:
        rows, columns = matrix_size(x)
        if rows < columns:  # so that each square product is the smaller one
            return adjoint(Pinv.grad_x(adjoint(dout), adjoint(x), adjoint(out)))
        flipped = adjoint(out)
        left, right = adjoint(dout) @ (out @ flipped), flipped @ (out @ adjoint(dout))
        return left - x @ (out @ left) + right - right @ (out @ x) - flipped @ (dout @ flipped)


def det(x: Tensor, name: str | None = None) -> Tensor:
    """The determinant of each matrix in `[..., n, n]`. A singular matrix has a gradient too.

    >>> det(paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]])).item()
    -2.0
    """
    return apply(Det, x)


def slogdet(x: Tensor, name: str | None = None) -> Tensor:
    """The sign of each determinant and `log(abs(det(x)))`, stacked as `[2, ...]`.

    It does not overflow where `det` would. A singular matrix gives 0 and -inf.
    """
    return stack(apply_all(Slogdet, (x,), {}))


def matrix_exp(x: Tensor, name: str | None = None) -> Tensor:
    """The matrix exponential: `I + x + x @ x / 2! + x @ x @ x / 3! + ...`."""
    return apply(MatrixExp, x)


@in_float32
def matrix_power(x: Tensor, n: int, name: str | None = None) -> Tensor:
    """The product of `n` copies of each square matrix, or if `n` is negative, of its inverse."""
    size, count = matrix_size(x, is_square=True)[0], integer(n, "n")
    if count == 0:
        return expand_as(identity(x, size), x)
    out = base = inverse(x) if count < 0 else x.clone()
    for bit in f"{abs(count):b}"[1:]:
        out = out @ out @ base if bit == "1" else out @ out
    return out


@in_float32
def pinv(
    x: Tensor, rcond: float | Tensor = 1e-15, hermitian: bool = False, name: str | None = None
) -> Tensor:
    """The Moore-Penrose pseudo-inverse of each matrix: `[..., m, n]` gives `[..., n, m]`.

    Singular values of at most `rcond` times the largest count as 0. The default suits float64: for
    a float32 matrix that may lack full rank, give about 1e-6. With `hermitian`, only the lower
    triangle of `x` is read.
    """
    if hermitian:
        matrix_size(x, is_square=True)
        x = apply(ReplaceValues, (x + adjoint(x)) / 2, mirrored(x.detach()))
    return apply(Pinv, x, rcond=number(rcond, "rcond", low=0))


def _epsilon(x: Tensor) -> float:
    return float(dtypes.finfo(dtype_of(x)).eps)


def _count_above(values: Tensor, atol: float | Tensor, rtol: float | Tensor) -> Tensor:
    """For values in descending order. A tolerance may have an entry for each matrix."""
    absolute, relative = (t.unsqueeze(-1) if isinstance(t, Tensor) else t for t in (atol, rtol))
    return values.greater_than(values[..., :1].multiply(relative).maximum(absolute)).sum(-1)


@in_float32
def matrix_rank(
    x: Tensor,
    tol: float | Tensor | None = None,
    hermitian: bool = False,
    atol: float | Tensor | None = None,
    rtol: float | Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The rank of each matrix in `[..., m, n]`, as int64.

    It counts the singular values that exceed both `atol`, and `rtol` times the largest. `tol` is an
    older name for `atol`. Unless an `atol` above 0 is given, `rtol` defaults to the dtype's epsilon
    times `max(m, n)`. With `hermitian`, only the lower triangle of `x` is read.
    """
    if tol is not None:
        if atol is not None or rtol is not None:
            raise op_error(ValueError, "give tol, or atol and rtol, but not both")
        atol, rtol = tol, 0.0
    atol, x = 0.0 if atol is None else atol, x.detach()
    values = eigvalsh(x).abs().sort(descending=True) if hermitian else svdvals(x)
    if rtol is None:  # as a tensor, since a size may be symbolic
        rtol = scalar_like(values, maximum(*matrix_size(x))) * _epsilon(x) * (atol <= 0)
    return _count_above(values, atol, rtol)


@in_float32
def lstsq(
    x: Tensor,
    y: Tensor,
    rcond: float | None = None,
    driver: str | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Least squares: the `out` that minimizes `norm(x @ out - y)`, and of several, the smallest.

    `x` is `[..., m, n]` and `y` is `[..., m, k]`. Singular values of at most `rcond` times the
    largest count as 0. By default, `rcond` is the dtype's epsilon times `max(m, n)`.

    It returns `(solution, residuals, rank, singular_values)`, where the solution is `[..., n, k]`.
    `driver` chooses which of the others are computed, and the rest are empty:

    - "gelsy", the default: the rank.
    - "gels": each column's sum of squared residuals, if `m > n`.
    - "gelsd" or "gelss": the rank and the singular values, and the residuals if `m > n` and every
      rank is `n`.
    """
    driver = one_of(driver or "gelsy", "driver", ("gels", "gelsy", "gelsd", "gelss"))
    x, y = promote(x, y)
    rows, columns = matrix_size(x)
    if shape_of(y)[-2:-1] != (rows,):
        raise op_error(ValueError, f"needs [..., m, n] and [..., m, k], got {x.shape}, {y.shape}")
    rcond = _epsilon(x) * max(rows, columns) if rcond is None else rcond
    solution, real = pinv(x, rcond) @ y, dtypes.real_of(dtype_of(x))
    with on_device_of(x):
        residuals, rank, values = zeros([0], real), zeros([0], "int64"), zeros([0], real)
    if driver != "gels":
        found = svdvals(x)
        rank = _count_above(found.detach(), 0.0, rcond).astype("int32")
        values = values if driver == "gelsy" else found
    if rows > columns and driver != "gelsy" and (driver == "gels" or (rank == columns).all()):
        errors = (x @ solution).subtract(y)
        residuals = (errors.abs() if dtypes.is_complex(dtype_of(x)) else errors).square().sum(-2)
    return solution, residuals, rank, values


def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Ints | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The p-norm `sum(abs(x) ** p) ** (1 / p)` over any axes, by default all.

    A `p` of inf or -inf gives the largest or smallest absolute value, and 0 counts the nonzero
    elements.
    """
    x, axes = as_float(x if dtype is None else x.astype(dtype)), axes_of(axis, len(shape_of(x)))
    return without_axes(linalg.vector_norm(x, number(p, "p"), axes), axes, keepdim)


def matrix_norm(
    x: Tensor,
    p: float | str = "fro",
    axis: Ints = (-2, -1),
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """A norm of the matrices in the two axes `axis`, chosen by `p`.

    - "fro": the square root of the sum of squares.
    - "nuc": the sum of the singular values.
    - 2 or -2: the largest or smallest singular value.
    - 1 or -1: the largest or smallest sum of a column's absolute values.
    - inf or -inf: the largest or smallest sum of a row's absolute values.
    """
    if len(integers(axis, "axis")) != 2:
        raise op_error(ValueError, f"axis must be two axes, got {axis}")
    return norm(x, p, axis, keepdim)


@in_float32
def cond(x: Tensor, p: float | str | None = None, name: str | None = None) -> Tensor:
    """The condition number `matrix_norm(x, p) * matrix_norm(inv(x), p)`. By default `p` is 2.

    For 2 and -2 it is a ratio of singular values, so `x` may be singular or not square.
    """
    if 0 in matrix_size(x):
        return x.abs().sum([-2, -1])
    if p not in (None, 2, -2):
        return matrix_norm(x, p) * matrix_norm(inverse(x), p)
    largest, least = (values := svdvals(x))[..., 0], values[..., -1]
    return least / largest if p == -2 else largest / least


def _weights(given: Tensor | None, name: str, ones: Tensor) -> Tensor:
    if given is None:
        return ones
    if shape_of(given) != shape_of(ones)[1:]:
        raise op_error(
            ValueError, f"{name} must have shape {ones.shape[1:]}, one each, got {given.shape}"
        )
    if (given < 0).any() or (name == "fweights" and (given % 1 != 0).any()):
        expected = "counts" if name == "fweights" else "at least 0"
        raise op_error(ValueError, f"{name} must be {expected}, got {given.tolist()!r:.80}")
    return given.astype(dtype_of(ones)).unsqueeze(0)


@in_float32
def cov(
    x: Tensor,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The covariance matrix of variables that are the rows of `x`, with a column per observation.

    With `rowvar=False`, the variables are the columns. A single variable gives a 0-D result.

    Args:
        ddof: Divide by `n - 1` for an unbiased estimate, or if False by `n`.
        fweights: How often each observation occurs.
        aweights: How much each observation matters.

    >>> cov(paddle.to_tensor([[1.0, 2.0, 3.0], [6.0, 4.0, 2.0]])).tolist()
    [[1.0, -2.0], [-2.0, 4.0]]
    """
    if len(shape_of(x)) not in (1, 2):
        raise op_error(ValueError, f"needs a vector or a matrix, got {x.shape}")
    rows = as_float(x.unsqueeze(0) if x.ndim == 1 else x if rowvar else x.T)
    ones = ones_like(rows[:1], dtypes.real_of(dtype_of(rows)))
    importance = _weights(aweights, "aweights", ones)
    weights = _weights(fweights, "fweights", ones) * importance
    total = weights.sum()
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    divisor = (total - int(ddof) * (weights * importance).sum() / total).clip(0)
    return ((centred * weights) @ adjoint(centred) / divisor).squeeze()


@in_float32
def corrcoef(x: Tensor, rowvar: bool = True, name: str | None = None) -> Tensor:
    """The matrix of Pearson's correlations between the rows of `x`.

    With `rowvar=False`, it is between the columns.
    """
    covariances = cov(x, rowvar)
    if not covariances.ndim:
        return covariances / covariances
    deviations = covariances.diagonal().abs().sqrt()
    ratios = covariances / deviations.unsqueeze(1) / deviations.unsqueeze(0)
    return ratios if dtypes.is_complex(dtype_of(ratios)) else ratios.clip(-1, 1)
