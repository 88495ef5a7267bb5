"""A static classifier with a free batch size, Adam, and a test clone using running statistics.
Recorded with paddlepaddle 1.8.5.
"""

import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers

rng = np.random.RandomState(316)
results = {}


def normal(*shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype("float32")


def attr(name, *shape, scale=0.3, mean=0.0, **options):
    values = normal(*shape, scale=scale) + np.float32(mean)
    return fluid.ParamAttr(
        name=name, initializer=fluid.initializer.NumpyArrayInitializer(values), **options
    )


def stored(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


image = fluid.data("image", [None, 1, 10, 10], "float32")
label = fluid.data("label", [None, 1], "int64")
h = layers.conv2d(image, 4, 3, padding=1, param_attr=attr("conv.w", 4, 1, 3, 3), bias_attr=False)
h = layers.batch_norm(
    h, act="relu", moving_mean_name="norm.mean", moving_variance_name="norm.variance"
)
h = layers.pool2d(h, 2, "max", 2)
probabilities = layers.fc(
    h, 5, act="softmax", param_attr=attr("fc.w", 100, 5, scale=0.1), bias_attr=attr("fc.b", 5)
)
loss = layers.mean(layers.cross_entropy(probabilities, label))
accuracy = layers.accuracy(probabilities, label, k=2)
test_program = fluid.default_main_program().clone(for_test=True)
fluid.optimizer.Adam(learning_rate=0.01, epsilon=1e-4).minimize(loss)

exe = fluid.Executor(fluid.CPUPlace())
exe.run(fluid.default_startup_program())


def batch(size):
    return {"image": normal(size, 1, 10, 10), "label": rng.randint(0, 5, (size, 1)).astype("int64")}


results["history"] = np.array(
    [exe.run(feed=batch(size), fetch_list=[loss, accuracy]) for size in (6, 3, 8, 5)]
)
results["test.probabilities"], results["test.loss"] = exe.run(
    test_program, batch(7), [probabilities, loss]
)
results["static_shape"] = np.array(h.shape)
for name in [
    "conv.w",
    "fc.w",
    "fc.b",
    "batch_norm_0.w_0",
    "batch_norm_0.b_0",
    "norm.mean",
    "norm.variance",
]:
    results[name] = stored(name)

np.savez(sys.argv[1], **results)
