"""Record a few steps of training on one machine, and compare on another: results.py ACTION FILE"""

import platform
import sys

import numpy as np

import imperative as paddle
from imperative import nn

STEPS = 4  # enough for a compiled step to run as a graph
RTOL = 1e-4  # of a tensor's largest magnitude; vectors of other widths add in another order


def convnet():
    layers = nn.Conv2D(3, 8, 3), nn.BatchNorm(8, act="relu"), nn.MaxPool2D(2), nn.Dropout()
    return nn.Sequential(*layers, nn.FC(10)), [4, 3, 12, 12]


def transformer():
    encoder = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu")
    return nn.Sequential(encoder, nn.FC(10)), [4, 5, 16]


def train(build, is_compiled):
    paddle.seed(0)
    model, shape = build()
    x, labels = paddle.randn(shape), paddle.randint(10, shape=shape[:1])
    model(x)
    optimizer = paddle.optimizer.Momentum(0.01, parameters=model.parameters())

    def step(x, labels):
        loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    step = paddle.jit.to_static(step, full_graph=True) if is_compiled else step
    losses = [step(x, labels).item() for _ in range(STEPS)]
    weights = np.concatenate([each.numpy().ravel() for each in model.state_dict().values()])
    name = f"{build.__name__}, {'compiled' if is_compiled else 'eager'}"
    return {f"{name}: losses": np.array(losses), f"{name}: weights": weights}


if __name__ == "__main__":
    action, path = sys.argv[1:]
    results = train(convnet, False) | train(convnet, True) | train(transformer, False)
    if action == "record":
        np.savez(path, **results)
        sys.exit()
    errors = {
        name: np.abs(results[name] - expected).max() / np.abs(expected).max()
        for name, expected in np.load(path).items()
    }
    for name, error in errors.items():
        print(f"{name} differ by {error:.1e} on {platform.machine()}")
    sys.exit(not all(error <= RTOL for error in errors.values()))
