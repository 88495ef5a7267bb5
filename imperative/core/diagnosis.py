"""Facts about this installation, for `imperative doctor`."""

import platform
from importlib import metadata

from imperative._version import __version__
from kernels_cpu.runtime import cache, simd, threads

_PACKAGES = "numpy", "numba", "llvmlite", "numba-cuda", "cuda-bindings"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def facts() -> dict[str, str]:
    return {
        "imperative": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{package: _version(package) for package in _PACKAGES},
        "vector width": f"{simd.LANES} float32 lanes",
        "threads": str(threads.COUNT),
        "kernel cache": str(cache.folder()),
    }
