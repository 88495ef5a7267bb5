import numpy as np
from support.case import BOX, Case, step

CASES = [
    Case("sort", lambda x: x.sort(1, True), lambda x: -np.sort(-x, 1), [BOX]),
    Case(
        "topk",
        lambda x: x.topk(2, 0, False),
        lambda x: (np.sort(x, 0)[:2], x.argsort(0)[:2]),
        [BOX],
        outputs=2,
    ),
    Case("cumsum", lambda x: x.cumsum(1), lambda x: x.cumsum(1), [BOX]),
    Case("cumsum-columns", lambda x: x.cumsum(0), lambda x: x.cumsum(0), [(3, 11_000)]),
    Case("cumsum-rows", lambda x: x.cumsum(1), lambda x: x.cumsum(1), [(1000, 33)]),
    Case(
        "kthvalue",
        lambda x: x.kthvalue(2, 1),
        lambda x: (np.sort(x, 1)[:, 1], x.argsort(1)[:, 1]),
        [BOX],
        outputs=2,
    ),
    Case("median", lambda x: x.median(1), lambda x: np.median(x, 1), [BOX]),
    step(
        "topk-few", lambda x: x.topk(2)[1], lambda x: (-x).argsort(stable=True)[:, :2], (330, 200)
    ),
    step("argsort", lambda x: x.argsort(), lambda x: x.argsort(stable=True), (550, 40)),
]
