"""The gradient graph computes nothing early and nothing unasked, and holds nothing needlessly."""

import gc
import re
import weakref

import numpy as np
import pytest
from support.helpers import leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from kernels_cpu.plans import CALLS_BEFORE_PLANNING
from kernels_cpu.runtime.capture import forget_plans


@pytest.fixture
def net():
    return nn.Sequential(
        *(nn.Conv2D(2, 3, 3, bias=False), nn.BatchNorm2D(3), nn.ReLU(), nn.MaxPool2D(2)),
        *(nn.Conv2D(3, 4, 3, bias=False), nn.BatchNorm2D(4), nn.ReLU(), nn.AvgPool2D(2)),
        *(nn.Flatten(), nn.Linear(4, 5)),
    )


def loss_of(net, x=None):
    x = paddle.to_tensor(normal(2, 2, 10, 10)) if x is None else x
    return F.cross_entropy(net(x), paddle.to_tensor([1, 4]))


def heavy(calls):
    families = "conv", "batch_norm", "matmul", "max_pool", "avg_pool", "relu"
    return {name: count for name, count in calls.items() if name.startswith(families)}


def test_forward_runs_the_same_kernels_whether_or_not_it_records(net, kernel_calls):
    with paddle.no_grad():
        loss_of(net)
    plain = kernel_calls.copy()
    kernel_calls.clear()
    assert not loss_of(net).stop_gradient
    assert kernel_calls == plain
    assert not [name for name in kernel_calls if "grad" in name]


def test_backward_skips_the_gradient_of_the_data(net, kernel_calls):
    loss = loss_of(net)
    kernel_calls.clear()
    loss.backward()
    assert heavy(kernel_calls) == {
        "matmul": 2,
        "avg_pool2d_grad": 1,
        "max_pool2d_grad": 1,
        "batch_norm_parameter_grads": 2,
        "batch_norm_input_grad": 2,
        "conv2d_weight_grad": 2,
        "conv2d_input_grad": 1,
    }


@pytest.mark.parametrize("when", ["before forward", "after forward"])
def test_a_frozen_trunk_costs_nothing(net, kernel_calls, when):
    loss = loss_of(net)
    for parameter in net[:-1].parameters():
        parameter.trainable = False
    loss = loss_of(net) if when == "before forward" else loss
    kernel_calls.clear()
    loss.backward()
    assert heavy(kernel_calls) == {"matmul": 1}
    assert net[0].weight.grad is None


def test_a_frozen_side_branch_costs_nothing(kernel_calls):
    trained, frozen = nn.Conv2D(2, 3, 1), nn.Conv2D(2, 3, 1)
    frozen.weight.stop_gradient = frozen.bias.stop_gradient = True
    x = paddle.ones([1, 2, 4, 4])
    loss = (trained(x) + F.relu(frozen(x))).sum()
    kernel_calls.clear()
    loss.backward()
    assert heavy(kernel_calls) == {"conv2d_weight_grad": 1}


def test_one_gradient_computes_only_its_path(net, kernel_calls):
    x = leaf(normal(2, 2, 10, 10))
    loss = loss_of(net, x)

    def cost(target):
        kernel_calls.clear()
        paddle.grad(loss, target, retain_graph=True)
        return heavy(kernel_calls)

    assert cost(net[-1].bias) == {}
    assert cost(net[-1].weight) == {"matmul": 1}
    to_norm = {"matmul": 1, "avg_pool2d_grad": 1, "batch_norm_parameter_grads": 1}
    assert cost(net[5].bias) == to_norm
    assert cost(net[4].weight) == to_norm | {"batch_norm_input_grad": 1, "conv2d_weight_grad": 1}
    assert cost(x)["conv2d_input_grad"] == 2
    assert "conv2d_weight_grad" not in kernel_calls
    assert all(parameter.grad is None for parameter in net.parameters())


def _shift(y):
    with paddle.no_grad():
        y.scale_(1.0, -0.5)


BETWEEN = {
    "nothing": lambda y: None,
    "a hook": lambda y: y.register_hook(lambda grad: grad.clip(-0.1)),
    "retain_grads": lambda y: y.retain_grads(),
    "a write": _shift,
    "an earlier reader": lambda y: y.sin().sum(),
}


@pytest.mark.parametrize("between", [*BETWEEN, "a later reader"])
def test_batch_norm_does_a_relus_gradient_only_if_nothing_can_tell(between, kernel_calls, device):
    results = []
    for relu in F.relu, lambda y: y * (y > 0):
        norm, x = nn.BatchNorm2D(3), leaf(normal(4, 3, 5, 5))
        y = norm(x)
        other = BETWEEN.get(between, BETWEEN["nothing"])(y)
        loss = (relu(y) * paddle.to_tensor(normal(*y.shape, seed=1))).sum()
        loss = loss + (y.sin().sum() if between == "a later reader" else 0)
        (loss + other if isinstance(other, paddle.Tensor) else loss).backward()
        results.append([t.gradient() for t in (x, y, norm.weight, norm.bias)])
    np.testing.assert_equal(*results)
    assert kernel_calls["relu_grad"] == (between != "nothing" and device == "cpu")


@pytest.fixture
def _no_cycle_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("_no_cycle_collector")
def test_only_what_a_wanted_rule_reads_is_saved_and_backward_releases_it():
    doubled = leaf(normal(5)) * 2
    scaled = doubled * paddle.ones([5])  # the gradient of `doubled` reads only the other operand
    grown = scaled.exp()
    unread, read = weakref.ref(doubled._data), weakref.ref(grown._data)
    loss = grown.sum()
    del doubled, scaled, grown
    assert unread() is None
    loss.backward(retain_graph=True)
    assert read() is not None
    loss.backward()
    assert read() is None


@pytest.mark.usefixtures("_no_cycle_collector")
def test_a_step_leaves_no_cycles(net):
    def step():
        x = leaf(normal(2, 2, 10, 10)) * 1
        x[0].add_(x[1].exp())
        (slope,) = paddle.grad(loss_of(net, x), x, create_graph=True)
        slope.sum().backward()

    def steps():
        """Before each call has a plan, while that is made, and afterwards."""
        forget_plans()
        for _ in range(CALLS_BEFORE_PLANNING + 2):
            step()

    steps()  # Numba leaves cycles when it compiles
    gc.freeze()  # so that only what is made from here on counts
    try:
        steps()
        assert gc.collect() == 0
    finally:
        gc.unfreeze()


@pytest.mark.usefixtures("_no_cycle_collector")
def test_a_chain_of_100_000_ops_is_differentiated_and_freed():
    y = x = leaf([1.0], "float64")
    for _ in range(100_000):
        y = y * 1.00001
    y.backward(retain_graph=True)
    assert x.grad.item() == pytest.approx(1.00001**100_000)
    first = weakref.ref(x._node)
    del x, y
    assert first() is None


def test_packed_weights_are_reused_until_the_weight_changes(monkeypatch):
    from kernels_cpu.convolution import direct_kernels

    packings, pack = [], direct_kernels.pack_weight
    monkeypatch.setattr(direct_kernels, "pack_weight", lambda *a: packings.append(pack(*a)))
    layer, x = nn.Conv2D(1, 1, 1, bias=False), paddle.ones([1, 1, 1, 1])
    with paddle.no_grad():
        assert layer(x).item() == layer(x).item() == layer.weight.item()
        assert len(packings) == 1
        layer.weight[0] = 3
        assert layer(x).item() == 3
    layer(x).backward()
    paddle.optimizer.SGD(1, layer.parameters()).step()
    with paddle.no_grad():
        assert layer(x).item() == 2


def test_a_grad_graph_computes_each_part_when_it_is_first_needed(net, kernel_calls):
    loss, unused = loss_of(net), leaf([1.0])
    first, second, last = net[0].weight, net[4].weight, net[-1].weight
    want = paddle.grad(loss, [first, second, last], retain_graph=True)
    kernel_calls.clear()
    graph = paddle.autograd.grad_graph(loss, [first, second, last, unused])
    assert {line.split()[-1] for line in str(graph).splitlines()[1:-1]} == {"pending", "unused"}
    assert "grad norm" not in graph.to_dot()
    assert not kernel_calls

    def cost(x):
        kernel_calls.clear()
        graph[x]
        return heavy(kernel_calls)

    assert cost(last) == {"matmul": 1}
    assert re.search(r"\.weight +\[4, 5\] +[\d.]+\n", str(graph))
    assert re.search(r" 0\.weight +\[3, 2, 3, 3\] +pending\n", str(graph))
    norm = {"batch_norm_parameter_grads": 1, "batch_norm_input_grad": 1}
    assert cost(second) == norm | {"matmul": 1, "avg_pool2d_grad": 1, "conv2d_weight_grad": 1}
    rest = {"conv2d_input_grad": 1, "max_pool2d_grad": 1, "conv2d_weight_grad": 1}
    assert cost(first) == norm | rest
    cost(first)
    assert not kernel_calls
    assert [graph[x].tolist() for x in (first, second, last)] == [grad.tolist() for grad in want]
    assert (graph[unused], first.grad) == (None, None)
    with pytest.raises(KeyError, match="not one of the inputs"):
        graph[net[-1].bias]
