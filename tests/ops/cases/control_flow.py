"""Branches, loops and computed sizes. They are ops in a row's trace, saved model and export."""

import numpy as np
from support.case import Case

import imperative as paddle
from imperative.static.nn import cond, switch_case, while_loop


def branches(x, y):
    return cond(x.sum() > 0, lambda: (x * y, y.tanh()), lambda: (x - y * y, y.sin()))


def branches_reference(x, y):
    return (x * y, np.tanh(y)) if x.sum() > 0 else (x - y * y, np.sin(y))


def unfolded(x, w, count):
    def body(i, rows):
        return i + 1, paddle.concat([rows, (rows[-1:] * w).sin()])

    return while_loop(lambda i, rows: i < count, body, [paddle.zeros([], "int64"), x])[1]


def unfolded_reference(x, w, count):
    for _ in range(count):
        x = np.concatenate([x, np.sin(x[-1:] * w)])
    return x


CASES = [
    Case("cond", branches, branches_reference, [(2, 3), (3,)], outputs=2, atol=2e-7),
    Case(
        "switch_case",
        lambda x, i: switch_case(i, {1: x.sin, 4: x.exp}, x.square),
        lambda x, i: np.exp(x),
        [(2, 3), np.array(4)],
    ),
    Case("while_loop", unfolded, unfolded_reference, [(1, 3), (3,), np.array(3)]),
    Case(
        "read_size",
        lambda x, bounds: x[bounds[0] : bounds[1]].square(),
        lambda x, bounds: x[bounds[0] : bounds[1]] ** 2,
        [(5, 2), np.array([1, -1])],
    ),
]
