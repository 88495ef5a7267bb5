"""The formulas are in the op table and the recordings. This is the bookkeeping around them."""

import copy
import math
from collections import deque

import numpy as np
import pytest
from support.helpers import leaf, normal

import imperative as paddle
from imperative import nn
from imperative.core import dispatch
from imperative.optimizer import SGD, Adam, AdamW, Momentum, lr
from kernels_cpu import kernels


def steps(model, optimizer, schedule, count):
    for _ in range(count):
        model(paddle.to_tensor(normal(4, 2, 5, 5))).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()


@pytest.mark.parametrize("kind", [SGD, Momentum, Adam])
def test_a_rebuilt_model_resumes_bit_for_bit(kind):
    def build():
        model = nn.Sequential(nn.Conv2D(2, 3, 3), nn.BatchNorm(3), nn.FC(2))
        schedule = lr.LinearWarmup(lr.CosineAnnealingDecay(0.1, 9), 2, 0.01, 0.1)
        return model, kind(schedule, parameters=model.parameters()), schedule

    first, second = build(), build()
    steps(*first, 3)
    second[0].set_state_dict(first[0].state_dict())
    second[1].set_state_dict(first[1].state_dict())
    steps(*first, 3)
    steps(*second, 3)
    for a, b in zip(first[0].parameters(), second[0].parameters(), strict=True):
        assert a.tolist() == b.tolist()


def test_state_finds_its_parameters_whichever_are_frozen():
    first, second = (nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1)) for _ in range(2))
    first[0].weight.stop_gradient = second[1].weight.stop_gradient = True
    saved, loaded = (Momentum(parameters=model.parameters()) for model in (first, second))
    first(paddle.ones([1])).backward()
    saved.step()
    loaded.set_state_dict(saved.state_dict())
    velocities = [loaded.state_dict()[f"{p.name}_velocity_0"].item() for p in second.parameters()]
    assert velocities == [0, *(p.grad.item() for p in first.parameters()[1:])]


def test_state_of_another_shape_is_refused_whole():
    ours, theirs = (Momentum(parameters=nn.Linear(2, n).parameters()) for n in (2, 3))
    before = ours.state_dict()
    with pytest.raises(ValueError, match=r"\[2, 2\].*\[2, 3\]"):
        ours.set_state_dict(theirs.state_dict())
    assert all(tensor is before[key] for key, tensor in ours.state_dict().items())


def test_copied_layers_keep_their_state_apart():
    layer = nn.Linear(2, 2)
    copies = nn.Sequential(*[copy.deepcopy(layer) for _ in range(3)])
    assert len(Momentum(parameters=copies.parameters()).state_dict()) == 6
    namesakes = [nn.Linear(1, 1, "same").weight for _ in range(2)]
    with pytest.raises(ValueError, match="several parameters are called.*same"):
        Momentum(parameters=namesakes).state_dict()


def test_which_parameters_move():
    twice, frozen, unused = leaf([1.0]), leaf([1.0]), leaf([1.0])
    optimizer = Momentum(0.25, 0.5, [twice, twice, frozen, unused], weight_decay=1.0)
    (twice + frozen).backward()
    frozen.stop_gradient = True
    optimizer.step()
    assert [x.item() for x in (twice, frozen, unused)] == [0.5, 1, 1]
    optimizer.clear_grad(set_to_zero=False)
    optimizer.minimize(twice)
    assert twice.item() == 0.5


def test_rates():
    x = leaf([1.0])
    optimizer = Momentum(0.5, 0, [x], rescale_grad=0.5)
    optimizer.set_lr(0.25)
    x.backward()
    optimizer.step()
    assert x.item() == 0.875
    optimizer.set_lr_scheduler(lr.ExponentialDecay(2, 0.5, last_epoch=0))
    assert optimizer.get_lr() == 1
    with pytest.raises(RuntimeError, match="schedule"):
        optimizer.set_lr(0.1)
    AdamW(0.5, parameters=[x], weight_decay=0, lr_ratio=lambda _: 0.25).step()
    assert x.item() == pytest.approx(0.75)


def test_a_strided_view_can_be_trained():
    base = paddle.ones([4])
    view = base[::2]
    view.stop_gradient = False
    view.sum().backward()
    SGD(0.5, [view]).step()
    assert base.tolist() == [0.5, 1, 0.5, 1]


def test_idle_state_decays_to_zero_and_not_to_subnormal_numbers():
    x = leaf([1.0])
    optimizer = Momentum(0.1, 0.9, [x])
    x.backward()
    for _ in range(1100):
        optimizer.step()
        optimizer.clear_grad()
    assert [velocity.item() for velocity in optimizer.state_dict().values()] == [0]


def test_a_schedule_of_ones_own():
    class Halving(lr.LRScheduler):
        def get_lr(self):
            return self.base_lr / 2**self.last_epoch

    schedule = Halving(8)
    schedule.step()
    schedule.step(3)
    assert schedule.state_dict() == {"last_epoch": 3, "last_lr": 1}


KINDS = ["SGD", "Momentum", "Adam", "AdamW", "RMSProp", "Adagrad", "Adadelta"]


def after_steps(kind, weight, grads, rate=0.5, dtype=None, **settings):
    x = leaf(weight, dtype)
    optimizer = getattr(paddle.optimizer, kind)(rate, parameters=[x], **settings)
    for grad in grads:
        x.grad = paddle.to_tensor(grad, dtype)
        optimizer.step()
    return x.tolist()


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize("kind", KINDS)
def test_an_infinite_weight_stays_so(kind, device):
    """As a CRF keeps a barred transition."""
    assert after_steps(kind, [-math.inf], [[0.0]]) == [-math.inf]


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize("kind", ["Adam", "RMSProp", "Adagrad", "Adadelta"])
def test_no_gradient_and_no_epsilon_make_no_step(kind, device):
    idle, poisoned = after_steps(kind, [1.0, 1.0], [[0.0, math.nan]], epsilon=0)
    assert idle == 1
    assert math.isnan(poisoned)


@pytest.mark.parametrize("kind", ["SGD", "Momentum", "Adam"])
def test_a_rate_of_zero_freezes_whatever_the_gradient(kind, device):
    assert after_steps(kind, [1.0], [[math.inf]], rate=0) == [1]


def test_small_float64_state_is_kept():
    assert after_steps("Momentum", [0.0], [[1e-40]], dtype="float64") == [-0.5e-40]
    assert after_steps("Adam", [0.0], [[1e-30]], dtype="float64", epsilon=0) == pytest.approx(
        [-0.5]
    )


def test_centered_rmsprop_with_a_steady_gradient():
    grad = (100 * normal(64)).tolist()
    weight = after_steps("RMSProp", [0.0] * 64, [grad] * 40, rho=0.5, centered=True)
    assert np.array_equal(np.sign(weight), -np.sign(grad))


@pytest.mark.parametrize("kind", [Adam, AdamW])
@pytest.mark.parametrize(("sparse", "lazy_mode"), [(True, True), (True, False), (False, True)])
def test_lazy_mode_leaves_a_sparse_embeddings_other_rows(kind, sparse, lazy_mode):
    layer, rows = nn.Embedding(2, 1, sparse=sparse), []
    optimizer = kind(0.1, parameters=layer.parameters(), lazy_mode=lazy_mode)
    for row in 0, 1:
        layer(paddle.to_tensor([row])).backward()
        optimizer.step()
        optimizer.clear_grad()
        rows.append(layer.weight[:, 0].tolist())
    assert [old == new for old, new in zip(*rows, strict=True)] == [sparse and lazy_mode, False]


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_a_plateau_is_left_after_an_infinite_first_value(mode, sign):
    schedule = lr.ReduceOnPlateau(1, mode, patience=0)
    for value in math.inf, 3, 2:
        schedule.step(sign * value)
    assert (schedule.best, schedule()) == (sign * 2, 1)


def test_minimize_takes_parameters_and_their_names():
    a, b, c = (leaf([1.0]) for _ in range(3))
    (loss := a + b + c).backward()
    SGD(1, [a, b, c]).minimize(loss, parameters=[a.name, b], no_grad_set={b.name})
    assert [x.item() for x in (a, b, c)] == [0, 1, 1]


SHAPES = [(3,), (300, 301), (), (0, 4), (17, 5), (70001,)]


@pytest.mark.parametrize("kind", [Momentum, AdamW])
def test_one_op_for_all_parameters_gives_the_bits_of_one_for_each(kind, device):
    together, apart = (
        [leaf(normal(*shape).astype("float32")) for shape in SHAPES] for _ in range(2)
    )
    for a, b in zip(together, apart, strict=True):
        b.set_value(a)
        a.grad = b.grad = (a * a).detach()
    together[4].grad = together[4].grad.T.contiguous().T  # in another layout than its weight
    groups = [{"params": [p], "learning_rate": 1 / (1 + i)} for i, p in enumerate(together)]
    joint = kind(0.1, parameters=groups, weight_decay=0.01)
    single = [
        kind(0.1, parameters=[group | {"params": [p]}], weight_decay=0.01)
        for group, p in zip(groups, apart, strict=True)
    ]
    for optimizer in [joint, *single] * 2:
        optimizer.step()
    for a, b in zip(together, apart, strict=True):
        assert a.numpy().tobytes() == b.numpy().tobytes()


def test_a_program_has_one_update_for_each_decay():
    with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
        loss = model(paddle.static.data("x", [3, 2])).sum()
        clip = nn.ClipGradByGlobalNorm(1.0)
        ops, _ = AdamW(apply_decay_param_fun=lambda x: ".w_" in x, grad_clip=clip).minimize(loss)
    counts = [[op.type for op in ops].count(x) for x in ("adam", "sum_of_squares", "scale_by")]
    assert counts == [2, 1, 1]


def test_parameters_that_share_memory_both_get_their_updates():
    first = paddle.zeros([1 << 17])
    second = first.detach()
    for weight in first, second:
        weight.stop_gradient, weight.grad = False, paddle.ones_like(weight)
    SGD(1.0, [first, second]).step()
    assert set(first.tolist()) == {-2}


@pytest.mark.exhaustive_if_emulated
def test_more_parameters_than_one_launch_on_a_gpu_takes(device):
    starts = [np.arange(size, dtype="float32") for size in range(0, 4900, 70)]
    weights = [paddle.to_tensor(start, stop_gradient=False) for start in starts]
    for weight, start in zip(weights, starts, strict=True):
        weight.grad = paddle.to_tensor(start + 2)
    Momentum(0.5, parameters=weights).step()
    for weight, start in zip(weights, starts, strict=True):
        assert weight.tolist() == (start / 2 - 1).tolist()


def test_a_momentum_that_keeps_changing_takes_no_more_memory(monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_WIDE_CALLS", 2)
    monkeypatch.setattr(dispatch, "_wide_keys", deque())
    monkeypatch.setattr(dispatch, "_calls", {})
    weights = [leaf(np.zeros(2, "float32")) for _ in range(20)]
    optimizer, counts = Momentum(1.0, parameters=weights), []
    for i in range(6):
        for weight in weights:
            weight.grad = paddle.ones_like(weight)
        optimizer._momentum = 0.9 - i / 100
        optimizer.step()
        counts.append(len(dispatch._calls))
    assert counts[-1] == counts[2]


def test_an_interrupted_step_leaves_no_stale_filters(monkeypatch):
    def interrupted(*arrays, update=kernels.update, **attributes):
        update(*arrays, **attributes)
        raise KeyboardInterrupt

    layer, x = nn.Conv2D(8, 8, 3), paddle.to_tensor(normal(2, 8, 5, 5)).astype("float32")
    layer(x).sum().backward()
    with paddle.no_grad():
        layer(x)
        monkeypatch.setattr(kernels, "update", interrupted)
        with pytest.raises(KeyboardInterrupt):
            SGD(1.0, [layer.weight]).step()
        expected = nn.functional.conv2d(x, layer.weight.clone(), layer.bias)
        np.testing.assert_array_equal(layer(x).numpy(), expected.numpy())
