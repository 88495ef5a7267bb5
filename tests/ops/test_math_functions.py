"""The composed mathematical functions at extreme values, fused, and given bad input."""

import math

import numpy as np
import pytest
from scipy import special, stats
from support.helpers import assert_close, leaf, python

import imperative as paddle
from imperative import to_tensor
from imperative.ops import draws
from kernels_cpu.formula import SMALL

INF, NAN = math.inf, math.nan
SIZES = np.float32([0, 1e-30, 1e-7, 1e-3, 0.3, 0.9, 1 - 1e-7, 1, 1 + 1e-6, 3, 88, 1e4, 1e20, 3e38])
# Each function and its derivative.
FUNCTIONS = {
    "asin": (np.arcsin, lambda x: 1 / np.sqrt(1 - x * x)),
    "acos": (np.arccos, lambda x: -1 / np.sqrt(1 - x * x)),
    "atan": (np.arctan, lambda x: 1 / (1 + x * x)),
    "sinh": (np.sinh, np.cosh),
    "cosh": (np.cosh, np.sinh),
    "asinh": (np.arcsinh, lambda x: 1 / np.hypot(x, 1)),
    "acosh": (np.arccosh, lambda x: 1 / np.sqrt(x - 1) / np.sqrt(x + 1)),
    "atanh": (np.arctanh, lambda x: 1 / (1 - x * x)),
    "i1": (lambda x: special.i1(x.clip(-99, 99)), lambda x: special.ivp(1, x.clip(-99, 99))),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("repeats", [1, pytest.param(SMALL, marks=pytest.mark.exhaustive)])
def test_values_and_slopes_of_every_size(name, repeats):
    values = np.concatenate([SIZES, -SIZES, np.float32([INF, -INF, NAN])])
    x = leaf(np.resize(values, len(values) + repeats))
    out = getattr(paddle, name)(x)
    with np.errstate(all="ignore"):
        want, slopes = (each(x.numpy().astype(float)).astype("float32") for each in FUNCTIONS[name])
    np.testing.assert_allclose(out, want, 1e-6)
    is_defined = ~np.isnan(want)
    np.testing.assert_allclose(paddle.grad(out, x)[0][is_defined], slopes[is_defined], 2e-6, 1e-38)


@pytest.mark.exhaustive
def test_they_fuse_into_one_kernel(device):
    def function(x, y):
        angles = x.atan2(y).sinh() + x.tanh().asin() + x.asinh() + x.sinc() + x.hypot(y).log1p()
        return angles + x.logaddexp(y) + x.copysign(y).frac() + x.fmax(y).nan_to_num()

    inputs = [leaf(each) for each in np.random.default_rng(0).standard_normal((2, SMALL), "f")]
    fused = paddle.fuse(function)
    assert fused.source(*inputs).count("def ") == 1
    got, want = fused(*inputs), function(*inputs)
    assert_close(got, want, 1e-5, 1e-5)
    assert_close(paddle.grad(got, inputs)[1], paddle.grad(want, inputs)[1], 1e-4, 1e-4)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "i1"])
def test_complex_operands(name):
    z = np.array([0.3 + 0.2j, -2 + 0.5j, 0.1 - 3j, -1e9 - 1e9j if name[0] == "a" else -1 - 1j])
    np.testing.assert_allclose(getattr(paddle, name)(to_tensor(z)), FUNCTIONS[name][0](z), 1e-12)


def test_sinh_and_cosh_overflow_no_sooner_than_their_results():
    x = to_tensor(89.25)
    np.testing.assert_allclose([x.sinh().item(), x.cosh().item()], math.cosh(89.25), 1e-6)


def test_sinc_near_zero_and_far_away():
    x = leaf(np.float32([0, 1e-4, 5, 1e6 + 0.5]))
    np.testing.assert_allclose(x.sinc(), [1, 1, 0, 1 / math.pi / (1e6 + 0.5)], 1e-6)
    np.testing.assert_allclose(paddle.grad(x.sinc(), x)[0][:2], [0, -(math.pi**2) / 3e4], 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_frexp_and_ldexp_are_exact(dtype):
    limits = np.finfo(dtype)
    x = np.array([0, limits.smallest_subnormal, limits.max, -8, 8 - 4 * limits.eps, INF], dtype)
    parts = paddle.frexp(to_tensor(x))
    np.testing.assert_array_equal(paddle.stack(parts), np.frexp(x))
    np.testing.assert_array_equal(paddle.ldexp(*parts), x)


@pytest.mark.parametrize(
    ("function", "values", "want", "slopes"),
    [
        (lambda x: x.hypot(x * 0), [0, 3e38, 1e-40], [0, 3e38, 1e-40], [0, 1, 1]),
        (lambda x: x.atan2(x * 0), [0, 2], [0, math.pi / 2], [0, 0]),
        (lambda x: x.logaddexp(-INF), [-INF, 2, INF], [-INF, 2, INF], [1, 1, 1]),
        (lambda x: x.logaddexp(0), [-30, 0], [math.exp(-30), math.log(2)], [math.exp(-30), 0.5]),
        (lambda x: x.logit(1e-9), [0, 1], [math.log(1e-9), -math.log(1e-9)], [0, 0]),
        (lambda x: x.heaviside(0.5), [-1, 0, 1], [0, 0.5, 1], [0, 0, 0]),
        (lambda x: x.cumprod(0), [2, 0, 3, 0], [2, 0, 0, 0], [1, 8, 0, 0]),
        (lambda x: x.logcumsumexp(), [-INF, -500, 500], [-INF, -500, 500], [0, 1, 1]),
        (lambda x: x.logcumsumexp(), [1, INF, INF], [1, INF, INF], [1, 0, 0]),
        (lambda x: x.quantile([0, 0.5, 1]), [-INF, 1, INF], [-INF, 1, INF], [1, 1, 1]),
        (lambda x: x.quantile(0.75), [1, INF], INF, [0.25, 0.75]),
        (lambda x: x.nanquantile(0.25), [1, NAN, 3], 1.5, [0.75, 0, 0.25]),
        (lambda x: x.nanmean(), [NAN, NAN], NAN, [0, 0]),
        (lambda x: x.renorm(2, 0, 1), [0, -3], [0, -1], [1, 0]),
        (lambda x: x.dist(x.detach()), [1, 2], 0, [0, 0]),
    ],
)
def test_an_edge_value(function, values, want, slopes):
    x = leaf(np.float32(values))
    np.testing.assert_allclose(out := function(x), np.float32(want), 2e-6)
    np.testing.assert_allclose(paddle.grad(out, x)[0], slopes, 2e-6, 1e-7)


def test_the_second_derivative_of_cumprod_at_zeros():
    x = leaf(np.float32([0, 0, 3]))
    (slopes,) = paddle.grad(x.cumprod(0)[-1], x, create_graph=True)
    assert paddle.grad(slopes[0], x)[0].tolist() == [0, 3, 0]


def test_the_slope_of_gammainc_in_its_shape():
    a, x = np.array([(0.5, 0.4), (0.05, 3), (7, 1e-3), (7, 6), (7, 60), (900, 930)]).T
    shapes = leaf(a)
    got = paddle.grad(paddle.gammaincc(shapes, to_tensor(x)), shapes)[0]
    want = [  # the density's slope, integrated over the smaller tail
        stats.gamma(n).expect(
            lambda t, n=n, at=at: (np.log(t) - special.digamma(n)) * (1 if at > n else -1),
            **{"lb": at, "ub": 3 * at + 99} if at > n else {"ub": at},
            epsabs=0,
        )
        for n, at in zip(a, x, strict=True)
    ]
    np.testing.assert_allclose(got, want, 1e-5)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (0, 2), (1,)])
def test_scans_of_next_to_nothing(shape):
    x = leaf(np.full(shape, 2, "float32"))
    for out in x.cumprod(-1), x.logcumsumexp(-1), x.cummax(-1)[0], x.cummin(-1)[0]:
        assert out.shape == list(shape)
        assert (paddle.grad(out, x)[0].numpy() > 0).all()


def test_empty_and_0d_operands():
    none, one = paddle.zeros([0]), to_tensor(3.0)
    assert paddle.searchsorted(none, one).item() == 0
    assert paddle.searchsorted(to_tensor([1.0, 5.0]), none).shape == [0]
    assert paddle.isin(one, none, invert=True).item()
    assert paddle.histogram(none, 2).tolist() == [0, 0]
    assert paddle.bincount(none.astype("int64"), minlength=2).tolist() == [0, 0]
    assert paddle.unique_consecutive(none).shape == [0]
    assert [one.quantile(0.3).item(), one.mode()[0].item(), one.median(0).item()] == [3] * 3
    assert [one.nanmedian().item(), one.dist(one - 1).item(), one.reduce_as(one).item()] == [
        3,
        1,
        3,
    ]


def test_searching_agrees_with_numpy_for_every_length():
    values = np.float32([-1, 0, 0.5, 1, 2, 4, 9, INF, NAN])
    for length in range(10):
        for side in "left", "right":
            rising = np.float32(np.arange(length) // 2)
            got = paddle.searchsorted(to_tensor(rising), to_tensor(values), side=side)
            assert got.tolist() == rising.searchsorted(values, side).tolist()


def test_nan_is_in_no_set_and_no_bin():
    x = to_tensor([NAN, 1.0])
    assert paddle.isin(x, x).tolist() == [False, True]
    assert paddle.histogram(x, 2, 0, 2).tolist() == [0, 1]


def test_increment_writes_in_place():
    counter = to_tensor([2**62])
    assert paddle.increment(counter, 1.5) is counter
    assert counter.item() == 2**62 + 1


@pytest.mark.parametrize(
    ("draw", "reference"),
    [
        (lambda n: draws.exponential([n], None, 4), stats.expon(0, 0.25)),
        (lambda n: draws.cauchy([n], None, 1, 2), stats.cauchy(1, 2)),
        (lambda n: draws.geometric([n], None, 0.3), stats.geom(0.3)),
        (lambda n: draws.geometric([n], None, to_tensor(0.6)), stats.geom(0.6)),
        (lambda n: draws.whole_numbers([n], "float32"), stats.randint(0, 2**24 + 1)),
    ],
)
def test_the_draws_that_refill_a_tensor(draw, reference):
    paddle.seed(0)
    points, counts = np.unique(draw(5000).numpy(), return_counts=True)
    assert abs(counts.cumsum() / 5000 - reference.cdf(points)).max() < 0.03


@pytest.mark.parametrize(
    ("options", "want"),
    [
        ({}, [0, 0.5, 0.2, 0]),
        ({"mode": "non-truncated"}, [0, 0.5, 0.3, 0]),
        ({"threshold": 0.4}, [0, 1, 0, 0]),
        ({"threshold": 0.9}, [0, 1, 0, 0]),
    ],
)
def test_nucleus_sampling(options, want):
    paddle.seed(0)
    x, ps = to_tensor([[0.05, 0.5, 0.3, 0.15]] * 4000), paddle.full([4000], 0.7)
    given = {key: paddle.full([4000], n) if key != "mode" else n for key, n in options.items()}
    chances, classes = x.top_p_sampling(ps, **given)
    assert (chances == x.take_along_axis(classes, 1)).all()
    shares = classes.flatten().bincount(minlength=4) / 4000
    np.testing.assert_allclose(shares, np.divide(want, sum(want)), 0.08)


def test_nucleus_sampling_with_a_seed_for_each_row():
    x, seeds = paddle.full([4, 999], 1 / 999), to_tensor([0, 5, 0, 5])
    _, classes, top, _ = x.top_p_sampling(paddle.ones([4]), None, seeds, k=2, return_top=True)
    assert classes[0] == classes[2] != classes[1] == classes[3]
    assert top.shape == [4, 2]


X, WHOLE = paddle.ones([2, 3]), to_tensor([1, -2])


@pytest.mark.parametrize(
    ("call", "kind", "clue"),
    [
        (lambda: paddle.gcd(X, X), TypeError, "integers.*float32"),
        (lambda: paddle.bitwise_left_shift(X, 1), TypeError, "integers.*float32"),
        (lambda: paddle.increment(X), ValueError, r"one element.*\[2, 3\]"),
        (lambda: paddle.positive(X > 0), TypeError, "numbers"),
        (lambda: paddle.polygamma(X, -1), ValueError, "n must be at least 0"),
        (lambda: paddle.quantile(X, 1.5), ValueError, "q must be between 0 and 1"),
        (lambda: paddle.quantile(X, to_tensor([2.0])), ValueError, "2.0 is no quantile"),
        (lambda: paddle.quantile(X, 0.5, interpolation="cubic"), ValueError, "'cubic'"),
        (lambda: paddle.mode(X[:, :0]), ValueError, "at least one element"),
        (lambda: paddle.var(X, unbiased=False, correction=2), ValueError, "not both"),
        (lambda: paddle.reduce_as(X, X.T), ValueError, "does not broadcast"),
        (lambda: paddle.histogram(X, 3, 2, 1), ValueError, "min <= max"),
        (lambda: paddle.histogram(X * INF), ValueError, "inf leaves the bins without a range"),
        (lambda: paddle.histogram(X, weight=X[0]), ValueError, r"weights must have shape \[2, 3\]"),
        (lambda: paddle.histogramdd(X, [2, 2]), ValueError, "3 coordinates"),
        (lambda: paddle.bincount(WHOLE), ValueError, "negative, got -2"),
        (lambda: paddle.trapezoid(X, X[0], 2.0), ValueError, "not both"),
        (lambda: paddle.trapezoid(X, X[0, :2]), ValueError, "a point for each value"),
        (lambda: paddle.searchsorted(X, X[0]), ValueError, "all axes but the last"),
        (lambda: paddle.poisson(-X), ValueError, "rate must be between 0 and .* got -1.0"),
        (lambda: paddle.binomial(X, X * 2), ValueError, "probability must be between 0 and 1"),
        (lambda: paddle.standard_gamma(X * 0), ValueError, "shape must be between"),
        (lambda: paddle.randint_like(X, 2**30), ValueError, "float32 cannot hold"),
        (lambda: paddle.top_p_sampling(X, X[0]), ValueError, "a number for each row"),
    ],
)
def test_a_mistake(call, kind, clue):
    with pytest.raises(kind, match=clue):
        call()


@pytest.mark.exhaustive
def test_paddles_shape_of_a_0d_quotient_does_not_leak_into_integer_statistics():
    source = "import imperative as p; x = p.arange(12); print(x.mean().ndim, x[9].round(-1).ndim)"
    assert python("-c", source, IMPERATIVE_PADDLE_VERSION="3.3.1").stdout == "0 0\n"


def test_trunc_division_of_floats_rounds_the_quotient():
    x, y = to_tensor([1, INF, -7, 1]), to_tensor([0.1, 2, 2, -INF])
    assert paddle.divide(x, y, rounding_mode="trunc").tolist() == [10, INF, -3, 0]


def test_gammaln_of_either_infinity():
    assert paddle.gammaln(to_tensor([INF, -INF])).tolist() == [INF, INF]


def test_trigamma_is_as_exact_as_scipy():
    x = np.concatenate([np.geomspace(1e-200, 1e200, 41), np.arange(-3, 12, 0.25), [INF, NAN]])
    np.testing.assert_allclose(paddle.polygamma(to_tensor(x), 1), special.polygamma(1, x), 4e-15)
    assert paddle.polygamma(to_tensor(-0.5), 1).item() == pytest.approx(4 + math.pi**2 / 2)


def test_nanmedian_gives_positions_for_a_numpy_axis():
    found = paddle.nanmedian(to_tensor([[NAN, 5], [2, NAN]]), np.int64(1), mode="min")
    assert [each.tolist() for each in found] == [[5, 2], [1, 0]]


def test_range_reaches_an_end_that_rounding_falls_short_of():
    assert [len(paddle.range(0, end, 0.1)) for end in (0.3, 0.7, 0.2999)] == [4, 8, 3]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_running_extremes_of_a_large_tensor(axis):
    x = np.random.default_rng(0).integers(-999, 999, (SMALL // 90, 7, 13)).astype("float32").T
    x[x == 0] = NAN
    for function, reference in (paddle.cummax, np.maximum), (paddle.cummin, np.minimum):
        values, positions = function(to_tensor(x), axis)
        np.testing.assert_array_equal(values, reference.accumulate(x, axis))
        np.testing.assert_array_equal(values, np.take_along_axis(x, positions.numpy(), axis))


def test_cumprod_in_place_has_a_gradient():
    x = leaf(np.float32([2, 3, 4]))
    assert paddle.grad((x * 1).cumprod_(0), x)[0].tolist() == [16, 10, 6]
