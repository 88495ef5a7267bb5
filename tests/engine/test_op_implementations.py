"""The checks compare a CustomOp's kernels and decomposition, and find what is wrong in float64."""

import functools

import numpy as np
import pytest
from support.cuda import needs_cuda

import imperative as paddle
from imperative.autograd import CustomOp, PyLayer, Spec
from imperative.core import devices
from imperative.verify import implementations

CHECKS = [paddle.check_trace, functools.partial(paddle.check_trace, quick=True), paddle.gradcheck]


def variant(base, **members):
    return type(base.__name__, (base,), {name: staticmethod(x) for name, x in members.items()})


def filling(function):
    """A kernel from a function of one array."""
    return lambda x, out: np.copyto(out, function(x), casting="unsafe")


def matrix(*shape):
    return [paddle.randn(shape or (3, 4))]


class Squares(CustomOp):
    """It has only a decomposition for its gradient, so training never calls its kernel."""

    infer = staticmethod(lambda x: Spec(x.shape[:1], x.dtype))
    cpu_kernel = staticmethod(filling(lambda x: (x * x).sum(1)))
    decompose = staticmethod(lambda x: (x * x).sum(1))


class WithGradKernel(Squares):
    @staticmethod
    def cpu_grad_kernel(dout, x, dx):
        dx[:] = 2 * x * dout[:, None]


@pytest.mark.parametrize("check", CHECKS)
def test_a_kernel_is_compared_with_its_decomposition(check):
    assert not check(WithGradKernel.apply, matrix()).notes
    op = variant(Squares, cpu_kernel=filling(lambda x: (x * x).sum(1) * 1.0002))
    with pytest.raises(
        paddle.TraceMismatch, match="decompose differs from its cpu_kernel"
    ) as found:
        check(lambda x: op.apply(x + 1), matrix())
    assert "op.apply(x + 1)" in str(found.value)
    assert "ranges=" not in str(found.value)


@pytest.mark.parametrize("check", CHECKS)
def test_a_gradient_kernel_is_compared_with_the_decompositions_gradient(check):
    op = variant(Squares, cpu_grad_kernel=lambda dout, x, dx: np.copyto(dx, x * dout[:, None]))
    with pytest.raises(paddle.TraceMismatch, match=r"(?s)differs from its cpu_grad_kernel.*dx\["):
        check(op.apply, matrix())


@pytest.mark.parametrize(
    ("kernel", "on"),
    [
        (lambda x: (x * x).clip(0, 1000).sum(1), "large positive.*ranges="),
        (lambda x: np.where(x == 1, 0, x * x).sum(1), "given"),  # only at one value
        (lambda x: (x * x).sum(1) * (2 if x.itemsize == 4 else 1), "given"),  # only in float32
        (lambda x: np.full(len(x), np.nan), "given"),
    ],
)
def test_differences_that_need_particular_inputs(kernel, on):
    with pytest.raises(paddle.TraceMismatch, match=f"(?s)differs from its cpu_kernel.*{on}"):
        paddle.check_trace(
            variant(Squares, cpu_kernel=filling(kernel)).apply, [paddle.to_tensor([[1.0, 2.5]])]
        )


@pytest.mark.parametrize("accumulator", [None, np.float32])
@pytest.mark.parametrize("seed", range(3))
def test_a_long_sum_that_cancels_may_round_otherwise(accumulator, seed):
    op = variant(
        Squares,
        cpu_kernel=filling(lambda x: np.cumsum(x, 1, accumulator)[:, -1]),
        decompose=lambda x: x.sum(1),
    )
    half = np.random.default_rng(seed).uniform(1, 2, (1, 2000)).astype("float32")
    x = paddle.to_tensor(np.hstack([half, -half[:, ::-1] * 1.0001]))
    with paddle.no_grad():
        assert abs(op.apply(x) / x.sum(1) - 1).item() > 2e-4
    paddle.check_trace(op.apply, [x])


def test_a_naive_formula_may_overflow_or_underflow_on_made_up_inputs():
    op = variant(
        Squares,
        infer=lambda x: x,
        cpu_kernel=filling(lambda x: np.logaddexp(0, x)),
        decompose=lambda x: (1 + x.exp()).log(),
    )
    paddle.check_trace(op.apply, [paddle.to_tensor([-0.15, 0.12, 2.0])])
    paddle.check_trace(op.apply, [paddle.to_tensor([-15.0, -13.0])])


def test_either_slope_is_right_at_a_kink():
    op = variant(
        Squares,
        infer=lambda x: x,
        cpu_kernel=filling(lambda x: x.clip(0)),
        cpu_grad_kernel=lambda dout, x, dx: np.copyto(dx, dout * (x >= 0)),
        decompose=lambda x: paddle.nn.functional.relu(x),
    )
    paddle.check_trace(op.apply, [paddle.to_tensor([0.0, -1.0, 2.0])])


def test_a_kernel_that_fails_where_its_decomposition_works():
    op = variant(Squares, cpu_kernel=filling(lambda x: x.sum(2)))
    with pytest.raises(paddle.TraceMismatch, match=r"(?s)cpu_kernel fails.*AxisError"):
        paddle.check_trace(op.apply, matrix())


def test_a_quick_check_compares_a_few_rows_once():
    shapes = []
    op = variant(Squares, cpu_kernel=filling(lambda x: shapes.append(x.shape) or (x * x).sum(1)))
    paddle.check_trace(op.apply, matrix(1024, 8), quick=True)
    assert set(shapes) <= {(512, 8), (1024, 8)}
    assert shapes.count((512, 8)) == 2  # to see that it takes them, and to compare


def test_a_weight_that_is_as_long_as_the_batch_is_not_cut():
    class Scale(CustomOp):
        infer = staticmethod(lambda x, weight: x)
        cpu_kernel = staticmethod(lambda x, weight, out: np.add(x, weight, out=out))
        decompose = staticmethod(lambda x, weight: x * weight)

    with pytest.raises(paddle.TraceMismatch, match=r"cut to \[25, 100\], \[100\]"):
        paddle.check_trace(Scale.apply, [*matrix(100, 100), *matrix(100)], quick=True)


@functools.cache
def on_gpu(forward=1.0, backward=2.0):
    from numba import cuda

    def kernel(x, out):
        i = cuda.grid(1)
        if i < len(x):
            for j in range(x.shape[1]):
                out[i] += forward * x[i, j] * x[i, j]

    def grad_kernel(dout, x, dx):
        i = cuda.grid(1)
        if i < len(x):
            for j in range(x.shape[1]):
                dx[i, j] = backward * x[i, j] * dout[i]

    return variant(
        WithGradKernel, cuda_kernel=cuda.jit(kernel), cuda_grad_kernel=cuda.jit(grad_kernel)
    )


@needs_cuda
@pytest.mark.emulated
@pytest.mark.exhaustive
class TestOnTheEmulator:
    def test_sound_kernels_pass(self):
        assert not paddle.check_trace(on_gpu().apply, matrix()).notes

    @pytest.mark.parametrize(
        ("factors", "message"),
        [
            ((1.01, 2.0), "cuda_kernel differs from its cpu_kernel.*decompose agrees with cpu"),
            ((1.0, 1.0), "cuda_grad_kernel differs from its cpu_grad_kernel"),
        ],
    )
    def test_wrong_kernels_are_named(self, factors, message):
        with pytest.raises(paddle.TraceMismatch, match=f"(?s){message}.*") as found:
            paddle.check_trace(on_gpu(*factors).apply, matrix(1 << 15, 4))
        assert "cut to [16384, 4]" in str(found.value)

    @pytest.mark.parametrize(
        ("limits", "note"), [((4, 100, 0), "ran out of time"), ((1, 2, 5), "so large an input")]
    )
    def test_its_work_is_bounded(self, limits, note, monkeypatch):
        monkeypatch.setattr(implementations, "FULL", implementations.Limits(*limits))
        (found,) = paddle.check_trace(on_gpu().apply, matrix()).notes
        assert note in found


def test_without_numba_cuda_there_is_a_note(monkeypatch):
    monkeypatch.setattr(devices, "missing_extra", lambda: "numba-cuda is not installed")
    report = paddle.check_trace(variant(Squares, cuda_kernel=print).apply, matrix())
    assert report.notes == ["Squares: CUDA kernels were not run, since numba-cuda is not installed"]


# Finite differences


def only_float32(x):
    if x.dtype != np.float32:
        raise TypeError("no matching definition")
    return (x * x).sum(1)


def reinterpreted(x):
    with np.errstate(all="ignore"):
        return (x.ravel().view(np.float32)[: x.size].reshape(x.shape) ** 2).sum(1)


def as_custom_op(function, slope):
    class Sum(CustomOp):
        infer = Squares.infer
        cpu_kernel = staticmethod(filling(function))
        grad_x = staticmethod(lambda dout, x: slope * x * dout.unsqueeze(1))

    return Sum


def as_py_layer(function, slope):
    class Sum(PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return paddle.to_tensor(function(x.numpy()), x.dtype)

        @staticmethod
        def backward(ctx, dout):
            return slope * ctx.saved_tensor()[0] * dout.unsqueeze(1)

    return Sum


@pytest.mark.parametrize("make", [as_custom_op, as_py_layer])
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: (x * x).sum(1, np.float32), "rounds to a narrower type"),
        (lambda x: (x * x.astype(np.float32)).sum(1), "rounds to a narrower type"),
        (lambda x: (x * x).sum(1) * x.itemsize / 4, "something else in float64"),
        (reinterpreted, "something else in float64"),
        (only_float32, "does not take float64"),
    ],
)
def test_a_forward_pass_that_is_wrong_in_float64_is_blamed(make, function, cause):
    op = make(function, 2)
    with pytest.raises(paddle.TraceMismatch, match=r"(?i)the forward \w+ of op 1 \(sum\)") as found:
        paddle.gradcheck(lambda x: op.apply(x.tanh()).exp(), matrix())
    assert cause in str(found.value)
    assert "gradient rule" not in str(found.value)


@pytest.mark.parametrize("make", [as_custom_op, as_py_layer])
def test_a_wrong_rule_is_still_blamed(make):
    def function(x):
        return (x * x).sum(1) * np.float32(1)

    paddle.gradcheck(make(function, 2).apply, matrix())
    with pytest.raises(paddle.TraceMismatch, match="the gradient rule of op"):
        paddle.gradcheck(make(function, 2.1).apply, matrix())
