import numpy as np
from support.case import step

import imperative as paddle

CASES = [
    step("arange", lambda x: x + paddle.arange(7, 1, -2), lambda x: x + np.array([7, 5, 3]), (3,)),
    step(
        "linspace",
        lambda x: x + paddle.linspace(0, 1, 5, x.dtype),
        lambda x: x + np.linspace(0, 1, 5),
        (5,),
    ),
    step("eye", lambda x: x * paddle.eye(2, 3, x.dtype), lambda x: x * np.eye(2, 3), (2, 3)),
    step(
        "full",
        lambda x: paddle.full([2], 3, x.dtype) * paddle.ones_like(x),
        lambda x: x * 0 + 3,
        (4, 2),
    ),
]
