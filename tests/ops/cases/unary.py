import math

import numpy as np
from support.case import BOX, LARGE, Case, Last, Positive

import imperative as paddle
import imperative.nn.functional as F

CASES = [
    *(
        Case(f"{name}-{len(shape)}d", getattr(paddle, name), reference, [kind(shape)])
        for name, reference, kind in [
            ("neg", np.negative, tuple),
            ("abs", np.abs, tuple),
            ("sign", np.sign, tuple),
            ("floor", np.floor, tuple),
            ("ceil", np.ceil, tuple),
            ("round", np.round, tuple),
            ("exp", np.exp, tuple),
            ("log", np.log, Positive),
            ("log1p", np.log1p, Positive),
            ("expm1", np.expm1, tuple),
            ("erf", np.vectorize(math.erf), tuple),
            ("sqrt", np.sqrt, Positive),
            ("rsqrt", lambda x: x**-0.5, Positive),
            ("square", np.square, tuple),
            ("sin", np.sin, tuple),
            ("cos", np.cos, tuple),
            ("tanh", np.tanh, tuple),
            ("sigmoid", lambda x: (1 + np.tanh(x / 2)) / 2, tuple),
        ]
        for shape in [(), (70, 61)]
    ),
    Case("erf-large", lambda x: (3 * x).erf(), lambda x: np.vectorize(math.erf)(3 * x), [LARGE]),
    Case(
        "gelu-large",
        lambda x: F.gelu(3 * x),
        lambda x: 1.5 * x * np.vectorize(math.erfc)(-3 * x / 2**0.5),
        [LARGE],
        atol=2e-6,
    ),
    Case("relu", F.relu, lambda x: np.maximum(x, 0), [(3, 5)]),
    Case("relu-large", F.relu, lambda x: np.maximum(x, 0), [Last(LARGE)]),
    Case("gelu", F.gelu, lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2, [BOX]),
]
