"""The containers and modes that a traced function is called with."""

import copy
import enum

import numpy as np
import pytest
from support.helpers import leaf
from support.stateful import assert_blames_the_marked_line, with_a_dict
from support.tracing import replays

import imperative as paddle
import imperative.nn.functional as F
from imperative.jit import to_static
from imperative.static import InputSpec

# Arguments


def with_a_list(x, cache):
    y = x * 1
    y += len(cache) * 0
    cache[0].append(y)  # here
    return paddle.concat(cache[0]).sum()


@pytest.mark.parametrize(("step", "make"), [(with_a_dict, dict), (with_a_list, lambda: ([],))])
@pytest.mark.parametrize("convert", [paddle.to_tensor, np.asarray])
def test_writes_to_a_container_reach_the_caller(step, make, convert):
    static, cache, x = to_static(step), make(), convert(np.ones(4, "float32"))
    with pytest.warns(UserWarning, match="changes a list or dict") as caught:
        assert [static(x, cache=cache).item() for _ in range(3)] == [4, 8, 12]
    assert_blames_the_marked_line(caught)


def test_containers_hold_the_callers_own_tensors_afterwards_even_after_an_error():
    def failing(batch):
        batch["copy"] = batch["x"]
        raise KeyError("no")

    x, array = paddle.ones([1]), np.ones(1)
    batch = {"x": x, "more": [(x, array)]}
    with pytest.raises(KeyError):
        to_static(failing)(batch)
    assert batch["x"] is batch["copy"] is batch["more"][0][0] is x
    assert batch["more"][0][1] is array


def test_a_container_that_it_hands_back_holds_that_calls_tensors():
    static = to_static(lambda x, cache: (x + cache["k"], cache))
    with replays(2):
        results = [static(paddle.ones([1]), {"k": paddle.full([1], i)}) for i in range(3)]
    assert [(y.item(), cache["k"].item()) for y, cache in results] == [(1, 0), (2, 1), (3, 2)]


def test_a_cache_that_it_writes_and_hands_back_is_the_callers():
    def step(x, cache):
        cache["length"] = x.shape[0]
        return cache

    cache = {}
    with pytest.warns(UserWarning, match="changes a list or dict"):
        assert to_static(step, [InputSpec([None])])(paddle.ones([3]), cache) is cache
    assert (type(cache["length"]), cache["length"]) == (int, 3)


def test_a_result_whose_class_is_a_dict_of_its_own():
    class Output(dict):
        __getattr__ = dict.get

    static = to_static(lambda x: Output(y=x * 2), full_graph=True)
    with pytest.warns(UserWarning, match="cannot rebuild"):
        assert [static(paddle.full([1], i)).y.item() for i in range(3)] == [0, 2, 4]


def test_members_of_an_enum_are_plain_arguments():
    scales = enum.Enum("Scale", "ONE TWO")
    static = to_static(lambda x, scale: x * scale.value)
    with replays(2):
        assert [static(paddle.ones([1]), each).item() for each in [*scales] * 2] == [1, 2] * 2


def test_methods_of_classes_and_of_shallow_copies():
    class Scaler:
        scale = 1.0
        of_object = to_static(lambda self, x: x * self.scale)
        of_class = classmethod(to_static(lambda cls, x: x * cls.scale))

    first, x = Scaler(), paddle.ones([1])
    assert first.of_object(x).item() == Scaler.of_class(x).item() == 1
    second = copy.copy(first)
    second.scale, Scaler.scale = 2.0, 3.0
    assert [f(x).item() for f in (second.of_object, first.of_object, Scaler.of_class)] == [2, 3, 3]


def test_it_can_tell_whether_two_arguments_are_one():
    static = to_static(lambda a, b: a + b * (a is b), full_graph=True)
    x, y = paddle.ones([1]), paddle.ones([1])
    assert [static(x, other).item() for other in (x, y, x, y)] == [2, 1, 2, 1]


def test_an_argument_that_it_also_reaches_in_another_way():
    shared = [paddle.ones([1])]
    static = to_static(lambda given: given[0] + shared[0])
    with pytest.warns(UserWarning, match="also its argument"):
        assert [static(shared).item(), static([paddle.zeros([1])]).item()] == [2, 1]


# Modes


def test_it_follows_the_default_dtype():
    static = to_static(lambda: paddle.ones([1]))
    assert static().dtype == paddle.float32
    try:
        paddle.set_default_dtype("float64")
        assert static().dtype == paddle.float64
    finally:
        paddle.set_default_dtype("float32")


def test_gradients_that_it_switches_on_under_no_grad():
    static, x = to_static(paddle.enable_grad()(lambda x: x * x)), leaf([3.0])
    with paddle.no_grad():
        results = [static(x), static(x)]
    assert [paddle.grad(y, x)[0].item() for y in results] == [6, 6]


def test_a_pylayer_that_draws_beside_the_trace():
    class Noise(paddle.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: x + paddle.rand([4]))

    def history(wrap):
        paddle.seed(0)
        function = wrap(lambda x: Noise.apply(F.dropout(x)))
        return [function(paddle.ones([4])).tolist() for _ in range(3)]

    with pytest.warns(UserWarning, match="PyLayer uses too"):
        assert history(to_static) == history(lambda function: function)
