"""Tensor's methods that describe its memory. Strides are those that it would have in Paddle."""

import math
from typing import Any

from imperative.core.arguments import axis_of
from imperative.core.tensor import Tensor, has_no_values, resolved
from imperative.core.views import logical_layout
from imperative.ir.scope import Slot
from imperative.ops import dlpack


class MemoryMethods:
    def get_strides(self: Any) -> list[int]:
        """For each axis, how many elements apart its neighbours are.

        A channels-last image reports row-major strides, since that is how its views behave.
        """
        if self._logical is None or has_no_values(self):
            shape = self._data.shape
            return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        unit = 1 if self.is_cuda else self.itemsize
        return [step // unit for step in logical_layout(resolved(self)).strides]

    strides = property(get_strides)

    def stride(self: Any, dim: int | None = None) -> Any:
        """`strides`, or given `dim`, the stride of that axis."""
        return self.strides if dim is None else self.strides[axis_of(dim, self.ndim, "dim")]

    def is_contiguous(self: Any) -> bool:
        """Whether `strides` are row-major. A view that skips or reorders elements is not."""
        if self._logical is None:
            return True
        shape = self._data.shape
        steps = enumerate(self.strides)
        return 0 in shape or all(shape[i] == 1 or n == math.prod(shape[i + 1 :]) for i, n in steps)

    def contiguous(self: Any) -> Tensor:
        """The tensor itself if it `is_contiguous`, or else a copy. Every op takes any layout."""
        return self if self.is_contiguous() else self.clone()  # type: ignore[no-any-return]

    __pos__ = contiguous

    def element_size(self: Any) -> int:
        """The size of one element, in bytes."""
        return int(self.itemsize)

    def data_ptr(self: Any) -> int:
        """The address of the first element, in the memory of the tensor's device."""
        array = dlpack.shared_array(self)
        return int(array.address if self.is_cuda else array.ctypes.data)

    def get_device(self: Any) -> int:
        """The number of the tensor's GPU, or -1 for the CPU."""
        return int(self.place.device_id) if self.is_cuda else -1

    def is_same_shape(self: Any, y: Tensor) -> bool:
        """Whether `y` has this tensor's shape."""
        return bool(self.shape == y.shape)

    def value(self: Any) -> Tensor:
        """The tensor itself, as in `x.value().get_tensor()`."""
        return self  # type: ignore[no-any-return]

    def get_tensor(self: Any) -> Slot:
        """A handle to the values: `numpy.array` reads them, and its method `set` writes them."""
        return Slot(self)
