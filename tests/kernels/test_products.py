"""The blocked product's slabs, pieces and epilogues, and the softmax of attention's scores."""

from unittest import mock

import numpy as np
import pytest
from support.helpers import normal
from support.shapes import divided

from kernels_cpu import gemm, kernels
from kernels_cpu.runtime.simd import LANES


@pytest.fixture(autouse=True)
def small_pieces():
    with mock.patch.multiple(gemm, _PIECE=1, _plan=gemm._plan.__wrapped__):
        yield


@pytest.mark.parametrize(
    "sizes", [(50, 70, 37), (130, 700, 300), (1100, 260, 40), (60, 1025, 45), (20, 9001, 33)]
)
def test_weight_and_bias_gradients_for_any_number_of_threads(sizes):
    rows, depth, columns = sizes
    x, y, bias, results = normal(depth, rows).T, normal(depth, columns, seed=1), normal(columns), []
    for parts in 1, 2, 5:
        with divided(parts):
            results.append((*kernels.matmul_and_sums(x, y), kernels.matmul(x, y, bias)))
    product = x.astype(float) @ y
    for got, want in zip(results[0], (product, y.sum(0, float), product + bias), strict=True):
        np.testing.assert_allclose(got, want, 0, 1e-5 * depth**0.5)
    for other in results[1:]:
        np.testing.assert_equal(other, results[0])


@pytest.mark.parametrize("epilogue", ["relu", "gelu", "add", "relu_grad", "gelu_grad"])
@pytest.mark.parametrize("sizes", [(3, 5, 7), (61, 300, 275), (401, 20, 48)])
def test_epilogues_give_the_bits_of_separate_kernels(epilogue, sizes):
    rows, depth, columns = sizes
    x, y, bias = normal(2, rows, depth), normal(depth, columns, seed=1) / 8, normal(columns)
    x[0, 0, 0], x[1, -1, 0] = np.nan, np.inf
    product = kernels.matmul(x, y, bias)
    others = [] if epilogue in ("relu", "gelu") else [normal(*product.shape, seed=2)]
    want = getattr(kernels, epilogue)(product, *others)
    for other in [others[0], np.asfortranarray(others[0])] if others else [None]:
        got = kernels.fused_matmul(x, y, bias, other, epilogue=epilogue)
        np.testing.assert_array_equal(got, want)
    if epilogue == "gelu":
        np.testing.assert_equal(kernels.matmul_gelu(x, y, bias), (want, product))


@pytest.mark.parametrize("length", [4 * LANES + 1, 5 * LANES, 6 * LANES - 1, 6 * LANES + 2, 500])
def test_softmax_of_rows_that_end_anywhere_in_a_vector(length):
    x = normal(17000 // length + length, length)
    x[range(length), range(length)] = 200  # whose power would overflow if it were missed
    x[-1, -1], x[-2, 0], x[-3, 1:] = np.nan, np.inf, -np.inf
    with divided(3), np.errstate(invalid="ignore"):
        got, powers = kernels.softmax(x, axis=1), np.exp(x - x.max(1, keepdims=True).astype(float))
    np.testing.assert_allclose(got, powers / powers.sum(1, keepdims=True), 2e-6, 1e-37)
