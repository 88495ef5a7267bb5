import numpy as np
from support.case import Case, IntegerCase

import imperative as paddle
import imperative.nn.functional as F
from imperative.nn.functional.attention import attend_with_weights


def weights(q, k, bias):
    k = k.repeat(q.shape[2] // k.shape[2], 2)
    powers = np.exp(np.einsum("nqhd,nkhd->nhqk", q, k) / np.sqrt(q.shape[-1]) + bias)
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300)


def weighted(weights, v):
    return np.einsum("nhqk,nkhd->nqhd", weights, v.repeat(weights.shape[1] // v.shape[2], 2))


def attention(q, k, v, bias=0):
    return weighted(weights(q, k, bias), v)


def hiding(seen):
    return np.where(seen, 0, -np.inf)


def causal(*inputs):
    return F.scaled_dot_product_attention(*inputs, is_causal=True)


def causal_reference(q, k, v, bias=0):
    return attention(q, k, v, bias + hiding(np.tri(q.shape[1], k.shape[1])))


SEEN = np.tri(3, 5, -1, bool)  # the first query sees nothing
HEADS = [(2, 3, 2, 4), (2, 5, 2, 4), (2, 5, 2, 3)]

CASES = [
    Case(
        "attention-masked",
        F.scaled_dot_product_attention,
        lambda q, k, v, seen: attention(q, k, v, hiding(seen)),
        [*HEADS, SEEN],
        atol=2e-7,
    ),
    Case(
        "attention-biased", F.scaled_dot_product_attention, attention, [*HEADS, (3, 5)], atol=2e-7
    ),
    Case("attention-causal", causal, causal_reference, [(1, 131, 2, 12)] * 3, atol=4e-7),
    Case(
        "attention-grouped",
        causal,
        causal_reference,
        [(2, 7, 6, 5), (2, 9, 2, 5), (2, 9, 2, 3), (2, 1, 1, 9)],
        atol=4e-7,
    ),
    Case(
        "attention-packed",
        lambda qkv: causal(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2]),
        lambda qkv: causal_reference(*qkv.transpose(2, 0, 1, 3, 4)),
        [(2, 11, 3, 2, 4)],
        atol=4e-7,
    ),
    Case(
        "attention-decoding",
        F.scaled_dot_product_attention,
        attention,
        [(1, 1, 4, 33), (1, 261, 4, 33), (1, 261, 4, 5)],
        atol=4e-7,
    ),
    Case(
        "attention-weights",
        lambda *inputs: attend_with_weights(*inputs, None, is_causal=True)[0],
        causal_reference,
        [(1, 131, 2, 12)] * 3,
        atol=4e-7,
    ),
]


def packed(x, y):
    qkv = paddle.stack([x * 0, y * 0, x], 1)
    return F.flash_attn_qkvpacked(qkv[:, None, :, None])[0]


INTEGER_CASES = [IntegerCase("F.flash_attn_qkvpacked", packed, rounds=True)]
WITHOUT_INTEGERS = ["sdp_kernel"]
