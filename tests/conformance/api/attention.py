"""Attention's options."""

import numpy as np
from support.api_table import Row

import imperative as paddle

F, nn = paddle.nn.functional, paddle.nn
HEADS = [(2, 9, 2, 4), (2, 11, 2, 4), (2, 11, 2, 4)]
SEEN = np.arange(99).reshape(1, 1, 9, 11) % 3 > 0


def attention(name, inputs, **options):
    return Row(
        f"F.scaled_dot_product_attention-{name}",
        lambda *x: F.scaled_dot_product_attention(*x, **options),
        inputs,
        atol=3e-6,
    )


ROWS = [
    attention("plain", HEADS),
    attention("causal", HEADS, is_causal=True),
    attention("bool", [*HEADS, SEEN]),
    attention("bias", [*HEADS, (2, 1, 9, 11)]),
    attention("scale", HEADS, scale=0.3),
    attention("grouped", [(2, 9, 4, 4), *HEADS[1:]], enable_gqa=True),
    attention("one-query", [(2, 1, 2, 4), *HEADS[1:]]),
    attention("not-training", HEADS, dropout_p=0.5, training=False),
    Row(
        "F.flash_attention.flash_attention",
        lambda *x: F.flash_attention.flash_attention(*x, causal=True, return_softmax=True),
        HEADS,
        atol=3e-6,
    ),
]
