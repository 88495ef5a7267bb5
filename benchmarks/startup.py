"""Time the demo from the start of Python to the end of its first step, cold and then warm."""

import os
import subprocess
import sys
import tempfile
import time

# The real command, stopped where its first step ends.
FIRST_STEP = """
import os
from imperative.cli.main import main
from imperative.optimizer import Optimizer
Optimizer.clear_grad = lambda self: os._exit(0)
main(["demo"])
"""


def first_step(cache):
    started = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-c", FIRST_STEP],
        env=os.environ | {"IMPERATIVE_CACHE_DIR": cache, "IMPERATIVE_SHOW_COMPILATION": "1"},
        stderr=subprocess.PIPE,
        text=True,
        check=True,
    )
    seconds = time.perf_counter() - started
    return f"{seconds:.2f} s, {result.stderr.count('compiling ')} kernels compiled"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print("empty cache:", first_step(folder))
        for _ in range(3):
            print("warm cache: ", first_step(folder))
