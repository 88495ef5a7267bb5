import numpy as np
from support.case import BOX, Case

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
]
