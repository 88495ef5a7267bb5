"""Between tensors and other data, under the names that PyTorch and NumPy use."""

from typing import Any

import numpy as np

from imperative.core.dtypes import DTypeLike
from imperative.core.errors import op_error
from imperative.core.place import PlaceLike
from imperative.core.tensor import Tensor, not_a_tensor
from imperative.ops.creation import to_tensor
from kernels_cpu import Array

__all__ = ["as_tensor", "asarray", "from_numpy", "tolist"]


def as_tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`to_tensor`, with PyTorch's keywords. Unlike PyTorch's, it always copies and detaches."""
    return to_tensor(data, dtype, device, stop_gradient=not requires_grad)


def asarray(
    obj: Any,
    *,
    dtype: DTypeLike | None = None,
    device: PlaceLike = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`to_tensor`, with the array API's keywords. It always copies, so it refuses `copy=False`."""
    if copy is False:
        raise op_error(ValueError, "copy=False is not offered; share memory with from_dlpack")
    return as_tensor(obj, dtype, device, requires_grad)


def from_numpy(ndarray: Array) -> Tensor:
    """A copy of a NumPy array, as in Paddle. To share its memory, use `from_dlpack`."""
    if not isinstance(ndarray, np.ndarray):
        raise op_error(
            TypeError, f"expected a NumPy array, got {type(ndarray).__name__}; use to_tensor"
        )
    return to_tensor(ndarray)


def tolist(x: Tensor) -> Any:
    """The values as nested lists of Python's numbers, or as one number if `x` is 0-D."""
    if not isinstance(x, Tensor):
        raise not_a_tensor(x)
    return x.numpy().tolist()
