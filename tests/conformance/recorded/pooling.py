"""Max, average and adaptive pooling with ceil_mode, exclusive, SAME padding and masks.
Recorded with paddlepaddle 3.3.1.
"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

rng = np.random.RandomState(156)
results = {}


def normal(*shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype("float32")


def record(name, function, *arrays):
    """Store the output and the gradient of a random projection of it for every input."""
    inputs = [paddle.to_tensor(a, stop_gradient=False) for a in arrays]
    out = function(*inputs)
    (out * paddle.to_tensor(np.asarray(normal(*out.shape)))).sum().backward()
    results[name] = out.numpy()
    for i, tensor in enumerate(inputs):
        results[f"{name}.grad{i}"] = tensor.grad.numpy()


cases = {
    "max": lambda x: F.max_pool2d(x, 2),
    "max_overlapping": lambda x: F.max_pool2d(x, 3, stride=2, padding=1),
    "max_ceil": lambda x: F.max_pool2d(x, (2, 3), stride=2, ceil_mode=True),
    "max_same": lambda x: F.max_pool2d(x, 3, stride=2, padding="SAME"),
    "avg": lambda x: F.avg_pool2d(x, 2),
    "avg_exclusive": lambda x: F.avg_pool2d(x, 3, stride=2, padding=1),
    "avg_inclusive": lambda x: F.avg_pool2d(x, 3, stride=2, padding=1, exclusive=False),
    "avg_ceil": lambda x: F.avg_pool2d(x, (2, 3), stride=2, ceil_mode=True),
    "adaptive_avg": lambda x: F.adaptive_avg_pool2d(x, (3, 5)),
    "adaptive_avg_global": nn.AdaptiveAvgPool2D(1),
    "adaptive_max": lambda x: F.adaptive_max_pool2d(x, (4, 3)),
}
for name, function in cases.items():
    record(name, function, normal(2, 2, 7, 8))

x = paddle.to_tensor(normal(2, 2, 7, 8))
results["mask_padded"] = F.max_pool2d(x, 3, stride=2, padding=1, return_mask=True)[1].numpy()
results["mask_adaptive"] = F.adaptive_max_pool2d(x, (4, 3), return_mask=True)[1].numpy()
record("max_one_d", lambda x: F.max_pool1d(x, 3, stride=2), normal(2, 3, 10))

np.savez(sys.argv[1], **results)
