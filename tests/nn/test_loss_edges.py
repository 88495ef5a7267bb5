"""Losses where a term does not count, at infinite scores, and on integers."""

import numpy as np
import pytest
from support import references as ref
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import to_tensor
from imperative.fluid import layers

INF = np.inf
every_spoiler = pytest.mark.parametrize("spoiler", [INF, -INF, np.nan, 0.0])


def value_and_gradient(loss, values):
    out = loss(x := leaf(np.asarray(values, "float32")))
    return out.numpy(), paddle.grad(out, x)[0].numpy()


def classes(x, last):
    """Labels 0 and 1, and then `last` if `x` has a third row."""
    return to_tensor([0, 1, last][: len(x)])


def but_class_2(x):
    return (paddle.arange(x.shape[1]) != 2) * 1.5


def rows(x, last, others=0.25):
    """As `x`, with `last` in any third row."""
    return (
        paddle.full_like(x, others).detach().masked_fill(paddle.arange(len(x))[:, None] == 2, last)
    )


def one_hot(x):
    return F.one_hot(classes(x, 2), x.shape[1])


def cross_entropies(**how):
    return {
        "ignored": lambda x: F.cross_entropy(x, classes(x, -100), **how),
        "ignored-class": lambda x: F.cross_entropy(x, classes(x, 2), None, 2, "sum", **how),
        "ignored-weighted": lambda x: F.cross_entropy(x, classes(x, -100), but_class_2(x), **how),
        "ignored-smoothed": lambda x: F.cross_entropy(
            x, classes(x, -100), label_smoothing=0.1, **how
        ),
        "no-weight": lambda x: F.cross_entropy(x, classes(x, 2), but_class_2(x), **how),
        "soft-zeros": lambda x: F.cross_entropy(x, rows(x, 0), None, -100, "sum", True, **how),
        "soft-no-weight": lambda x: F.cross_entropy(
            x, one_hot(x), but_class_2(x), soft_label=True, **how
        ),
    }


# Each leaves out the third row, if there is one.
SKIPPING = {
    **{f"logits-{name}": loss for name, loss in cross_entropies().items()},
    **{f"chances-{name}": loss for name, loss in cross_entropies(use_softmax=False).items()},
    "nll-ignored": lambda x: F.nll_loss(F.log_softmax(x), classes(x, -100)),
    "nll-no-weight": lambda x: F.nll_loss(x, classes(x, 2), but_class_2(x)),
    "bce": lambda x: F.binary_cross_entropy(x, rows(x, np.nan), rows(x, 0), "sum"),
    "bce-logits": lambda x: F.binary_cross_entropy_with_logits(
        x, rows(x, np.nan), rows(x, 0), "sum", but_class_2(x)
    ),
    "kl_div": lambda x: F.kl_div(x, rows(x, 0), "sum"),
    "kl_div-logs": lambda x: F.kl_div(x, rows(x, -INF), "sum", log_target=True),
    "fluid-softmax": lambda x: layers.softmax_with_cross_entropy(x, classes(x, -100)).sum(),
    "fluid-chances": lambda x: layers.cross_entropy(x, classes(x, -100)).sum(),
    "fluid-sigmoid": lambda x: layers.sigmoid_cross_entropy_with_logits(x, rows(x, -100)).sum(),
    "fluid-inside": lambda x: layers.smooth_l1(x, rows(x, -INF), rows(x, 0)).sum(),
    "fluid-outside": lambda x: layers.smooth_l1(x, rows(x, -INF), None, rows(x, 0)).sum(),
}


def check_skipping(loss, spoiler, width):
    values = np.random.default_rng(0).uniform(0.1, 0.9, (3, width))
    want, slopes = value_and_gradient(loss, values[:2])
    values[2] = spoiler
    got, grad = value_and_gradient(loss, values)
    assert np.isfinite(want)
    assert_close(got, want)
    assert_close(grad[:2], slopes)
    assert not grad[2].any()


@every_spoiler
@pytest.mark.parametrize("width", [4, 40])
@pytest.mark.parametrize("name", SKIPPING)
def test_a_row_that_does_not_count_is_as_if_absent(name, spoiler, width):
    check_skipping(SKIPPING[name], spoiler, width)


@every_spoiler
def test_an_ignored_row_on_a_gpu(spoiler, gpu):
    check_skipping(SKIPPING["logits-ignored"], spoiler, 4)


def test_second_derivatives_of_an_ignored_row_are_zero():
    x = leaf([[1, 2, 3], [1, 0, 2], [np.nan] * 3])
    (grad,) = paddle.grad(SKIPPING["logits-ignored"](x), x, create_graph=True)
    assert paddle.grad(grad.square(), x)[0][2].tolist() == [0, 0, 0]


@pytest.mark.parametrize("name", SKIPPING)
def test_nan_in_a_row_that_counts_shows(name):
    assert SKIPPING[name](paddle.full([2, 4], np.nan)).isnan()


def test_a_weight_of_zero_gets_its_gradient():
    """Learning to reweight samples starts there."""
    weight = leaf([0.0])
    F.binary_cross_entropy_with_logits(to_tensor([0.0]), to_tensor([1.0]), weight).backward()
    assert_close(weight.grad, [np.log(2)])


@pytest.mark.parametrize("width", [4, 40])
def test_soft_labels_with_an_impossible_class(width):
    logits, target = normal(2, width), np.exp(ref.log_softmax(normal(2, width, seed=1)))
    logits[:, 0], target[:, 0] = -INF, 0
    x, y, log_p = leaf(logits), leaf(target), ref.log_softmax(logits[:, 1:].astype(float))
    loss = F.cross_entropy(x, y, soft_label=True, reduction="sum")
    loss.backward()
    assert_close(loss, -(target[:, 1:] * log_p).sum())
    assert_close(x.grad[:, 1:], np.exp(log_p) * target.sum(1)[:, None] - target[:, 1:], atol=1e-7)
    assert x.grad[:, 0].tolist() == y.grad[:, 0].tolist() == [0, 0]


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("smoothing", [0.3, 1.0])
def test_smoothing_towards_an_impossible_class_is_infinite_with_a_finite_gradient(label, smoothing):
    loss, grad = value_and_gradient(
        lambda x: F.cross_entropy(x, to_tensor([label]), label_smoothing=smoothing), [[-INF, 0, 0]]
    )
    assert loss == INF
    assert_close(grad[0], [0, 0.5, 0.5] - (1 - smoothing) * np.eye(3)[label] - smoothing / 3)


@pytest.mark.parametrize("size", [30, 95, 1e4, 1e38, INF])
@pytest.mark.parametrize("gamma", [None, 0, 0.1, 0.5, 2])
def test_sure_logits(size, gamma):
    """Two that are right, and two that are wrong."""

    def loss(x):
        label = to_tensor([1.0, 0, 0, 1])
        if gamma is None:
            return F.binary_cross_entropy_with_logits(x, label, reduction="none") / 2
        return F.sigmoid_focal_loss(x, label, alpha=0.5, gamma=gamma, reduction="none")

    got, grad = value_and_gradient(loss, [size, -size, size, -size])
    assert_close(got, [0, 0, size / 2, size / 2])
    assert_close(grad, [0, 0, 0.5, -0.5])


def test_a_small_logistic_loss_keeps_its_digits():
    loss = F.binary_cross_entropy_with_logits(to_tensor([-20.0]), to_tensor([0.0]))
    assert loss.item() == pytest.approx(np.exp(-20), rel=1e-5, abs=0)


@pytest.mark.parametrize(
    ("loss", "values", "want", "slopes"),
    [
        (lambda x: F.smooth_l1_loss(x, x.detach().sign(), "none"), [INF, -INF], INF, [1, -1]),
        (lambda x: F.smooth_l1_loss(x, x.detach().sign(), "none", 0), [INF, -INF], 0, [0, 0]),
        (lambda x: F.l1_loss(x, x.detach().sign(), "none"), [INF, -INF], INF, [1, -1]),
        (
            lambda x: F.margin_ranking_loss(x, 0, x.detach().sign(), 1, "none"),
            [INF, -INF],
            0,
            [0, 0],
        ),
        (lambda x: layers.log_loss(x, x.detach(), 0), [0, 1], 0, [1, -1]),
    ],
    ids=["huber", "huber-flat", "l1", "margin", "log_loss"],
)
def test_at_the_ends_of_the_range(loss, values, want, slopes):
    got, grad = value_and_gradient(loss, values)
    assert_close(got, [want] * 2)
    assert_close(grad, slopes)


def test_kl_div_gives_an_impossible_target_a_finite_gradient():
    target = leaf([-INF, 0.0])
    F.kl_div(to_tensor([-INF, -1.0]), target, "sum", log_target=True).backward()
    assert target.grad.tolist() == [0, 2]


# Each with what it makes of a difference.
DISTANCES = {
    "mse": (lambda x, y: F.mse_loss(x, y, "none"), lambda d: d * d),
    "square_error_cost": (F.square_error_cost, lambda d: d * d),
    "l1-mean": (lambda x, y: paddle.stack(list(map(F.l1_loss, x, y))), abs),
    "smooth_l1": (lambda x, y: F.smooth_l1_loss(x, y, "none"), lambda d: abs(d) - 0.5),
    "margin": (
        lambda x, y: F.margin_ranking_loss(x, y, paddle.ones_like(x), 0, "none"),
        lambda d: max(-d, 0),
    ),
    "fluid-square_error_cost": (layers.square_error_cost, lambda d: d * d),
    "fluid-huber": (lambda x, y: layers.huber_loss(x, y, 1.0), lambda d: abs(d) - 0.5),
    "fluid-smooth_l1": (
        lambda x, y: layers.smooth_l1(x[:, None], y[:, None]).flatten(),
        lambda d: abs(d) - 0.5,
    ),
}


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64"])
@pytest.mark.parametrize("name", DISTANCES)
def test_differences_of_integers_neither_wrap_nor_vanish(name, dtype):
    (loss, formula), low, high = DISTANCES[name], np.iinfo(dtype).min, np.iinfo(dtype).max
    x, y = [low, high, high - 3], [high, low, high]
    want = [float(formula(a - b)) for a, b in zip(x, y, strict=True)]
    assert_close(loss(to_tensor(x, dtype), to_tensor(y, dtype)), want, 1e-7)


def test_integer_scores_are_negated_and_weighted_as_floats():
    scores, weight = to_tensor([[3, 5]], "uint8"), to_tensor([0.5, 1])
    assert F.nll_loss(scores, to_tensor([0]), weight, reduction="sum").item() == -1.5


def test_the_l1_loss_of_integers_is_exact():
    assert F.l1_loss(to_tensor([3], "uint8"), to_tensor([5], "uint8"), "sum").item() == 2
    assert F.l1_loss(to_tensor([2**62 + 1]), to_tensor([0]), "none").item() == 2**62 + 1


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64"])
@pytest.mark.parametrize(
    "loss",
    [
        F.binary_cross_entropy,
        F.binary_cross_entropy_with_logits,
        F.sigmoid_focal_loss,
        F.kl_div,
        F.mse_loss,
        layers.log_loss,
        layers.sigmoid_cross_entropy_with_logits,
    ],
    ids=lambda loss: loss.__name__,
)
def test_binary_labels_of_any_dtype(loss, dtype):
    x, label = to_tensor([0.2, 0.7]), to_tensor([0.0, 1.0])
    assert_close(loss(x, label.astype(dtype)), loss(x, label))


def test_uint8_class_156_is_not_the_ignored_minus_100(device):
    x, label = normal(2, 200), np.array([156, 3])
    got = F.cross_entropy(to_tensor(x), to_tensor(label, "uint8"))
    assert_close(got, ref.cross_entropy(x.astype(float), label))
