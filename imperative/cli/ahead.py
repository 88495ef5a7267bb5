"""On an empty cache, a second process compiles what the demo's later layers will need.

Numba compiles on one core. While the demo waits for its first layer's kernels, these reach the
cache, from which it then loads them.
"""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import imperative as paddle
import imperative.nn.functional as F
from imperative.comm import launcher
from kernels_cpu.runtime import info


def _is_worth_it() -> bool:
    facts = info.facts()
    has_spare_core = facts["threads"] != "1" and launcher.launch() is None
    if not has_spare_core or paddle.get_device() != "cpu" or info.cache_problem():
        return False
    return not any(Path(facts["kernel cache"]).iterdir())


@contextlib.contextmanager
def compiling_ahead() -> Iterator[None]:
    if not _is_worth_it():
        yield
        return
    quiet = subprocess.DEVNULL
    with subprocess.Popen([sys.executable, "-m", __name__], stdout=quiet, stderr=quiet) as helper:
        try:
            yield
        finally:
            helper.terminate()


def _run_later_layers() -> None:
    images, filters, weights = (
        paddle.to_tensor(np.random.default_rng(0).random(shape, np.float32), stop_gradient=False)
        for shape in ((64, 32, 14, 14), (64, 32, 3, 3), (64 * 14 * 14, 128))
    )
    scores = F.conv2d(images, filters, padding=1).flatten(1) @ weights
    F.log_softmax(scores).backward()


if __name__ == "__main__":
    _run_later_layers()
