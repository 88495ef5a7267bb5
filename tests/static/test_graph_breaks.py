"""Code that `to_static` cannot replay runs eagerly, and the warning names its line."""

import argparse
import datetime
import random
import time
import types
import uuid

import numpy as np
import pytest
from support.stateful import (
    array_in_place,
    assert_blames_the_marked_line,
    class_counter,
    counter,
    counter_that_only_the_caller_reads,
    draws_of_a_transform,
    flag,
    generator_that_other_lines_name,
    huge_array,
    iterator,
    mutable_default,
    numpys_draws,
    own_generator,
    pythons_draws,
    schedule_that_it_advances,
    tensors_in_a_deque,
)
from support.tracing import replays

import imperative as paddle
from imperative import nn
from imperative.jit import to_static
from imperative.static import InputSpec


@pytest.mark.parametrize(
    "make",
    [
        *(counter, counter_that_only_the_caller_reads, class_counter, flag, tensors_in_a_deque),
        *(mutable_default, array_in_place, iterator, pythons_draws, numpys_draws, own_generator),
        *(schedule_that_it_advances, huge_array),
        *(generator_that_other_lines_name, draws_of_a_transform),
    ],
)
def test_it_falls_back_and_names_the_line(make):
    def history(wrap):
        function, state = make()
        function = wrap(function)
        return [function(paddle.full([1], i)).item() for i in range(1, 6)], state

    with pytest.warns(UserWarning, match="runs eagerly") as caught:
        assert history(to_static) == history(lambda function: function)
    assert_blames_the_marked_line(caught)


@pytest.mark.parametrize(
    "source",
    [
        lambda: np.random.default_rng().random(),  # here
        lambda: random.Random().random(),  # here
        lambda: random.SystemRandom().random(),  # here
        lambda: uuid.uuid4().int % 10**12,  # here
        lambda: time.perf_counter_ns() % 10**6,  # here
        lambda: datetime.datetime.now().microsecond,  # here
    ],
)
def test_sources_that_nothing_can_guard(source):
    static = to_static(lambda x: x * source())
    with pytest.warns(UserWarning, match="runs eagerly") as caught:
        assert len({static(paddle.ones([1], "float64")).item() for _ in range(4)}) == 4
    assert_blames_the_marked_line(caught)


def test_a_file_that_it_reads_through_a_path(tmp_path):
    path = tmp_path / "scale"
    static, results = to_static(lambda x: x * int(path.read_text())), []  # here
    with pytest.warns(UserWarning, match="uses a file") as caught:
        for scale in "123":
            path.write_text(scale)
            results.append(static(paddle.ones([1])).item())
    assert results == [1, 2, 3]
    assert_blames_the_marked_line(caught)


@pytest.mark.parametrize(
    "draw", [lambda: np.random.RandomState(3).rand(), lambda: np.random.seed(3) or np.random.rand()]
)
def test_with_full_graph_seeded_draws_are_no_error(draw):
    static, x = to_static(lambda x: x * draw(), full_graph=True), paddle.ones([1], "float64")
    with pytest.warns(UserWarning, match="seeds a random generator"):
        for _ in range(3):
            np.random.rand()
            assert static(x).item() == np.random.RandomState(3).rand()


@pytest.mark.parametrize("make", [flag, tensors_in_a_deque, pythons_draws])
def test_with_full_graph_it_is_an_error(make):
    static = to_static(make()[0], full_graph=True)
    static(paddle.ones([1]))  # which may have been setting itself up
    with pytest.raises(RuntimeError, match=r"stateful.py:\d+ "):
        static(paddle.ones([1]))


def test_with_full_graph_a_count_that_it_reads_makes_it_eager():
    static = to_static(counter()[0], full_graph=True)
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert [static(paddle.ones([1])).item() for _ in range(4)] == [1, 2, 3, 4]


def test_with_full_graph_a_count_that_it_never_reads_is_left_behind_with_a_warning():
    function, state = counter_that_only_the_caller_reads()
    static = to_static(function, full_graph=True)
    with pytest.warns(UserWarning, match="counts or logs its calls") as caught, replays(2):
        assert [static(paddle.full([1], i)).item() for i in range(3)] == [0, 2, 4]
    assert_blames_the_marked_line(caught)
    assert state == {"calls": 1}


def test_with_full_graph_a_count_that_a_built_in_layer_reads_makes_it_eager():
    def function(x):
        layer.p += 0.25
        return layer(x)

    layer = nn.Dropout(0.0, mode="downscale_in_infer").eval()
    static = to_static(function, full_graph=True)
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert [static(paddle.ones([1])).item() for _ in range(3)] == [0.75, 0.5, 0.25]


def test_what_is_built_once_for_each_shape_is_then_replayed():
    def function(x):
        if len(x) not in tables:
            tables[len(x)] = paddle.to_tensor(huge[: len(x)])
        return (x + tables[len(x)]).sum()

    tables, huge = {}, np.ones(2**23, "float32")
    static = to_static(function, full_graph=True)
    with replays(3):
        assert [static(paddle.ones([n])).item() for n in (1, 2, 3) * 3] == [2, 4, 6] * 3


def test_what_is_built_once_is_not_blamed_for_a_lasting_break():
    def function(x, log):
        layer.table = layer.table if hasattr(layer, "table") else x * 2
        log.append(1)  # here
        return x

    layer = nn.Identity()
    with pytest.warns(UserWarning, match="changes a list or dict") as caught:
        to_static(function, full_graph=True)(paddle.ones([1]), [])
    assert_blames_the_marked_line(caught)


@pytest.mark.parametrize("wrap", [lambda n: n, lambda n: (n,), lambda n: [argparse.Namespace(n=n)]])
def test_an_open_size_that_it_keeps_becomes_an_integer(wrap):
    def unwrap(kept):
        return kept[0].n if type(kept) is list else kept[0] if type(kept) is tuple else kept

    def function(x):
        if state.first is None:
            state.first = wrap(x.shape[0])
        return x.sum() * unwrap(state.first)

    state = types.SimpleNamespace(first=None)
    static = to_static(function, [InputSpec([None])])
    with replays(2):
        assert [static(paddle.ones([n])).item() for n in (2, 2, 3, 4)] == [4, 4, 6, 8]
    assert type(unwrap(state.first)) is int


def test_an_open_size_that_it_keeps_before_an_error_becomes_an_integer():
    def function(x):
        sizes.append(x.shape[0] + 1)
        raise KeyError("no")

    sizes = []
    with pytest.raises(KeyError):
        to_static(function, [InputSpec([None])])(paddle.ones([2]))
    assert [(type(size), size) for size in sizes] == [(int, 3)]


def test_an_open_size_that_it_keeps_at_every_call():
    def function(x):
        state.shape = x.shape  # here
        return x * 2

    state = types.SimpleNamespace()
    static = to_static(function, [InputSpec([None])], full_graph=True)
    with pytest.warns(UserWarning, match="keeps a size") as caught:
        for n in 2, 2, 3:
            static(paddle.ones([n]))
            assert [(type(size), size) for size in state.shape] == [(int, n)]
    assert_blames_the_marked_line(caught)


def test_what_is_built_once_is_then_replayed():
    class Lazy(nn.Layer):
        tables = {}  # noqa: RUF012

        def forward(self, x):
            self.shape = x.shape
            if "noise" not in self.tables:
                self.tables["noise"] = paddle.to_tensor(np.random.rand(1), "float32")
            return x + self.tables["noise"]

    layer = to_static(Lazy(), full_graph=True)
    with replays(2):
        results = [layer(paddle.zeros([1])).item() for _ in range(4)]
    assert results == [Lazy.tables["noise"].item()] * 4
