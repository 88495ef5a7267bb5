"""Spellings from Paddle 1.2 to 2.0 that no installable release has, so values are worked by hand.

python -m imperative run early_spellings.py [NAME...]
"""

import sys

import numpy as np
import paddle
import paddle.fluid as fluid
from numpy.testing import assert_allclose, assert_array_equal, assert_raises
from paddle.fluid import core, layers
from paddle.fluid.backward import calc_gradient
from paddle.fluid.imperative.nn import FC


class Energy(fluid.imperative.PyLayer):  # in 1.2, PyLayer is the plain base class of layers
    def forward(self, x):
        self.positive = layers.relu(x)
        return [layers.reduce_sum(layers.elementwise_mul(self.positive, self.positive))]


class Stack(fluid.imperative.PyLayer):
    def __init__(self):
        super().__init__()
        # FC(size, param_attr) learns its input width at the first call.
        self.first, self.second = (
            FC(size, fluid.ParamAttr(initializer=fluid.initializer.Constant(value=0.1)))
            for size in (3, 4)
        )

    def forward(self, x):
        return layers.reduce_sum(self.second(self.first(x)))


def static_run(build, values):
    """The output of `build`, and its gradient with respect to the variable that `build` picks."""
    with fluid.scope_guard(core.Scope()), fluid.program_guard(fluid.Program(), fluid.Program()):
        x = layers.data(name="x", shape=list(values.shape), append_batch_size=False)
        out, picked = build(x)
        [(_, gradient)] = fluid.backward.append_backward(out, parameter_list=[picked.name])
        executor = fluid.Executor(fluid.CPUPlace())
        executor.run(fluid.default_startup_program())
        return executor.run(feed={x.name: values}, fetch_list=[out.name, gradient.name])


def energy(x):
    layer = Energy()
    return layer(x)[0], layer.positive


def stack(x):
    layer = Stack()
    return layer(x), layer.first._w


def case_base_classes():
    with fluid.imperative.guard():
        core.Layer().forward([])
        assert_raises(NotImplementedError, fluid.imperative.PyLayer().forward, [])


def case_eager_equals_static():
    for build, values, value, gradient in [
        (energy, [1, 2, -1], 5, [2, 4, 0]),
        (stack, [[1, 2], [3, 4]], 1.2, [[1.6] * 3, [2.4] * 3]),
    ]:
        values = np.array(values, "float32")
        with fluid.imperative.guard():
            out, picked = build(fluid.imperative.base.to_variable(values))  # gradients flow from it
            out._backward()
            eager = out._numpy(), picked._gradient()
        for got in eager, static_run(build, values):
            assert_allclose(got[0], [value], rtol=1e-5)
            assert_allclose(got[1], gradient, rtol=1e-5)


def train_residual(addto):
    paddle.manual_seed(3)
    paddle.framework.random._manual_program_seed(3)
    fluid.set_flags({"FLAGS_cudnn_deterministic": True, "FLAGS_max_inplace_grad_add": 2})
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup):
        image = fluid.data(name="image", shape=[-1, 3, 224, 224])
        image.stop_gradient = False
        shared = layers.prelu(image, mode="channel")
        conv = fluid.dygraph.Conv2D(
            num_channels=3, num_filters=3, filter_size=1, bias_attr=False, use_cudnn=True
        )
        loss = layers.reduce_sum(fluid.dygraph.BatchNorm(3, act="relu")(conv(shared)) + shared)
        fluid.optimizer.SGD(learning_rate=0.01).minimize(loss)
    strategy = fluid.BuildStrategy()
    strategy.enable_addto = addto
    compiled = fluid.CompiledProgram(main).with_data_parallel(
        loss_name=loss.name, build_strategy=strategy
    )
    executor = fluid.Executor(
        fluid.CUDAPlace(0) if core.is_compiled_with_cuda() else fluid.CPUPlace()
    )
    executor.run(startup)
    batch = np.random.RandomState(3).uniform(-128, 128, (8, 3, 224, 224)).astype("float32")
    return [
        executor.run(compiled, feed={"image": batch}, fetch_list=[loss.name, conv.weight.name])
        for _ in range(2)
    ]


def case_addto_changes_no_bit():
    for with_addto, without in zip(train_residual(True), train_residual(False)):
        for a, b in zip(with_addto, without):
            assert np.isfinite(a).all()
            assert_array_equal(a, b)


def case_constant_image_is_warped():
    """The image needs no gradient, which crashes Paddle 1.8.5. There is no feed, and a GPU is asked
    for."""
    with fluid.program_guard(fluid.Program(), fluid.Program()):
        image = layers.create_global_var(
            shape=[2, 3, 9, 9], value=0, dtype="float32", persistable=True
        )
        layers.assign(
            np.tile(np.arange(9, dtype="float32"), (2, 3, 9, 1)), image
        )  # pixel = 4 x + 4
        start = fluid.initializer.NumpyArrayInitializer(np.array([0.5, 0, 0, 0, 0.5, 0], "float32"))
        theta = layers.fc(
            input=layers.reduce_mean(image, dim=[2, 3]) * 0.0,
            size=6,
            bias_attr=start,
            param_attr=fluid.initializer.Constant(value=0),
            name="locate",
        )
        grid = layers.affine_grid(layers.reshape(theta, shape=[-1, 2, 3]), out_shape=image.shape)
        loss = layers.mean(x=layers.grid_sampler(image, grid=grid))
        fluid.optimizer.SGD(learning_rate=0.001).minimize(loss)
        fluid.Executor(fluid.CUDAPlace(0)).run(fluid.default_startup_program())
        executor = fluid.ParallelExecutor(use_cuda=True, loss_name=loss.name)
        fluid.memory_optimize(fluid.default_main_program(), skip_opt_set={loss.name})
        losses = [executor.run([loss.name])[0].item() for _ in range(3)]
    assert_allclose(losses, [4, 4 - 0.016, 4 - 0.032], rtol=1e-5)  # the shift's gradient is 4


def case_gradient_of_chosen_variables():
    with fluid.program_guard(fluid.Program(), fluid.Program()):
        x = fluid.data(name="x", shape=[2])
        x.stop_gradient = False
        gradient = calc_gradient(layers.reduce_sum(x * x), x)
        [got] = fluid.Executor(fluid.CPUPlace()).run(
            feed={"x": np.array([3, -1], "float32")}, fetch_list=[gradient]
        )
    assert_allclose(got, [6, -2])


if __name__ == "__main__":
    for name in sys.argv[1:] or [name for name in dir() if name.startswith("case_")]:
        globals()[name]()
        print(name, "passed")
