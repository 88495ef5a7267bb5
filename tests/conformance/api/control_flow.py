"""Branches and loops."""

import numpy as np
from support.api_table import Between, Row

import imperative as paddle

nn = paddle.static.nn


def safe_root(x):
    return nn.cond(x.min() > 0, lambda: (x.sqrt(), x.sum()), lambda: (x * x, x.mean()))


def newton(a):
    def step(i, x):
        return i + 1, (x + a / x) / 2

    return nn.while_loop(lambda i, x: i < 8, step, [paddle.zeros([1], "int64"), a * 1])[1]


def greedy(table, ids):
    def step(ids, score):
        logits = table[ids[-1:]] + table[ids].mean(0)
        return paddle.concat([ids, logits.argmax(-1)]), score + logits.max()

    return nn.while_loop(lambda ids, _: paddle.shape(ids)[0] < 6, step, [ids * 1, paddle.zeros([])])


def first_true(x, n):
    return nn.case([(n < 0, x.sin), (n < 5, x.cos), (n < 9, x.exp)])


def numbered(x, n):
    return nn.switch_case(n, [(7, x.exp), (0, x.sin), (4, x.cos)])


ROWS = [
    Row("static.nn.cond-true", safe_root, [Between(1, 2)]),
    Row("static.nn.cond-false", safe_root, [(3, 4)]),
    # Paddle's eager loop overwrites its variables, and so has no gradient.
    Row("static.nn.while_loop-newton", newton, [Between(0.5, 9)], recorded_grad=False),
    Row("static.nn.while_loop-greedy", greedy, [(5, 5), np.array([2])], recorded_grad=False),
    *(Row(f"static.nn.case-{n}", first_true, [(3,), np.array([n])]) for n in (4, 20)),
    *(Row(f"static.nn.switch_case-{n}", numbered, [(3,), np.array([n])]) for n in (4, 2)),
]
