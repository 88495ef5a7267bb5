"""Draws have no reference to equal, so `test_random.py` checks their distributions."""

import math
from statistics import NormalDist

import imperative as paddle
import imperative.nn.functional as F
from imperative.nn import initializer


def truncated(mean, std, low, high):
    def tail(x):
        return math.erfc((min(max(x, low), high) - mean) / std / math.sqrt(2))

    def draw(n):
        how = initializer.TruncatedNormal(mean, std, low, high)
        return paddle.create_parameter([n], "float32", default_initializer=how)

    return draw, lambda x: (tail(low) - tail(x)) / (tail(low) - tail(high))


# How to draw n values, and the probability that one is at most x.
DRAWS = {
    "rand": (lambda n: paddle.rand([n]), lambda x: x),
    "uniform": (lambda n: paddle.uniform([n], "float64", -3, 5), lambda x: (x + 3) / 8),
    "randn": (lambda n: paddle.randn([n + 1]), NormalDist().cdf),
    "normal": (lambda n: paddle.normal(2, 3, [n]), NormalDist(2, 3).cdf),
    "normal-tensor": (lambda n: paddle.normal(paddle.ones([n]), 3), NormalDist(1, 3).cdf),
    "truncated": truncated(1, 3, -2, 2),
    "truncated-wide": truncated(0, 0.02, -2, 2),
    "truncated-tail": truncated(0, 1, 9, 10),
    "randint": (lambda n: paddle.randint(-2, 8, [n]), lambda x: (x + 3) / 10),
    "randperm": (lambda n: paddle.randperm(n)[: n // 2] / n, lambda x: x),
    "dropout": (lambda n: F.dropout(paddle.ones([n]), 0.2), lambda x: 1 if x == 1.25 else 0.2),
}
