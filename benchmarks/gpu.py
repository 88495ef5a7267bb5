"""Time kernels or whole steps on a GPU beside PyTorch, and print a Markdown table.

PyTorch needs its CUDA build, and without it only our times are shown. It runs with cuBLAS, and with
cuDNN's own choice of algorithm in the better of its two memory formats, with TF32 off and then on.
For compiled steps it gets the better of eager and torch.compile, with TF32 off. Inputs are on the
card before the clock starts. In the table "mixed", both sides run under autocast to bfloat16, but a
row marked "half" gives PyTorch operands that are bfloat16 already, and so times cuBLAS alone.

Each row has a process. They compile side by side, and are then timed one at a time.
"""

import argparse
import functools
import importlib.util
import math
import multiprocessing
import os
import re
import signal
import statistics
import sys
import time
import traceback
from typing import NamedTuple

import numpy as np
from kits import Imperative, Torch
from workloads import MODELS

MATMULS = 1024, 4096, 8192
# Input, filters, kernel size, stride and groups. Each is timed over all three passes.
CONVOLUTIONS = [
    ((64, 3, 224, 224), 64, 7, 2, 1),
    ((64, 64, 56, 56), 64, 3, 1, 1),
    ((64, 128, 28, 28), 256, 3, 2, 1),
    ((64, 512, 7, 7), 512, 3, 1, 1),
    ((64, 256, 14, 14), 1024, 1, 1, 1),
    ((64, 128, 56, 56), 128, 3, 1, 128),
]
ATTENTION = 8, 2048, 12, 64  # batch, length, heads and features. It is timed forward only.
# At their own batch sizes, the models mostly measure the host.
LARGE_BATCH = "resnet18", 64


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def matmul(size, kit):
    x, y = kit.tensor(normal(size, size)), kit.tensor(normal(size, size))
    return lambda: x @ y


def half_matmul(size, kit):
    """Our time includes rounding the operands."""
    if not isinstance(kit, Torch):
        return autocast(functools.partial(matmul, size), kit)
    x, y = (kit.tensor(normal(size, size)).bfloat16() for _ in range(2))
    return lambda: x @ y


def attention(shape, kit):
    inputs = [kit.tensor(normal(*shape)) for _ in range(3)]
    return lambda: kit.attention(*inputs, is_causal=True)


def autocast(job, kit):
    """The job's call in bfloat16. Its gradients follow the forward pass."""
    if isinstance(kit, Torch):
        block = functools.partial(kit.torch.autocast, kit.device, kit.torch.bfloat16)
    else:
        block = functools.partial(kit.paddle.amp.auto_cast, dtype="bfloat16")
    with block():
        call = job(kit)

    def run():
        with block():
            return call()

    return run


def convolution(shape, filters, size, stride, groups, kit):
    layer = kit.placed(kit.conv(shape[1], filters, size, stride, groups))
    x = kit.tensor(normal(*shape), needs_grad=True)
    dout = layer(x).detach()
    return lambda: kit.grad(layer(x), [x, layer.weight], dout)


def model_step(name, batch, kit, is_compiled=False):
    workload = MODELS[name]
    model = kit.placed(kit.nn.Sequential(*workload.layers(kit)))
    inputs = kit.tensor(workload.inputs(batch))
    if not workload.trains:
        return functools.partial(kit.predictor(model, is_compiled), inputs)
    labels = kit.tensor(np.random.default_rng(0).integers(0, 10, len(model(inputs))))
    return functools.partial(kit.trainer(model, workload.uses_adamw, is_compiled), inputs, labels)


def kernel_jobs(is_small):
    for size in [96] if is_small else MATMULS:
        yield f"matmul {size}", functools.partial(matmul, size)
    for shape, filters, size, stride, groups in CONVOLUTIONS:
        shape = (1, shape[1], 4, 4) if is_small else shape
        name = f"conv {'x'.join(map(str, shape))} to {filters}, {size}x{size}/{stride}"
        job = functools.partial(convolution, shape, filters, size, stride, groups)
        yield name + ", depthwise" * (groups > 1), job


def step_jobs(is_small):
    batches = [(name, 2 if is_small else each.input_shape[0]) for name, each in MODELS.items()]
    for name, batch in batches if is_small else [LARGE_BATCH, *batches]:
        yield f"{name}, batch {batch}", functools.partial(model_step, name, batch)


def mixed_jobs(is_small):
    for size in [96] if is_small else MATMULS:
        yield f"matmul {size}, half", functools.partial(half_matmul, size)
    shape = (1, 96, 2, 64) if is_small else ATTENTION
    own = f"causal attention {'x'.join(map(str, shape))}", functools.partial(attention, shape)
    for name, job in *kernel_jobs(is_small), own, next(step_jobs(is_small)):
        if "depthwise" not in name:
            yield name, functools.partial(autocast, job)


TABLES = {"kernels": kernel_jobs, "mixed": mixed_jobs, "eager": step_jobs, "compiled": step_jobs}


class Result(NamedTuple):
    times: list[float] | None  # in ms, ours first. None is a failure.
    remark: str = ""


class Run:
    """A call that has been warmed up, under the settings with which it is timed."""

    def __init__(self, job, kit, allows_tf32=False):
        self._kit, self._allows_tf32 = kit, allows_tf32
        self._set_precision()
        self._call = job(kit)
        self._burst(3)

    def _set_precision(self):
        if isinstance(self._kit, Torch):
            backends = self._kit.torch.backends
            backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = self._allows_tf32
            backends.cudnn.benchmark = True

    def _burst(self, count):
        self._kit.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            self._call()
        self._kit.synchronize()
        return (time.perf_counter() - start) / count

    def milliseconds(self, seconds):
        """The median of five bursts. Calls within a burst queue up, as they do in training."""
        self._set_precision()
        count = math.ceil(seconds / 5 / self._burst(1))
        return 1000 * statistics.median(self._burst(count) for _ in range(5))


def torch_kits(options):
    if importlib.util.find_spec("torch") is None:
        return []
    kits = [Torch(last, "cpu" if options.rehearse else "cuda") for last in (False, True)]
    return kits if options.rehearse or kits[0].torch.cuda.is_available() else []


def within(seconds, function):
    """Its result, or None if it fails or takes longer."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
        return function()
    except (Exception, KeyboardInterrupt):
        traceback.print_exc()
        return None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def columns(job, options, deadline):
    """For each column of times, the runs of which the fastest counts, and any remark."""
    peers = torch_kits(options)
    if options.table == "mixed":
        return [[Run(job, Imperative())], [Run(job, kit) for kit in peers]], ""
    if options.table != "compiled":
        rivals = [[Run(job, kit, allows_tf32) for kit in peers] for allows_tf32 in (False, True)]
        return [[Run(job, Imperative())], *rivals], ""
    compiled = functools.partial(job, is_compiled=True)
    own, rivals = [Run(compiled, Imperative())], [Run(job, kit) for kit in peers]
    # It may take minutes, which should not cost the row its other figures.
    seconds = 0.9 * (deadline - time.monotonic())
    if peers and (run := within(seconds, lambda: Run(compiled, peers[0]))):
        return [own, [*rivals, run]], ""
    return [own, rivals], "without torch.compile" if peers else ""


def serve(job, options, deadline, parent):
    """Answer once when it is ready, and again when it has had its turn."""
    try:
        runs, remark = columns(job, options, deadline)
        parent.send(Result([]))
        parent.recv()
        times = [min(run.milliseconds(options.seconds) for run in each) for each in runs if each]
        parent.send(Result(times, remark))
    except Exception as error:
        traceback.print_exc()
        parent.send(Result(None, f"failed with {type(error).__name__}"))


class Row:
    def __init__(self, job, options, deadline):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(job, options, deadline, theirs))
        with theirs:
            self._process.start()

    def answer(self, seconds, is_asked=False):
        try:
            if is_asked:
                self._pipe.send(None)
            result = self._pipe.recv() if self._pipe.poll(seconds) else Result(None, "out of time")
        except (EOFError, OSError):
            result = Result(None, "its process died")
        if result.times != []:
            self.stop()
        return result

    def stop(self):
        self._process.kill()
        self._process.join()


def measured(jobs, options):
    """Each job's name and Result. One that fails or is late costs no other its figures."""
    waves = [jobs[i : i + options.jobs] for i in range(0, len(jobs), options.jobs)]
    for wave in waves:
        deadline = time.monotonic() + options.patience / len(waves)
        rows = {name: Row(job, options, deadline) for name, job in wave}
        try:
            first = [row.answer(max(deadline - time.monotonic(), 0)) for row in rows.values()]
            for (name, row), result in zip(rows.items(), first, strict=True):
                is_ready = result.times is not None
                yield name, row.answer(options.patience / 4, is_asked=True) if is_ready else result
        finally:
            for row in rows.values():
                row.stop()


def line(name, result, width):
    cells = [f"{name} ({result.remark})" if result.remark else name]
    if result.times:
        own, *peers = result.times
        cells += f"{own:.3f}", *(x for ms in peers for x in (f"{ms:.3f}", f"{ms / own:.0%}"))
    return f"| {' | '.join(cells + [''] * (width - len(cells)))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--only", default="", metavar="REGEX", help="rows whose names match")
    parser.add_argument("--seconds", type=float, default=0.15, help="for each figure")
    parser.add_argument("--patience", type=float, default=900, help="seconds for all compiling")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes at once")
    parser.add_argument("--rehearse", action="store_true", help="small sizes, PyTorch on the CPU")
    options = parser.parse_args()
    os.environ.setdefault("IMPERATIVE_DEVICE", "gpu")
    # Or each process would start threads, and PyTorch's compiler processes, for every core.
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "2"}
    jobs = TABLES[options.table](options.rehearse)
    if not (jobs := [(name, job) for name, job in jobs if re.search(options.only, name)]):
        parser.error(f"no row of {options.table} matches {options.only}")
    titles = ["Work", "imperative, ms", "PyTorch, ms", "Speed"]
    titles += [] if options.table in ("compiled", "mixed") else ["With TF32, ms", "Speed"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|", flush=True)
    times = {}
    for name, result in measured(jobs, options):
        times[name] = result.times
        print(line(name, result, len(titles)), flush=True)
    models = [times.get(f"{name}, batch {each.input_shape[0]}") for name, each in MODELS.items()]
    if all(row and len(row) > 1 for row in models):
        mean = statistics.geometric_mean(peer / own for own, peer, *_ in models)
        print(f"\nGeometric mean of the {len(MODELS)} models, with TF32 off: {mean:.0%}")
    return not all(times.values())


if __name__ == "__main__":
    sys.exit(main())
