"""Time matmul, convolutions and training steps on a GPU beside PyTorch, and print a Markdown table.

PyTorch needs its CUDA build. It runs with cuDNN's own choice of algorithm, in the better of its two
memory formats, with TF32 off and then on. Inputs are on the card before the clock starts.

--rehearse runs small sizes on the emulator and on PyTorch's CPU. That tests this script, and its
times mean nothing.
"""

import argparse
import functools
import os
import statistics
import time

import numpy as np
import torch
from kits import Imperative, Torch
from workloads import WORKLOADS

import imperative as paddle

MATMULS = 1024, 4096
# Input, filters, kernel size, stride and groups. Each is timed over all three passes.
CONVOLUTIONS = [
    ((64, 3, 224, 224), 64, 7, 2, 1),
    ((64, 64, 56, 56), 64, 3, 1, 1),
    ((64, 128, 28, 28), 256, 3, 2, 1),
    ((64, 512, 7, 7), 512, 3, 1, 1),
    ((64, 256, 14, 14), 1024, 1, 1, 1),
    ((64, 128, 56, 56), 128, 3, 1, 128),
]
BATCHES = {"demo": 256, "resnet20": 256, "resnet18": 64, "separable": 128}


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def matmul(size, kit):
    x, y = kit.tensor(normal(size, size)), kit.tensor(normal(size, size))
    return lambda: x @ y


def convolution(shape, filters, size, stride, groups, kit):
    layer = kit.placed(kit.conv(shape[1], filters, size, stride, groups))
    x = kit.tensor(normal(*shape), needs_grad=True)
    dout = layer(x).detach()
    return lambda: kit.grad(layer(x), [x, layer.weight], dout)


def training(name, batch, kit):
    workload = WORKLOADS[name]
    train = kit.trainer(kit.nn.Sequential(*workload.layers(kit)))
    inputs = kit.tensor(normal(batch, *workload.input_shape[1:]))
    labels = kit.tensor(np.random.default_rng(0).integers(0, 10, batch))
    return lambda: train(inputs, labels)


def jobs(rehearse):
    for size in [96] if rehearse else MATMULS:
        yield f"matmul {size}", functools.partial(matmul, size)
    for shape, filters, size, stride, groups in CONVOLUTIONS:
        shape = (1, shape[1], 4, 4) if rehearse else shape
        name = f"conv {'x'.join(map(str, shape))} to {filters}, {size}x{size}/{stride}"
        job = functools.partial(convolution, shape, filters, size, stride, groups)
        yield name + ", depthwise" * (groups > 1), job
    for name, batch in {"demo": 2}.items() if rehearse else BATCHES.items():
        yield f"{name} step, batch {batch}", functools.partial(training, name, batch)


def milliseconds(job, kit, seconds):
    """The median of five bursts. Calls within a burst queue up, as they do in training."""

    def burst(count):
        kit.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            run()
        kit.synchronize()
        return (time.perf_counter() - start) / count

    run = job(kit)
    burst(2)  # compiles
    count = max(1, int(seconds / 5 / burst(2)))
    return 1000 * statistics.median(burst(count) for _ in range(5))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each figure")
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if not options.rehearse and not torch.cuda.is_available():
        parser.error("this PyTorch sees no GPU; install its CUDA build")
    os.environ["IMPERATIVE_DEVICE"] = "emulator" if options.rehearse else "gpu"
    torch.backends.cudnn.benchmark = True
    peers = [Torch(last, "cpu" if options.rehearse else "cuda") for last in (False, True)]
    print(f"{paddle.device.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Work | imperative, ms | PyTorch, ms | Speed | With TF32, ms | Speed |")
    print("|---|---|---|---|---|---|")
    for name, job in jobs(options.rehearse):
        own = milliseconds(job, Imperative(), options.seconds)
        paddle.device.cuda.empty_cache()
        cells = [name, f"{own:.3f}"]
        for tf32 in False, True:
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
            best = min(milliseconds(job, peer, options.seconds) for peer in peers)
            cells += [f"{best:.3f}", f"{best / own:.0%}"]
        torch.cuda.empty_cache()
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
