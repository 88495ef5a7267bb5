import numpy as np
from support.case import BOX, Case

import imperative as paddle

CASES = [
    Case("tile", lambda x: x.tile([2, 1, 1, 3]), lambda x: np.tile(x, [2, 1, 1, 3]), [BOX]),
    Case("flip", lambda x: x.flip([0, 2]), lambda x: x[::-1, :, ::-1], [BOX]),
    Case("roll", lambda x: x.roll([7, -1], [2, 0]), lambda x: np.roll(x, [7, -1], [2, 0]), [BOX]),
    Case(
        "triu",
        lambda x: x.triu(-1) + 2 * x.tril(1),
        lambda x: np.triu(x, -1) + 2 * np.tril(x, 1),
        [BOX],
    ),
    Case("diagonal", lambda x: x.diagonal(1, 2, 0), lambda x: x.diagonal(1, 2, 0), [BOX]),
    Case("unbind", lambda x: x.unbind(2), lambda x: list(np.moveaxis(x, 2, 0)), [BOX], outputs=5),
    Case(
        "meshgrid",
        paddle.meshgrid,
        lambda *x: np.meshgrid(*x, indexing="ij"),
        [(3,), (4,)],
        outputs=2,
        is_linear=True,
    ),
    Case("repeat", lambda x: x.repeat_interleave(2, 1), lambda x: x.repeat(2, 1), [BOX]),
]
