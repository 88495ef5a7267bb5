"""One Layer gives the same values and gradients eagerly and in a static program.
Recorded with paddlepaddle 1.8.5.
"""

import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers

rng = np.random.RandomState(320)
results = {}


def normal(*shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype("float32")


def leaf(values):
    variable = fluid.dygraph.to_variable(values)
    variable.stop_gradient = False
    return variable


class Energy(fluid.Layer):
    def forward(self, x):
        self.positive = layers.relu(x)
        return layers.reduce_sum(layers.elementwise_mul(self.positive, self.positive))


class Stack(fluid.Layer):
    def __init__(self, first, second):
        super().__init__()
        self.first = fluid.dygraph.Linear(2, 3, fluid.ParamAttr(initializer=first))
        self.second = fluid.dygraph.Linear(3, 4, fluid.ParamAttr(initializer=second))

    def forward(self, x):
        return layers.reduce_sum(self.second(self.first(x)))


vector, matrix = normal(6), normal(2, 2)
starts = {
    "constant": [fluid.initializer.Constant(0.1), fluid.initializer.Constant(0.1)],
    "random": [
        fluid.initializer.NumpyArrayInitializer(normal(*shape)) for shape in [(2, 3), (3, 4)]
    ],
}

with fluid.dygraph.guard(fluid.CPUPlace()):
    energy = Energy()
    out = energy(leaf(vector))
    out.backward()
    results["eager.energy"], results["eager.positive_grad"] = (
        out.numpy(),
        energy.positive.gradient(),
    )
    for name, start in starts.items():
        stack = Stack(*start)
        out = stack(fluid.dygraph.to_variable(matrix))
        out.backward()
        results["eager.%s" % name], results["eager.%s.grad" % name] = (
            out.numpy(),
            stack.first.weight.gradient(),
        )

exe = fluid.Executor(fluid.CPUPlace())
with fluid.program_guard(fluid.Program(), fluid.Program()):
    energy = Energy()
    out = energy(layers.data("vector", shape=[6], append_batch_size=False))
    # parameter_list may name an intermediate result.
    [(_, grad)] = fluid.backward.append_backward(out, parameter_list=[energy.positive.name])
    fetched = exe.run(feed={"vector": vector}, fetch_list=[out.name, grad.name])
    results["static.energy"], results["static.positive_grad"] = fetched
for name, start in starts.items():
    with fluid.program_guard(fluid.Program(), fluid.Program()):
        stack = Stack(*start)
        out = stack(layers.data("matrix", shape=[2, 2], append_batch_size=False))
        [(_, grad)] = fluid.backward.append_backward(out, parameter_list=[stack.first.weight.name])
        exe.run(fluid.default_startup_program())
        fetched = exe.run(feed={"matrix": matrix}, fetch_list=[out, grad])
        results["static.%s" % name], results["static.%s.grad" % name] = fetched

np.savez(sys.argv[1], **results)
