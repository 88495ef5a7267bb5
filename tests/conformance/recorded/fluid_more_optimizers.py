"""Fluid's rarer optimizers, its averages, and updates that scripts append themselves.

Recorded with paddlepaddle 1.8.5: python fluid_more_optimizers.py fluid_more_optimizers.npz
"""

import contextlib
import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import dygraph, layers

opt, results = fluid.optimizer, {}
exe = fluid.Executor(fluid.CPUPlace())
rng = np.random.RandomState(21)
WEIGHT = rng.standard_normal((4, 2)).astype("float32")
FEEDS = [{"x": x} for x in rng.standard_normal((7, 8, 4)).astype("float32")]


def attrs():
    weight = fluid.ParamAttr("w", fluid.initializer.NumpyArrayInitializer(WEIGHT))
    return {"param_attr": weight, "bias_attr": fluid.ParamAttr("b", learning_rate=2.0)}


def weights():
    return np.vstack([np.array(fluid.global_scope().find_var(n).get_tensor()) for n in "wb"])


@contextlib.contextmanager
def new_loss():
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():  # noqa: SIM117
        with fluid.scope_guard(fluid.Scope()):
            yield layers.mean(layers.square(layers.fc(fluid.data("x", [-1, 4]), 2, **attrs()) - 1))


def train(name, loss):
    exe.run(fluid.default_startup_program())
    results[name + ".losses"] = np.array([exe.run(feed=x, fetch_list=[loss])[0] for x in FEEDS])
    results[name] = weights()


def only_w(parameter):
    return parameter.name == "w"


decay, clip = fluid.regularizer.L2Decay(0.1), fluid.clip.GradientClipByGlobalNorm
RECIPES = {
    "adadelta": lambda **kw: opt.Adadelta(0.1, 1e-2, 0.8, **kw),
    "adamax": lambda **kw: opt.Adamax(0.05, 0.8, 0.9, 1e-2, **kw),
    "decayed": lambda **kw: opt.DecayedAdagrad(0.05, 0.8, 1e-2, regularization=decay, **kw),
    # Paddle takes l1 for l2 too.
    "ftrl": lambda **kw: opt.Ftrl(0.1, 0.9, 0.9, **kw),
    "ftrl_power": lambda **kw: opt.Ftrl(0.1, lr_power=-0.3, **kw),
    "lamb": lambda **kw: opt.LambOptimizer(0.05, 0.3, exclude_from_weight_decay_fn=only_w, **kw),
    "lars": lambda **kw: opt.LarsMomentum(0.1, 0.8, 0.2, 0.1, **kw),
    "dpsgd": lambda **kw: opt.Dpsgd(0.1, 0.5, 8.0, 0.0, **kw),
    "clip_some": lambda **kw: opt.SGD(0.1, grad_clip=clip(0.3, need_clip=only_w), **kw),
}
for name, make in RECIPES.items():
    with new_loss() as loss:
        optimizer = make()
        optimizer.minimize(loss)
        train(name, loss)
        results[name + ".state"] = np.array([*sorted(optimizer.get_opti_var_name_list()), ""])
    with dygraph.guard(fluid.CPUPlace()), fluid.unique_name.guard():
        net = dygraph.Linear(4, 2, **attrs())
        optimizer = make(parameter_list=net.parameters())
        for feed in FEEDS[:3]:
            loss = layers.mean(layers.square(net(dygraph.to_variable(feed["x"])) - 1))
            loss.backward()
            optimizer.apply_optimize(loss, None, optimizer.backward(loss))
            net.clear_gradients()
        results[name + ".eager"] = net.weight.numpy()

with new_loss() as loss:
    opt.LookaheadOptimizer(opt.SGD(0.1), 0.3, 3).minimize(loss)
    train("lookahead", loss)

with new_loss() as loss:
    optimizer = opt.RecomputeOptimizer(opt.Adam(0.1))
    optimizer._set_checkpoints([loss.block.var("x")])
    optimizer.minimize(loss)
    train("recompute", loss)

for name in "ema", "ema_scheduled", "window":
    with new_loss() as loss:
        opt.SGD(0.1).minimize(loss)
        if name == "window":
            average = opt.ModelAverage(0.5, 2, 3)
        else:
            steps = layers.cast(layers.autoincreased_step_counter(), "float32")
            average = opt.ExponentialMovingAverage(0.35, None if name == "ema" else steps)
            average.update()
        train(name, loss)
        with average.apply(exe):
            results[name + ".applied"] = weights()
        results[name + ".restored"] = weights()

with new_loss() as loss:
    main = fluid.default_main_program()
    with main._lr_schedule_guard():
        rate = layers.create_global_var([1], 0.2, "float32", True, name="rate")
        layers.assign(rate * 0.8, rate)
    before = {p.name: p * 1.0 for p in main.all_parameters()}
    for parameter, grad in opt.Adam(rate).minimize(loss)[1]:
        with parameter.block.program._optimized_guard([parameter, grad]):
            layers.assign(parameter - before[parameter.name] * 0.5 * rate, parameter)
    train("own_decay", loss)
    exe.run(main.clone(for_test=True), FEEDS[0], [loss])
    exe.run(main._prune([loss]), FEEDS[0], [loss])
    results["own_decay.tested"] = weights()
    results["own_decay.rate"] = np.array(fluid.global_scope().find_var("rate").get_tensor())

with new_loss() as loss:
    first, second = (opt.SGD(0.1).minimize(loss, parameter_list=[name]) for name in "wb")
    exe.run(fluid.default_startup_program())
    exe.run(feed=FEEDS[0], fetch_list=[loss, first], use_prune=True)
    results["pruned"] = weights()

np.savez(sys.argv[1], **results)
