import functools

import numpy as np
from support.case import BOX, Case

import imperative as paddle

CASES = [
    *(
        Case(
            f"einsum-{equation}",
            functools.partial(paddle.einsum, equation),
            functools.partial(np.einsum, equation),
            shapes,
            is_linear=True,
        )
        for equation, *shapes in [
            ("bij,bkj->kbi", BOX, (3, 2, 5)),
            ("...j,ij,...i", BOX, (2, 5), (3, 1, 2)),
            ("bij,ib->jbi", BOX, BOX[1::-1]),
            ("bij,jib->i", BOX, BOX[::-1]),
            ("iji->j", (3, 4, 3)),
        ]
    ),
]
