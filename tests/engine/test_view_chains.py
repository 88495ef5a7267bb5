"""Writes through chains of views so long that they are shortened, eagerly and in programs."""

import numpy as np
import pytest
from support.helpers import leaf, normal
from support.programs import building

import imperative as paddle
import imperative.nn.functional as F
from imperative import static
from imperative.core.views import LONGEST_CHAIN

SHAPE = 2, 3, 4, 5
STEPS = [
    lambda x: x.T,
    lambda x: x[::-1],
    lambda x: x[None][0],
    lambda x: x.reshape([1, *x.shape])[0],
    lambda x: x[1:] if len(x) > 2 else x[:],
]


def wander(root, seed, reshapes=3):
    """Each step makes a view, mostly of the last one, and then writes to some view.

    It is linear, and the same for an array.
    """
    random, alive = np.random.default_rng(seed), [root]
    for _ in range(reshapes):
        alive.append(alive[-1].reshape([-1]).reshape([6, 4, 5]))
    for _ in range(3 * LONGEST_CHAIN):
        alive.append(STEPS[random.integers(len(STEPS))](alive[-1 - (random.random() < 0.1)]))
        if random.random() < 0.3:
            x, other = (alive[i] for i in (random.choice([-1, -1, 0, len(alive) // 2]), -2))
            x[...] = x * 0.5 + other[(0,) * other.ndim]
    return alive[::7]


def check_linear(function, outputs, gradient):
    """A linear function's value for a direction is its slope in that direction."""
    array, direction = (normal(*SHAPE, seed=seed, dtype="float64") for seed in (0, 1))
    for i, (want, slope) in enumerate(
        zip(function(array), function(direction.copy()), strict=True)
    ):
        np.testing.assert_allclose(outputs[i], want)
        weights = normal(*want.shape, seed=2, dtype="float64")
        assert np.sum(gradient(i, weights) * direction) == pytest.approx(np.sum(slope * weights))


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_values_and_gradients(seed, is_traced, device):
    def function(x):
        return wander(F.max_pool2d(x, 1), seed)  # channels-last

    source = leaf(normal(*SHAPE, dtype="float64"))
    if is_traced:
        (function := paddle.jit.to_static(function))(source)
    outs = function(source)

    def gradient(i, weights):
        return paddle.grad(outs[i], source, paddle.to_tensor(weights), retain_graph=True)[0].numpy()

    check_linear(lambda x: wander(x, seed), outs, gradient)


@pytest.mark.parametrize("seed", range(2))
def test_in_a_static_program(seed):
    feed = {"x": normal(*SHAPE, dtype="float64")}
    with building() as main:
        x = static.data("x", SHAPE, "float64")
        x.stop_gradient = False
        outs = [out * 1 for out in wander(x * 1, seed)]

    def gradient(i, weights):
        with static.program_guard(main):
            grads = static.gradients(outs[i], x, paddle.to_tensor(weights))
        return static.Executor().run(main, feed, grads)[0]

    check_linear(lambda x: wander(x, seed), static.Executor().run(main, feed, outs), gradient)


def test_with_open_sizes():
    def shift(x):
        view = root = x * 1
        for i in range(2 * LONGEST_CHAIN):
            view = view.T[::-1]
            view[0] = view[1] + i
        return root

    with building() as main:
        out = shift(static.data("x", [-1, -1]))
    for shape in (2, 3), (5, 4):
        (got,) = static.Executor().run(main, {"x": normal(*shape)}, [out])
        np.testing.assert_array_equal(got, shift(normal(*shape)))


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_detached_view_within_the_chain_keeps_a_graph_of_its_own(is_traced):
    def function(x, w):
        view = root = x * 1
        for i in range(4 * LONGEST_CHAIN):
            view = (cut := view.detach()) if i == 2 * LONGEST_CHAIN else view[::-1]
            view[0] = view[0] + w
        return root.sum(), cut.sum()

    x, w = leaf([0.0, 0.0]), leaf(1.0)
    if is_traced:
        (function := paddle.jit.to_static(function))(x, w)
    outs = function(x, w)
    assert [out.item() for out in outs] == [4 * LONGEST_CHAIN] * 2
    grads = [paddle.grad(out, [x, w], retain_graph=True, allow_unused=True) for out in outs]
    assert [dw.item() for _, dw in grads] == [2 * LONGEST_CHAIN] * 2
    assert (grads[0][0].tolist(), grads[1][0]) == ([1, 1], None)


def test_a_hook_within_the_chain_sees_the_views_below_it():
    x = leaf([1.0, 2.0])
    view = root = x * 1
    for i in range(3 * LONGEST_CHAIN):
        view = view[:]
        if i == LONGEST_CHAIN:
            view.register_hook(lambda grad: grad * 5)
    for _ in range(2):
        root[0] = 0
        total = view.sum()
    total.backward()
    assert x.grad.tolist() == [0, 5]


def test_second_derivatives():
    x = leaf([1.0, 2.0])
    view = root = x * 1
    for _ in range(2 * LONGEST_CHAIN):
        view = view[::-1]
        view[0] = view[0] + x[0]
    (slope,) = paddle.grad((view * root).sum(), x, create_graph=True)
    n = LONGEST_CHAIN  # the sum is (x0 + n x0)^2 + (x1 + n x0)^2
    assert paddle.grad(slope[0], x)[0].tolist() == [2 * (n + 1) ** 2 + 2 * n**2, 2 * n]
