"""Fetching files once, with a checksum."""

import hashlib
import http.client
import urllib.parse
import urllib.request
import uuid
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from imperative.core.errors import not_offered

__all__ = ["get_weights_path_from_url"]
__getattr__ = not_offered(__name__)

_PATIENCE = 30  # seconds of silence
_CHUNK = 1 << 16


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _copy(url: str, target: Path, label: str) -> None:
    with urllib.request.urlopen(url, timeout=_PATIENCE) as response, target.open("wb") as file:
        size = response.length
        with tqdm(
            total=size, desc=label, unit="B", unit_scale=True, leave=False, disable=None
        ) as bar:
            while chunk := response.read(_CHUNK):
                bar.update(file.write(chunk))
        if size is not None and file.tell() < size:
            raise OSError(f"it ended after {file.tell()} of {size} bytes")


def fetch(url: str, folder: Path, md5: str | None) -> Path:
    """The file in `folder`, downloaded unless it is there. It appears only when it is whole."""
    parts = urllib.parse.urlsplit(url)
    name = PurePosixPath(parts.path).name
    if parts.scheme not in ("http", "https") or name in ("", ".."):
        raise ValueError(f"expected the http or https address of a file, got {url!r}")
    path, draft = folder / name, folder / f"{name}.{uuid.uuid4().hex}.part"
    there = _md5(path) if md5 is not None and path.is_file() else None
    if path.is_file() and there == (md5 and md5.lower()):
        return path
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _copy(url, draft, name)
        if md5 is not None and (found := _md5(draft)) != md5.lower():
            raise OSError(f"its MD5 is {found}, not {md5}")
        return draft.replace(path)
    except (OSError, http.client.HTTPException) as error:
        if there is not None:
            raise FileNotFoundError(
                f"{path} differs from the published file: its MD5 is {there}, not {md5}. Replace "
                f"it with a copy of {url}, which could not be downloaded: {error}."
            ) from None
        raise FileNotFoundError(
            f"could not download {url}: {error}. Try again, or put the file at {path}."
        ) from None
    finally:
        if draft.exists():
            draft.unlink()


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    """Download a file into Paddle's folder for weights, unless it is there, and return its path."""
    return str(fetch(url, Path("~/.cache/paddle/hapi/weights").expanduser(), md5sum))
