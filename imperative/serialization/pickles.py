"""Reading pickles from elsewhere without running their code.

Not even NumPy's own unpickling runs, since that trusts what it is given. Stand-ins note how each
array is described, and the array is made from that afterwards.
"""

import argparse
import io
import math
import pickle
import pickletools
import re
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from imperative.serialization.files import FormatError


class _DType:
    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufcSU]\d{1,6}", code):
            raise FormatError(f"holds an array of {code!r}, and only numbers and text are read")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    array: Any

    def __setstate__(self, state: Any) -> None:
        shape, kind, is_column_major, raw = state[-4:]
        raw = raw.encode("latin-1") if isinstance(raw, str) else raw  # from Python 2
        if (size := math.prod(map(int, shape)) * kind.dtype.itemsize) != len(raw):
            raise ValueError(f"{kind.dtype}{list(shape)} needs {size:,} bytes, not {len(raw):,}")
        array = np.frombuffer(raw, kind.dtype).reshape(shape, order="F" if is_column_major else "C")
        self.array = array.astype(kind.dtype.newbyteorder("="))


def _scalar(kind: _DType, raw: Any) -> Any:
    (holder := _Array()).__setstate__(((), kind, False, raw))
    return holder.array[()]


_ALLOWED: dict[str, Callable[..., Any]] = {
    "numpy.ndarray": lambda *_: _Array(),
    "numpy.dtype": _DType,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.multiarray.scalar": _scalar,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # how protocol 2 spells bytes
    "builtins.bytes": lambda: b"",
    "builtins.tuple": tuple,
    "builtins.set": set,
    "collections.OrderedDict": OrderedDict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}".replace("._core.", ".core.").replace("__builtin__", "builtins")
        if path == "argparse.Namespace":  # a class of its own, since a pickle can change it
            return type("Namespace", (argparse.Namespace,), {})
        if path not in _ALLOWED:
            raise FormatError(
                f"holds a {module}.{name}, and only arrays and plain containers are read, since "
                "anything else could run code. Save it again without that."
            )
        return lambda *arguments: _ALLOWED[path](*arguments)  # a pickle can change what it is given


def _with_arrays(value: Any, done: dict[int, Any]) -> Any:
    if id(value) not in done:
        if isinstance(value, dict):
            made: Any = type(value)((key, _with_arrays(x, done)) for key, x in value.items())
        elif isinstance(value, list | tuple):
            made = type(value)(_with_arrays(x, done) for x in value)
        elif isinstance(value, _Array | _DType):
            made = value.array if isinstance(value, _Array) else value.dtype
        elif isinstance(value, argparse.Namespace):
            made = argparse.Namespace(**_with_arrays(vars(value), done))
        elif callable(value):
            raise ValueError("it holds a class")
        else:
            return value
        done[id(value)] = made
    return done[id(value)]


def _length(content: bytes) -> int:
    """The unpickler allocates whatever a length or a memo's number claims, so check those first."""
    stream = io.BytesIO(content)
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            if opcode.name.endswith("PUT") and int(argument or 0) > count:
                raise ValueError(f"it numbers an object {argument:,}")
            if opcode.name == "FRAME" and int(argument or 0) > len(content):
                raise ValueError(f"it claims {argument:,} bytes, and has {len(content):,}")
    except (ValueError, OverflowError) as error:
        raise FormatError(f"is truncated or damaged ({error!s:.200}). Use another copy.") from None
    return stream.tell()


def load_plain(file: IO[bytes]) -> Any:
    """Arrays, numbers, strings and plain containers. The file is left just after them."""
    content = file.read()
    file.seek(_length(content) - len(content), io.SEEK_CUR)
    return _with_arrays(_Unpickler(io.BytesIO(content), encoding="latin-1").load(), {})
