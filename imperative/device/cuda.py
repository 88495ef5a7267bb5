"""The GPUs and their memory. `device` is a place, a name or a number, by default the current GPU.

Sizes are in bytes, and are 0 where there is no GPU.
"""

from imperative.core import devices
from imperative.core.errors import not_offered
from imperative.core.place import PlaceLike, resolve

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


def _resolve(device: PlaceLike) -> devices.Device:
    return devices.gpu() if device is None else resolve(device)


def _figure(device: PlaceLike, name: str) -> int:
    found = _resolve(device)
    return 0 if found == devices.CPU else getattr(found.pool, name)


def device_count() -> int:
    """How many GPUs can be used."""
    return sum(map(bool, devices.survey().gpus))


def get_device_name(device: PlaceLike = None) -> str:
    return getattr(_resolve(device), "name", devices.CPU)


def synchronize(device: PlaceLike = None) -> None:
    """Wait until a GPU has done all its work. This raises any bad index that it found."""
    devices.synchronize(_resolve(device))


def empty_cache() -> None:
    """Give the memory that no tensor uses back to the driver."""
    for gpu in filter(None, devices.survey().gpus):
        gpu.pool.release()


def memory_allocated(device: PlaceLike = None) -> int:
    """What tensors hold."""
    return _figure(device, "used")


def max_memory_allocated(device: PlaceLike = None) -> int:
    return _figure(device, "peak_used")


def memory_reserved(device: PlaceLike = None) -> int:
    """What tensors hold, and what is kept for later ones."""
    return _figure(device, "reserved")


def max_memory_reserved(device: PlaceLike = None) -> int:
    return _figure(device, "peak_reserved")
