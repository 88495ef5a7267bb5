"""Gradients of slices are added up in place, but never in a tensor that something else sees."""

from support.helpers import leaf

import imperative as paddle


def test_a_given_gradient_is_not_changed(device):
    x = leaf([1.0, 2.0])
    out, seed = x * 1, paddle.ones([2])
    out[0] = out[1] * 3
    out.backward(seed)
    assert (seed.tolist(), x.grad.tolist()) == ([1, 1], [0, 4])


def test_a_gradient_that_two_tensors_share_is_not_changed():
    x, y = leaf([1.0, 2.0]), leaf([1.0, 2.0])
    early, total = x[0], x + y
    (early + total[0] + total[1]).backward()
    assert (x.grad.tolist(), y.grad.tolist()) == ([2, 1], [1, 1])


def test_a_gradient_that_was_asked_for_is_not_changed():
    x = leaf([1.0, 2.0])
    out = x * 1
    out[0] = 0
    loss = out[0] + out[1]
    graph = paddle.autograd.grad_graph(loss, [x, out])
    for grads in paddle.grad(loss, [x, out], retain_graph=True), [graph[x], graph[out]]:
        assert [grad.tolist() for grad in grads] == [[0, 1], [1, 1]]
