"""The CPU's matmul, attention and recurrent kernels, where they may round to bfloat16."""

from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from support.helpers import normal
from support.shapes import divided, spying

import imperative as paddle
import imperative.nn.functional as F
from kernels_cpu import attention, few_rows, gemm, kernels, precision
from kernels_cpu.runtime import info
from kernels_cpu.runtime.pairs import PAIR

pytestmark = pytest.mark.usefixtures("bfloat16_products")
ROUNDING = {"precision": "bfloat16"}


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(float)


@pytest.fixture
def always_rounding():
    """Whatever it costs, and in many pieces."""
    rules = {"_ROUNDING_PAYS": np.inf, "LEAST_SAVING": np.inf, "_PIECE": 1}
    with mock.patch.multiple(gemm, **rules, _plan=gemm._plan.__wrapped__):
        yield


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (5, 7, 3), (50, 71, 137), (130, 700, 300), (52, 1025, 64), (20, 9001, 33)]
)
def test_matmul_is_that_of_rounded_operands(sizes, orders, always_rounding):
    rows, depth, columns = sizes
    x, y = normal(rows, depth).copy(orders[0]), normal(depth, columns, seed=1).copy(orders[1])
    bias, results = normal(columns), []
    for parts in 1, 3:
        with divided(parts):
            sums = kernels.matmul_and_sums(x, y, **ROUNDING)
            results.append((*sums, kernels.matmul(x, y, bias, **ROUNDING)))
    product = rounded(x) @ rounded(y)
    for got, want in zip(results[0], (product, y.sum(0, float), product + bias), strict=True):
        np.testing.assert_allclose(got, want, 0, 1e-5 * depth**0.5)
    np.testing.assert_equal(*results)


def test_batches_of_heads_and_what_lies_between_them(always_rounding):
    qkv = normal(2, 37, 3, 4, 35)
    qkv[..., 33:] = np.nan
    q, k, v = qkv[..., :33].transpose(2, 0, 3, 1, 4)
    scores = kernels.attention_scores(q, k.mT, **ROUNDING)
    np.testing.assert_allclose(scores, rounded(q) @ rounded(k).mT, 0, 1e-4)
    for x, y in (scores, v), (q.mT, scores), (scores.mT, v[0]):
        got = kernels.matmul_no_nan(x, y, **ROUNDING)
        np.testing.assert_allclose(got, rounded(x) @ rounded(y), 0, 1e-4)


@pytest.mark.parametrize("epilogue", ["relu", "gelu", "add", "relu_grad", "gelu_grad"])
def test_epilogues_are_in_float32(epilogue):
    x, y, bias = normal(2, 61, 601), normal(601, 275, seed=1) / 8, normal(275)
    product = kernels.matmul(x, y, bias, **ROUNDING)
    np.testing.assert_allclose(product, rounded(x) @ rounded(y) + bias, 0, 1e-4)
    other = None if epilogue in ("relu", "gelu") else normal(*product.shape, seed=2)
    want = getattr(kernels, epilogue)(product, *[] if other is None else [other])
    got = kernels.fused_matmul(x, y, bias, other, epilogue=epilogue, **ROUNDING)
    np.testing.assert_array_equal(got, want)
    if epilogue == "gelu":
        np.testing.assert_equal(kernels.matmul_gelu(x, y, bias, **ROUNDING), (want, product))


def keeps_its_bits(x, y, name="bfloat16"):
    return np.array_equal(kernels.matmul(x, y, None, precision=name), kernels.matmul(x, y, None))


def test_what_is_not_rounded():
    x, y = normal(64, 256), normal(256, 256, seed=1)
    assert not keeps_its_bits(x, y)
    assert keeps_its_bits(x, y, "float16")
    assert keeps_its_bits(x.astype(float), y.astype(float))
    assert keeps_its_bits(x[:2], y)  # which takes as long as reading y
    assert keeps_its_bits(x[:, :3], y[:3])
    precision.allow_bfloat16(False)
    assert kernels.precisions() == frozenset()
    assert keeps_its_bits(x, y)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("dtype", "order"), [(ml_dtypes.bfloat16, "C"), (np.float16, "F")])
def test_few_rows_read_half_precision_as_its_float32_copy(dtype, order):
    x, y, bias = normal(3, 131), normal(131, 277, seed=1).astype(dtype, order), normal(277)
    with divided(2):
        got = few_rows.matmul(x, y, bias)
        np.testing.assert_array_equal(got, few_rows.matmul(x, y.astype("float32"), bias))
    np.testing.assert_allclose(got, x @ y.astype(float) + bias, 0, 1e-4)


@pytest.mark.exhaustive
def test_decoding_makes_no_float32_copy_of_a_weight():
    x, weight, bias = (
        paddle.to_tensor(normal(*s), "bfloat16") for s in [(2, 1, 131), (131, 277), (277,)]
    )
    for rows, shift in (x, bias), (x, None), (x.astype("float32"), bias):
        want = F.linear(rows, weight, shift)
        with paddle.no_grad(), spying(few_rows, "matmul") as product:
            got = F.linear(rows, weight, shift)
        assert product.call_args.args[1].dtype == ml_dtypes.bfloat16
        np.testing.assert_array_equal(got.numpy(), want.numpy(), strict=True)


def test_warmup_compiles_for_pairs_only_where_they_are_used():
    def rounding():
        jobs = [x for x in info.compilations(["float32"]) if getattr(x, "args", ()) == (PAIR,)]
        return {job.func.__self__.name for job in jobs}

    assert {"matmul", "attend_tiles_grad", "sweep_forward"} <= rounding()
    assert "by_rows" not in rounding()
    precision.allow_bfloat16(False)
    assert rounding() == set()


def test_the_environment_variable(monkeypatch):
    for value in "0", "1":
        monkeypatch.setenv("IMPERATIVE_BFLOAT16", value)
        assert precision._from_environment() == int(value)
    monkeypatch.setenv("IMPERATIVE_BFLOAT16", "yes")
    with pytest.raises(ValueError, match="IMPERATIVE_BFLOAT16 must be 0 or 1.*'yes'"):
        precision._from_environment()


def assert_within_rounding(results, wanted):
    """A few roundings, each of up to 2 ** -8, but more than float32's."""
    for got, want in zip(results, wanted, strict=True):
        assert 1e-5 < np.linalg.norm(got - want) / np.linalg.norm(want) < 2**-7
        np.testing.assert_allclose(got, want, 0, 2**-6 * abs(want).max())


def attended(q, k, v, bias, dout, is_causal, scale):
    how = {"scale": scale, "is_causal": is_causal, "dropout": 0.0, **ROUNDING}
    results = kernels.attention(q, k, v, bias, None, **how)
    grads = kernels.attention_grad(dout, q, k, v, bias, None, *results, for_bias=True, **how)
    return results[0], *grads


def attention_reference(q, k, v, bias, dout, is_causal, scale):
    group = q.shape[2] // k.shape[2]
    q, dout = (x.astype(float).swapaxes(1, 2) for x in (q, dout))
    k, v = (x.astype(float).swapaxes(1, 2).repeat(group, 1) for x in (k, v))
    scores = q @ k.mT * scale + bias
    powers = np.exp(scores) * (np.tri(*scores.shape[2:]) if is_causal else 1)
    weights = powers / powers.sum(-1, keepdims=True)
    dscores = weights * (dout @ v.mT - (dout * (weights @ v)).sum(-1, keepdims=True))
    shared = dscores.mT @ q * scale, weights.mT @ dout
    shared = [x.reshape(len(x), -1, group, *x.shape[2:]).sum(2) for x in shared]
    return *(x.swapaxes(1, 2) for x in (weights @ v, dscores @ k * scale, *shared)), dscores


@pytest.mark.exhaustive
@pytest.mark.parametrize(("is_causal", "scale"), [(False, 0.25), (True, 0.3)])
@pytest.mark.parametrize(
    "sizes", [(32, 32, 1, 16, 16), (37, 151, 3, 17, 33), (301, 299, 1, 64, 64), (70, 45, 2, 81, 20)]
)
def test_attention(sizes, is_causal, scale):
    length, keys, group, features, values = sizes
    q, dout = normal(2, length, 2 * group, features), normal(2, length, 2 * group, values, seed=1)
    k, v = normal(2, keys, 2, features, seed=2), normal(2, keys, 2, values, seed=3)
    q, k = (rounded(x).astype("float32") for x in (q, k))  # so that the scores are exact
    bias = normal(2, 2 * group, length, keys, seed=4)
    bias[0, :, :, 1:14] = bias[1, :, length // 2 :, :7] = -np.inf
    arguments = q, k, v, bias, dout, is_causal, scale
    for parts in 1, 3:
        with divided(parts), spying(attention, "_launch_tiles") as launches:
            assert_within_rounding(attended(*arguments), attention_reference(*arguments))
        assert launches.call_count == 2  # leftovers in the scratch gave no NaN to be mended


@pytest.mark.exhaustive
def test_attention_has_the_same_bits_whatever_is_hidden():
    q, k, v, dout = (normal(1, 41, 2, 19, seed=seed) for seed in range(4))
    bias = np.zeros((1, 1, 41, 41), "float32")
    bias[..., [7, 40]] = -np.inf
    want = attended(q, k, v, bias, dout, True, 0.2)
    k[:, 7], v[:, 7], v[:, 40] = np.nan, np.inf, np.nan
    np.testing.assert_equal(attended(q, k, v, bias, dout, True, 0.2), want)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("cell", "gates"), [("lstm", 4), ("gru", 3), ("tanh", 1)])
@pytest.mark.parametrize(("samples", "units"), [(1, 32), (2, 151), (53, 45)])
def test_recurrent_layers(cell, gates, samples, units):
    x, dout = normal(samples, 5, 3), normal(samples, 5, 2 * units, seed=1)  # x is too thin to round
    weight_ih = normal(2 * gates * units, 3, seed=2)
    weight_hh = normal(2 * gates * units, units, seed=3) / units**0.5
    how, cache = {"cell": cell, "direction": "bidirectional", "time_major": False}, {}

    def run(**rounding):
        made = kernels.recurrent(
            x, weight_ih, weight_hh, *[None] * 5, **how, **rounding, cache=cache
        )
        saved = *made[3:], weight_hh, None
        return made[0], *kernels.recurrent_grad(dout, None, None, *saved, **how, **rounding)[:4]

    want, got = run(), run(**ROUNDING)
    assert_within_rounding(got, want)
    with divided(3):
        np.testing.assert_equal(run(**ROUNDING), got)
    np.testing.assert_equal(run(), want)
