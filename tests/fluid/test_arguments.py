"""Fluid's layers honour their arguments, and its feeds lose nothing."""

import numpy as np
import pytest

import imperative as paddle
from imperative import fluid
from imperative.fluid import dygraph


@pytest.mark.parametrize(
    "make",
    [
        lambda: dygraph.Linear(3, 2, None, None, None, "float64"),
        lambda: dygraph.Embedding([3, 2], False, False, None, None, "float64"),
        lambda: dygraph.Conv2D("early", 2, 3, 1, 0, 1, 1, None, None, True, None, "float64"),
    ],
)
def test_a_dtype_by_position(make):
    with dygraph.guard():
        assert {p.dtype for p in make().parameters()} == {paddle.float64}


@pytest.mark.usefixtures("fresh_programs")
@pytest.mark.parametrize("has_feeder", [False, True])
def test_a_feed_of_integers_is_narrowed_only_if_it_fits(has_feeder):
    ids = fluid.layers.data("ids", [1], dtype="int32")
    copy, feeder = fluid.layers.assign(ids), fluid.DataFeeder([ids], fluid.CPUPlace())

    def run(value):
        row = np.array([value], "int64")
        feed = feeder.feed([(row,)]) if has_feeder else {"ids": row[None]}
        return fluid.Executor().run(feed=feed, fetch_list=[copy])[0].item()

    assert run(2**31 - 1) == 2**31 - 1
    with pytest.raises(ValueError, match=f"ids is int32.*{2**32 + 5}"):
        run(2**32 + 5)


def test_a_layers_softmax_takes_huge_logits_in_a_program():
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup):
        weight = fluid.ParamAttr(initializer=fluid.initializer.NumpyArrayInitializer(np.eye(2)))
        chances = fluid.layers.fc(fluid.layers.data("x", [2]), 2, param_attr=weight, act="softmax")
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(startup)
    (got,) = executor.run(main, {"x": np.float32([[2**40, 0]])}, [chances])
    np.testing.assert_allclose(got, [[1, np.exp(-64)]], rtol=1e-5)


def test_a_probability_of_zero_gets_a_gradient_of_zero():
    chances = paddle.to_tensor([[0.0, 1.0], [0.5, 0.5]], stop_gradient=False)
    fluid.layers.cross_entropy(chances, paddle.to_tensor([[0], [0]])).sum().backward()
    assert chances.grad.tolist() == [[0, 0], [-2, 0]]
