"""Sharing memory with other libraries, through DLPack.

NumPy makes and consumes the capsules; a GPU and bfloat16, which it lacks, are written into them.
"""

import ctypes
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from imperative.core import devices, dtypes
from imperative.core.dtypes import NumpyDType
from imperative.core.errors import warn_at_caller
from imperative.core.modes import note_graph_break
from imperative.core.storage import UNSEEN_WRITES
from imperative.core.tensor import Tensor, resolved, wrap
from imperative.ops.creation import to_tensor

__all__ = ["from_dlpack", "to_dlpack"]

HOST, CUDA = (1, 0), 2
_HOST_KINDS = 1, 3  # the second is pinned memory
_NO_ORDERING = -1  # in place of a stream
_UINT16, _BFLOAT16 = (1, 16), (4, 16)
_VERSIONED, _BEFORE_TENSOR = b"dltensor_versioned", 32  # a capsule of DLPack 1, and its first bytes

_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """How a DLTensor starts."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),  # its type and number
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 2),  # its kind and bits
    ]


def _header(capsule: Any, *, may_be_versioned: bool = True) -> _Header:
    if may_be_versioned and _is_named(capsule, _VERSIONED):
        return _Header.from_address(_pointer(capsule, _VERSIONED) + _BEFORE_TENSOR)
    if not _is_named(capsule, b"dltensor"):
        raise TypeError(
            "expected an array with __dlpack__, or an unused capsule of DLPack 0; got "
            f"{capsule!r:.80}"
        )
    return _Header.from_address(_pointer(capsule, b"dltensor"))


def _capsule(array: Any, dtype: NumpyDType, **options: Any) -> Any:
    """Of a NumPy array that holds elements of this dtype."""
    if not dtypes.is_bfloat16(dtype):
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _header(capsule).dtype[:] = _BFLOAT16
    return capsule


def _array(make_capsule: Callable[..., Any]) -> Any:
    """`np.from_dlpack`, given a `__dlpack__`."""
    is_bfloat16 = False

    def relabelled(**options: Any) -> Any:
        nonlocal is_bfloat16
        header = _header(capsule := make_capsule(**options))
        if is_bfloat16 := tuple(header.dtype) == _BFLOAT16:
            header.dtype[:] = _UINT16
        return capsule

    array = np.from_dlpack(SimpleNamespace(__dlpack__=relabelled))
    return array.view(dtypes.bfloat16.dtype) if is_bfloat16 else array


def _writable(owner: Any, interface: dict[str, Any]) -> Any:
    """An array that keeps its owner alive."""
    described = interface | {"data": (interface["data"][0], False), "version": 3}
    described.pop("descr", None)
    return np.asarray(SimpleNamespace(__array_interface__=described, owner=owner)).view(owner.dtype)


def _gpu_capsule(array: Any, device: tuple[int, int]) -> Any:
    capsule = _capsule(_writable(array, array.__cuda_array_interface__), array.dtype)
    _header(capsule).device[:] = device
    return capsule


def _consume(source: Any) -> Any:
    """A NumPy array, or something with `__cuda_array_interface__`, on the source's memory."""
    ordering = {}
    if hasattr(source, "__dlpack__"):
        kind, index = source.__dlpack_device__()
        if kind in _HOST_KINDS:
            return source if type(source) is np.ndarray else _array(source.__dlpack__)
        if kind == CUDA and any(gpus := devices.survey().gpus[index : index + 1]):
            ordering = {"stream": gpus[0].stream}  # which the producer lets wait for its own
        source = source.__dlpack__(**ordering)
    device = _header(source, may_be_versioned=False).device
    if (kind := device[0]) not in (*_HOST_KINDS, CUDA):
        raise BufferError(f"the array is on a device of DLPack type {kind}; copy it to the CPU")
    device[:] = HOST
    array = _array(lambda **_: source)
    if kind != CUDA:  # NumPy assumes that it is read-only, which this version cannot say
        return _writable(array, array.__array_interface__)
    interface = array.__array_interface__ | ordering
    return SimpleNamespace(__cuda_array_interface__=interface, owner=array)


def shared_array(x: Tensor) -> Any:
    """The memory of a tensor, which from now on may change unseen."""
    x = resolved(x)
    note_graph_break("shares a tensor's memory with another library")
    if x._storage.has_copies():
        warn_at_caller(UNSEEN_WRITES)
    x._storage.before_write()
    x._storage.is_shared = True
    return x._data


def dlpack_device(x: Tensor) -> tuple[int, int]:
    device: Any = x._data.device
    return HOST if device == devices.CPU else (CUDA, device.index)


def dlpack(
    x: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """The consumer's `stream` is made to wait for a GPU's work. Without one, the host waits."""
    if stream is not None and not (isinstance(stream, int | np.integer) and stream >= _NO_ORDERING):
        raise ValueError(f"stream must be a CUDA stream's number, -1 or None, got {stream!r}")
    array, own = resolved(x)._data, dlpack_device(x)
    there = own if dl_device is None else tuple(dl_device)
    if there not in (own, HOST):
        raise BufferError(f"the tensor is on {x.place}, not on {dl_device}; move it with to()")
    # Other libraries cannot take backward strides, and could write to a broadcast.
    is_odd = any(n > 1 and step <= 0 for n, step in zip(array.shape, array.strides, strict=True))
    if (is_odd and x.size) or there != own or copy:
        if copy is False:
            raise BufferError("this tensor can only be given as a copy; leave out copy=False")
        note_graph_break("gives a tensor's values to another library")
        array = devices.moved(devices.copied(array), array.device if there == own else devices.CPU)
    else:
        array = shared_array(x)
    if array.device == devices.CPU:
        return _capsule(array, array.dtype, max_version=max_version)
    gpu: Any = array.device
    if stream is None:
        gpu.synchronize()
    elif stream != _NO_ORDERING:
        gpu.raise_pending_error()  # since the consumer's reads will not
        gpu.order(gpu.stream, int(stream))
    return _gpu_capsule(array, own)


def to_dlpack(x: Tensor) -> Any:
    """A DLPack capsule that shares the tensor's memory. It can be used once."""
    if not isinstance(x, Tensor):
        raise TypeError(f"to_dlpack needs a Tensor, got {type(x).__name__}")
    return dlpack(x)


def from_dlpack(dlpack: Any, *, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule.

    Memory that is read-only, misaligned or on a GPU is copied, or with `copy=False` refused.
    """
    if isinstance(dlpack, Tensor):
        return dlpack.detach().clone() if copy else dlpack.detach()
    note_graph_break("reads another library's array")
    array = _consume(dlpack)
    if isinstance(array, np.ndarray):
        if array.dtype not in dtypes.PUBLIC:
            dtypes.resolve(array.dtype)  # which says what is supported
        has_overlap = 0 in [
            step for n, step in zip(array.shape, array.strides, strict=True) if n > 1
        ]
        if (
            array.flags.writeable
            and array.flags.aligned
            and not (copy or (has_overlap and array.size))
        ):
            shared = wrap(array)
            shared._storage.is_shared = True
            shared._logical = None if array.flags.c_contiguous else array  # no layout is hidden
            return shared
    if copy is False:
        raise BufferError("this array can only be taken as a copy; leave out copy=False")
    return to_tensor(array, place="cpu" if isinstance(array, np.ndarray) else None)
