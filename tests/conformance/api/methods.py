"""Tensor's methods that are no function at the top level, forms in place, and keyword aliases."""

import numpy as np
from support.api_table import Between, Row

import imperative as paddle

F = paddle.nn.functional
BOX, MASK = (2, 3, 4), np.arange(12).reshape(3, 4) % 3 == 0


def changed(method, *args, inputs=(BOX,), **options):
    """What the tensor itself holds afterwards."""

    def call(x, *others):
        x = x * 1
        getattr(x, method)(*others, *args)
        return x

    return Row(f"Tensor.{method}", call, list(inputs), **options)


def constant(name, function, **options):
    return Row(name, function, [np.arange(24, dtype="float32").reshape(BOX)], **options)


def stored_in_out(x, y):
    out = paddle.zeros([3, 4])
    paddle.add(x, y, out=out)
    return out


ROWS = [
    Row("Tensor.T", lambda x: x.T, [BOX]),
    Row("Tensor.mT", lambda x: x.mT, [BOX]),
    Row("Tensor.softmax", lambda x: [x.softmax(0), x.softmax(dim=-1)], [BOX]),
    Row("Tensor.contiguous", lambda x: x.T.contiguous(), [BOX]),
    *[changed(f"{name}_") for name in ("abs", "cos", "exp", "neg", "sigmoid", "square", "tanh")],
    *[changed(f"{name}_", inputs=[Between(1, 2)]) for name in ("log", "rsqrt", "sqrt")],
    *[changed(f"{name}_", inputs=[BOX, Between(1, 2)]) for name in ("add", "div", "mul", "sub")],
    changed("pow_", 3),
    changed("clamp_", -0.5, 0.5),
    changed("cumsum_", 1),
    changed("triu_", 1),
    changed("reshape_", [4, 6]),
    changed("flatten_", 1),
    changed("unsqueeze_", 1),
    changed("squeeze_", inputs=[(3, 1, 2)]),
    changed("transpose_", [2, 0, 1]),
    changed("t_", inputs=[(3, 4)]),
    changed("cast_", "float64"),
    changed("less_than_", inputs=[BOX, BOX], differentiable=False),
    changed("logical_not_", inputs=[np.arange(3)]),
    changed("resize_", [5, 6], True, inputs=[np.ones(BOX, "float32")]),
    changed("apply_", lambda x: x + x, inputs=[np.ones(BOX, "float32")]),
    Row("where_", lambda c, x, y: paddle.where_(c, x * 1, y), [MASK, (3, 4), (3, 4)]),
    *[
        Row(f"F.{name}", lambda x, name=name: getattr(F, name)(x * 1), [BOX])
        for name in ("elu_", "hardtanh_", "leaky_relu_", "relu_", "softmax_", "tanh_")
    ],
    constant("Tensor.strides", lambda x: [x.strides, x.T.stride(), x[:, ::2].stride(1)]),
    constant(
        "Tensor.is_contiguous", lambda x: [y.is_contiguous() for y in (x, x.T, x[1], x[:, 1])]
    ),
    constant("Tensor.size", lambda x: [int(x.size), list(x.size()), x.size(-1), x.ndimension()]),
    constant("Tensor.itemsize", lambda x: [x.itemsize, x.long().element_size()]),
    constant("Tensor.data_ptr", lambda x: x[1].data_ptr() - x.data_ptr()),
    constant("Tensor.get_tensor", lambda x: np.array(x.value().get_tensor())),
    constant(
        "Tensor.new", lambda x: [x.new_ones(2, 3), x.int().new_zeros([2]), x.new_full([1], 7)]
    ),
    constant("Tensor.dtypes", lambda x: [x.bool(), x.byte(), x.char(), x.short(), x.double()]),
    constant("Tensor.type_as", lambda x: x.type_as(x.int())),
    Row("alias-input", lambda x, y: paddle.mul(input=x, other=y), [BOX, BOX]),
    Row("alias-dim", lambda x: paddle.cat(tensors=[x, x.flip(0)], dim=1), [BOX]),
    Row("alias-exponent", lambda x: paddle.pow(input=x, exponent=2), [BOX]),
    Row("alias-out", stored_in_out, [(3, 4), (4,)], traces=False),
    Row("alias-layer", lambda: paddle.nn.LayerNorm(4, eps=1e-3), [BOX], is_layer=True),
]
