"""Elementwise functions that are left to SciPy and NumPy. A GPU sends them to the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernels_cpu.registry import implements
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Array, Doubles, kernel, share
from kernels_cpu.runtime.numpy_calls import quiet
from kernels_cpu.runtime.simd import peek

_TRIGAMMA_TERMS = 10  # after which the series is as exact as float64
_BERNOULLI = -3617 / 510, 7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6  # B16 to B2


def _on_scipy(function: Callable[..., Any]) -> Callable[..., Array]:
    """Register a function of `scipy.special`, which is slow to import, and of float64 arrays."""

    @implements(function.__name__)
    @quiet
    def run(*arrays: Array, **attributes: Any) -> Array:
        from scipy import special

        wide = [x.astype(np.float64, copy=False) for x in arrays]
        return np.asarray(function(special, *wide, **attributes), arrays[0].dtype)

    return run


@_on_scipy
def erfinv(special: Any, x: Array) -> Any:
    return special.erfinv(x)


@_on_scipy
def gammaln(special: Any, x: Array) -> Any:
    return np.where(x == -np.inf, np.inf, special.gammaln(x))  # SciPy gives -inf there


@kernel
def _trigamma(part: int, parts: int, x: Doubles, out: Doubles) -> None:
    """For x >= 0: the first terms of the sum of 1 / (x + n) ** 2, and a series for the rest."""
    for i in range(*share(len(x), part, parts)):
        inverse, series = 1 / (peek(x, i) + _TRIGAMMA_TERMS), 0.0
        for coefficient in _BERNOULLI:
            series = series * inverse**2 + coefficient
        total = inverse + inverse**2 * (0.5 + inverse * series)
        for n in range(_TRIGAMMA_TERMS):
            total += 1 / (peek(x, i) + n) ** 2
        out[np.uint64(i)] = total


@_on_scipy
def polygamma(special: Any, x: Array, *, order: int) -> Any:
    if order != 1:
        return special.polygamma(order, x) if order else special.digamma(x)
    out = np.empty(x.shape)  # the gradient of `digamma`, for which SciPy is 20 times slower
    _trigamma(threads.parts_for(20 * x.size), x.flatten(), out.reshape(-1))
    out[x < 0] = special.polygamma(1, x[x < 0])
    return out


@_on_scipy
def gammainc(special: Any, x: Array, y: Array, *, upper: bool) -> Any:
    return special.gammaincc(x, y) if upper else special.gammainc(x, y)


@_on_scipy
def bessel(special: Any, x: Array, *, order: int, scaled: bool) -> Any:
    x = x.clip(-1e9, 1e9) if order > 1 or not scaled else x  # or SciPy would give NaN
    if order > 1:
        return special.ive(order, x) if scaled else special.iv(order, x)
    return ((special.i0, special.i0e), (special.i1, special.i1e))[order][scaled](x)


implements("nextafter")(quiet(lambda x, y: np.asarray(np.nextafter(x, y))))
implements("gcd")(lambda x, y: np.asarray(np.gcd(x, y)))
