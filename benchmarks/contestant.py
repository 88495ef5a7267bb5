"""One framework on one workload, alone in this process. `rounds.py` runs this.

For each number of seconds that it reads, it takes steps for that long and prints their median.
"""

import argparse
import json
import math
import os
import re
import resource
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from kits import Imperative, Torch, onnx_predictor
from workloads import WORKLOADS


def tiny_ops(kit, array):
    x = y = kit.tensor(array, needs_grad=True)
    for _ in range(100):
        y = kit.functional.relu(y * x + x)
    y.sum().backward()


def make_step(framework, name, is_compiled=False, batches=1, bf16=False):
    """From NumPy's input to a number in Python."""
    workload, random = WORKLOADS[name], np.random.default_rng(0)
    is_last, rank = framework.endswith("last"), max(len(workload.input_shape), 4)
    kit = Torch(is_last, rank=rank, bf16=bf16) if "torch" in framework else Imperative(bf16)
    inputs = workload.inputs(batches * workload.input_shape[0])
    if workload.layers is None:
        small = np.abs(inputs) / 8
        return lambda: tiny_ops(kit, small)
    model = kit.placed(kit.nn.Sequential(*workload.layers(kit)))
    if framework == "onnxruntime":
        predict = onnx_predictor(model, inputs.shape, int(os.environ["OMP_NUM_THREADS"]))
        return lambda: predict(inputs)
    if not workload.trains:
        predict = kit.predictor(model, is_compiled)
        return lambda: predict(kit.tensor(inputs)).sum().item()
    rows, classes, *pixels = model(kit.tensor(inputs[:2])).shape
    rows = rows // 2 * len(inputs)  # a sequence has one for each position
    # Labels keep changing, or the loss would vanish and the gradients become subnormal.
    spare = 1000 if rank == 4 else 10
    labels = random.integers(0, classes, (rows + spare, *pixels))
    train = kit.trainer(model, workload.uses_adamw, is_compiled)

    def step():
        loss = train(kit.tensor(inputs), kit.tensor(labels[random.integers(spare) :][:rows]))
        if not math.isfinite(loss.item()):
            sys.exit(f"the loss of {name} is {loss.item()}")

    return step


def make_product(framework, size):
    x, y = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    if framework != "numpy":
        x, y = map(Imperative().tensor, (x, y))
    return lambda: x @ y


def peak_megabytes():
    """Of this process's resident set. Linux's getrusage would count its parent's too."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    frameworks = "imperative", "torch", "torch-channels-last", "onnxruntime", "numpy"
    parser.add_argument("framework", choices=frameworks)
    parser.add_argument("workload", choices=[*WORKLOADS, "matmul"])
    parser.add_argument("--compiled", action="store_true", help="to_static or torch.compile")
    parser.add_argument("--bf16", action="store_true", help="under autocast to bfloat16")
    parser.add_argument("--batches", type=int, default=1, help="multiplies the batch size")
    options = parser.parse_args()
    if options.workload == "matmul":
        step = make_product(options.framework, 1024)
    else:
        step = make_step(
            options.framework, options.workload, options.compiled, options.batches, options.bf16
        )
    for seconds in sys.stdin:
        step()  # to fill the caches again
        times = []
        while len(times) < 2 or sum(times) < float(seconds):
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        print(json.dumps([1000 * statistics.median(times), peak_megabytes()]), flush=True)


if __name__ == "__main__":
    main()
