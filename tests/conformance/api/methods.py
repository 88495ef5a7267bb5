"""Tensor's methods that are no function at the top level, and the forms in place."""

from support.api_table import Between, Row

import imperative as paddle

ROWS = [
    Row("Tensor.T", lambda x: x.T, [(2, 3, 4)]),
    Row("Tensor.add_", lambda x, y: paddle.log(x).add_(y), [Between(1, 2), (4,)]),
]
