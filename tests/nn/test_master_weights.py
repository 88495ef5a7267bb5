"""Half-precision weights with float32 masters, against float32 training and a NumPy model."""

import ml_dtypes
import numpy as np
import pytest
from support.helpers import leaf, normal

import imperative as paddle
from imperative import amp, nn
from imperative import optimizer as optim

exhaustive = pytest.mark.exhaustive
HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
X, Y = normal(24, 5), normal(24, 2, seed=1)
DATA = paddle.io.TensorDataset([paddle.to_tensor(X), paddle.to_tensor(Y)])


def half(values, dtype="bfloat16"):
    weight = paddle.to_tensor(values).astype(dtype)
    weight.stop_gradient = False
    return weight


def master_of(optimizer):
    (master,) = optimizer.state_dict()["master_weights"].values()
    return master


def network(seed=0):
    paddle.seed(seed)
    return nn.Sequential(nn.Linear(5, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 2))


@exhaustive
@pytest.mark.parametrize("dtype", HALVES)
def test_small_updates_add_up_in_the_master(dtype, device):
    weight, grad = half(normal(3, 37), dtype), half(normal(3, 37, seed=1), dtype)
    optimizer = optim.SGD(2**-12, [weight], multi_precision=True)
    master = weight.numpy().astype("float32")
    for step in range(6):
        if step == 3:  # a weight that is set by hand counts, and the others keep their precision
            with paddle.no_grad():
                weight[0] = master[0] = 9
        weight.grad = grad
        optimizer.step()
        master -= np.float32(2**-12) * grad.numpy().astype("float32")
        np.testing.assert_array_equal(master_of(optimizer).numpy(), master, strict=True)
        assert weight.numpy().tobytes() == master.astype(HALVES[dtype]).tobytes()


@exhaustive
@pytest.mark.parametrize("kind", ["Momentum", "NAdam", "Lamb", "ASGD"])
def test_a_master_trains_as_a_float32_weight_does(kind):
    weight = half(normal(3, 7))
    twin = leaf(weight.astype("float32").numpy())
    mixed, plain = (getattr(optim, kind)(0.01, parameters=[x]) for x in (weight, twin))
    mixed._multi_precision = True  # as `decorate` sets it
    for seed in 1, 2, 3:
        weight.grad = twin.grad = half(normal(3, 7, seed=seed))
        mixed.step(), plain.step()
    assert master_of(mixed).tolist() == twin.tolist()
    assert weight.tolist() == twin.astype("bfloat16").tolist()


def test_decorate_converts_all_but_norms_and_excluded_layers(bfloat16_products):
    model = nn.Sequential(network(), nn.BatchNorm1D(2), nn.PReLU(), nn.Sequential(nn.Linear(2, 2)))
    optimizer = optim.Adam(parameters=model.parameters())
    options = {"excluded_layers": [nn.PReLU, model[3]], "save_dtype": "float32"}
    assert amp.decorate(model, optimizer, "O2", "bfloat16", **options) == (model, optimizer)
    halves = {key: p for key, p in model.named_parameters() if p.dtype == paddle.bfloat16}
    assert list(halves) == ["0.0.weight", "0.0.bias", "0.3.weight", "0.3.bias"]
    state = optimizer.state_dict()
    assert list(state["master_weights"]) == [p.name for p in halves.values()]
    assert state[f"{model[0][0].weight.name}_fp32_master_0_moment1_0"].dtype == paddle.float32
    assert {x.dtype for x in model.state_dict().values()} == {paddle.float32}
    model.set_state_dict({key: x * 0 + 2 for key, x in model.state_dict().items()})
    assert model[0][0].bias.tolist() == [2] * 8


def test_masters_load_from_paddles_keys(bfloat16_products):
    """Paddle numbers the masters of a second optimizer from 1."""
    layer = nn.PReLU()
    optimizer = optim.Momentum(parameters=layer.parameters())
    amp.decorate(layer, optimizer, "O2", "bfloat16")
    state = {"other.w_0_fp32_master_1_velocity_0": np.float32([2])}
    optimizer.set_state_dict(state | {"master_weights": {"other.w_0": np.float32([0.2501])}})
    velocity = optimizer.state_dict()[f"{layer.parameters()[0].name}_fp32_master_0_velocity_0"]
    assert (velocity.item(), master_of(optimizer).item()) == (2, np.float32(0.2501))


def test_decorate_keeps_float32_where_the_type_is_no_faster():
    model = network()
    with pytest.warns(UserWarning, match="keeps float32"):
        paddle.ops.amp_lists._warn_of_float32.cache_clear()
        assert amp.decorate(model, level="O2") is model
    assert {p.dtype for p in model.parameters()} == {paddle.float32}


def test_layers_convert_all_but_the_excluded():
    def sizes():
        return [layer.parameters()[0].itemsize for layer in model]

    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2), nn.PReLU())
    assert (model.bfloat16() is model, sizes()) == (True, [2, 4, 2])
    assert (model.half() is model, sizes()) == (True, [2, 2, 2])
    assert (model.float(nn.PReLU) is model, sizes()) == (True, [4, 4, 2])
    assert (model.float16([nn.Linear]) is model, sizes()) == (True, [4, 2, 2])
    with pytest.raises(TypeError, match="must be a class"):
        model.float16(model[0])


def test_master_gradients_add_up_in_float32(bfloat16_products):
    layer = amp.decorate(nn.PReLU(), level="O2", dtype="bfloat16", master_grad=True)
    for factor in 1024, 1:
        (layer.parameters()[0] * factor).backward()
    assert layer.parameters()[0].grad.tolist() == [1025]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": "O3"}, "level must be"),
        ({"dtype": "float64"}, "dtype must be"),
        ({"excluded_layers": "fc"}, "excluded_layers must be"),
        ({"optimizers": [3]}, "optimizers must be"),
    ],
)
def test_bad_arguments_of_decorate(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        amp.decorate(network(), **{"level": "O2"} | options)


def prepared(level, jit_compile, seed=0):
    model = paddle.Model(network(seed))
    configs = {"level": level, "dtype": "bfloat16", "init_loss_scaling": 2.0**127}
    configs |= {"incr_every_n_steps": 4}
    optimizer = optim.Adam(0.01, parameters=model.parameters())
    model.prepare(optimizer, nn.MSELoss("sum"), None, configs, jit_compile=jit_compile)
    return model


def bits(model):
    scaling = model._precision.scaler.state_dict()
    return [p.numpy().tobytes() for p in model.parameters()], repr(scaling)


@exhaustive
@pytest.mark.parametrize(("level", "jit_compile"), [("O2", True), ("O1", False), ("O2", False)])
def test_fit_resumes_bit_for_bit(level, jit_compile, bfloat16_products, tmp_path):
    """The scale starts so high that steps overflow."""
    options = {"batch_size": 4, "verbose": 0, "shuffle": False}
    whole, first, resumed, loaded = (prepared(level, jit_compile, seed) for seed in (0, 0, 1, 2))
    before = whole.evaluate(DATA, 24, verbose=0)["loss"]
    whole.fit(DATA, epochs=3, **options)
    assert whole.evaluate(DATA, 24, verbose=0)["loss"] < before
    assert whole._precision.scaler.state_dict()["scale"] < 2.0**127
    first.fit(DATA, epochs=2, save_dir=tmp_path, **options)
    loaded.load(tmp_path / "final")
    loaded.fit(DATA, epochs=1, **options)
    resumed.fit(DATA, epochs=3, save_dir=tmp_path, resume=True, **options)
    assert bits(resumed) == bits(loaded) == bits(whole)


@pytest.mark.parametrize("configs", ["O3", {"incr_ratio": 1}, 1])
def test_bad_amp_configs(configs):
    with pytest.raises((TypeError, ValueError), match="must be"):
        paddle.Model(network()).prepare(amp_configs=configs)


def test_amp_configs_that_have_no_effect_are_pointed_out():
    with pytest.warns(UserWarning, match="use_fp16_guard.* have no effect"):
        paddle.Model(network()).prepare(amp_configs={"level": "O1", "use_fp16_guard": False})


@exhaustive
def test_float16_training_on_a_gpu_follows_float32(gpu):
    """The scale starts so high that the first step overflows."""
    layer, twin = (nn.Linear(5, 2, nn.initializer.Constant(0.25)) for _ in range(2))
    optimizer, plain = (optim.SGD(0.1, each.parameters()) for each in (layer, twin))
    amp.decorate(layer, optimizer, "O2")
    scaler = amp.GradScaler(init_loss_scaling=2.0**20, decr_ratio=2.0**-10)
    x, y = paddle.to_tensor(X), paddle.to_tensor(Y)
    for _ in range(2):
        with amp.auto_cast(level="O2"):
            scaled = scaler.scale((layer(x) * y).mean())
        scaled.backward()
        scaler.minimize(optimizer, scaled), optimizer.clear_grad()
    (twin(x) * y).mean().backward(), plain.step()
    assert (layer.weight.dtype, scaler.state_dict()["scale"]) == (paddle.float16, 1024)
    np.testing.assert_allclose(layer.weight.numpy(), twin.weight.numpy(), rtol=2**-10)
