"""Time the host's part of a training step on a GPU: how long Python takes to queue it.

It runs on the tests' stand-in for NVIDIA's driver, set to run nothing, and so needs no card. A
real driver adds its own time to each of the calls that are counted.
"""

import argparse
import importlib
import os
import sys
import time
from pathlib import Path

os.environ |= {"STAND_IN_IDLE": "1", "IMPERATIVE_DEVICE": "gpu"}
sys.path.append(str(Path(__file__).parents[1] / "tests" / "stand_in"))
stand_in = importlib.import_module("stand_in_driver")
stand_in.install()
paddle = importlib.import_module("imperative")


def training_step(name):
    model = getattr(paddle.vision.models, name)()
    optimizer = paddle.optimizer.Momentum(0.1, 0.9, parameters=model.parameters())

    def step(images, labels):
        loss = paddle.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return step


def measure(step, batches, rounds):
    """The milliseconds of the fastest round, and the driver's calls, for each step."""
    times = []
    for _ in range(rounds + 2):  # the first two compile and plan
        stand_in.calls()
        start = time.process_time()
        losses = [step(*batch) for batch in batches]
        times.append((time.process_time() - start) / len(losses))
    return 1e3 * min(times), {name: n / len(batches) for name, n in stand_in.calls().items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="resnet18", help="one of vision.models")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    shape = options.batch, 3, 224, 224
    batches = [(paddle.zeros(shape), paddle.zeros(shape[:1], "int64")) for _ in range(4)]
    counted = "cuLaunchKernel", "cuGraphLaunch", "cuGraphExecKernelNodeSetParams"
    print("| Step | Host, ms | Kernel launches | Graph launches | Nodes updated |")
    print("|---|---|---|---|---|")
    for mode in "eager", "compiled":
        step = training_step(options.model)
        step = step if mode == "eager" else paddle.jit.to_static(step, full_graph=True)
        milliseconds, calls = measure(step, batches, options.rounds)
        counts = " | ".join(f"{calls.get(name, 0):.0f}" for name in counted)
        print(f"| {mode} | {milliseconds:.2f} | {counts} |")


if __name__ == "__main__":
    main()
