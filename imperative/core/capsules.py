"""DLPack capsules. NumPy makes and consumes them; for a GPU, only their device is rewritten."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

HOST, CUDA = (1, 0), 2
_HOST_KINDS = 1, 3  # the second is pinned memory

_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _device_field(capsule: Any) -> Any:
    """A DLTensor starts with its data's address, and then its device's type and number."""
    try:
        address = _pointer(capsule, b"dltensor")
    except ValueError:
        raise TypeError(
            "expected an array with __dlpack__, or an unused capsule of DLPack 0; got "
            f"{capsule!r:.80}"
        ) from None
    return (ctypes.c_int32 * 2).from_address(address + ctypes.sizeof(ctypes.c_void_p))


def _writable(owner: Any, interface: dict[str, Any]) -> Any:
    """An array that keeps its owner alive."""
    described = interface | {"data": (interface["data"][0], False), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=described, owner=owner))


def of_gpu_array(array: Any, device: tuple[int, int]) -> Any:
    capsule = _writable(array, array.__cuda_array_interface__).__dlpack__()
    _device_field(capsule)[:] = device
    return capsule


def consume(source: Any) -> Any:
    """A NumPy array, or something with `__cuda_array_interface__`, on the source's memory."""
    if hasattr(source, "__dlpack__"):
        if source.__dlpack_device__()[0] in _HOST_KINDS:
            return source if type(source) is np.ndarray else np.from_dlpack(source)
        source = source.__dlpack__()
    device = _device_field(source)
    if (kind := device[0]) not in (*_HOST_KINDS, CUDA):
        raise BufferError(f"the array is on a device of DLPack type {kind}; copy it to the CPU")
    device[:] = HOST
    array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: source))
    if kind != CUDA:  # NumPy assumes that it is read-only, which this version cannot say
        return _writable(array, array.__array_interface__)
    return SimpleNamespace(__cuda_array_interface__=array.__array_interface__, owner=array)
