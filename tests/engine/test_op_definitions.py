"""What subclassing `Op` or `CustomOp` gives."""

import json
import math
from typing import Any, Literal

import numpy as np
import onnxruntime
import pytest
from numba import cuda
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import kernels_cpu
from imperative import jit, static
from imperative.autograd import CustomOp
from imperative.core import op as definitions
from imperative.core.dispatch import apply, apply_all
from imperative.core.op import OPS, SAVED_OPS, Op, Spec
from imperative.core.schema import Axis, Pair, Rank2, check_schema, schema_of
from imperative.ops.unary import Tanh


@pytest.fixture(autouse=True)
def _own_registry():
    before = [(each, dict(each)) for each in (definitions.OPS, definitions.SAVED_OPS)]
    yield
    for registry, content in before:
        registry.clear()
        registry.update(content)


def test_a_name_is_taken_once():
    class Twice(Op):
        def infer(x: Spec):
            return x

    assert OPS["twice"] is SAVED_OPS["twice"] is Twice
    for attributes in {"name": "twice"}, {"name": "relu"}, {"saved_as": "conv2d_transpose"}:
        with pytest.raises(ValueError, match="Again has the name of"):
            type("Again", (Twice,), attributes)


@pytest.mark.parametrize("name", SAVED_OPS)
def test_all_that_a_file_can_say_of_an_op_is_checked(name):
    inputs, attributes = schema_of(SAVED_OPS[name])
    assert Any not in [*inputs, *attributes.values()]


@pytest.mark.parametrize(
    ("shape", "changes", "problem"),
    [
        ((2,), {}, "input 0 of checked cannot be float32"),
        ((2, 3), {"axis": 2}, "cannot have axis=2"),
        ((2, 3), {"axis": True}, "cannot have axis=True"),
        ((2, 3), {"size": (1, 0)}, r"cannot have size=\(1, 0\)"),
        ((2, 3), {"size": (1, 1, 1)}, "cannot have size"),
        ((2, 3), {"mode": "c"}, "cannot have mode=c"),
        ((2, 3), {"other": 1}, "needs the attributes"),
    ],
)
def test_annotations_are_the_schema(shape, changes, problem):
    class Checked(Op):
        def infer(x: Rank2, *, axis: Axis, size: Pair | None, mode: Literal["a", "b"]):
            return x

    good, float32 = {"axis": 1, "size": None, "mode": "a"}, np.dtype("float32")
    check_schema(Checked, [Spec((2, 3), float32)], good)
    with pytest.raises(ValueError, match=problem):
        check_schema(Checked, [Spec(shape, float32)], good | changes)


def test_an_op_can_gain_an_attribute(tmp_path, monkeypatch):
    x = normal(2, 3)
    jit.save(paddle.tanh, tmp_path / "old", [static.InputSpec([None, 3])])
    del OPS["tanh"], SAVED_OPS["tanh"]

    class Later(Tanh):
        name = "tanh"

        def infer(x: Spec, *, gain: float = 1.0):
            return x

    monkeypatch.setattr(kernels_cpu.kernels, "tanh", lambda x, *, gain: np.tanh(x) * gain)
    jit.save(lambda x: apply(Later, x, gain=3.0), tmp_path / "new", [static.InputSpec([None, 3])])
    assert_close(jit.load(tmp_path / "old")(x), np.tanh(x))
    assert_close(jit.load(tmp_path / "new")(x), 3 * np.tanh(x))


def test_an_op_with_no_kernel_says_what_it_needs(device):
    class Bare(Op):
        def infer(x: Spec):
            return x

    with pytest.raises(NotImplementedError, match=r"no kernel on .*@implements\('bare'\)"):
        apply(Bare, paddle.ones([2]))


def test_a_decomposition_must_keep_to_the_shape_rule_and_never_aliases():
    class Same(Op):
        def infer(x: Spec, *, rows: int):
            return x

        def decompose(x, *, rows):
            return x[:rows]

    x = paddle.ones([2, 3])
    apply(Same, x, rows=2).zero_()
    assert x.sum().item() == 6
    with pytest.raises(TypeError, match=r"Same.decompose gives \[float32\[1, 3\]\]"):
        apply(Same, x, rows=1)


def pair_op(**members):
    def infer(x: Spec):
        return x, x

    def decompose(x):
        return x * 2, x * x

    return type("Pair", (Op,), {"outputs": ("a", "b"), **locals()} | members)


def test_a_gradient_that_no_rule_takes_is_an_error():
    op, x = pair_op(grad_x=lambda da: da * 2), leaf([3.0])
    a, b = apply_all(op, (x,), {})
    assert paddle.grad(a, x, retain_graph=True)[0].item() == 2
    with pytest.raises(NotImplementedError, match="output 'b' of pair, but no rule takes db"):
        (a + b).backward()


@pytest.mark.parametrize("rules", [{"grad_x": lambda da: da * 2}, {}])
def test_an_auxiliary_output_is_a_constant(rules):
    op = pair_op(**rules, auxiliary=("b",))
    assert [out.stop_gradient for out in apply_all(op, (leaf([3.0]),), {})] == [False, True]


def test_each_output_has_its_own_place_in_the_graph():
    op, x = pair_op(grad_x=lambda da, db, a: da * 2 + db * a), leaf([3.0])
    a, b = apply_all(op, (x,), {})
    a.register_hook(lambda grad: grad * 10)
    assert paddle.grad(a + b, x, retain_graph=True)[0].item() == 26
    assert paddle.grad(a + b, x, retain_graph=True, no_grad_vars=[a])[0].item() == 6
    (slope,) = paddle.grad(b, x, create_graph=True)
    assert paddle.grad(slope, a)[0].item() == 10  # through the output that the rule saved


def test_a_rule_that_asks_for_nothing_known_is_told_what_there_is():
    with pytest.raises(TypeError, match=r"asks for \['dc'\]; it may ask for .*da, db, x"):
        apply(pair_op(grad_x=lambda da, dc: da), leaf([1.0]))


class Polar(CustomOp):
    outputs = "x", "y"

    @staticmethod
    def infer(radius, angle, *, turns=1.0):
        return radius, radius

    @staticmethod
    def cpu_kernel(radius, angle, x, y, turns):
        x[...], y[...] = radius * np.cos(angle * turns), radius * np.sin(angle * turns)

    @staticmethod
    @cuda.jit
    def cuda_kernel(radius, angle, x, y, turns):
        i = cuda.grid(1)
        if i < x.size:
            x[i], y[i] = (
                radius[i] * math.cos(angle[i] * turns),
                radius[i] * math.sin(angle[i] * turns),
            )

    @staticmethod
    def decompose(radius, angle, *, turns):
        return radius * (angle * turns).cos(), radius * (angle * turns).sin()


class PolarWithRules(Polar):
    @staticmethod
    def grad_radius(dx, dy, angle, turns):
        return dx * (angle * turns).cos() + dy * (angle * turns).sin()

    @staticmethod
    def grad_angle(dx, dy, x, y, turns):
        return (dy * x - dx * y) * turns


@pytest.mark.parametrize("op", [Polar, PolarWithRules])
def test_a_custom_op_with_two_outputs(op, device):
    radius, angle = normal(5), normal(5, seed=1)
    x, y = op.apply(paddle.to_tensor(radius), paddle.to_tensor(angle))
    assert_close(x, radius * np.cos(angle))
    assert_close(y, radius * np.sin(angle))
    for function in op.apply, lambda *inputs: op.apply(*inputs, turns=2.0)[1]:
        assert (
            "differences agree"
            in paddle.check_trace(function, [radius, angle], numeric=True).summary
        )


@pytest.mark.parametrize("op", [Polar, PolarWithRules])
def test_a_custom_op_is_saved_and_exported_as_its_decomposition(op, tmp_path):
    def model(radius, angle):
        x, y = op.apply(radius, angle, turns=2.0)
        return x - y, y

    radius, angle = normal(5), normal(5, seed=1)
    y = radius * np.sin(2 * angle)
    specs = [static.InputSpec([None], name=name) for name in ("radius", "angle")]
    jit.save(model, tmp_path / "model", specs)
    paddle.onnx.export(model, str(tmp_path / "model"), specs)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feed = {"radius": radius, "angle": angle}
    for results in jit.load(tmp_path / "model")(**feed), session.run(None, feed):
        assert_close(np.array(results), [radius * np.cos(2 * angle) - y, y])
    graph = json.loads((tmp_path / "model.json").read_text())["graphs"]["eval"]
    assert {step["op"] for step in graph["ops"]} == {"full", "multiply", "cos", "sin", "subtract"}


def test_a_decomposition_can_compute_with_an_open_size(tmp_path):
    class Shrink(CustomOp):
        def infer(x, *, less=1):
            return x

        def cpu_kernel(x, out, less=1):
            out[...] = x / (len(x) - less)

        def decompose(x, *, less):
            return x / (x.shape[0] - less)

    with static.program_guard(static.Program(), static.Program()):
        out = Shrink.apply(x := static.data("x", [-1]))
        static.save_inference_model(tmp_path / "model", [x], [out])
    assert_close(jit.load(tmp_path / "model")(normal(5)), normal(5) / 4)
