"""The disk cache of compiled kernels.

Numba's own cache watches only the caller's file, lets concurrent writers mix up signatures, and
raises on a damaged file. This one names each entry after its `Fingerprint`, in a folder that is
named after the CPU and the compiler. An entry is one checksummed file, which appears by an atomic
rename. Writers therefore need no lock, and anything unreadable is a miss.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import re
import sys
import time
import uuid
import warnings
from pathlib import Path

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import config, registry

from kernels_cpu.runtime.simd import LANES

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_UNUSED_SECONDS = 30 * 24 * 3600  # after which an entry is deleted
_FOLDER_NAME = re.compile(r"[0-9a-f]{16}")
_FILE_NAME = re.compile(r".+-[0-9a-f]{16}|[0-9a-f]{32}\.tmp")


@functools.cache
def folder() -> Path:
    """Where kernels are cached, for this CPU and these compiler settings."""
    machine = registry.cpu_target.target_context.codegen().magic_tuple()
    versions = sys.version_info[:2], np.__version__, numba.__version__, llvmlite.__version__
    settings = repr((machine, versions, LANES, config.BOUNDSCHECK, config.OPT))
    root = os.environ.get("IMPERATIVE_CACHE_DIR") or platformdirs.user_cache_dir("imperative")
    name = hashlib.sha256(settings.encode()).hexdigest()[:16]
    return Path(root).expanduser().absolute() / name


@functools.cache
def _warn_unwritable(reason: str | None) -> None:
    warnings.warn(
        f"cannot cache compiled kernels in {folder()} ({reason}), so every run will compile them "
        "again. Set IMPERATIVE_CACHE_DIR to a writable folder.",
        RuntimeWarning,
        stacklevel=1,
    )


def _path(name: str, key: str) -> Path:
    return folder() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return payload if hashlib.sha256(payload).digest() == checksum else None


def load(name: str, key: str) -> bytes | None:
    path = _path(name, key)
    with contextlib.suppress(OSError):  # it may be missing, or read-only
        os.utime(path)  # which `prune` takes as its last use
    return _read(path)


def save(name: str, key: str, payload: bytes) -> None:
    draft = folder() / f"{uuid.uuid4().hex}.tmp"
    try:
        folder().mkdir(parents=True, exist_ok=True)
        draft.write_bytes(hashlib.sha256(payload).digest() + payload)
        draft.replace(_path(name, key))
        _prune_at_exit()
    except OSError as error:
        _warn_unwritable(error.strerror)
        with contextlib.suppress(OSError):
            draft.unlink()


@functools.cache
def _prune_at_exit() -> None:
    """Only a process that adds entries pays for it, and only once it has touched all its own."""
    atexit.register(prune, folder().parent)


def prune(root: Path) -> None:
    """Delete the entries that have long been unused, whichever version wrote them.

    `root` may hold anything else, so a file must have an entry's place, name and checksum.
    """
    oldest = time.time() - _UNUSED_SECONDS
    for each in _children(root, _FOLDER_NAME):
        is_pruned = False
        for path in _children(each, _FILE_NAME):
            with contextlib.suppress(OSError):  # another process may be pruning too
                if path.stat().st_mtime < oldest and path.is_file() and _read(path) is not None:
                    path.unlink()
                    is_pruned = True
        if is_pruned:
            with contextlib.suppress(OSError):  # unless it is empty
                each.rmdir()


def _children(parent: Path, name: re.Pattern[str]) -> list[Path]:
    try:
        return [x for x in parent.iterdir() if name.fullmatch(x.name) and not x.is_symlink()]
    except OSError:
        return []
