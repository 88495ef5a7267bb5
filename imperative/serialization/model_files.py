"""Finding the files of a saved model, which each release of Paddle laid out in its own way."""

from pathlib import Path
from typing import NamedTuple

from imperative.serialization.checkpoints import is_safetensors
from imperative.serialization.files import PathLike

MODEL = "__model__"

_PROGRAMS = ".json", ".pdmodel"
_WEIGHTS = ".pdiparams"
_USUAL_WEIGHTS = "__params__", "params"  # beside fluid's program


class ModelFiles(NamedTuple):
    program: Path
    weights: Path  # one file, or a folder with a file for each variable
    is_ours: bool


def _has_content(path: Path) -> bool:
    """Beside our files are empty ones, under the names that fluid gave its own."""
    return path.is_file() and path.stat().st_size > 0


def _is_ours(weights: Path) -> bool:
    if not weights.is_file():
        return False
    with weights.open("rb") as file:
        return is_safetensors(file.read(32))


def _at(path: Path, given: Path | None) -> ModelFiles | None:
    """`path` is a program's file, or what its name starts with."""
    own = [path] if _has_content(path) and path.suffix != _WEIGHTS else []
    prefix = path.with_suffix("") if path.suffix in (*_PROGRAMS, _WEIGHTS) else path
    for stem in dict.fromkeys([prefix] if own else [path, prefix]):
        weights = given if given and _has_content(given) else Path(f"{stem}{_WEIGHTS}")
        if _is_ours(weights) and (not own or path.suffix == ".json"):
            return ModelFiles(Path(f"{stem}.json"), weights, True)
        programs = own or [Path(f"{stem}{suffix}") for suffix in reversed(_PROGRAMS)]
        for program in filter(Path.is_file, programs):
            if given or program.suffix in _PROGRAMS:
                return ModelFiles(program, given or weights, False)
            usual = filter(_has_content, (program.with_name(name) for name in _USUAL_WEIGHTS))
            return ModelFiles(program, next(usual, program.parent), False)
    return None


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
    stems = {x.with_suffix("") for x in (*place.glob(f"*{_WEIGHTS}"), *place.glob("*.pdmodel"))}
    tried = [place / MODEL, *(stems if len(stems) == 1 else ()), place / "model"]
    return next(filter(None, (_at(each, given) for each in tried)), None)


def locate(
    path: PathLike, model_filename: str | None = None, params_filename: str | None = None
) -> ModelFiles:
    """As `find`, for a model that must be there."""
    if found := find(path, model_filename, params_filename):
        return found
    raise FileNotFoundError(
        f"there is no model at {Path(path, model_filename or '')}. Give the path as it was given "
        f"for saving: what PATH{_WEIGHTS} and its program start with, or a folder with {MODEL}."
    )
