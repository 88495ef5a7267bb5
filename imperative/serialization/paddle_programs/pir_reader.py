"""The programs of Paddle 3: its intermediate representation, PIR, as JSON with very short keys.

#   an op's type, or the kind of a type or attribute    %   a value's number, or 0 for none
I   inputs       O   outputs      TT  a value's type    D   the content of a type or attribute
A   attributes   OA  optional attributes, such as stop_gradient, each with N and AT
"""

from typing import Any

from imperative.core import dtypes
from imperative.serialization.files import FormatError
from imperative.serialization.paddle_programs.description import (
    PIR,
    Block,
    Declaration,
    Description,
    Node,
)

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "pd_dist"}
_DTYPES = {"bool": "bool", "bf16": "bfloat16", "ui8": "uint8", "index": "int64"}
_DTYPES |= {f"f{bits}": f"float{bits}" for bits in (16, 32, 64)}
_DTYPES |= {f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
_DTYPES |= {f"c{bits}": f"complex{bits}" for bits in (64, 128)}


def _value(attribute: dict[str, Any]) -> Any:
    if "VD" in attribute:  # what JSON has no number for
        return float(attribute["VD"])
    content: Any = attribute.get("D")
    match attribute["#"].partition(".a_")[2], content:
        case "array", items:
            return [_value(item) for item in items]
        case "dtype", name:
            return dtypes.named(name) if name in _DTYPES.values() else None
        case ("scalar", [_, real, imag]) | ("c64" | "c128", [real, imag]):
            return complex(real, imag)
        case "scalar", [_, number]:
            return number
    return content


def _attributes(listed: list[dict[str, Any]]) -> dict[str, Any]:
    return {each["N"]: _value(each["AT"]) for each in listed}


class _Reader:
    def __init__(self) -> None:
        self.variables: dict[str, Declaration] = {}
        self.feeds: list[str] = []
        self.fetches: list[tuple[int, str, str]] = []
        self._names: dict[int, str] = {}

    def _declare(self, value: dict[str, Any], name: str = "", *storage: Any) -> str:
        number = value["%"] if "%" in value else value["#"]
        name = self._names[number] = name or f"%{number}"
        if value["TT"]["#"].endswith("t_dtensor"):
            element, shape, *_ = value["TT"]["D"]
            dtype = dtypes.named(_DTYPES[element["#"].partition(".t_")[2]])
            self.variables[name] = Declaration(tuple(shape), dtype, *storage)
        return name

    def _parameter(self, op: dict[str, Any]) -> None:
        _, is_parameter, _, name = op["A"]
        is_stored, is_stopped, is_trainable = map(bool, op.get("OA", (True, False, True)))
        role = is_trainable and not is_stopped if is_parameter else None
        self._declare(op["O"], name, is_stored, role)

    def _node(self, op: dict[str, Any]) -> Node | None:
        dialect, _, name = op["#"].partition(".")
        kind, attributes = f"{_DIALECTS.get(dialect, dialect)}.{name}", _attributes(op["A"])
        inputs = {i: [self._names[x["%"]]] for i, x in enumerate(op["I"]) if x["%"]}
        if kind in (f"{PIR}data", f"{PIR}feed"):
            is_stored = any(_attributes(op.get("OA", [])).get("persistable", ()))
            name = self._declare(op["O"][0], attributes["name"], is_stored)
            self.feeds += [] if is_stored else [name]
            return None
        if kind == f"{PIR}fetch":
            self.fetches.append((attributes["col"], attributes["name"], inputs[0][0]))
            return None
        blocks = tuple(self.block(region) for region in op.get("regions", ()))
        outputs = {i: [self._declare(value)] for i, value in enumerate(op["O"])}
        return Node(kind, inputs, outputs, attributes, blocks)

    def block(self, region: dict[str, Any]) -> Block:
        nodes, arguments = [], list[str]()
        for block in region["blocks"]:  # one, or none in a branch that is left out
            arguments += map(self._declare, block["args"])
            for op in block["ops"]:
                if op["#"] == "p":
                    self._parameter(op)
                elif node := self._node(op):
                    nodes.append(node)
        return Block(nodes, tuple(arguments))


def read(content: dict[str, Any]) -> Description:
    if content["base_code"]["magic"] != "pir":
        raise FormatError("is not one of Paddle's programs")
    reader = _Reader()
    block = reader.block(content["program"]["regions"][0])
    fetches = [(name, variable) for _, name, variable in sorted(reader.fetches)]
    return Description(block, reader.variables, reader.feeds, fetches)
