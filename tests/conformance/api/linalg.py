"""`linalg`. Signs of singular vectors and eigenvectors are not unique, so rows compare squares."""

import numpy as np
from support.api_table import Between, Row

import imperative as paddle

linalg = paddle.linalg

SQUARE, TALL, WIDE = (2, 3, 3), (2, 4, 3), (2, 2, 4)
LOW_RANK = np.float32([[1, 2, 3], [2, 4, 6], [0, 1, 1], [1, 3, 4]])
NO_RECORDED_GRAD = {"recorded_grad": False}  # Paddle has none, or fails to compute it


def regular(x):
    return x + 4 * paddle.eye(x.shape[-1])


def definite(x):
    return regular(paddle.matmul(x, x, transpose_y=True))


def squares(tensors):
    return [x * x for x in tensors]


def row(name, function, *inputs, atol=1e-5, **options):
    return Row(f"linalg.{name}", function, list(inputs), atol=atol, **options)


def through_lu(trans):
    return lambda x, b: linalg.lu_solve(b, *linalg.lu(regular(x).flip(-1)), trans)


_SOLVING = [
    row("solve", lambda x, y: linalg.solve(regular(x), y), SQUARE, (3, 2)),
    row("solve-vectors", lambda x, y: linalg.solve(regular(x), y), SQUARE, (2, 3)),
    row("solve-vector", lambda x, y: linalg.solve(regular(x), y), SQUARE, (3,)),
    row("solve-right", lambda x, y: linalg.solve(regular(x), y, False), (3, 3), (2, 3)),
    *(
        row(
            f"triangular_solve-{name}",
            lambda x, y, how=how: linalg.triangular_solve(regular(x), y, *how),
            SQUARE,
            (2, 3, 2),
        )
        for name, how in {
            "upper": (),
            "lower": (False,),
            "transposed": (True, True),
        }.items()
    ),
    # Here and for `cholesky_solve`, Paddle's gradient is wrong unless the unread part is zero.
    row(
        "triangular_solve-unit",
        lambda x, y: linalg.triangular_solve(x.tril(-1), y, False, False, True),
        SQUARE,
        (3, 2),
    ),
    row("cholesky", lambda x: paddle.cholesky(definite(x)), SQUARE),
    row("cholesky-upper", lambda x: linalg.cholesky(definite(x), True), SQUARE),
    row("cholesky_solve", lambda x, y: linalg.cholesky_solve(x, regular(y).tril()), (3, 2), SQUARE),
    row(
        "cholesky_solve-upper",
        lambda x, y: linalg.cholesky_solve(x, regular(y).triu(), True),
        (3, 2),
        (3, 3),
    ),
    row("cholesky_inverse", lambda x: linalg.cholesky_inverse(regular(x).tril()), (3, 3)),
    row(
        "cholesky_inverse-upper", lambda x: linalg.cholesky_inverse(regular(x).triu(), True), (3, 3)
    ),
    row("lu", lambda x: linalg.lu(x, get_infos=True), SQUARE),
    row("lu-singular", lambda x: linalg.lu(x, get_infos=True), np.ones((2, 2))),
    row("lu_unpack-tall", lambda x: linalg.lu_unpack(*linalg.lu(x)), TALL),
    row("lu_unpack-wide", lambda x: linalg.lu_unpack(*linalg.lu(x)), WIDE),
    row("lu_solve", through_lu("N"), SQUARE, (2, 3, 2), **NO_RECORDED_GRAD),
    row("lu_solve-transposed", through_lu("T"), (3, 3), (3, 2), **NO_RECORDED_GRAD),
]

_DECOMPOSITIONS = [
    row("svd-tall", lambda x: squares(linalg.svd(x)), TALL),
    row("svd-wide", lambda x: squares(linalg.svd(x)), WIDE),
    row("svd-full", lambda x: squares(linalg.svd(x, True)), TALL, **NO_RECORDED_GRAD),
    row("svdvals", linalg.svdvals, WIDE),
    # Paddle's gradient of eigenvectors is wrong for all but the first matrix of a batch.
    row("eigh", lambda x: squares(linalg.eigh(x + x.T)), (3, 3)),
    row("eigvalsh-upper", lambda x: linalg.eigvalsh(x, "U"), SQUARE, differentiable=False),
    row("eig", lambda x: [each.abs() for each in linalg.eig(x)], (3, 3)),
    row("eigvals", lambda x: linalg.eigvals(x).abs(), SQUARE, **NO_RECORDED_GRAD),
    row("qr-tall", linalg.qr, TALL),
    row("qr-wide", linalg.qr, WIDE),
    row("qr-complete", lambda x: linalg.qr(x, "complete"), TALL, **NO_RECORDED_GRAD),
    row("qr-r", lambda x: linalg.qr(x, "r"), TALL, **NO_RECORDED_GRAD),
    row("householder_product", linalg.householder_product, TALL, (2, 2), **NO_RECORDED_GRAD),
    row("ormqr", linalg.ormqr, (4, 3), (3,), (3, 2), **NO_RECORDED_GRAD),
    row(
        "ormqr-right",
        lambda *x: linalg.ormqr(*x, False, True),
        (3, 3),
        (3,),
        (2, 3),
        **NO_RECORDED_GRAD,
    ),
    # At full rank, the random vectors make no difference.
    row(
        "svd_lowrank",
        lambda x, m: squares(linalg.svd_lowrank(x, M=m)),
        TALL,
        TALL,
        **NO_RECORDED_GRAD,
    ),
    row("pca_lowrank", lambda x: squares(linalg.pca_lowrank(x)), (5, 3), **NO_RECORDED_GRAD),
]

_FUNCTIONS = [
    row("det", linalg.det, SQUARE),
    row("slogdet", linalg.slogdet, SQUARE, **NO_RECORDED_GRAD),  # Paddle's includes the sign's
    row("matrix_exp", linalg.matrix_exp, SQUARE, **NO_RECORDED_GRAD),
    *(
        row(f"matrix_power-{n}", lambda x, n=n: linalg.matrix_power(regular(x) / 4, n), SQUARE)
        for n in (1, 6, -3)
    ),
    row("matrix_power-0", lambda x: linalg.matrix_power(x, 0), np.ones(SQUARE)),
    row("pinv-tall", linalg.pinv, TALL),
    row("pinv-wide", linalg.pinv, WIDE),
    row("pinv-low-rank", lambda x: linalg.pinv(x, 1e-5), LOW_RANK),
    row("pinv-hermitian", lambda x: linalg.pinv(definite(x), hermitian=True), (3, 3)),
    row("matrix_rank", linalg.matrix_rank, LOW_RANK),
    row("matrix_rank-tol", lambda x: linalg.matrix_rank(x.T @ x, 2.0, True), LOW_RANK),
    row(
        "matrix_rank-atol",
        lambda x, atol: linalg.matrix_rank(x, atol=atol),
        np.stack([LOW_RANK] * 2),
        np.float32([0.1, 5]),
    ),
    row("matrix_rank-rtol", lambda x: linalg.matrix_rank(x, rtol=0.5), LOW_RANK),
    *(
        row(
            f"lstsq-{driver}",
            lambda x, y, d=driver: linalg.lstsq(x, y, driver=d),
            TALL,
            (2, 4, 2),
            **NO_RECORDED_GRAD,
        )
        for driver in ("gelsy", "gels", "gelsd")
    ),
    row(
        "lstsq-wide",
        lambda x, y: linalg.lstsq(x, y, driver="gelss"),
        (2, 4),
        (2, 1),
        **NO_RECORDED_GRAD,
    ),
    row("lstsq-low-rank", lambda x: linalg.lstsq(x, x**2, 1e-5, "gelsd"), LOW_RANK),
    *(
        row(f"cond-{p}", lambda x, p=p: linalg.cond(regular(x), p), SQUARE, **NO_RECORDED_GRAD)
        for p in (None, -2, "fro", "nuc", 1, -np.inf)
    ),
    row("vector_norm", linalg.vector_norm, TALL),
    row("vector_norm-axes", lambda x: linalg.vector_norm(x, 3, [0, 2], True), TALL),
    row("matrix_norm", linalg.matrix_norm, TALL),
    *(
        row(f"matrix_norm-{p}", lambda x, p=p: linalg.matrix_norm(x, p, [2, 0], True), TALL)
        for p in ("nuc", 2, -2, -1)
    ),
    row("multi_dot", lambda *x: linalg.multi_dot(x), (3,), (3, 5), (5, 2), (2, 4)),
    row("multi_dot-vectors", lambda *x: linalg.multi_dot(x), (3,), (3, 2), (2,)),
    row("cov", linalg.cov, (3, 5)),
    row("cov-vector", lambda x: linalg.cov(x, ddof=False), (5,)),
    row(
        "cov-weighted",
        lambda x, counts, weights: linalg.cov(x, False, True, counts, weights),
        (4, 2),
        np.array([1, 3, 2, 1]),
        Between(0.5, 2, (4,)),
        traces=False,
    ),
    row("corrcoef", linalg.corrcoef, (3, 5)),
]

ROWS = [*_SOLVING, *_DECOMPOSITIONS, *_FUNCTIONS]
