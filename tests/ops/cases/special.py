"""The primitives under the trigonometric, special and scanning functions."""

import math

import numpy as np
from scipy import special, stats
from support.case import BOX, LARGE, Case, IntegerCase, Positive, labels, step

import imperative as paddle

ROW = (5,)


def on_scipy(name, op, reference, *inputs, lacks=None, **options):
    return Case(name, op, reference, list(inputs), onnx_lacks=lacks or name, **options)


CASES = [
    Case("atan2", paddle.atan2, np.arctan2, [BOX, ROW], grad_atol=1e-6),
    Case("hypot", paddle.hypot, np.hypot, [BOX, ROW], grad_atol=1e-6),
    Case("copysign", paddle.copysign, np.copysign, [BOX, ROW]),
    on_scipy("nextafter", paddle.nextafter, np.nextafter, ROW, ROW),
    step("gcd", paddle.gcd, np.gcd, labels(40, 3, 5), labels(30, 5), onnx_lacks="gcd"),
    on_scipy(
        "erfinv", lambda x: paddle.erfinv(x - 1.2), lambda x: special.erfinv(x - 1.2), Positive(ROW)
    ),
    on_scipy("gammaln", paddle.gammaln, special.gammaln, Positive(BOX)),
    on_scipy("polygamma", paddle.digamma, special.digamma, Positive(BOX)),
    on_scipy(
        "trigamma",
        lambda x: paddle.polygamma(x, 1),
        lambda x: special.polygamma(1, x),
        Positive((90, 101)),
        lacks="polygamma",
    ),
    on_scipy("gammainc", paddle.gammainc, special.gammainc, Positive((2, 5)), Positive(ROW)),
    on_scipy("bessel", paddle.i1, special.i1, BOX),
    on_scipy("bessel-scaled", paddle.i0e, special.i0e, BOX, lacks="bessel"),
    Case("cumprod", lambda x: paddle.cumprod(x, 1), lambda x: x.cumprod(1), [BOX], grad_atol=1e-6),
    # Draws whose outcome is certain, for the checks of saving and tracing.
    step("poisson", lambda x: paddle.poisson(x * 0), np.zeros_like, ROW, onnx_lacks="poisson"),
    step(
        "binomial",
        lambda x: paddle.binomial(x, x / x),
        lambda x: x,
        labels(9, 5) + 1,
        onnx_lacks="binomial",
    ),
    step(
        "standard_gamma",
        lambda x: paddle.standard_gamma(x * 2.0**120) / 2.0**120,
        lambda x: x,
        Positive(ROW),
        onnx_lacks="standard_gamma",
        halves=("bfloat16",),  # float16 lacks the range
    ),
    step("cumprod-large", lambda x: paddle.cumprod(x, 0), lambda x: x.cumprod(0), (3, 11_000)),
    step("cummin", lambda x: paddle.cummin(x, 1)[0], lambda x: np.minimum.accumulate(x, 1), LARGE),
    Case("cummax", lambda x: paddle.cummax(x, 2)[0], lambda x: np.maximum.accumulate(x, 2), [BOX]),
]

DRAWS = {
    "poisson": (lambda n: paddle.poisson(paddle.full([n], 3.5)), stats.poisson(3.5).cdf),
    "binomial": (
        lambda n: paddle.binomial(paddle.full([n], 20), paddle.to_tensor(0.3)),
        stats.binom(20, 0.3).cdf,
    ),
    "standard_gamma": (
        lambda n: paddle.standard_gamma(paddle.full([n], 0.7)),
        stats.gamma(0.7).cdf,
    ),
    "log_normal": (lambda n: paddle.log_normal(0, 0.5, [n]), stats.lognorm(0.5).cdf),
    "randint_like": (lambda n: paddle.randint_like(paddle.ones([n]), 5), lambda x: (x + 1) / 5),
}


def each(function):
    return np.vectorize(function, [object])


def exact(name, reference, *args, arity=1, **options):
    function = getattr(paddle, name)
    return IntegerCase(
        name,
        lambda *x: function(*x[::-1][:arity], *args),
        lambda *x: reference(*x[::-1][:arity]),
        **options,
    )


def floated(name, *args, arity=1, of=lambda x: x):
    function = getattr(paddle, name)
    return IntegerCase(name, lambda *x: function(*map(of, x[::-1][:arity]), *args), rounds=True)


def small(x):
    """For a function that is too steep for float32 to hold its large arguments."""
    return x.clip(0, 9) + 2


def ranks(y):
    return np.broadcast_to(np.arange(len(y)), y.shape).astype(object)


INTEGER_CASES = [
    *map(floated, ["acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh", "sinc"]),
    *map(floated, ["deg2rad", "rad2deg", "stanh", "erfinv", "logit", "i0", "i0e", "i1", "i1e"]),
    *(floated(name, of=small) for name in ("gammaln", "digamma", "logcumsumexp")),
    *(floated(name, of=small) for name in ("trapezoid", "cumulative_trapezoid")),
    *(floated(name, 2, of=small) for name in ("polygamma", "multigammaln")),
    *(floated(name, arity=2) for name in ("atan2", "hypot", "logaddexp", "nextafter")),
    *(floated(name, arity=2, of=small) for name in ("gammainc", "gammaincc", "ldexp", "dist")),
    *(floated(name, 0.25, 1) for name in ("quantile", "nanquantile")),
    floated("renorm", 2, 0, 1.0, of=small),
    floated("histogram_bin_edges", 1),
    IntegerCase("histogram", lambda x, y: paddle.histogram(y, 3)),
    IntegerCase("histogramdd", lambda x, y: paddle.histogramdd(y.T[:, :2], 1)[0], rounds=True),
    IntegerCase("frexp", lambda x, y: paddle.ldexp(*paddle.frexp(x)), rounds=True),
    *(exact(name, lambda y: y) for name in ("trunc", "positive", "nan_to_num", "msort")),
    *(exact(name, lambda y: y != y) for name in ("isposinf", "isneginf")),
    IntegerCase(
        "increment", lambda x, y: paddle.increment(y[0, -2].clone()), lambda x, y: y[0, -1]
    ),
    exact("frac", lambda y: y * 0),
    exact("signbit", lambda y: y < 0),
    exact("copysign", each(lambda y, x: -abs(y) if x < 0 else abs(y)), arity=2, wraps=True),
    exact("heaviside", each(lambda y, x: int(y > 0) if y else x), arity=2),
    exact("fmax", np.maximum, arity=2),
    exact("fmin", np.minimum, arity=2),
    exact("gcd", each(math.gcd), arity=2, wraps=True),
    exact("lcm", each(math.lcm), arity=2, wraps=True),
    exact("logical_xor", lambda y, x: (y != 0) != (x != 0), arity=2),
    IntegerCase(
        "bitwise_left_shift",
        lambda x, y: paddle.bitwise_left_shift(x, y % 67),
        lambda x, y: x << y % 67,
        wraps=True,
    ),
    IntegerCase(
        "bitwise_right_shift",
        lambda x, y: paddle.bitwise_right_shift(x, y % 67),
        lambda x, y: x >> y % 67,
    ),
    exact("count_nonzero", lambda y: (y != 0).sum(1), 1),
    exact("nansum", lambda y: y.sum(0), 0, wraps=True),
    exact("nanmean", lambda y: y.sum(1) / len(y), 1, rounds=True),
    exact("nanmedian", lambda y: y[:, (len(y) - 1) // 2], [1], False, "min"),
    exact("cumprod", lambda y: y.cumprod(0), 0, wraps=True),
    exact("diff", np.diff, wraps=True),
    exact("unique_consecutive", lambda y: y[:1], False, False, 0),
    exact("searchsorted", lambda y, x: ranks(y).T, arity=2),
    IntegerCase("bucketize", lambda x, y: paddle.bucketize(y, y[0]), lambda x, y: ranks(y)),
    IntegerCase("isin", lambda x, y: paddle.isin(y, y[0, -1]), lambda x, y: y == y[0, -1]),
    IntegerCase("cummax", lambda x, y: paddle.cummax(y, 1)[0], lambda x, y: y),
    IntegerCase("cummin", lambda x, y: paddle.cummin(y.flip(1), 1)[0], lambda x, y: y[:, ::-1]),
    IntegerCase("mode", lambda x, y: paddle.mode(x)[0], lambda x, y: x[:, 0]),
    IntegerCase("reduce_as", lambda x, y: paddle.reduce_as(y, y[0]), lambda x, y: y.sum(0), True),
    IntegerCase(
        "bincount",
        lambda x, y: paddle.bincount(y[0] % 100),
        lambda x, y: np.bincount((y[0] % 100).astype(int)),
    ),
]
WITHOUT_INTEGERS = [
    "binomial",
    "log_normal",
    "poisson",
    "randint_like",
    "standard_gamma",
    "top_p_sampling",
]
