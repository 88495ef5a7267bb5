"""Run with Paddle 3.3.1, in this folder: `make_modern.py pir`, and then
`FLAGS_enable_pir_api=0 make_modern.py pdmodel` for Paddle 2's format."""

import shutil
import sys

import numpy as np
import paddle
from paddle import nn

folder = sys.argv[1]
shutil.rmtree(folder, ignore_errors=True)
paddle.seed(0)
net = nn.Sequential(
    nn.Conv2D(1, 4, 3),
    nn.BatchNorm2D(4),
    nn.ReLU(),
    nn.MaxPool2D(2),
    nn.Flatten(),
    nn.Linear(36, 3),
)
adam = paddle.optimizer.Adam(0.01, parameters=net.parameters())
image, label = paddle.randn([6, 1, 8, 8]), paddle.randint(3, shape=[6])
for _ in range(20):
    nn.functional.cross_entropy(net(image), label).backward()
    adam.step()
    adam.clear_grad()
net.eval()
output = net(image).numpy()
paddle.save(net.state_dict(), folder + "/state.pdparams")
paddle.jit.save(net, folder + "/model", [paddle.static.InputSpec([None, 1, 8, 8], name="image")])
np.savez(folder + "/expected.npz", image=image.numpy(), output=output)
np.testing.assert_allclose(paddle.jit.load(folder + "/model")(image).numpy(), output, atol=1e-5)
