"""Atomic saves, which survive a kill or a full disk, and read errors that name the file.

A new file is written in a hidden folder beside its target, and renamed over that when it is on the
disk. The writer holds a lock on the folder, so a later save can tell that one was abandoned.
"""

import contextlib
import errno
import glob
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

from imperative.comm import world

if sys.platform != "win32":
    import fcntl

PathLike: TypeAlias = str | os.PathLike[str]
Writer: TypeAlias = Callable[[Path], object]

_SHARED_DIGITS = 16
_SYNCS_AT_ONCE = 16
_UNFINISHED, _READY = ".files-part", ".files-ready"


class FormatError(ValueError):
    """What is wrong with a file, in words that follow its name."""


def as_path(path: PathLike, suffix: str = "") -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected a path, got {type(path).__name__}")
    if os.fspath(path).rpartition(os.sep)[2] in ("", ".", ".."):
        raise ValueError(f"{os.fspath(path)!r} is a folder; add the name of a file")
    return Path(os.fspath(path) + suffix).expanduser()


def is_folder(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and Path(path).is_dir()


def within(folder: Path, name: str) -> Path:
    """The file for a variable. Its name may lead to a subfolder, but not out of the folder."""
    parts = Path(name).parts
    is_possible = parts and "\0" not in name and all(len(os.fsencode(x)) < 256 for x in parts)
    if not is_possible or Path(name).anchor or ".." in parts:
        raise ValueError(f"the variable {name!r:.300} cannot have a file in {folder}")
    return folder / name


def new_stamp() -> str:
    """Ranks that all save at one point of a job give stamps that start alike."""
    return world.joined().moment()[:_SHARED_DIGITS] + uuid.uuid4().hex[_SHARED_DIGITS:]


def is_one_save(first: object, second: object) -> bool:
    """Whether files with these stamps belong together, whichever rank's copy each is."""
    return str(first)[:_SHARED_DIGITS] == str(second)[:_SHARED_DIGITS]


def _drafts(target: Path, stamp: str) -> Path:
    return target.with_name(f".{target.name[:48]}.{stamp}.part")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _locked(folder: Path, waits: bool) -> Iterator[bool]:
    """Gives False if another process has it, or if this system has no locks."""
    with contextlib.ExitStack() as stack:
        try:
            if is_ours := sys.platform != "win32":
                how = fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB)
                fcntl.flock(stack.enter_context(_opened(folder)), how)
        except OSError:
            is_ours = False
        yield is_ours


def _remove_abandoned(target: Path) -> None:
    pattern = glob.escape(f".{target.name[:48]}.") + "[0-9a-f]" * 32 + ".part"
    for folder in target.parent.glob(pattern):
        with _locked(folder, waits=False) as is_abandoned:
            if is_abandoned and {path.name for path in folder.glob("[!.]*")} <= {target.name}:
                shutil.rmtree(folder, ignore_errors=True)


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _sync_all(paths: list[Path]) -> None:
    """A file system commits together the syncs that wait together, which is ten times as fast."""
    try:
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
            list(threads.map(_sync, paths))
    except RuntimeError:  # no thread starts once Python is exiting
        for path in paths:
            _sync(path)


def _write_draft(target: Path, folder: Path, write: Writer) -> Path:
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        code = errno.EISDIR if target.is_dir() else errno.EACCES
        raise OSError(code, "It is not a file that may be replaced")
    write(draft := folder / target.name)
    with contextlib.suppress(OSError):  # some file systems have no modes
        draft.chmod(target.stat().st_mode if target.exists() else folder.stat().st_mode & 0o666)
    return draft


def _publish(target: Path, folder: Path) -> None:
    (folder / target.name).replace(target)
    with contextlib.suppress(OSError), _opened(target.parent) as parent:  # not all folders sync
        os.fsync(parent)


def replace(writers: Mapping[Path, Writer], stamp: str | None = None) -> None:
    """Write all the files, and only then put them in place, in order.

    If the first holds `stamp`, `companion` finds the others even after a kill between renames.
    """
    stamp, targets = stamp or new_stamp(), [path.resolve() for path in writers]
    first_draft, is_written = _drafts(targets[0], stamp) / targets[0].name, False
    target = targets[0]
    try:
        with contextlib.ExitStack() as locks:
            for target, write in zip(targets, writers.values(), strict=True):
                folder = _drafts(target, stamp)
                while not folder.exists():  # until it is locked, another save may remove it
                    folder.mkdir(parents=True)
                    locks.enter_context(_locked(folder, waits=True))
                _sync(_write_draft(target, folder, write))
            is_written = True
            for target in targets:
                _publish(target, _drafts(target, stamp))
    except OSError as error:
        problem = f"Cannot save ({error.strerror or error}); any earlier file is unchanged"
        raise OSError(error.errno, problem, str(target)) from None
    finally:
        is_committed = is_written and not first_draft.exists()
        for folder in (_drafts(target, stamp) for target in targets):
            with contextlib.suppress(OSError):  # what was not renamed is still needed
                folder.rmdir() if is_committed else shutil.rmtree(folder)
    for target in targets:
        _remove_abandoned(target)


def _files_in(folder: Path) -> dict[str, Path]:
    """By their paths from there. Hidden ones are left out."""
    found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    return {name: path for name, path in found.items() if path.is_file() and "/." not in f"/{name}"}


def _move_up(ready: Path) -> None:
    for draft in [path for path in ready.rglob("*") if path.is_file()]:
        target = ready.parent / draft.relative_to(ready)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(target)
    shutil.rmtree(ready, ignore_errors=True)


def replace_in(folder: Path, writers: Mapping[str, Writer]) -> None:
    """Replace any number of a folder's files as one, and keep its others.

    They are written in a hidden folder, whose renaming commits them. If a kill then leaves some
    there, `contents` finds them, and the next save moves them up.
    """
    drafts = folder / f".{uuid.uuid4().hex}{_UNFINISHED}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder, waits=True) as is_alone:
            for left in sorted(folder.glob(f".*{_UNFINISHED}")) if is_alone else ():
                shutil.rmtree(left, ignore_errors=True)
            for left in sorted(folder.glob(f".*{_READY}")) if is_alone else ():
                _move_up(left)
            drafts.mkdir()
            written = []
            for name, write in writers.items():
                target, place = within(folder, name), (drafts / name).parent
                place.mkdir(parents=True, exist_ok=True)
                written.append(_write_draft(target, place, write))
            _sync_all(written)
            _move_up(drafts.rename(drafts.with_name(drafts.name.replace(_UNFINISHED, _READY))))
            with contextlib.suppress(OSError), _opened(folder) as descriptor:
                os.fsync(descriptor)
    except OSError as error:
        problem = f"Cannot save ({error.strerror or error}); any earlier file is unchanged"
        raise OSError(error.errno, problem, str(folder)) from None
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def contents(folder: Path, names: Iterable[str] | None = None) -> dict[str, Path]:
    """Where each file of a folder is as of the last `replace_in`: all, or those of `names`."""
    with _locked(folder, waits=True):  # so that a save in progress has moved its files
        places, listed = [folder, *sorted(folder.glob(f".*{_READY}"))], list(names or ())
    if names is None:
        return {name: path for place in places for name, path in _files_in(place).items()}
    paths = ((name, within(place, name)) for place in places for name in listed)
    return {name: path for name, path in paths if path.is_file()}


def latest(path: Path) -> Path:
    """`contents` for one file."""
    return contents(path.parent, [path.name]).get(path.name, path) if not path.is_dir() else path


def companion(path: Path, stamp: object) -> Path:
    """Where the file is that was saved together with one that holds `stamp`."""
    target = path.resolve()
    if not (isinstance(stamp, str) and stamp.isalnum()):
        return path
    return draft if (draft := _drafts(target, stamp) / target.name).is_file() else path


def write_to(destination: Any, write: Writer) -> None:
    """Replace a file. An open file, a pipe or a device gets a copy instead."""
    with contextlib.ExitStack() as stack:
        if not hasattr(destination, "write"):
            path = as_path(destination)
            if not (path.is_char_device() or path.is_fifo()):
                return replace({path: write})
            destination = stack.enter_context(path.open("wb"))
        write(draft := Path(stack.enter_context(tempfile.TemporaryDirectory()), "draft"))
        return shutil.copyfileobj(stack.enter_context(draft.open("rb")), destination)


@contextlib.contextmanager
def blaming(source: Any) -> Iterator[None]:
    """Whatever goes wrong in making sense of a file becomes an error that names it."""
    name = source if isinstance(source, Path) else getattr(source, "name", "the open file")
    try:
        yield
    except FormatError as error:
        raise ValueError(f"{name} {error}") from None
    except MemoryError as error:
        raise MemoryError(f"{name} does not fit in memory: {error}") from None
    except (OSError, ImportError):
        raise
    except Exception as error:
        raise ValueError(
            f"{name} is damaged ({type(error).__name__}: {error!s:.300}). Use another copy."
        ) from error
