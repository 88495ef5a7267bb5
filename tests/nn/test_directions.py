"""Functions of a vector's direction, at lengths whose squares float32 cannot hold, and at 0."""

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative.fluid import layers

VECTORS, OTHERS = np.array([[0.9, -0.8, 0.7], [0.0, 0.5, 0.9]]), np.array([[3, 1, -2], [90, 7, 1]])


def unit(x, p=2):
    return x / np.linalg.norm(x, p, axis=1, keepdims=True)


def cosine(x):
    return (unit(x) * unit(OTHERS)).sum(1)


# With no epsilon, so that none depends on the length.
FUNCTIONS = {
    **{
        f"normalize-{p}": (
            lambda x, p=p: F.normalize(x, p, epsilon=0),
            lambda x, p=p: unit(x, p),
        )
        for p in (0.5, 1, 2, 3, np.inf)
    },
    "cosine": (lambda x: F.cosine_similarity(x, paddle.to_tensor(OTHERS, x.dtype), eps=0), cosine),
    "cosine-self": (lambda x: F.cosine_similarity(x, -x, eps=0), lambda x: -np.ones(2)),
    "fluid-l2_normalize": (lambda x: layers.l2_normalize(x, 1, 0), unit),
    "fluid-cos_sim": (lambda x: layers.cos_sim(x, paddle.to_tensor(OTHERS, x.dtype))[:, 0], cosine),
}
every_function = pytest.mark.parametrize("name", FUNCTIONS)


@every_function
@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        *(("float32", size) for size in (1e-30, 1e12, 1e25, 3e38)),
        *(("float64", size) for size in (1e-200, 1e200, 1.7e308)),
    ],
)
def test_any_length(name, dtype, size):
    function, reference = FUNCTIONS[name]
    out = function(x := leaf(VECTORS * size, dtype))
    assert_close(out, reference(VECTORS))
    weights, step = normal(*out.shape, dtype=dtype), 1e-6 * VECTORS * normal(2, 3, seed=1)
    (grad,) = paddle.grad(out, x, paddle.to_tensor(weights))
    change = (reference(VECTORS + step) - reference(VECTORS - step)) / 2
    got = (grad.numpy().astype(float) * size * step).sum()
    assert got == pytest.approx((change * weights).sum(), rel=1e-4, abs=1e-12)


@every_function
def test_a_vector_of_zeros_gives_zeros_and_a_finite_gradient(name):
    out = FUNCTIONS[name][0](x := leaf(np.zeros((2, 3), "float32")))
    assert not out.any()
    assert paddle.grad(out, x)[0].isfinite().all()


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (F.normalize, 1e12),
        (lambda x: F.cosine_similarity(x, paddle.full([1, 2], 3.0)), 3e8),
        (lambda x: layers.l2_normalize(x, 1), 1e6),
    ],
)
@pytest.mark.parametrize("size", [0, 1e-20])
def test_below_epsilon_they_are_linear(function, slope, size):
    out = function(x := leaf([[size, 0.0]]))
    assert out.sum().item() == pytest.approx(slope * size, rel=1e-5, abs=0)
    assert_close(paddle.grad(out, x)[0], [[slope] * 2])


@every_function
def test_integers_do_not_wrap(name):
    function, reference = FUNCTIONS[name]
    x = np.int8([[100, 16, 127], [-100, 0, 1]])
    assert_close(function(paddle.to_tensor(x)), reference(x))


def test_normalize_into_out():
    out = paddle.zeros([2, 3], "float64")
    assert F.normalize(paddle.to_tensor(VECTORS), 2, 1, 1e-12, out) is out
    assert_close(out, unit(VECTORS))


@pytest.mark.parametrize("factor", [1, 3, -7])
def test_the_cosine_of_parallel_vectors_stays_within_one(factor):
    x = paddle.to_tensor(normal(300, 50))
    got = F.cosine_similarity(x, x * factor).numpy() * np.sign(factor)
    assert 0.99999 < got.min() <= got.max() <= 1
