"""A small residual network trained with Momentum, and the keys of its state_dict.
Recorded with paddlepaddle 3.3.1.
"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

rng = np.random.RandomState(486)
results = {}


def normal(*shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype("float32")


def randomize(model, scale=0.3):
    """Give every trainable parameter values from rng; vectors other than biases stay near 1."""
    for name, p in sorted(model.state_dict().items()):
        if name.endswith(("_mean", "_variance")):
            continue
        if len(p.shape) > 1 or name.endswith("bias"):
            p.set_value(normal(*p.shape, scale=scale))
        else:
            p.set_value(1 + normal(*p.shape, scale=0.1))
    return model


def record_state(prefix, model):
    for name, value in model.state_dict().items():
        results[prefix + name] = value.numpy()


def conv_norm(channels, filters, kernel, stride=1):
    conv = nn.Conv2D(channels, filters, kernel, stride, kernel // 2, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(filters))


class Block(nn.Layer):
    def __init__(self, channels, filters, stride):
        super().__init__()
        self.first = conv_norm(channels, filters, 3, stride)
        self.second = conv_norm(filters, filters, 3)
        self.shortcut = conv_norm(channels, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = conv_norm(3, 4, 3)
        self.blocks = nn.LayerList([Block(4, 4, 1), Block(4, 8, 2)])
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Dropout(0.0), nn.Linear(8, 5)
        )

    def forward(self, x):
        x = F.relu(self.stem(x))
        for block in self.blocks:
            x = block(x)
        return self.head(x)


net = randomize(Net())
optimizer = paddle.optimizer.Momentum(0.05, 0.9, parameters=net.parameters(), weight_decay=1e-3)
losses = []
for _ in range(3):
    x, y = (
        paddle.to_tensor(normal(4, 3, 8, 8)),
        paddle.to_tensor(rng.randint(0, 5, (4, 1)).astype("int64")),
    )
    loss = F.cross_entropy(net(x), y)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    losses.append(loss.item())
net.eval()
with paddle.no_grad():
    results["eval"] = net(paddle.to_tensor(normal(2, 3, 8, 8))).numpy()
results["losses"] = np.array(losses, "float32")
results["keys"] = np.array(list(net.state_dict()))
results["names"] = np.array([p.name for p in net.parameters()])
record_state("state.", net)

np.savez(sys.argv[1], **results)
