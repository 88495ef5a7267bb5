"""Our format: a safetensors file, with JSON, a version and a checksum in its metadata.

The library writes it. It is read here, since the library takes neither an open file nor bfloat16,
and does not say what a bad header claims.
"""

import json
import math
import os
import re
import zlib
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors.numpy

from imperative.core import devices, dtypes
from imperative.serialization.files import FormatError
from imperative.serialization.values import Arrays

VERSION = 1

_VERSION, _CONTENT, _CHECKSUM = "imperative.version", "imperative.content", "imperative.crc32"
_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iuf" for size in (1, 2, 4, 8)
}


class Archive(NamedTuple):
    content: Any  # JSON, or None in a file from elsewhere
    arrays: Arrays


def is_safetensors(start: bytes) -> bool:
    """A length under 4 GB, and then JSON, which may have white space on both sides of its brace."""
    return (
        start[4:8] == bytes(4)
        and start[8:].lstrip(b" \t\r\n")[:1] in (b"{", b"")
        and len(start) > 8
    )


def check_version(version: Any, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise FormatError(
            f"has format version {version}, and this imperative reads up to {newest}. Install a "
            "newer one."
        )


def _checksum(content: str, arrays: Arrays) -> str:
    crc = zlib.crc32(content.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name} {array.dtype.name} {list(array.shape)}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def write(archive: Archive, path: Path) -> None:
    content = json.dumps(archive.content, allow_nan=False, separators=(",", ":"))
    checksum = _checksum(content, archive.arrays)
    metadata = {_VERSION: str(VERSION), _CONTENT: content, _CHECKSUM: checksum}
    try:
        safetensors.numpy.save_file(archive.arrays, path, metadata)
    except safetensors.SafetensorError as error:
        if code := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from None
        raise ValueError(
            f"cannot save {path.name} ({error}); turn long lists into arrays"
        ) from None


def expect_bytes(what: str, needed: int, there: int) -> None:
    if needed > there:
        raise FormatError(
            f"is truncated or damaged: {what} needs {needed:,} bytes, and only {there:,} are "
            "there. Use another copy."
        )


def read_array(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    devices.expect_room(shape, dtype)
    array = np.empty(shape, dtype)
    count = file.readinto(array.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
    expect_bytes("an array", array.nbytes, count)
    return np.asarray(array.view(np.uint8) != 0) if dtype.kind == "b" else array


def _array(file: IO[bytes], name: str, entry: dict[str, Any], start: int, end: int) -> Any:
    if entry["dtype"] not in _DTYPES:
        raise FormatError(f"holds {name!r} as {entry['dtype']}, which cannot be read")
    dtype, shape = np.dtype(_DTYPES[entry["dtype"]]), tuple(map(int, entry["shape"]))
    size, (first, stop) = math.prod(shape) * dtype.itemsize, entry["data_offsets"]
    expect_bytes(f"{name!r}, {dtype}{list(shape)},", size, end - file.tell())
    if (start + first, start + stop) != (file.tell(), file.tell() + size):
        raise ValueError(f"{name!r} is not where its size puts it")
    array = read_array(file, shape, dtype)
    return array.view(dtypes.bfloat16.dtype) if entry["dtype"] == "BF16" else array


def read(file: IO[bytes]) -> Archive:
    """From the file's position on. Nothing is allocated that the file does not back with bytes."""
    origin, end = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(origin)
    length = int.from_bytes(file.read(8), "little")
    expect_bytes("the header", 8 + length, end - origin)
    entries, start = json.loads(file.read(length)), file.tell()
    metadata = entries.pop("__metadata__", None) or {}
    if is_ours := not metadata.keys().isdisjoint([_VERSION, _CONTENT, _CHECKSUM]):
        check_version(int(metadata[_VERSION]), VERSION)
    in_order = sorted(entries.items(), key=lambda item: item[1]["data_offsets"])
    arrays = {name: _array(file, name, entry, start, end) for name, entry in in_order}
    if is_ours and _checksum(metadata[_CONTENT], arrays) != metadata[_CHECKSUM]:
        raise FormatError("is damaged: its content does not match its checksum. Use another copy.")
    return Archive(json.loads(metadata[_CONTENT]) if is_ours else None, arrays)
