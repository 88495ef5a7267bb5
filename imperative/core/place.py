"""Devices as users name them."""

import re
from dataclasses import dataclass
from typing import Any, TypeAlias, overload

from imperative.core import devices
from imperative.core.arguments import integer
from imperative.core.devices import CPU, Device
from imperative.core.errors import op_error


class _Place:
    def is_cpu_place(self) -> bool:
        """Whether this place is the CPU."""
        return isinstance(self, CPUPlace)

    def is_gpu_place(self) -> bool:
        """Whether this place is a GPU."""
        return isinstance(self, CUDAPlace)


@dataclass(frozen=True)
class CPUPlace(_Place):
    """The CPU, as an argument `place` or `device`. The string "cpu" means the same.

    >>> to_tensor([1.0], place=paddle.CPUPlace()).place
    Place(cpu)
    """

    def __repr__(self) -> str:
        return "Place(cpu)"


class CUDAPinnedPlace(CPUPlace):
    """Paddle's place for page-locked host memory. Here it is ordinary memory on the CPU."""


@dataclass(frozen=True)
class CUDAPlace(_Place):
    """The GPU with the number `device_id`. The string "gpu:N" means the same.

    If that GPU is absent, whatever is sent to it goes to the CPU, with one warning.

    >>> paddle.CUDAPlace(1)
    Place(gpu:1)
    """

    device_id: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "device_id", integer(self.device_id, "a GPU's number", minimum=0))

    def __repr__(self) -> str:
        return f"Place(gpu:{self.device_id})"

    def get_device_id(self) -> int:
        """The GPU's number."""
        return self.device_id

    gpu_device_id = get_device_id


Place: TypeAlias = CPUPlace | CUDAPlace
PlaceLike: TypeAlias = Place | str | int | None  # a number is a GPU's


def resolve(place: PlaceLike) -> Device:
    """None is the current device."""
    if place is None:
        return devices.current()
    place = CUDAPlace(place) if isinstance(place, int) else place
    if isinstance(place, CUDAPlace):
        return devices.gpu(place.device_id)
    if isinstance(place, CPUPlace) or (isinstance(place, str) and place.lower() == CPU):
        return CPU
    if isinstance(place, str) and (
        name := re.fullmatch(r"(?:gpu|cuda)(?::(\d+)?.*)?", place.lower())
    ):
        return devices.gpu(None if name[1] is None else int(name[1]))
    raise op_error(ValueError, f"unknown device {place!r}; use 'cpu', 'gpu' or 'gpu:N'")


def place_of(device: Device) -> Place:
    return CPUPlace() if device == CPU else CUDAPlace(device.index)


def set_device(device: Place | str | int) -> Place:
    """Choose the device on which new tensors and parameters are made, and return its place.

    `device` is "cpu", "gpu", "gpu:N", a GPU's number or a place. The choice holds for the whole
    process, and moves no existing tensor. Asking for a GPU that is absent gives the CPU, and a
    warning.

    >>> previous = paddle.get_device()
    >>> paddle.set_device("cpu")
    Place(cpu)
    >>> paddle.ones([2]).place
    Place(cpu)
    >>> _ = paddle.set_device(previous)
    """
    devices.make_current(chosen := resolve(device))
    return place_of(chosen)


@overload
def get_device() -> str: ...
@overload
def get_device(input: Any) -> int: ...
def get_device(input: Any = None) -> str | int:
    """The name of the device on which new tensors are made: "cpu" or "gpu:N".

    Given a tensor, it returns the number of that tensor's GPU instead, or -1 for the CPU.

    >>> paddle.get_device().startswith(("cpu", "gpu:"))
    True
    >>> paddle.get_device(paddle.to_tensor([1.0], place="cpu"))
    -1
    """
    return str(devices.current()) if input is None else int(input.get_device())


def is_compiled_with_cuda() -> bool:
    """Whether a GPU can be used on this machine.

    Despite Paddle's name, the answer does not depend on how the package was built.

    >>> paddle.is_compiled_with_cuda() == (paddle.device.cuda.device_count() > 0)
    True
    """
    return any(devices.survey().gpus)
