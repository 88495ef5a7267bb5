"""TracedLayer turns an eager call into a program that accepts another batch size.
Recorded with paddlepaddle 1.8.5.
"""

import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers

rng = np.random.RandomState(112)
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


class TwoHeads(fluid.dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.conv = fluid.dygraph.Conv2D(2, 3, 3, stride=2, act="relu")
        self.head = fluid.dygraph.Linear(27, 4)

    def forward(self, image, shift):
        scores = self.head(layers.reshape(self.conv(image), [-1, 27])) + shift
        return scores, layers.softmax(scores)


with fluid.dygraph.guard(fluid.CPUPlace()):
    net = randomize(TwoHeads())
    example = [
        fluid.dygraph.to_variable(normal(2, 2, 7, 7)),
        fluid.dygraph.to_variable(normal(2, 4)),
    ]
    eager, traced = fluid.dygraph.TracedLayer.trace(net, inputs=example)
    results["eager.scores"], results["eager.softmax"] = [v.numpy() for v in eager]
    results["traced.scores"], results["traced.softmax"] = traced(example)
    other = [fluid.dygraph.to_variable(normal(5, 2, 7, 7)), fluid.dygraph.to_variable(normal(5, 4))]
    results["other.scores"], results["other.softmax"] = traced(other)

np.savez(sys.argv[1], **results)
