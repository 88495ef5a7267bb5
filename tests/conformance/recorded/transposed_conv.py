"""Transposed convolution in eight geometries with the gradients of a mean squared error.
Recorded with paddlepaddle 3.3.1.
"""

import sys

import numpy as np
import paddle
from paddle import nn

rng = np.random.RandomState(801)
results = {}


def normal(*shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype("float32")


def leaf(values):
    return paddle.to_tensor(values, stop_gradient=False)


# Pairs are (height, width).
GEOMETRIES = [
    # image, channels in and out, kernel, stride, padding, output_padding
    ((5, 5), 1, 1, (3, 3), (2, 2), (0, 0), (0, 0)),
    ((5, 5), 1, 1, (3, 3), (2, 2), (1, 1), (0, 0)),
    ((7, 5), 1, 1, (1, 3), (2, 2), (1, 1), (0, 0)),
    ((5, 7), 1, 1, (1, 3), (1, 1), (1, 1), (0, 0)),
    ((5, 8), 3, 1, (3, 3), (2, 2), (1, 1), (0, 0)),
    ((5, 5), 1, 3, (3, 3), (2, 2), (1, 1), (0, 0)),
    ((5, 5), 5, 3, (3, 3), (2, 2), (1, 1), (1, 1)),
    ((9, 9), 3, 3, (5, 3), (3, 2), (1, 0), (0, 1)),
]
for i, (size, channels, filters, kernel, stride, padding, extra) in enumerate(GEOMETRIES):
    layer = nn.Conv2DTranspose(
        channels, filters, kernel, stride=stride, padding=padding, output_padding=extra
    )
    layer.weight.set_value(normal(channels, filters, *kernel, scale=0.5))
    layer.bias.set_value(normal(filters))
    x = leaf(normal(1, channels, *size))
    out = layer(x)
    loss = nn.MSELoss()(out, paddle.zeros_like(out))
    loss.backward()
    found = {
        "out": out,
        "loss": loss,
        "x_grad": x.grad,
        "w_grad": layer.weight.grad,
        "b_grad": layer.bias.grad,
    }
    for name, value in found.items():
        results[f"case{i}.{name}"] = value.numpy()

np.savez(sys.argv[1], **results)
