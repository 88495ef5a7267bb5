"""Saving static programs: their state, to train on, or their forward ops, for inference."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from imperative.core import devices, place
from imperative.core.arguments import expect_hints
from imperative.core.errors import warn_at_caller
from imperative.core.modes import building, modes
from imperative.core.tensor import Tensor, resolved, spec_of
from imperative.core.trees import leaves
from imperative.ir.lookup import Named, find
from imperative.ir.program import Program, Value
from imperative.ir.scope import global_scope
from imperative.ir.static_builder import (
    StaticBuilder,
    blank_tensor,
    default_main_program,
    is_state,
    take_over,
)
from imperative.nn import Parameter
from imperative.ops.convolution import in_weight_layout
from imperative.ops.random import get_rng_state, random_state, set_rng_state
from imperative.optimizer.lr import LRScheduler
from imperative.serialization import checkpoints, files, loading, model_files, programs
from imperative.serialization.files import PathLike
from imperative.serialization.model_files import Layout
from imperative.static import reopening
from imperative.static.executor import CompiledProgram, Executor
from imperative.static.importer import models
from imperative.static.passes import pruned

_RANDOM, _SCHEDULES = "@random_state", "@schedules"


def program_in(program: Program | CompiledProgram | None) -> Program:
    program = program._program if isinstance(program, CompiledProgram) else program
    if not isinstance(program, Program | None):
        raise TypeError(f"expected a Program, got {type(program).__name__}")
    return program or default_main_program()


def on_place_of(executor: Executor | None) -> Any:
    return devices.on(place.resolve(executor.place if executor else None))


def _schedules(program: Program) -> list[LRScheduler]:
    rates = [optimizer._learning_rate for optimizer in program.rates.values()]
    return [rate for rate in rates if isinstance(rate, LRScheduler)]


def save(program: Program, model_path: PathLike, protocol: int = 4) -> None:
    """Save a program's state: its parameters as `PATH.pdparams`, and the rest as `PATH.pdopt`."""
    state = program_in(program).state_dict()
    parameters = {name: x for name, x in state.items() if isinstance(x, Parameter)}
    others: Any = {name: x for name, x in state.items() if name not in parameters}
    if any(x is random_state() for x in program_in(program).state.values()):
        others[_RANDOM] = get_rng_state()
    others[_SCHEDULES] = [schedule.state_dict() for schedule in _schedules(program_in(program))]
    paths = [files.as_path(model_path, suffix) for suffix in (".pdparams", ".pdopt")]
    checkpoints.save_together(dict(zip(paths, (parameters, others), strict=True)))


def set_state(state: Mapping[str, Tensor], saved: Mapping[str, Any], source: PathLike) -> None:
    for name, x in state.items():
        found = spec_of(saved[name]) if isinstance(saved.get(name), Tensor) else "nothing"
        if found != spec_of(x):
            raise ValueError(
                f"{name} is {spec_of(x)}, and {source} has {found} under that name. Nothing was "
                "loaded; build the program as it was built for saving, or give var_list."
            )
    for name, x in state.items():
        if is_state(x) and x.name not in global_scope()._tensors:
            global_scope()._tensors[x.name] = saved[name]
        else:
            resolved(x).set_value(saved[name])


def _prefix_of_pair(model_path: PathLike) -> str | None:
    """What the files of `save` start with, unless the path leads to something else."""
    prefix = re.sub(r"\.(pdparams|pdopt|pdmodel)$", "", os.fspath(model_path))
    is_other = Path(model_path).exists() or model_files.find(model_path)
    return None if is_other and not Path(f"{prefix}.pdparams").exists() else prefix


def _load_variables(state: dict[str, Tensor], path: Path) -> None:
    saved = loading.variables_at(path, list(state))
    found = {name: x for name, x in state.items() if name in saved or path.is_file()}
    if not found:
        warn_at_caller(f"{path} has none of the program's variables, so none was loaded")
    set_state(found, saved, path)


def load(
    program: Program,
    model_path: PathLike,
    executor: Executor | None = None,
    var_list: Sequence[Tensor] | None = None,
) -> None:
    """Set the program's state, or that in `var_list`, by name. If any is missing, none is set.

    The path may also be a saved model, or a folder or file of fluid's `save_vars`. From a model or
    a folder, only the variables that it has are set.
    """
    state = program_in(program).state_dict() if var_list is None else {x.name: x for x in var_list}
    with on_place_of(executor), building(None):
        if (prefix := _prefix_of_pair(model_path)) is None:
            _load_variables(state, Path(model_path))
            return
        parameters, others = checkpoints.read_pair(prefix)
        set_state(state, {**(others or {}), **parameters}, prefix)
        if var_list is None and others and program_in(program).updates:  # it trains on
            if _RANDOM in others:
                set_rng_state(others[_RANDOM])
            for schedule, position in zip(
                _schedules(program_in(program)), others.get(_SCHEDULES, ()), strict=False
            ):
                schedule.set_state_dict(position)


def load_program_state(
    model_path: PathLike, var_list: Sequence[Tensor] | None = None
) -> dict[str, Any]:
    """Arrays by name, from any path that `load` takes: all, or those in `var_list`.

    One file of Paddle's `save_vars` needs the list, since it has no names.
    """
    names = None if var_list is None else [x.name for x in var_list]
    with devices.on(place.resolve("cpu")), building(None):
        if (prefix := _prefix_of_pair(model_path)) is None:
            saved = loading.variables_at(Path(model_path), names)
        else:
            parameters, others = checkpoints.read_pair(prefix)
            saved = (others or {}) | parameters
        wanted = saved.keys() if names is None else set(names)
        return {
            name: x.numpy() for name, x in saved.items() if isinstance(x, Tensor) and name in wanted
        }


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Set a program's state from a dict of arrays by name. What the dict lacks is kept."""
    state = {name: x for name, x in program_in(program).state_dict().items() if name in state_dict}
    with building(None):
        set_state(state, {name: Tensor(state_dict[name]) for name in state}, "state_dict")


def inference_model(
    feed_vars: Named | Sequence[Named], fetch_vars: Named | Sequence[Named], program: Program | None
) -> programs.SavedModel:
    """The ops from some inputs to some results, as for testing, with their state."""
    builders = [x._builder for x in leaves(fetch_vars) if hasattr(x, "_builder")]
    source = builders[0].program if program is None and builders else program_in(program)
    forward = source.clone(for_test=True)
    feeds = [find(forward, item, "feed") for item in leaves(feed_vars)]
    fetches = [forward.latest(find(forward, item, "fetch")) for item in leaves(fetch_vars)]
    forward.updates = {}
    needed = forward.slice_for(fetches)[1]
    lacking = [value.name for value in forward.inputs if value in needed and value not in feeds]
    if lacking or not set(feeds) <= set(forward.inputs):
        raise ValueError(
            f"feed_vars must be inputs from data(), and all that the results need; got "
            f"{[value.name for value in feeds]}, which lacks {lacking}"
        )
    known = needed | set(feeds)
    forward.inputs = feeds
    forward.guards = [g for g in forward.guards if known >= {*forward.sizers((g.left, g.right))}]
    graph = programs.Graph(pruned(forward, fetches), fetches[0] if len(fetches) == 1 else fetches)
    return programs.SavedModel({"eval": graph}, graph.program.state_dict())


def save_inference_model(
    path_prefix: PathLike,
    feed_vars: Named | Sequence[Named],
    fetch_vars: Named | Sequence[Named],
    executor: Executor | None = None,
    *,
    program: Program | None = None,
    **hints: Any,
) -> None:
    """Save the part of a program that computes `fetch_vars` from `feed_vars`, with its weights.

    It is saved for evaluation, as by `clone(for_test=True)`. The files are those of `jit.save`.
    """
    expect_hints(hints, "clip_extra", "legacy_format")
    model = inference_model(feed_vars, fetch_vars, program)
    with building(None):
        programs.write(model, path_prefix)


def _as_parameter(tensor: Tensor, trainable: bool) -> Tensor:
    parameter: Parameter = blank_tensor(tensor.name, Parameter)
    take_over(parameter, tensor)
    parameter._set_up(trainable)  # noqa: SLF001
    return parameter


def _lay_out_weights(program: Program) -> None:
    """Give filters the layout that their ops read, which files do not keep."""
    users = (step for step in program.ops if step.op.weight_order)
    for value, op in {x.inputs[x.op.inputs.index("weight")]: x.op for x in users}.items():
        if value in program.state:
            take_over(program.state[value], in_weight_layout(program.state[value].detach(), op))


def read_model(
    path: PathLike,
    model_filename: str | None = None,
    params_filename: str | None = None,
    with_training: bool = False,
) -> programs.SavedModel:
    """Ours or one of Paddle's, at any path that `model_files.locate` takes.

    One of Paddle's gets a graph for training only `with_training`.
    """
    found = model_files.locate(path, model_filename, params_filename)
    if found.layout is Layout.PAIR:
        model = programs.read(found.program, found.weights, _as_parameter)
    elif found.layout is Layout.APART:
        model = programs.read_apart(found.program, found.weights, _as_parameter)
    else:
        model = models.read(found.program, found.weights, _as_parameter, with_training)
    _lay_out_weights(model.graphs["eval"].program)
    return model


def _put_in_scope(program: Program, is_imported: bool) -> None:
    """Paddle's scripts look for the parameters there. Ours may have others of these names there."""
    tensors = global_scope()._tensors
    for name, x in program.state_dict().items():
        if modes.follows_paddle or (is_imported and name not in tensors):
            tensors[name] = x


def load_inference_model(
    path_prefix: PathLike,
    executor: Executor | None = None,
    *,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> list[Any]:
    """Read a saved model, and return `[program, feed_names, fetch_targets]` for `Executor.run`.

    The model is from `save_inference_model` or `jit.save`, here or in Paddle. The path is the
    files' prefix, or a folder that has files called `model_filename` and `params_filename`. Loading
    runs no code from the files.
    """
    with on_place_of(executor), building(None):
        model = read_model(path_prefix, model_filename, params_filename)
    program, outputs, _ = model.graphs["eval"]
    _put_in_scope(program, is_imported=model.opened_for is not None)
    if model.opened_for:
        reopening.allow(model.graphs["eval"], model.opened_for)
    targets = [StaticBuilder(program).variable(x) for x in leaves(outputs) if isinstance(x, Value)]
    return [program, [value.name for value in program.inputs], targets]
