"""The rarer optimizers and schedules: in programs, resumed, subclassed and misused.

Their numbers are compared with Paddle's in the API table.
"""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.helpers import assert_close

import imperative as paddle
from imperative import nn, static
from imperative import optimizer as optim
from imperative.optimizer import lr

KINDS = {
    "Adamax": {},
    "ASGD": {"batch_num": 3},
    "Lamb": {},
    "NAdam": {},
    "RAdam": {"beta2": 0.9},
    "Rprop": {},
}
BATCHES = np.float32(np.random.default_rng(0).standard_normal((7, 4, 3)))


def linear():
    return nn.Linear(3, 2, nn.initializer.Assign(np.arange(6).reshape(3, 2) / 6))


def trainer(kind, layer):
    optimizer = getattr(optim, kind)(0.1, parameters=layer.parameters(), **KINDS.get(kind, {}))

    def step(x):
        (layer(x) - 1).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    return optimizer, step


def trained_eagerly(kind):
    _, step = trainer(kind, layer := linear())
    for x in BATCHES:
        step(paddle.to_tensor(x))
    return layer.weight.numpy()


@pytest.mark.parametrize("kind", KINDS)
def test_a_traced_step_and_a_program_train_as_eager_code_does(kind):
    step = paddle.jit.to_static(trainer(kind, traced := linear())[1], full_graph=True)
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        loss = ((built := linear())(static.data("x", [None, 3])) - 1).square().mean()
        getattr(optim, kind)(0.1, **KINDS[kind]).minimize(loss)
    static.Executor().run(startup)
    for x in BATCHES:
        step(paddle.to_tensor(x))
        static.Executor().run(main, {"x": x})
    for layer in traced, built:
        assert_close(layer.weight.numpy(), trained_eagerly(kind))


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_optimizer_goes_on_from_saved_state(kind, tmp_path):
    layer, state = linear(), {}
    for x in BATCHES:
        optimizer, step = trainer(kind, layer)
        optimizer.set_state_dict(state)
        step(paddle.to_tensor(x))
        paddle.save(optimizer.state_dict(), tmp_path / "state")
        state = paddle.load(tmp_path / "state")
    assert_array_equal(layer.weight.numpy(), trained_eagerly(kind))


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["Adam", *KINDS])
def test_half_precision_weights_have_float32_state(kind):
    optimizer, step = trainer(kind, layer := linear().to(dtype="bfloat16"))
    for x in BATCHES:
        step(paddle.to_tensor(x, "bfloat16"))
    assert {x.dtype for x in optimizer.state_dict().values()} == {paddle.float32}
    assert abs(layer.weight.astype("float32").numpy() - trained_eagerly(kind)).max() < 0.02


def test_nadam_loads_paddles_state_which_repeats_its_numbers_and_has_no_step():
    optimizer, step = trainer("NAdam", layer := linear())
    for x in BATCHES[:4]:
        step(paddle.to_tensor(x))
    paddles = {
        key: np.broadcast_to(value.numpy(), weight.shape)
        for weight in layer.parameters()
        for key, value in optimizer.state_dict().items()
        if key.startswith(weight.name) and "step" not in key
    }
    optimizer, step = trainer("NAdam", layer)
    optimizer.set_state_dict(paddles)
    for x in BATCHES[4:]:
        step(paddle.to_tensor(x))
    assert_array_equal(layer.weight.numpy(), trained_eagerly("NAdam"))


def test_a_subclass_may_wrap_each_parameters_update_as_in_paddle():
    class Layerwise(optim.SGD):
        def _append_optimize_op(self, block, param_and_grad):
            param_and_grad[0].optimize_attr["learning_rate"] = 0.25
            super()._append_optimize_op(block, param_and_grad)

    weight = paddle.create_parameter([1], "float32", is_bias=True)
    weight.sum().backward()
    Layerwise(2.0, [weight]).step()
    assert weight.item() == -0.5


def test_a_subclass_of_the_base_needs_only_a_rate_and_parameters():
    assert optim.Optimizer(0.5, parameters=linear().parameters(), name="own").get_lr() == 0.5


def minimized(function, start, steps, tmp_path=None, **settings):
    x = paddle.to_tensor(np.float64(start), stop_gradient=False)
    optimizer = optim.LBFGS(parameters=[x], **settings)

    def closure():
        x.clear_gradient()
        (loss := function(x).sum()).backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)
        if tmp_path:
            paddle.save(optimizer.state_dict(), tmp_path / "state")
            optimizer = optim.LBFGS(parameters=[x], **settings)
            optimizer.set_state_dict(paddle.load(tmp_path / "state"))
    return x.tolist()


def test_lbfgs_goes_on_from_saved_state(tmp_path):
    problem = lambda x: x**4 + x, [1, 2], 4
    assert minimized(*problem, tmp_path, max_iter=2) == minimized(*problem, max_iter=2)


def test_the_line_search_backs_away_from_a_loss_that_is_not_a_number():
    found = minimized(lambda x: x - x.log(), [5], 3, learning_rate=9, line_search_fn="strong_wolfe")
    assert found == pytest.approx([1], abs=1e-4)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda ps: optim.LBFGS(parameters=ps, weight_decay=0.1), "add the penalty to the loss"),
        (lambda ps: optim.LBFGS(parameters=ps, grad_clip=nn.ClipGradByNorm(1)), "true gradient"),
        (lambda ps: optim.LBFGS(parameters=ps, line_search_fn="armijo"), "strong_wolfe"),
        (lambda ps: optim.Rprop(parameters=ps, etas=(2, 0.5)), "0 < first < 1 < second"),
        (lambda ps: optim.Rprop(100, parameters=ps), "learning_rate must be between"),
        (lambda ps: optim.ASGD(batch_num=0, parameters=ps), "batch_num must be at least 1"),
        (lambda ps: optim.RAdam(beta2=1, parameters=ps), "beta2 must be less than 1"),
        (lambda ps: lr.OneCycleLR(1, 10, phase_pct=0.6, three_phase=True), "phase_pct"),
        (lambda ps: lr.CyclicLR(0, 1, 2, mode="square"), "mode must be one of"),
        (lambda ps: nn.utils.vector_to_parameters(paddle.ones([7]), ps), "a vector of 8"),
        (lambda ps: nn.init.dirac_(ps[0]), "3 to 5 axes"),
        (lambda ps: paddle.metric.Auc().update([[-1, 2]], [1]), "apply softmax"),
        (lambda ps: paddle.metric.Auc("PR"), "curve must be one of 'ROC'"),
        (lambda ps: paddle.io.ComposeDataset([[1], [1, 2]]), "of one length"),
    ],
)
def test_bad_settings_are_refused(make, words):
    with pytest.raises(ValueError, match=words):
        make(linear().parameters())


def test_warm_restarts_resume_within_a_round():
    first, second = (lr.CosineAnnealingWarmRestarts(1.0, 2, 2) for _ in range(2))
    first.step(3)
    second.set_state_dict(first.state_dict())
    second.step()
    assert second() == pytest.approx(0.5)


@pytest.mark.parametrize("total", [1, 2, 10])
def test_one_cycle_stays_at_its_end(total):
    schedule = lr.OneCycleLR(1.0, total, anneal_strategy="linear", last_epoch=total + 3)
    assert schedule() == 0.0001


@pytest.mark.parametrize("factor", [2, 3])
def test_bilinear_filters_interpolate(factor):
    size, fill = 2 * factor - factor % 2, nn.initializer.Bilinear()
    layer = nn.Conv2DTranspose(1, 1, size, factor, factor // 2, weight_attr=fill)
    x = paddle.randn([1, 1, 4, 4])
    expected = nn.functional.interpolate(x, scale_factor=factor, mode="bilinear")
    assert_close(layer(x)[..., 1:-1, 1:-1].numpy(), expected[..., 1:-1, 1:-1].numpy(), atol=3e-7)


@pytest.mark.parametrize(
    ("name", "arguments", "std"),
    [
        ("kaiming_normal_", (), math.sqrt(2 / 400)),
        ("kaiming_uniform_", (1, "fan_out"), math.sqrt(1 / 100)),
        ("xavier_normal_", (3,), 3 * math.sqrt(2 / 500)),
        ("xavier_uniform_", (1, 1, 1), 1),
        ("normal_", (5, 2), 2),
        ("uniform_", (), math.sqrt(1 / 12)),
        ("trunc_normal_", (0, 1, -1, 1), 0.5396),
        ("orthogonal_", (2,), 2 / 20),
    ],
)
def test_init_functions_have_their_spread(name, arguments, std):
    weight = paddle.create_parameter([400, 100], "float32")
    getattr(nn.init, name)(weight, *arguments)
    assert weight.numpy().std() == pytest.approx(std, rel=0.03)


def test_streams_are_chained_and_a_subset_is_shuffled():
    chained = paddle.io.DataLoader(paddle.io.ChainDataset([range(2), range(5, 8)]), batch_size=3)
    assert [batch.tolist() for batch in chained] == [[0, 1, 5], [6, 7]]
    sampler = paddle.io.SubsetRandomSampler(range(10, 40))
    assert sorted(sampler) == list(range(10, 40)) != list(sampler) != list(sampler)


def test_one_cycle_with_no_time_to_rise_starts_on_its_way_down():
    assert lr.OneCycleLR(0.5, 30, phase_pct=0.01)() == pytest.approx(0.49931513)  # as Paddle's


@pytest.mark.parametrize("kind", KINDS)
def test_an_optimizer_is_pickled_with_its_layer(kind):
    optimizer, step = trainer(kind, layer := linear())
    step(paddle.to_tensor(BATCHES[0]))
    pairs = (layer, optimizer), pickle.loads(pickle.dumps((layer, optimizer)))
    for each, its_optimizer in pairs:
        each(paddle.to_tensor(BATCHES[1])).sum().backward()
        its_optimizer.step()
    assert_array_equal(*(each.weight.numpy() for each, _ in pairs))


def test_a_parameters_own_rate_is_honoured_or_refused():
    attr = paddle.ParamAttr(initializer=nn.initializer.Constant(1), learning_rate=0.25)
    weight = paddle.create_parameter([1], "float32", attr=attr)
    weight.sum().backward()
    optim.Rprop(0.5, parameters=[weight]).step()
    assert weight.tolist() == [0.875]
    with pytest.raises(ValueError, match="rates of single parameters"):
        optim.LBFGS(parameters=[weight])


def test_rprop_refuses_a_schedule():
    with pytest.raises(TypeError, match="follows no schedule"):
        optim.Rprop(lr.StepDecay(0.1, 2), parameters=linear().parameters())
