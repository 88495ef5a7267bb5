import numpy as np
from support.case import BOX, Case

import imperative.nn.functional as F

CASES = [
    Case("normalize", F.normalize, lambda x: x / np.linalg.norm(x, axis=1, keepdims=True), [BOX]),
]
