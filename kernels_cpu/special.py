"""Elementwise functions that are left to SciPy and NumPy. A GPU sends them to the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernels_cpu.registry import implements
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.numpy_calls import quiet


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
    return special.gammaln(x)


@_on_scipy
def polygamma(special: Any, x: Array, *, order: int) -> Any:
    return special.polygamma(order, x) if order else special.digamma(x)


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
