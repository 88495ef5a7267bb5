"""Checkpoints: one file with tensors and plain values."""

import contextlib
import functools
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from imperative.core.arguments import expect_hints, one_of
from imperative.core.errors import warn_at_caller
from imperative.core.modes import building
from imperative.serialization import archive, files, paddle_files, tensor_streams
from imperative.serialization.archive import is_safetensors
from imperative.serialization.files import FormatError, PathLike
from imperative.serialization.values import Decoder, Encoder, from_elsewhere

# How some files start that are mistaken for checkpoints.
_OTHERS = {
    b"PK\x03\x04": "is a zip archive, such as PyTorch or numpy.savez writes",
    b"\x93NUMPY": "is for numpy.load",
    b"version https://git-lfs": "is a Git LFS pointer, not the file itself",
    b"\x80\x05": "is a pickle of protocol 5, which Paddle does not write",
    b"\x1f\x8b": "is gzipped",
    b"<": "is a web page, perhaps from a failed download",
    b"{": "is JSON; if it is a program, give its path without .json to jit.load",
}


class Checkpoint(NamedTuple):
    value: Any  # what `load` gives
    notes: dict[str, Any]  # for other readers


def writer(value: Any, **notes: Any) -> files.Writer:
    """It has copied the values already, and has refused what it cannot save."""
    encoder = Encoder()
    with building(None):
        content = {"value": encoder.encode(value), "notes": encoder.encode(notes, ("@",))}
    return functools.partial(archive.write, archive.Archive(content, encoder.arrays))


def save_together(values: Mapping[Path, Any], **notes: Any) -> None:
    stamp = files.new_stamp()
    files.replace({path: writer(x, stamp=stamp, **notes) for path, x in values.items()}, stamp)


def guess_at(start: bytes) -> str:
    """What a file is that starts so, and is not of the kind that is wanted."""
    guesses = (guess for magic, guess in _OTHERS.items() if start.startswith(magic))
    return next(guesses, "is damaged, or of another kind")


def _parse(file: IO[bytes], return_numpy: bool, keep_dtype: bool) -> Checkpoint:
    loaded = functools.partial(from_elsewhere, return_numpy=return_numpy, keep_dtype=keep_dtype)
    start = file.read(32)
    file.seek(-len(start), io.SEEK_CUR)
    if start[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04") and not is_safetensors(start):
        return Checkpoint(paddle_files.read(file, loaded), {})
    if len(start) < 10:
        raise FormatError(f"is truncated: it has {len(start)} bytes. Use another copy.")
    if tensor_streams.is_stream(start):
        if len(found := tensor_streams.arrays_in(file)) > 1:
            raise FormatError(
                f"holds {len(found)} tensors without their names. Keep it beside its program, or "
                "give it to static.load with var_list."
            )
        return Checkpoint(loaded(found[0]), {})
    if not is_safetensors(start) and start[8:10] not in (b'{"', b"{}"):
        raise FormatError(
            f"{guess_at(start)}. Only safetensors files and Paddle's checkpoints are read."
        )
    content, arrays = archive.read(file)
    if content is None:
        return Checkpoint({key: loaded(arrays.pop(key)) for key in list(arrays)}, {})
    decoder = Decoder(arrays, return_numpy)
    return Checkpoint(decoder.decode(content["value"]), dict(decoder.decode(content["notes"])))


@contextlib.contextmanager
def _seekable(source: Path | IO[bytes]) -> Iterator[IO[bytes]]:
    with source.open("rb") if isinstance(source, Path) else contextlib.nullcontext(source) as file:
        yield file if file.seekable() else io.BytesIO(file.read())


def read(
    source: Path | IO[bytes], return_numpy: bool = False, keep_dtype: bool = False
) -> Checkpoint:
    with _seekable(source) as file, files.blaming(source), building(None):
        return _parse(file, return_numpy, keep_dtype)


def read_pair(prefix: PathLike, with_second: bool = True) -> tuple[Any, Any]:
    """PATH.pdparams and PATH.pdopt, or None if that is not wanted or not there."""
    first = read(files.as_path(prefix, ".pdparams"))
    path = files.companion(files.as_path(prefix, ".pdopt"), first.notes.get("stamp"))
    if not (with_second and path.exists()):
        return first.value, None
    second = read(path)
    stamps = first.notes.get("stamp"), second.notes.get("stamp")
    if None not in stamps and not files.is_one_save(*stamps):
        warn_at_caller(f"{path} is from another save than the weights, so it is left out")
        return first.value, None
    return first.value, second.value


def save(
    obj: Any,
    path: PathLike | IO[bytes],
    protocol: int = 4,
    *,
    format: str = "safetensors",
    safetensors: bool = False,
    **hints: Any,
) -> None:
    """Write tensors, arrays and plain values, nested in lists, tuples and dicts, to one file.

    To save a layer or an optimizer, pass its `state_dict()`. Read the file with `load`.

    Args:
        path: A path, or a binary file object. An earlier file at the path stays whole until the new
            one is complete.
        protocol: The pickle protocol for `format="paddle"`: 2, 3 or 4.
        format: "safetensors", or "paddle" for a pickle that the real Paddle loads.
        safetensors: True is Paddle's spelling of the default format.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     paddle.save({"weight": paddle.ones([2]), "epoch": 3}, f"{folder}/last.pdparams")
    ...     checkpoint = paddle.load(f"{folder}/last.pdparams")
    >>> checkpoint["weight"].tolist(), checkpoint["epoch"]
    ([1.0, 1.0], 3)
    """
    expect_hints(hints, "pickle_protocol", "use_binary_format")
    one_of(protocol, "protocol", (2, 3, 4))
    if one_of(format, "format", ["safetensors", *["paddle"] * (not safetensors)]) == "safetensors":
        return files.write_to(path, writer(obj))
    with building(None):
        return files.write_to(path, paddle_files.writer(obj, protocol))
