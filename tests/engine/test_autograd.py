import threading

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn


def test_gradients_accumulate_until_cleared():
    x = leaf([1.0, 2.0])
    x.clear_grad()
    assert x.grad is None
    for _ in range(2):
        (x * x).backward()
    assert x.grad.tolist() == [4, 8]
    x.clear_grad()
    assert x.gradient().tolist() == [0, 0]
    (x * x).backward(paddle.to_tensor([1.0, -1.0]))
    assert x.grad.tolist() == [2, -4]
    x.clear_gradient(set_to_zero=False)
    assert x.grad is None


def test_intermediates_keep_gradients_only_if_asked():
    dropped = leaf([1.0]) * 2
    kept = dropped * 3
    kept.retain_grads()
    (kept * 5).backward()
    assert dropped.grad is None
    assert kept.grad.item() == 5


def test_no_two_gradients_share_memory():
    a, b, c = leaf([1.0, 2.0]), leaf([3.0, 4.0]), leaf([[5.0, 6.0]])
    seed = paddle.ones([2])
    (a + b + c.reshape([2])).backward(seed)
    a.grad.scale_(2)
    c.grad.scale_(3)
    assert [x.tolist() for x in (a.grad, b.grad, c.grad, seed)] == [
        [2, 2],
        [1, 1],
        [[3, 3]],
        [1, 1],
    ]
    d = leaf([1.0, 2.0])
    d.sum().backward()
    d.grad[0] = 7
    assert d.grad.tolist() == [7, 1]


def test_a_second_pass_needs_retain_graph_and_a_refusal_changes_nothing():
    x, other = leaf([3.0]), leaf([1.0])
    square = x * x
    square.backward()
    with pytest.raises(RuntimeError, match="multiply.*retain_graph"):
        (square + other).backward()
    assert (x.grad.item(), other.grad) == (6, None)


def test_a_graph_that_saves_no_values_can_be_reused():
    x = leaf([3.0, 4.0])
    shared = x[0] * 2 + 1
    for _ in range(2):
        (shared * shared).backward()
    assert x.grad.tolist() == [56, 0]


def test_hooks_run_in_order_once_on_the_whole_gradient():
    x, seen = leaf([1.0]), []
    middle = x * 2
    middle.register_hook(lambda grad: grad * 10)
    middle.register_hook(lambda grad: seen.append(grad.item()))
    removed = x.register_hook(lambda grad: grad * 0)
    x.register_hook(lambda grad: grad + 1)
    assert (removed.remove(), removed.remove()) == (True, False)
    (middle + middle * 2).backward()
    assert (seen, x.grad.item()) == ([30], 61)


def test_a_hook_that_writes_in_place_affects_only_its_own_tensor():
    a, b = leaf([1.0]), leaf([1.0])
    b.register_hook(lambda grad: grad.scale_(5))
    (a + b).backward()
    assert (a.grad.item(), b.grad.item()) == (1, 5)


def test_grad_of_intermediates_several_outputs_and_constants():
    x = leaf([2.0])
    middle = x * x
    out = middle * x
    grads = paddle.grad([out, middle], [middle, x, out], [None, paddle.full([1], 10)], True)
    assert [grad.item() for grad in grads] == [12, 52, 1]
    assert paddle.grad(out, x, no_grad_vars=[middle])[0].item() == 4
    assert x.grad is None


def test_an_unused_input_is_an_error_that_leaves_the_graph_whole():
    x, unused = leaf([2.0]), leaf([1.0])
    out = x * x
    with pytest.raises(ValueError, match="input 1 does not affect.*allow_unused"):
        paddle.grad(out, [x, unused])
    used, missing = paddle.grad(out, [x, unused], allow_unused=True)
    assert (used.item(), used.stop_gradient, missing) == (4, True, None)


def test_backward_of_several_tensors():
    x = leaf([2.0])
    square = x * x
    paddle.autograd.backward([square, square * x])
    assert x.grad.item() == 16


def test_a_gradient_penalty_trains_a_convolutional_network():
    net = nn.Sequential(nn.Conv2D(2, 3, 3), nn.BatchNorm(3, "relu"), nn.MaxPool2D(2), nn.FC(2))
    net.to(dtype="float64")
    data, weight = normal(3, 2, 6, 6, dtype="float64"), net[0].weight

    def penalty():
        x = leaf(data)
        loss = F.cross_entropy(net(x), paddle.to_tensor([0, 1, 1]))
        return paddle.grad(loss, x, create_graph=True)[0].square().sum()

    penalty().backward()
    start, direction, values = weight.numpy(), normal(*weight.shape), []
    for step in 1e-6, -1e-6:
        weight.set_value(start + step * direction.astype(float))
        values.append(penalty().item())
    assert_close((weight.grad * direction).sum(), (values[0] - values[1]) / 2e-6)


def test_stop_gradient_cuts_later_uses_only():
    x = leaf([1.0])
    middle = x * 2
    before = middle * 3
    middle.stop_gradient = True
    (before + middle * 100 + x.detach()).backward()
    assert x.grad.item() == 6
    assert (x.is_leaf, before.is_leaf, (x > 0).stop_gradient) == (True, False, True)


def test_grad_modes_nest_decorate_and_belong_to_a_thread():
    x, seen = leaf([1.0]), []

    def records():
        return not (x * 2).stop_gradient

    @paddle.no_grad()
    def generate():
        yield records()
        yield records()

    with paddle.no_grad():
        thread = threading.Thread(target=lambda: seen.append(records()))
        thread.start()
        thread.join()
        with paddle.enable_grad():
            seen.append(records())
        seen.append(records())
    assert seen == [True, True, False]
    assert [(inside, records()) for inside in generate()] == [(False, True)] * 2
    assert not paddle.no_grad(records)()
    with pytest.raises(ZeroDivisionError), paddle.set_grad_enabled(False):
        _ = 1 / paddle.is_grad_enabled()
    assert records()


def test_mixed_dtypes_give_each_input_its_own():
    single, double = leaf([1.0], "float32"), leaf([2.0], "float64")
    (single * double * paddle.to_tensor([3])).backward()
    assert (single.grad.dtype, single.grad.item()) == (paddle.float32, 6)
    assert (double.grad.dtype, double.grad.item()) == (paddle.float64, 3)


def test_powers_at_zero_have_finite_gradients():
    x, y = leaf([0.0, 0.0]), leaf([0.0, 2.0])
    (x**y).backward()
    assert np.array_equal([x.grad, y.grad], np.zeros((2, 2)))
