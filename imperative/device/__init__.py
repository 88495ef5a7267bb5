"""Choosing the device, and waiting for it."""

from imperative.core import devices as _devices
from imperative.core import place as _place
from imperative.core.errors import not_offered as _not_offered
from imperative.core.place import get_device, is_compiled_with_cuda, set_device
from imperative.device import cuda
from imperative.device.cuda import device_count

__all__ = [
    "cuda",
    "device_count",
    "get_device",
    "is_compiled_with_cuda",
    "set_device",
    "synchronize",
]
__getattr__ = _not_offered(__name__)


def synchronize(device: _place.PlaceLike = None) -> None:
    """Wait until a device has done all its work. This raises any bad index that it found."""
    _devices.synchronize(_place.resolve(device))
