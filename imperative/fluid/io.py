"""Saving and loading a program's state or an inference model, and feeding it from readers.

The loading functions read Paddle's files as well as ours. The saving functions write our formats,
under Paddle's file names.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from imperative.core.modes import building
from imperative.core.tensor import Tensor
from imperative.fluid.dialect import FluidDialect
from imperative.fluid.namespaces import missing
from imperative.fluid.reader import DataLoader, PyReader
from imperative.io import BatchSampler, Dataset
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
    multiprocess_reader,
    shuffle,
    xmap_readers,
)
from imperative.serialization import files, loading, model_files, programs, variables
from imperative.serialization.files import PathLike
from imperative.static import Executor, saving
from imperative.static.saving import load, load_program_state, save, set_program_state

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "PyReader",
    "batch",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "get_program_parameter",
    "get_program_persistable_vars",
    "is_belong_to_optimizer",
    "is_parameter",
    "is_persistable",
    "load",
    "load_inference_model",
    "load_params",
    "load_persistables",
    "load_program_state",
    "load_vars",
    "map_readers",
    "multiprocess_reader",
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


def is_parameter(var: Tensor) -> bool:
    """Whether `var` is a parameter. It suits the `predicate` of `save_vars` and `load_vars`."""
    return isinstance(var, Parameter)


def is_persistable(var: Tensor) -> bool:
    """Whether `var` keeps its values between runs, as parameters and an optimizer's moments do."""
    return var.persistable


def is_belong_to_optimizer(var: Tensor) -> bool:
    """Whether `var` keeps its values between runs but is no parameter, as a moment of Adam does."""
    return is_persistable(var) and not is_parameter(var)


def get_program_parameter(program: Program) -> list[Tensor]:
    """A list of the program's parameters."""
    return list(_chosen(program, None, is_parameter).values())


def get_program_persistable_vars(program: Program) -> list[Tensor]:
    """A list of the variables that keep their values between runs: parameters and other state."""
    return list(_chosen(program, None, is_persistable).values())


def _chosen(
    program: Program | None, listed: Sequence[Tensor] | None, predicate: Predicate
) -> dict[str, Tensor]:
    state = saving.program_in(program).state_dict().values()
    return {
        x.name: x
        for x in (filter(predicate or is_persistable, state) if listed is None else listed)
    }


def save_vars(
    executor: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Sequence[Tensor] | None = None,
    predicate: Predicate = None,
    filename: str | None = None,
) -> None:
    """Save some of a program's state in the folder `dirname`.

    Args:
        main_program: By default the default main program.
        vars: The variables to save. If it is None, `predicate` chooses them.
        predicate: A function that says whether to save a variable, by default `is_persistable`.
        filename: One file for all the variables. By default each gets a file of its own name.
    """
    folder, name = Path(dirname), filename
    if filename:
        folder, name = Path(dirname, filename).parent, Path(filename).name
    files.replace_in(folder, variables.writers(_chosen(main_program, vars, predicate), name))


def load_vars(
    executor: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Sequence[Tensor] | None = None,
    predicate: Predicate = None,
    filename: str | None = None,
) -> None:
    """Load variables from a folder that `save_vars` wrote, here or in Paddle.

    The arguments choose the variables as they do there. If any is missing, none is changed. The
    folder may also be that of an inference model.
    """
    state, path = _chosen(main_program, vars, predicate), Path(dirname, filename or "")
    with saving.on_place_of(executor), building(None):
        saved = loading.variables_at(files.latest(path), list(state)) if state else {}
        saving.set_state(state, saved, path)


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

    call.__doc__ = f"""{"Save" if function is save_vars else "Load"} {about}.

    The program is `main_program`, or else the default one. Each variable has a file of its own name
    in the folder `dirname`, unless all are in one called `filename`. See `{function.__name__}`.
    """
    return call


save_params, load_params = (
    _for_all(f, is_parameter, "a program's parameters") for f in (save_vars, load_vars)
)
save_persistables, load_persistables = (
    _for_all(f, is_persistable, "all of a program's state, the optimizer's included")
    for f in (save_vars, load_vars)
)


def save_inference_model(
    dirname: PathLike,
    feeded_var_names: str | Sequence[str],
    target_vars: Tensor | Sequence[Tensor],
    executor: Executor,
    main_program: Program | None = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
    program_only: bool = False,
) -> list[str]:
    """Save the part of a program that computes `target_vars`, and its weights, in a folder.

    It returns the targets' names. Today's form is `static.save_inference_model`, which takes a
    prefix for its files instead of a folder.

    Args:
        feeded_var_names: The names of the model's inputs.
        model_filename: The program's file, by default `__model__`.
        params_filename: One file for all the weights. By default each gets a file of its own name.
        export_for_deployment: Has no effect.
        program_only: Leave out the weights.
    """
    targets = [target_vars] if isinstance(target_vars, Tensor) else list(target_vars)
    model = saving.inference_model(feeded_var_names, targets, main_program)
    program = Path(dirname, _base(model_filename) or model_files.MODEL)
    weights = None if program_only else _base(params_filename) or None
    with building(None):
        writers = {} if program_only else variables.writers(model.state, weights)
        if program.name in writers:
            raise ValueError(f"the program and its weights cannot both be called {program.name!r}")
        writers[program.name] = programs.writer_apart(model, weights)
        files.replace_in(program.parent, writers)
    return [x.name for x in targets]


def _base(filename: str | None) -> str | None:
    """Paddle drops the folders that scripts put before these names."""
    return filename and Path(filename).name


def _program_name(dirname: PathLike, filename: str | None) -> str | None:
    """Earlier releases kept those folders, and left an empty file where Paddle's would be."""
    usual = Path(dirname, _base(filename) or "")
    return filename if usual.is_file() and not usual.stat().st_size else _base(filename)


def load_inference_model(
    dirname: PathLike,
    executor: Executor,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> list[Any]:
    """Load a folder that `save_inference_model` wrote, here or in Paddle.

    It returns `[program, feed_names, fetch_targets]`, ready for `Executor.run`. The file names are
    those that it was saved with. Under `imperative run`, the parameters also replace those of the
    same names in the global scope.
    """
    if not (Path(dirname).is_dir() or model_files.find(dirname)):
        raise FileNotFoundError(f"there is no folder {dirname}")
    loaded = saving.load_inference_model(
        dirname,
        executor,
        model_filename=_program_name(dirname, model_filename),
        params_filename=_base(params_filename),
    )
    dialect = FluidDialect(checks_feeds=False)
    for value in loaded[0].values.values():
        value.dialect = dialect
    return loaded
