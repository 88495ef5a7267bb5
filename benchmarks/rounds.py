"""Timing contestants in turns. Short turns let all of them meet the same noise."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tqdm import trange

from kernels_cpu.runtime import threads

# These stop malloc from returning memory to the system, which costs PyTorch page faults.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "2000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
THREAD_COUNTS = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"
QUALIFYING_ROUNDS, MARGIN = 3, 1.1
SPIN_SECONDS = 0.05  # idle threads spin for a while before they sleep


class Contestant(NamedTuple):
    arguments: str  # of contestant.py
    threads: int = threads.COUNT
    keeps_memory: bool = False

    def start(self):
        settings = {key: value for key, value in os.environ.items() if key not in KEEP_MEMORY}
        settings |= dict.fromkeys(THREAD_COUNTS, str(self.threads)) | {"IMPERATIVE_DEVICE": "cpu"}
        return subprocess.Popen(
            [sys.executable, Path(__file__).with_name("contestant.py"), *self.arguments.split()],
            env=settings | (KEEP_MEMORY if self.keeps_memory else {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )


class Result(NamedTuple):
    times: list[float]  # the median step of each round, in ms
    megabytes: float

    @property
    def ms(self):
        return statistics.median(self.times)


def _turn(process, seconds):
    print(seconds, file=process.stdin, flush=True)
    if not (answer := process.stdout.readline()):
        sys.exit(f"{' '.join(map(str, process.args[1:]))} failed")
    time.sleep(SPIN_SECONDS)
    return json.loads(answer)


def race(contestant, rivals, rounds, seconds):
    """The contestant's Result, and the name and Result of the fastest in a dict of rivals.

    That Result has the least memory of any rival. A first round, which compiles, does not count.
    Rivals that are well behind after a few more drop out.
    """
    with contextlib.ExitStack() as stack:
        entries = {None: contestant} | rivals
        processes = {name: stack.enter_context(each.start()) for name, each in entries.items()}
        times, memory, running = {name: [] for name in entries}, {}, list(rivals)
        for number in trange(rounds + 1, leave=False, disable=None):
            for name in None, *running:
                ms, memory[name] = _turn(processes[name], seconds)
                times[name] += [ms] if number else []
            if number >= QUALIFYING_ROUNDS:
                medians = {name: statistics.median(times[name]) for name in running}
                best = min(medians, key=medians.get)
                running = [name for name in running if medians[name] <= MARGIN * medians[best]]
    least = min(memory[name] for name in rivals)
    return Result(times[None], memory[None]), best, Result(times[best], least)


def ratios(slower, faster):
    return [a / b for a, b in zip(slower.times, faster.times, strict=True)]


def with_spread(values):
    """The median, and the range of the middle half."""
    low, middle, high = statistics.quantiles(values, method="inclusive")
    return f"{middle:.2f} ({low:.2f} to {high:.2f})"


def torch_configurations(workload, count, may_compile, bf16=False):
    return {
        f"{layout}{', malloc' * keeps}{', compiled' * compiles}": Contestant(
            f"{framework} {workload}{' --compiled' * compiles}{' --bf16' * bf16}", count, keeps
        )
        for layout, framework in [("NCHW", "torch"), ("channels-last", "torch-channels-last")]
        for keeps in (False, True)
        for compiles in {False, may_compile}
    }


def add_options(parser):
    parser.add_argument(
        "--rounds", type=int, default=15, choices=range(QUALIFYING_ROUNDS, 1000), metavar="N"
    )
    parser.add_argument("--seconds", type=float, default=0.25, help="of steps in each turn")
