"""Time one framework on one workload, alone in this process. `steps.py` runs this.

python benchmarks/contestant.py imperative|torch|torch-channels-last WORKLOAD SECONDS
"""

import json
import resource
import statistics
import sys
import time

import numpy as np
from workloads import WORKLOADS


class Imperative:
    def __init__(self):
        import imperative as paddle

        self.paddle, self.nn, self.Module = paddle, paddle.nn, paddle.nn.Layer
        self.relu, self.max_pool = paddle.nn.ReLU, paddle.nn.MaxPool2D
        self.grad, self.synchronize = paddle.grad, paddle.device.synchronize

    def tensor(self, array, needs_grad=False):
        """An image that needs a gradient comes from a layer, and so is channels-last."""
        if needs_grad and array.ndim == 4:
            x = self.paddle.to_tensor(array.transpose(0, 2, 3, 1)).transpose([0, 3, 1, 2]).clone()
        else:
            x = self.paddle.to_tensor(array)
        x.stop_gradient = not needs_grad
        return x

    def placed(self, model):
        return model

    def conv(self, channels, filters, size, stride, groups, bias=False):
        return self.nn.Conv2D(channels, filters, size, stride, size // 2, groups=groups, bias=bias)

    def norm(self, channels, relu):
        return [self.nn.BatchNorm(channels, act="relu" if relu else None)]

    def global_pool(self):
        return self.nn.AdaptiveAvgPool2D(1)

    def trainer(self, model, adam):
        paddle = self.paddle
        kind = paddle.optimizer.Adam if adam else paddle.optimizer.Momentum
        optimizer = kind(1e-3, parameters=model.parameters())

        def step(inputs, labels):
            paddle.nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
            optimizer.clear_grad()

        return step


class Torch:
    def __init__(self, channels_last, device="cpu"):
        import torch

        self.torch, self.nn, self.Module = torch, torch.nn, torch.nn.Module
        self.max_pool = torch.nn.MaxPool2d
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.device, self.grad = device, torch.autograd.grad
        self.synchronize = getattr(torch, device).synchronize

    def tensor(self, array, needs_grad=False):
        x = self.torch.from_numpy(array).to(self.device)
        return (x.to(memory_format=self.layout) if x.ndim == 4 else x).requires_grad_(needs_grad)

    def placed(self, model):
        return model.to(self.device, memory_format=self.layout)

    def relu(self):
        return self.nn.ReLU(inplace=True)

    def conv(self, channels, filters, size, stride, groups, bias=False):
        return self.nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=bias)

    def norm(self, channels, relu):
        return [self.nn.BatchNorm2d(channels), *([self.relu()] if relu else [])]

    def global_pool(self):
        return self.nn.AdaptiveAvgPool2d(1)

    def trainer(self, model, adam):
        torch = self.torch
        model = self.placed(model)
        if adam:
            optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
        else:
            optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)

        def step(inputs, labels):
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
            optimizer.zero_grad()

        return step


def make_step(framework, name):
    kit = Imperative() if framework == "imperative" else Torch(framework == "torch-channels-last")
    workload, random = WORKLOADS[name], np.random.default_rng(0)
    train = kit.trainer(kit.nn.Sequential(*workload.layers(kit)), workload.adam)
    # Labels keep changing, or the loss would vanish and the gradients become subnormal.
    inputs = random.standard_normal(workload.input_shape, np.float32)
    return lambda: train(kit.tensor(inputs), kit.tensor(random.integers(0, 10, len(inputs))))


def main(framework, name, seconds):
    step = make_step(framework, name)
    for _ in range(3):
        step()
    times = []
    while len(times) < 5 or sum(times) < float(seconds):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS, else KB
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps({"ms": 1000 * statistics.median(times), "mb": megabytes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
