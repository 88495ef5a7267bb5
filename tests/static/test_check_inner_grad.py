"""The checks on code that calls `paddle.grad` itself."""

import numpy as np
import pytest
from support.helpers import normal

import imperative as paddle
from imperative import TraceMismatch, check_trace, gradcheck, nn, static
from imperative.autograd import PyLayer, hessian, jacobian

X = normal(4, 3)


def exhaustive(*cases):
    return [pytest.param(case, marks=pytest.mark.exhaustive) for case in cases]


def mlp():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))


def penalty(critic, real, fake, create_graph=True):
    share = paddle.rand([real.shape[0], 1])
    mixed = (share * real + (1 - share) * fake).detach()
    mixed.stop_gradient = False
    (slope,) = paddle.grad(critic(mixed), mixed, create_graph=create_graph)  # the inner gradient
    return (slope.square().sum(1).sqrt() - 1).square().mean()


def residual(net, x):
    x.stop_gradient = False
    u = net(x)
    (first,) = paddle.grad(u, x, create_graph=True)
    (second,) = paddle.grad(first[:, 0], x, create_graph=True)
    return (first[:, 1] + u[:, 0] * first[:, 0] - 0.1 * second[:, 0]).square().mean()


class Forces(nn.Layer):
    def __init__(self, create_graph):
        super().__init__()
        self.energy, self.create_graph = mlp(), create_graph

    def forward(self, x):
        energy = self.energy(x)
        return energy, -paddle.grad(energy, x, create_graph=self.create_graph)[0]


def sound_code():
    net = mlp()
    return {
        "penalty": lambda x: penalty(net, x, -x) + net(x).mean(),
        "residual": lambda x: residual(net, x),
        "layer": Forces(create_graph=True),
        "jacobian": lambda x: jacobian(net(x), x, batch_axis=0),
        "hessian": lambda x: hessian(net(x), x, batch_axis=0)[:, 0],
    }


@pytest.mark.parametrize(
    "name", ["penalty", *exhaustive("residual", "layer", "jacobian", "hessian")]
)
def test_sound_code_passes(name):
    code = sound_code()[name]
    assert "finite differences agree" in check_trace(code, [X], numeric=True).summary
    assert "passed" in check_trace(code, [X], quick=True).summary
    assert "passed" in gradcheck(code, [X]).summary


@pytest.mark.exhaustive
def test_an_open_batch_and_a_gradient_without_a_graph():
    for code in sound_code()["residual"], Forces(create_graph=False):
        assert "passed" in check_trace(code, [X], check_inputs=[[normal(6, 3)]]).summary


def test_a_missing_create_graph_is_named():
    net, real = mlp(), paddle.to_tensor(X)
    with pytest.raises(TraceMismatch, match=r"(?s)the inner gradient.*without create_graph=True"):
        gradcheck(lambda: penalty(net, real, -real, create_graph=False), [])


def test_a_read_of_the_inner_gradient_is_caught():
    net = mlp()

    def normalised(x):
        (slope,) = paddle.grad(net(x), x, create_graph=True)
        return slope / slope.abs().max().item()

    with pytest.raises(TraceMismatch, match=r"(?s)reads a tensor's value.*slope.abs"):
        check_trace(normalised, [X], quick=True)


@pytest.mark.exhaustive
def test_a_graph_that_only_eager_code_keeps_is_caught():
    net = mlp()

    def code(x):
        return paddle.grad(net(x), x, create_graph=paddle.in_dynamic_mode())[0] * x

    with pytest.raises(TraceMismatch, match="first differ"):
        check_trace(code, [X])


def cube(cuts):
    class Cube(PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x * x

        @staticmethod
        def backward(ctx, dout):
            (x,) = ctx.saved_tensor()
            return dout * 3 * x * (x.detach() if cuts else x)

    return lambda x: paddle.grad(Cube.apply(x), x, create_graph=True)[0]


def hooked(x):
    h = x * x
    h.register_hook(lambda grad: grad * 1)
    return paddle.grad(h * h, x, create_graph=True)[0]


def test_second_derivatives_through_python_code():
    for code in cube(cuts=False), hooked:
        assert "passed" in gradcheck(code, [X]).summary
        with pytest.raises(TraceMismatch, match="a trace could not"):
            check_trace(code, [X])
    with pytest.raises(TraceMismatch, match="detaches a tensor"):
        gradcheck(cube(cuts=True), [X])


@pytest.mark.exhaustive
def test_a_given_program():
    layer, main = Forces(create_graph=True), static.Program()
    with static.program_guard(main, static.Program()):
        x = static.data("x", [-1, 3])
        x.stop_gradient = False
        layer(x)
    assert "passed" in check_trace(layer, [X], program=main).summary


def training(loss_of):
    paddle.seed(0)
    net = mlp()
    optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())

    def step(x):
        loss = loss_of(net, x)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return step


@pytest.mark.parametrize("loss_of", [residual, *exhaustive(lambda net, x: penalty(net, x, -x))])
def test_a_whole_step(loss_of):
    assert "step check passed" in check_trace(training(loss_of), [X]).summary


def test_a_compiled_step_starts_its_arguments_gradient_as_eager_code_does():
    eager, compiled = training(residual), paddle.jit.to_static(training(residual), full_graph=True)
    for seed in range(4):
        x, y = (paddle.to_tensor(normal(4, 3, seed=seed)) for _ in range(2))
        np.testing.assert_allclose(compiled(y).item(), eager(x).item(), rtol=1e-5)
        assert not y.stop_gradient
        np.testing.assert_allclose(y.grad.numpy(), x.grad.numpy(), rtol=1e-4, atol=1e-8)


@pytest.mark.exhaustive
def test_a_gradient_through_a_cond():
    net = mlp()

    def code(x):
        y = static.nn.cond(x.sum() > 0, lambda: net(x), lambda: -net(x * x))
        return paddle.grad(y, x, create_graph=True)[0]

    assert "passed" in check_trace(code, [X], quick=True, numeric=True).summary
