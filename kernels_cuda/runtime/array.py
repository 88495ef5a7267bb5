"""Arrays in device memory. Python can make views of them, but cannot reach their elements."""

from __future__ import annotations

import functools
import math
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np

Shape = tuple[int, ...]
Order = tuple[int, ...]  # the axes from outermost to innermost in memory
DeviceT = TypeVar("DeviceT")  # `device.py`, which imports this module, fills it in

# Kernels index with 32 bits. This leaves room for the threads past the end of a last block.
MOST_ELEMENTS = 2**31 - 2**24

_remembered = functools.lru_cache(maxsize=4096)


@_remembered
def dense_strides(shape: Shape, order: Order | None = None) -> Shape:
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


@_remembered
def _is_dense(shape: Shape, strides: Shape, order: Order | None) -> bool:
    steps = zip(shape, strides, dense_strides(shape, order), strict=True)
    return 0 in shape or all(size == 1 or own == dense for size, own, dense in steps)


@_remembered
def _memory_order(shape: Shape, strides: Shape) -> Order:
    if _is_dense(shape, strides, None) or 0 in strides:
        return tuple(range(len(shape)))
    return tuple(sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])))


@_remembered
def reshaped_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """None if no strides give the elements in the same order."""
    if _is_dense(shape, strides, None):
        return dense_strides(new_shape)
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size > 1]
    result, left, step = [], 1, 1  # what is left of a run of evenly spaced elements
    for size in reversed(new_shape):
        while left % size:
            outer_size, outer_stride = axes.pop()
            if left > 1 and outer_stride != left * step:
                return None
            left, step = left * outer_size, step if left > 1 else outer_stride
        result.append(step)
        left, step = left // size, step * size
    return tuple(reversed(result))


class DeviceArray(Generic[DeviceT]):
    """`strides` count elements. `owner` keeps the memory alive, and is shared by views."""

    __slots__ = "address", "device", "dtype", "owner", "shape", "strides"

    def __init__(
        self,
        device: DeviceT,
        owner: object,
        address: int,
        dtype: np.dtype[Any],
        shape: Shape,
        strides: Shape,
    ) -> None:
        self.device, self.owner, self.address = device, owner, address
        self.dtype, self.shape, self.strides = dtype, shape, strides

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self.device}>"

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"NumPy cannot read {self}; copy it to the host first")

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot copy or pickle {self}; copy it to the host first")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """A consumer must wait for the stream that it names."""
        device: Any = self.device
        device.pool.share(self.owner)
        strides = tuple(step * self.dtype.itemsize for step in self.strides)
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address if self.size else 0, False),
            "strides": None if self.is_dense() else strides,
            "stream": device.stream,
            "version": 3,
        }

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Order:
        """The order of axes that it has in memory, or is nearest to."""
        return _memory_order(self.shape, self.strides)

    def is_dense(self, order: Order | None = None) -> bool:
        """Whether it fills one block of memory in this order, by default C's."""
        return _is_dense(self.shape, self.strides, order)

    def extent(self) -> tuple[int, int]:
        """The addresses between which its elements lie."""
        if not self.size:
            return self.address, self.address
        reach = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        first, last = sum(min(n, 0) for n in reach), sum(max(n, 0) for n in reach)
        itemsize = self.dtype.itemsize
        return self.address + first * itemsize, self.address + (last + 1) * itemsize

    def view(self, shape: Shape, strides: Shape, offset: int = 0) -> DeviceArray[DeviceT]:
        address = self.address + offset * self.dtype.itemsize
        return DeviceArray(self.device, self.owner, address, self.dtype, shape, strides)

    def as_dense(self, shape: Shape, order: Order | None = None) -> DeviceArray[DeviceT]:
        """The memory of a dense array, read as another."""
        return self.view(shape, dense_strides(shape, order))

    def transpose(self, order: Order) -> DeviceArray[DeviceT]:
        shape, strides = self.shape, self.strides
        return self.view(tuple([shape[i] for i in order]), tuple([strides[i] for i in order]))

    def reshape(self, *shape: int) -> DeviceArray[DeviceT]:
        strides = reshaped_strides(self.shape, self.strides, shape)
        if strides is None or math.prod(shape) != self.size:
            raise ValueError(f"{self} with strides {self.strides} has no view of shape {shape}")
        return self.view(shape, strides)

    def broadcast(self, shape: Shape) -> DeviceArray[DeviceT]:
        if shape == self.shape:
            return self
        own = [
            0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True)
        ]
        return self.view(shape, (0,) * (len(shape) - len(own)) + tuple(own))

    def at(self, *key: int | slice | None) -> DeviceArray[DeviceT]:
        """The view that NumPy gives for `x[key]`."""
        axes, kept, offset = list(zip(self.shape, self.strides, strict=True)), [], 0
        for entry in key:
            size, stride = (1, 0) if entry is None else axes.pop(0)
            if isinstance(entry, int):
                offset += range(size)[entry] * stride
                continue
            chosen = range(size)[entry or slice(None)]
            offset += chosen.start * stride if chosen else 0
            kept.append((len(chosen), chosen.step * stride if len(chosen) > 1 else stride))
        kept += axes
        return self.view(tuple([n for n, _ in kept]), tuple([step for _, step in kept]), offset)
