import numpy as np
from support.case import LARGE, Case, Last, alike

CASES = [
    alike("reshape", lambda x: x.reshape([4, -1]), (2, 3, 4)),
    Case(
        "flatten-channels-last", lambda x: x.flatten(1), lambda x: x.reshape(5, -1), [Last(LARGE)]
    ),
    alike("transpose", lambda x: x.transpose([2, 0, 1]).reshape([-1]), (20, 30, 40)),
    alike("reshape-reversed", lambda x: x[:, ::-1].reshape([-1]), (6, 5504)),
    Case(
        "squeeze",
        lambda x: x.squeeze().unsqueeze([0, -1]),
        lambda x: x[None, :, 0, :, None],
        [(2, 1, 3)],
    ),
    Case(
        "expand", lambda x: x.expand([2, -1, 4]), lambda x: np.broadcast_to(x, (2, 3, 4)), [(3, 1)]
    ),
    alike("cast", lambda x: (x.astype("float64") * 3).astype(x.dtype), (3, 4)),
]
