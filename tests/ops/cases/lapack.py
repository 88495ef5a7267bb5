"""The ops that LAPACK runs. Inputs are moved away from singular matrices and from equal values."""

import numpy as np
import scipy.linalg
from support.case import Case, IntegerCase

import imperative as paddle
from imperative import linalg


def shifted(x):
    """Plus 6, 12, 18... on the diagonal."""
    rows, columns = x.shape[-2:]
    shift = np.eye(rows, columns) * 6 * np.arange(1, columns + 1)
    return x + (shift if isinstance(x, np.ndarray) else paddle.to_tensor(shift, x.dtype))


def symmetric(x):
    return shifted((x + x.transpose([0, 2, 1])) / 2)


def host(name, op, reference, *inputs, prepare=shifted, atol=2e-6, **options):
    return Case(
        name,
        lambda x, *others: op(prepare(x), *others),
        lambda x, *others: reference(prepare(x), *others),
        list(inputs),
        onnx_lacks=name.partition("-")[0],
        atol=atol,
        grad_atol=2 * atol,
        **options,
    )


def squared(function):
    """Which does not depend on the signs of vectors."""
    return lambda x: [each * each for each in function(x)]


def by_scipy_lu(x):
    order, lower, upper = scipy.linalg.lu(x)
    return order @ lower, upper


def by_our_lu(x):
    order, lower, upper = linalg.lu_unpack(*linalg.lu(x))
    return order @ lower, upper


def turned(x):
    """So that rows are swapped."""
    return shifted(x)[[1, 2, 0, *range(3, len(x))]]


CASES = [
    host("solve", linalg.solve, np.linalg.solve, (2, 1, 3, 3), (2, 3, 2)),
    host(
        "triangular_solve-few",
        linalg.triangular_solve,
        lambda x, y: np.linalg.solve(np.triu(x), y),
        (4, 4),
        (2, 4, 3),
    ),
    host(
        "triangular_solve-many",
        lambda x, y: linalg.triangular_solve(x, y, upper=False, unitriangular=True),
        lambda x, y: np.linalg.solve(np.tril(x, -1) + np.eye(3), y),
        (4, 3, 3),
        (3, 1),
    ),
    host("cholesky", linalg.cholesky, np.linalg.cholesky, (2, 3, 3), prepare=symmetric),
    host("lu-tall", by_our_lu, by_scipy_lu, (4, 3), prepare=turned, outputs=2),
    host("lu-wide", by_our_lu, by_scipy_lu, (3, 5), prepare=turned, outputs=2),
    host("det", lambda x: linalg.det(x / 8), lambda x: np.linalg.det(x / 8), (2, 3, 3)),
    host("slogdet", linalg.slogdet, lambda x: np.stack(np.linalg.slogdet(x)), (2, 3, 3)),
    host("matrix_exp", linalg.matrix_exp, scipy.linalg.expm, (2, 3, 3), prepare=lambda x: x / 2),
    host("pinv", linalg.pinv, np.linalg.pinv, (2, 2, 4)),
    host("qr-wide", linalg.qr, np.linalg.qr, (2, 2, 4), outputs=2),
    host(
        "qr-complete",
        lambda x: linalg.qr(x, "complete"),
        lambda x: np.linalg.qr(x, "complete"),
        (4, 3),
        outputs=2,
    ),
    host(
        "singular_values-full",
        squared(lambda x: linalg.svd(x, True)),
        squared(np.linalg.svd),
        (2, 3),
        outputs=3,
    ),
    host(
        "eigh",
        squared(linalg.eigh),
        squared(np.linalg.eigh),
        (2, 3, 3),
        prepare=symmetric,
        outputs=2,
    ),
    # A rank has no gradient, and so reaches the kernels that find no vectors.
    host(
        "singular_values-alone",
        lambda x: (linalg.svdvals(x), linalg.matrix_rank(x)),
        lambda x: (np.linalg.svdvals(x), np.linalg.matrix_rank(x)),
        (2, 2, 3),
        outputs=2,
    ),
    host(
        "eigh-values",
        lambda x: (linalg.eigvalsh(x), linalg.matrix_rank(x, hermitian=True)),
        lambda x: (np.linalg.eigvalsh(x), np.linalg.matrix_rank(x)),
        (2, 3, 3),
        prepare=symmetric,
        outputs=2,
    ),
    host(
        "eig",
        lambda x: [each.abs() for each in linalg.eig(x)],
        lambda x: list(map(np.abs, np.linalg.eig(x))),
        (3, 3),
        outputs=2,
        widens_half=True,
    ),
]

INTEGER_CASES = [
    IntegerCase("eigvalsh", lambda x, y: paddle.eigvalsh(y), rounds=True),
    IntegerCase("cholesky", lambda x, y: paddle.cholesky(y[0].clip(1).diag()), rounds=True),
]
