"""How well training scales over ranks: mpiexec -n 2 python benchmarks/scaling.py

Each rank has one thread and the workload's whole batch. In each round, rank 0 first trains alone
while the others sleep, then all train apart, and then together. The second shows what the ranks
cost each other by sharing a machine, and the third what their exchanges add.
"""

import argparse
import os
import statistics
import time

os.environ["OMP_NUM_THREADS"] = "1"  # which is read at import

import numpy as np
from kits import Imperative
from rounds import with_spread
from workloads import MODELS

import imperative as paddle
import imperative.distributed as dist


def make_step(name, wrap):
    kit, workload, random = Imperative(), MODELS[name], np.random.default_rng(dist.get_rank())
    inputs = random.standard_normal(workload.input_shape, np.float32)
    model = kit.nn.Sequential(*workload.layers(kit))
    _, classes, *pixels = model(kit.tensor(inputs[:2])).shape
    train = kit.trainer(wrap(model))
    return model, lambda: train(
        kit.tensor(inputs), kit.tensor(random.integers(0, classes, (len(inputs), *pixels)))
    )


def with_shared_norms(model):
    return paddle.DataParallel(paddle.nn.SyncBatchNorm.convert_sync_batchnorm(model))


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
    options = parser.parse_args()
    if dist.get_world_size() == 1 or options.rounds < 2 or options.steps < 1:
        parser.error("it needs mpiexec -n 2 or more, 2 rounds or more, and a step")
    model, apart = make_step(options.workload, lambda model: model)
    turns = {
        "one rank": None if dist.get_rank() else apart,
        "ranks apart": apart,
        "DataParallel": make_step(options.workload, paddle.DataParallel)[1],
        "with SyncBatchNorm": make_step(options.workload, with_shared_norms)[1],
    }
    _, *rounds = (  # the first compiles
        {name: milliseconds(step, options.steps) for name, step in turns.items()}
        for _ in range(options.rounds + 1)
    )
    if dist.get_rank() == 0:
        print(f"{sum(4 * p.size for p in model.parameters()):,} bytes are averaged in each step")
        print("| | ms | Efficiency |\n|---|---|---|")
        for name in turns:
            efficiency = with_spread([each["one rank"] / each[name] for each in rounds])
            print(f"| {name} | {statistics.median(x[name] for x in rounds):.1f} | {efficiency} |")


if __name__ == "__main__":
    main()
