"""Paddle's binary format for the weights of programs: tensors one after another, with no names.

Each has a version, its LoD offsets, another version, a small protobuf message with its dtype and
shape, and then its elements. The message is decoded here, so that weights need no extra package.
"""

import bisect
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from imperative.core import dtypes
from imperative.serialization import files
from imperative.serialization.archive import expect_bytes, read_array
from imperative.serialization.files import FormatError

_DTYPES = dict(enumerate(["bool", "int16", "int32", "int64", "float16", "float32", "float64"]))
_DTYPES |= enumerate(["uint8", "int8", "bfloat16", "complex64", "complex128"], start=20)

_DTYPE, _SIZE = 0x08, 0x10  # the tags of the message's fields
_LONGEST_MESSAGE = 512


def dtype_numbered(number: int) -> np.dtype[Any]:
    """By Paddle's number for it, which its programs use too."""
    if number not in _DTYPES:
        raise FormatError(f"has Paddle's dtype number {number}, which cannot be read")
    return dtypes.named(_DTYPES[number])


def is_stream(start: bytes) -> bool:
    """Whether a file that starts so may be one, even cut short: version 0, and few LoD levels."""
    return not any(start[:4] + start[5:12])


def _bytes(file: IO[bytes], count: int, end: int, what: str) -> bytes:
    expect_bytes(what, count, end - file.tell())
    return file.read(count)


def _varints(message: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in message:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield value
            value = shift = 0


def _array(file: IO[bytes], end: int, label: str) -> NDArray[Any]:
    def number(width: int) -> int:
        return int.from_bytes(_bytes(file, width, end, f"the header of {label}"), "little")

    version = number(4)
    for _ in range(0 if version else number(8)):
        _bytes(file, number(8), end, f"the LoD of {label}")
    if version or number(4) or (length := number(4)) > _LONGEST_MESSAGE:
        raise FormatError(f"is damaged, or of another kind: {label} has no tensor's header")
    fields = list(_varints(_bytes(file, length, end, f"the header of {label}")))
    if len(fields) % 2 or fields[::2] != [_DTYPE, *[_SIZE] * (len(fields) // 2 - 1)]:
        raise FormatError(f"is damaged: the header of {label} gives no dtype and shape")
    dtype, shape = dtype_numbered(fields[1]), fields[3::2]
    expect_bytes(f"{label}, {dtype}{shape},", math.prod(shape) * dtype.itemsize, end - file.tell())
    return np.asarray(read_array(file, tuple(shape), dtype))


def arrays_in(file: IO[bytes]) -> list[NDArray[Any]]:
    """From the file's position on. Nothing is allocated that the file does not back with bytes."""
    origin, end = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(origin)
    arrays: list[NDArray[Any]] = []
    while file.tell() < end:
        arrays.append(_array(file, end, f"tensor {len(arrays) + 1}"))
    return arrays


def read(path: Path, names: Sequence[str], wanted_by: object) -> dict[str, NDArray[Any]]:
    """The variables of these names. Paddle wrote them in the order of the names' characters."""
    with path.open("rb") as file, files.blaming(path):
        arrays = arrays_in(file)
        # Paddle's programs store some learning rates that ours only compute.
        first = bisect.bisect_left(sorted(names), "learning_rate")
        rates = slice(first, first + max(len(arrays) - len(names), 0))
        if all(x.size == 1 and x.dtype.kind == "f" for x in arrays[rates]):
            del arrays[rates]
        if len(arrays) != len(names):
            raise FormatError(
                f"holds {len(arrays)} tensors, and {wanted_by} has {len(names)}: "
                f"{', '.join(names):.200}. It does not name them, so it must be whole, and saved "
                "from the same variables."
            )
    return dict(zip(sorted(names), arrays, strict=True))
