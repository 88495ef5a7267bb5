"""Paddle's own checkpoints, which are pickles.

In a state dict a tensor is an array, and a table gives the tensors' names. Anywhere else it is a
pair of its name and an array. bfloat16 is kept as its bits, in uint16.
"""

import argparse
import pickle
import types
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from imperative.core.dtypes import bfloat16, is_half
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves
from imperative.serialization.pickles import load_plain
from imperative.serialization.values import refuse

_NAMES, _PIECES = "StructuredToParameterName@@", "UnpackBigParamInfor@@"


def _is_pair(value: Any) -> bool:
    return type(value) is tuple and tuple(map(type, value)) == (str, np.ndarray)


def _members(value: Any) -> Any:
    """A namespace's attributes, or else the value itself."""
    return vars(value) if isinstance(value, argparse.Namespace | types.SimpleNamespace) else value


def _has_pairs(value: Any) -> bool:
    if _is_pair(value := _members(value)) or not isinstance(value, dict | list | tuple | deque):
        return _is_pair(value)
    return any(map(_has_pairs, value.values() if isinstance(value, dict) else value))


def _converted(value: Any, is_tensor: Callable[[Any], bool], loaded: Callable[..., Any]) -> Any:
    """Containers change in place if they can, and so keep their classes and settings."""
    if is_tensor(value):
        name, array = value if _is_pair(value) else (None, value)
        return loaded(array.view(bfloat16.dtype) if array.dtype == np.uint16 else array, name)
    if isinstance(value, tuple):
        return tuple(_converted(x, is_tensor, loaded) for x in value)
    if isinstance(members := _members(value), dict | list | deque):
        for key, x in list(members.items() if isinstance(members, dict) else enumerate(members)):
            members[key] = _converted(x, is_tensor, loaded)
    return value


def read(file: IO[bytes], loaded: Callable[..., Any]) -> Any:
    """`loaded(array, name)` takes each tensor's place."""
    content = load_plain(file)
    if isinstance(content, dict):
        for key, whole in content.pop(_PIECES, {}).items():  # old protocols split large arrays
            pieces = [content.pop(piece) for piece in whole["slices"]]
            content[key] = np.concatenate(pieces).reshape(whole["OriginShape"])
        for key, name in content.pop(_NAMES, {}).items():
            if isinstance(content.get(key), np.ndarray):
                content[key] = str(name), content[key]
    is_tensor = _is_pair if _has_pairs(content) else lambda x: isinstance(x, np.ndarray)
    return _converted(content, is_tensor, loaded)


def _plain(value: Any, path: tuple[Any, ...]) -> Any:
    match value:
        case Tensor():
            return value.name, _plain(value.numpy(), path)
        case Mapping():
            return {key: _plain(item, (*path, key)) for key, item in value.items()}
        case list() | tuple():
            items = [_plain(item, (*path, i)) for i, item in enumerate(value)]
            return items if isinstance(value, list) else tuple(items)
        case np.ndarray() | np.generic() if value.dtype.kind in "biufcSU":
            return value
        case np.ndarray() if is_half(value.dtype):
            return value.view(np.uint16)
        case _ if type(value) in (type(None), bool, int, float, str, bytes):
            return value
    raise refuse(value, path)


def writer(obj: Any, protocol: int) -> Callable[[Path], None]:
    content = _plain(obj, ())
    if isinstance(obj, Mapping):
        names = {key: value.name for key, value in obj.items() if isinstance(value, Tensor)}
        if names and len(names) == sum(isinstance(leaf, Tensor) for leaf in leaves(dict(obj))):
            content |= {key: content[key][1] for key in names} | {_NAMES: names}

    def write(path: Path) -> None:
        with path.open("wb") as file:
            pickle.dump(content, file, protocol)

    return write
