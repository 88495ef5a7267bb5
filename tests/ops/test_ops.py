"""Every row of the op table: values, two orders of gradients, and float32 against float64."""

import numpy as np
import pytest
from numba.core import config
from support.case import Case
from support.helpers import assert_close
from support.op_table import (
    CASES,
    gradient_atols,
    gradients,
    gradients_of,
    one_for_each_op,
    output_weights,
    rows,
    run_table,
    value_atols,
    weights_for,
)
from support.planning import plan_every_call

import imperative as paddle
from imperative.autograd import PyLayer
from imperative.core import devices
from kernels_cpu import convolution, microkernel
from kernels_cpu.convolution.direct_plan import Sweep
from kernels_cpu.formula import SMALL
from kernels_cpu.gemm_kernels import Gemm
from kernels_cpu.gemm_packing import WIDTH
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import BUILT_IN, Kernel
from kernels_cpu.runtime.simd import HAS_SHUFFLE, LANES

DIFFERENTIABLE = [case for case in CASES if case.differentiable]
every_case, every_differentiable_case = rows(CASES), rows(DIFFERENTIABLE)
# The emulator takes minutes to compile every kernel.
exhaustive_if_emulated = pytest.mark.exhaustive_if_emulated
FLOAT64_FINER = 1e-7  # by how much an `atol` for float32 shrinks


@pytest.fixture(autouse=True)
def _two_threads(monkeypatch):
    """So that the table selects the same algorithms on any machine."""
    monkeypatch.setattr(threads, "COUNT", 2)
    convolution.forget_choices()


def check_slopes(function, case, arrays, grads, step=1e-7):
    """Compare each gradient with central differences of `function` in two random directions."""
    positions = [i for i, spec in enumerate(case.inputs) if isinstance(spec, tuple)]
    for i, grad in zip(positions, grads, strict=True):
        grad = np.zeros(arrays[i].shape) if grad is None else grad.numpy()
        assert grad.shape == arrays[i].shape
        for seed in 2, 3:
            direction = weights_for(grad, seed)
            high, low = (
                function([*arrays[:i], arrays[i] + size * direction, *arrays[i + 1 :]])
                for size in (step, -step)
            )
            slope = sum(np.sum(a - b) for a, b in zip(high, low, strict=True)) / (2 * step)
            allowed = 1e-5 * max(np.linalg.norm(grad), 1)
            assert np.sum(grad * direction) == pytest.approx(slope, rel=0, abs=allowed), (
                f"input {i}"
            )


def check_gradients(case):
    def terms(arrays):
        outputs = [out for out in case.expected(arrays) if out.dtype.kind == "f"]
        return list(map(np.multiply, outputs, output_weights(outputs)))

    arrays = case.sample()
    check_slopes(terms, case, arrays, gradients(case, arrays, "float64")[1])


@exhaustive_if_emulated
@every_case
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values(case, dtype, device):
    arrays, scale = case.sample(), 1 if dtype == "float32" else FLOAT64_FINER
    tensors = case.tensors(arrays, dtype)
    for got, want, atol in zip(
        case.run(*tensors), case.expected(arrays), value_atols(case), strict=True
    ):
        assert got.dtype == (dtype if want.dtype == np.float64 else want.dtype)
        assert str(got.place) == f"Place({device})"
        assert_close(got, want, 1e-5 * scale, atol * scale)
    for tensor, array in zip(tensors, arrays, strict=True):
        np.testing.assert_array_equal(tensor, array.astype(tensor.dtype), "an input was changed")


@exhaustive_if_emulated
@every_differentiable_case
def test_gradients_match_finite_differences(case, device):
    check_gradients(case)


@pytest.mark.parametrize("fault", ["swaps", "drops"])
def test_a_wrong_gradient_of_a_second_output_is_noticed(fault):
    class Twice(PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x * 2, x * 3

        @staticmethod
        def backward(ctx, first, second):
            return second * 2 + first * 3 if fault == "swaps" else first * 2

    case = Case(fault, Twice.apply, lambda x: (x * 2, x * 3), [(3, 4)], outputs=2)
    both, _, second_alone = case.with_each_output_alone()
    for row in both, second_alone:
        with pytest.raises(AssertionError, match="input 0"):
            check_gradients(row)


def second_derivatives(case):
    inputs, grads = gradients(case, case.sample(), "float64", create_graph=True)
    seeds = [paddle.to_tensor(weights_for(grad, 4)) for grad in grads]
    return paddle.grad(grads, inputs, seeds, allow_unused=True)


@rows(DIFFERENTIABLE, usual=one_for_each_op(DIFFERENTIABLE))
def test_second_derivatives_match_finite_differences(case):
    def terms(arrays):
        grads = gradients(case, arrays, "float64", create_graph=True)[1]
        return [grad.numpy() * weights_for(grad, 4) for grad in grads]

    check_slopes(terms, case, case.sample(), second_derivatives(case))


@exhaustive_if_emulated
@every_differentiable_case
def test_second_derivatives_match_the_cpus(case, gpu):
    with devices.on("cpu"):
        wanted = second_derivatives(case)
    for got, want in zip(second_derivatives(case), wanted, strict=True):
        assert (got is None) == (want is None)
        if want is not None:
            assert_close(got, want, 1e-8)


@exhaustive_if_emulated
@every_differentiable_case
def test_gradients_are_the_same_when_their_graph_is_recorded(case, device):
    tensors = case.tensors(case.sample(), "float64")
    recorded, plain = (gradients_of(case, tensors, create_graph) for create_graph in (True, False))
    for got, want in zip(recorded, plain, strict=True):
        assert_close(got, want, 1e-11)


@pytest.mark.exhaustive
@every_differentiable_case
def test_a_gradient_is_the_same_when_no_other_is_wanted(case):
    tensors = case.tensors(case.sample(), "float32")
    inputs = [x for x in tensors if not x.stop_gradient]
    for wanted, want in zip(inputs, gradients_of(case, tensors), strict=True):
        alone = [x if x is wanted else x.detach() for x in tensors]
        assert_close(gradients_of(case, alone)[0], want)


@exhaustive_if_emulated
@every_differentiable_case
def test_float32_gradients_match_float64_on_the_cpu(case, device):
    arrays = case.sample()
    single = gradients(case, arrays, "float32")[1]
    with devices.on("cpu"):
        double = gradients(case, arrays, "float64")[1]
    for got, want, atol in zip(single, double, gradient_atols(case), strict=True):
        assert got.dtype == paddle.float32
        assert_close(got, want, 2e-5, atol)


@exhaustive_if_emulated
@rows(CASES, usual=one_for_each_op(CASES))
def test_the_trace_agrees_with_eager_code(case, device):
    tensors = case.tensors(case.sample(), "float32")
    fresh = device == "cpu"  # they find what Python has baked in, which is the same on any device
    # The tests above have every row's differences. Here they show that gradcheck agrees.
    numeric = case.differentiable and device == "cpu" and sum(x.size for x in tensors) < SMALL
    report = paddle.check_trace(case.op, tensors, fresh_inputs=fresh, numeric=numeric)
    assert "passed" in report.summary


def algorithm(kernel, parts, args):
    """The paths through the kernels that a launch takes."""
    yield kernel.name, "serial" if parts == 1 else "threads"
    for plan in (arg for arg in args if isinstance(arg, Sweep | Gemm)):
        if kernel.name == "matmul":
            yield "matmul", f"width {(plan.columns - 1) % WIDTH // LANES * LANES + LANES}"
            yield "matmul", "wide" if plan.columns > plan.block_columns else "narrow"
            yield "matmul", "six rows" if plan.a_depth_stride == 1 else "bands"
            yield "matmul", "deep" if plan.depth > microkernel.DEPTH else "shallow"
            yield "matmul", "blocks" if plan.rows > plan.block_rows else "one block"
            yield "matmul", "packs rows" if plan.b_column_stride == 1 else "packs columns"
        elif kernel.name in ("convolve", "correlate"):
            yield kernel.name, f"width {plan.panel_width}"
            yield kernel.name, "frame" if plan.copies else "in place"
            yield kernel.name, "groups" if plan.groups > 1 else "one group"
            yield kernel.name, "bands" if plan.lines > parts * plan.band_lines else "one band"
            if parts > 1:
                yield kernel.name, "shares panels" if plan.panel_parts > 1 else "shares lines"
    if kernel.name == "convolve":
        yield "convolve", "deep" if len(args[4]) > microkernel.DEPTH else "shallow"


def test_float32_rows_reach_every_tuned_algorithm(monkeypatch):
    reached, launch = set(), Kernel.__call__

    def spy(kernel, parts, *args):
        if args[0].dtype != np.float64 or kernel.name in ("trigamma", "add_up"):  # float64 only
            reached.update(algorithm(kernel, parts, args))
        launch(kernel, parts, *args)

    monkeypatch.setattr(Kernel, "__call__", spy)
    run_table("float32")
    plan_every_call(monkeypatch)
    # With the draws, these reach the kernels that serve only plans.
    run_table("float32", only=("embedding", "linear", "layer_norm"))
    names = [kernel.name for kernel in BUILT_IN if HAS_SHUFFLE or kernel.name != "shuffle_blocks"]
    widths = [f"width {n * LANES}" for n in range(1, microkernel.WIDEST + 1)]
    products = *widths, "deep", "shallow", "blocks", "one block", "packs rows", "packs columns"
    products = *products, "wide", "narrow", "six rows", "bands"
    sweeps = *widths, "frame", "in place", "groups", "one group", "bands", "one band"
    short = {"finish_moments", "finish_grad_sums", "move_average", "sum_picked"}
    short |= {"add_shares", "add_rows", "find_outside", "count_draw"}
    short |= {"fold", "add_totals", "count_zero_rows"}
    short |= {"check_targets", "find_nan", "add_up"}
    short |= {"suppress", "decay"}  # in NMS, each box waits for those before it
    if config.BOUNDSCHECK:  # which turns plans off
        names = set(names) - {"add_rows", "count_zero_rows", "find_outside", "count_draw"}
    expected = {(name, "serial" if name in short else "threads") for name in names}
    expected |= {("convolve", "deep")}
    expected |= {("matmul", path) for path in (*products, "serial")}
    for name in "convolve", "correlate":
        expected |= {(name, path) for path in (*sweeps, "serial", "shares panels", "shares lines")}
    assert expected - reached == set()
