"""Grouped, dilated, depthwise, SAME, unevenly padded and channels-last convolutions.
Recorded with paddlepaddle 3.3.1.
"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

rng = np.random.RandomState(323)
results = {}


def normal(*shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype("float32")


def randomize(model, scale=0.3):
    """Give every trainable parameter values from rng; vectors other than biases stay near 1."""
    for name, p in sorted(model.state_dict().items()):
        if name.endswith(("_mean", "_variance")):
            continue
        if len(p.shape) > 1 or name.endswith("bias"):
            p.set_value(normal(*p.shape, scale=scale))
        else:
            p.set_value(1 + normal(*p.shape, scale=0.1))
    return model


def record(name, function, *arrays):
    """Store the output and the gradient of a random projection of it for every input."""
    inputs = [paddle.to_tensor(a, stop_gradient=False) for a in arrays]
    out = function(*inputs)
    (out * paddle.to_tensor(np.asarray(normal(*out.shape)))).sum().backward()
    results[name] = out.numpy()
    for i, tensor in enumerate(inputs):
        results[f"{name}.grad{i}"] = tensor.grad.numpy()


cases = {
    "plain": ((3, 4, 3, 3), {}),
    "pointwise_strided": ((3, 4, 1, 1), {"stride": 2}),
    "grouped": ((6, 2, 3, 3), {"groups": 2, "padding": 1, "stride": (1, 2)}),
    "depthwise_doubled": ((8, 1, 3, 3), {"groups": 4, "padding": 1, "stride": 2}),
    "dilated": ((2, 4, 3, 2), {"dilation": (2, 3), "padding": (2, 1)}),
    "same_even_kernel": ((2, 4, 4, 2), {"padding": "SAME"}),
    "same_strided": ((2, 4, 3, 3), {"padding": "same", "stride": 2}),
    "valid": ((2, 4, 2, 3), {"padding": "VALID", "stride": 2}),
    "uneven": ((2, 4, 3, 3), {"padding": [0, 2, 1, 0]}),
}
for name, (shape, options) in cases.items():
    arrays = normal(1, 4, 7, 6), normal(*shape, scale=0.3), normal(shape[0])
    record(name, lambda x, w, b: F.conv2d(x, w, b, **options), *arrays)

record(
    "nhwc",
    lambda x, w: F.conv2d(x, w, padding=1, data_format="NHWC"),
    normal(2, 5, 4, 3),
    normal(2, 3, 3, 3),
)
record("one_d", lambda x, w: F.conv1d(x, w, stride=2, padding=2), normal(2, 3, 11), normal(4, 3, 4))
record(
    "transposed_grouped",
    lambda x, w: F.conv2d_transpose(x, w, stride=2, padding=1, dilation=2, groups=2),
    normal(2, 4, 3, 4),
    normal(4, 1, 3, 3),
)
record(
    "transposed_sized",
    lambda x, w: F.conv2d_transpose(x, w, stride=2, output_size=[8, 9]),
    normal(1, 2, 3, 4),
    normal(2, 2, 3, 3),
)
reflecting = randomize(nn.Conv2D(2, 2, 3, padding=1, padding_mode="reflect"))
record("reflect", reflecting, normal(1, 2, 4, 5))

np.savez(sys.argv[1], **results)
