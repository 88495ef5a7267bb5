import numpy as np
from support import references as ref
from support.case import LARGE, Case, Last, labels, step

import imperative.nn.functional as F

CASES = [
    Case("softmax", F.softmax, lambda x: np.exp(ref.log_softmax(x)), [(3, 7)]),
    Case(
        "softmax-channels",
        lambda x: F.softmax(x, 1),
        lambda x: np.exp(ref.log_softmax(x, 1)),
        [Last(LARGE)],
    ),
    Case(
        "log_softmax",
        lambda x: F.log_softmax(x, 0),
        lambda x: ref.log_softmax(x, 0),
        [(90, 70)],
        grad_atol=4e-7,
    ),
    step("softmax-long", F.softmax, lambda x: np.exp(ref.log_softmax(x)), (3, 5500)),
    step("softmax-rows", F.softmax, lambda x: np.exp(ref.log_softmax(x)), (170, 101)),
    step("softmax-short", F.softmax, lambda x: np.exp(ref.log_softmax(x)), (8000, 5)),
    step("one_hot", lambda i: F.one_hot(i, 4), lambda i: np.eye(4, dtype="f")[i], labels(4, 2, 3)),
]
