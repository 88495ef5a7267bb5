"""The disk cache of compiled kernels.

Numba's own cache watches only the caller's file, lets concurrent writers mix up signatures, and
raises on a damaged file. This one names its folder after everything that affects the machine code,
and keeps each signature in its own checksummed file, which appears by an atomic rename. Writers
therefore need no lock, and anything unreadable is a miss.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import caching, compiler, config, registry, serialize

from kernels_cpu.runtime.simd import LANES

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def fingerprint(package: Path) -> bytes:
    """Take it at import: a file edited later must not lend its name to code from the old text."""
    digest = hashlib.sha256()
    for source in sorted(package.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


_SOURCES = fingerprint(Path(__file__).parents[1])


@functools.cache
def folder() -> Path:
    """Where this version of the kernels is cached, for this CPU and these compiler settings."""
    machine = registry.cpu_target.target_context.codegen().magic_tuple()
    versions = sys.version_info[:2], np.__version__, numba.__version__, llvmlite.__version__
    settings = repr((machine, versions, LANES, config.BOUNDSCHECK, config.OPT))
    root = os.environ.get("IMPERATIVE_CACHE_DIR") or platformdirs.user_cache_dir("imperative")
    name = hashlib.sha256(_SOURCES + settings.encode()).hexdigest()[:16]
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


def load(name: str, key: str) -> bytes | None:
    try:
        content = _path(name, key).read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return payload if hashlib.sha256(payload).digest() == checksum else None


def save(name: str, key: str, payload: bytes) -> None:
    draft = folder() / f"{uuid.uuid4().hex}.tmp"
    try:
        folder().mkdir(parents=True, exist_ok=True)
        draft.write_bytes(hashlib.sha256(payload).digest() + payload)
        draft.replace(_path(name, key))
    except OSError as error:
        _warn_unwritable(error.strerror)
        with contextlib.suppress(OSError):
            draft.unlink()


class DiskCache(caching.NullCache):
    """Takes the place of a Numba dispatcher's cache. `on_miss` is called before a compilation.

    `version` stands for the sources of a function from outside this package.
    """

    def __init__(
        self, function: Callable[..., Any], version: str, on_miss: Callable[[], None]
    ) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._version, self._on_miss = version, on_miss

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        payload = load(self._name, f"{self._version}{sig}")
        if payload is None:
            self._on_miss()
            return None
        target_context.refresh()
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        save(self._name, f"{self._version}{sig}", serialize.dumps(cres._reduce()))
