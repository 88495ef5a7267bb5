"""Fetching files once, with a checksum."""

import hashlib
import http.client
import tarfile
import tempfile
import urllib.parse
import urllib.request
import uuid
import zipfile
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from imperative.core.errors import not_offered

__all__ = ["get_path_from_url", "get_weights_path_from_url"]
__getattr__ = not_offered(__name__)

_PATIENCE = 30  # seconds of silence
_CHUNK = 1 << 16
_ARCHIVES = ".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"


def md5file(fname: str | Path) -> str:
    """A file's MD5, in hexadecimal."""
    with Path(fname).open("rb") as file:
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


def fetch(
    url: str, folder: Path, md5: str | None, reuse: bool = True, name: str | None = None
) -> Path:
    """The file in `folder`, downloaded unless it is there. It appears only when it is whole."""
    parts = urllib.parse.urlsplit(url)
    name = name or PurePosixPath(parts.path).name
    if parts.scheme not in ("http", "https") or name in ("", ".."):
        raise ValueError(f"expected the http or https address of a file, got {url!r}")
    path, draft = folder / name, folder / f"{name}.{uuid.uuid4().hex}.part"
    there = md5file(path) if reuse and md5 is not None and path.is_file() else None
    if reuse and path.is_file() and there == (md5 and md5.lower()):
        return path
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _copy(url, draft, name)
        if md5 is not None and (found := md5file(draft)) != md5.lower():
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


def _unpacked(archive: Path) -> Path:
    """The archive's one top entry beside it, or else a folder of its name with all of them."""
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        draft = Path(scratch, "files")
        draft.mkdir()
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                tar.extractall(draft, filter="data")  # which writes nothing outside the folder
        else:
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(draft)
        entries = list(draft.iterdir())
        top, name = (entries[0], entries[0].name) if len(entries) == 1 else (draft, archive.stem)
        target = archive.with_name(name)
        return target if target.exists() else top.replace(target)


def get_path_from_url(
    url: str,
    root_dir: str,
    md5sum: str | None = None,
    check_exist: bool = True,
    decompress: bool = True,
    method: str = "get",
) -> str:
    """Download a file into `root_dir`, and return its path, or for an archive that of its contents.

    With `check_exist`, a file that is there already is kept. `method` is only a hint.
    """
    path = fetch(url, Path(root_dir).expanduser(), md5sum, reuse=check_exist)
    is_archive = path.name.lower().endswith(_ARCHIVES)  # our own checkpoints are zip files too
    return str(_unpacked(path) if decompress and is_archive else path)
