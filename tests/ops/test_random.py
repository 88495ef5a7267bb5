"""Random draws against their distribution functions, and initializers against their formulas."""

import math

import numpy as np
import pytest
from support.op_table import DRAWS

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.nn import initializer
from kernels_cpu.runtime import threads


def initialized(how, *shape):
    return paddle.create_parameter(shape, "float32", default_initializer=how)


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize("name", DRAWS)
def test_distribution(name, device):
    draw, probability = DRAWS[name]
    values = draw(200_000).numpy()
    for x in np.quantile(values, [0.001, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.999], method="lower"):
        expected = probability(float(x))
        error = math.sqrt(expected * (1 - expected) / len(values))
        assert np.mean(values <= x) == pytest.approx(expected, abs=4.5 * error + 1e-5)
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.015
    assert abs(np.corrcoef(values, draw(200_000).numpy())[0, 1]) < 0.015


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_gives_the_same_values_on_any_number_of_threads(name, monkeypatch):
    def drawn(seed, count):
        monkeypatch.setattr(threads, "COUNT", count)
        paddle.seed(seed)
        return DRAWS[name][0](50_000).numpy()

    assert np.array_equal(drawn(7, 1), drawn(7, 3))
    assert not np.array_equal(drawn(7, 1), drawn(8, 1))


def test_uniform_never_rounds_up_to_its_bound():
    assert paddle.uniform([1000], min=1, max=1 + 2**-22).max() < 1 + 2**-22


def test_uniform_with_its_own_seed_repeats():
    assert paddle.uniform([9], seed=3).tolist() == paddle.uniform([9], seed=3).tolist()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: paddle.uniform([1], max=1e39), "finite bounds of float32.*1e\\+39"),
        (lambda: paddle.uniform([1], "float64", -1e308, 1e308), "finite bounds"),
        (lambda: paddle.randint(0, 2**31 + 1, dtype="int32"), "within int32"),
        (lambda: paddle.randint(0, 2**63 + 1), "within int64"),
        (lambda: paddle.randperm(129, "int8"), "int8 cannot hold.*129"),
        (lambda: paddle.randperm(2**24 + 2, "float32"), "float32 cannot hold"),
        (lambda: paddle.bernoulli(paddle.to_tensor([0.5, 1.5])), "1.5 is no probability"),
        (lambda: paddle.bernoulli(paddle.to_tensor([math.nan])), "nan is no probability"),
        (lambda: paddle.bernoulli(paddle.zeros([1]), -0.1), "between 0 and 1"),
    ],
)
def test_a_draw_that_cannot_be_right_is_refused(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


@pytest.mark.parametrize(
    ("low", "dtype"),
    [(2**63 - 3, "int64"), (-(2**63), "int64"), (2**31 - 3, "int32"), (253, "uint8")],
)
def test_randint_reaches_the_ends_of_its_dtype(low, dtype, device):
    assert set(paddle.randint(low, low + 3, [99], dtype).tolist()) == {low, low + 1, low + 2}


def test_randperm_fills_its_dtype():
    assert sorted(paddle.randperm(128, "int8").tolist()) == list(range(128))


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize("scale", [1, 1e-320, 4e307])
def test_multinomial_follows_the_weights_of_each_row(scale, device):
    rows = np.array([[0, 1, 0, 0, 4, 3, 0], [2, 0, 0, 0, 0, 0, 2], [0, 0, 0, 1, 0, 0, 0]])
    repeated = paddle.multinomial(paddle.to_tensor(rows * float(scale)), 4000, True).numpy()
    weights = paddle.to_tensor(np.tile(rows * float(scale), (4000, 1)))
    for drawn in repeated, paddle.multinomial(weights).numpy().reshape(4000, 3).T:
        shares = np.array([np.bincount(row, minlength=7) for row in drawn]) / 4000
        np.testing.assert_array_equal(shares == 0, rows == 0)
        np.testing.assert_allclose(shares, rows / rows.sum(1, keepdims=True), atol=0.035)


@pytest.mark.parametrize("classes", [1, 2, 3, 8, 9])
def test_multinomial_reaches_every_class(classes):
    drawn = paddle.multinomial(paddle.ones([classes]), 300, replacement=True)
    assert (drawn.shape, set(drawn.tolist())) == ([300], set(range(classes)))


@pytest.mark.parametrize(
    ("make", "std", "is_uniform"),
    [
        (lambda: nn.Linear(100, 300).weight, math.sqrt(2 / 400), True),
        (lambda: nn.Conv2D(40, 200, 3, groups=2).weight, math.sqrt(2 / 360), False),
        (lambda: initialized(initializer.Normal(0, 3), 30_000), 3, False),
        (lambda: initialized(initializer.Uniform(), 30_000), 3**-0.5, True),
        (lambda: initialized(initializer.XavierNormal(), 90, 10, 5, 5), math.sqrt(2 / 2500), False),
        (lambda: initialized(initializer.XavierUniform(3, 5, 2), 30_000), 1, True),
        (lambda: initialized(initializer.KaimingNormal(), 50, 600), 0.2, False),
        (lambda: initialized(initializer.KaimingNormal(mode="fan_out"), 600, 50), 0.2, False),
        (lambda: initialized(initializer.KaimingUniform(4, 1, "leaky_relu"), 30_000), 0.5, True),
    ],
)
def test_initial_values(make, std, is_uniform):
    values = make().numpy()
    assert values.std() == pytest.approx(std, rel=0.02)
    assert abs(values.mean()) < 0.03 * std
    assert (np.abs(values).max() < 1.74 * std) == is_uniform


def test_dropout_modes_axes_and_gradient():
    x = paddle.ones([50, 40, 3, 3])
    x.stop_gradient = False
    out = F.dropout2d(x, 0.75)
    out.sum().backward()
    assert set(out.sum([2, 3]).numpy().ravel()) == {0, 36}
    assert np.array_equal(x.grad, out)
    assert set(F.dropout(x, 0.75, mode="downscale_in_infer").numpy().ravel()) == {0, 1}
    assert (nn.Dropout(0.75, mode="downscale_in_infer").eval()(x) == 0.25).all()
    assert (nn.Dropout(0.75).eval()(x) == 1).all()
    assert (F.dropout(x, 1) == 0).all()
    target = paddle.ones([100])
    assert F.dropout(target, inplace=True) is target
    assert set(target.tolist()) == {0, 2}
