"""`linalg` on singular, tied, empty, non-finite and complex matrices, and on bad input."""

import numpy as np
import pytest
from support.helpers import assert_close

import imperative as paddle
from imperative import linalg
from imperative.core.dispatch import apply
from imperative.ops.matrix_functions import Cofactors
from imperative.ops.solving import adjoint

RANDOM = np.random.default_rng(0)
SQUARE, TALL = RANDOM.standard_normal((2, 3, 3, 2)), RANDOM.standard_normal((4, 3, 2))


def gradient(function, values):
    x = paddle.to_tensor(values, "float64", stop_gradient=False)
    return paddle.grad(function(x), x)[0].numpy()


def hermitian(x):
    return x @ adjoint(x) + paddle.eye(x.shape[-2])


def polar_factor(x):
    u, _, vh = linalg.svd(x)
    return u @ vh


def numpys_polar_factor(x):
    u, _, vh = np.linalg.svd(x, full_matrices=False)
    return u @ vh


def squared_sizes(parts):
    return [abs(each) ** 2 for each in parts]


def numpys_hermitian(x):
    return x @ x.conj().mT + np.eye(x.shape[-2])


def by_eigenvalues(x):
    values, vectors = np.linalg.eig(x)
    return (vectors * np.exp(values)[..., None, :]) @ np.linalg.inv(vectors)


COMPLEX = {
    "inv": (linalg.inv, np.linalg.inv, SQUARE),
    "det": (linalg.det, np.linalg.det, SQUARE),
    "cofactors": (
        lambda x: apply(Cofactors, x),
        lambda x: np.linalg.det(x)[:, None, None] * np.linalg.inv(x).mT,
        SQUARE,
    ),
    "slogdet": (linalg.slogdet, lambda x: np.stack(np.linalg.slogdet(x)), SQUARE),
    "solve": (
        lambda x: linalg.solve(x, x[0] ** 2),
        lambda x: np.linalg.solve(x, x[0] ** 2),
        SQUARE,
    ),
    "triangular_solve": (
        lambda x: linalg.triangular_solve(x, x, transpose=True),
        lambda x: np.linalg.solve(np.triu(x).mT, x),
        SQUARE,
    ),
    "cholesky": (
        lambda x: linalg.cholesky(hermitian(x), True),
        lambda x: np.linalg.cholesky(numpys_hermitian(x), upper=True),
        SQUARE,
    ),
    "lu_solve": (
        lambda x: linalg.lu_solve(x[0], *linalg.lu(x), "C"),
        lambda x: np.linalg.solve(x.conj().mT, x[0]),
        SQUARE,
    ),
    "matrix_exp": (linalg.matrix_exp, by_eigenvalues, SQUARE),
    "pinv": (linalg.pinv, np.linalg.pinv, TALL),
    "qr": (linalg.qr, lambda x: list(np.linalg.qr(x)), TALL),
    "qr-wide": (lambda x: linalg.qr(x.T), lambda x: list(np.linalg.qr(x.T)), TALL),
    "svd": (polar_factor, numpys_polar_factor, TALL),
    "svd-full": (
        lambda x: squared_sizes(linalg.svd(x.T, True)),
        lambda x: squared_sizes(np.linalg.svd(x.T)),
        TALL,
    ),
    "eigh": (
        lambda x: squared_sizes(linalg.eigh(hermitian(x))),
        lambda x: squared_sizes(np.linalg.eigh(numpys_hermitian(x))),
        SQUARE,
    ),
    "eig": (
        lambda x: squared_sizes(linalg.eig(x)),
        lambda x: squared_sizes(np.linalg.eig(x)),
        SQUARE,
    ),
    "cov": (linalg.cov, np.cov, TALL),
    "corrcoef": (linalg.corrcoef, np.corrcoef, TALL),
    "vecdot": (lambda x: linalg.vecdot(x, x[0]), lambda x: np.vecdot(x, x[0]), TALL),
    "cond": (lambda x: linalg.cond(x, 1), lambda x: np.linalg.cond(x, 1).real, SQUARE),
}


@pytest.mark.parametrize(("function", "reference", "parts"), COMPLEX.values(), ids=COMPLEX)
def test_complex_matrices(function, reference, parts):
    def results(pairs):
        out = function(paddle.as_complex(pairs))
        return list(out) if isinstance(out, list | tuple) else [out]

    x, want = paddle.to_tensor(parts, stop_gradient=False), reference(parts @ [1, 1j])
    for got, each in zip(results(x), want if isinstance(want, list) else [want], strict=True):
        np.testing.assert_allclose(got.numpy(), each, 1e-9, 1e-12, strict=True)
    paddle.gradcheck(lambda x: [part for z in results(x) for part in (z.real(), z.imag())], [x])


@pytest.mark.parametrize(
    ("matrix", "want"),
    [([[1, 2], [2, 4]], [[4, -2], [-2, 1]]), (np.ones((3, 3)), np.zeros((3, 3))), ([[0]], [[1]])],
)
def test_a_singular_matrix_has_a_gradient_of_its_determinant(matrix, want):
    np.testing.assert_allclose(gradient(linalg.det, matrix), want, atol=1e-14)


@pytest.mark.parametrize(
    ("function", "want"),
    [
        (linalg.svdvals, np.eye(3)),
        (linalg.eigvalsh, np.eye(3)),
        (lambda x: linalg.eigvals(x).real(), np.eye(3)),
        (lambda x: linalg.svd(x)[1], np.eye(3)),
        (lambda x: linalg.norm(x, "nuc"), np.eye(3)),
        (linalg.pinv, -np.ones((3, 3))),
        (lambda x: linalg.lstsq(x, paddle.eye(3, dtype="float64"))[0], -np.ones((3, 3))),
    ],
)
def test_equal_values_do_no_harm_if_no_vector_is_used(function, want):
    assert_close(gradient(function, np.eye(3)), want)


@pytest.mark.parametrize(
    "function", [lambda x: linalg.svd(x)[0][:, 0] ** 2, lambda x: linalg.eigh(x)[1][:, -1] ** 2]
)
def test_ties_among_unused_vectors_do_no_harm(function):
    assert np.isfinite(gradient(function, np.diag([2.0, 0, 0]))).all()


def test_the_vectors_of_equal_values_have_no_finite_gradient():
    assert not np.isfinite(gradient(lambda x: linalg.eigh(x)[1][:, 0], np.eye(2))).all()


def test_the_gradient_of_pinv_along_matrices_of_one_low_rank():
    factors = [paddle.to_tensor(each, stop_gradient=False) for each in (TALL[:, 0], TALL[0].T)]
    assert "passed" in paddle.gradcheck(lambda a, b: linalg.pinv(a @ b, 1e-9), factors).summary


def test_low_rank_methods_find_the_leading_values():
    x = paddle.to_tensor(RANDOM.standard_normal((30, 2)) @ RANDOM.standard_normal((2, 20)))
    u, s, v = linalg.svd_lowrank(x, 2)
    assert_close((u * s) @ v.T, x)
    assert_close(linalg.pca_lowrank(x, 2)[1], linalg.svdvals(x - x.mean(0))[:2])


OF_ONE_MATRIX = [
    *[linalg.cholesky, linalg.det, linalg.inv, linalg.matrix_exp, linalg.pinv, linalg.svdvals],
    *[linalg.eigvalsh, linalg.eigvals, linalg.cholesky_inverse, linalg.cond],
    *[lambda x: linalg.qr(x)[1], lambda x: linalg.lu(x)[0], lambda x: linalg.solve(x, x)],
]


@pytest.mark.parametrize("function", OF_ONE_MATRIX)
def test_nan_stays_in_its_own_matrix(function):
    x = paddle.to_tensor([[[2.0, 1], [1, 3]], [[np.nan, 1], [1, 3]]])
    good, bad = function(x).numpy()
    np.testing.assert_allclose(good, function(x[0]).numpy(), 1e-6)
    assert np.isnan(bad).any()


@pytest.mark.parametrize("function", OF_ONE_MATRIX)
@pytest.mark.parametrize("shape", [[0, 2, 2], [2, 0, 0]])
def test_empty_matrices_and_batches(function, shape):
    x = paddle.zeros(shape, requires_grad=True)
    out = function(x)
    assert out.shape[0] == shape[0]
    assert paddle.grad(out.abs(), x)[0].shape == shape


@pytest.mark.parametrize(
    ("call", "error", "clue"),
    [
        (lambda x: linalg.cholesky(-x), ValueError, "not positive definite"),
        (lambda x: linalg.solve(x, x), ZeroDivisionError, "solve: .* is singular"),
        (lambda x: linalg.solve(x, x[:1]), ValueError, r"\[..., n, k\]"),
        (lambda x: linalg.det(x[:1]), ValueError, "det: needs square matrices"),
        (lambda x: linalg.svd(x[0]), ValueError, "svd: needs matrices"),
        (lambda x: linalg.qr(x.astype("int64")), TypeError, "astype"),
        (lambda x: linalg.qr(x, "raw"), ValueError, "mode must be one of"),
        (lambda x: linalg.eigh(x, "lower"), ValueError, "UPLO must be one of"),
        (lambda x: linalg.lu(x, pivot=False), ValueError, "leave out pivot=False"),
        (lambda x: linalg.lu_unpack(x, paddle.to_tensor([0, 1])), IndexError, "from 1 to 2, got 0"),
        (lambda x: linalg.lu_unpack(x, paddle.to_tensor([1])), ValueError, r"must be \[2\]"),
        (lambda x: linalg.lu_solve(x[:1], *linalg.lu(x)), ValueError, r"\[..., n, k\]"),
        (lambda x: linalg.lstsq(x, x[0]), ValueError, r"\[..., m, k\]"),
        (lambda x: linalg.matrix_rank(x, 1.0, atol=1.0), ValueError, "not both"),
        (lambda x: linalg.matrix_norm(x, 2, [0]), ValueError, "two axes"),
        (lambda x: linalg.matrix_power(x[:1], 0), ValueError, "square"),
        (lambda x: linalg.householder_product(x[:1], x[0]), ValueError, "m >= n >= k"),
        (lambda x: linalg.svd_lowrank(x, 3), ValueError, "q must be at most 2"),
        (lambda x: linalg.multi_dot([x, x[0], x]), ValueError, "two or more matrices"),
        (lambda x: linalg.cov(x, fweights=x[0] / 2), ValueError, "fweights must be counts"),
        (lambda x: linalg.cov(x, aweights=-x[0]), ValueError, "aweights must be at least 0"),
    ],
)
def test_bad_input_is_refused(call, error, clue):
    with pytest.raises(error, match=clue):
        call(paddle.ones([2, 2]))


def test_a_saved_matrix_rank_takes_any_number_of_rows(tmp_path):
    spec = [paddle.static.InputSpec([None, 3])]
    paddle.jit.save(paddle.jit.to_static(linalg.matrix_rank, input_spec=spec), f"{tmp_path}/rank")
    rank = paddle.jit.load(f"{tmp_path}/rank")
    assert [rank(paddle.eye(rows, 3)).item() for rows in (2, 3, 9)] == [2, 3, 3]


def test_values_without_a_gradient_skip_the_vectors(monkeypatch):
    monkeypatch.delattr(np.linalg, "svd")
    monkeypatch.delattr(np.linalg, "eigh")
    x = paddle.to_tensor([[2.0, 9.0], [0.0, -3.0]])
    assert linalg.eigvalsh(x).tolist() == [-3, 2]
    assert linalg.svdvals(x.tril()).tolist() == [3, 2]
