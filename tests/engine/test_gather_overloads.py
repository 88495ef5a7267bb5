"""`gather` and `index_select` also take PyTorch's arguments, as they do in Paddle."""

import pytest

import imperative as paddle


def test_an_axis_before_the_index():
    x, column = paddle.to_tensor([[1, 2], [3, 4]]), paddle.to_tensor([[1], [0]])
    assert x.gather(1, column).tolist() == x.gather(dim=1, index=column).tolist() == [[2], [3]]
    assert (
        x.gather(column, 1).tolist() == x.index_select(1, column[:, 0]).tolist() == [[2, 1], [4, 3]]
    )
    with pytest.raises(TypeError, match="not both"):
        x.gather(column, 1, dim=1)
