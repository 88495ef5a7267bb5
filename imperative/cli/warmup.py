"""`imperative warmup`: compile the CPU's kernels now, so that no later run waits for them."""

import sys
import time
from collections.abc import Sequence

from tqdm import tqdm

from kernels_cpu.runtime import info


def main(dtypes: Sequence[str]) -> int:
    started = time.perf_counter()
    if problem := info.cache_problem():
        sys.exit(f"imperative warmup: {problem}. Set IMPERATIVE_CACHE_DIR to a writable folder.")
    compilations = info.compilations(dtypes)
    for compile_one in tqdm(compilations, "compiling", unit="kernel", leave=False, disable=None):
        compile_one()
    seconds, folder = time.perf_counter() - started, info.facts()["kernel cache"]
    print(f"{len(compilations)} kernels are ready in {folder} ({seconds:.0f} s)")
    return 0
