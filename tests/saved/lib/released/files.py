"""Saved files of every kind. `write` makes them in the current folder, and the readers use them.

Every release's results are listed by reader, so add readers, but never change one.
"""

import contextlib
import shutil
import tempfile

import imperative as paddle
from imperative import fluid, jit, nn, static
from imperative.fluid import dygraph
from released import flattened, user
from released.user import normal

ROWS, IMAGES, WIDER = normal(2, 4), normal(2, 2, 4, 4), normal(3, 2, 5, 4)
OPEN = [static.InputSpec([None, 2, None, 4], name="x")]
OPTIMIZERS = "SGD", "Momentum", "Adam", "AdamW", "Adagrad", "Adadelta", "RMSProp"


def _linear(optimizer):
    layer, rate = nn.Linear(4, 3), paddle.optimizer.lr.StepDecay(0.1, 2)
    return layer, getattr(paddle.optimizer, optimizer)(rate, parameters=layer.parameters()), rate


def _fluid_layer():
    layer, rate = user.FluidNet(), dygraph.ExponentialDecay(0.1, 2, 0.5)
    return layer, fluid.optimizer.Adam(rate, parameter_list=layer.parameters())


def _program():
    with user.new_program() as (main, startup):
        x = static.data("x", OPEN[0].shape)
        y = user.Net()(x)
        loss = y.square().mean()
        paddle.optimizer.Adam(paddle.optimizer.lr.StepDecay(0.1, 2)).minimize(loss)
    static.Executor().run(startup)
    return main, x, y, loss


def _fluid_program():
    with user.new_program() as (main, startup):
        y = fluid.layers.fc(fluid.layers.batch_norm(fluid.layers.data("x", [4])), 3, act="tanh")
        loss = fluid.layers.mean(y)
        fluid.optimizer.Momentum(fluid.layers.exponential_decay(0.1, 2, 0.5), 0.9).minimize(loss)
    fluid.Executor().run(startup)
    return main, y, loss


def _write_checkpoints():
    states = {}
    for name in OPTIMIZERS:
        layer, optimizer, rate = _linear(name)
        user.train_step(layer, optimizer)
        rate.step()
        states[name] = layer.state_dict(), optimizer.state_dict()
    paddle.save(states, "optimizers.ckpt")
    (net := user.Net())(paddle.to_tensor(IMAGES))
    paddle.save({"net": net.state_dict(), "random": paddle.get_rng_state()}, "net.ckpt")
    paddle.save(net.state_dict(), "net.safetensors", safetensors=True)
    paddle.save(net.state_dict(), "net.pdparams", format="paddle")


def _write_models():
    model = user.prepared_model()
    model.fit(user.Pairs(), batch_size=2, verbose=0, save_dir="fit", resume=True)
    model.save("Model/training")
    model.save("Model/inference", training=False)


def _write_traces():
    (net := user.Net())(paddle.to_tensor(IMAGES))
    jit.save(net, "jit/net", OPEN)
    jit.save(user.double, "jit/function", [static.InputSpec([None, None])])


def _write_programs():
    main, x, y, loss = _program()
    user.use_program(main, {"x": IMAGES}, [loss])
    static.save(main, "static/training")
    static.save_inference_model("static/inference", [x], [y], program=main)


def _write_fluid_programs():
    (main, y, loss), executor = _fluid_program(), fluid.Executor()
    user.use_program(main, {"x": ROWS}, [loss])
    fluid.save(main, "fluid/training")
    fluid.io.save_params(executor, "fluid/params", main)
    fluid.io.save_persistables(executor, "fluid/persistables", main)
    fluid.io.save_vars(executor, "fluid/vars", main, main.all_parameters()[-2:], filename="fc")
    fluid.io.save_inference_model("fluid/inference", ["x"], [y], executor, main)
    fluid.io.save_inference_model("fluid/named", ["x"], [y], executor, main, "model", "params")


def _write_fluid_layers():
    with dygraph.guard():
        layer, optimizer = _fluid_layer()
        user.train_step(layer, optimizer)
        fluid.save_dygraph(layer.state_dict(), "fluid/dygraph")
        fluid.save_dygraph(optimizer.state_dict(), "fluid/dygraph")
        dygraph.save_persistables(layer.state_dict(), "fluid/early")
        _, traced = dygraph.TracedLayer.trace(layer, [paddle.to_tensor(ROWS)])
        traced.save_inference_model("fluid/traced")


def write():
    for part in (
        _write_checkpoints,
        _write_models,
        _write_traces,
        _write_programs,
        _write_fluid_programs,
        _write_fluid_layers,
    ):
        with user.fresh_state():
            paddle.seed(1)  # so that a reader which loads nothing has other weights
            part()


def read_optimizers():
    results = {}
    for name, (weights, state) in paddle.load("optimizers.ckpt").items():
        layer, optimizer, rate = _linear(name)
        layer.set_state_dict(weights)
        optimizer.set_state_dict(state)
        results[name] = user.use_optimizer(layer, optimizer), user.use_schedule(rate)
    return results


def _use_weights(state):
    (net := user.Net()).set_state_dict(state)
    return user.use_layer(net, IMAGES)


def read_checkpoint():
    state = paddle.load("net.ckpt")
    return _use_weights(state["net"]), user.use_random_state(state["random"])


def read_safetensors():
    return _use_weights(paddle.load("net.safetensors"))


def read_paddle_format():
    return _use_weights(paddle.load("net.pdparams"))


def read_model():
    (model := user.prepared_model()).load("Model/training")
    return user.use_model(model)


def read_epoch():
    (model := user.prepared_model()).load("fit/0")
    return user.use_model(model)


def read_resumed_fit():
    return user.use_model(user.prepared_model(), save_dir="fit", resume=True)


def read_model_for_inference():
    return jit.load("Model/inference")(ROWS[:1])


def read_jit_eval():
    return [jit.load("jit/net")(x) for x in (IMAGES, WIDER)]


def read_jit_train():
    return user.use_layer(jit.load("jit/net").train(), WIDER)


def read_jit_function():
    return jit.load("jit/function")(ROWS)


def read_static_training():
    main, *_, loss = _program()
    static.load(main, "static/training")
    return user.use_program(main, {"x": IMAGES}, [loss])


def read_static_state():
    return static.load_program_state("static/training")


def _infer(loaded, x):
    program, names, fetch = loaded
    return names, static.Executor().run(program, {names[0]: x}, fetch)


def read_static_inference():
    return [_infer(static.load_inference_model(f), WIDER) for f in ("static/inference", "jit/net")]


def _resume_fluid(load):
    main, _, loss = _fluid_program()
    load(fluid.Executor(), main)
    return user.use_program(main, {"x": ROWS}, [loss])


def read_fluid_training():
    return _resume_fluid(lambda executor, main: fluid.load(main, "fluid/training", executor))


def read_fluid_params():
    return _resume_fluid(lambda exe, main: fluid.io.load_params(exe, "fluid/params", main))


def read_fluid_persistables():
    return _resume_fluid(
        lambda exe, main: fluid.io.load_persistables(exe, "fluid/persistables", main)
    )


def read_fluid_vars():
    return _resume_fluid(
        lambda exe, main: fluid.io.load_vars(
            exe, "fluid/vars", main, main.all_parameters()[-2:], filename="fc"
        )
    )


def read_fluid_inference():
    return [
        _infer(fluid.io.load_inference_model(f"fluid/{folder}", fluid.Executor(), *names), ROWS)
        for folder, *names in (["inference"], ["named", "model", "params"], ["traced"])
    ]


def read_dygraph():
    with dygraph.guard():
        (layer, optimizer), (weights, state) = _fluid_layer(), fluid.load_dygraph("fluid/dygraph")
        layer.set_dict(weights)
        optimizer.set_dict(state)
        return user.use_optimizer(layer, optimizer)


def read_early_dygraph():
    return dygraph.load_persistables("fluid/early")


def read(folder, reader):
    """On a copy, since a resumed run writes."""
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        with contextlib.chdir(copy), user.fresh_state():
            return globals()[f"read_{reader}"]()


def results(folder):
    readers = [name.removeprefix("read_") for name in globals() if name.startswith("read_")]
    return {reader: flattened(read(folder, reader)) for reader in readers}
