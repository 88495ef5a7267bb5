"""Facts about this installation, for `imperative doctor` and `imperative warmup`."""

import functools
import platform
import tempfile
from collections.abc import Callable, Sequence
from importlib import metadata

import numpy as np

from kernels_cpu.registry import kernels
from kernels_cpu.runtime import cache, kernel, launch_list, simd, threads
from kernels_cpu.runtime.pairs import PAIR

_PACKAGES = "numpy", "numba", "llvmlite", "numba-cuda", "cuda-bindings", "mpi4py"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def facts() -> dict[str, str]:
    return {
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{package: _version(package) for package in _PACKAGES},
        "vector width": f"{simd.LANES} float32 lanes",
        "threads": str(threads.COUNT),
        "kernel cache": str(cache.folder()),
    }


def cache_problem() -> str:
    """Why compiled kernels could not be kept, if they could not."""
    try:
        cache.folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache.folder()).close()
    except OSError as error:
        return f"cannot write to {cache.folder()} ({error.strerror})"
    return ""


def compilations(dtypes: Sequence[str]) -> list[Callable[[], object]]:
    prepared = [
        functools.partial(each.prepare, np.dtype(dtype))
        for dtype in dtypes
        for each in kernel.BUILT_IN
    ]
    if "float32" in dtypes and kernels.precisions():
        prepared += [functools.partial(x.prepare, PAIR) for x in kernel.BUILT_IN if x.takes_pairs]
    return [*prepared, launch_list.compiled_loop]
