"""What a batch of 64x3x224x224 costs the training process, with and without workers.

Samples are ready in memory, so all of the time goes on stacking them and handing them over. A sleep
stands for the training step. Prints a Markdown table of the median batch in the fastest round.
"""

import argparse
import statistics
import time

import numpy as np

import imperative as paddle

WAYS = {
    "no workers": {},
    "2 workers": {"num_workers": 2},
    "2 workers, `use_shared_memory=False`": {"num_workers": 2, "use_shared_memory": False},
}


class Images(paddle.io.Dataset):
    def __init__(self, count):
        self.images = np.random.default_rng(0).random((64, 3, 224, 224), np.float32)
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.images[index % 64], index


def milliseconds(loader, step):
    """The wall time and this process's CPU time for which the loop is kept from training."""
    batches, times = iter(loader), []
    for _ in range(len(loader)):
        wall, cpu = time.perf_counter(), time.process_time()
        next(batches)
        paddle.device.synchronize()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
        time.sleep(step)
    return [1000 * statistics.median(column) for column in zip(*times, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--step", type=float, default=0.05, help="seconds between batches")
    options = parser.parse_args()
    images, rounds = Images(64 * options.batches), {name: [] for name in WAYS}
    for _ in range(options.rounds):
        for name, settings in WAYS.items():
            loader = paddle.io.DataLoader(images, batch_size=64, **settings)
            rounds[name].append(milliseconds(loader, options.step))
    print("| Loader | Wait, ms | CPU time, ms |\n|---|---|---|")
    for name, times in rounds.items():
        print("| {} | {:.1f} | {:.1f} |".format(name, *min(times)))


if __name__ == "__main__":
    main()
