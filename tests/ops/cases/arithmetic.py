import operator

import numpy as np
from support.case import LARGE, Case, Last, Positive, alike, step

import imperative as paddle
from imperative.ops.arithmetic import strong_multiply

GRAD_ATOLS = {(operator.truediv, "large-by-channel"): 4e-5}  # sums of 2,185 terms

CASES = [
    *(
        alike(
            f"{function.__name__}-{name}",
            function,
            left,
            Positive(right),
            grad_atol=GRAD_ATOLS.get((function, name), 0),
        )
        for function in (operator.add, operator.sub, operator.mul, operator.truediv)
        for name, left, right in [
            ("broadcast", (3, 1, 4), (2, 1)),
            ("0d", (), ()),
            ("empty", (0, 3), (3,)),
            ("large", LARGE, LARGE),
            ("large-layouts", Last(LARGE), LARGE),
            ("large-by-one", Last(LARGE), ()),
            ("large-by-channel", Last(LARGE), (37, 1, 1)),
        ]
    ),
    *(
        Case(f"strong_multiply-{name}", strong_multiply, np.multiply, shapes)
        for name, shapes in [("broadcast", [(3, 1, 4), (2, 1)]), ("large", [Last(LARGE), LARGE])]
    ),
    Case("lerp", paddle.lerp, lambda x, y, w: x + w * (y - x), [(3, 4), (4,), (3, 1)]),
    alike("scalars", lambda x: 2 - 3 / x + 0.5 * x - 1, Positive((5,))),
    alike("remainder", operator.mod, (3, 4), Positive((4,))),
    step("floor_divide", operator.floordiv, operator.floordiv, (3, 4), Positive((4,))),
    alike("pow", operator.pow, Positive((3, 4)), (4,)),
    alike("pow-scalars", lambda x: x**2 + x**3 + 2**x + x**0, (3, 4)),
    Case("maximum", paddle.maximum, np.maximum, [(3, 4), (4,)]),
    Case("minimum", paddle.minimum, np.minimum, [(3, 4), (4,)]),
    alike("clip", lambda x: x.clip(-0.5, 0.7), (4, 5)),
    Case("scale", lambda x: x.scale(3, 2, False), lambda x: (x + 2) * 3, [(4,)]),
]
