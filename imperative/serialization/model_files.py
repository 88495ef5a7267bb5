"""Finding the files of a saved model, which each release of Paddle laid out in its own way."""

import enum
from pathlib import Path
from typing import NamedTuple

from imperative.serialization import variables
from imperative.serialization.archive import is_safetensors
from imperative.serialization.files import PathLike
from imperative.serialization.programs import APART, PAIR

MODEL, WEIGHTS, PROGRAMS = "__model__", ".pdiparams", (".pdmodel", ".json")

_USUAL_WEIGHTS = "__params__", "params"  # beside fluid's program


class Layout(enum.Enum):
    PAIR = enum.auto()  # our PATH.json and PATH.pdiparams
    APART = enum.auto()  # our program that names its variables, as fluid's did
    PADDLE = enum.auto()


class ModelFiles(NamedTuple):
    program: Path
    weights: Path  # one file, or a folder with a file for each variable
    layout: Layout

    def paths(self) -> list[Path]:
        """With those that may lie beside them."""
        usual = (self.program.with_name(name) for name in (self.program.stem, *_USUAL_WEIGHTS))
        return [self.program, self.weights, Path(f"{self.weights}.info"), *usual]


def _start(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(64)


def _is_kind(program: Path, kind: str) -> bool:
    return _start(program).startswith(f'{{"kind": "{kind}"'.encode())


def _unnamed_weights(program: Path) -> Path:
    """As in fluid, files for single variables come before one file that nobody named."""
    if program.suffix in PROGRAMS and (twin := program.with_suffix(WEIGHTS)).is_file():
        return twin
    usual = [path for path in map(program.with_name, _USUAL_WEIGHTS) if path.is_file()]
    return usual[0] if usual and not variables.are_in(program.parent, usual) else program.parent


def _with_weights(program: Path, given: Path | None) -> ModelFiles:
    if _is_kind(program, PAIR):
        weights = given if given and _start(given) else program.with_suffix(WEIGHTS)
        return ModelFiles(program, weights, Layout.PAIR)
    layout = Layout.APART if _is_kind(program, APART) else Layout.PADDLE
    return ModelFiles(program, given or _unnamed_weights(program), layout)


def _at(path: Path, given: Path | None) -> ModelFiles | None:
    """`path` is one of the files, or what their names start with. Where a pair of ours was saved
    over one of Paddle's models, its weights tell which is the later."""
    stems = [path, path.with_suffix("")] if path.suffix in (*PROGRAMS, WEIGHTS) else [path]
    programs = [Path(f"{stem}{suffix}") for stem in stems for suffix in PROGRAMS]
    if path.suffix != WEIGHTS:
        programs.insert(0 if path.suffix in PROGRAMS else len(programs), path)
    if apart := [program for program in programs if _is_kind(program, APART)]:
        return _with_weights(apart[0], given)
    for stem in stems:
        if is_safetensors(_start(weights := Path(f"{stem}{WEIGHTS}"))):
            return ModelFiles(Path(f"{stem}.json"), weights, Layout.PAIR)
    return next((_with_weights(program, given) for program in programs if program.is_file()), None)


def find(
    path: PathLike, model_filename: str | None = None, params_filename: str | None = None
) -> ModelFiles | None:
    """`path` is a prefix, a program's file, or a folder that has one model or the named files."""
    place = Path(path).expanduser()
    folder = place if place.is_dir() else place.parent
    given = folder / params_filename if params_filename else None
    if model_filename:
        return _at(folder / model_filename, given)
    if place.name and (found := _at(place, given)):
        return found
    if not place.is_dir():
        return None
    weights = list(place.glob(f"*{WEIGHTS}"))
    tried = [place / MODEL, weights[0] if len(weights) == 1 else place / f"model{WEIGHTS}"]
    if (place / "params").is_file():
        tried.append(place / "model")
    return next(filter(None, (_at(each, given) for each in tried)), None)


def locate(
    path: PathLike, model_filename: str | None = None, params_filename: str | None = None
) -> ModelFiles:
    """As `find`, for a model that must be there."""
    if found := find(path, model_filename, params_filename):
        return found
    if model_filename or Path(path).is_dir():
        raise FileNotFoundError(
            f"there is no model at {Path(path, model_filename or MODEL)}. Give the path as it was "
            "given for saving, and model_filename if that was."
        )
    lacking = f"{path}{WEIGHTS}"
    lacking = f"{path}.json or {path}.pdmodel" if Path(lacking).exists() else lacking
    raise FileNotFoundError(f"there is no {lacking}; give the path as it was given for saving")
