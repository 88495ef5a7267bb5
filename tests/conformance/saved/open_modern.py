"""Opens what make_modern.py wrote. Run it with Paddle 3.3.1 or `imperative run`."""

import os
import sys

import numpy as np
import paddle
from paddle import nn

os.chdir(os.path.dirname(os.path.abspath(__file__)))


def from_state(path):
    net = nn.Sequential(
        nn.Conv2D(1, 4, 3),
        nn.BatchNorm2D(4),
        nn.ReLU(),
        nn.MaxPool2D(2),
        nn.Flatten(),
        nn.Linear(36, 3),
    )
    net.set_state_dict(paddle.load(path))
    net.eval()
    return net


failed = 0
for folder in sys.argv[1:] or ["pir", "pdmodel"]:
    expected = dict(np.load(folder + "/expected.npz"))
    for name, load in {
        "paddle.load of paddle.save": lambda: from_state(folder + "/state.pdparams"),
        "jit.load of jit.save": lambda: paddle.jit.load(folder + "/model"),
    }.items():
        try:
            output = load()(paddle.to_tensor(expected["image"])).numpy()
            np.testing.assert_allclose(output, expected["output"], atol=1e-5)
            print("ok    ", folder, name)
        except Exception as error:
            failed += 1
            print(
                "FAILS ",
                folder,
                name,
                "-",
                type(error).__name__,
                " ".join(str(error).split())[:300],
            )
print(failed, "failed")
sys.exit(bool(failed))
