"""Elementwise and special functions."""

import numpy as np
from support.api_table import Between, Row

import imperative as paddle

ANY, UNIT, POSITIVE = (3, 4), Between(-0.9, 0.9), Between(0.3, 4)
EDGES = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1.5, -2])
WHOLE, OTHERS = np.int32([[0, 12, -20, 7], [1, -1, 90, 64]]), np.int32([0, 8, 6, 3])
BYTES, COUNTS = np.int8([[1], [-8], [5], [-128]]), np.int8([0, 1, 7, 9, -1])


def row(name, *inputs, **options):
    function = name.partition("-")[0]
    return Row(name, lambda *x: getattr(paddle, function)(*x), list(inputs), **options)


ROWS = [
    *(row(name, UNIT) for name in ("acos", "asin", "atanh", "erfinv")),
    *(row(name, ANY) for name in ("atan", "sinh", "cosh", "asinh", "stanh", "deg2rad", "rad2deg")),
    *(row(name, ANY) for name in ("trunc", "frac", "positive", "i0", "i0e", "i1", "i1e")),
    *(row(name, POSITIVE) for name in ("lgamma", "gammaln", "digamma")),
    *(row(name, ANY, (4,)) for name in ("hypot", "logaddexp", "fmax", "fmin", "copysign", "ldexp")),
    *(row(name, EDGES) for name in ("signbit", "isposinf", "isneginf", "nan_to_num")),
    *(row(f"{name}-nan", EDGES, EDGES[::-1].copy()) for name in ("fmax", "fmin")),
    *(row(name, WHOLE, OTHERS) for name in ("gcd", "lcm", "logical_xor")),
    *(row(name, BYTES, COUNTS) for name in ("bitwise_left_shift", "bitwise_right_shift")),
    # Paddle has no gradient for the first operand.
    *(row(name, POSITIVE, POSITIVE, recorded_grad=False) for name in ("gammainc", "gammaincc")),
    row("atan2", ANY, ANY),
    row("atan2-edges", *np.meshgrid(EDGES, EDGES)),
    row("acosh", Between(1.1, 9)),
    row("sinc", ANY, atol=5e-6),  # Paddle's gradient cancels near 0
    row("logit", Between(0.05, 0.95)),
    row("frexp", np.float32([0, 8, -3, 0.1, 1e20])),
    row("nextafter", EDGES[1:], EDGES[:0:-1].copy(), rtol=0, atol=0),
    row("heaviside", np.float32([-2, 0, 3, 0]), ANY),
    row("copysign-integers", WHOLE, -OTHERS),
    row("trunc-integers", WHOLE),
    Row("logit-eps", lambda x: paddle.logit(x, 0.2), [Between(-0.2, 1.2)]),
    Row("stanh-scales", lambda x: paddle.stanh(x, 0.3, 2.0), [ANY]),
    Row("copysign-number", lambda x: paddle.copysign(x, -0.0), [ANY]),
    Row("nan_to_num-given", lambda x: paddle.nan_to_num(x, 1.0, 2.0, 3.0), [EDGES]),
    Row("polygamma", lambda x: [paddle.polygamma(x, n) for n in (0, 1, 3)], [Between(1, 4)]),
    Row("multigammaln", lambda x: paddle.multigammaln(x, 3), [Between(1.5, 5)]),
    Row(
        "bitwise_right_shift-logical",
        lambda x, y: paddle.bitwise_right_shift(x, y, is_arithmetic=False),
        [BYTES, COUNTS],
    ),
    Row("add-alpha", lambda x, y: paddle.add(x, y, alpha=2.5), [ANY, (4,)]),
    Row("subtract-alpha", lambda x, y: paddle.subtract(x, y, alpha=-3), [ANY, (4,)]),
]
