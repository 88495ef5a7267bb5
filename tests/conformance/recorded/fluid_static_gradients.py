"""fluid.gradients with seeds and stop_gradient, and append_backward with no_grad_set.
Recorded with paddlepaddle 1.8.5.
"""

import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers

rng = np.random.RandomState(230)
results = {}


def normal(*shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype("float32")


def attr(name, *shape, scale=0.3, mean=0.0, **options):
    values = normal(*shape, scale=scale) + np.float32(mean)
    return fluid.ParamAttr(
        name=name, initializer=fluid.initializer.NumpyArrayInitializer(values), **options
    )


exe = fluid.Executor(fluid.CPUPlace())
feed = {"a": normal(4, 3), "b": normal(3, 5), "seed": normal(4, 5)}

with fluid.program_guard(fluid.Program(), fluid.Program()):
    a, b, seed = fluid.data("a", [-1, 3]), fluid.data("b", [3, 5]), fluid.data("seed", [-1, 5])
    a.stop_gradient = b.stop_gradient = False
    product = layers.matmul(a, b)
    gate = layers.sigmoid(product)
    gate.stop_gradient = True
    out = layers.tanh(product) * gate + layers.square(product)
    grads = fluid.gradients([out], [a, b], target_gradients=[seed])
    results["seeded.out"], results["seeded.a"], results["seeded.b"] = exe.run(
        feed=feed, fetch_list=[out] + grads
    )

with fluid.program_guard(fluid.Program(), fluid.Program()):
    a = fluid.data("a", [-1, 3])
    a.stop_gradient = False
    rows = layers.reduce_mean(layers.exp(a * 0.5) * a, dim=1, keep_dim=True)
    [grad] = fluid.gradients(rows, a)
    results["rows"], results["rows.a"] = exe.run(feed={"a": feed["a"]}, fetch_list=[rows, grad])

with fluid.program_guard(fluid.Program(), fluid.Program()):
    a = layers.data("a", [3])
    h = layers.fc(a, 3, act="tanh", param_attr=attr("tied", 3, 3), bias_attr=attr("skipped", 3))
    h = layers.fc(
        h, 3, act="tanh", param_attr=fluid.ParamAttr(name="tied"), bias_attr=attr("kept", 3)
    )
    h = layers.fc(h, 2, param_attr=attr("frozen", 3, 2, trainable=False), bias_attr=False)
    loss = layers.mean(layers.square(h))
    pairs = fluid.backward.append_backward(loss, no_grad_set={"skipped"})
    results["pairs"] = np.array(sorted("%s %s" % (p.name, g.name) for p, g in pairs))
    exe.run(fluid.default_startup_program())
    fetched = exe.run(feed={"a": feed["a"]}, fetch_list=[loss, "tied@GRAD", "kept@GRAD"])
    results["loss"], results["tied.grad"], results["kept.grad"] = fetched

np.savez(sys.argv[1], **results)
