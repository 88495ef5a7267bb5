"""Decompositions into orthonormal vectors: QR, singular values and eigenvalues.

Only a function that does not depend on LAPACK's choice among equally good vectors has a gradient.
"""

from imperative.core import dtypes
from imperative.core.arguments import integer, one_of
from imperative.core.dispatch import apply, apply_all
from imperative.core.errors import op_error
from imperative.core.op import Spec
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.creation import on_device_of, zeros_like
from imperative.ops.diagonals import diag_embed
from imperative.ops.joining import concat
from imperative.ops.promotion import in_float32
from imperative.ops.random import randn
from imperative.ops.solving import (
    Lapack,
    adjoint,
    conjugate,
    expect_matrices,
    expect_square,
    identity,
    matrix_size,
    mirrored,
    over_adjoint,
    shorter,
    solve,
    triangular_solve,
)

__all__ = ["eigvalsh"]

Grads = list[Tensor | None]

_LOW_RANK = 6  # what `svd_lowrank` finds by default


def _leading(vectors: Tensor, grad: Tensor | None, count: int) -> tuple[Tensor, Tensor]:
    """The first columns and their gradient. The others follow them, by staying orthogonal."""
    first, others = vectors[..., :count], vectors[..., count:]
    if grad is None:
        return first, zeros_like(first)
    return first, grad[..., :count] - others @ (adjoint(grad[..., count:]) @ first)


def _reciprocal(x: Tensor, is_idle: Tensor) -> Tensor:
    """1 / x, but 0 for an x of 0 in a term that no gradient has reached."""
    is_dropped = is_idle & (x == 0)
    return is_dropped.where(0, 1 / is_dropped.where(1, x))


def _unused(grad: Tensor) -> Tensor:
    """For each column, whether its gradient is all zeros, as a row."""
    return (grad == 0).all(-2, keepdim=True)


def _inverse_gaps(values: Tensor, is_unused: Tensor) -> Tensor:
    """1 / (values[j] - values[i]), and 0 on the diagonal. A tie matters if its vectors are used."""
    is_idle = (is_unused & adjoint(is_unused)) | identity(is_unused, shape_of(values)[-1])
    return _reciprocal(values.unsqueeze(-2) - values.unsqueeze(-1), is_idle)


def _rotation(vectors: Tensor, grad: Tensor) -> Tensor:
    """The part of their gradient that turns the vectors towards each other."""
    overlaps = adjoint(vectors) @ grad
    return (overlaps - adjoint(overlaps)) / 2


def _outside(vectors: Tensor, grad: Tensor) -> Tensor:
    """The part of their gradient that leaves the vectors' span."""
    return grad - vectors @ (adjoint(vectors) @ grad)


class SingularValues(Lapack):
    """x = left @ diag(out) @ rightᴴ. If `full`, both sets of vectors are completed to bases."""

    outputs = "out", "left", "right"

    def infer(x: Spec, *, full: bool = False) -> tuple[Spec, ...]:
        *batch, rows, columns = expect_matrices(x).shape
        count = shorter(rows, columns)
        vectors = (Spec((*batch, n, n if full else count), x.dtype) for n in (rows, columns))
        return Spec((*batch, count), dtypes.real_of(x.dtype)), *vectors

    def grad_x(douts: Grads, out: Tensor, left: Tensor, right: Tensor) -> Tensor:
        (dvalues, dleft, dright), count = douts, shape_of(out)[-1]
        dvalues = zeros_like(out) if dvalues is None else dvalues
        if dleft is None and dright is None:
            return (left[..., :count] * dvalues.unsqueeze(-2)) @ adjoint(right[..., :count])
        (u, du), (v, dv) = _leading(left, dleft, count), _leading(right, dright, count)
        a, b, values = _rotation(u, du), _rotation(v, dv), out.unsqueeze(-2)
        is_unused = _unused(du) & _unused(dv)
        is_idle = is_unused & adjoint(is_unused)
        if not dtypes.is_complex(dtype_of(u)):  # only a complex vector has a phase to turn
            is_idle = is_idle | identity(is_idle, count)
        middle = (a + b) * _inverse_gaps(out, is_unused) + diag_embed(dvalues)
        middle = middle + (a - b) * _reciprocal(values + adjoint(values), is_idle)
        dx = u @ middle @ adjoint(v)
        if shape_of(u)[-2] > count:
            return dx + (_outside(u, du) * _reciprocal(values, _unused(du))) @ adjoint(v)
        if shape_of(v)[-2] > count:
            return dx + u @ adjoint(_outside(v, dv) * _reciprocal(values, _unused(dv)))
        return dx


class Eigh(Lapack):
    """The gradient is for changes that keep x Hermitian, and is so itself."""

    outputs = "out", "vectors"

    def infer(x: Spec, *, upper: bool) -> tuple[Spec, ...]:
        return Spec(expect_square(x).shape[:-1], dtypes.real_of(x.dtype)), x

    def grad_x(douts: Grads, out: Tensor, vectors: Tensor) -> Tensor:
        dvalues, dvectors = douts
        middle = diag_embed(zeros_like(out) if dvalues is None else dvalues)
        if dvectors is not None:
            middle = middle + _rotation(vectors, dvectors) * _inverse_gaps(out, _unused(dvectors))
        return vectors @ middle @ adjoint(vectors)


class Eig(Lapack):
    outputs = "out", "vectors"

    def infer(x: Spec) -> tuple[Spec, ...]:
        dtype = dtypes.complex_of(dtypes.real_of(expect_square(x).dtype))
        return Spec(x.shape[:-1], dtype), Spec(x.shape, dtype)

    def grad_x(douts: Grads, x_spec: Spec, out: Tensor, vectors: Tensor) -> Tensor:
        (dvalues, dvectors), rows = douts, adjoint(vectors)
        middle = diag_embed(zeros_like(out) if dvalues is None else dvalues)
        if dvectors is not None:
            stretch = (conjugate(vectors) * dvectors).sum(-2, keepdim=True).real()
            turns = rows @ (dvectors - vectors * stretch)  # each vector keeps its length of 1
            middle = middle + turns * _inverse_gaps(conjugate(out), _unused(dvectors))
        dx = solve(rows, middle @ rows)
        return dx if dtypes.is_complex(x_spec.dtype) else dx.real()


# Values are much faster to find alone. A gradient needs the vectors, so these then decompose.


class Svdvals(Lapack):
    def infer(x: Spec) -> Spec:
        return SingularValues.infer(x)[0]

    def decompose(x: Tensor) -> Tensor:
        return apply(SingularValues, x)


class Eigvalsh(Lapack):
    def infer(x: Spec, *, upper: bool) -> Spec:
        return Eigh.infer(x, upper=upper)[0]

    def decompose(x: Tensor, *, upper: bool) -> Tensor:
        return apply(Eigh, x, upper=upper)


class Qr(Lapack):
    outputs = "q", "r"

    def infer(x: Spec, *, full: bool) -> tuple[Spec, ...]:
        *batch, rows, columns = expect_matrices(x).shape
        inner = rows if full else shorter(rows, columns)
        return Spec((*batch, rows, inner), x.dtype), Spec((*batch, inner, columns), x.dtype)

    def grad_x(dq: Tensor, dr: Tensor, q: Tensor, r: Tensor) -> Tensor:
        """The first k columns decide q. Any others are just multiplied by qᴴ."""
        k = shorter(*shape_of(r)[-2:])
        (q, dq), square, dbeside = _leading(q, dq, k), r[..., :k, :k], dr[..., :k, k:]
        dq = dq + q @ (r[..., :k, k:] @ adjoint(dbeside))
        middle = mirrored(square @ adjoint(dr[..., :k, :k].triu()) - adjoint(dq) @ q)
        return concat([over_adjoint(dq + q @ middle, square), q @ dbeside], -1)


def svd(
    x: Tensor, full_matrices: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The singular value decomposition: `(U, S, Vh)` with `x = U @ diag(S) @ Vh`.

    For `x` of shape `[..., m, n]` and `k = min(m, n)`, they are `[..., m, k]`, `[..., k]` and
    `[..., k, n]`, and `S` descends. With `full_matrices`, `U` and `Vh` are square.

    >>> svd(paddle.to_tensor([[0.0, 2.0], [-3.0, 0.0]]))[1].tolist()
    [3.0, 2.0]
    """
    values, left, right = apply_all(SingularValues, (x,), {"full": bool(full_matrices)})
    return left, values, adjoint(right)


def svdvals(x: Tensor, name: str | None = None) -> Tensor:
    """The singular values of each matrix in `[..., m, n]`, largest first, as `[..., min(m, n)]`.

    Their gradient is finite even if some are equal.
    """
    return apply(Svdvals, x)


def _is_upper(triangle: str) -> bool:
    return one_of(triangle, "UPLO", ("L", "U")) == "U"


def eigh(x: Tensor, UPLO: str = "L", name: str | None = None) -> tuple[Tensor, Tensor]:  # noqa: N803
    """The eigenvalues and eigenvectors of symmetric or Hermitian matrices `[..., n, n]`.

    The values are `[..., n]`, ascending, and the unit vectors are the columns of `[..., n, n]`.
    Only the lower triangle of `x` is read, or with `UPLO="U"` the upper one.

    >>> eigh(paddle.to_tensor([[2.0, 1.0], [1.0, 2.0]]))[0].tolist()
    [1.0, 3.0]
    """
    values, vectors = apply_all(Eigh, (x,), {"upper": _is_upper(UPLO)})
    return values, vectors


def eigvalsh(x: Tensor, UPLO: str = "L", name: str | None = None) -> Tensor:  # noqa: N803
    """The eigenvalues that `eigh` gives. Their gradient is finite even if some are equal."""
    return apply(Eigvalsh, x, upper=_is_upper(UPLO))


@in_float32
def eig(x: Tensor, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors of general square matrices `[..., n, n]`.

    The values are `[..., n]`, in no set order, and the unit vectors are the columns of
    `[..., n, n]`. Both are complex.
    """
    values, vectors = apply_all(Eig, (x,), {})
    return values, vectors


@in_float32
def eigvals(x: Tensor, name: str | None = None) -> Tensor:
    """The complex eigenvalues `[..., n]` of general matrices `[..., n, n]`, in no set order."""
    return apply(Eig, x)


def qr(x: Tensor, mode: str = "reduced", name: str | None = None) -> tuple[Tensor, ...] | Tensor:
    """The QR decomposition `x = Q @ R`: `Q` has orthonormal columns, and `R` is upper triangular.

    For `x` of shape `[..., m, n]` and `k = min(m, n)`, it returns `Q` as `[..., m, k]` and `R` as
    `[..., k, n]`. With `mode="complete"`, `Q` is square, and `mode="r"` returns `R` alone. For a
    gradient, the first `k` columns of `x` must be independent.
    """
    is_full = one_of(mode, "mode", ("reduced", "complete", "r")) == "complete"
    factors = apply_all(Qr, (x,), {"full": is_full})
    return factors[1] if mode == "r" else factors


@in_float32
def householder_product(x: Tensor, tau: Tensor, name: str | None = None) -> Tensor:
    """The first `n` columns of the product of the reflections `I - tau[i] * v @ vᴴ`.

    `x` is `[..., m, n]` and `tau` is `[..., k]`, with `m >= n >= k`. The `v` of reflection `i` is
    column `i` of `x`, with a 1 on the diagonal and zeros above it.
    """
    (rows, columns), scales = matrix_size(x), shape_of(tau)
    if not scales or scales[:-1] != shape_of(x)[:-2] or not rows >= columns >= scales[-1]:
        raise op_error(
            ValueError, f"needs [..., m, n], [..., k] and m >= n >= k, got {x.shape}, {tau.shape}"
        )
    vectors = x[..., : scales[-1]].tril(-1) + identity(x, rows, scales[-1])
    scaled = tau.unsqueeze(-1) * adjoint(vectors)
    # All the reflections at once, in the compact WY form.
    weights = triangular_solve(scaled @ vectors, scaled[..., :columns], unitriangular=True)
    return identity(x, rows, columns) - vectors @ weights


@in_float32
def ormqr(
    x: Tensor,
    tau: Tensor,
    y: Tensor,
    left: bool = True,
    transpose: bool = False,
    name: str | None = None,
) -> Tensor:
    """Multiply `y` by `Q = householder_product(x, tau)`: `Q @ y`, or with `left=False`, `y @ Q`.

    With `transpose`, the conjugate transpose of `Q` takes its place.
    """
    q = householder_product(x, tau)
    q = adjoint(q) if transpose else q
    return q @ y if left else y @ q


@in_float32
def svd_lowrank(
    x: Tensor,
    q: int | None = None,
    niter: int = 2,
    M: Tensor | None = None,  # noqa: N803 - Paddle's name
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Approximate the `q` largest singular values of `x`, or of `x - M`, and their vectors.

    For `x` of shape `[..., m, n]`, it returns `U` as `[..., m, q]`, `S` as `[..., q]` and `V` as
    `[..., n, q]`, which unlike that of `svd` is not transposed. By default `q` is `min(6, m, n)`.
    The subspace is found from random vectors, and each of `niter` power iterations improves it.
    """
    rows, columns = matrix_size(x)
    count = min(_LOW_RANK, rows, columns) if q is None else integer(q, "q", minimum=0)
    if count > min(rows, columns):
        raise op_error(ValueError, f"q must be at most {min(rows, columns)} for {x.shape}, got {q}")
    x = x if M is None else x.subtract(M)
    with on_device_of(x):
        basis = qr(x @ randn([columns, count], dtypes.real_of(dtype_of(x))))[0]
    for _ in range(integer(niter, "niter", minimum=0)):
        basis = qr(x @ qr(adjoint(x) @ basis)[0])[0]
    values, left, right = apply_all(SingularValues, (adjoint(basis) @ x,), {})
    return basis @ left, values, right


@in_float32
def pca_lowrank(
    x: Tensor, q: int | None = None, center: bool = True, niter: int = 2, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Principal component analysis of the rows of `x`, as `(U, S, V)` from `svd_lowrank`.

    With `center`, the mean row is subtracted first. The columns of `V` are the `q` principal axes.
    """
    matrix_size(x)
    return svd_lowrank(x, q, niter, x.mean(-2, keepdim=True) if center else None)
