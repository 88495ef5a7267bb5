"""What `jit.save` does about code that reads or changes Python state."""

import argparse
import inspect
import types
import warnings

import numpy as np
import pytest
from support.stateful import (
    counter,
    flag,
    iterator,
    own_generator,
    pythons_draws,
    with_a_dict,
)

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.static import InputSpec


class Streaming(nn.Layer):
    def __init__(self, state):
        super().__init__()
        self.state = state

    def forward(self, x):
        total = x if self.state is None else self.state[0] + x
        self.state = (total,)
        return total


@pytest.mark.parametrize("make", [lambda: None, lambda: (paddle.zeros([1]),)])
def test_state_that_the_next_call_reads_cannot_be_saved(make, tmp_path):
    model = Streaming(state := make())
    with pytest.raises(RuntimeError, match=r"state.py:\d+ replaces state, which the next call"):
        paddle.jit.save(model, tmp_path / "m", [InputSpec([1])])
    assert model.state is state
    assert model(paddle.ones([1])).item() == 1


def test_state_in_a_new_object_cannot_be_saved(tmp_path):
    def function(x):
        model.activation = nn.ReLU()
        model.state = argparse.Namespace(total=model.state.total + x)
        return model.activation(model.state.total)

    model, state = nn.Identity(), argparse.Namespace(total=paddle.zeros([1]))
    model.state = state
    with pytest.raises(RuntimeError, match="replaces state, which the next call"):
        paddle.jit.save(function, tmp_path / "m", [InputSpec([1])])
    assert model.state is state
    assert not model.sublayers()


def first_call_apart(x, state):
    if state.first is None:
        state.first = False  # here
        return x * 0
    return x * 2


def first_size(x, state):
    if state.first is None:
        state.first = x.shape[0]  # here
    return x * state.first


def used_up(x, state):
    return x * state.scales.pop()  # here


@pytest.mark.parametrize("function", [first_call_apart, first_size, used_up])
def test_saving_warns_if_the_second_call_differs(function, tmp_path):
    state = types.SimpleNamespace(first=None, scales=[2.0])
    line = next(i for i, text in enumerate(*inspect.getsourcelines(function)) if "# here" in text)
    with pytest.warns(UserWarning, match=f"state.py:{line} .* the next call differs"):
        paddle.jit.save(lambda x: function(x, state), tmp_path / "m", [InputSpec([None])])
    assert vars(state) == {"first": None, "scales": [2.0]}


def test_a_size_that_the_model_keeps_stays_open_in_the_saved_one(tmp_path):
    def function(x):
        state.half = x.shape[0] // 2
        return x[: state.half]

    state = types.SimpleNamespace()
    paddle.jit.save(function, tmp_path / "m", [InputSpec([None])])
    assert paddle.jit.load(tmp_path / "m")(paddle.arange(6.0)).tolist() == [0, 1, 2]


def test_saving_a_layer_that_builds_a_table_and_keeps_a_tensor_for_plots(tmp_path):
    class Attention(nn.Layer):
        def __init__(self):
            super().__init__()
            self.table, self.rest = None, nn.Sequential(nn.BatchNorm1D(2), nn.Dropout())

        def forward(self, x):
            if self.table is None:
                self.table = paddle.arange(2.0) * paddle.to_tensor([1.0, 2.0])
            self.weights = F.softmax(x + self.table)
            return self.rest(self.weights.reshape([x.shape[0], -1]))

    model, x = Attention(), paddle.rand([3, 2])
    with warnings.catch_warnings(record=True, action="always") as caught:
        paddle.jit.save(model, tmp_path / "m", [InputSpec([None, 2])])
    assert (caught, model.table) == ([], None)
    np.testing.assert_array_equal(paddle.jit.load(tmp_path / "m")(x), model.eval()(x))


def test_saving_leaves_all_python_state_as_it_was(tmp_path):
    class Recording(nn.Layer):
        __slots__ = ("slot",)
        total = 0

        def forward(self, x):
            self.slot = self.pair = x + 1, x
            self.last = x
            self.log["outputs"].append(x)
            Recording.total += 1
            self.table[0] = 5
            marked.uses += 1
            self.register_buffer("first", x)
            return self.pair[0] * 2

    model, marked = Recording(), paddle.ones([1])
    marked.uses = 0
    model.log, model.table, model.last = {"outputs": []}, np.zeros(1), None
    paddle.jit.save(model, tmp_path / "m", [InputSpec([None])])
    assert paddle.jit.load(tmp_path / "m")(paddle.ones([3])).tolist() == [4, 4, 4]
    assert (model.log, model.table[0], model.last, model.total) == ({"outputs": []}, 0, None, 0)
    assert not (hasattr(model, "slot") or hasattr(model, "pair") or model.buffers() or marked.uses)
    model.first = paddle.ones([1])
    assert not model.state_dict()


@pytest.mark.parametrize("make", [counter, flag, iterator, pythons_draws, own_generator])
def test_saving_warns_of_what_it_freezes(make, tmp_path):
    with pytest.warns(UserWarning, match=r"stateful.py:\d+ .* keeps what it saw first"):
        paddle.jit.save(make()[0], tmp_path / "m", [InputSpec([1])])


def test_saving_warns_of_a_write_to_an_argument(tmp_path):
    with pytest.warns(UserWarning, match="changes a list or dict"):
        paddle.jit.save(with_a_dict, tmp_path / "m", [InputSpec([1]), {"k": InputSpec([2])}])


@pytest.mark.parametrize("is_from_input", [False, True])
def test_saving_a_table_that_the_first_call_builds(is_from_input, tmp_path):
    def function(x):
        if not tables:
            tables.append(x + 1 if is_from_input else paddle.arange(2.0))
        return x + tables[0]

    tables = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        paddle.jit.save(function, tmp_path / "m", [InputSpec([2])])
    assert (len(caught), tables) == (is_from_input, [])
    assert is_from_input or paddle.jit.load(tmp_path / "m")(paddle.ones([2])).tolist() == [1, 2]
