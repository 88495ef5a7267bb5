import operator

import numpy as np
from support.case import alike, labels, step

import imperative as paddle


def on_integers(function, **options):
    return step(function.__name__, function, function, labels(3, 4, 5), labels(3, 5), **options)


CASES = [
    *map(
        on_integers, [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
    ),
    *(
        on_integers(each, onnx_lacks="bitwise_")
        for each in (operator.and_, operator.or_, operator.xor)
    ),
    alike("invert", lambda x: ~(x > 0), (80, 60), differentiable=False),
    *(
        step(name, getattr(paddle, name), getattr(np, name), np.array([1, np.nan, np.inf, -np.inf]))
        for name in ("isnan", "isinf", "isfinite")
    ),
    step("logical_and", paddle.logical_and, np.logical_and, labels(2, 9), labels(3, 9)),
    step("logical_or", paddle.logical_or, np.logical_or, labels(2, 9), labels(3, 9)),
    step("logical_not", paddle.logical_not, np.logical_not, labels(3, 9)),
]
