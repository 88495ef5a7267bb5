import numpy as np
from support.case import BOX, Case

import imperative.nn.functional as F


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def attention(q, k, v, bias):
    powers = np.exp(np.einsum("nqhd,nkhd->nhqk", q, k) / np.sqrt(q.shape[-1]) + bias)
    weights = powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300)
    return np.einsum("nhqk,nkhd->nqhd", weights, v)


SEEN = np.tri(3, 5, -1, bool)  # the first query sees nothing
HEADS = [(2, 3, 2, 4), (2, 5, 2, 4), (2, 5, 2, 3)]

CASES = [
    Case("normalize", F.normalize, unit, [BOX]),
    Case(
        "cosine_similarity",
        F.cosine_similarity,
        lambda x, y: (unit(x) * unit(y)).sum(1),
        [BOX, (1, 4, 5)],
        atol=1e-7,
    ),
    Case(
        "attention-masked",
        F.scaled_dot_product_attention,
        lambda q, k, v, seen: attention(q, k, v, np.where(seen, 0, -np.inf)),
        [*HEADS, SEEN],
        atol=2e-7,
    ),
    Case(
        "attention-biased", F.scaled_dot_product_attention, attention, [*HEADS, (3, 5)], atol=2e-7
    ),
    Case(
        "attention-causal",
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        lambda q, k, v: attention(q, k, v, np.where(np.tri(131), 0, -np.inf)),
        [(1, 131, 2, 12)] * 3,
        atol=4e-7,
    ),
]
