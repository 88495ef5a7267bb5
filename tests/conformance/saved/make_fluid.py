"""Run with Paddle 1.8.5, in this folder: trains one small network and saves it in every way."""

import os
import shutil

import numpy as np
import paddle.fluid as fluid
from networks import Net, batch, program

shutil.rmtree("fluid", ignore_errors=True)
os.makedirs("fluid")
os.chdir("fluid")
exe = fluid.Executor(fluid.CPUPlace())
main, startup, test, out, loss = program()
exe.run(startup)
feed = batch()
for _ in range(20):
    exe.run(main, feed, [loss])

fluid.io.save_params(exe, "params", main)
fluid.io.save_params(exe, "params_one_file", main, filename="params")
fluid.io.save_persistables(exe, "persistables", main)
fluid.io.save_persistables(exe, "persistables_one_file", main, filename="persistables")
fluid.io.save_inference_model("inference", ["image"], [out], exe, main)
fluid.io.save_inference_model("inference_two_files", ["image"], [out], exe, main, "model", "params")
fluid.save(main, "save/model")
# `output` is in evaluation mode. `losses` are of the next three steps, so they test Adam's state.
output = exe.run(test, feed, [out])[0]
losses = [exe.run(main, feed, [loss])[0] for _ in range(3)]
np.savez("static.npz", output=output, losses=losses, **feed)

with fluid.dygraph.guard(fluid.CPUPlace()):
    net = Net()
    adam = net.optimizer()
    for _ in range(20):
        net.step(adam, feed)
    fluid.save_dygraph(net.state_dict(), "dygraph/model")
    fluid.save_dygraph(adam.state_dict(), "dygraph/model")
    net.eval()
    output, traced = fluid.dygraph.TracedLayer.trace(
        net, [fluid.dygraph.to_variable(feed["image"])]
    )
    traced.save_inference_model("traced")
    net.train()
    losses = [net.step(adam, feed) for _ in range(3)]
    np.savez("dygraph.npz", output=output.numpy(), losses=losses, **feed)
