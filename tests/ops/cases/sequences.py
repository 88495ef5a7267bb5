import numpy as np
from support import references as ref
from support.case import Case, labels

import imperative as paddle
import imperative.nn.functional as F


def lstm(x, w_ih, w_hh):
    cell = paddle.nn.LSTMCell(3, 2, bias_ih_attr=False, bias_hh_attr=False)
    del cell.weight_ih, cell.weight_hh
    cell.weight_ih, cell.weight_hh = w_ih, w_hh
    outputs, (hidden, memory) = paddle.nn.RNN(cell)(x)
    return outputs, hidden, memory


CASES = [
    Case(
        "embedding",
        lambda w, i: F.embedding(i, w, 2),
        lambda w, i: w[i] * (i != 2)[..., None],
        [(50, 300), labels(50, 9, 31)],
        is_linear=True,
    ),
    Case("lstm", lstm, ref.lstm, [(2, 5, 3), (8, 3), (8, 2)], outputs=3),
    Case(
        "attention",
        F.scaled_dot_product_attention,
        lambda q, k, v: np.einsum(
            "bhij,bjhd->bihd", np.exp(ref.log_softmax(np.einsum("bihd,bjhd->bhij", q, k) / 2)), v
        ),
        [(2, 3, 2, 4), (2, 5, 2, 4), (2, 5, 2, 4)],
    ),
]
