"""What `check_trace` costs, in eager training steps. Prints a Markdown table.

The step, the quick check and the full check each run in a process of their own, so that each has
its own peak of resident memory. A check is timed at its first call, after two steps have run.
"""

import argparse
import json
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from contestant import peak_megabytes
from kits import Imperative
from workloads import WORKLOADS

import imperative as paddle
import imperative.nn.functional as F

MODELS = "mlp", "resnet18", "unet", "vit", "lstm", "distilgpt2"
CHECKS = "quick", "full"
DISTILGPT2 = {"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_head": 12, "n_layer": 6}


def build(name):
    """A model, its input, and whether it trains with AdamW. Weights are random."""
    if name == "distilgpt2":
        example = runpy.run_path(Path(__file__).parents[1] / "examples" / "gpt2.py")
        ids = np.random.default_rng(0).integers(0, DISTILGPT2["vocab_size"], (2, 64))
        return example["GPT2"](**DISTILGPT2), paddle.to_tensor(ids), True
    workload = WORKLOADS[name]
    model = paddle.nn.Sequential(*workload.layers(Imperative()))
    return model, paddle.to_tensor(workload.inputs(workload.input_shape[0])), workload.uses_adamw


def make_step(model, uses_adamw):
    rule = paddle.optimizer.AdamW if uses_adamw else paddle.optimizer.Momentum
    optimizer = rule(1e-4, parameters=model.parameters())

    def step(x):
        logits = model(x)
        logits = logits[0] if isinstance(logits, tuple) else logits
        loss = F.cross_entropy(logits, paddle.zeros(logits.shape[:-1], "int64"))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return step


def seconds(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def measure(name, what, checks_step):
    """In this process: seconds, and peak megabytes."""
    model, x, uses_adamw = build(name)
    step = make_step(model, uses_adamw)
    step(x), step(x)
    if what == "step":
        return statistics.median(seconds(step, x) for _ in range(9)), peak_megabytes()
    subject = step if checks_step else model
    return seconds(paddle.check_trace, subject, [x], quick=what == "quick"), peak_megabytes()


def in_new_process(name, what, checks_step):
    command = [sys.executable, __file__, name, "--measure", what, *["--whole-step"] * checks_step]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=f"default: {' '.join(MODELS)}")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--whole-step", action="store_true", help="check the step, not the model")
    parser.add_argument("--measure", choices=["step", *CHECKS], help=argparse.SUPPRESS)
    options = parser.parse_args()
    known = ["distilgpt2", *(name for name, x in WORKLOADS.items() if x.layers and x.trains)]
    if unknown := set(options.models) - set(known):
        parser.error(f"no model {', '.join(unknown)}; choose from {', '.join(known)}")
    if options.measure:
        print(json.dumps(measure(options.models[0], options.measure, options.whole_step)))
        return
    titles = [f"{what.title()}, {unit}" for what in options.checks for unit in ("time", "memory")]
    print(f"| Model | Step | {' | '.join(titles)} |\n{'|---' * (2 + len(titles))}|")
    for name in options.models:
        step_time, step_memory = in_new_process(name, "step", options.whole_step)
        cells = [name, f"{1000 * step_time:.0f} ms, {step_memory:.0f} MB"]
        for what in options.checks:
            took, memory = in_new_process(name, what, options.whole_step)
            cells += [f"{took:.2f} s ({took / step_time:.1f} steps)"]
            cells += [f"{memory:.0f} MB ({memory / step_memory:.2f}x)"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
