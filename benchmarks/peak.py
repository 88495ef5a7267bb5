"""The rate at which this CPU multiplies and adds when nothing touches memory."""

import time

import numpy as np

from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Floats, kernel
from kernels_cpu.runtime.simd import LANES, fma_strip, load, load_strip, store_strip, zero_strip

CHAINS = 12  # independent sums: enough to hide the latency, few enough for 16 registers


@kernel
def spin(part: int, parts: int, x: Floats, repeats: int) -> None:
    start = part * CHAINS * LANES
    sums, factor = load_strip(zero_strip(x, CHAINS), x, start), load(x, start, LANES)
    for _ in range(repeats):
        sums = fma_strip(factor, sums, sums)
    store_strip(x, start, sums)


def peak_gflops(parts, repeats=2_000_000):
    x, times = np.zeros(parts * CHAINS * LANES, np.float32), []
    for _ in range(50):
        start = time.perf_counter()
        spin(parts, x, repeats)
        times.append(time.perf_counter() - start)
    return 2 * x.size * repeats / min(times) / 1e9


if __name__ == "__main__":
    for count in sorted({1, threads.COUNT}):
        print(f"{count} threads: {peak_gflops(count):.0f} GFLOP/s")
