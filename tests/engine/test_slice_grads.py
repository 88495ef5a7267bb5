"""Gradients of slices are added up in place, but never in a tensor that something else sees."""

import numpy as np
import pytest
from support.helpers import leaf
from support.programs import building

import imperative as paddle
from imperative import static


def test_a_given_gradient_is_not_changed(device):
    x = leaf([1.0, 2.0])
    out, seed = x * 1, paddle.ones([2])
    out[0] = out[1] * 3
    out.backward(seed)
    assert (seed.tolist(), x.grad.tolist()) == ([1, 1], [0, 4])


def test_a_given_gradient_is_not_changed_through_a_whole_slice():
    x = leaf([1.0, 2.0])
    out, seed = x * 1, paddle.ones([2])
    out[0] = 0
    out[:].backward(seed)
    assert (seed.tolist(), x.grad.tolist()) == ([1, 1], [0, 1])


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


PIECES = {
    "unbind": lambda x: x.unbind(1),
    "split": lambda x: x.split(6, 1),
    "slices": lambda x: [x[:, t : t + 1] for t in range(6)],
}


def weighted(pieces):
    return sum((piece * piece).sum() * t for t, piece in enumerate(pieces))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("how", PIECES)
def test_one_op_makes_the_gradient_of_all_pieces(how, create_graph, kernel_calls):
    x = leaf(np.ones((2, 6), "float32"))
    (grad,) = paddle.grad(weighted(PIECES[how](x)), x, create_graph=create_graph)
    assert grad.tolist() == [[0, 2, 4, 6, 8, 10]] * 2
    assert (kernel_calls["add_slices"], kernel_calls["place_slice"]) == (1, 0)


@pytest.mark.parametrize("how", PIECES)
def test_one_op_makes_the_gradient_of_all_pieces_in_a_program(how):
    with building() as main:
        x = static.data("x", [-1, 6])
        x.stop_gradient = False
        grads = static.gradients(weighted(PIECES[how](x)), x)
    types = [operation.type for operation in main.ops]
    assert (types.count("add_slices"), types.count("place_slice")) == (1, 0)
    (grad,) = static.Executor().run(main, {"x": np.ones((3, 6), "float32")}, grads)
    assert grad.tolist() == [[0, 2, 4, 6, 8, 10]] * 3


def test_the_gradients_of_slices_that_overlap_do_not_pile_up(kernel_calls):
    x = leaf(np.ones(8, "float32"))
    (grad,) = paddle.grad(sum(x[t:].sum() for t in range(8)), x, create_graph=True)
    assert grad.tolist() == list(range(1, 9))
    assert kernel_calls["add_slices"] > 1


def test_unbind_gives_views_that_follow_writes():
    x = leaf([[1.0, 2.0], [3.0, 4.0]])
    whole = x * 1
    first, second = whole.unbind()
    first[0] = second[1] * 3
    whole[1] = whole[1] * 5
    (first.sum() + second.sum()).backward()
    assert (whole.tolist(), x.grad.tolist()) == ([[12, 2], [15, 20]], [[0, 1], [5, 8]])


def test_gradients_that_view_one_array_are_handed_out_apart():
    x, y = leaf([1.0, 2.0]), leaf([[1.0], [2.0]])
    ((x.reshape([1, 2]) + y.T) * 2).sum().backward()
    x.grad.zero_()
    assert y.grad.tolist() == [[2], [2]]


def test_a_mask_may_change_after_a_write_through_it():
    x, mask = leaf([1.0, 2.0]), paddle.to_tensor([True, False])
    out = x * 3
    out[mask] = 0
    mask[1] = True
    out.sum().backward()
    assert x.grad.tolist() == [0, 3]
