import numpy as np
from support.case import Case

import imperative.nn.functional as F

CASES = [
    *(
        Case(
            f"pad-{mode}",
            lambda x, mode=mode: F.pad(x, [1, 3, 2, 0], mode),
            lambda x, own=own: np.pad(x, [(0, 0), (0, 0), (2, 0), (1, 3)], own),
            [(2, 3, 4, 5)],
        )
        for mode, own in [
            ("constant",) * 2,
            ("reflect",) * 2,
            ("replicate", "edge"),
            ("circular", "wrap"),
        ]
    ),
]
