"""Attention's time and peak memory beside PyTorch's: python benchmarks/attention.py [--cpu-time]

Times are the least of several, in wall time on all threads, or with --cpu-time on one. Memory is
what a forward and backward pass add to a fresh process's peak, once its kernels are loaded.
"""

import importlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

# batch, queries, keys, heads, width, is_causal
SHAPES = [
    (batch, length, length, heads, width, is_causal)
    for batch, length, heads in [(32, 16, 8), (8, 64, 8), (4, 256, 4), (1, 1024, 4), (1, 4096, 2)]
    for width in (16, 64, 128)
    for is_causal in (False, True)
]
SHAPES += [(1, 1, 128, 12, 64, False), (1, 1, 2048, 12, 64, False), (8, 1, 512, 8, 128, False)]
LONG = 1, 4096, 4096, 8, 32, False


def passes(fw, batch, queries, keys, heads, width, is_causal):
    """Two functions: the forward pass, and that with the backward one."""
    is_torch, random = fw.__name__ == "torch", np.random.default_rng(0)
    shapes = [(batch, length, heads, width) for length in (queries, keys, keys, queries)]
    arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
    *inputs, dout = [fw.tensor(x).transpose(1, 2) if is_torch else fw.to_tensor(x) for x in arrays]
    for x in inputs:
        x.requires_grad = True
    attention = fw.nn.functional.scaled_dot_product_attention
    grad = fw.autograd.grad if is_torch else fw.grad

    def forward():
        with fw.no_grad():
            return attention(*inputs, is_causal=is_causal)

    return forward, lambda: grad(attention(*inputs, is_causal=is_causal), inputs, dout)


def least_ms(call, clock):
    call()
    times = []
    while len(times) < 3 or sum(times) < 0.05:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times) * 1e3


def status_mb(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def measure(framework, clock):
    fw = importlib.import_module(framework)
    passes(fw, 1, 256, 256, *LONG[3:])[1]()
    _, step = passes(fw, *LONG)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = status_mb("VmRSS")
    step()
    memory = status_mb("VmHWM") - before
    times = [[least_ms(call, clock) for call in passes(fw, *shape)] for shape in SHAPES]
    print(json.dumps([memory, times]))


def main(options):
    settings = os.environ | ({"OMP_NUM_THREADS": "1"} if "--cpu-time" in options else {})
    commands = [[sys.executable, __file__, name, *options] for name in ("imperative", "torch")]
    (memory, own), (peer_memory, peer) = (
        json.loads(subprocess.check_output(command, env=settings)) for command in commands
    )
    print("| Batch, queries, keys, heads, width | Causal | Forward, ms | Speed-up |", end="")
    print(" With backward, ms | Speed-up |\n|---|---|---|---|---|---|")
    for (*sizes, is_causal), ours, theirs in zip(SHAPES, own, peer, strict=True):
        cells = [f"{a:.3g} | {b / a:.2f}" for a, b in zip(ours, theirs, strict=True)]
        print("|", str(sizes)[1:-1], "|", "yes" if is_causal else "no", "|", " | ".join(cells), "|")
    print(f"\n{LONG[:5]} takes {memory:.0f} MB, and in PyTorch {peer_memory:.0f} MB.")


if __name__ == "__main__":
    if sys.argv[1:2] in (["imperative"], ["torch"]):
        measure(sys.argv[1], time.process_time if "--cpu-time" in sys.argv else time.perf_counter)
    else:
        main(sys.argv[1:])
