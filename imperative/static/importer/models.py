"""A program and its weights, from the files of `save_inference_model` or `jit.save` in Paddle."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from imperative.core.tensor import Tensor
from imperative.ops.creation import to_tensor
from imperative.serialization import files, pickles, tensor_streams
from imperative.serialization.programs import SavedModel
from imperative.static.importer import legacy_reader, pir_reader
from imperative.static.importer.description import Description
from imperative.static.importer.driver import build, expect_known_ops


def describe(program: Path) -> Description:
    content = program.read_bytes()
    with files.blaming(program):
        if content.lstrip(b" \t\r\n").startswith(b'{"') or program.suffix == ".json":
            return pir_reader.read(json.loads(content))
        return legacy_reader.read(content)


def _arrays(description: Description, weights: Path) -> dict[str, Any]:
    """A folder has a file for each variable, and may lack those that no op reads."""
    names = description.stored()
    if not weights.is_dir():
        return tensor_streams.read(weights, names) if names else {}
    slots = (slot for node in description.block.all_nodes() for slot in node.inputs.values())
    read = {name for slot in slots for name in slot} | {name for _, name in description.fetches}
    return {
        name: tensor_streams.read(files.within(weights, name), [name])[name]
        for name in names
        if name in read
    }


def _notes(weights: Path) -> dict[str, dict[str, Any]]:
    """What `jit.save` adds about each variable: its key in the layer, and whether it trains."""
    if not (path := Path(f"{weights}.info")).is_file():
        return {}
    with path.open("rb") as file, files.blaming(path):
        return {name: dict(note) for name, note in pickles.load_plain(file).items()}


def _statistics(description: Description) -> set[str]:
    norms = (node for node in description.block.all_nodes() if "batch_norm" in node.type)
    return {x for node in norms for slot in ("Mean", "Variance") for x in node.inputs.get(slot, ())}


def read_state(
    description: Description, weights: Path, as_parameter: Callable[[Tensor, bool], Tensor]
) -> dict[str, Tensor]:
    """By their keys in the layer, or else by their names."""
    arrays, notes, state = _arrays(description, weights), _notes(weights), {}
    statistics = _statistics(description)
    for name in sorted(arrays):
        array, declared, note = arrays.pop(name), description.variables[name], notes.get(name)
        if (array.shape, array.dtype) != declared[:2]:
            raise ValueError(
                f"{weights} has {name} as {array.dtype}{list(array.shape)}, and the program has "
                f"{declared.dtype}{list(declared.shape)}. One is damaged, or from another model."
            )
        tensor = to_tensor(array)
        tensor.name, tensor.persistable = name, True
        is_trainable = declared.is_trainable if note is None else note.get("trainable")
        if is_trainable is not None:
            is_frozen = name in statistics or (note or {}).get("stop_gradient")
            tensor = as_parameter(tensor, bool(is_trainable) and not is_frozen)
        key = str((note or {}).get("structured_name", name))
        state[name if key in state else key] = tensor
    return state


def read(
    program: Path,
    weights: Path,
    as_parameter: Callable[[Tensor, bool], Tensor],
    with_training: bool,
) -> SavedModel:
    """`weights` is one file, or a folder with a file for each variable."""
    description = describe(program)
    with files.blaming(program):
        expect_known_ops(description)
    state = read_state(description, weights, as_parameter)
    by_name = {x.name: x for x in state.values()}
    with files.blaming(program):
        graphs = {"eval": build(description, by_name, training=False)}
        if with_training:
            has_modes = any("is_test" in node.attributes for node in description.block.all_nodes())
            graphs["train"] = build(description, by_name, True) if has_modes else graphs["eval"]
    return SavedModel(graphs, state)
