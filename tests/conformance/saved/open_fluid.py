"""Opens what make_fluid.py wrote, as scripts did. Run it with Paddle 1.8.5 or `imperative run`."""

import os

import numpy as np
import paddle.fluid as fluid
from networks import Net, batch, program

os.chdir(os.path.join(os.path.dirname(os.path.abspath(__file__)), "fluid"))
exe, feed = fluid.Executor(fluid.CPUPlace()), batch()


def close(got, file, key):
    np.testing.assert_allclose(got, np.load(file)[key], atol=1e-5, err_msg=key)


def static(load, resumes=False):
    main, startup, test, out, loss = program()
    exe.run(startup)
    load(main)
    close(exe.run(test, feed, [out])[0], "static.npz", "output")
    if resumes:
        close([exe.run(main, feed, [loss])[0] for _ in range(3)], "static.npz", "losses")


def inference(expected, folder, *names):
    loaded, inputs, outputs = fluid.io.load_inference_model(folder, exe, *names)
    close(exe.run(loaded, {inputs[0]: feed["image"]}, outputs)[0], expected, "output")


def dygraph(resumes):
    with fluid.dygraph.guard(fluid.CPUPlace()), fluid.unique_name.guard():
        net = Net()
        adam = net.optimizer()
        weights, moments = fluid.load_dygraph("dygraph/model")
        net.set_dict(weights)
        net.eval()
        close(net(fluid.dygraph.to_variable(feed["image"])).numpy(), "dygraph.npz", "output")
        net.train()
        if resumes:
            adam.set_dict(moments)
            close([net.step(adam, feed) for _ in range(3)], "dygraph.npz", "losses")


io = fluid.io
WAYS = {
    "save_params": lambda: static(lambda p: io.load_params(exe, "params", p)),
    "save_params(filename)": lambda: static(
        lambda p: io.load_params(exe, "params_one_file", p, "params")
    ),
    "save_persistables": lambda: static(
        lambda p: io.load_persistables(exe, "persistables", p), True
    ),
    "save_persistables(filename)": lambda: static(
        lambda p: io.load_persistables(exe, "persistables_one_file", p, "persistables"), True
    ),
    "save_inference_model": lambda: inference("static.npz", "inference"),
    "save_inference_model(filenames)": lambda: inference(
        "static.npz", "inference_two_files", "model", "params"
    ),
    "TracedLayer.save_inference_model": lambda: inference("dygraph.npz", "traced"),
    "fluid.save": lambda: static(lambda p: fluid.load(p, "save/model", exe)),
    "fluid.save, training on": lambda: static(lambda p: fluid.load(p, "save/model", exe), True),
    "fluid.save, by load_program_state": lambda: static(
        lambda p: fluid.set_program_state(p, fluid.load_program_state("save/model")), True
    ),
    "save_persistables, by fluid.load": lambda: static(
        lambda p: fluid.load(p, "persistables", exe), True
    ),
    "save_dygraph": lambda: dygraph(False),
    "save_dygraph, training on": lambda: dygraph(True),
}
failed = 0
for name, way in WAYS.items():
    try:
        with fluid.scope_guard(fluid.Scope()):
            way()
        print("ok    ", name)
    except Exception as error:
        failed += 1
        print("FAILS ", name, "-", type(error).__name__, " ".join(str(error).split())[:400])
print("%d passed, %d failed" % (len(WAYS) - failed, failed))
raise SystemExit(bool(failed))
