"""A spatial transformer over global variables, trained through ParallelExecutor.
Recorded with paddlepaddle 1.8.5.
"""

import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers

rng = np.random.RandomState(925)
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


SHAPE = [2, 2, 18, 18]
picture = normal(*SHAPE)
wanted = normal(*SHAPE)


def constant_input(values):
    variable = layers.create_global_var(shape=SHAPE, value=0, dtype="float32", persistable=True)
    layers.assign(values, variable)
    return variable


def build(start, hidden_attr, head_attr):
    image = constant_input(picture)
    # The 1.8.5 sampler crashes in its backward pass unless the image takes a gradient.
    image.stop_gradient = False
    h = layers.conv2d(image, 4, 5, stride=2, param_attr=attr("finder.w", 4, 2, 5, 5, scale=0.1))
    h = layers.relu(layers.pool2d(h, pool_size=2, pool_stride=2, pool_type="max"))
    h = layers.fc(
        h,
        8,
        act="relu",
        param_attr=hidden_attr,
        bias_attr=fluid.initializer.Constant(0),
        name="hidden",
    )
    offset = fluid.initializer.NumpyArrayInitializer(np.array(start, "float32"))
    theta = layers.reshape(
        layers.fc(h, 6, param_attr=head_attr, bias_attr=offset, name="head"), [-1, 2, 3]
    )
    grid = layers.affine_grid(theta, out_shape=image.shape)
    warped = layers.grid_sampler(image, grid)
    return grid, warped, layers.mean(warped - constant_input(wanted))


exe = fluid.Executor(fluid.CPUPlace())

# Zero weights and an identity bias copy the image and leave every weight without a gradient.
# The bias gradient is not stored: all samples sit on pixel centres, where it has a kink.
with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
    with fluid.unique_name.guard():
        zero = fluid.initializer.Constant(0)
        grid, warped, loss = build([1, 0, 0, 0, 1, 0], zero, zero)
        fluid.optimizer.SGD(learning_rate=0.001).minimize(loss)
    exe.run(fluid.default_startup_program())
    names = ["finder.w@GRAD", "hidden.w_0@GRAD", "hidden.b_0@GRAD", "head.w_0@GRAD"]
    values = exe.run(fetch_list=[grid, warped, loss] + names)
    for name, value in zip(["grid", "warped", "loss"] + names, values):
        results["identity." + name] = value

# Away from the identity the gradient is well defined and reaches all layers.
grid, warped, loss = build(
    [0.9, 0.21, 0.07, -0.17, 1.1, -0.05],
    attr("hidden.w", 36, 8, scale=0.1),
    attr("head.w", 8, 6, scale=0.05),
)
fluid.optimizer.SGD(learning_rate=0.01).minimize(loss)
exe.run(fluid.default_startup_program())
trainer = fluid.ParallelExecutor(use_cuda=False, loss_name=loss.name)
fluid.memory_optimize(fluid.default_main_program(), skip_opt_set={loss.name})
results["warped"], results["first_loss"], results["head_bias_grad"], results["finder_grad"] = (
    trainer.run([warped.name, loss.name, "head.b_0@GRAD", "finder.w@GRAD"])
)
results["losses"] = np.array([trainer.run([loss.name])[0] for _ in range(2)])
for name in ["finder.w", "hidden.w", "head.w", "head.b_0"]:
    results[name] = stored(name)

np.savez(sys.argv[1], **results)
