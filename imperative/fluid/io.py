"""Saving and loading under the old names, in this package's own formats."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from imperative.core.modes import building
from imperative.core.tensor import Tensor
from imperative.fluid.dialect import FluidDialect
from imperative.fluid.namespaces import missing
from imperative.fluid.reader import DataLoader, PyReader
from imperative.ir.program import Program
from imperative.nn import Parameter
from imperative.reader import (
    batch,
    buffered,
    cache,
    chain,
    compose,
    firstn,
    map_readers,
    shuffle,
    xmap_readers,
)
from imperative.serialization import checkpoints
from imperative.serialization.files import PathLike
from imperative.static import Executor, saving
from imperative.static.saving import save, set_program_state

__all__ = [
    "DataLoader",
    "PyReader",
    "batch",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "is_parameter",
    "is_persistable",
    "load",
    "load_inference_model",
    "load_params",
    "load_persistables",
    "load_program_state",
    "load_vars",
    "map_readers",
    "save",
    "save_inference_model",
    "save_params",
    "save_persistables",
    "save_vars",
    "set_program_state",
    "shuffle",
    "xmap_readers",
]
__getattr__ = missing(__name__)

Predicate = Callable[[Tensor], bool] | None

_VARIABLES, _MODEL = "__variables__", "__model__"


def is_parameter(var: Tensor) -> bool:
    return isinstance(var, Parameter)


def is_persistable(var: Tensor) -> bool:
    return var.persistable


def _chosen(
    program: Program | None, listed: Sequence[Tensor] | None, predicate: Predicate
) -> dict[str, Tensor]:
    state = saving.program_in(program).state_dict().values()
    return {
        x.name: x
        for x in (filter(predicate or is_persistable, state) if listed is None else listed)
    }


def _mark(folder: PathLike, names: Iterable[str]) -> None:
    """Scripts look for the files that Paddle wrote, so each gets an empty one."""
    for name in names:
        if Path(name).name == name:
            Path(folder, name).touch()


def save_vars(
    executor: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Sequence[Tensor] | None = None,
    predicate: Predicate = None,
    filename: str | None = None,
) -> None:
    """Write `vars`, or the program's state that `predicate` accepts, to one file in a folder.

    With no `filename`, they join those that are there. Each also gets an empty file of its name.
    """
    state, path = _chosen(main_program, vars, predicate), Path(dirname, filename or _VARIABLES)
    earlier = checkpoints.load(path, map_location="cpu") if path.exists() and not filename else {}
    checkpoints.save(earlier | state, path)
    _mark(dirname, () if filename else state)


def load_vars(
    executor: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Sequence[Tensor] | None = None,
    predicate: Predicate = None,
    filename: str | None = None,
) -> None:
    """Set what `save_vars` would write. If any is missing, none is set."""
    with saving.on_place_of(executor), building(None):
        saving.set_state(
            _chosen(main_program, vars, predicate), _read(Path(dirname), filename), dirname
        )


def _read(folder: Path, filename: str | None) -> Any:
    """Scripts also take parameters from the folder of an inference model."""
    names = [filename] if filename else [_VARIABLES]
    for path in (folder / name for name in (*names, f"{_MODEL}.pdiparams")):
        if path.is_file() and path.stat().st_size:
            return checkpoints.load(path)
    raise FileNotFoundError(
        f"there is no {folder / names[0]}. A folder that Paddle itself wrote cannot be read: save "
        "it again there with fluid.save, and use fluid.load."
    )


def _for_all(
    function: Callable[..., None], predicate: Predicate, about: str
) -> Callable[..., None]:
    def call(
        executor: Executor,
        dirname: PathLike,
        main_program: Program | None = None,
        filename: str | None = None,
    ) -> None:
        function(executor, dirname, main_program, None, predicate, filename)

    call.__doc__ = f"`{function.__name__}` for {about}."
    return call


save_params, load_params = (
    _for_all(f, is_parameter, "the parameters") for f in (save_vars, load_vars)
)
save_persistables, load_persistables = (
    _for_all(f, is_persistable, "all state, the optimizer's too") for f in (save_vars, load_vars)
)


def load(
    program: Program,
    model_path: PathLike,
    executor: Any = None,
    var_list: Sequence[Tensor] | None = None,
) -> None:
    """From `save`, or as much as a folder of `save_vars` has."""
    if not _is_folder(model_path):
        return saving.load(program, model_path, executor, var_list)
    saved = _read(Path(model_path), None)
    return load_vars(executor, model_path, program, var_list, lambda var: var.name in saved)


def _is_folder(path: PathLike) -> bool:
    return Path(path).is_dir() and not Path(f"{path}.pdparams").exists()


def load_program_state(model_path: PathLike) -> dict[str, Any]:
    """Arrays by name, from `save` or from a folder of `save_vars`."""
    if not _is_folder(model_path):
        return saving.load_program_state(model_path)
    with building(None):
        return {name: x.numpy() for name, x in _read(Path(model_path), None).items()}


def save_inference_model(
    dirname: PathLike,
    feeded_var_names: str | Sequence[str],
    target_vars: Tensor | Sequence[Tensor],
    executor: Executor,
    main_program: Program | None = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
) -> list[str]:
    """`static.save_inference_model` to a folder. Both files are named after `model_filename`."""
    targets = [target_vars] if isinstance(target_vars, Tensor) else list(target_vars)
    path = Path(dirname, model_filename or _MODEL)
    saving.save_inference_model(path, feeded_var_names, targets, executor, program=main_program)
    saved = checkpoints.load(f"{path}.pdiparams", return_numpy=True)
    _mark(dirname, [path.name, *([params_filename] if params_filename else saved)])
    return [x.name for x in targets]


def load_inference_model(
    dirname: PathLike,
    executor: Executor,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> list[Any]:
    """`[program, feed names, fetch targets]`."""
    loaded = saving.load_inference_model(
        dirname, executor, model_filename=model_filename or _MODEL, params_filename=params_filename
    )
    for value in loaded[0].inputs:
        value.dialect = FluidDialect(checks_feeds=False)
    return loaded
