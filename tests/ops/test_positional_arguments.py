"""Arguments that Paddle's tensor functions take in places where `name` might be expected."""

import pytest

import imperative as paddle


@pytest.mark.parametrize(
    ("call", "want"),
    [
        (lambda x, out: paddle.bitwise_and(x, 3, out), [2]),
        (lambda x, out: paddle.bitwise_or(x, 3, out), [7]),
        (lambda x, out: paddle.bitwise_xor(x, 3, out), [5]),
        (lambda x, out: paddle.bitwise_not(x, out), [-7]),
        (lambda x, out: paddle.prod(x.tile([2]), 0, True, None, out), [36]),
    ],
)
def test_out_gets_the_result(call, want):
    x, out = paddle.to_tensor([6]), paddle.zeros([1], "int64")
    assert call(x, out) is out
    assert out.tolist() == call(x, "a name").tolist() == want


def test_uniform_in_place_draws_from_0_to_1():
    x = paddle.zeros([999]).uniform_()
    assert 0 <= x.min() < 0.01 < 0.99 < x.max() < 1


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.var(False),
        lambda x: x.sum(True),
        lambda x: x.argmax(True),
        lambda x: paddle.nn.functional.dropout(x, 0.5, False),
    ],
)
def test_a_flag_is_not_taken_for_an_axis(call):
    with pytest.raises(TypeError, match=r"got (True|False) for axis"):
        call(paddle.ones([2, 3]))


def test_out_is_not_taken_for_the_name_of_a_logical_function():
    x = paddle.ones([1], "bool")
    with pytest.raises(TypeError, match="positional"):
        paddle.logical_and(x, x, paddle.zeros([1], "bool"))
