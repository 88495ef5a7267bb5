"""Sharing memory with other libraries, through DLPack."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from imperative.core import capsules, devices, dtypes, tensor
from imperative.core.dispatch import wrap
from imperative.core.modes import modes
from imperative.core.scope import global_scope
from imperative.ops.creation import to_tensor

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor


def shared_array(x: Tensor) -> Any:
    """The memory of a tensor, which from now on may change unseen."""
    x = global_scope()._resolve(x)
    if modes.builder is not None:
        modes.builder.escape("shares a tensor's memory with another library")
    x._storage.is_shared = True
    return x._data


def dlpack_device(x: Tensor) -> tuple[int, int]:
    device: Any = x._data.device
    return capsules.HOST if device == devices.CPU else (capsules.CUDA, device.index)


def dlpack(
    x: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """It waits for a GPU, so the memory is ready on any stream."""
    array, own = shared_array(x), dlpack_device(x)
    there = own if dl_device is None else tuple(dl_device)
    if there not in (own, capsules.HOST):
        raise BufferError(f"the tensor is on {x.place}, not on {dl_device}; move it with to()")
    # Other libraries cannot take backward strides, and could write to a broadcast.
    is_odd = any(n > 1 and step <= 0 for n, step in zip(array.shape, array.strides, strict=True))
    if (is_odd and x.size) or there != own or copy:
        if copy is False:
            raise BufferError("this tensor can only be given as a copy; leave out copy=False")
        array = devices.moved(devices.copied(array), array.device if there == own else devices.CPU)
    if array.device == devices.CPU:
        return array.__dlpack__(max_version=max_version)
    devices.synchronize(array.device)
    return capsules.of_gpu_array(array, own)


def to_dlpack(x: Tensor) -> Any:
    """A DLPack capsule that shares the tensor's memory. It can be used once."""
    if not isinstance(x, tensor.Tensor):
        raise TypeError(f"to_dlpack needs a Tensor, got {type(x).__name__}")
    return dlpack(x)


def from_dlpack(dlpack: Any, *, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule.

    Memory that is read-only, misaligned or on a GPU is copied, or with `copy=False` refused.
    """
    if isinstance(dlpack, tensor.Tensor):
        return dlpack.detach().clone() if copy else dlpack.detach()
    if modes.builder is not None:
        modes.builder.escape("reads another library's array")
    array = capsules.consume(dlpack)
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
            return shared
    if copy is False:
        raise BufferError("this array can only be taken as a copy; leave out copy=False")
    return to_tensor(array, place="cpu" if isinstance(array, np.ndarray) else None)
