"""What the API table cannot show of `jacobian` and `hessian`."""

import numpy as np
import pytest

import imperative as paddle
from imperative.autograd import hessian, jacobian


@pytest.fixture
def x():
    return paddle.to_tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], stop_gradient=False)


def test_a_row_costs_one_backward_pass_when_it_is_first_read(x):
    passes = []
    (y := (x * x).flatten()).register_hook(passes.append)
    matrix = jacobian(y, x)
    assert (matrix.shape, len(passes)) == ([6, 2, 3], 0)
    assert (matrix[4, 1].tolist(), len(passes)) == ([0, 10, 0], 1)
    assert (matrix[3:5, 1, 1].tolist(), len(passes)) == ([0, 10], 2)
    assert (matrix[:0].shape, len(passes)) == ([0, 2, 3], 2)


def test_any_rank_and_any_key(x):
    want = np.diag(2 * x.numpy().ravel()).reshape(2, 3, 2, 3)
    matrix = jacobian(x * x, x)
    for key in (..., 1), (-1, slice(None, None, -1)), ([1, 0], 2, [1, 0]), (None, 0), want > 4:
        assert matrix[key].tolist() == want[key].tolist()
    assert matrix[paddle.to_tensor([1])].tolist() == want[[1]].tolist()
    assert matrix.numpy().tolist() == np.asarray(matrix).tolist() == want.tolist()


def test_rows_that_are_read_under_no_grad_are_right(x):
    matrix = jacobian((x * x).sum(), x)
    with paddle.no_grad():
        assert matrix[0].tolist() == [2, 4, 6]


def test_what_is_read_can_be_differentiated_again(x):
    (third,) = paddle.grad(hessian((x**4).sum(1), x, 0)[:, 1, 1], x)
    assert third.tolist() == [[0, 48, 0], [0, 120, 0]]


def test_numbers_and_functions_with_no_curvature():
    x = paddle.to_tensor(2.0, stop_gradient=False)
    assert hessian(x**3, x)[()].item() == 12
    assert hessian(3 * x, x)[()].item() == 0


@pytest.mark.parametrize(
    ("call", "error", "clue"),
    [
        (lambda x: jacobian(x, x, 1), ValueError, "None or 0, got 1"),
        (lambda x: jacobian(x.T, x, 0), ValueError, "needs one first size"),
        (lambda x: jacobian(x.numpy(), x), TypeError, "ys must be a Tensor"),
        (lambda x: jacobian(x, x)[2], IndexError, "2"),
        (lambda x: hessian(x, x), ValueError, "needs one number, got shape"),
        (lambda x: hessian(x, x, 0), ValueError, "one number for each sample"),
    ],
)
def test_bad_input_is_refused(x, call, error, clue):
    with pytest.raises(error, match=clue):
        call(x)
