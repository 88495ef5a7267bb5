"""Eager-style layers inside a static program whose activation feeds two branches.
Recorded with paddlepaddle 1.8.5.
"""

import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers

rng = np.random.RandomState(904)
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


class Branch(fluid.Layer):
    def __init__(self):
        super().__init__()
        self.mix = fluid.dygraph.Conv2D(
            3, 3, 1, param_attr=attr("mix", 3, 3, 1, 1), bias_attr=False, use_cudnn=True
        )
        self.norm = fluid.dygraph.BatchNorm(3, act="relu")

    def forward(self, x):
        return self.norm(self.mix(x))


main, startup = fluid.Program(), fluid.Program()
with fluid.program_guard(main, startup):
    image = fluid.data("image", [-1, 3, 6, 6])
    image.stop_gradient = False
    shared = layers.prelu(image, mode="channel")
    branch = Branch()
    total = layers.reduce_sum(branch(shared) + shared)
    fluid.optimizer.SGD(learning_rate=1e-4).minimize(total)

exe = fluid.Executor(fluid.CPUPlace())
exe.run(startup)
compiled = fluid.CompiledProgram(main).with_data_parallel(
    loss_name=total.name, build_strategy=fluid.BuildStrategy()
)
batch = rng.uniform(-4, 4, (4, 3, 6, 6)).astype("float32")
for step in range(2):
    # A fetched weight already holds the update of the same run.
    fetched = exe.run(
        compiled,
        feed={"image": batch},
        fetch_list=[total.name, branch.mix.weight.name, "image@GRAD"],
    )
    for name, value in zip(["total", "weight", "image_grad"], fetched):
        results["step%d.%s" % (step, name)] = value
results["names"] = np.array(sorted(p.name for p in main.all_parameters()))
for p in main.all_parameters():
    results[p.name] = stored(p.name)

np.savez(sys.argv[1], **results)
