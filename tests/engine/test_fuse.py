"""`fuse` against the same function unfused, in float64."""

import copy
import inspect
import pickle

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import fluid, nn
from imperative.autograd import CustomOp
from imperative.ops.recording import Recorder
from imperative.static import InputSpec
from kernels_cpu import formula


@pytest.fixture
def generated(monkeypatch):
    """Small tensors get kernels too. Gives the names of the formulas that were interpreted."""
    interpreted, interpret = [], formula.interpret

    def spy(found, *rest):
        interpreted.extend([found.name] * (formula.SMALL == 1))
        return interpret(found, *rest)

    monkeypatch.setattr(formula, "SMALL", 1)
    monkeypatch.setattr(formula, "interpret", spy)
    return interpreted


def swiglu(a, b):
    return a * paddle.sigmoid(a) * b


def rms_norm(x, weight):
    return x * paddle.rsqrt(x.square().mean(-1, keepdim=True) + 1e-3) * weight


def softmax(x, bias):
    powers = (x + bias - (x + bias).max([-2, -1], keepdim=True)).exp()
    return powers / powers.sum([-2, -1], keepdim=True)


def several(a, b):
    is_larger = (a > b) & ~(a > 1.5)
    return {
        "mask": is_larger,
        "pair": (is_larger.where(a, b * b), (a * b).mean(-1)),
        "own": b.exp(),
    }


def tensors_in(result):
    return (
        [result]
        if isinstance(result, paddle.Tensor)
        else [result["mask"], *result["pair"], result["own"]]
    )


def results_and_gradients(function, arrays, prepare=lambda x: x):
    inputs = list(map(leaf, arrays))
    outputs = tensors_in(function(*map(prepare, inputs)))
    floats = [out for out in outputs if out.is_floating_point()]
    douts = [paddle.to_tensor(normal(*out.shape, seed=9)).astype(out.dtype) for out in floats]
    return [*outputs, *paddle.grad(floats, inputs, douts)]


def compare(function, arrays, prepare=lambda x: x, rtol=2e-5):
    got = results_and_gradients(paddle.fuse(function), arrays, prepare)
    wide = [array.astype("float64") for array in arrays]
    with paddle.core.devices.on("cpu"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(formula, "SMALL", 2**62)
        want = results_and_gradients(function, wide, prepare)
    for own, expected in zip(got, want, strict=True):
        assert_close(own, expected, rtol, atol=rtol / 10)


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (swiglu, [(3, 37), (3, 37)]),
        (rms_norm, [(2, 3, 37), (37,)]),
        (softmax, [(3, 5, 7), (7,)]),
        (several, [(5, 19), (19,)]),
    ],
)
def test_on_each_device(function, shapes, device, generated):
    compare(function, [normal(*shape, seed=i) for i, shape in enumerate(shapes)])
    assert generated == []


def test_float64(generated):
    compare(rms_norm, [normal(3, 37, dtype="float64"), normal(37, dtype="float64")], rtol=1e-12)


LAYOUTS = {
    "channels-last": lambda x: F.max_pool2d(x, 1) if x.ndim == 4 else x,
    "transposed": lambda x: x.transpose(list(range(x.ndim))[::-1]).clone().T,
    "sliced": lambda x: paddle.concat([x, x], -1)[..., : x.shape[-1]],
    "strided": lambda x: paddle.stack([x, x], -1)[..., 0],
    "reversed": lambda x: x[::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "other", [(2, 5, 3, 18), (2, 5, 1, 1), (2, 1, 3, 1), (18,), (3, 1, 5, 1, 18), (1,)]
)
def test_broadcasting_in_any_layout(layout, other, generated):
    compare(swiglu, [normal(2, 5, 3, 18), normal(*other, seed=1)], LAYOUTS[layout])


def test_gradients_that_sum_over_rows_and_across_them(generated):
    arrays = normal(8, 3, 9), normal(8, 1, 1, seed=1), normal(3, 1, seed=2)
    compare(lambda x, scale, weight: x * weight * scale.exp(), arrays)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (4, 1), (1, 70_000), (9000, 3)])
def test_rows_of_any_length(shape, generated):
    compare(lambda x: x - (x * x).mean(-1, keepdim=True) * 0.25, [normal(*shape)])


def test_images_stay_channels_last(generated):
    out = paddle.fuse(swiglu)(F.max_pool2d(paddle.ones([2, 5, 3, 4]), 1), paddle.ones([5, 1, 1]))
    assert out._data.transpose(0, 2, 3, 1).flags.c_contiguous


UNARY = [
    *(paddle.abs, paddle.exp, paddle.expm1, paddle.log, paddle.log1p, paddle.sqrt, paddle.tanh),
    *(paddle.sigmoid, paddle.neg, paddle.square, paddle.sign, F.relu, F.leaky_relu, F.softplus),
    *(lambda x: x.clip(-1, 0.75), lambda x: x**3, lambda x: x - x.max(-1, keepdim=True)),
    *(lambda x: x.isnan().where(0.25, x), lambda x: x.detach(), lambda x: (x > 0).astype(x.dtype)),
]
BINARY = [
    *(paddle.add, paddle.subtract, paddle.multiply, paddle.divide, paddle.maximum, paddle.minimum),
    *(lambda a, b: (a <= b).where(a, -b), lambda a, b: a + b.mean(-1, keepdim=True)),
]


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(2, 24))]
)
def test_a_random_formula(seed, device, generated, monkeypatch):
    def function(a, b):
        random, values = np.random.default_rng(seed), [a, b]
        for _ in range(9):
            other = values[random.integers(len(values))]
            if random.random() < 0.55:
                values.append(UNARY[random.integers(len(UNARY))](values[-1]))
            else:
                values.append(BINARY[random.integers(len(BINARY))](values[-1], other))
        return values[-1] + a * b

    a, b = normal(8, 19, dtype="float64"), normal(8, 1, seed=1, dtype="float64")
    a[0, 3], a[1, 18], a[2, 0], a[3, 4], b[4] = np.nan, np.inf, -np.inf, 0, 0
    got = results_and_gradients(paddle.fuse(function), [a, b])
    assert generated == []
    monkeypatch.setattr(formula, "SMALL", 2**62)
    for own, expected in zip(got, results_and_gradients(function, [a, b]), strict=True):
        np.testing.assert_allclose(own.numpy(), expected.numpy(), 1e-9, 1e-12)


@pytest.mark.parametrize("function", [swiglu, rms_norm, softmax])
def test_the_checks_pass_and_so_do_higher_derivatives(function):
    fused, inputs = paddle.fuse(function), [leaf(normal(2, 3, 4)), leaf(normal(4))]

    def curvatures(version):
        wide = [leaf(x, "float64") for x in inputs]
        slopes = paddle.grad((version(*wide) ** 2).sum(), wide, create_graph=True)
        return paddle.grad(sum(slope.sin().sum() for slope in slopes), wide)

    paddle.check_trace(fused, inputs)
    assert paddle.gradcheck(fused, inputs)
    for got, want in zip(curvatures(fused), curvatures(function), strict=True):
        assert_close(got, want, 1e-10)


class Norm(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight, self.power = self.create_parameter([6]), 1

    @paddle.fuse
    def forward(self, x):
        return rms_norm(x, self.weight.reshape([1, -1])) ** self.power


def test_a_method_follows_its_weights_and_settings():
    layer, x = Norm(), paddle.to_tensor(normal(3, 6))
    for layer.power in 1, 3:
        want = rms_norm(x, layer.weight) ** layer.power
        assert_close(layer(x), want)
        assert_close(*(paddle.grad(y.sum(), layer.weight)[0] for y in (layer(x), want)))


def test_it_is_traced_saved_and_exported_for_any_size(tmp_path):
    import onnxruntime

    layer, spec = Norm(), [InputSpec([None, None, 6], name="x")]
    paddle.jit.save(layer, tmp_path / "m", spec)
    paddle.onnx.export(layer, str(tmp_path / "m"), spec)
    static = paddle.jit.to_static(lambda x: layer(x), spec, full_graph=True)
    for x in normal(2, 3, 6), normal(1, 5, 6):
        want = layer(paddle.to_tensor(x))
        assert static(x).tolist() == want.tolist()
        assert_close(paddle.jit.load(tmp_path / "m")(x), want)
        assert_close(onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x})[0], want)
    assert [op.type for op in static.main_program.ops] == ["reshape", "fused"]


def test_in_a_static_program():
    main, data = paddle.static.Program(), normal(3, 5)
    with paddle.static.program_guard(main, paddle.static.Program()):
        x = paddle.static.data("x", [-1, -1])
        x.stop_gradient = False
        (slope,) = paddle.static.gradients(paddle.fuse(rms_norm)(x, 2.0).sum(), x)
    (want,) = paddle.grad(rms_norm(x := leaf(data), 2.0).sum(), x)
    assert_close(paddle.static.Executor().run(main, {"x": data}, [slope])[0], want, atol=1e-6)


def test_a_new_number_needs_no_new_kernel():
    fused, x = paddle.fuse(rms_norm), paddle.ones([2, 3])
    source = fused.source(x, 0.3)
    assert source == fused.source(paddle.ones([5, 7]), 0.7)
    assert source.count("def ") == 1
    assert "sqrt(" in source


def test_integers_and_masks_come_in():
    fused = paddle.fuse(lambda x, ids, mask: x * ids + (mask | (ids == 0)).astype("float32"))
    arguments = map(paddle.to_tensor, ([0.5, 0.5, 0.5], [0, 2, 4], [False, True, False]))
    assert fused(*arguments).tolist() == [1, 2, 2]


@pytest.mark.parametrize("wrap", [lambda function: function, paddle.jit.to_static])
def test_only_results_that_depend_on_a_leaf_need_gradients(wrap):
    def function(a, b):
        return a * b, b * 2, a.detach() * 3, (a > b).astype("float32"), (a > 0).where(b, -b)

    fused, plain = wrap(paddle.fuse(function)), paddle.ones([2])
    for inputs in [(leaf([1.0, 2.0]), plain), (plain, leaf([1.0, 2.0]))] * 3:
        want = [out.stop_gradient for out in function(*inputs)]
        assert [out.stop_gradient for out in fused(*inputs)] == want


class StraightThrough(CustomOp):
    @staticmethod
    def infer(x):
        return x

    @staticmethod
    def cpu_kernel(x, out):
        np.floor(x, out=out)

    @staticmethod
    def decompose(x):
        return x.floor()

    @staticmethod
    def grad_x(dout):
        return dout


def test_a_gradient_is_never_lost_in_silence():
    with pytest.raises(TypeError, match="calls straight_through"):
        paddle.fuse(lambda x: StraightThrough.apply(x * 2))(leaf(1.0))
    with paddle.no_grad(), pytest.raises(TypeError, match="turns gradients on"):
        paddle.fuse(paddle.enable_grad()(lambda x: x * 2))(leaf(1.0))


def test_a_result_can_be_moved(device):
    assert paddle.fuse(lambda x: (x * 2).cpu())(paddle.ones([2])).place.is_cpu_place()


def test_fluid_keeps_its_shapes_and_its_mode():
    fused = paddle.fuse(lambda x: (x[0] * 2, fluid.layers.dropout(x, 0.5)))
    with fluid.dygraph.guard():
        x, layer = paddle.ones([2]), nn.Layer()
        assert [fused(x)[0].shape for _ in range(3)] == [[1]] * 3
        layer.eval()
        assert fused(x)[1].tolist() == [0.5, 0.5]


def test_no_grad_inside():
    @paddle.fuse
    def function(x):
        with paddle.no_grad():
            factor = x * 2
        return x * factor

    assert paddle.grad(function(x := leaf(3.0)), x)[0].item() == 6


@pytest.mark.parametrize(
    "function", [paddle.fuse(lambda x: x.clip(0, 2) * 3), lambda x: F.relu6(x) * 3]
)
def test_the_input_may_be_overwritten_before_backward(function, monkeypatch):
    monkeypatch.setattr("imperative.ops.formulas.SMALL", 1)
    source = leaf([-1.0, 1.0, 9.0])
    x = source * 1
    x[1:] = function(x[1:])
    assert paddle.grad(x.sum(), source)[0].tolist() == [1, 3, 0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.exp() @ x, "calls matmul"),
        (lambda x: (x * 2).cumsum(1), "calls cumsum"),
        (lambda x: (x * 2).sum(0), r"calls reduce_sum over axes \[0\] of float32\[2, 2\]"),
        (lambda x: paddle.concat([x * 2, x]), "calls concat"),
        (lambda x: paddle.grad(x * 2, x), "does more than compute tensors"),
        (lambda x: x if (x + 1).sum() > 0 else -x, "reads a tensor's value"),
        (lambda x: x.zero_(), "calls assign"),
    ],
)
def test_what_cannot_be_fused_is_named_with_its_line(function, message):
    line, x = inspect.getsourcelines(function)[1], paddle.ones([2, 2])
    with pytest.raises(TypeError, match=f"test_fuse.py:{line} {message}"):
        paddle.fuse(function)(x)
    assert (x + 1).tolist() == [[2, 2], [2, 2]]


def test_a_value_that_is_kept_but_not_returned():
    kept = []
    paddle.fuse(lambda x: kept.append(x * 2))(paddle.ones([1]))
    with pytest.raises(TypeError, match="return it"):
        kept[0] + 1


def test_the_anomaly_mode_names_the_step_that_made_a_nan(device):
    @paddle.fuse
    def function(x):
        unused = (x > 0).where(x.log(), 0)
        root = (x + unused).sqrt()
        return root * 2

    with paddle.autograd.detect_anomaly(), pytest.raises(FloatingPointError) as caught:
        function(paddle.to_tensor([-1.0]))
    assert caught.match(r"sqrt made a NaN\n.*root = ")


def lstm_cell(gates, bias):
    entry, kept, new, shown = (gates + bias).chunk(4, -1)
    return (F.sigmoid(shown) * (F.sigmoid(kept) + F.sigmoid(entry) * new.tanh()).tanh()).flatten()


@pytest.mark.parametrize(
    "function",
    [
        lstm_cell,
        lambda x, y: F.softmax(x * y, -1),
        lambda x, y: F.log_softmax(x * y, -1),
        lambda x, y: F.normalize(x + y, axis=-1),
        lambda x, y: F.layer_norm(x * 2, [8]) * y,
        lambda x, y: x / (x * y).std(-1, keepdim=True),
        lambda x, y: (x - y).square().mean(),
    ],
)
def test_views_and_functions_that_are_made_of_such_ops(function):
    compare(function, [normal(3, 8), normal(8, seed=1)])


def test_draws_are_those_of_the_plain_function():
    def function(x):
        paddle.rand([2])
        return F.dropout(x * 2, 0.5) + paddle.randn(x.shape)

    results = []
    for version in function, paddle.fuse(function), paddle.fuse(function):
        paddle.seed(1)
        results.append([version(paddle.ones([9])).tolist() for _ in range(2)])
    assert results[0] == results[1] == results[2]
    with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
        x = paddle.static.data("x", [9])
        with pytest.raises(TypeError, match="has dropout"):
            paddle.fuse(function)(x)


def test_zeros_of_both_signs_are_told_apart():
    fused, x = paddle.fuse(lambda x, zero: 1 / (x * zero)), paddle.ones([1])
    assert [fused(x, zero).item() for zero in (0.0, -0.0, 0.0)] == [np.inf, -np.inf, np.inf]


class Gated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.act, self.norm, self.gate = paddle.fuse(nn.PReLU()), Norm(), paddle.fuse(self.gated)
        self.scale, self.plain = self.create_parameter([6]), paddle.fuse(swiglu)

    def gated(self, x):
        return x * self.scale

    def forward(self, x):
        return self.plain(self.gate(self.act(self.norm(x))), 2)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_layer_uses_its_own_weights(duplicate):
    layer, x = Gated(), paddle.to_tensor(normal(3, 6))
    twin, want = duplicate(layer), layer(x).tolist()
    assert len(layer.parameters()) == 3
    for weight in layer.parameters():
        weight.set_value(weight * 3)
    assert twin(x).tolist() == want != layer(x).tolist()
    assert "def fused_forward(" in twin.norm.forward.source(x)


def test_a_trace_follows_what_a_fused_function_reads():
    settings, layer, x = {"scale": 2.0}, Norm(), paddle.ones([1, 6])
    fused = paddle.fuse(lambda x: layer(x) * settings["scale"])
    for traced in paddle.jit.to_static(fused), paddle.jit.to_static(lambda x: fused(x)):
        for settings["scale"], layer.power in (2.0, 1), (3.0, 1), (3.0, 3):
            assert traced(x).tolist() == traced(x).tolist() == fused(x).tolist()


def test_python_is_skipped_until_what_it_read_changes(monkeypatch):
    settings, layer, x = {"scale": 2.0}, Norm(), paddle.to_tensor(normal(1, 6))
    runs, record = [], Recorder.record
    monkeypatch.setattr(Recorder, "record", lambda *args: runs.append(args[1]) or record(*args))

    def function(x, y):
        return layer(x) * settings["scale"] - y, y

    fused = paddle.fuse(function)
    changes = [
        lambda: settings.update(scale=3.0),
        lambda: setattr(layer, "power", 3),
        lambda: setattr(layer, "weight", layer.create_parameter([6])),
    ]
    for change in changes:
        change()
        for y in x + 1, x + 2, x + 3:
            want = rms_norm(x, layer.weight) ** layer.power * settings["scale"] - y
            assert_close(fused(x, y)[0], want)
            assert fused(x, y)[1] is y
    assert runs.count(function) == 4
    assert_close(fused(x, x)[0], function(x, x)[0])


def test_python_that_does_more_runs_at_every_call():
    calls, weight = [], paddle.to_tensor([2.0])
    counting = paddle.fuse(lambda x: calls.append(0) or x * len(calls))
    reading = paddle.fuse(lambda x: x * x.item())
    sharing = paddle.fuse(lambda x: x + weight * 10)
    for n in 1.0, 2.0, 3.0, 4.0:
        x = paddle.to_tensor([n])
        assert counting(x).item() == reading(x).item() == n * n
        assert sharing(weight).item() == 22
    assert sharing(paddle.to_tensor([1.0])).item() == 21


def test_python_that_reads_more_of_an_argument_or_makes_a_tensor_runs_at_every_call():
    by_name = paddle.fuse(lambda x: x * len(x.name))
    by_field = paddle.fuse(lambda x: x * getattr(x, "factor", 1))
    making = paddle.fuse(lambda: paddle.Tensor([1.0]))
    for n in range(1, 6):
        x = paddle.ones([1])
        x.name = "x" * n
        if n > 3:
            x.factor = n
        assert by_name(x).item() == n
        assert by_field(x).item() == getattr(x, "factor", 1)
        assert making().scale_(2).item() == 2


@pytest.mark.parametrize(
    "shapes",
    [[(50, 40, 3), (3,)], [(50, 40, 3), (50, 40, 1)], [(50, 1, 2), (40, 2)], [(5, 2), (5, 1)]],
)
@pytest.mark.parametrize("layout", ["sliced", "transposed"])
def test_rows_that_are_too_short_for_vectors(shapes, layout, generated):
    compare(swiglu, [normal(*shape, seed=i) for i, shape in enumerate(shapes)], LAYOUTS[layout])
