"""`GradScaler`, against a model of its schedule and against training without it."""

import pickle

import numpy as np
import pytest
from support.helpers import leaf, normal

import imperative as paddle
from imperative import amp, fluid, nn, static
from imperative import optimizer as optim

SETTINGS = {"incr_ratio": 4.0, "incr_every_n_steps": 3, "decr_every_n_nan_or_inf": 2}
FACTORS = [1, 1, np.inf, 1, 1, 1, np.nan, -np.inf, np.inf, 1, np.inf, 1, 1, 1, 1]
GRADS = normal(len(FACTORS), 3, 7)
OTHERS = [
    "Momentum",
    "AdamW",
    "Adamax",
    "Adagrad",
    "Adadelta",
    "RMSProp",
    "NAdam",
    "RAdam",
    "Lamb",
    "ASGD",
    "Rprop",
]


def scales(factors, scale):
    """After each step, under SETTINGS."""
    streak = 0  # of good steps, or if it is negative, of bad ones
    for factor in factors:
        streak = max(streak, 0) + 1 if np.isfinite(factor) else min(streak, 0) - 1
        if streak in (3, -2):
            scale, streak = scale * (4 if streak > 0 else 0.5), 0
        yield scale


def scale_of(scaler):
    return scaler.state_dict()["scale"].item()


def make(kind, weight):
    options = {"batch_num": 2} if kind == "ASGD" else {}
    return getattr(optim, kind)(0.1, parameters=[weight], **options)


def bits(weight, optimizer):
    return [x.numpy().tobytes() for x in (weight, *optimizer.state_dict().values())]


def stepper(weight, optimizer, scaler):
    def step(grad):
        scaler.scale((weight * grad).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()

    return step


def check_skipping(kind, compiled, count=None):
    weight, twin = leaf(normal(3, 7, seed=1)), leaf(normal(3, 7, seed=1))
    optimizer, plain = make(kind, weight), make(kind, twin)
    scaler = amp.GradScaler(init_loss_scaling=64, **SETTINGS)
    step = stepper(weight, optimizer, scaler)
    step = paddle.jit.to_static(step, full_graph=True) if compiled else step
    for grad, factor, scale in list(zip(GRADS, FACTORS, scales(FACTORS, 64), strict=True))[:count]:
        step(paddle.to_tensor(np.where(np.eye(3, 7, 6), np.float32(factor), 1) * grad))
        if np.isfinite(factor):
            twin.grad = paddle.to_tensor(grad)
            plain.step()
        assert (bits(weight, optimizer), scale_of(scaler)) == (bits(twin, plain), scale)


@pytest.mark.parametrize(
    ("kind", "compiled"),
    [("SGD", False), ("SGD", True), pytest.param("Adam", False, marks=pytest.mark.exhaustive)],
)
def test_an_overflow_changes_nothing_but_the_scale(kind, compiled):
    check_skipping(kind, compiled)


@pytest.mark.exhaustive
def test_skipping_on_a_gpu(gpu):
    check_skipping("SGD", compiled=True, count=4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", OTHERS)
def test_every_optimizer_skips_within_a_compiled_step(kind):
    check_skipping(kind, compiled=True, count=5)


def test_a_static_program_scales_and_skips(fresh_programs):
    paddle.enable_static()
    layer, scaler = nn.Linear(1, 1, nn.initializer.Constant(0)), amp.GradScaler(**SETTINGS)
    scaler.minimize(optim.SGD(1.0), scaler.scale(layer(static.data("x", [1, 1])).sum()))
    executor = static.Executor()
    executor.run(static.default_startup_program())
    for factor, scale in zip(FACTORS, scales(FACTORS, 2**16), strict=True):
        executor.run(feed={"x": np.float32([[factor]])})
        assert scale_of(scaler) == scale
    paddle.disable_static()
    assert layer.weight.item() == -np.isfinite(FACTORS).sum()


@pytest.mark.parametrize("listed", ["first", "late", "never"])
def test_a_fluid_optimizer(listed):
    with fluid.dygraph.guard():
        layer, scaler = fluid.dygraph.Linear(1, 1), amp.AmpScaler()
        optimizer = fluid.optimizer.SGD(0.25, [layer.bias] if listed == "first" else None)
        (scaled := scaler.scale(layer(paddle.ones([1, 1])) * 2)).backward()
        scaler.minimize(optimizer, scaled, None, [layer.bias] if listed == "late" else None)
    assert layer.bias.item() == -0.5
    assert layer.weight.grad.item() == (2 if listed == "never" else 2**16)


class Wrapper:
    def __init__(self, *parts):
        self.parts = parts

    def step(self):
        for part in self.parts:
            part.set_value(part - part.grad) if paddle.is_tensor(part) else part.step()


@pytest.mark.parametrize("is_wrapping", [False, True])
def test_an_optimizer_of_another_class(is_wrapping):
    weight, scaler = leaf([0.0]), amp.GradScaler()
    optimizer = Wrapper(optim.SGD(1.0, [weight]) if is_wrapping else weight)
    for factor in 3, np.inf:
        paddle.autograd.backward(scaler.scale([weight * factor, weight * 1]))
        scaler.step(optimizer), scaler.update()
    assert weight.item() == -4
    with pytest.raises(TypeError, match="Wrapper needs a _parameter_list"):
        scaler.step(Wrapper())


def test_a_loop_without_update_trains_and_is_warned():
    weight, scaler = leaf([0.0]), amp.GradScaler()
    optimizer = optim.SGD(1.0, [weight])
    with pytest.warns(UserWarning, match="update.. does not follow each step"):
        for _ in range(2):
            scaler.scale(weight).backward()
            scaler.step(optimizer), optimizer.clear_grad()
    assert weight.item() == -2


def test_accumulation_and_clipping_after_unscaling():
    weight, scaler = leaf([0.0, 0.0]), amp.GradScaler()
    optimizer = optim.SGD(1.0, [weight])
    for part in [3.0, 0.0], [0.0, 4.0]:
        scaler.scale(weight @ paddle.to_tensor(part)).backward()
    assert weight.grad.tolist() == [3 * 2**16, 4 * 2**16]
    scaler.unscale_(optimizer)
    assert nn.utils.clip_grad_norm_([weight], 2.5).item() == 5
    scaler.minimize(optimizer, None)
    assert weight.tolist() == [-1.5, -2]


def test_each_optimizer_skips_for_its_own_gradients():
    class Own(optim.SGD):
        def step(self):
            super().step()
            self._parameter_list[0].set_value(self._parameter_list[0] * 2)

    weights, scaler = [leaf([1.0]) for _ in range(4)], amp.GradScaler()
    kinds, factors = (Own, Own, optim.SGD, optim.SGD), (np.inf, 1, np.nan, 1)
    scaler.scale(sum(w * x for w, x in zip(weights, factors, strict=True))).backward()
    for kind, weight in zip(kinds, weights, strict=True):
        scaler.step(kind(0.25, [weight]))
    scaler.update()
    assert ([w.item() for w in weights], scale_of(scaler)) == ([1, 1.5, 1, 0.75], 2**15)


def test_scaling_keeps_small_float16_gradients():
    found = []
    for scaler in amp.GradScaler(enable=False), amp.GradScaler():
        weight = leaf([0.0])
        scaler.scale(weight.astype("float16").astype("float32") * 2.0**-30).backward()
        scaler.unscale_(optim.SGD(1.0, [weight]))
        found.append(weight.grad.item())
    assert found == [0, 2.0**-30]


def test_calls_in_a_wrong_order():
    weight = leaf([1.0])
    optimizer, scaler = optim.SGD(1.0, [weight]), amp.GradScaler()
    scaler.scale(weight).backward()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="unscale_.. has already been called"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="after step"):
        scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="step.. has already been called"):
        scaler.step(optimizer)
    assert weight.item() == 0


def test_a_fixed_scale_needs_no_update():
    weight, scaler = leaf([0.0]), amp.GradScaler(use_dynamic_loss_scaling=False)
    optimizer = optim.SGD(1.0, [weight])
    for factor in 1, np.inf, 1:
        scaler.scale(weight * factor).backward()
        scaler.step(optimizer), optimizer.clear_grad()
    assert (weight.item(), scale_of(scaler)) == (-2, 2**16)


def test_a_fixed_scale_unscales_each_optimizer_once():
    weights, scaler = [leaf([0.0]), leaf([0.0])], amp.GradScaler(use_dynamic_loss_scaling=False)
    optimizers = [optim.SGD(1.0, [weight]) for weight in weights]
    scaler.scale(sum(weights)).backward()
    for call in scaler.unscale_, scaler.step:
        list(map(call, optimizers))
    assert [weight.item() for weight in weights] == [-1, -1]


@pytest.mark.parametrize(
    "setting",
    [{"init_loss_scaling": 0}, {"incr_ratio": 1}, {"decr_ratio": 1}, {"incr_every_n_steps": 0}],
)
def test_bad_settings(setting):
    with pytest.raises(ValueError, match="must be"):
        amp.GradScaler(**setting)
    assert amp.GradScaler(False, **setting).scale(3) == 3


def test_state_is_saved_under_paddles_keys(tmp_path):
    weight, scaler, fresh = leaf([1.0]), amp.GradScaler(True, 8, **SETTINGS), amp.AmpScaler()
    stepper(weight, optim.SGD(1.0, [weight]), scaler)(np.inf)
    paddle.save(scaler.state_dict(), tmp_path / "scaler")
    fresh.load_state_dict(paddle.load(tmp_path / "scaler"))
    fresh.load_state_dict({})  # from a disabled one
    with pytest.raises(ValueError, match="decr_ratio"):
        fresh.load_state_dict(amp.GradScaler().state_dict() | {"decr_ratio": 2})
    with pytest.raises(ValueError, match="lacks.*incr_ratio"):
        fresh.load_state_dict({"scale": 1})
    expected = {"scale": [8], "decr_ratio": 0.5, "incr_count": 0, "decr_count": 1, **SETTINGS}
    for each in fresh, pickle.loads(pickle.dumps(scaler)):
        assert each.state_dict() == expected | {"use_dynamic_loss_scaling": True}
