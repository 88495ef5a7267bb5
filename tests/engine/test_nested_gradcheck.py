"""`gradcheck` of a function that takes a gradient itself."""

import pytest
from support.helpers import normal

import imperative as paddle


def penalty(layer, create_graph):
    def function(x):
        (slope,) = paddle.grad(layer(x).tanh().sum(), x, create_graph=create_graph)
        return slope.square().sum()

    return function


def test_a_gradient_penalty():
    layer, inputs = paddle.nn.Linear(3, 1), [normal(2, 3)]
    assert "3 tensors" in paddle.gradcheck(penalty(layer, True), inputs).summary
    with pytest.raises(paddle.TraceMismatch, match="computes a gradient"):
        paddle.gradcheck(penalty(layer, False), inputs)
