"""interpolate, pixel_shuffle and pad, with their coordinate and ordering conventions.
Recorded with paddlepaddle 3.3.1.
"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

rng = np.random.RandomState(624)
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
    "nearest_double": {"scale_factor": 2},
    "nearest_sized": {"size": (7, 5)},
    "bilinear_double": {"scale_factor": 2, "mode": "bilinear"},
    "bilinear_sized": {"size": (7, 4), "mode": "bilinear"},
    "bilinear_aligned": {"size": (7, 9), "mode": "bilinear", "align_corners": True},
    "bilinear_origin": {"size": (7, 9), "mode": "bilinear", "align_mode": 1},
    "bicubic": {"size": (7, 9), "mode": "bicubic"},
    "area": {"size": (2, 4), "mode": "area"},
}
for name, options in cases.items():
    record(name, lambda x: F.interpolate(x, **options), normal(1, 2, 5, 6))
record("upsample_layer", nn.Upsample(scale_factor=(2, 3), mode="bilinear"), normal(2, 1, 3, 2))
record("pixel_shuffle", nn.PixelShuffle(2), normal(1, 8, 2, 3))
for mode in ["constant", "reflect", "replicate", "circular"]:
    record("pad_" + mode, lambda x: F.pad(x, [1, 2, 0, 1], mode=mode), normal(1, 2, 3, 4))
record("pad_every_axis", lambda x: F.pad(x, [1, 0, 0, 2], value=0.5), normal(2, 3))

np.savez(sys.argv[1], **results)
