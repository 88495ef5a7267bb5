"""Batch, group, layer and instance normalization and PReLU in training and evaluation.
Recorded with paddlepaddle 3.3.1.
"""

import sys

import numpy as np
import paddle
from paddle import nn

rng = np.random.RandomState(733)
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


def record_state(prefix, model):
    for name, value in model.state_dict().items():
        results[prefix + name] = value.numpy()


cases = {
    "batch2d": (nn.BatchNorm2D(4), (3, 4, 3, 2)),
    "batch1d": (nn.BatchNorm1D(5, momentum=0.6, epsilon=1e-2), (4, 5)),
    "batch_frozen": (nn.BatchNorm2D(4, use_global_stats=True), (2, 4, 3, 2)),
    "group": (nn.GroupNorm(2, 4), (2, 4, 3, 2)),
    "layer": (nn.LayerNorm(6), (2, 3, 6)),
    "instance": (nn.InstanceNorm2D(4), (2, 4, 3, 3)),
    "prelu_shared": (nn.PReLU(), (2, 4, 3)),
    "prelu_channel": (nn.PReLU(4), (2, 4, 3, 2)),
}
for name, (layer, shape) in cases.items():
    randomize(layer)
    record(name + ".first", layer, 2 * normal(*shape) + 1)
    record(name + ".second", layer, normal(*shape) - 0.5)
    for key, p in layer.named_parameters():
        if not p.stop_gradient:
            results[f"{name}.summed_grad.{key}"] = p.grad.numpy()
    layer.eval()
    record(name + ".eval", layer, normal(*shape))
    record_state(name + ".state.", layer)

np.savez(sys.argv[1], **results)
