"""Devices. There is one: the CPU."""

import functools
import warnings

from imperative.core.errors import refusal


class CPUPlace:
    """The CPU."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CPUPlace)

    def __hash__(self) -> int:
        return hash("cpu")

    def __repr__(self) -> str:
        return "Place(cpu)"

    def is_cpu_place(self) -> bool:
        return True

    def is_gpu_place(self) -> bool:
        return False


@functools.cache
def _warn_of_no_gpu() -> None:
    warnings.warn("imperative has no GPU back end yet, so this runs on the CPU", stacklevel=4)


def resolve(device: CPUPlace | str | None) -> CPUPlace:
    if isinstance(device, str) and device.lower().partition(":")[0] in ("gpu", "cuda"):
        _warn_of_no_gpu()
    elif device not in (None, "cpu", CPUPlace()):
        raise refusal(ValueError, f"unknown device {device!r}; use 'cpu' or 'gpu'")
    return CPUPlace()


def set_device(device: CPUPlace | str) -> CPUPlace:
    """Choose the device. Asking for a GPU gives the CPU, with one warning."""
    return resolve(device)


def get_device() -> str:
    return "cpu"


def is_compiled_with_cuda() -> bool:
    return False
