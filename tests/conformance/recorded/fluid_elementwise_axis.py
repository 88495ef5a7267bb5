"""Broadcasting with axis=, reductions and the one-element shape of fluid scalars.
Recorded with paddlepaddle 1.8.5.
"""

import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers

rng = np.random.RandomState(37)
results = {}


def normal(*shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype("float32")


def leaf(values):
    variable = fluid.dygraph.to_variable(values)
    variable.stop_gradient = False
    return variable


cases = {
    "add_middle": (layers.elementwise_add, (3, 4), 1),
    "sub_leading": (layers.elementwise_sub, (2,), 0),
    "mul_channel": (layers.elementwise_mul, (3,), 1),
    "mul_trailing_one": (layers.elementwise_mul, (2, 1), 0),
    "div_default": (layers.elementwise_div, (4, 5), -1),
    "max_last": (layers.elementwise_max, (5,), -1),
    "min_leading": (layers.elementwise_min, (2, 3), 0),
}
with fluid.dygraph.guard(fluid.CPUPlace()):
    for name, (function, shape, axis) in cases.items():
        x, y = leaf(normal(2, 3, 4, 5)), leaf(rng.uniform(0.5, 1.5, shape).astype("float32"))
        out = function(x, y, axis=axis)
        layers.reduce_sum(out * fluid.dygraph.to_variable(normal(2, 3, 4, 5))).backward()
        results[name], results[name + ".x"], results[name + ".y"] = (
            out.numpy(),
            x.gradient(),
            y.gradient(),
        )

    x = fluid.dygraph.to_variable(normal(2, 3, 4))
    results["with_act"] = layers.elementwise_add(
        x, fluid.dygraph.to_variable(normal(3)), axis=1, act="relu"
    ).numpy()
    results["operators"] = ((1.5 - x) * x / 4 + x**2).numpy()
    results["sum_all"] = layers.reduce_sum(x).numpy()
    results["sum_all_kept"] = layers.reduce_sum(x, keep_dim=True).numpy()
    results["mean_all"] = layers.mean(x).numpy()
    results["mean_two_axes"] = layers.reduce_mean(x, dim=[0, -1]).numpy()
    results["max_kept"] = layers.reduce_max(x, dim=1, keep_dim=True).numpy()
    results["one_element"] = x[1, 2, 3].numpy()
    results["flatten"] = layers.flatten(x, axis=2).numpy()
    results["scale"] = layers.scale(x, scale=2.0, bias=1.0, bias_after_scale=False).numpy()
    results["leaky_relu"] = layers.leaky_relu(x).numpy()

np.savez(sys.argv[1], **results)
