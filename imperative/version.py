"""The version in parts. Under `imperative run`, it is that of the Paddle that the script gets."""

import sys as _sys

from imperative.core.errors import not_offered as _not_offered
from imperative.core.place import is_compiled_with_cuda as _has_gpu

__all__ = ["cuda", "cudnn", "full_version", "major", "minor", "patch", "rc", "show"]
__getattr__ = _not_offered(__name__)

full_version: str = _sys.modules["imperative"].__version__
major, minor, patch = full_version.split(".")
rc, commit = "0", "Unknown"


def cuda() -> str:
    """The version of CUDA that the driver supports, or `"False"` if no GPU can be used."""
    driver = _sys.modules.get("kernels_cuda.runtime.driver") if _has_gpu() else None
    return "False" if driver is None else str(driver.version())


def cudnn() -> str:
    """Always `"False"`: the kernels are our own."""
    return "False"


def show() -> None:
    """Print the version and its parts."""
    for name in "full_version", "major", "minor", "patch", "rc":
        print(f"{name}: {globals()[name]}")
    print(f"cuda: {cuda()}\ncudnn: {cudnn()}")
