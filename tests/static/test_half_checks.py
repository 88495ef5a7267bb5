"""`check_trace`, `gradcheck` and the anomaly mode in half precision: real faults, and no others."""

import contextlib

import pytest

import imperative as paddle
import imperative.nn.functional as F
from imperative import TraceMismatch, amp, nn
from imperative.autograd import PyLayer, detect_anomaly

pytestmark = pytest.mark.usefixtures("bfloat16_products")
every_mode = pytest.mark.parametrize(
    "mode",
    ["float16", "O2", *[pytest.param(x, marks=pytest.mark.exhaustive) for x in ("bfloat16", "O1")]],
)


class Net(nn.Layer):
    """With each kind of product, and a norm of each kind."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2D(3, 16, 3), nn.BatchNorm2D(16), nn.ReLU())
        self.encoder = nn.TransformerEncoderLayer(16, 2, 32)
        self.lstm, self.head = nn.LSTM(16, 16), nn.Linear(16, 3)

    def forward(self, x):
        tokens = self.stem(x).flatten(2).transpose([0, 2, 1])
        return self.head(self.lstm(self.encoder(tokens))[0][:, -1])


def converted(mode, model, x):
    """The model's optimizer, its input, and the block that it runs in."""
    optimizer = paddle.optimizer.Adam(0.01, parameters=model.parameters(), multi_precision=True)
    if mode in ("float16", "bfloat16"):
        model.to(dtype=mode)
        return optimizer, x.astype(mode), contextlib.nullcontext()
    amp.decorate(model, optimizer, level=mode, dtype="bfloat16")
    return optimizer, x, amp.auto_cast(level=mode, dtype="bfloat16")


def scaled_step(model, optimizer, block, scaler):
    def step(x):
        with block:
            loss = F.cross_entropy(model(x), paddle.arange(4) % 3)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        return loss

    return step


@pytest.mark.exhaustive
@every_mode
def test_a_sound_layer_passes(mode):
    _, x, block = converted(mode, model := Net(), paddle.randn([4, 3, 5, 5]))
    with block:
        assert "finite differences agree" in paddle.check_trace(model, [x], numeric=True).summary


@pytest.mark.exhaustive
@every_mode
def test_a_step_with_a_scaler_passes_and_is_undone(mode):
    optimizer, x, block = converted(mode, model := Net(), paddle.randn([4, 3, 5, 5]))
    scaler = amp.GradScaler(init_loss_scaling=2.0**18, incr_every_n_steps=2)
    assert "passed" in paddle.check_trace(scaled_step(model, optimizer, block, scaler), [x]).summary
    assert scaler.state_dict()["scale"] == 2**18


class SlightlyWrong(PyLayer):
    """By less than a step of either half type."""

    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, dout):
        return dout * 2.0005


@every_mode
def test_faults_are_still_found(mode):
    _, x, block = converted(mode, layer := nn.Linear(32, 32), paddle.randn([16, 32]))
    with block, pytest.raises(TraceMismatch, match=r"gradient rule of op \d+ \(SlightlyWrong\)"):
        paddle.gradcheck(lambda x: SlightlyWrong.apply(layer(x)), [x])
    with block, pytest.raises(TraceMismatch, match="Python reads a tensor's value"):
        paddle.check_trace(lambda x: layer(x) + x.max().item() / 100, [x])


@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_anomaly_mode_lets_scaled_gradients_overflow(is_compiled):
    optimizer, x, block = converted("float16", model := Net(), paddle.randn([4, 3, 5, 5]))
    scaler = amp.GradScaler(init_loss_scaling=2.0**24, decr_ratio=2.0**-6)
    step = scaled_step(model, optimizer, block, scaler)
    step = paddle.jit.to_static(step, full_graph=True) if is_compiled else step
    spoiled = x * float("nan")
    with detect_anomaly():
        for _ in range(2):
            step(x)
        assert scaler.state_dict()["scale"] < 2**24
        with pytest.raises(FloatingPointError, match="was given a NaN that no op made"):
            step(spoiled)


def test_the_anomaly_mode_finds_a_true_nan_among_scaled_gradients():
    x = paddle.zeros([2], "float16", requires_grad=True)
    with detect_anomaly(), pytest.raises(FloatingPointError, match=r"gradient of \w+ made a NaN"):
        amp.GradScaler(init_loss_scaling=8).scale((x * x).sum().sqrt()).backward()


@pytest.mark.parametrize("size", [2, 40_000])  # op by op, and as a formula
@pytest.mark.parametrize("function", [paddle.square, paddle.exp, lambda x: x @ x, F.mse_loss])
def test_an_overflow_in_the_forward_pass_is_named(function, size):
    x = paddle.full([size], 300, "float16")
    arguments = [x, -x] if function is F.mse_loss else [x]
    with detect_anomaly(), pytest.raises(FloatingPointError, match="overflowed float16") as caught:
        function(*arguments)
    assert "test_half_checks.py" in str(caught.value)


def test_an_overflow_of_gradients_that_no_scaler_expects_is_named():
    x = paddle.full([2], 2.0**-10, "float16", requires_grad=True)
    with detect_anomaly(), pytest.raises(FloatingPointError, match=r"gradient of \w+ overflowed"):
        (x * 1000 * -1000).sum().backward()


def test_masks_and_poles_are_no_overflow_and_a_nan_is_still_found():
    x = paddle.to_tensor([0, 1], "float16")
    with detect_anomaly():
        assert F.softmax(x + (x * -1e9)).tolist() == [1, 0]
        assert (1 / x).tolist() == [float("inf"), 1]
        with pytest.raises(FloatingPointError, match="log made a NaN"):
            (x - 2).log()
