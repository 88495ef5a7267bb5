"""How well training scales over ranks: mpiexec -n 2 python benchmarks/scaling.py

Each rank has one thread and the workload's whole batch. In each round, rank 0 first trains alone
while the others sleep, then all train apart, and then together. The second shows what the ranks
cost each other by sharing a machine, and the third what their exchanges add.
"""

import argparse
import functools
import os
import statistics
import tempfile
import time

os.environ["OMP_NUM_THREADS"] = "1"  # which is read at import

import numpy as np
from kits import Imperative, Torch
from rounds import with_spread
from workloads import MODELS

import imperative as paddle
import imperative.distributed as dist


def make_step(kit, workload, wrap=lambda model: model):
    random = np.random.default_rng(dist.get_rank())
    inputs = workload.inputs(workload.input_shape[0])
    model = kit.placed(kit.nn.Sequential(*workload.layers(kit)))
    rows, classes = model(kit.tensor(inputs)).shape
    train = kit.trainer(wrap(model), workload.uses_adamw)
    return model, lambda: train(kit.tensor(inputs), kit.tensor(random.integers(0, classes, rows)))


def with_shared_norms(model):
    return paddle.DataParallel(paddle.nn.SyncBatchNorm.convert_sync_batchnorm(model))


def torch_turns(workload):
    """DistributedDataParallel over Gloo, within this machine."""
    kit = Torch(channels_last=True)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        dist.all_gather_object(folders := [], folder)
        kit.torch.distributed.init_process_group(
            "gloo",
            f"file://{folders[0]}/store",
            world_size=dist.get_world_size(),
            rank=dist.get_rank(),
        )
        dist.barrier()
    wrap = functools.partial(kit.nn.parallel.DistributedDataParallel, gradient_as_bucket_view=True)
    return {
        "one rank": None if dist.get_rank() else make_step(kit, workload)[1],
        "DistributedDataParallel": make_step(kit, workload, wrap)[1],
    }


def milliseconds(step, count):
    """The mean over the steps, so that waiting counts in full, of the slowest rank."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count if step else 0):
        step()
    dist.all_gather_object(times := [], 1000 * (time.perf_counter() - start) / count)
    return max(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    trained = [name for name, workload in MODELS.items() if workload.trains]
    parser.add_argument("workload", nargs="?", default="resnet20", choices=trained)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--steps", type=int, default=5, help="in each turn")
    parser.add_argument("--torch", action="store_true", help="time PyTorch in the same rounds")
    options = parser.parse_args()
    if dist.get_world_size() == 1 or options.rounds < 2 or options.steps < 1:
        parser.error("it needs mpiexec -n 2 or more, 2 rounds or more, and a step")
    kit, workload = Imperative(), MODELS[options.workload]
    model, apart = make_step(kit, workload)
    turns = {
        ("imperative", "one rank"): None if dist.get_rank() else apart,
        ("imperative", "ranks apart"): apart,
        ("imperative", "DataParallel"): make_step(kit, workload, paddle.DataParallel)[1],
        ("imperative", "with SyncBatchNorm"): make_step(kit, workload, with_shared_norms)[1],
    }
    if options.torch:
        turns |= {("PyTorch", how): step for how, step in torch_turns(workload).items()}
    _, *rounds = (  # the first compiles
        {name: milliseconds(step, options.steps) for name, step in turns.items()}
        for _ in range(options.rounds + 1)
    )
    if dist.get_rank() == 0:
        print(f"{sum(4 * p.size for p in model.parameters()):,} bytes are averaged in each step")
        print("| | ms | Efficiency |\n|---|---|---|")
        for framework, how in turns:
            times = [each[framework, how] for each in rounds]
            ratios = [each[framework, "one rank"] / each[framework, how] for each in rounds]
            print(
                f"| {framework}, {how} | {statistics.median(times):.1f} | {with_spread(ratios)} |"
            )


if __name__ == "__main__":
    main()
