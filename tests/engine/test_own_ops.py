"""PyLayer and CustomOp: eagerly, in programs, in replays and under the checks."""

import runpy

import numpy as np
import pytest
from support.helpers import ROOT, assert_close, leaf, normal, python

import imperative as paddle
from imperative import static
from imperative.autograd import CustomOp, PyLayer

EXAMPLE = ROOT / "examples" / "custom_op.py"


class Polar(PyLayer):
    """Two results from NumPy, and a third that has no gradient."""

    @staticmethod
    def forward(ctx, radius, angle, scale=1.0):
        x, y = (
            paddle.to_tensor(scale * radius.numpy() * f(angle.numpy())) for f in (np.cos, np.sin)
        )
        ctx.save_for_backward(radius, x, y)
        sign = y.sign()
        ctx.mark_non_differentiable(sign)
        return x, y, sign

    @staticmethod
    def backward(ctx, dx, dy, _):
        radius, x, y = ctx.saved_tensor()
        return (dx * x + dy * y) / radius, dy * x - dx * y


def with_py_layer(a):
    x, y, sign = Polar.apply(a + 9, a * 2, scale=3.0)
    assert sign.stop_gradient
    return x * y + Polar.apply(a + 9, a)[1]


def plain_polar(a):
    return 9 * (a + 9) ** 2 * (2 * a).cos() * (2 * a).sin() + (a + 9) * a.sin()


@pytest.fixture(scope="module", params=["PyLayer", "CustomOp"])
def functions(request):
    """One that uses an op of the user's, and the same in ordinary ops."""
    if request.param == "PyLayer":
        return with_py_layer, plain_polar
    softplus = runpy.run_path(str(EXAMPLE))["Softplus"]
    return lambda x: softplus.apply(x.T, beta=2.0).T, lambda x: (1 + (2 * x).exp()).log() / 2


def derivatives(function, values):
    x = leaf(values)
    out = function(x)
    (slope,) = paddle.grad(out, x, create_graph=True)
    return out, slope, paddle.grad(slope, x)[0]


def test_eagerly_and_replayed_to_second_order(functions):
    own, plain = functions
    replayed = paddle.jit.to_static(own, [static.InputSpec([None, 3])], full_graph=True)
    for function, rows in (own, 2), (replayed, 3), (replayed, 5):
        for got, want in zip(
            *(derivatives(f, normal(rows, 3)) for f in (function, plain)), strict=True
        ):
            assert_close(got, want)


def test_in_a_program(functions):
    own, plain = functions
    main = static.Program()
    with static.program_guard(main):
        x = static.data("x", [-1, 3])
        x.stop_gradient = False
        out = own(x)
        static.append_backward(out)
    assert out.shape == [-1, 3]
    for rows in 1, 4:
        got = static.Executor().run(main, {"x": normal(rows, 3)}, [out, "x@GRAD"])
        for array, want in zip(got, derivatives(plain, normal(rows, 3)), strict=False):
            assert_close(array, want)


def test_under_both_checks(functions):
    report = paddle.check_trace(
        functions[0], [normal(3, 3)], check_inputs=[[normal(5, 3)]], numeric=True
    )
    assert "finite differences agree for 1 tensor" in report.summary


@pytest.mark.slow
def test_the_example_runs():
    assert "trace check passed" in python(EXAMPLE).stdout


def test_mistakes_in_a_py_layer():
    class Sloppy(PyLayer):
        @staticmethod
        def forward(ctx, x, returned):
            ctx.save_for_backward(x)
            ctx.returned = returned
            return x

        @staticmethod
        def backward(ctx, dout):
            return ctx.returned(*ctx.saved_tensor())

    for returned, message in (
        (lambda x: (x, x), "1 tensors.*got 2"),
        (lambda x: x[:1], r"Sloppy.*\[2\]"),
    ):
        with pytest.raises(ValueError, match=message):
            Sloppy.apply(leaf([1.0, 2.0]), returned).backward()
    hidden = leaf([1.0]) * 1
    out = Sloppy.apply(hidden, lambda x: x)
    hidden.zero_()
    assert out.item() == 1
    with pytest.raises(RuntimeError, match="changed in place"):
        out.backward()


def test_mistakes_in_a_custom_op():
    class Twice(CustomOp):
        @staticmethod
        def infer(x):
            if x.ndim != 1:
                raise ValueError(f"needs a vector, got {x}")
            return x

        @staticmethod
        def cpu_kernel(x, out):
            out[:] = 2 * x

    with pytest.raises(ValueError, match=r"float32\[2, 2\]"):
        Twice.apply(paddle.ones([2, 2]))
    with pytest.raises(NotImplementedError, match="Twice has no grad_x"):
        Twice.apply(leaf([1.0])).backward()
    with pytest.raises(TypeError, match="Empty must define infer and cpu_kernel"):
        type("Empty", (CustomOp,), {})
