"""Fluid's rules follow its variables, and reach nothing else in a program."""

import contextlib
import functools
import inspect
import itertools
import operator
from pathlib import Path

import numpy as np
import pytest
from support.helpers import ROOT, normal
from support.op_table import CASES

import imperative as paddle
import imperative.nn.functional as F
from imperative import fluid, nn, static
from imperative.fluid import layers
from imperative.fluid.dialect import FluidDialect

pytestmark = pytest.mark.usefixtures("fresh_programs")

A, B = normal(3, 3), normal(3)


def run(build, **feed):
    with static.program_guard(main := static.Program(), startup := static.Program()):
        out = build()
    executor = static.Executor()
    executor.run(startup)
    return executor.run(main, feed, [out])[0]


def test_a_fluid_function_changes_nothing_elsewhere():
    def build():
        a, b = static.data("a", [-1, 3]), static.data("b", [-1])
        one = layers.fill_constant([1], "float32", 1)
        layers.data("unused", [3])
        assert b[0].shape == []
        return a * one + b * one

    np.testing.assert_array_equal(run(build, a=A, b=B), A + B)


def test_a_fluid_function_does_not_keep_a_modern_layer_static():
    with static.program_guard(static.Program(), startup := static.Program()):
        layer = nn.Linear(3, 2)
        layers.fill_constant([1], "float32", 1)
    static.Executor().run(startup)
    assert layer(paddle.to_tensor(A)).numpy().shape == (3, 2)


class Adds(fluid.dygraph.Layer):
    def forward(self, a, b):
        return a + b


@pytest.mark.parametrize(
    "add",
    [
        lambda a, b: a + b,
        lambda a, b: b + a,
        lambda a, b: functools.reduce(operator.add, [a, b]),
        lambda a, b: a + paddle.clone(b),
        lambda a, b: Adds()(a, b),
    ],
)
def test_an_operator_lines_up_a_fluid_inputs_batch(add):
    def build():
        return add(fluid.data("a", [-1, 3]), fluid.data("b", [-1]))

    np.testing.assert_array_equal(run(build, a=A, b=B), A + B[:, None])


@pytest.mark.parametrize("add", [paddle.add, layers.elementwise_add])
def test_a_function_lines_up_the_last_axes(add):
    def build():
        return add(fluid.data("a", [-1, 3]), fluid.data("b", [-1]))

    np.testing.assert_array_equal(run(build, a=A, b=B), A + B)


def test_one_element_of_a_fluid_variable_has_an_axis():
    assert (layers.fill_constant([3], "float32", 1) * 2)[0].shape == [1]


def _calls():
    """Each row of the op table, and each function with every mix of ranks for its tensors."""
    for case in CASES:
        tensors = case.tensors(case.sample(), "float32")
        yield case.op, [([-1, *x.shape[1:]][: x.ndim], x.dtype) for x in tensors], None
    functions = [getattr(module, name) for module in (paddle, F) for name in module.__all__]
    for function in filter(inspect.isfunction, functions):
        parameters = inspect.signature(function).parameters.items()
        names = [name for name, each in parameters if "Tensor" in str(each.annotation)][:4]
        for ranks in itertools.product([1, 2], repeat=len(names)) if len(names) > 1 else ():
            yield function, [([-1] * rank, "float32") for rank in ranks], names
    yield (lambda x: paddle.eye(x.shape[0])), [([-1], "float32")], None
    yield paddle.metric.accuracy, [([-1, -1], "float32"), ([-1, 1], "int64")], None


def test_no_operator_within_the_framework_is_taken_for_a_scripts(monkeypatch):
    callers, on_binary = set(), FluidDialect.on_binary

    def spy(dialect, x, y):
        lined_up = on_binary(dialect, x, y)
        if lined_up[0] is not x or lined_up[1] is not y:
            frame = inspect.stack(0)[2]
            callers.add((Path(frame.filename).relative_to(ROOT).parts[0], frame.function))
        return lined_up

    monkeypatch.setattr(FluidDialect, "on_binary", spy)
    for function, specs, names in _calls():
        with static.program_guard(static.Program(), static.Program()):
            inputs = [fluid.data(f"x{i}", *spec) for i, spec in enumerate(specs)]
            with contextlib.suppress(ValueError, RuntimeError, TypeError, IndexError):
                function(**dict(zip(names, inputs, strict=True))) if names else function(*inputs)
    assert ("tests", "<lambda>") in callers  # the rows that are a bare `a + b`
    mistaken = [name for folder, name in callers if folder != "tests"]
    assert not mistaken, f"{mistaken} need @broadcasts_plainly"


def test_a_fluid_functions_result_lines_up_whatever_its_input_was():
    def build():
        a = static.data("a", [-1, 3])
        return a * layers.reduce_sum(a, 1)

    np.testing.assert_allclose(run(build, a=A), A * A.sum(1, keepdims=True), 1e-6)
