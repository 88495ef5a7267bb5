"""Variables as fluid keeps them: in a folder with a file of each one's name, or all in one file.

Each file is one of our checkpoints, or one of Paddle's tensor streams. A folder from an earlier
release has empty files instead, which stand for the variables in one checkpoint beside them.
"""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from imperative.core.errors import warn_at_caller
from imperative.core.tensor import Tensor
from imperative.ops.creation import to_tensor
from imperative.serialization import archive, checkpoints, files, tensor_streams

_BEHIND_EMPTY_FILES = "__variables__", "__model__.pdiparams"
_MOST_SHOWN = 3  # names, in an error


def writers(state: Mapping[str, Tensor], filename: str | None) -> dict[str, files.Writer]:
    """For `files.replace_in`."""
    if filename:
        return {filename: checkpoints.writer(dict(state))}
    return {name: checkpoints.writer(x) for name, x in state.items()}


def _named(state: dict[str, Tensor], names: Sequence[str] | None) -> dict[str, Tensor]:
    chosen = state if names is None else {name: state[name] for name in names if name in state}
    for name, x in chosen.items():
        x.name, x.persistable = name, True
    return chosen


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def _in_file(
    path: Path, names: Sequence[str] | None, wanted_by: object = "the list"
) -> dict[str, Tensor]:
    if not path.stat().st_size and (behind := path.with_name(_BEHIND_EMPTY_FILES[1])).is_file():
        path = behind
    if not tensor_streams.is_stream(_start(path)):
        state = checkpoints.read(path, keep_dtype=True).value
        if not isinstance(state, dict):
            raise ValueError(f"{path} holds a {type(state).__name__}, and not variables by name")
        return {name: x for name, x in state.items() if isinstance(x, Tensor)}
    if names is None:
        raise ValueError(f"{path} does not name its variables; give them as var_list")
    arrays = tensor_streams.read(path, names, wanted_by)
    return {name: to_tensor(arrays.pop(name)) for name in list(arrays)}


def _candidates(folder: Path, others: Collection[Path]) -> Iterator[tuple[str, Path, bool]]:
    """Each file's name and path, and whether it starts as a variable's does, even if cut short."""
    for name, path in files.contents(folder).items():
        if name not in _BEHIND_EMPTY_FILES and path not in others:
            start = _start(path)
            yield name, path, tensor_streams.is_stream(start) or archive.is_safetensors(start)


def are_in(folder: Path, others: Collection[Path]) -> bool:
    """Whether a folder has files for single variables, apart from `others`."""
    return any(is_variable for *_, is_variable in _candidates(folder, others))


def _listed(folder: Path, others: Collection[Path]) -> Iterator[tuple[str, Path]]:
    for name, path, is_variable in _candidates(folder, others):
        if is_variable:
            yield name, path
        else:
            warn_at_caller(f"{path} is damaged, or is no variable's file, so it is left out")


def _in_folder(
    folder: Path, names: Sequence[str] | None, others: Collection[Path]
) -> dict[str, Tensor]:
    @functools.cache
    def behind() -> dict[str, Tensor]:
        paths = filter(Path.is_file, (folder / name for name in reversed(_BEHIND_EMPTY_FILES)))
        return {name: x for path in paths for name, x in _in_file(path, None).items()}

    paths = dict(_listed(folder, others)) if names is None else files.contents(folder, names)
    state = {}
    for name, path in paths.items():
        is_behind = not path.stat().st_size and name in behind()
        value = behind()[name] if is_behind else checkpoints.read(path, keep_dtype=True).value
        if isinstance(value, Tensor):
            state[name] = value
        else:
            warn_at_caller(f"{path} holds more than one variable, so it is left out")
    if names is None or any("/" in name for name in names if name not in state):
        return {name: x for name, x in behind().items() if "/" in name} | state  # they had no file
    return state


def read(
    path: Path, names: Sequence[str] | None = None, others: Collection[Path] = ()
) -> dict[str, Tensor]:
    """Those of `names` that are there, or all. One file of Paddle's needs the names of all in it.

    `others` are files in a folder that are known to be no variables.
    """
    state = _in_folder(path, names, others) if path.is_dir() else _in_file(path, names)
    return _named(state, names)


def read_all(path: Path, names: Sequence[str], program: Path) -> dict[str, Tensor]:
    """The state of a saved program."""
    if path.is_dir():
        with files.blaming(program):
            for name in names:
                files.within(path, name)
        state = read(path, names)
    else:
        state = _named(_in_file(path, names, program), names)
    if missing := [name for name in names if name not in state]:
        others = f" and {len(missing) - _MOST_SHOWN} more" if missing[_MOST_SHOWN:] else ""
        raise ValueError(
            f"{program} needs {', '.join(missing[:_MOST_SHOWN]):.300}{others}, which {path} lacks. "
            f"Weights in one file must be in {program.stem}.pdiparams, or be named by "
            "params_filename."
        )
    return state
