"""Saving static programs: their state, to train on, or their forward ops, for inference."""

from collections.abc import Mapping, Sequence
from typing import Any

from imperative.autograd.symbolic import Named, find
from imperative.core import devices, place
from imperative.core.dispatch import spec_of
from imperative.core.modes import building
from imperative.core.program import Program, Value
from imperative.core.scope import global_scope
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves
from imperative.core.variable import (
    StaticBuilder,
    blank_tensor,
    default_main_program,
    is_state,
    take_over,
)
from imperative.nn import Parameter
from imperative.ops.convolution import in_weight_layout
from imperative.ops.sampling import random_state
from imperative.serialization import checkpoints, files, programs
from imperative.serialization.files import PathLike
from imperative.static.executor import CompiledProgram, Executor
from imperative.static.passes import pruned


def _program(program: Program | CompiledProgram | None) -> Program:
    program = program._program if isinstance(program, CompiledProgram) else program
    if not isinstance(program, Program | None):
        raise TypeError(f"expected a Program, got {type(program).__name__}")
    return program or default_main_program()


def _on(executor: Executor | None) -> Any:
    return devices.on(place.resolve(executor.place if executor else None))


def state_of(program: Program) -> dict[str, Tensor]:
    return {value.name: x for value, x in program._state.items() if x is not random_state()}


def save(program: Program, model_path: PathLike, protocol: int = 4) -> None:
    """Write the parameters to PATH.pdparams, and the optimizer's and other state to PATH.pdopt."""
    state = state_of(_program(program))
    parameters = {name: x for name, x in state.items() if isinstance(x, Parameter)}
    others = {name: x for name, x in state.items() if name not in parameters}
    paths = [files.as_path(model_path, suffix) for suffix in (".pdparams", ".pdopt")]
    checkpoints.save_together(dict(zip(paths, (parameters, others), strict=True)))


def _set_state(state: Mapping[str, Tensor], saved: Mapping[str, Any], source: PathLike) -> None:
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
            global_scope()._resolve(x).set_value(saved[name])


def load(
    program: Program,
    model_path: PathLike,
    executor: Executor | None = None,
    var_list: Sequence[Tensor] | None = None,
) -> None:
    """Set the program's state, or that in `var_list`, by name. If any is missing, none is set."""
    state = state_of(_program(program)) if var_list is None else {x.name: x for x in var_list}
    prefix = str(files.as_path(model_path)).removesuffix(".pdparams")
    with _on(executor), building(None):
        parameters, others = checkpoints.read_pair(prefix)
        _set_state(state, {**(others or {}), **parameters}, prefix)


def save_inference_model(
    path_prefix: PathLike,
    feed_vars: Named | Sequence[Named],
    fetch_vars: Named | Sequence[Named],
    executor: Executor | None = None,
    *,
    program: Program | None = None,
) -> None:
    """Write the ops from some inputs to some results, as in `clone(for_test=True)`, and their
    state.

    The files are those of `jit.save`.
    """
    builders = [x._builder for x in leaves(fetch_vars) if hasattr(x, "_builder")]
    source = builders[0].program if program is None and builders else _program(program)
    forward = source.clone(for_test=True)
    feeds = [find(forward, item, "feed") for item in leaves(feed_vars)]
    fetches = [forward._latest(find(forward, item, "fetch")) for item in leaves(fetch_vars)]
    forward._updates = {}
    needed = forward._ancestry(fetches)[1]
    lacking = [value.name for value in forward._inputs if value in needed and value not in feeds]
    if lacking or not set(feeds) <= set(forward._inputs):
        raise ValueError(
            f"feed_vars must be inputs from data(), and all that the results need; got "
            f"{[value.name for value in feeds]}, which lacks {lacking}"
        )
    known = needed | set(feeds)
    forward._inputs = feeds
    forward._guards = [g for g in forward._guards if known >= {*forward._sizers((g.left, g.right))}]
    graph = programs.Graph(pruned(forward, fetches), fetches[0] if len(fetches) == 1 else fetches)
    with building(None):
        programs.write(programs.SavedModel({"eval": graph}, state_of(graph.program)), path_prefix)


def _as_parameter(tensor: Tensor, trainable: bool) -> Tensor:
    parameter: Parameter = blank_tensor(tensor.name, Parameter)
    take_over(parameter, tensor)
    parameter._set_up(trainable)
    return parameter


def read_model(prefix: PathLike) -> programs.SavedModel:
    model = programs.read(prefix, _as_parameter)
    program = model.graphs["eval"].program
    for value in {op.inputs[1] for op in program.ops if op.type.startswith("conv2d")}:
        if value in program._state:
            take_over(program._state[value], in_weight_layout(program._state[value].detach()))
    return model


def load_inference_model(path_prefix: PathLike, executor: Executor | None = None) -> list[Any]:
    """`[program, feed names, fetch targets]`, from `save_inference_model` or `jit.save`."""
    with _on(executor), building(None):
        program, outputs = read_model(path_prefix).graphs["eval"]
    targets = [StaticBuilder(program).variable(x) for x in leaves(outputs) if isinstance(x, Value)]
    return [program, [value.name for value in program._inputs], targets]
