"""The pass `fuse_elementwise`, against the same ops one by one."""

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn, static
from imperative.static import chains

SHAPE = 130, 129


def gate(x, y):
    return F.silu(x * y + 0.3) * (1 - y.tanh()) / 3


def built(function, shape=(-1, 129)):
    with static.program_guard(main := static.Program(), static.Program()):
        x, y = inputs = [static.data(name, shape) for name in "xy"]
        x.stop_gradient = y.stop_gradient = False
        out = function(x, y)
        return main, [out, *static.gradients(out * y, inputs)]


def kinds_after_checking(function, shape=SHAPE):
    main, wanted = built(function, (-1, shape[1]))
    feed, results = {"x": normal(*shape), "y": normal(*shape, seed=1)}, []
    for is_on in False, True:
        compiled = static.CompiledProgram(main, static.BuildStrategy(fuse_elementwise=is_on))
        results.append(static.Executor().run(compiled, feed, wanted))
    for got, want in zip(*results, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    return [(op.role, op.type) for op in compiled.optimized(wanted).ops]


def test_a_program_is_fused_forward_and_backward_and_keeps_its_bits():
    kinds = kinds_after_checking(gate)
    assert [kind for role, kind in kinds if role == "forward"].count("fused") == 1
    assert ("backward", "fused") in kinds
    assert {"tanh", "divide"}.isdisjoint(kind for _, kind in kinds)


def random_graph(seed):
    unary = F.silu, paddle.tanh, lambda x: x.cumsum(0), lambda x: x * 0.3, lambda x: x - x.mean(0)
    unary += F.relu, lambda x: x.detach(), lambda x: x.astype("float64").sin().astype("float32")
    binary = paddle.add, paddle.multiply, paddle.maximum, lambda x, y: (x > y).where(x, -y)

    def function(x, y):
        random, values = np.random.default_rng(seed), [x, y]
        for _ in range(25):
            a, b = (values[i] for i in random.integers(max(len(values) - 5, 0), len(values), 2))
            n = random.integers(len(unary) + 2 * len(binary))
            values.append(unary[n](a) if n < len(unary) else binary[n % len(binary)](a, b))
        return sum(values[::3]) + x * y

    return function


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph(seed):
    assert ("forward", "fused") in kinds_after_checking(random_graph(seed), (5, 7))


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(2))
def test_a_random_graph_with_generated_kernels(seed):
    kinds_after_checking(random_graph(seed))


def fused_ops(function):
    main, wanted = built(function, SHAPE)
    return [op for op in static.CompiledProgram(main).optimized(wanted).ops if op.type == "fused"]


def test_a_long_chain_is_cut_into_kernels_that_compile_quickly():
    def function(x, y):
        for _ in range(100):
            x = (x + y).tanh().detach() + (x * y).sin()
        return x

    def summed(x, y):
        return sum([x.cumsum(0) for _ in range(40)], y)

    assert 20 < max(len(op.attributes["formula"].steps) for op in fused_ops(function)) < 100
    assert 5 < max(len(op.inputs) for op in fused_ops(summed)) < 20


def test_the_terms_of_a_shared_weights_gradient_are_not_all_kept():
    def recurrent(x, y):
        for _ in range(12):
            x = paddle.matmul(x, y, transpose_y=True)[:, :-1]
        return x

    assert max(len(op.inputs) for op in fused_ops(recurrent)) <= 3


def test_small_tensors_are_left_alone():
    main, wanted = built(lambda x, y: (x * y).exp(), (4, 4))
    assert "fused" not in [op.type for op in static.CompiledProgram(main).optimized(wanted).ops]


@pytest.fixture
def any_size(monkeypatch):
    """Small tensors are fused, though still interpreted."""
    monkeypatch.setattr(chains, "SMALL", 2)


@pytest.mark.usefixtures("any_size")
def test_a_trace_keeps_its_values_hooks_and_stopped_gradients(kernel_calls):
    def function(x, y):
        mask, between = (y * 2).exp(), (x * x).sin()
        return mask, between, (between * mask).cos() + x

    traced, x, y = paddle.jit.to_static(function), leaf(normal(3)), paddle.to_tensor(normal(3))
    traced(x, y)
    kernel_calls.clear()
    got, want = traced(x, y), function(x, y)
    assert kernel_calls["fused"] == 3
    assert [each.tolist() for each in got] == [each.tolist() for each in want]
    assert [each.stop_gradient for each in got] == [True, False, False]
    grads = [paddle.grad(out, [x, between]) for _, between, out in (got, want)]
    for pair in zip(*grads, strict=True):
        assert_close(*pair)


@pytest.mark.usefixtures("any_size")
def test_a_trace_saves_nothing_for_sums_and_scalings():
    traced, x = paddle.jit.to_static(lambda x: (x * 2 + x) - 1), leaf([1.0, 2.0])
    out = [traced(x) for _ in range(2)][1]
    out.backward()
    out.backward()
    assert x.grad.tolist() == [6, 6]


@pytest.mark.exhaustive_if_emulated
@pytest.mark.usefixtures("any_size")
def test_the_check_proves_the_pass_and_sees_a_fault_in_it(monkeypatch, device):
    layer = nn.Linear(4, 4)
    inputs = [leaf(normal(3, 4))]
    paddle.check_trace(lambda x: gate(layer(x), x), inputs)
    formula_of = chains.formula_of

    def swapped(operation):
        found = formula_of(operation)
        steps = [step._replace(operands=step.operands[::-1]) for step in found.steps]
        return found._replace(steps=tuple(steps)) if operation.type == "subtract" else found

    monkeypatch.setattr(chains, "formula_of", swapped)
    with pytest.raises(Exception, match="the pass fuse_elementwise first changes"):
        paddle.check_trace(lambda x: gate(layer(x), x), inputs)
