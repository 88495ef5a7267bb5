"""Looking up rows."""

import pytest

import imperative as paddle
import imperative.nn.functional as F


@pytest.mark.parametrize("sparse", [False, True])
def test_lazy_adam_leaves_the_unread_rows_of_a_sparse_lookup_alone(sparse):
    weight = paddle.create_parameter([2, 3], "float32")
    optimizer = paddle.optimizer.Adam(0.1, parameters=[weight], lazy_mode=True)
    for row in 0, 1:
        before = weight[0].tolist()
        F.embedding(paddle.to_tensor([row]), weight, sparse=sparse).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    assert (weight[0].tolist() == before) == sparse
