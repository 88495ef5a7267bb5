"""The op table: the rows of every file in `ops/cases`, and ways to run them."""

import importlib

import numpy as np
import pytest

import imperative as paddle
from imperative.core import devices
from support.helpers import TESTS, rounding

FAMILIES = [
    importlib.import_module(f"ops.cases.{path.stem}")
    for path in sorted((TESTS / "ops" / "cases").glob("*.py"))
]
WHOLE_CASES = [row for family in FAMILIES for row in getattr(family, "CASES", [])]
CASES = [case for row in WHOLE_CASES for case in row.with_each_output_alone()]
INTEGER_CASES = [case for family in FAMILIES for case in getattr(family, "INTEGER_CASES", [])]
DRAWS = {name: row for family in FAMILIES for name, row in getattr(family, "DRAWS", {}).items()}


def rows(cases, usual=None):
    """Run a test for each case. Given `usual`, only `make exhaustive` runs it for the others."""
    ids = {case.id for case in (cases if usual is None else usual)}
    marks = {True: (), False: pytest.mark.exhaustive}
    params = [pytest.param(case, id=case.id, marks=marks[case.id in ids]) for case in cases]
    return pytest.mark.parametrize("case", params)


def one_for_each_op(cases):
    """The first of those whose ids agree up to a hyphen."""
    return {case.id.partition("-")[0]: case for case in reversed(cases)}.values()


def weights_for(value, seed):
    drawn = np.random.default_rng(seed).standard_normal(value.shape)
    return np.asarray(drawn, np.float32).astype(np.float64)


def output_weights(outputs):
    """Different ones for each output, so that swapping two gradients shows."""
    return [weights_for(out, [1, i] if i else 1) for i, out in enumerate(outputs)]


def gradients_of(case, tensors, create_graph=False, through=lambda out: out, weigh=lambda w: w):
    """Of a randomly weighted sum of the float outputs, for each input that wants one."""
    outputs = [through(out) for out in case.run(*tensors) if out.is_floating_point()]
    inputs = [x for x in tensors if not x.stop_gradient]
    seeds = [
        paddle.to_tensor(weigh(weights), out.dtype)
        for out, weights in zip(outputs, output_weights(outputs), strict=True)
    ]
    grads = paddle.grad(
        outputs, inputs, seeds, create_graph=create_graph, allow_unused=case.allow_unused
    )
    return [
        paddle.zeros_like(x) if grad is None else grad
        for x, grad in zip(inputs, grads, strict=True)
    ]


def gradients(case, arrays, dtype, create_graph=False):
    """The inputs that get gradients, and their gradients."""
    tensors = case.tensors(arrays, dtype)
    inputs = [x for x in tensors if not x.stop_gradient]
    if not create_graph:
        return inputs, gradients_of(case, tensors)
    # Weighting the output's square makes gradients depend on it, so the rules' own rules run too.
    return inputs, gradients_of(case, tensors, create_graph, through=lambda out: out * out)


def value_atols(case):
    """For each output in float32."""
    if not case.is_linear:
        return [case.atol] * case.outputs
    return [case.atol + rounding(out) for out in case.expected(list(map(abs, case.sample())))]


def gradient_atols(case):
    """For each gradient in float32."""
    atol = case.atol + case.grad_atol
    if not case.is_linear:
        return [atol for spec in case.inputs if isinstance(spec, tuple)]
    with devices.on("cpu"):
        tensors = case.tensors(list(map(abs, case.sample())), "float64")
        return [atol + rounding(grad) for grad in gradients_of(case, tensors, weigh=abs)]


def run_table(dtype, create_graph=False, only=""):
    for case in [case for case in CASES if case.id.startswith(only)]:
        if not case.differentiable:
            case.op(*case.tensors(case.sample(), dtype))
            continue
        inputs, grads = gradients(case, case.sample(), dtype, create_graph)
        if create_graph:
            paddle.grad(grads, inputs, allow_unused=True)
    for draw, _ in DRAWS.values():
        draw(100_000)
