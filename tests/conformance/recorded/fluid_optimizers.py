"""Four steps of each fluid optimizer, with rate schedules, regularizers and clipping.
Recorded with paddlepaddle 1.8.5.
"""

import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers

rng = np.random.RandomState(895)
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


opt = fluid.optimizer
recipes = {
    "sgd_exponential": lambda: opt.SGD(
        layers.exponential_decay(0.1, decay_steps=2, decay_rate=0.5)
    ),
    "sgd_piecewise": lambda: opt.SGD(layers.piecewise_decay([1, 3], [0.1, 0.05, 0.01])),
    "sgd_l1": lambda: opt.SGD(0.1, regularization=fluid.regularizer.L1Decay(0.05)),
    "sgd_global_norm": lambda: opt.SGD(0.1, grad_clip=fluid.clip.GradientClipByGlobalNorm(0.3)),
    "sgd_clip_then_decay": lambda: opt.SGD(
        0.1,
        regularization=fluid.regularizer.L2Decay(0.5),
        grad_clip=fluid.clip.GradientClipByValue(0.1),
    ),
    "momentum": lambda: opt.Momentum(0.05, 0.9),
    "nesterov": lambda: opt.Momentum(0.05, 0.9, use_nesterov=True),
    # A large epsilon shows that 1.x adds it before correcting the second moment.
    "adam": lambda: opt.Adam(0.05, epsilon=1e-2),
    "adagrad": lambda: opt.Adagrad(0.1, epsilon=1e-2),
    "rmsprop": lambda: opt.RMSProp(0.02, epsilon=1e-2, momentum=0.5),
}
exe = fluid.Executor(fluid.CPUPlace())
for name, make in recipes.items():
    main, startup = fluid.Program(), fluid.Program()
    with (
        fluid.program_guard(main, startup),
        fluid.scope_guard(fluid.Scope()),
        fluid.unique_name.guard(),
    ):
        x, y = fluid.data("x", [-1, 4]), fluid.data("y", [-1, 2])
        guess = layers.fc(
            x, 2, param_attr=attr("w", 4, 2), bias_attr=attr("b", 2, learning_rate=2.0)
        )
        loss = layers.mean(layers.square_error_cost(guess, y))
        make().minimize(loss)
        exe.run(startup)
        steps = [exe.run(main, {"x": normal(8, 4), "y": normal(8, 2)}, [loss])[0] for _ in range(4)]
        results[name + ".losses"] = np.array(steps)
        results[name + ".w"], results[name + ".b"] = stored("w"), stored("b")

np.savez(sys.argv[1], **results)
