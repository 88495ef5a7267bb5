"""Places, arrays to feed and the old predictor: what scripts took from Paddle's C++ module."""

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
    """Raised by `Executor.run` when a loader that was started has no more batches.

    Catch it to end the epoch, and call the loader's `reset()`.
    """


class Layer:
    """Paddle 1.2's base class of layers, which holds nothing. Subclass `dygraph.Layer` instead."""

    def forward(self, inputs: Any) -> list[Any]:
        """Return an empty list. A subclass overrides it."""
        return []


class LoDTensor:
    """A holder of an array, which can be fed to a program. `np.array(tensor)` reads it back.

    In Paddle it could also pack sequences of unequal lengths, which its "level of detail" (LoD)
    described. That is out of scope here: pad the sequences instead.
    """

    def __init__(self, array: Any = ()) -> None:
        self._array = np.asarray(array)

    def set(self, array: Any, place: object = None) -> None:
        """Replace the values with a copy of `array`. `place` has no effect."""
        self._array = np.array(array)

    def shape(self) -> list[int]:
        """The array's sizes, as a list. Unlike a tensor's `shape`, it is a method."""
        return list(self._array.shape)

    def lod(self) -> list[Any]:
        """An empty list, since there are never any packed sequences."""
        return []

    recursive_sequence_lengths = lod

    def set_lod(self, lod: Any) -> NoReturn:
        """Raise `NotImplementedError`, since packed sequences are out of scope."""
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
    """Do nothing. Paddle noted its ops' versions in a program, and ours is saved with a version."""


def globals() -> Mapping[str, Any]:
    """The flags, to read. `set_flags` changes them."""
    return MappingProxyType(FLAGS | {"FLAGS_use_mkldnn": False})


def grad_var_suffix() -> str:
    return "@GRAD"


def create_lod_tensor(data: Any, recursive_seq_lens: Any, place: object = None) -> LoDTensor:
    """A `LoDTensor` of `data`, if every length in `recursive_seq_lens` is 1.

    Such sequences are a plain batch. Any other length raises `NotImplementedError`.
    """
    if any(length != 1 for level in recursive_seq_lens for length in level):
        raise NotImplementedError(f"{LOD}.")
    return LoDTensor(data)


def is_compiled_with_cuda() -> bool:
    """Always True, since a script that asks for a GPU where there is none runs on the CPU."""
    return True


def get_cuda_device_count() -> int:
    """The number of usable GPUs, but at least 1 for the CPU, since scripts divide by it."""
    return max(sum(map(bool, devices.survey().gpus)), 1)
