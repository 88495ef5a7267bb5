"""Gradient rules that have run often are replayed as kernels, and nothing else changes."""

# ruff: noqa: N805 - an op's rules take no self

from functools import partial

import numpy as np
import pytest
from support.helpers import leaf, normal
from support.op_table import CASES, gradients

import imperative as paddle
from imperative.autograd import replay
from imperative.core import dispatch
from imperative.core.op import Op, Spec


@pytest.fixture
def replays(monkeypatch):
    """Rules are recorded in their second pass. It lists whether each later pass was a replay."""
    seen, finish = [], replay._Recorder.finish

    def noting(run, *arguments):
        seen.append((grads := run(*arguments)) is not None)
        return grads

    monkeypatch.setattr(replay, "PASSES_BEFORE_RECORDING", 1)
    monkeypatch.setattr(replay._Recorder, "finish", lambda *x: partial(noting, finish(*x)))
    monkeypatch.setattr(dispatch, "_calls", {})
    return seen


def bits(grads):
    return [None if grad is None else grad.numpy().tobytes() for grad in grads]


@pytest.mark.exhaustive
def test_each_row_of_the_op_table_keeps_its_bits(replays):
    for case in [case for case in CASES if case.differentiable]:
        dispatch._calls.clear()
        first, *later = (bits(gradients(case, case.sample(), "float32")[1]) for _ in range(3))
        assert later == [first, first], case.id
    assert sum(replays) > 500


def test_operands_that_were_one_tensor_when_recorded_may_differ_later(replays, device):
    x, y = leaf([1.0, 2.0]), leaf([3.0, 5.0])
    for _ in range(3):
        assert paddle.grad(x * x, x)[0].tolist() == [2, 4]
    assert [grad.tolist() for grad in paddle.grad(x * y, [x, y])] == [[3, 5], [1, 2]]
    assert replays == [True, True]


def test_another_layout_than_the_recorded_one(replays):
    x, weight = leaf(normal(2, 3, 4)), leaf(normal(4, 5))
    for dout in [paddle.ones([2, 3, 5], x.dtype)] * 3 + [leaf(normal(5, 3, 2)).T.detach()]:
        (grad,) = paddle.grad(x @ weight, weight, dout)
        expected = np.einsum("abk,abn->kn", x.numpy(), dout.numpy())
        np.testing.assert_allclose(grad.numpy(), expected, rtol=1e-5, atol=1e-6)
    assert replays == [True, True]


def test_replayed_gradients_share_no_memory(replays):
    x, y = leaf([1.0]), leaf([2.0])
    for _ in range(4):
        first, second = paddle.grad(x + y, [x, y])
        first += 1
        assert (first.item(), second.item()) == (2, 1)
    assert replays == [True, True]


def test_a_users_rule_runs_in_every_pass(replays):
    class Counted(Op):
        def infer(x: Spec) -> Spec:
            return x

        def compute(x):
            return x.copy()

        def grad_x(dout):
            return dout * next(factors)

    x, factors = leaf([1.0]), iter(range(4))
    grads = [paddle.grad(dispatch.apply(Counted, x), x)[0].item() for _ in range(4)]
    assert grads == [0, 1, 2, 3]
