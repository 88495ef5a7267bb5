"""The rarer eager layers and decays, and what a guard does to names, gradients and dropout.
Recorded with paddlepaddle 1.8.5.
"""

import sys
import warnings

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import dygraph, layers

rng = np.random.RandomState(21)
results = {}


def normal(*shape):
    return (0.5 * rng.standard_normal(shape)).astype("float32")


def variable(array):
    x = dygraph.to_variable(array)
    x.stop_gradient = array.dtype != "float32"
    return x


def record(layer, *arrays):
    """Its first result, and the gradients of its first input and of its parameters."""
    for p in layer.parameters():
        p.set_value(normal(*p.shape))
    inputs = [variable(x) for x in arrays]
    out = layer(*inputs)
    out = out[0] if isinstance(out, tuple) else out
    layers.reduce_sum(out * dygraph.to_variable(normal(*out.shape))).backward()
    results[layer.full_name()] = out.numpy()
    results[layer.full_name() + ".input"] = inputs[0].gradient()
    results.update({p.name: p.gradient() for p in layer.parameters() if not p.stop_gradient})


class Projection(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([3, 2])

    def forward(self, x):
        out = self._helper.create_variable_for_type_inference(self._helper.input_dtype(x))
        attrs = {"x_num_col_dims": 1, "y_num_col_dims": 1}
        self._helper.append_op("mul", {"X": x, "Y": self.weight}, {"Out": out}, attrs)
        out = fluid.core.ops.elementwise_mul(out, out, "axis", -1)
        return self._helper.append_activation(out, act="tanh")


with dygraph.guard(fluid.CPUPlace()):
    record(dygraph.GRUUnit(9), normal(2, 9), normal(2, 3))
    record(dygraph.Conv3D(2, 4, 2, padding=1, stride=2, act="tanh"), normal(1, 2, 3, 3, 3))
    bias = fluid.ParamAttr()
    record(dygraph.Conv3DTranspose(2, 3, 2, stride=2, bias_attr=bias), normal(1, 2, 2, 2, 2))
    record(dygraph.BilinearTensorProduct(3, 2, 4), normal(2, 3), normal(2, 2))
    record(dygraph.SpectralNorm([2, 3, 2], dim=1, power_iters=2), normal(2, 3, 2))
    record(dygraph.MSELoss(), normal(2, 3), normal(2, 3))
    record(dygraph.L1Loss("sum"), normal(2, 3), normal(2, 3))
    record(dygraph.BCELoss(), np.float32([[0.2, 0.7]]), np.float32([[0, 1]]))
    record(dygraph.NLLLoss(None, "sum", 1), normal(3, 4), np.int64([0, 1, 3]))
    record(Projection(), normal(2, 3))

with dygraph.guard(fluid.CPUPlace()):
    record(dygraph.Linear(3, 2), normal(2, 3))
    net = dygraph.Sequential(dygraph.LayerList([dygraph.GRUUnit(3)]))
    results["restarted"] = np.array(net[0][0].weight.name == "gru_unit_0.w_0")
    named = list(net.named_sublayers(include_sublayers=False, include_self=True))
    listed = net.sublayers(True), net.sublayers(False), named
    results["sublayers"] = np.array([len(each) for each in listed])
    results["truth"] = np.array([bool(variable(np.float32([x]))) for x in (-1, 0, 0.5)])

    linear, x = dygraph.Linear(3, 1), variable(normal(2, 3))
    linear.weight.set_value(normal(3, 1))
    early, late = layers.mean(linear(x)), layers.mean(linear(variable(normal(2, 3))))
    late.backward()
    fluid.optimizer.SGD(1.0, parameter_list=linear.parameters()).minimize(late)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        early.backward()
    results["after an update"] = x.gradient()

    x = variable(normal(3))
    stopped, resumed = x * 2, x * 3
    total = layers.reduce_sum(stopped * resumed + x)
    stopped.stop_gradient = resumed.stop_gradient = True
    resumed.stop_gradient = False
    total.backward()
    results["stopped late"] = x.gradient()

    with dygraph.no_grad():
        results["dropout"] = layers.dropout(dygraph.to_variable(normal(2, 3)), 0.25).numpy()

    decays = [
        dygraph.StepDecay(0.5, 3),
        dygraph.MultiStepDecay(0.5, [2, 5], 0.5),
        dygraph.LambdaDecay(0.5, lambda epoch: 0.9**epoch),
    ]
    plateau = dygraph.ReduceLROnPlateau(1.0, decay_rate=0.5, patience=1, cooldown=1, min_lr=0.2)
    rates = []
    for loss in 3, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1:
        rates.append([each().numpy()[0] for each in [*decays, plateau]])
        plateau.step(dygraph.to_variable(np.float32([loss])))
        for each in decays:
            each.epoch()
    results["rates"] = np.array(rates)

np.savez(sys.argv[1], **results)
