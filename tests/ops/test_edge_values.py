"""Zeros, infinities and huge values: a function gives its limit there, and so does its gradient."""

import math

import numpy as np
import pytest
from support.exporting import reloaded
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative.ops.arithmetic import strong_multiply

INF, NAN, HUGE = math.inf, math.nan, 3e38
ENDS = [-INF, -HUGE, HUGE, INF]


def same(got, want):
    np.testing.assert_allclose(got, np.array(want, got.dtype), 2e-6, strict=True)


def constant(x, values):
    return paddle.to_tensor(values, x.dtype)


def row(name, function, x, value, gradient, arriving=1):
    """`arriving` is the gradient of the result."""
    return pytest.param(function, x, value, gradient, arriving, id=name)


ELEMENTWISE = [
    row("relu", F.relu, ENDS, [0, 0, HUGE, INF], [0, 0, 1, 1]),
    row("gelu", F.gelu, ENDS, [0, 0, HUGE, INF], [0, 0, 1, 1]),
    row(
        "leaky_relu",
        lambda x: F.leaky_relu(x, 0.5),
        ENDS,
        [-INF, -HUGE / 2, HUGE, INF],
        [0.5, 0.5, 1, 1],
    ),
    row(
        "leaky_relu-0",
        lambda x: F.leaky_relu(x, 0.0),
        ENDS,
        [0, 0, HUGE, INF],
        [0, 0, INF, INF],
        INF,
    ),
    row("sigmoid", paddle.sigmoid, ENDS, [0, 0, 1, 1], [0, 0, 0, 0], INF),
    row("erf", paddle.erf, ENDS, [-1, -1, 1, 1], [0, 0, 0, 0], INF),
    row("tanh", paddle.tanh, ENDS, [-1, -1, 1, 1], [0, 0, 0, 0]),
    row("exp", paddle.exp, ENDS, [0, 0, INF, INF], [0, 0, 0, 0], [INF, INF, 0, 0]),
    row("expm1", paddle.expm1, ENDS, [-1, -1, INF, INF], [0, 0, 0, 0], [INF, INF, 0, 0]),
    row("log", paddle.log, [0, INF], [-INF, INF], [INF, 0]),
    row("log1p", paddle.log1p, [-1, INF], [-INF, INF], [INF, 0]),
    row("sqrt", paddle.sqrt, [0, INF], [0, INF], [INF, 0]),
    row("rsqrt", paddle.rsqrt, [0, INF], [INF, 0], [-INF, 0]),
    row("reciprocal", paddle.reciprocal, [0, INF], [INF, 0], [-INF, 0]),
    row("abs", paddle.abs, [-INF, 0, INF], [INF, 0, INF], [-INF, 0, INF], INF),
    row("floor", paddle.floor, ENDS, ENDS, [0, 0, 0, 0], INF),
    row("round", lambda x: x.round(2), [*ENDS, 0], [*ENDS, 0], [0] * 5),
    row("round-finely", lambda x: x.round(400), [0, 1.5], [0, 1.5], [0, 0]),
    row("round-coarsely", lambda x: x.round(-400), [1.5, INF], [0, INF], [0, 0]),
    row("root", lambda x: x**0.5, [0, 0, INF], [0, 0, INF], [INF, 0, 0], [1, 0, 1]),
    row("root-of-abs", lambda x: x.abs() ** 0.5, [0, -4], [0, 2], [0, -0.25]),
    row("root-of-cube", lambda x: (x**3) ** 0.5, [0, 1], [0, 1], [0, 1.5]),
    row("root-of-square", lambda x: x.square().sqrt() + (x**2).sqrt(), [0, -3], [0, 6], [0, -2]),
    row("power-0", lambda x: x**0, [0, INF], [1, 1], [0, 0], INF),
    row("power-inf", lambda x: x**INF, [0, 0.5], [0, 0], [0, 0]),
    row("exponent-of-0", lambda y: 0**y, [0.5, INF], [0, 0], [0, 0]),
    row("exponent-of-inf", lambda y: INF**y, [-1], [0], [0]),
    row("maximum", lambda x: x.maximum(0), ENDS, [0, 0, HUGE, INF], [0, 0, INF, INF], INF),
    row("minimum", lambda x: x.minimum(0), ENDS, [-INF, -HUGE, 0, 0], [INF, INF, 0, 0], INF),
    row("clip", lambda x: x.clip(-1, 1), [*ENDS, 0], [-1, -1, 1, 1, 0], [0, 0, 0, 0, INF], INF),
    row("masked_fill", lambda x: x.masked_fill(x > 0, -INF), [INF, 0], [-INF, 0], [0, INF], INF),
    row("where", lambda x: (x > 0).where(x, x.expm1()), [1e4, 0], [1e4, 0], [1, 1]),
    row("lerp-0", lambda x: x.lerp(constant(x, INF), 0.0), [2], [2], [1]),
    row("lerp-1", lambda y: constant(y, -INF).lerp(y, 1.0), [2], [2], [1]),
    row("lerp-far", lambda y: constant(y, 1e30).lerp(y, constant(y, 1)), [2], [2], [1]),
    row("strong_multiply", lambda x: strong_multiply(x, 0), [INF, NAN], [0, NAN], [0, 0], INF),
    row("nan-shows", lambda x: F.gelu(F.leaky_relu(x, 0.0)).exp(), [NAN], [NAN], [NAN]),
]

REDUCTIONS = [
    row("max", paddle.max, [-INF, 1, INF], INF, [0, 0, INF], INF),
    row("min", paddle.min, [INF, INF], INF, [0.5, 0.5]),
    row("median", paddle.median, [HUGE, HUGE], HUGE, [0.5, 0.5]),
    *(
        row(f"{function.__name__}-constant-{value}", function, [value] * 7, 0, [0] * 7)
        for function in (paddle.var, paddle.std)
        for value in (0, 0.1, HUGE)
    ),
    row(
        "std-rows", lambda x: x.std(1), [[2, 2, 2], [1, 2, 3]], [0, 1], [[0, 0, 0], [-0.5, 0, 0.5]]
    ),
    *(
        row(f"std-{size}", paddle.std, [-size, 0, size], size, [-0.5, 0, 0.5])
        for size in (2.0**-100, 2.0**100)
    ),
    *(
        row(f"norm-{p}-of-0", lambda x, p=p: x.norm(p), [0, 0], 0, [0, 0])
        for p in (-2, 0.5, 1, 1.5, 2, 3, INF)
    ),
    *(
        row(f"norm-{p}-of-one-{size}", lambda x, p=p: x.norm(p), [0, -size], size, [0, -1])
        for p in (0.5, 2, 3, 50)
        for size in (2.0**-100, 4, 2.0**100)
    ),
    row("norm-negative", lambda x: x.norm(-2), [1e30, INF], 1e30, [1, 0]),
    row(
        "norm-columns",
        lambda x: x.norm(2, 0),
        [[3e-30, 3, 0, 3e30], [4e-30, 4, 0, 4e30]],
        [5e-30, 5, 0, 5e30],
        [[0.6, 0.6, 0, 0.6], [0.8, 0.8, 0, 0.8]],
    ),
    row("norm-frobenius", lambda x: x.norm("fro", [0, 1]), [[3e30, 4e30]], 5e30, [[0.6, 0.8]]),
    row("norm-unused", paddle.norm, [1, INF], INF, [0, 0], 0),
    row("norm-empty", lambda x: x.norm() + x.norm(3), [], 0, []),
    row("logsumexp-impossible", paddle.logsumexp, [-INF, -INF], -INF, [0, 0]),
    row("logsumexp-certain", paddle.logsumexp, [1e4, INF], INF, [0, 1]),
    row("logsumexp-huge", paddle.logsumexp, [-HUGE, HUGE, HUGE], HUGE, [0, 0.5, 0.5]),
    row("logsumexp-nan", paddle.logsumexp, [NAN], NAN, [NAN]),
    row(
        "logsumexp-chain",
        lambda x: x.logsumexp(1).logsumexp(),
        [[0, 0], [-INF, -INF]],
        math.log(2),
        [[0.5, 0.5], [0, 0]],
    ),
    row("prod-one-zero", paddle.prod, [2, 0, 3], 0, [0, 6, 0]),
    row("prod-two-zeros", paddle.prod, [0, 2, 0], 0, [0, 0, 0]),
    row("prod-overflows-first", paddle.prod, [1e30, 1e30, 0, 0], 0, [0, 0, 0, 0]),
    row("prod-in-order", paddle.prod, [2.0**99, 2.0**-99] * 2, 1, [2.0**-99, 2.0**99] * 2),
    row("prod-nan", paddle.prod, [NAN, 0], NAN, [0, NAN]),
    row("tril", paddle.tril, [[1, INF]], [[1, 0]], [[INF, 0]], INF),
    row("addmm", lambda x: x.addmm(*[constant(x, [[2]])] * 2, 0.0), [[INF]], [[4]], [[0]]),
    row(
        "prelu-slope",
        lambda w: F.prelu(constant(w, [INF, -2, 0]), w),
        [0.5],
        [INF, -1, 0],
        [-2],
    ),
    row(
        "grid_sample",
        lambda x: F.grid_sample(x[None, None], constant(x, [[[[-1, -1]]]])).sum(),
        [[1, INF], [INF, INF]],
        1,
        [[INF, 0], [0, 0]],
        INF,
    ),
]

each_dtype = pytest.mark.parametrize(
    "dtype", ["float32", pytest.param("float64", marks=pytest.mark.exhaustive_if_emulated)]
)
COLUMNS = "function", "x", "value", "gradient", "arriving"


def check(function, x, value, gradient, arriving, dtype):
    x = leaf(np.array(x, dtype))
    out = function(x)
    same(out.numpy(), value)
    out.backward(constant(x, np.broadcast_to(arriving, out.shape)))
    same(x.grad.numpy(), gradient)


@pytest.mark.exhaustive_if_emulated
@each_dtype
@pytest.mark.parametrize(COLUMNS, ELEMENTWISE + REDUCTIONS)
def test_value_and_gradient(function, x, value, gradient, arriving, dtype, device):
    check(function, x, value, gradient, arriving, dtype)


@pytest.mark.exhaustive
@pytest.mark.parametrize(COLUMNS, ELEMENTWISE)
def test_in_the_kernels_for_large_tensors(function, x, value, gradient, arriving):
    columns = x, value, gradient, np.broadcast_to(arriving, len(x))
    check(function, *[np.tile(column, 17_001) for column in columns], "float32")


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize("size", [1e-200, 1e200])
@pytest.mark.parametrize("p", [2, 3])
def test_a_norm_at_the_ends_of_float64(p, size, device):
    same(paddle.full([64], size, "float64").norm(p).numpy(), size * 64 ** (1 / p))


@pytest.mark.parametrize("normalize", [lambda x: F.layer_norm(x, 20), F.instance_norm])
def test_normalizing_values_whose_squares_overflow(normalize):
    values, weights = normal(2, 3, 20), paddle.to_tensor(normal(2, 3, 20, seed=1))
    huge, usual = leaf(values * 2.0**70), leaf(values * 2.0**20)
    got, want = normalize(huge), normalize(usual)
    assert_close(got, want, atol=5e-7)
    grads = paddle.grad([got, want], [huge, usual], [weights, weights])
    assert_close(grads[0] * 2.0**70, grads[1] * 2.0**20, atol=5e-7)


def test_a_norm_of_infinity_or_nan(device):
    x = paddle.to_tensor([[1, INF], [NAN, INF]])
    for p in 2, 3:
        same(x.norm(p, 1).numpy(), [INF, NAN])


def test_the_curvature_of_gelu_at_the_ends():
    x = leaf(ENDS)
    (slope,) = paddle.grad(F.gelu(x), x, create_graph=True)
    assert paddle.grad(slope, x)[0].tolist() == [0, 0, 0, 0]


def test_a_norm_of_a_selection_that_was_empty_when_traced(tmp_path):
    def norms(x):
        return x[x > 1].norm() + x[x > 1].norm(3)

    loaded = reloaded(norms, tmp_path, [paddle.ones([3])])
    same(loaded(paddle.to_tensor([0.0, 2, 0])).numpy(), 4)
