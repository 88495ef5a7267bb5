"""Elementwise ops, formulas and sums read and write half precision with no float32 copy."""

import numpy as np
import pytest

import imperative as paddle
from imperative.core.dtypes import named
from imperative.core.instrumentation import op_hooks
from imperative.nn import functional as F
from kernels_cpu.formula import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of overflow and NaN
in_both = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])

SHAPE = 131, 257


def drawn(dtype, *shape):
    array = np.random.default_rng(shape).standard_normal(shape).astype(named(dtype))
    return paddle.to_tensor(array, stop_gradient=False)


def assert_equal(got, want):
    assert got.dtype == want.dtype
    np.testing.assert_array_equal(*[np.asarray(x, np.float64) for x in (got, want)])


@pytest.fixture
def calls():
    """The name of each op that runs, and the dtypes of its large inputs and results."""
    seen = []

    def hook(op, arrays, origin, call):
        result = call()
        used = *arrays, *(result if type(result) is tuple else [result])
        seen.append((op.name, {x.dtype.name for x in used if x is not None and x.size >= SMALL}))
        return result

    op_hooks.append(hook)
    yield seen
    op_hooks.remove(hook)


@in_both
def test_an_op_gives_the_rounded_float32_result_for_every_value(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(named(dtype))
    other = np.random.default_rng(0).permutation(every)
    want = (every.astype(np.float32) * other.astype(np.float32)).astype(every.dtype)
    x, y = paddle.to_tensor(every), paddle.to_tensor(other)
    assert_equal(x * y, want)
    assert_equal(x[::7] * y[::7], want[::7])  # which is too small for a kernel


@in_both
def test_a_fused_function_rounds_as_the_plain_one(dtype):
    def function(x, row, wide):
        return (x * row + 0.1).maximum(-x) / 3, x * x + wide

    arguments = drawn(dtype, *SHAPE), drawn(dtype, SHAPE[1]), paddle.rand(SHAPE)
    fused = paddle.fuse(function)
    outputs, (x, row, wide) = fused(*arguments), arguments
    for rows in slice(60), slice(-60, None):  # so few that NumPy computes them
        for got, want in zip(outputs, function(x[rows], row, wide[rows]), strict=True):
            assert_equal(got.numpy()[rows], want.numpy())
    assert fused.source(*arguments).count("def ") == 1


def test_an_activation_and_its_gradient_round_once_at_any_size():
    x = drawn("bfloat16", *SHAPE)
    wide = np.asarray(x, np.float64)
    gate = 1 / (1 + np.exp(-wide))
    for rows in slice(None), slice(2):
        out = F.silu(part := x[rows])
        (grad,) = paddle.grad(out, part, part.detach())
        for got, want in (out, wide * gate), (grad, wide * gate * (1 + wide * (1 - gate))):
            assert got.dtype == "bfloat16"
            np.testing.assert_allclose(np.asarray(got, np.float64), want[rows], 2**-8, 1e-6)


@pytest.mark.exhaustive
@in_both
def test_nothing_large_is_widened(dtype, calls):
    table, bias = drawn(dtype, 500, SHAPE[1]), drawn(dtype, SHAPE[1])
    rows = F.embedding(paddle.arange(SHAPE[0]), table.detach(), padding_idx=0)
    out = F.silu(F.relu(rows + bias)).tanh()
    (out.mean(-1).sum() + out.sum()).backward()
    assert {name for name, dtypes in calls if dtypes - {dtype}} == set()
    assert {"fused", "add", "relu", "padded_take"} <= {name for name, _ in calls}


@pytest.mark.exhaustive
@in_both
@pytest.mark.parametrize("axis", [0, 1, None])
def test_sums_and_means_accumulate_in_float32(dtype, axis):
    x = drawn(dtype, *SHAPE).abs()
    for name in "sum", "mean":
        got, want = getattr(x, name)(axis), getattr(np.asarray(x, np.float64), name)(axis)
        assert got.dtype == dtype
        np.testing.assert_allclose(got.astype("float64"), want, paddle.finfo(dtype).eps * 0.501)
