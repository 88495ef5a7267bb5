"""Time whole training steps beside PyTorch, and print a Markdown table.

Each round runs every contestant once, in a process of its own, on the same number of threads.
PyTorch runs in both memory formats, each with and without settings that stop malloc from returning
memory to the system, and is credited with whichever has the lowest median over the rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from tqdm import tqdm
from workloads import WORKLOADS

from kernels_cpu.runtime import simd, threads

KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "2000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
CONTESTANTS = {
    "imperative": ("imperative", {}),
    "NCHW": ("torch", {}),
    "NCHW, malloc": ("torch", KEEP_MEMORY),
    "channels-last": ("torch-channels-last", {}),
    "channels-last, malloc": ("torch-channels-last", KEEP_MEMORY),
}


def measure(contestant, workload, options):
    framework, settings = CONTESTANTS[contestant]
    inherited = {key: value for key, value in os.environ.items() if key not in KEEP_MEMORY}
    counts = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(options.threads))
    script = Path(__file__).with_name("contestant.py")
    result = subprocess.run(
        [sys.executable, script, framework, workload, str(options.seconds)],
        env=inherited | counts | settings | {"IMPERATIVE_DEVICE": "cpu"},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(result.stdout)


def row(workload, options):
    runs = {name: [] for name in CONTESTANTS}
    for name in tqdm(list(CONTESTANTS) * options.rounds, workload, leave=False, disable=None):
        runs[name].append(measure(name, workload, options))
    median = {name: statistics.median(run["ms"] for run in runs[name]) for name in runs}
    best = min(list(CONTESTANTS)[1:], key=median.get)
    ratios = [
        peer["ms"] / own["ms"] for own, peer in zip(runs["imperative"], runs[best], strict=True)
    ]
    memory = [statistics.median(run["mb"] for run in runs[name]) for name in ("imperative", best)]
    cells = [
        workload,
        "x".join(map(str, WORKLOADS[workload].input_shape)),
        f"{median['imperative']:.1f}",
        f"{median[best]:.1f} ({best})",
        f"{median[best] / median['imperative']:.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        "{:.0f} / {:.0f}".format(*memory),
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5, help="of steps in each process")
    parser.add_argument("--threads", type=int, default=threads.COUNT)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    if not 1 <= options.threads <= threads.COUNT:
        parser.error(f"--threads must be from 1 to {threads.COUNT} here")
    print(f"{options.threads} threads, {simd.LANES} lanes, {options.rounds} rounds\n")
    print("| Workload | Input | imperative, ms | PyTorch, ms | Speed-up (range) | Peak MB |")
    print("|---|---|---|---|---|---|")
    for workload in options.workloads or WORKLOADS:
        print(row(workload, options), flush=True)


if __name__ == "__main__":
    main()
