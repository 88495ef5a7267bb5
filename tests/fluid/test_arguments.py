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
