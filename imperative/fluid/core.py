"""What scripts took from Paddle's C++ side."""

from collections.abc import Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from imperative.core import devices, dtypes
from imperative.core.flags import FLAGS
from imperative.core.place import CPUPlace, CUDAPinnedPlace, CUDAPlace
from imperative.core.size import Size
from imperative.core.tensor import Tensor as VarBase
from imperative.fluid.dialect import convertible
from imperative.fluid.namespaces import LOD, missing
from imperative.fluid.predictor import (
    AnalysisConfig,
    PaddleBuf,
    PaddleDType,
    PaddleTensor,
    create_paddle_predictor,
)
from imperative.ir.scope import Scope

__all__ = [
    "AnalysisConfig",
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "EOFException",
    "Layer",
    "LoDTensor",
    "PaddleBuf",
    "PaddleDType",
    "PaddleTensor",
    "Scope",
    "VarBase",
    "VarDesc",
    "create_paddle_predictor",
    "get_cuda_device_count",
    "is_compiled_with_cuda",
    "save_op_compatible_info",
]
__getattr__ = missing(__name__)

VarDesc = SimpleNamespace(
    VarType=SimpleNamespace(
        FP16="float16",  # scripts compare with it
        FP32=dtypes.float32,
        FP64=dtypes.float64,
        **{dtype.name: dtype for dtype in dtypes.PUBLIC.values() if dtype.dtype.kind in "biu"},
    )
)

_Scope = Scope
EnforceNotMet = ValueError  # for an argument or a feed that does not fit


class EOFException(Exception):  # noqa: N818 - Paddle's name
    """A run needs a batch, and the loader that was started has no more."""


class Layer:
    """Paddle 1.2's base of layers, which does nothing."""

    def forward(self, inputs: Any) -> list[Any]:
        return []


class LoDTensor:
    """An array to feed. It has no levels of detail."""

    def __init__(self, array: Any = ()) -> None:
        self._array = np.asarray(array)

    def set(self, array: Any, place: object = None) -> None:
        self._array = np.array(array)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def lod(self) -> list[Any]:
        return []

    recursive_sequence_lengths = lod

    def set_lod(self, lod: Any) -> NoReturn:
        raise NotImplementedError(f"{LOD}.")

    set_recursive_sequence_lengths = set_lod

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return convertible(np.array(self._array, dtype, copy=copy))


class _CallableSize(Size):
    def __call__(self) -> list[int]:
        return list(self)


class FetchedTensor(VarBase):
    """What a run gives without `return_numpy`: a tensor with the methods of a `LoDTensor`."""

    lod = recursive_sequence_lengths = LoDTensor.lod

    @property
    def shape(self) -> Size:
        return _CallableSize(super().shape)


def save_op_compatible_info(program_desc: object) -> None:
    """There is nothing to add, since a saved program has its format's version."""


def globals() -> Mapping[str, Any]:
    """The flags, to read. `set_flags` changes them."""
    return MappingProxyType(FLAGS | {"FLAGS_use_mkldnn": False})


def grad_var_suffix() -> str:
    return "@GRAD"


def create_lod_tensor(data: Any, recursive_seq_lens: Any, place: object = None) -> LoDTensor:
    """Only for sequences of one element each, which are a plain batch."""
    if any(length != 1 for level in recursive_seq_lens for length in level):
        raise NotImplementedError(f"{LOD}.")
    return LoDTensor(data)


def is_compiled_with_cuda() -> bool:
    """True, since a script may ask for CUDA anywhere: with no GPU, it runs on the CPU."""
    return True


def get_cuda_device_count() -> int:
    """At least 1, for the CPU that stands in, since scripts divide by it."""
    return max(sum(map(bool, devices.survey().gpus)), 1)
