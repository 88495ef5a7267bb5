"""Nested containers as JSON, with their tensors and arrays set aside under names.

JSON's own values stand for themselves. Anything else is an object with one key, its kind.
"""

import argparse
import base64
import math
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imperative.core import dtypes
from imperative.core.tensor import Tensor
from imperative.ir.scope import Slot
from imperative.ops.creation import to_tensor

Arrays = dict[str, NDArray[Any]]

_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_NAMESPACES: dict[str, Any] = {
    "namespace": argparse.Namespace,
    "simple_namespace": types.SimpleNamespace,
}
_TENSORS = "tensor", "complex_tensor"  # the second is kept as pairs of floats
_DEEPEST = 100


def fits_safetensors(dtype: np.dtype[Any]) -> bool:
    is_number = dtype.kind in "biu" or dtypes.is_floating(dtype)
    return is_number and dtype.itemsize <= 8 and dtype.isnative


def place_of(path: tuple[Any, ...]) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in path[:8])


def refuse(value: Any, path: tuple[Any, ...]) -> TypeError:
    remedy = "its state_dict()" if hasattr(value, "state_dict") else "plain values in its place"
    return TypeError(
        f"cannot save {place_of(path)}, of type {type(value).__name__}, since loading runs no "
        f"code. Save {remedy}. No file was changed."
    )


class Encoder:
    """A tensor that is met twice is kept once. Arrays are named after the keys that lead there."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self._kept: dict[int, tuple[Any, Any]] = {}  # holding the value keeps its id

    def _keep(self, array: NDArray[Any], path: tuple[Any, ...]) -> str:
        name = "/".join(map(str, path)).encode(errors="replace").decode() or "value"
        while name in self.arrays or name == "__metadata__":
            name += "'"
        self.arrays[name] = array
        return name

    def _stored(self, value: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(value, Tensor):
            array, name = value.numpy(), value._name  # noqa: SLF001
            if not dtypes.is_complex(array.dtype):
                return {"tensor": [self._keep(array, path), name]}
            pairs = array[..., None].view(dtypes.real_of(array.dtype))
            return {"complex_tensor": [self._keep(pairs, path), name]}
        array = np.array(value, order="C")
        kind = "scalar" if isinstance(value, np.generic) else "array"
        is_record = array.dtype.kind == "V" and not dtypes.is_half(array.dtype)
        if array.dtype.hasobject or is_record or np.ma.is_masked(value):
            raise refuse(value, path)
        if fits_safetensors(array.dtype):
            return {kind: [self._keep(array, path), None]}
        raw = array.reshape(-1).view(np.uint8).reshape(*array.shape, array.itemsize)
        return {kind: [self._keep(raw, path), array.dtype.str]}

    def encode(self, value: Any, path: tuple[Any, ...] = ()) -> Any:
        if len(path) > _DEEPEST:
            raise ValueError(f"cannot save {place_of(path)}: it holds itself, or nests too deeply")
        match value:
            case Tensor() | np.ndarray() | np.generic():
                if id(value) not in self._kept:
                    self._kept[id(value)] = value, self._stored(value, path)
                return self._kept[id(value)][1]
            case Slot():
                return self.encode(value._tensor, path)  # noqa: SLF001
            case None | bool() | int() | str():
                return value
            case float():
                return value if math.isfinite(value) else {"float": repr(value)}
            case complex():
                return {"complex": repr(value)}
            case bytes():
                return {"bytes": base64.b64encode(value).decode()}
            case PurePath():
                return {"path": str(value)}
            case dtypes.DType():
                return {"dtype": value.dtype.name}
            case np.dtype() if value.kind != "V":
                return {"numpy_dtype": value.str}
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case deque():
                return {"deque": [self._each(value, path), value.maxlen]}
            case list():
                return self._each(value, path)
            case Mapping():
                kind = "ordered_dict" if isinstance(value, OrderedDict) else "dict"
                return {kind: self._pairs(value, path)}
        for kind, base in _COLLECTIONS.items():
            if isinstance(value, base):
                return {kind: self._each(value, path)}
        for kind, base in _NAMESPACES.items():
            if isinstance(value, base):
                return {kind: self._pairs(vars(value), path)}
        raise refuse(value, path)

    def _each(self, items: Any, path: tuple[Any, ...]) -> list[Any]:
        return [self.encode(item, (*path, i)) for i, item in enumerate(items)]

    def _pairs(self, mapping: Mapping[Any, Any], path: tuple[Any, ...]) -> list[Any]:
        return [
            [self.encode(key, (*path, "key")), self.encode(item, (*path, key))]
            for key, item in mapping.items()
        ]


def _named_tensor(array: NDArray[Any], name: str | None, dtype: str | None = None) -> Tensor:
    tensor = to_tensor(array, dtype)
    tensor._name = name  # noqa: SLF001
    return tensor


def from_elsewhere(
    array: NDArray[Any], name: str | None = None, *, return_numpy: bool, keep_dtype: bool
) -> Any:
    """A tensor of a file that is not ours. Half precision becomes float32, which holds it exactly,
    but an array keeps NumPy's own float16. What no tensor can hold stays an array."""
    is_widened = dtypes.is_half(array.dtype) and array.dtype.isnative and not keep_dtype
    if return_numpy or array.dtype not in dtypes.PUBLIC:
        return array.astype(np.float32) if is_widened and array.dtype != np.float16 else array
    return _named_tensor(array, name, "float32" if is_widened else None)


class Decoder:
    """It takes each array out of `arrays`, so that a file is in memory only once."""

    def __init__(self, arrays: Arrays, return_numpy: bool = False) -> None:
        self._arrays, self._return_numpy = arrays, return_numpy
        self._made: dict[str, Any] = {}
        self.kinds: dict[str, Callable[[Any], Any]] = {
            "float": float,
            "complex": complex,
            "bytes": base64.b64decode,
            "path": Path,
            "dtype": lambda name: dtypes.PUBLIC[dtypes.named(str(name))],
            "numpy_dtype": lambda code: np.dtype(str(code)),
            "range": lambda bounds: range(*bounds),
            "deque": lambda parts: deque(*self.decode(parts)),
            "dict": lambda pairs: dict(self.decode(pairs)),
            "ordered_dict": lambda pairs: OrderedDict(self.decode(pairs)),
        }

    def _stored(self, kind: str, entry: str, detail: str | None) -> Any:
        array = self._arrays.pop(entry)
        if kind == "complex_tensor":
            array = array.view(dtypes.complex_of(array.dtype)).reshape(array.shape[:-1])
        if kind in _TENSORS:
            return array if self._return_numpy else _named_tensor(array, detail and str(detail))
        if detail is not None:  # NumPy refuses to view bytes as objects
            array = array.view(str(detail)).reshape(array.shape[:-1])
        return array[()] if kind == "scalar" else array

    def decode(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.decode(item) for item in data]
        if not isinstance(data, dict):
            return data
        ((kind, content),) = data.items()
        if kind in (*_TENSORS, "array", "scalar"):
            if content[0] not in self._made:
                self._made[content[0]] = self._stored(kind, *content)
            return self._made[content[0]]
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](self.decode(content))
        if kind in _NAMESPACES:
            return _NAMESPACES[kind](**dict(self.decode(content)))
        return self.kinds[kind](content)
