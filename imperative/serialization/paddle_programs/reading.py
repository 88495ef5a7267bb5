"""A program and its weights, from the files of `save_inference_model` or `jit.save` in Paddle."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from imperative.core.tensor import Tensor, dtype_of, shape_of, spec_of
from imperative.serialization import checkpoints, files, pickles, variables
from imperative.serialization.paddle_programs import legacy_reader, pir_reader
from imperative.serialization.paddle_programs.description import Declaration, Description


class Stored(NamedTuple):
    tensor: Tensor  # with Paddle's name
    is_trainable: bool | None  # None unless it is a parameter


def _expect_names(description: Description) -> None:
    """Protobuf gives bytes for text that is damaged, and JSON can give anything."""
    names = [*description.variables, *description.feeds, *(name for name, _ in description.fetches)]
    for name in names + [node.type for node in description.block.all_nodes()]:
        if not (isinstance(name, str) and name.isprintable() and name):
            raise ValueError(f"{name!r} is no name")


def describe(program: Path) -> Description:
    content = program.read_bytes()
    with files.blaming(program):
        if content.startswith(b'{"') or program.suffix == ".json":
            description = pir_reader.read(json.loads(content))
        elif content[:1] in (b"\n", b""):  # the tag of its first block
            description = legacy_reader.read(content)
        else:
            raise files.FormatError(f"{checkpoints.guess_at(content)}. A program is wanted here.")
        _expect_names(description)
        if not description.fetches:
            raise files.FormatError(
                "fetches nothing, so it is truncated, or is not an inference model. For a training "
                "program, build it from its source and use static.load."
            )
    return description


def _notes(weights: Path) -> dict[str, dict[str, Any]]:
    """What `jit.save` adds about each variable: its key in the layer, and whether it trains."""
    if not (path := Path(f"{weights}.info")).is_file():
        return {}
    with path.open("rb") as file, files.blaming(path):
        return {name: dict(note) for name, note in pickles.load_plain(file).items()}


def _used(description: Description) -> set[str]:
    """Fluid also saved what only training had used."""
    slots = (slot for node in description.block.all_nodes() for slot in node.inputs.values())
    return {name for slot in slots for name in slot} | {name for _, name in description.fetches}


def _fits(declared: Declaration, x: Tensor) -> bool:
    """A single number has been declared with and without an axis."""
    want, got = declared.shape or (1,), shape_of(x) or (1,)
    has_rank = len(want) == len(got) and declared.dtype == dtype_of(x)
    return has_rank and all(n in (-1, m) for n, m in zip(want, got, strict=True))


def _statistics(description: Description) -> set[str]:
    norms = (node for node in description.block.all_nodes() if "batch_norm" in node.type)
    return {x for node in norms for slot in ("Mean", "Variance") for x in node.inputs.get(slot, ())}


def read_state(description: Description, program: Path, weights: Path) -> dict[str, Stored]:
    """By their keys in the layer that was saved, or else by their names."""
    notes, frozen, state = _notes(weights), _statistics(description), {}
    wanted = _used(description) | notes.keys()
    names = sorted(name for name in description.stored() if name in wanted or not weights.is_dir())
    for name, tensor in variables.read_all(weights, names, program).items():
        if name not in wanted:
            continue
        declared, note = description.variables[name], notes.get(name, {})
        if not _fits(declared, tensor):
            raise ValueError(
                f"{weights / name if weights.is_dir() else weights} has {name} as "
                f"{spec_of(tensor)}, and {program} has {declared.dtype}{list(declared.shape)}. "
                "One is damaged, or they are of different models."
            )
        is_trainable = note.get("trainable") if note else declared.is_trainable
        if is_trainable is not None:
            is_trainable = bool(is_trainable) and not (name in frozen or note.get("stop_gradient"))
        key = str(note.get("structured_name", name))
        state[name if key in state else key] = Stored(tensor, is_trainable)
    return state
