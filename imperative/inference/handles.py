"""A predictor's inputs and outputs."""

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imperative.core import devices, dtypes, tensor
from imperative.core.arguments import integers
from imperative.core.modes import eagerly
from imperative.core.symbolic_sizes import declared_shape
from imperative.ir.program import Value
from imperative.ops.creation import to_tensor


class DataType(enum.Enum):
    """The element types that a handle's `type` returns."""

    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    """The size in bytes of one element of a `DataType`."""
    return dtypes.resolve(DataType(dtype).name.lower()).itemsize


class Tensor:
    """A handle to one input or output of a predictor. It stays valid from run to run."""

    def __init__(self, value: Value, device: devices.Device) -> None:
        self._name, self._device, self._dtype = value.name, device, value.spec.dtype
        self._shape = declared_shape(value.spec.shape)
        self._held: tensor.Tensor | None = None

    def name(self) -> str:
        """The input's or output's name in the model."""
        return self._name

    def shape(self) -> list[int]:
        """The shape of its data. Until it has any, a size that may vary is -1."""
        return list(self._shape)

    def type(self) -> DataType:
        """The `DataType` of its data, or until it has any, the one that the model declares."""
        return DataType[self._dtype.name.upper()]

    def reshape(self, shape: Sequence[int]) -> None:
        """Announce the shape of the next data. Scripts need not, since arrays have their own."""
        self._shape = integers(shape, "a size in shape", minimum=0)
        if self._held is not None and self._shape != tensor.shape_of(self._held):
            fits = math.prod(self._shape) == math.prod(self._held.shape)
            self._held = eagerly(self._held.reshape, self._shape) if fits else None

    def copy_from_cpu(self, data: NDArray[Any]) -> None:
        """Set the input to a copy of a NumPy array, whose shape it takes."""
        if not isinstance(data, np.ndarray):
            raise TypeError(f"{self._name!r} takes a NumPy array, got {type(data).__name__}")
        with devices.on(self._device):
            self.share_external_data(eagerly(to_tensor, data))

    def share_external_data(self, data: tensor.Tensor) -> None:
        """Take a tensor without copying it, so that each run sees its latest values."""
        if not isinstance(data, tensor.Tensor):
            raise TypeError(
                f"{self._name!r} can share a Tensor, got {type(data).__name__}; for an array, use "
                "copy_from_cpu"
            )
        self._held, (self._shape, self._dtype) = data, tensor.spec_of(data)

    def copy_to_cpu(self) -> NDArray[Any]:
        """A copy of its data, as a row-major NumPy array."""
        return np.asarray(eagerly(self._data().numpy), order="C")

    def lod(self) -> list[Any]:
        """Empty, since there are no LoD tensors."""
        return []

    def set_lod(self, lod: Sequence[Any]) -> None:
        """Refused, unless `lod` is empty."""
        if len(lod):
            raise NotImplementedError("LoD tensors are not offered; pad the sequences")

    def _data(self) -> tensor.Tensor:
        if self._held is None:
            raise ValueError(
                f"{self._name!r} has no data yet. An input gets it from copy_from_cpu, and an "
                "output from run."
            )
        return self._held
