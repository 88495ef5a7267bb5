"""Reading other libraries' arrays through `__cuda_array_interface__`."""

from typing import Any

import numpy as np

from kernels_cuda import layout
from kernels_cuda.runtime.array import MOST_ELEMENTS, DeviceArray, dense_strides
from kernels_cuda.runtime.device import Array, Device


def imported(owner: Any, dtype: np.dtype[Any], devices: list[Device]) -> Array:
    """A copy, on the device that holds the original."""
    interface, name = owner.__cuda_array_interface__, type(owner).__name__
    shape = tuple(map(int, interface["shape"]))
    if interface.get("mask") is not None:
        raise ValueError(f"the {name} has a mask, which a tensor cannot keep; fill it first")
    if 0 in shape:
        return devices[0].empty(shape, dtype)
    address, steps = int(interface["data"][0]), interface.get("strides") or ()
    if any(number % dtype.itemsize for number in (address, *steps)):
        raise ValueError(f"the {name} is not aligned to its {dtype} elements; copy it first")
    device = next((device for device in devices if device.owns(address)), None)
    if device is None:
        raise ValueError(f"the {name} is not in the memory of {devices}; copy it to the host")
    strides = tuple(int(step) // dtype.itemsize for step in steps) or dense_strides(shape)
    foreign = DeviceArray(device, owner, address, dtype, shape, strides)
    start, end = foreign.extent()
    if end - start > MOST_ELEMENTS * dtype.itemsize:
        raise MemoryError(f"the {name} spans more than {MOST_ELEMENTS:,} elements; split it")
    if stream := interface.get("stream"):
        device.order(int(stream), device.stream)
    else:  # not every producer that has work queued says where
        device.wait_for_all()
    out = layout.copy(foreign, order=None)
    device.wait()  # so that the producer may reuse the memory
    return out
