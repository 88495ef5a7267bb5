"""Models without their source: programs in PATH.json, and state in PATH.pdiparams.

Under fluid's names, a program stands apart from its variables, and refers to them by name.

Saved programs must open in every later version, so no op's `saved_as`, attribute or default may
change its meaning.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imperative.core import dtypes, symbolic_sizes
from imperative.core.errors import Location
from imperative.core.op import SAVED_OPS, Spec
from imperative.core.schema import Shape, check_schema
from imperative.core.symbolic_sizes import Dim, Guard
from imperative.core.tensor import Tensor, spec_of
from imperative.ir.decomposition import decompose
from imperative.ir.program import FORWARD, Block, Operation, Program, Value
from imperative.ops.creation import Literal
from imperative.ops.random import random_state
from imperative.serialization import checkpoints, files, variables
from imperative.serialization.archive import check_version
from imperative.serialization.files import FormatError, PathLike
from imperative.serialization.values import Decoder, Encoder

VERSION = 1

PAIR, APART = "imperative program", "imperative fluid program"  # the kinds

AsParameter = Callable[[Tensor, bool], Tensor]  # from a tensor, and whether it is trainable


class Graph(NamedTuple):
    program: Program
    outputs: Any  # its values, sizes and plain values, within lists, tuples and dicts
    arguments: Any = None  # of a trace: those by position and by keyword, with its inputs in them


class SavedModel(NamedTuple):
    graphs: dict[str, Graph]  # for "eval", and for "train" if there is one
    state: dict[str, Tensor]  # as from a layer's `state_dict`
    # Paddle does not hold inputs to their declared sizes. So for one of its models, this gives
    # graphs on the same state that also take inputs of some other shapes.
    opened_for: Callable[[list[Shape]], dict[str, Graph]] | None = None


def _checksum(content: Any) -> str:
    return f"{zlib.crc32(json.dumps(content, sort_keys=True).encode()):08x}"


def _place(location: Location | None) -> Any:
    return location and [Path(location.file).name, location.line, location.function]


def _for_file(program: Program) -> Program:
    return decompose(program, lambda op: op.saved_as)


def unsavable(program: Program) -> str | None:
    """The first thing in a program that a file cannot hold."""
    for operation in _for_file(program).all_ops():
        if operation.op.saved_as is None:
            kind = ", a CustomOp with no decompose" * hasattr(operation.op, "cpu_kernel")
            return f"{operation.call_text()!s:.200}, from {operation.location}{kind}"
        if any(value.hooks for value in operation.outputs):
            return f"the gradient hook on {operation.type}, from {operation.location}"
    return None


class _GraphWriter(Encoder):
    def __init__(self, hold: Callable[[Any], int]) -> None:
        super().__init__()
        self._hold = hold  # puts a tensor or array in the other file, and gives its number
        self._sizes: list[Any] = []  # a table, since an expression may use a part many times
        self._numbers: dict[int, int] = {}

    def encode(self, value: Any, path: tuple[Any, ...] = ()) -> Any:
        if type(value) is Dim:
            if id(value) not in self._numbers:
                self._sizes.append([value.function, *self.encode(list(value.operands))])
                self._numbers[id(value)] = len(self._sizes) - 1
            return {"size": self._numbers[id(value)]}
        match value:
            case Value():
                return {"value": value.name}
            case np.dtype():
                return {"dtype": value.name}
            case np.generic():
                return self.encode(value.item())
            case Literal():
                return {"literal": self._hold(value.array)}
            case Block():
                graph = Graph(value.program, list(value.outputs))
                return {"block": _GraphWriter(self._hold).write(graph)}
        return super().encode(value, path)

    def _declared(self, value: Value) -> list[Any]:
        return [value.name, value.spec.dtype.name, self.encode(list(value.spec.shape))]

    def _operation(self, operation: Operation) -> dict[str, Any]:
        return {
            "op": operation.op.saved_as,
            "inputs": [value and value.name for value in operation.inputs],
            "attributes": {
                name: self.encode(value) for name, value in operation.attributes.items()
            },
            "outputs": [self._declared(value) for value in operation.outputs],
            "written": [value.name for value in operation.updated.values()],
            "differentiable": operation.is_differentiable,
            "from": _place(operation.location),
            "layer": operation.layer,
            "function": operation.function,
        }

    def write(self, graph: Graph) -> dict[str, Any]:
        program = _for_file(graph.program)
        return {
            "inputs": [self._declared(value) for value in program.inputs],
            "state": [
                [*self._declared(value), None if x is random_state() else self._hold(x)]
                for value, x in program.state.items()
            ],
            "ops": [self._operation(operation) for operation in program.ops],
            "arguments": self.encode(graph.arguments),
            "outputs": self.encode(graph.outputs),
            "stores": [[source.name, end.name] for source, end in program.updates.items()],
            "guards": [[*self.encode(list(g[:4])), _place(g.location)] for g in program.guards],
            "sizes": self._sizes,
        }


class _GraphReader(Decoder):
    def __init__(self, held: list[Any]) -> None:
        super().__init__({})
        self._held, self._program, self._sizes = held, Program(), list[Dim]()
        self.kinds |= {
            "size": self._sizes.__getitem__,
            "value": self._program.values.__getitem__,
            "dtype": lambda name: dtypes.named(str(name)),
            "literal": lambda number: Literal(held[number]),
            "block": self._block,
        }

    def _block(self, data: dict[str, Any]) -> Block:
        """It is a graph like any other, and sees no name or size of the one around it."""
        program, outputs, _ = _GraphReader(self._held).read(data)
        if program.state or program.updates:
            raise ValueError("a block cannot have state")
        if type(outputs) is not list or not all(type(x) is Value for x in outputs):
            raise ValueError(f"a block must give a list of values, got {outputs!r:.80}")
        program.prefix = "block/"
        return Block(program, tuple(outputs))

    def _new(self, name: str, spec: Spec) -> Value:
        if not isinstance(name, str) or name in self._program.values:
            raise ValueError(f"{name!r} is made twice")
        return self._program.add_value(name, spec)

    def _declare(self, name: str, dtype: str, shape: list[Any]) -> Value:
        value = self._new(name, Spec(tuple(self.decode(shape)), dtypes.named(str(dtype))))
        for size in value.spec.shape:
            if symbolic_sizes.is_symbolic(size) and size.function is None:
                self._program.definers.setdefault(size.operands[0], value)
            elif type(size) not in (int, Dim):
                raise ValueError(f"{name} cannot have the size {size!r}")
        return value

    def _operation(self, data: dict[str, Any]) -> Operation:
        if data["op"] not in SAVED_OPS:
            raise FormatError(f"has the op {data['op']!r}, so it needs a newer imperative")
        op = SAVED_OPS[data["op"]]
        inputs = tuple(None if x is None else self._program.values[x] for x in data["inputs"])
        attributes = {name: self.decode(value) for name, value in data["attributes"].items()}
        attributes = op.defaults | attributes  # for those that the op has gained since
        check_schema(op, [value.spec if value else None for value in inputs], attributes)
        outputs = tuple(self._declare(*declared) for declared in data["outputs"])
        updated = {}
        for position, name in zip(map(op.inputs.index, op.writes), data["written"], strict=True):
            old: Any = inputs[position]
            updated[position] = outputs[0] if name == outputs[0].name else self._new(name, old.spec)
        where = data["from"] and Location(*data["from"]), str(data["layer"])
        is_differentiable = bool(data["differentiable"])
        operation = Operation(
            op, inputs, attributes, outputs, updated, FORWARD, is_differentiable, *where
        )
        operation.function = str(data.get("function", ""))
        return operation

    def read(self, data: dict[str, Any]) -> Graph:
        program = self._program
        for function, *operands in data["sizes"]:
            self._sizes.append(symbolic_sizes.rebuilt(function, self.decode(operands)))
        program.inputs = [self._declare(*declared) for declared in data["inputs"]]
        for *declared, number in data["state"]:
            value = self._declare(*declared)
            tensor = random_state() if number is None else self._held[number]
            if spec_of(tensor) != value.spec:
                raise FormatError(
                    f"has {value}, and its weights have {spec_of(tensor)}. One is damaged, or they "
                    "are of different models."
                )
            program.state[value] = tensor
        program.ops = [self._operation(operation) for operation in data["ops"]]
        program.updates = {program.values[a]: program.values[b] for a, b in data["stores"]}
        for left, relation, right, answer, place in self.decode(data["guards"]):
            program.guards.append(Guard(left, relation, right, answer, place and Location(*place)))
        outputs = self.decode(data["outputs"])
        if unknown := {name for size in self._sizes for name in size.symbols} - {*program.definers}:
            raise ValueError(f"nothing gives the sizes {unknown}")
        return Graph(program, outputs, self.decode(data["arguments"]))


def encoded(graphs: dict[str, Graph]) -> tuple[Any, list[Any]]:
    """JSON, and the tensors and arrays that it refers to by number."""
    held: dict[int, tuple[int, Any]] = {}

    def hold(value: Any) -> int:
        return held.setdefault(id(value), (len(held), value))[0]

    data = {mode: _GraphWriter(hold).write(graph) for mode, graph in graphs.items()}
    return data, [value for _, value in held.values()]


def decoded(data: Any, held: list[Any]) -> dict[str, Graph]:
    return {mode: _GraphReader(held).read(graph) for mode, graph in data.items()}


def _expect_no_other_json(path: Path) -> None:
    """A model's settings are often kept under its name."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return
    if not (isinstance(content, dict) and content.keys() & {"graphs", "base_code"}):
        raise FileExistsError(f"{path} is not a program, and would be lost; choose another path")


def _text(model: SavedModel, kind: str, more: Callable[[list[Any]], Any]) -> tuple[str, list[Any]]:
    """The JSON, with what `more` says of the held values, and those."""
    if problem := unsavable(model.graphs["eval"].program):
        raise ValueError(
            f"cannot save {problem}. A file holds no Python and no gradient ops, so write that "
            "part with the framework's own functions, or save the state_dict()."
        )
    graphs, held = encoded(model.graphs)
    content = {**more(held), "graphs": graphs}
    text = json.dumps({"kind": kind, "version": VERSION, "crc32": _checksum(content), **content})
    decoded(json.loads(text)["graphs"], held)  # so that no file is written that cannot be read
    return text, held


def _roles(model: SavedModel) -> dict[str, bool | None]:
    return {key: getattr(x, "trainable", None) for key, x in model.state.items()}


def write(model: SavedModel, prefix: PathLike) -> None:
    paths = files.as_path(prefix, ".pdiparams"), files.as_path(prefix, ".json")
    _expect_no_other_json(paths[1])
    stamp = files.new_stamp()
    text, held = _text(model, PAIR, lambda _: {"stamp": stamp})
    weights = checkpoints.writer(model.state, stamp=stamp, held=held, trainable=_roles(model))
    files.replace({paths[0]: weights, paths[1]: lambda path: path.write_text(text)}, stamp)


def writer_apart(model: SavedModel, weights: str | None) -> files.Writer:
    """For the program alone. It holds its arrays itself, and names the one file of its weights."""
    names = {id(x): name for name, x in model.state.items()}

    def described(x: Any) -> Any:
        return names.get(id(x)) or [x.dtype.name, x.shape, base64.b64encode(x.tobytes()).decode()]

    notes = {"trainable": _roles(model), "weights": weights}
    text, _ = _text(model, APART, lambda held: {"held": [*map(described, held)], **notes})
    return lambda path: path.write_text(text)


def _content(path: Path, kind: str) -> Any:
    content = json.loads(path.read_bytes())
    if content.pop("kind", None) != kind:
        raise FormatError("is not the program of these weights; copy the two as a pair")
    check_version(content.pop("version"), VERSION)
    if content.pop("crc32") != _checksum(content):
        raise FormatError("is damaged: its content does not match its checksum. Use another copy.")
    return content


def _model(
    graphs: Any, state: dict[str, Tensor], held: list[Any], roles: Any, as_parameter: AsParameter
) -> SavedModel:
    parameters = {
        id(state[key]): as_parameter(state[key], trainable)
        for key, trainable in roles.items()
        if trainable is not None
    }
    graphs = decoded(graphs, [parameters.get(id(x), x) for x in held])
    state = {key: parameters.get(id(x), x) for key, x in state.items()}
    return SavedModel({"eval": graphs["eval"]} | graphs, state)


def read(text: Path, weights: Path, as_parameter: AsParameter) -> SavedModel:
    if not weights.exists():
        raise FileNotFoundError(f"there is no {weights}; give the path as it was given for saving")
    state, notes = checkpoints.read(weights)
    text = files.companion(text, notes.get("stamp"))
    with files.blaming(text):
        content = _content(text, PAIR)
        if not files.is_one_save(content["stamp"], notes.get("stamp")):
            raise FormatError(f"was not saved together with {weights}; copy the two as a pair")
        return _model(content["graphs"], state, notes["held"], notes["trainable"], as_parameter)


def _apart(program: Path, weights: Path) -> tuple[Any, dict[str, Tensor]]:
    with files.blaming(program):
        content = _content(files.latest(program), APART)
        names, own = list(content["trainable"]), content["weights"]
        if not files.latest(weights).is_file():  # so `params_filename` need not be given again
            weights = program.parent if own is None else files.within(program.parent, own)
    return content, variables.read_all(files.latest(weights), names, program)


def state_apart(program: Path, weights: Path) -> dict[str, Tensor]:
    return _apart(program, weights)[1]


def _array(dtype: str, shape: list[int], data: str) -> Any:
    kind = dtypes.bfloat16.dtype if dtype == "bfloat16" else np.dtype(str(dtype))
    return np.frombuffer(base64.b64decode(data), kind).reshape(shape).copy()


def read_apart(program: Path, weights: Path, as_parameter: AsParameter) -> SavedModel:
    content, state = _apart(program, weights)
    with files.blaming(program):
        held = [state[x] if isinstance(x, str) else _array(*x) for x in content["held"]]
        return _model(content["graphs"], state, held, content["trainable"], as_parameter)
