"""Every row of the op table in float16 and bfloat16, against float64."""

import numpy as np
import pytest
from support.case import HALVES, exact
from support.half_precision import expected, results
from support.helpers import leaf, normal
from support.op_table import WHOLE_CASES, weights_for

import imperative as paddle
import imperative.nn.functional as F


def is_float(spec):
    return isinstance(spec, tuple) or spec.dtype.kind == "f"


ROWS = [case for case in WHOLE_CASES if case.halves and any(map(is_float, case.inputs))]


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", ROWS, ids=lambda case: case.id)
def test_values_and_gradients(case, device):
    arrays = list(map(exact, case.sample()))
    wanted = expected(case, arrays, case.halves[0])
    for dtype in case.halves:
        for i, (got, want) in enumerate(zip(results(case, arrays, dtype), wanted, strict=True)):
            own = "float32" if case.widens_half and i < case.outputs else dtype
            assert got.dtype == (own if want.values.dtype == np.float64 else want.values.dtype)
            assert str(got.place) == f"Place({device})"
            want.check(got, dtype)


PRODUCTS = "attention", "conv", "einsum", "fused_matmul", "linear", "matmul", "recurrent"
ROUNDED = {"conv-pointwise", "matmul-deep"}  # at least, being large enough


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "case", [case for case in ROWS if case.id.startswith(PRODUCTS)], ids=lambda case: case.id
)
def test_products_under_auto_cast(case, bfloat16_products):
    arrays = case.sample()
    with paddle.amp.auto_cast(dtype="bfloat16"):
        found, wanted = results(case, arrays, "float32"), expected(case, arrays, "float32")
    for got, want in zip(found, wanted, strict=True):
        assert got.dtype == paddle.float32
        want.check(got, "bfloat16")
    if case.id in ROUNDED:
        with pytest.raises(AssertionError, match="elements differ"):
            wanted[0]._replace(roundings=0).check(found[0], "float32")


def drawn(*shape, mean=0.0, std=1.0):
    return exact(mean + std * normal(*shape, dtype="float64"))


def batch_norm(x):
    moments = paddle.zeros([2], x.dtype), paddle.ones([2], x.dtype)
    return F.batch_norm(x, *moments, training=True)


MANY = 70_000  # more than float16 can count
LABELS = np.arange(MANY) % 2
CHANCES, ZEROS = np.array([0.0, 1.0, 2.0**-20, 0.5]), np.zeros((2, 4))
# Results that half precision holds, by way of values that it does not.
HARD = {
    "count": (lambda x: x / 2**17, drawn(8, std=1000)),
    "factor": (lambda x: 2.0**-30 * x, drawn(8, std=10_000)),
    "mean": (paddle.mean, drawn(MANY, mean=100)),
    "nanmean": (paddle.nanmean, drawn(MANY, mean=100)),
    "var": (paddle.var, drawn(MANY, mean=100, std=10)),
    "std": (paddle.std, drawn(50, mean=1000, std=1000)),
    "logsumexp": (paddle.logsumexp, drawn(MANY, std=0.01)),
    "logcumsumexp": (paddle.logcumsumexp, drawn(MANY, std=0.01)),
    "cov": (paddle.linalg.cov, drawn(2, 3000, mean=100, std=10)),
    "corrcoef": (paddle.linalg.corrcoef, drawn(2, 30, std=1000)),
    "cdist": (lambda x: paddle.cdist(x[:30], x[30:]), drawn(60, 8, std=300)),
    "batch_norm-offset": (batch_norm, drawn(64, 2, mean=100, std=2)),
    "batch_norm-spread": (batch_norm, drawn(64, 2, std=1000)),
    "layer_norm": (lambda x: F.layer_norm(x, 64), drawn(2, 64, std=1000)),
    "rms_norm": (lambda x: F.rms_norm(x, 64)[0], drawn(2, 64, std=1000)),
    "rms_norm-zeros": (lambda x: F.rms_norm(x, 4, eps=1e-8)[0], ZEROS),
    "local_response_norm": (lambda x: F.local_response_norm(x, 3), drawn(1, 4, 2, 2, std=1000)),
    "lp_pool": (lambda x: F.lp_pool2d(x, 2, 2), drawn(1, 1, 4, 4, std=1000)),
    "normalize": (lambda x: F.normalize(x, epsilon=1e-4), drawn(2, 4, std=1e-3)),
    "cosine_similarity": (lambda x: F.cosine_similarity(x[:2], x[2:]), drawn(4, 300)),
    "cross_entropy": (lambda x: F.cross_entropy(x, paddle.to_tensor(LABELS)), drawn(MANY, 2)),
    "cross_entropy-weighted": (
        lambda x: F.cross_entropy(x, paddle.to_tensor(LABELS), paddle.ones([2], x.dtype)),
        drawn(MANY, 2),
    ),
    "mse_loss": (lambda x: F.mse_loss(x, paddle.zeros_like(x)), np.array([300.0, 0, 0, 0])),
    "kl_div": (lambda x: F.kl_div(x, paddle.ones_like(x), "batchmean"), drawn(MANY, mean=-3)),
    "binary_cross_entropy": (
        lambda x: F.binary_cross_entropy(x, paddle.to_tensor([0, 1, 0, 1], x.dtype)),
        CHANCES,
    ),
    "dice_loss": (
        lambda x: F.dice_loss(x, paddle.to_tensor(LABELS.reshape(1, -1, 1))),
        drawn(1, MANY, 2, mean=0.5, std=0.1),
    ),
    "grid_sample": (
        lambda x: F.grid_sample(
            (paddle.arange(3000) % 2).astype(x.dtype).reshape([1, 1, 1, -1]),
            x,
            "bilinear",
            "border",
        ),
        drawn(1, 2, 4, 2, std=0.3),
    ),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", HARD)
def test_a_composed_function_rounds_only_its_result(name):
    function, array = HARD[name]

    def value_and_gradient(dtype):
        out = function(x := leaf(array, dtype))
        weights = paddle.to_tensor(exact(weights_for(out, 1)), dtype)
        return out, *paddle.grad([out], [x], [weights])

    wanted = value_and_gradient("float32")
    for dtype in HALVES:
        for got, want in zip(value_and_gradient(dtype), wanted, strict=True):
            assert got.dtype == dtype
            assert want.isfinite().all()
            np.testing.assert_array_equal(
                got.astype("float32"), want.astype(dtype).astype("float32")
            )


def test_a_wider_argument_keeps_the_result_wide():
    x, wide = paddle.ones([2], "float16"), paddle.zeros([2])
    assert F.mse_loss(x, label=wide).dtype == paddle.float32
    assert F.mse_loss(x, label=wide[0]).dtype == paddle.float16
    assert F.grid_sample(x.reshape([1, 1, 1, 2]), wide.reshape([1, 1, 1, 2])).dtype == x.dtype
    with pytest.raises(TypeError, match="as_complex: expected float32 or float64, got float16"):
        paddle.as_complex(x)


@pytest.mark.parametrize("dtype", HALVES)
def test_the_bound_refuses_a_second_rounding_of_one_op(dtype):
    (case,) = [case for case in ROWS if case.id == "matmul-deep"]
    arrays = list(map(exact, case.sample()))
    want = expected(case, arrays, dtype)[0]
    x, y = case.tensors(arrays, dtype)
    assert want.roundings == 1
    with pytest.raises(AssertionError, match="elements differ"):
        want.check(x[:, :350] @ y[:350] + x[:, 350:] @ y[350:], dtype)
