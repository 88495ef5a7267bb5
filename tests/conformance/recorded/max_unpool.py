"""max_unpool2d scatters to flat positions, so a wider output shears the picture.
Recorded with paddlepaddle 3.3.1.
"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

rng = np.random.RandomState(441)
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


ramp = paddle.to_tensor(np.arange(1, 17, dtype="float32").reshape(1, 1, 4, 4))
peaks, where = F.max_pool2d(ramp, 2, 2, return_mask=True)
results["ramp.peaks"], results["ramp.where"] = peaks.numpy(), where.numpy()
results["ramp.default"] = F.max_unpool2d(peaks, where, 2, 2).numpy()
results["ramp.five"] = F.max_unpool2d(peaks, where, 2, 2, output_size=(5, 5)).numpy()


def round_trip(x, kernel, padding=0):
    peaks, where = F.max_pool2d(x, kernel, padding=padding, return_mask=True)
    return F.max_unpool2d(peaks, where, kernel, padding=padding, output_size=x.shape)


record("even", lambda x: round_trip(x, 2), normal(2, 3, 6, 4))
record("odd", lambda x: round_trip(x, 2), normal(2, 2, 7, 7))
record("padded", lambda x: round_trip(x, 3, padding=1), normal(1, 2, 7, 7))
record("oblong", lambda x: round_trip(x, (2, 3)), normal(1, 2, 6, 9))
pool, unpool = nn.MaxPool2D(2, return_mask=True), nn.MaxUnPool2D(2)
record("layers", lambda x: unpool(*pool(x)), normal(2, 2, 4, 6))

np.savez(sys.argv[1], **results)
