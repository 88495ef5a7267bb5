"""`autograd.jacobian` and `hessian`."""

from support.api_table import Row

import imperative as paddle

jacobian, hessian = paddle.autograd.jacobian, paddle.autograd.hessian
ALL = slice(None)


def row(name, function, *inputs):
    """`gradcheck` cannot see through a gradient, so test_jacobians.py checks the next order."""
    return Row(name, function, list(inputs), differentiable=False)


def mixed(x):
    return x * x.flip(-1) * x.sum(-1, keepdim=True)


def parts(matrix, *keys):
    return [matrix.shape, *[matrix[key] for key in keys]]


def blocks(nest):
    return [block[:] for each in nest for block in each]


ROWS = [
    row("jacobian", lambda x: parts(jacobian(mixed(x)[1:], x), ALL, 0, (1, 2), (ALL, 1)), (3,)),
    row("jacobian-of-a-number", lambda x: parts(jacobian(mixed(x).sum(), x), ALL, 1), (3,)),
    row("jacobian-batch", lambda x: parts(jacobian(mixed(x), x, 0), ALL, (ALL, 1), 0), (2, 3)),
    row("jacobian-lists", lambda x, y: blocks(jacobian([x * y[0], y * y], [x, y])), (2,), (3,)),
    row("jacobian-operators", lambda x: jacobian(mixed(x), x) * 2 + 1, (3,)),
    row("hessian", lambda x: parts(hessian(mixed(x).sum(), x), ALL, 1), (3,)),
    row("hessian-batch", lambda x: hessian(mixed(x).sum(1), x, 0)[:], (2, 3)),
    row("hessian-list", lambda x, y: blocks(hessian((x * x * y).sum(), [x, y])), (2,), (1,)),
]
