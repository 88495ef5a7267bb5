"""Choosing the device."""

from imperative.core.errors import not_offered
from imperative.core.place import get_device, is_compiled_with_cuda, set_device

__all__ = ["get_device", "is_compiled_with_cuda", "set_device"]
__getattr__ = not_offered(__name__)
