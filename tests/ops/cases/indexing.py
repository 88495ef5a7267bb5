import numpy as np
from support.case import Case, Last, alike, labels, step

import imperative as paddle


def assigned(key):
    def assign(x, value):
        out = x * 2
        out[key] = value
        return out * out

    return assign


def masked(x, value):
    out = x * 2
    out[x > 0] = value
    return out * out


def through_view(x, value):
    out = x * 2
    out.T[1:][::2, 0] = value
    return out * out


ROWS = np.array([2, 0, 2])


CASES = [
    Case(
        "where",
        lambda x, y: paddle.where(x > y, x, y * y),
        lambda x, y: np.where(x > y, x, y * y),
        [(3, 4), (4,)],
    ),
    alike("slice", lambda x: x[1, None, ::-2, 1:], (3, 4, 5)),
    alike("slices", lambda x: x[:, :2] * x[:, 2:], (3, 4)),
    alike("slices-that-overlap", lambda x: x[0] * x[:, ::-1][1] * x[0] * x, (4, 5), is_linear=True),
    alike("take-large", lambda x: x[:, :, ROWS * 9], Last((5, 53, 19, 23)), is_linear=True),
    alike("take", lambda x: x[ROWS, :, ROWS - 1], (3, 4, 5)),
    alike("mask", lambda x: x[x > 0], (3, 4)),
    Case("gather", lambda x, i: x.gather(i, 1), lambda x, i: x[:, i], [(2, 3, 4), ROWS]),
    step("nonzero", paddle.nonzero, np.argwhere, labels(2, 3, 4)),
    alike("set-slice", assigned(np.s_[1:, ::2]), (3, 5), (3,)),
    alike("set-repeated-rows", assigned(ROWS), (3, 5), (3, 5)),
    alike("set-columns", assigned(np.s_[:, [4, 1]]), (3, 5), (3, 1)),
    alike("set-mask", masked, (3, 5), ()),
    alike("set-through-views", through_view, (3, 5), (2,)),
]
