"""A CustomOp's intermediates and gradient kernels, in every mode."""

import json

import onnxruntime
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
from imperative import jit, static
from imperative.autograd import CustomOp, Spec


def plain(x, gain):
    return x * (x * x + 2).sum(1, keepdim=True).rsqrt() * gain


class Normalize(CustomOp):
    intermediates = ("scale",)

    def infer(x, gain, *, eps=2.0):
        return x, Spec((x.shape[0], 1), x.dtype)

    def cpu_kernel(x, gain, out, scale, eps):
        scale += (x * x + eps).sum(1, keepdims=True) ** -0.5
        out += x * scale * gain


class ByRules(Normalize):
    def grad_x(dout, x, gain, scale):
        return (dout * gain - x * scale**2 * (dout * gain * x).sum(1, keepdim=True)) * scale

    def grad_gain(dout, x, scale):
        return dout * x * scale


class ByKernel(ByRules):
    def cpu_grad_kernel(dout, x, gain, scale, dx, dgain):
        dx += (dout * gain - x * scale**2 * (dout * gain * x).sum(1, keepdims=True)) * scale
        dgain += (dout * x * scale).sum(0)


def with_decomposition(base):
    class Decomposed(base):
        def decompose(x, gain, *, eps):
            scale = (x * x + eps).sum(1, keepdim=True).rsqrt()
            return x * scale * gain, scale

    return Decomposed


every_decomposed = pytest.mark.parametrize("base", [Normalize, ByRules, ByKernel])
SPECS = [static.InputSpec([None, 3], name="x"), static.InputSpec([3], name="gain")]


def derivatives(function, x, gain, order):
    """Each order weights the last one's gradients by functions of the inputs."""
    found = [total := function(x, gain)]
    for left in reversed(range(order)):
        dx, dgain = paddle.grad(total.sin(), [x, gain], create_graph=left > 0)
        found += dx, dgain
        total = dx * dgain
    return found


def inputs(rows=4):
    return normal(rows, 3, dtype="float64"), normal(3, dtype="float64")


def expect_derivatives(function, order, rows=4):
    got, want = (derivatives(f, *map(leaf, inputs(rows)), order) for f in (function, plain))
    for pair in zip(got, want, strict=True):
        assert_close(*pair, rtol=1e-10)


@pytest.mark.parametrize("op", [ByRules, ByKernel])
def test_intermediates_serve_the_gradient_but_not_a_second_one(op):
    expect_derivatives(op.apply, 1)
    with pytest.raises(NotImplementedError, match=f"again. Give {op.__name__} a decompose"):
        expect_derivatives(op.apply, 2)


@every_decomposed
def test_a_decomposition_gives_higher_derivatives(base):
    op = with_decomposition(base)
    expect_derivatives(op.apply, 3)
    specs = [static.InputSpec(spec.shape, "float64") for spec in SPECS]
    replayed = jit.to_static(op.apply, specs, full_graph=True)
    for rows in 2, 5:
        expect_derivatives(replayed, 2, rows)


@every_decomposed
def test_an_input_that_depends_on_another(base):
    op, x = with_decomposition(base), leaf(inputs()[0])
    got, want = (paddle.grad(f(x, x[0]), x, create_graph=True)[0] for f in (op.apply, plain))
    assert_close(got, want)


@every_decomposed
def test_second_derivatives_in_a_program_with_a_computed_size(base):
    def twice(function):
        return lambda x, gain: function(paddle.concat([x, x * 2]), gain)

    with static.program_guard(main := static.Program()):
        x, gain = static.data("x", [-1, 3], "float64"), static.data("gain", [3], "float64")
        x.stop_gradient = gain.stop_gradient = False
        found = derivatives(twice(with_decomposition(base).apply), x, gain, 2)
    for rows in 1, 4:
        got = static.Executor().run(
            main, dict(zip(("x", "gain"), inputs(rows), strict=True)), found
        )
        want = derivatives(twice(plain), *map(leaf, inputs(rows)), 2)
        for pair in zip(got, want, strict=True):
            assert_close(*pair)


@pytest.mark.parametrize(
    "op", [ByKernel, with_decomposition(ByKernel)], ids=["alone", "decomposed"]
)
def test_a_gradient_kernel_under_the_checks(op, device):
    report = paddle.check_trace(op.apply, [normal(4, 3), normal(3)], numeric=True)
    assert "finite differences agree for 2 tensors" in report.summary


def test_a_gradient_kernel_runs_once_for_all_inputs():
    calls = []

    class Counted(with_decomposition(ByRules)):
        def cpu_grad_kernel(dout, dx, dgain, eps):
            calls.append(eps)

    Counted.apply(*map(leaf, inputs()), eps=3.0).backward()
    assert calls == [3.0]


@every_decomposed
def test_it_is_saved_and_exported_without_the_class(base, tmp_path):
    op, feed = with_decomposition(base), {"x": normal(5, 3), "gain": normal(3)}
    want = plain(*map(paddle.to_tensor, feed.values()))
    jit.save(lambda x, gain: op.apply(x, gain), tmp_path / "model", SPECS)
    paddle.onnx.export(lambda x, gain: op.apply(x, gain), str(tmp_path / "model"), SPECS)
    assert_close(jit.load(tmp_path / "model")(**feed), want)
    assert_close(onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)[0], want)
    graph = json.loads((tmp_path / "model.json").read_text())["graphs"]["eval"]
    assert op.name not in {step["op"] for step in graph["ops"]}


def test_several_outputs_and_inputs_that_are_absent_or_integers():
    class Pair(CustomOp):
        outputs = "a", "b"

        def infer(x, steps, bias):
            return x, x

        def cpu_kernel(x, steps, bias, a, b):
            a[:], b[:] = x * steps + (0 if bias is None else bias), x * x

        def cpu_grad_kernel(da, db, x, steps, dx, dbias):
            dx[:] = da * steps + 2 * db * x
            if dbias is not None:
                dbias[:] = da

        def decompose(x, steps, bias):
            return x * steps + (0 if bias is None else bias), x * x

    x, steps, bias = leaf([3.0]), paddle.to_tensor([5]), leaf([1.0])
    for create_graph in False, True:
        a, b = Pair.apply(x, steps, None)
        assert paddle.grad(b, x, create_graph=create_graph)[0].item() == 6
        a, b = Pair.apply(x, steps, bias)
        grads = paddle.grad(2 * a + b, [x, bias], create_graph=create_graph)
        assert [each.item() for each in grads] == [16, 2]


def test_the_result_starts_as_zeros(device):
    class Idle(CustomOp):
        def infer(x, *, shape):
            return Spec(shape, x.dtype)

        def cpu_kernel(x, out, shape): ...

    for shape in (), (3,), (100, 100):
        assert not Idle.apply(paddle.ones([1]), shape=shape).numpy().any()


def test_one_rule_for_all_inputs():
    x, gain = map(leaf, inputs())
    op = type("Both", (Normalize,), {"grad": lambda dout, wanted: (dout * sum(wanted), dout)})
    assert [each.sum().item() for each in paddle.grad(op.apply(x, gain), [x, gain])] == [24, 12]
    with pytest.raises(TypeError, match="Lone.grad must return a tuple"):
        type("Lone", (Normalize,), {"grad": lambda dout: dout}).apply(x, gain).backward()


@pytest.mark.parametrize("write", [jit.save, paddle.onnx.export], ids=["save", "export"])
def test_a_file_needs_a_decomposition(write, tmp_path):
    with pytest.raises((ValueError, NotImplementedError), match="a CustomOp with no decompose"):
        write(ByKernel.apply, str(tmp_path / "model"), SPECS)


def test_an_input_that_the_gradient_kernel_leaves_out():
    op = type("Half", (Normalize,), {"cpu_grad_kernel": lambda dout, dx: dx.fill(7)})
    x, gain = map(leaf, inputs())
    assert paddle.grad(op.apply(x, gain), x)[0].sum().item() == 84
    with pytest.raises(NotImplementedError, match="takes no dgain; add it, or detach"):
        op.apply(x, gain).backward()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"intermediates": "scale"}, r"must be a tuple, such as \('scale',\)"),
        ({"cpu_grad_kernel": lambda dout, dy: 0}, "asks for dy; it may ask for x, gain, .*dx"),
        ({"cpu_grad_kernel": lambda dout, x: 0}, "must take dout, and dNAME"),
        ({"cuda_grad_kernel": lambda dout, dx: 0}, "needs a cpu_grad_kernel"),
        ({"cpu_grad_kernel": lambda dout, dx: 0, "grad_x": lambda dout: 0}, "both .* grad_x"),
        (
            {"cpu_grad_kernel": lambda dout, dx: 0, "cuda_grad_kernel": lambda dout, dgain: 0},
            r"\['x'\] on the CPU, and of \['gain'\] on a GPU",
        ),
        (
            {"infer": lambda x, *, dx: x, "cpu_grad_kernel": lambda dout, dx: 0},
            "dx could mean two things",
        ),
    ],
)
def test_a_wrong_definition_is_refused_at_once(members, message):
    with pytest.raises(TypeError, match=message):
        type("Wrong", (Normalize,), members)
