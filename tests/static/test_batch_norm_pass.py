"""Activations and residual sums move into batch norm's kernels, forward and backward."""

from collections import Counter

import numpy as np
import pytest
from support.helpers import leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn, static
from imperative.ir.run import Replay
from imperative.jit import trace

SHAPE = 3, 19, 17, 18  # large enough for generated kernels


def optimized_ops(forward):
    """How often each op runs in a program with gradients, which must keep every bit."""
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        layer, images = nn.BatchNorm2D(SHAPE[1]), nn.Conv2D(19, 19, 1)(static.data("x", SHAPE))
        outs = forward(layer(images), images)
        loss = (outs[0] * static.data("weights", SHAPE)).sum()
        fetches = [*outs, *(grad for _, grad in static.append_backward(loss))]
    executor, feed = static.Executor(), {"x": normal(*SHAPE), "weights": normal(*SHAPE, seed=1)}
    executor.run(startup)
    plain, fused = (
        static.CompiledProgram(main, static.BuildStrategy(fuse_batch_norm=is_on))
        for is_on in (False, True)
    )
    results = [executor.run(each, feed, fetches) for each in (plain, fused)]
    for got, want in zip(*results, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    return Counter(operation.op.name for operation in fused.optimized(fetches).ops)


@pytest.fixture
def static_mode():
    paddle.enable_static()
    yield
    paddle.disable_static()


def test_a_relu_has_no_pass_either_way(static_mode):
    ops = optimized_ops(lambda y, x: [F.relu(y)])
    assert not {"relu", "relu_grad", "fused", "fused_batch_norm_grads"} & ops.keys()


@pytest.mark.parametrize("is_first", [True, False])
def test_nor_has_a_residual(is_first, static_mode):
    ops = optimized_ops(lambda y, x: [F.relu(y + x if is_first else x + y)])
    assert not {"relu", "add_relu", "batch_norm_parameter_grads"} & ops.keys()
    assert ops["fused_batch_norm_own_moments"] == ops["fused_batch_norm_grads"] == 1


def test_a_result_that_is_fetched_is_still_made(static_mode):
    ops = optimized_ops(lambda y, x: [F.relu(y + x), y])
    assert ops["batch_norm_own_moments"] == ops["add_relu"] == 1


def test_a_residual_that_broadcasts_is_left_alone(static_mode):
    assert optimized_ops(lambda y, x: [F.relu(y + x[:1])])["batch_norm_own_moments"] == 1


@pytest.mark.parametrize(
    "activation",
    [F.silu, *(pytest.param(f, marks=pytest.mark.exhaustive) for f in (F.gelu, F.tanh))],
)
def test_other_activations_in_a_traced_step(activation, monkeypatch):
    def train(wrap):
        layer, x = nn.BatchNorm2D(SHAPE[1]), paddle.to_tensor(normal(*SHAPE))
        optimizer = paddle.optimizer.SGD(0.1, layer.parameters())

        def step(x):
            (activation(layer(x)) * x).mean().backward()
            optimizer.step()
            optimizer.clear_grad()

        step = wrap(step)
        for _ in range(3):
            step(F.max_pool2d(x, 1))
        return [each.numpy() for each in layer.parameters()]

    programs = []
    monkeypatch.setattr(trace, "Replay", lambda *how: programs.append(how[0]) or Replay(*how))
    compiled = train(lambda step: paddle.jit.to_static(step, full_graph=True))
    np.testing.assert_array_equal(compiled, train(lambda step: step))
    ops = Counter(operation.op.name for operation in programs[-1].ops)
    assert ops["fused_batch_norm_own_moments"] == ops["fused_batch_norm_grads"] == 1


def test_a_traced_block_has_the_eager_gradients():
    """Here the fused op is differentiated, through its parts."""
    layer, x = nn.BatchNorm2D(SHAPE[1]), leaf(normal(*SHAPE))

    def block(x):
        images = F.max_pool2d(x, 1)
        return F.relu(layer(images) + images) * x

    traced = paddle.jit.to_static(block)
    traced(x)
    got, want = (paddle.grad(each(x), [x, *layer.parameters()[:2]]) for each in (traced, block))
    for one, other in zip(got, want, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.exhaustive
@pytest.mark.parametrize("activation", [nn.Silu, nn.Tanh, nn.Sigmoid])
def test_a_small_batch_keeps_its_bits_in_a_trace_of_a_large_one(activation):
    model = nn.Sequential(nn.Conv2D(19, 19, 1), nn.BatchNorm2D(19), activation())
    large, small = normal(*SHAPE), normal(1, *SHAPE[1:])
    report = paddle.check_trace(model, [large], check_inputs=[[small]], fresh_inputs=False)
    assert "passed" in report.summary
