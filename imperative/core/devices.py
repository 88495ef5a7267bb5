"""Which devices there are, which is current, and each one's kernels.

A device is what an array's `device` gives: "cpu", or a `kernels_cuda` Device. That package is
imported only once a driver has been found, so a CPU-only user never loads numba-cuda.
"""

import ctypes
import functools
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import kernels_cpu
from imperative.core.errors import warn_at_caller
from imperative.core.flags import FLAGS
from imperative.core.modes import Context, changed, modes
from kernels_cpu import Array, custom, layout
from kernels_cpu.runtime.pool import expect_room as expect_room

Device: TypeAlias = Any

CPU = "cpu"
_SETTINGS = CPU, "gpu", "emulator"

_surveying = threading.RLock()
_default: Device = None
local_rank: Callable[[], int] = int  # 0, until `comm.world` says which rank this is
_fallbacks: list[str] = []  # the reason that the user has been warned of, if any


class Survey(NamedTuple):
    gpus: list[Device]  # by the driver's index, with None for one that cannot be used
    problem: str  # why there is none, or why one of them is None
    is_broken: bool = False  # the user has a card and the extra, so expects them to work


def setting() -> str | None:
    value = os.environ.get("IMPERATIVE_DEVICE") or None
    if value not in (None, *_SETTINGS):
        raise ValueError(f"IMPERATIVE_DEVICE must be cpu, gpu or emulator, or unset; got {value!r}")
    return value


def missing_extra() -> str:
    if importlib.util.find_spec("numba_cuda") is None:
        return (
            'numba-cuda is not installed; in the checkout, run pip install ".[cuda]", '
            'or ".[cuda12]" for a CUDA 12 driver'
        )
    return ""


def look_for_cards() -> Survey:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Survey([], "there is no NVIDIA driver")
    if problem := missing_extra():
        return Survey([], problem)
    try:
        return Survey(*importlib.import_module("kernels_cuda.discovery").cards())
    except Exception as error:  # whatever is wrong with the installation, the CPU still works
        return Survey([], f"CUDA failed to start ({type(error).__name__}: {error})", True)


def survey() -> Survey:
    with _surveying:  # two threads must not each make their own devices
        return _survey()


@functools.cache
def _survey() -> Survey:
    if setting() == CPU:
        return Survey([], "IMPERATIVE_DEVICE is cpu")
    if setting() != "emulator":
        return look_for_cards()
    if problem := missing_extra():
        raise RuntimeError(f"IMPERATIVE_DEVICE is emulator, but {problem}")
    return Survey([importlib.import_module("kernels_cuda.emulator.device").Emulator()], "")


def _fall_back(reason: str) -> Device:
    if setting() == "gpu":
        raise RuntimeError(f"IMPERATIVE_DEVICE is gpu, but {reason}. See `imperative doctor`.")
    if not _fallbacks:
        _fallbacks.append(reason)
        warn_at_caller(f"this runs on the CPU, since {reason}. See `imperative doctor`.")
    return CPU


def gpu(index: int | None = None) -> Device:
    """That GPU, by default the current one or the first that opens, or else the CPU.

    The search starts at this rank's own, so that the ranks on a machine take different ones.
    """
    if index is None and (chosen := modes.device or _default) not in (None, CPU):
        return chosen
    gpus, problem, _ = survey()
    usable = list(filter(None, gpus if index is None else gpus[index : index + 1]))
    for candidate in sorted(usable, key=lambda card: card.index < index_for_rank()):
        try:
            candidate.open()
        except RuntimeError as error:  # another process may have it to itself
            problem = f"{candidate} cannot be opened ({error})"
        else:
            return candidate
    return _fall_back(problem or f"there is no gpu:{index}")


def index_for_rank() -> int:
    """The GPU that this rank tries first, or 0 if there is none."""
    usable = [card.index for card in survey().gpus if card] or [0]
    return int(usable[local_rank() % len(usable) if len(usable) > 1 else 0])


def current() -> Device:
    """Where new tensors go."""
    global _default
    if device := modes.device or _default:
        return device
    found = survey()
    _default = gpu() if any(found.gpus) or found.is_broken or setting() == "gpu" else CPU
    return _default


def make_current(device: Device) -> None:
    global _default
    _default = device


def on(device: Device) -> Context:
    """Make a device current for a while, in this thread."""
    return changed(modes, "device", device)


def kernels_on(device: Device) -> Any:
    """The kernel registry, set up for a call on this device."""
    if device == CPU:
        return kernels_cpu.kernels
    package = sys.modules["kernels_cuda"]
    package.runtime.device.selected.device = device
    device.is_deterministic = FLAGS["FLAGS_cudnn_deterministic"]
    device.tf32_convolutions = FLAGS["FLAGS_cudnn_allow_tf32"]
    device.tf32_products = FLAGS["FLAGS_cublas_allow_tf32"]
    return package.kernels


def kernels_of(array: Array) -> Any:
    return kernels_cpu.kernels if array.device == CPU else kernels_on(array.device)


def copied(array: Array) -> Array:
    return kernels_of(array).copy(array, order=None)  # type: ignore[no-any-return]


def order_of(array: Any) -> tuple[int, ...]:
    """Its axes, from outermost to innermost in memory."""
    return layout.memory_order(array) if array.device == CPU else array.order


def moved(array: Any, device: Device) -> Any:
    """The array itself if it is there, or else a copy with the same layout."""
    if array.device == device:
        return array
    order = order_of(array)
    arranged = array.transpose(order)
    host = arranged if array.device == CPU else kernels_of(array).to_host(arranged)
    there = host if device == CPU else kernels_on(device).from_host(host, host.dtype)
    return layout.restore(there, order)


def assign(target: Array, value: Array) -> None:
    kernels_of(target).assign(target, moved(value, target.device))


def synchronize(device: Device) -> None:
    """Wait for queued work, and raise what it found wrong."""
    if device != CPU:
        device.synchronize()


def foreign_array(owner: Any, dtype: Any) -> Array:
    """A copy of what another library offers through `__cuda_array_interface__`."""
    gpus, problem, _ = survey()
    if not any(gpus):
        raise RuntimeError(f"cannot read a {type(owner).__name__} on a GPU, since {problem}")
    exchange = importlib.import_module("kernels_cuda.exchange")
    return exchange.imported(owner, dtype, list(filter(None, gpus)))  # type: ignore[no-any-return]


def for_users_kernels(device: Device) -> Any:
    """The module that prepares their arrays, and on a GPU launches them."""
    kernels_on(device)
    return custom if device == CPU else importlib.import_module("kernels_cuda.custom")
