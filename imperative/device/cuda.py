"""The GPUs and their memory. `device` is a place, a name or a number, by default the current GPU.

Sizes are in bytes, and are 0 where there is no GPU.
"""

from typing import NamedTuple

from imperative.core import devices
from imperative.core.errors import not_offered
from imperative.core.place import PlaceLike, resolve

__all__ = [
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "reset_max_memory_allocated",
    "reset_max_memory_reserved",
    "synchronize",
]
__getattr__ = not_offered(__name__)


def _resolve(device: PlaceLike) -> devices.Device:
    return devices.gpu() if device is None else resolve(device)


def _figure(device: PlaceLike, name: str) -> int:
    found = _resolve(device)
    return 0 if found == devices.CPU else getattr(found.pool, name)


def device_count() -> int:
    """How many GPUs can be used."""
    return sum(map(bool, devices.survey().gpus))


def get_device_name(device: PlaceLike = None) -> str:
    """A GPU's product name, or "cpu" where there is no GPU."""
    return getattr(_resolve(device), "name", devices.CPU)


def synchronize(device: PlaceLike = None) -> None:
    """Wait until a GPU has finished all its queued work.

    A GPU reports an index that was out of range only later, so this may raise that error.
    """
    devices.synchronize(_resolve(device))


def empty_cache() -> None:
    """Return the cached GPU memory that no tensor uses to the driver."""
    for gpu in filter(None, devices.survey().gpus):
        gpu.pool.release()


def memory_allocated(device: PlaceLike = None) -> int:
    """The bytes that tensors now occupy on a GPU, or 0 where there is no GPU."""
    return _figure(device, "used")


def max_memory_allocated(device: PlaceLike = None) -> int:
    """The peak of `memory_allocated`, since the start or `reset_max_memory_allocated`."""
    return _figure(device, "peak_used")


def memory_reserved(device: PlaceLike = None) -> int:
    """The bytes taken from a GPU's driver: those in tensors, and those cached for reuse."""
    return _figure(device, "reserved")


def max_memory_reserved(device: PlaceLike = None) -> int:
    """The peak of `memory_reserved`, since the start or `reset_max_memory_reserved`."""
    return _figure(device, "peak_reserved")


def reset_max_memory_allocated(device: PlaceLike = None) -> None:
    """Let `max_memory_allocated` start again from what tensors hold now."""
    if (found := _resolve(device)) != devices.CPU:
        found.pool.peak_used = found.pool.used


def reset_max_memory_reserved(device: PlaceLike = None) -> None:
    """Let `max_memory_reserved` start again from what is reserved now."""
    if (found := _resolve(device)) != devices.CPU:
        found.pool.peak_reserved = found.pool.reserved


class DeviceProperties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int


def get_device_capability(device: PlaceLike = None) -> tuple[int, int]:
    """A GPU's compute capability, such as `(8, 0)`, or `(0, 0)` for the CPU and the emulator."""
    return getattr(_resolve(device), "capability", (0, 0))


def get_device_properties(device: PlaceLike = None) -> DeviceProperties:
    """A GPU's `name`, compute capability as `major` and `minor`, and `total_memory` in bytes."""
    found = _resolve(device)
    total = 0 if found == devices.CPU else found.free_and_total()[1]
    return DeviceProperties(get_device_name(device), *get_device_capability(device), total)
