"""The IDX files that MNIST and its relatives come in."""

import gzip
import math
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_GZIP_MAGIC = b"\x1f\x8b"
_BYTES_MAGIC = b"\0\0\x08"  # followed by the number of axes
_CHUNK = 1 << 24


def _read(stream: BufferedIOBase, size: int, path: Path, what: str) -> bytearray:
    """A chunk at a time, so that a header which claims terabytes allocates nothing."""
    content = bytearray()
    while len(content) < size and (chunk := stream.read(min(size - len(content), _CHUNK))):
        content += chunk
    if len(content) < size:
        raise ValueError(
            f"{path} is truncated: {what} needs {size} bytes, and only {len(content)} are there. "
            "Download or copy it again."
        )
    return content


def _parse(stream: BufferedIOBase, rank: int, path: Path) -> NDArray[np.uint8]:
    magic = _read(stream, 4, path, "the header")
    if magic[:3] != _BYTES_MAGIC:
        raise ValueError(
            f"{path} is not an IDX file of bytes: it starts with {bytes(magic)!r}, "
            f"not {_BYTES_MAGIC!r}. Download or copy it again."
        )
    if magic[3] != rank:
        raise ValueError(
            f"{path} holds an array with {magic[3]} axes, not {rank}. Are the images and the "
            "labels the wrong way round?"
        )
    shape = struct.unpack(f">{rank}I", _read(stream, 4 * rank, path, "the header"))
    content = _read(stream, math.prod(shape), path, f"an array of {list(shape)}")
    if stream.read(1):  # also makes gzip verify its checksum
        raise ValueError(f"{path} goes on after its array of {list(shape)}. Download it again.")
    return np.frombuffer(content, np.uint8).reshape(shape)


def read_idx(path: Path, rank: int) -> NDArray[np.uint8]:
    """An array of bytes with `rank` axes. The file may be gzipped, whatever its name."""
    with path.open("rb") as file:
        if not file.peek(2).startswith(_GZIP_MAGIC):
            return _parse(file, rank, path)
        try:
            with gzip.open(file) as unpacked:
                return _parse(unpacked, rank, path)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(
                f"{path} is truncated or damaged ({error}). Download or copy it again."
            ) from None
