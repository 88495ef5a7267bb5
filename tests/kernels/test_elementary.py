"""The vector functions against NumPy and `math` in higher precision, within the docs' bounds."""

import math

import numpy as np
import pytest

from kernels_cpu.generated import evaluate

erf = np.vectorize(math.erf, otypes=[float])
# The reference, and the most units in the last place by which it may be missed.
FUNCTIONS = {
    "exp": (np.exp, 1.5),
    "expm1": (np.expm1, 2.5),
    "log": (np.log, 1.5),
    "log1p": (np.log1p, 2),
    "tanh": (np.tanh, 3.5),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 3),
    "sin": (np.sin, 2.5),
    "cos": (np.cos, 2.5),
    "erf": (erf, 7),
    **{name: (getattr(np, name), 0) for name in ("floor", "ceil", "rint", "sign", "negative")},
}
DTYPES = ["float32", pytest.param("float64", marks=pytest.mark.exhaustive)]


def specials(dtype):
    limits = np.finfo(dtype)
    sizes = [
        0,
        limits.smallest_subnormal,
        limits.tiny,
        0.5,
        1,
        2,
        2.5,
        3,
        limits.max,
        np.inf,
        np.nan,
    ]
    return np.array([*sizes, *np.negative(sizes)], dtype)


def samples(dtype, count=60_000, seed=0):
    """Any bits at all, then the range where the functions turn."""
    random = np.random.default_rng(seed)
    anything = np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)
    usual = random.standard_normal(count) * 10.0 ** random.uniform(-3, 2.5, count)
    return np.concatenate([anything[~np.isnan(anything)], usual.astype(dtype), specials(dtype)])


def assert_within_ulps(got, exact, ulps):
    want = exact.astype(got.dtype)
    is_special = ~np.isfinite(want) | (exact == 0)
    np.testing.assert_array_equal(got[is_special], want[is_special])
    np.testing.assert_array_equal(np.signbit(got[exact == 0]), np.signbit(want[exact == 0]))
    errors = (abs(got - exact) / np.spacing(abs(want)))[~is_special]
    assert errors.max() <= ulps


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_function(name, dtype):
    (reference, ulps), x = FUNCTIONS[name], samples(dtype)
    if name == "sigmoid":
        x = x[~(-x > np.log(np.finfo(dtype).max))]  # beyond which it is 0, not subnormal
    with np.errstate(all="ignore"):
        wide = x.astype(float if name == "erf" else np.longdouble)
        assert_within_ulps(evaluate(name, x), reference(wide), ulps)


@pytest.mark.parametrize("dtype", DTYPES)
def test_power(dtype):
    pairs = [each.ravel() for each in np.meshgrid(specials(dtype), specials(dtype))]
    x, y = samples(dtype)[:110_000], samples(dtype, seed=1)[-110_000:]
    x, y = np.concatenate([x, abs(x), x, pairs[0]]), np.concatenate([y, y, y.round(), pairs[1]])
    with np.errstate(all="ignore"):
        assert_within_ulps(evaluate("power", x, y), x.astype(np.longdouble) ** y, 1)


@pytest.mark.parametrize("exponent", [0.5, -0.5, 1.5, -1.5, -1, -2, -3])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_usual_powers(exponent, dtype):
    x = samples(dtype)
    with np.errstate(all="ignore"):
        exact = np.power(x.astype(np.longdouble), np.full(len(x), exponent, np.longdouble))
        assert_within_ulps(evaluate("power", x, np.array(exponent, dtype)), exact, 3)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "ulps"), [("atan2", 3), ("hypot", 1), ("copysign", 0)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_function_of_two_operands(name, ulps, dtype):
    pairs = [each.ravel() for each in np.meshgrid(specials(dtype), specials(dtype))]
    x, y = samples(dtype)[-110_000:], samples(dtype, seed=1)[-110_000:]
    x, y = np.concatenate([x, pairs[0]]), np.concatenate([y, pairs[1]])
    with np.errstate(all="ignore"):
        assert_within_ulps(
            evaluate(name, x, y), getattr(np, name)(x.astype(np.longdouble), y), ulps
        )


@pytest.mark.parametrize("name", ["remainder", "floor_divide"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_division_with_a_remainder(name, dtype):
    pairs = [each.ravel() for each in np.meshgrid(specials(dtype), specials(dtype))]
    x, y = samples(dtype)[-110_000:], samples(dtype, seed=1)[-110_000:]
    with np.errstate(all="ignore"):
        x, y = np.concatenate([x, x.round() * y, pairs[0]]), np.concatenate([y, y, pairs[1]])
        assert_within_ulps(evaluate(name, x, y), getattr(np, name)(x, y), 0)
