import numpy as np
from support.case import BOX, Case

import imperative.nn.functional as F


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


CASES = [
    Case("normalize", F.normalize, unit, [BOX]),
    Case(
        "cosine_similarity",
        F.cosine_similarity,
        lambda x, y: (unit(x) * unit(y)).sum(1),
        [BOX, (1, 4, 5)],
        atol=1e-7,
    ),
]
