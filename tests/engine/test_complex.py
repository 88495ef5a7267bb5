"""Complex tensors through the whole framework. The API table has their values and gradients."""

import copy
import pickle

import numpy as np
import pytest
from support.helpers import assert_close

import imperative as paddle
from imperative import nn
from imperative.autograd import PyLayer
from imperative.static import InputSpec

RANDOM = np.random.default_rng(0)


def numbers(*shape):
    return (RANDOM.standard_normal(shape) + 1j * RANDOM.standard_normal(shape)).astype("complex64")


def assert_near(got, want, rtol=1e-5):
    got, want = np.asarray(got), np.asarray(want)
    assert_close(np.stack([got.real, got.imag]), np.stack([want.real, want.imag]), rtol, 1e-5)


def test_making_and_reading(device):
    z = paddle.to_tensor([[1 + 2j, 3]])
    assert (z.dtype, z.is_complex(), z.is_floating_point()) == (paddle.complex64, True, False)
    assert (z[0, 0].item(), complex(z[0, 1]), z.T.tolist()) == (1 + 2j, 3, [[1 + 2j], [3]])
    assert "dtype=complex64" in repr(z)
    assert paddle.to_tensor(np.ones(1, complex)).dtype == paddle.complex128
    assert paddle.full([2], 2j, "complex64").tolist() == [2j, 2j]
    assert paddle.ones_like(z).tolist() == paddle.ones([1, 2], paddle.cfloat).tolist() == [[1, 1]]
    assert paddle.eye(2, dtype="complex128").tolist() == [[1, 0], [0, 1]]
    assert copy.deepcopy(z).tolist() == pickle.loads(pickle.dumps(z)).tolist() == z.tolist()
    assert paddle.to_tensor([0, 1j]).astype(bool).tolist() == [False, True]


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("float32", 1j, "complex64"),
        ("float64", 1j, "complex128"),
        ("float16", 1j, "complex64"),
        ("int64", 1j, "complex64"),
        ("complex64", 2.5, "complex64"),
        ("complex64", np.ones(2, "int64"), "complex64"),
        ("complex64", np.ones(2), "complex128"),
        ("complex64", np.ones(2, "complex128"), "complex128"),
        ("float32", np.array(1j), "complex64"),  # a 0-D operand widens nothing
    ],
)
def test_promotion(left, right, result):
    x = paddle.full([2], 3, left)
    assert (x * right).dtype == (right * x).dtype == result
    assert (x * right).tolist() == (np.full(2, 3) * right).tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda z: z.astype("float32"),
        lambda z: z < 1,
        lambda z: z.max(),
        lambda z: z // 2,
        lambda z: nn.ReLU()(z),
        lambda z: paddle.to_tensor([1j], "float32"),
        lambda z: paddle.full([1], 1j, "float32"),
        lambda z: paddle.arange(3, dtype=z.dtype),
        lambda z: paddle.ones([2]).add_(z),
        lambda z: paddle.ones([2]).__setitem__(0, 1j),
        lambda z: paddle.complex(z, z),
        lambda z: paddle.as_complex(z),
        lambda z: paddle.as_real(z.real()),
        lambda z: paddle.fft.rfft(z),
    ],
)
def test_no_imaginary_part_is_dropped(call):
    with pytest.raises(TypeError, match=r"complex|1j"):
        call(paddle.to_tensor([1j, 2]))


def test_infinities_and_nan_in_either_part():
    values = np.array([1j, complex(0, np.inf), complex(np.nan, 1), complex(-np.inf, 2)])
    for name in "isnan", "isinf", "isfinite":
        got = getattr(paddle, name)(paddle.to_tensor(values))
        assert got.tolist() == getattr(np, name)(values).tolist()


@pytest.mark.parametrize("function", [paddle.abs, paddle.angle, paddle.sgn, paddle.norm])
def test_the_gradient_at_zero_is_zero(function):
    z = paddle.zeros([2], "complex64", requires_grad=True)
    function(z).real().sum().backward()
    assert z.grad.tolist() == [0, 0]


def test_parts_are_views(device):
    z = paddle.to_tensor([[1 + 2j, 3 + 4j]])
    z.T.imag()[1] = 9
    assert z.tolist() == [[1 + 2j, 3 + 9j]]
    for pairs in paddle.zeros([3, 2]), paddle.zeros([2, 3]).T:  # the second needs a copy
        view = paddle.as_complex(pairs)
        view[0] = 1 + 2j
        pairs[2, 1] = 5
        assert (pairs.tolist(), view.tolist()) == ([[1, 2], [0, 0], [0, 5]], [1 + 2j, 0, 5j])


def test_gradients_follow_writes_to_parts():
    def function(z, x):
        z = z * z
        z.imag()[1:] = x
        pairs = paddle.stack([x, x * x]).T
        view = paddle.as_complex(pairs)
        view[0] = z[1]
        return z, pairs

    paddle.gradcheck(function, [numbers(3), np.float32([1, 2])])  # raises TraceMismatch


def test_second_derivatives():
    def slopes(z, w):
        z.stop_gradient = w.stop_gradient = False
        loss = ((z @ w).exp() / (z**w).sum()).abs().sum() + z.sqrt().angle().sum()
        return paddle.grad(loss, [z, w], create_graph=True)

    z, w = (paddle.to_tensor(numbers(2, 2), "complex128") for _ in range(2))
    weights, direction = numbers(2, 2), numbers(2, 2).astype(complex)
    (claimed,) = paddle.grad((slopes(z, w)[1] * weights).real().sum(), [z])
    high, low = (
        (slopes(z.detach() + step * direction, w)[1] * weights).real().sum().item()
        for step in (1e-6, -1e-6)
    )
    assert np.vdot(claimed.numpy(), direction).real == pytest.approx((high - low) / 2e-6, 1e-5)


def test_gradcheck_finds_a_missing_conjugate():
    def square(conjugate):
        class Square(PyLayer):
            @staticmethod
            def forward(ctx, z):
                ctx.save_for_backward(z)
                return z * z

            @staticmethod
            def backward(ctx, dout):
                return 2 * dout * conjugate(ctx.saved_tensor()[0])

        return Square.apply

    paddle.gradcheck(square(paddle.conj), [numbers(3)])
    with pytest.raises(paddle.TraceMismatch):
        paddle.gradcheck(square(lambda z: z), [numbers(3)])


def test_large_tensors_in_any_layout():
    """They are past the sizes at which real numbers go to compiled kernels and formulas."""
    a, b, rows = numbers(300, 400), numbers(400), RANDOM.integers(0, 400, 500)
    z, w = (paddle.to_tensor(each, stop_gradient=False) for each in (a, b))
    out = ((z * w).T[rows] / 2).sin().cumsum(1).mean(0)
    with_numpy = np.sin((a.astype(complex) * b).T[rows] / 2).cumsum(1).mean(0)
    assert_near(out, with_numpy, 1e-3)
    (z * w).abs().square().sum().backward()
    assert_near(z.grad, 2 * a * np.abs(b) ** 2)
    assert_near(w.grad, 2 * b * (np.abs(a) ** 2).sum(0), 1e-4)


class Filter(nn.Layer):
    def __init__(self):
        super().__init__()
        start = nn.initializer.Assign(numbers(3))
        self.gain = self.create_parameter([3], dtype="complex64", default_initializer=start)

    def forward(self, x):
        spectrum = paddle.fft.rfft(x)
        spectrum[:, :3] = spectrum[:, :3].clone() * self.gain * (1 + 1j)
        return paddle.fft.irfft(spectrum, x.shape[-1])


@pytest.mark.parametrize("name", ["SGD", "Momentum", "AdamW", "RMSProp", "RAdam", "Rprop", "ASGD"])
def test_an_optimizer_trains_a_complex_weight_as_two_real_ones(name):
    start, target = numbers(3), paddle.to_tensor(numbers(3))
    z = paddle.to_tensor(start, stop_gradient=False)
    pairs = paddle.to_tensor(paddle.as_real(z), stop_gradient=False)
    for weight, view in (z, lambda: z), (pairs, pairs.as_complex):
        clip = nn.ClipGradByGlobalNorm(1.0)
        optimizer = getattr(paddle.optimizer, name)(0.1, parameters=[weight], grad_clip=clip)
        for _ in range(3):
            (view() * 1j - target).abs().square().sum().backward()
            optimizer.step()
            optimizer.clear_grad()
    assert z.tolist() == pairs.as_complex().tolist() != start.tolist()


@pytest.mark.exhaustive_if_emulated
def test_a_model_trains_on_each_device_and_in_a_trace(device):
    x = paddle.to_tensor(RANDOM.standard_normal((2, 7)), "float32")
    eager = Filter()
    traced = copy.deepcopy(eager)

    def stepper(model):
        optimizer = paddle.optimizer.Adam(0.1, parameters=model.parameters())

        def step(x):
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        return step

    steps = stepper(eager), paddle.jit.to_static(stepper(traced), full_graph=True)
    losses = [[step(x).item() for _ in range(4)] for step in steps]
    assert losses[0] == pytest.approx(losses[1])
    assert losses[0] == sorted(losses[0], reverse=True)
    assert_near(traced.gain, eager.gain)
    assert eager.gain.place == x.place


def test_the_checks_take_complex_inputs():
    paddle.check_trace(lambda z: (z * 2j).exp() / z.abs(), [numbers(3)])  # raises TraceMismatch


def test_a_saved_model_takes_other_lengths(tmp_path):
    model = Filter()
    paddle.jit.save(model, tmp_path / "filter", [InputSpec([None, None])])
    loaded = paddle.jit.load(tmp_path / "filter")
    for length in 7, 12:
        x = paddle.randn([2, length])
        assert loaded(x).tolist() == model(x).tolist()


def test_a_static_program(fresh_programs):
    with paddle.static.program_guard(program := paddle.static.Program()):
        z = paddle.static.data("z", [None], "complex64")
        z.stop_gradient = False
        (slope,) = paddle.static.gradients((z * z + 1j).real().sum(), [z])
    values = numbers(3)
    assert_near(paddle.static.Executor().run(program, {"z": values}, [slope])[0], 2 * values.conj())


@pytest.mark.parametrize("format", ["imperative", "paddle"])
def test_checkpoints(tmp_path, format):
    state = {"z": paddle.to_tensor(numbers(2, 3)).T, "one": paddle.to_tensor(1j, "complex128")}
    paddle.save(state, tmp_path / "state", **({"format": format} if format == "paddle" else {}))
    for key, z in paddle.load(tmp_path / "state").items():
        assert (z.dtype, z.tolist()) == (state[key].dtype, state[key].tolist())


def test_anomaly_mode_sees_a_complex_nan():
    z = paddle.zeros([2], "complex64")
    with paddle.autograd.detect_anomaly(), pytest.raises(FloatingPointError, match="divide"):
        z / z
