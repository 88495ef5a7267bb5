"""An executor runs a program as it is now, however it has been edited."""

import numpy as np
import pytest

import imperative as paddle
from imperative import static

FEED = {"x": np.array([[1, 2]], "float32"), "y": np.array([[10, 20]], "float32")}


@pytest.fixture
def ran():
    """`(x * 2 - y).cumsum(1)`, after a first run: its ops, and a function that runs it again."""
    with static.program_guard(main := static.Program(), static.Program()):
        x, y = static.data("x", [-1, 2]), static.data("y", [-1, 2])
        out = (x * 2 - y).cumsum(1)
    executor = static.Executor()

    def run(program=main):
        return executor.run(program, FEED, [out])[0].tolist()

    assert run() == [[-8, -24]]
    return main, run


def _set_attribute(ops):
    ops[0].attributes["value"] = 3


def _replace_attributes(ops):
    ops[0].attributes = ops[0].attributes | {"value": 3}


def _swap_inputs(ops):
    ops[2].inputs = ops[2].inputs[::-1]


def _remove_op(ops):
    ops[1].outputs = ops.pop(2).outputs


@pytest.mark.parametrize(
    ("edit", "result"),
    [
        (_set_attribute, [-7, -21]),
        (_replace_attributes, [-7, -21]),
        (_swap_inputs, [8, 24]),
        (_remove_op, [2, 6]),
    ],
)
def test_an_edit_after_the_first_run(ran, edit, result):
    main, run = ran
    compiled, version = static.CompiledProgram(main), main.version
    run(compiled)
    assert main.version == version
    edit(main.ops)
    assert run() == run(compiled) == [result]
    assert main.version > version


def test_an_edit_cannot_get_a_bad_attribute_to_a_kernel(ran):
    main, run = ran
    main.ops[-1].attributes["axis"] = 5
    with pytest.raises(ValueError, match="cumsum cannot have axis=5"):
        run()


def test_a_clone_and_a_pass_edit_their_own_ops(ran):
    main, run = ran

    def double(program, keep):
        program.ops[0].attributes["value"] *= 2

    double(main.clone(), ())
    strategy = static.BuildStrategy(passes=[static.Pass("double", double, is_exact=False)])
    for _ in range(2):
        assert run(static.CompiledProgram(main, strategy)) == [[-6, -18]]
    assert run() == [[-8, -24]]


def test_reading_variables_is_no_edit(ran):
    main, _ = ran
    version = main.version
    assert all(paddle.is_tensor(x) for x in main.list_vars())
    assert main.version == version
