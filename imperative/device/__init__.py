"""Choosing the device, asking what there is, and waiting for it."""

import re as _re
import sys as _sys
from types import ModuleType as _ModuleType

from imperative.core import devices as _devices
from imperative.core import place as _place
from imperative.core.device_name import DeviceName as _DeviceName
from imperative.core.errors import not_offered as _not_offered
from imperative.core.place import get_device, is_compiled_with_cuda, set_device
from imperative.device import cuda
from imperative.device.cuda import (
    device_count,
    empty_cache,
    get_device_capability,
    get_device_name,
    get_device_properties,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    reset_max_memory_allocated,
    reset_max_memory_reserved,
)

__all__ = [
    "cuda",
    "device_count",
    "empty_cache",
    "get_all_custom_device_type",
    "get_all_device_type",
    "get_available_custom_device",
    "get_available_device",
    "get_cudnn_version",
    "get_device",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_distribute",
    "is_compiled_with_ipu",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "reset_max_memory_allocated",
    "reset_max_memory_reserved",
    "set_device",
    "synchronize",
]
__getattr__ = _not_offered(__name__)


def synchronize(device: _place.PlaceLike = None) -> None:
    """Wait until a device, by default the current one, has finished all its queued work.

    A GPU reports an index that was out of range only later, so this may raise that error.
    """
    _devices.synchronize(_place.resolve(device))


def get_available_device() -> list[str]:
    """The names of the usable GPUs, such as `["gpu:0"]`. As in Paddle, the CPU is not listed."""
    return [str(gpu) for gpu in _devices.survey().gpus if gpu]


def get_all_device_type() -> list[str]:
    """The kinds of accelerator: `["gpu"]` if a GPU can be used, and otherwise an empty list."""
    return ["gpu"] if is_compiled_with_cuda() else []


def get_all_custom_device_type() -> list[str]:
    """An empty list, since there are no plug-in devices."""
    return []


def get_available_custom_device() -> list[str]:
    """An empty list, since there are no plug-in devices."""
    return []


def get_cudnn_version() -> None:
    """None, since cuDNN is not used."""


def is_compiled_with_custom_device(device_type: str) -> bool:
    """False for every type, such as "npu"."""
    return device_type in get_all_custom_device_type()


def is_compiled_with_distribute() -> bool:
    """True: ranks need only MPI at run time."""
    return True


def is_compiled_with_cinn() -> bool:
    """False: Paddle's compiler is not used."""
    return False


def is_compiled_with_ipu() -> bool:
    """False: Graphcore's processors are not supported."""
    return False


def is_compiled_with_rocm() -> bool:
    """False: AMD's GPUs are not supported."""
    return False


def is_compiled_with_xpu() -> bool:
    """False: Kunlun's processors are not supported."""
    return False


class _CallableModule(_ModuleType):
    def __call__(self, type: str | int, index: int | None = None) -> _DeviceName:
        """`device("cuda", 1)` names a device, as `Tensor.device` does."""
        name = f"cuda:{type}" if isinstance(type, int) else type.lower().replace("gpu", "cuda")
        name = name if index is None else f"{name}:{index}"
        if not _re.fullmatch(r"cpu|cuda(:\d+)?", name):
            raise ValueError(f"unknown device {name!r}; use 'cpu', 'cuda' or 'cuda:N'")
        return _DeviceName(name)


_sys.modules[__name__].__class__ = _CallableModule
