"""The CPU's matmul, attention and recurrent kernels, where they may round to bfloat16."""

from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from support.helpers import normal
from support.shapes import divided

from kernels_cpu import gemm, kernels, precision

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


def test_the_environment_variable(monkeypatch):
    for value in "0", "1":
        monkeypatch.setenv("IMPERATIVE_BFLOAT16", value)
        assert precision._from_environment() == int(value)
    monkeypatch.setenv("IMPERATIVE_BFLOAT16", "yes")
    with pytest.raises(ValueError, match="IMPERATIVE_BFLOAT16 must be 0 or 1.*'yes'"):
        precision._from_environment()
