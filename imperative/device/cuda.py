"""The GPUs and their memory. `device` is a place, a name or a number, by default the current GPU.

Sizes are in bytes, and are 0 where there is no GPU.
"""

from typing import TypeAlias

from imperative.core import devices, place
from imperative.core.errors import not_offered

__all__ = [
    "device_count",
    "empty_cache",
    "get_device_name",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "synchronize",
]
__getattr__ = not_offered(__name__)

Which: TypeAlias = place.PlaceLike | int


def _resolve(device: Which) -> devices.Device:
    if device is None:
        return devices.gpu()
    return place.resolve(place.CUDAPlace(device) if isinstance(device, int) else device)


def _figure(device: Which, name: str) -> int:
    found = _resolve(device)
    return 0 if found == devices.CPU else getattr(found.pool, name)


def device_count() -> int:
    """How many GPUs can be used."""
    return sum(map(bool, devices.survey().gpus))


def get_device_name(device: Which = None) -> str:
    return getattr(_resolve(device), "name", devices.CPU)


def synchronize(device: Which = None) -> None:
    """Wait until a GPU has done all its work. This raises any bad index that it found."""
    devices.synchronize(_resolve(device))


def empty_cache() -> None:
    """Give the memory that no tensor uses back to the driver."""
    for gpu in filter(None, devices.survey().gpus):
        gpu.pool.release()


def memory_allocated(device: Which = None) -> int:
    """What tensors hold."""
    return _figure(device, "used")


def max_memory_allocated(device: Which = None) -> int:
    return _figure(device, "peak_used")


def memory_reserved(device: Which = None) -> int:
    """What tensors hold, and what is kept for later ones."""
    return _figure(device, "reserved")


def max_memory_reserved(device: Which = None) -> int:
    return _figure(device, "peak_reserved")
