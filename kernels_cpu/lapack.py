"""Factorizations and solvers, on the LAPACK of NumPy and SciPy. A GPU sends them to the host.

Each takes a batch of real or complex matrices. NumPy computes in double precision, and rounds.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernels_cpu.faults import DomainError
from kernels_cpu.registry import implements
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.numpy_calls import quiet


def _lapack(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a routine that may fail on inf or NaN. Such a matrix gets results of NaN alone."""

    def register(routine: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(routine)
        def call(x: Array, **attributes: Any) -> Any:
            is_bad = np.asarray(~np.isfinite(x).all((-2, -1)))
            if has_bad := is_bad.any():
                x = np.where(is_bad[..., None, None], np.eye(*x.shape[-2:], dtype=x.dtype), x)
            results = routine(x, **attributes)
            for result in results if has_bad else ():
                result[is_bad] = np.nan
            return tuple(results) if len(results) > 1 else results[0]

        return implements(name)(quiet(call))

    return register


@contextlib.contextmanager
def _failing_as(kind: type[Exception], x: Array, problem: str) -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError:
        raise kind(f"a matrix of {x.dtype}{list(x.shape)} {problem}") from None


def _widened(x: Array) -> Array:
    return x.astype(np.result_type(x, np.float64), copy=False)


@_lapack("singular_values")
def singular_values(x: Array, *, full: bool = False) -> list[Array]:
    """The values, largest first, and the left and right vectors, both as columns."""
    left, values, right = np.linalg.svd(x, full_matrices=full)
    return [values, left, right.conj().mT]


@_lapack("eigh")
def eigh(x: Array, *, upper: bool) -> list[Array]:
    return list(np.linalg.eigh(x, "U" if upper else "L"))


@_lapack("svdvals")
def svdvals(x: Array) -> list[Array]:
    return [np.linalg.svdvals(x)]


@_lapack("eigvalsh")
def eigvalsh(x: Array, *, upper: bool) -> list[Array]:
    return [np.linalg.eigvalsh(x, "U" if upper else "L")]


@_lapack("eig")
def eig(x: Array) -> list[Array]:
    return [each.astype(np.result_type(x, np.complex64)) for each in np.linalg.eig(x)]


@_lapack("qr")
def qr(x: Array, *, full: bool) -> list[Array]:
    return list(np.linalg.qr(x, "complete" if full else "reduced"))


@_lapack("cholesky")
def cholesky(x: Array) -> list[Array]:
    remedy = "if rounding is the cause, add a little to its diagonal or use float64"
    with _failing_as(DomainError, x, f"is not positive definite, as cholesky needs; {remedy}"):
        return [np.linalg.cholesky(x)]


@_lapack("pinv")
def pinv(x: Array, *, rcond: float) -> list[Array]:
    return [np.linalg.pinv(_widened(x), rcond).astype(x.dtype)]


@_lapack("matrix_exp")
def matrix_exp(x: Array) -> list[Array]:
    from scipy.linalg import expm

    return [(expm(_widened(x)) if x.size else x).astype(x.dtype)]


@_lapack("cofactors")
def cofactors(x: Array) -> list[Array]:
    """det(x) * inv(x).T. Without an inverse, it comes from the singular values."""
    wide, n = _widened(x), x.shape[-1]
    determinants = np.asarray(np.linalg.det(wide))
    regular, out = determinants != 0, np.empty_like(wide)
    out[regular] = determinants[regular][:, None, None] * np.linalg.inv(wide[regular]).mT
    left, values, right = np.linalg.svd(wide[~regular])
    others = np.where(np.eye(n, dtype=bool), 1, values[:, None]).prod(-1)
    signs = np.linalg.det(left @ right)[:, None, None]
    out[~regular] = signs * ((left * others[:, None]) @ right).conj()
    return [out.astype(x.dtype)]


@implements("det")
@quiet
def det(x: Array) -> Array:
    return np.asarray(np.linalg.det(x))


@implements("slogdet")
@quiet
def slogdet(x: Array) -> tuple[Array, ...]:
    return tuple(map(np.asarray, np.linalg.slogdet(x)))


@implements("solve")
@quiet
def solve(x: Array, y: Array) -> Array:
    with _failing_as(ZeroDivisionError, x, "is singular, so there is no one solution; use lstsq"):
        return np.linalg.solve(x, y)


def _substituted(x: Array, out: Array, upper: bool, unit: bool) -> Array:
    """A row at a time, of all the systems at once. `out` comes with the right-hand sides."""
    for i in reversed(range(x.shape[-1])) if upper else range(x.shape[-1]):
        row, known = slice(i, i + 1), slice(i + 1, None) if upper else slice(i)
        out[..., row, :] -= x[..., row, known] @ out[..., known, :]
        if not unit:
            out[..., row, :] /= x[..., row, row]
    return out


@implements("triangular_solve")
@quiet
def triangular_solve(x: Array, y: Array, *, upper: bool, unit: bool) -> Array:
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    out = np.broadcast_to(y, batch + y.shape[-2:]).copy()
    if math.prod(batch) >= x.shape[-1] or not out.size:  # Python loops over whichever are fewer
        return _substituted(x, out, upper, unit)
    from scipy.linalg import get_blas_funcs

    trsm, matrices = get_blas_funcs("trsm", [x]), np.broadcast_to(x, batch + x.shape[-2:])
    for i in np.ndindex(batch):
        out[i] = trsm(1, matrices[i], out[i], lower=not upper, diag=unit)
    return out


@implements("lu")
def lu(x: Array) -> tuple[Array, Array, Array]:
    """Both factors in one matrix; the row swaps and the first zero pivot, counted from 1."""
    from scipy.linalg import get_lapack_funcs

    getrf: Any = get_lapack_funcs("getrf", [x])
    batch = x.shape[:-2]
    factors, infos = np.empty(x.shape, x.dtype), np.zeros(batch, np.int32)
    pivots = np.zeros((*batch, min(x.shape[-2:])), np.int32)
    for i in np.ndindex(batch) if x.size else ():
        factors[i], pivots[i], infos[i] = getrf(x[i])
    return factors, pivots + 1, infos


@implements("pivot_order")
def pivot_order(pivots: Array, *, rows: int) -> Array:
    """For each place, the row that ends there after the swaps."""
    if pivots.size and not 1 <= pivots.min() <= pivots.max() <= rows:
        raise IndexError(f"pivots must be from 1 to {rows}, got {pivots.min()} to {pivots.max()}")
    order = np.tile(np.arange(rows), (*pivots.shape[:-1], 1))
    for i in range(pivots.shape[-1]):
        other = pivots[..., i : i + 1].astype(np.int64) - 1
        moved = np.take_along_axis(order, other, -1)
        np.put_along_axis(order, other, order[..., i : i + 1].copy(), -1)
        order[..., i : i + 1] = moved
    return order
