"""Run in this folder with Paddle 1.8.5, 2.6.2 and 3.3.1: each saves a model with control flow."""

import importlib
from pathlib import Path

import numpy as np
import paddle

X = np.linspace(-1, 2, 12, dtype="float32").reshape(4, 3)
INPUTS = [X, -X[1:]]  # for each branch, and for two lengths of the loop


def fluid_results(folder):
    from paddle import fluid
    from paddle.fluid import layers

    def fc(x):
        return layers.fc(x, 3, param_attr="w", bias_attr=False)

    x = fluid.data("x", [None, 3])
    y = layers.cond(layers.reduce_sum(x) > 0, lambda: fc(x), lambda: x * 2)
    i, count = layers.fill_constant([1], "int64", 0), layers.cast(layers.shape(x)[0], "int64")
    steps, goes_on = layers.create_array("float32"), layers.less_than(i, count)
    with layers.While(goes_on).block():
        layers.assign(layers.tanh(fc(y)), y)
        with layers.Switch() as switch:
            with switch.case(layers.reduce_mean(y) > 0):
                layers.assign(y - 0.5, y)
            with switch.default():
                layers.assign(y + 0.25, y)
        layers.array_write(y, i, steps)
        layers.less_than(layers.increment(i), count, cond=goes_on)
    last = layers.array_read(steps, layers.array_length(steps) - 1)
    out = layers.concat([layers.tensor_array_to_tensor(steps, axis=0)[0], last])
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    fluid.io.save_inference_model(folder, ["x"], [out], exe)
    return [exe.run(feed={"x": each}, fetch_list=[out])[0] for each in INPUTS]


def layer_results(folder):
    class Net(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc = paddle.nn.Linear(3, 3)

        def forward(self, x):
            y = self.fc(x) if x.sum() > 0 else x * 2
            steps = []
            for _ in range(x.shape[0]):
                y = first_set_here = paddle.tanh(self.fc(y))
                if y.mean() > 0:
                    y = y - 0.5
                steps.append(y)
            return paddle.stack(steps) + first_set_here + steps[-1]

    net = Net()
    paddle.jit.save(net, folder + "/model", [paddle.static.InputSpec([None, 3], name="x")])
    return [net(paddle.to_tensor(x)).numpy() for x in INPUTS]


def remove_call_stacks(path, package):
    program = importlib.import_module(package + ".proto.framework_pb2").ProgramDesc()
    program.ParseFromString(path.read_bytes())
    for op in (op for block in program.blocks for op in block.ops):
        for attribute in [each for each in op.attrs if each.name == "op_callstack"]:
            op.attrs.remove(attribute)
    path.write_bytes(program.SerializeToString())


if __name__ == "__main__":
    name = {"1": "fluid", "2": "pdmodel", "3": "pir"}[paddle.__version__[0]]
    results = (fluid_results if name == "fluid" else layer_results)(name)
    if name == "fluid":
        remove_call_stacks(Path("fluid/__model__"), "paddle.fluid")
    elif name == "pdmodel":
        remove_call_stacks(Path("pdmodel/model.pdmodel"), "paddle.base")
    np.savez(name + ".npz", x0=INPUTS[0], x1=INPUTS[1], y0=results[0], y1=results[1])
