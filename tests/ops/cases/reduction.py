import numpy as np
from support.case import LARGE, Case, Last, alike

CASES = [
    *(
        Case(
            f"{name}-{len(shape)}d-{axis}-{keep}",
            lambda x, name=name, axis=axis, keep=keep: getattr(x, name)(axis, keepdim=keep),
            lambda x, name=name, axis=axis, keep=keep: getattr(x, name)(axis, keepdims=keep),
            [shape],
            is_linear=name in ("sum", "mean"),
        )
        for name in ("sum", "mean", "max", "min")
        for shape, axis, keep in [
            ((), None, False),
            ((3, 4, 5), None, True),
            ((3, 4, 5), (0, -1), False),
            (Last(LARGE), (0, 2, 3), False),
            (LARGE, (0, 2, 3), True),
            (LARGE, -1, False),
        ]
    ),
    alike("sum-short-rows", lambda x: x.sum(1), (22_000, 3), is_linear=True),
    alike("prod-no-gradient", lambda x: x.prod((0, 2)), (3, 4, 5), differentiable=False),
    alike("sum-empty", lambda x: x.sum(0), (0, 3)),
    Case("var", lambda x: x.var(1), lambda x: x.var(1, ddof=1), [(3, 5)]),
    Case("std", lambda x: x.std(unbiased=False), np.std, [(3, 5)]),
    alike("argmax", lambda x: x.argmax(1), (3, 5, 2), differentiable=False),
    alike("argmin", lambda x: x.argmin(), (3, 5), differentiable=False),
    alike("any", lambda x: (x > 1).any(1), (9, 4), differentiable=False),
    alike("all", lambda x: (x < 1).all(1), (9, 4), differentiable=False),
]
