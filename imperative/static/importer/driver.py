"""Building an ordinary program from a description, by calling the rule for each op."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from imperative.core.modes import building, changed, modes
from imperative.core.tensor import Tensor, shape_of
from imperative.ir.program import Program, Value
from imperative.ir.static_builder import StaticBuilder, Variable
from imperative.serialization.files import FormatError
from imperative.serialization.paddle_programs.description import Block, Description, Node
from imperative.serialization.programs import Graph
from imperative.static.importer.rules import rule_for
from imperative.static.inputs import data
from imperative.static.passes import pruned

# A file means the same whatever the caller's modes are.
_MODES = {
    "grad": True,
    "dialect": None,
    "autocast": None,
    "follows_paddle": True,
    "shows_symbols": True,
}


class _Frame:
    """The value of each variable at this point of a block. It is the rules' `Frame`."""

    def __init__(self, description: Description, values: dict[str, Any], training: bool) -> None:
        self._description, self._training = description, training
        self.values, self.variables = values, description.variables

    def __getitem__(self, name: str) -> Any:
        if name not in self.values:
            raise ValueError(f"nothing computes {name}")
        return self.values[name]

    def run(self, block: Block, given: Mapping[str, Any]) -> "_Frame":
        inner = _Frame(self._description, {**self.values, **given}, self._training)
        for node in block.nodes:
            try:
                inner.call(node)
            except (FormatError, MemoryError):
                raise
            except Exception as error:
                made = next((names[0] for names in node.outputs.values()), "nothing")
                raise FormatError(
                    f"cannot be imported at its op {node.type}, which makes {made}: {error!s:.500}"
                ) from error
        return inner

    def call(self, node: Node) -> None:
        if node.has_modes:
            node = node._replace(attributes=node.attributes | {"is_test": not self._training})
        for name, value in rule_for(node).call(node, self):
            # Before Paddle 2.5, a single number had the shape [1].
            is_number = isinstance(value, Tensor) and not shape_of(value)
            if is_number and name in self.variables and self.variables[name].shape == (1,):
                value = value.reshape([1])
            self.values[name] = value


def expect_known_ops(description: Description) -> None:
    unknown = set()
    for node in description.block.all_nodes():
        try:
            rule_for(node)
        except KeyError:
            unknown.add(node.type)
    if unknown:
        raise FormatError(
            f"has ops that cannot be imported: {', '.join(sorted(unknown))}. Build the model from "
            "its source, and load its weights."
        )


@contextlib.contextmanager
def _building(program: Program) -> Iterator[StaticBuilder]:
    with contextlib.ExitStack() as stack:
        for name, value in _MODES.items():
            stack.enter_context(changed(modes, name, value))
        stack.enter_context(building(builder := StaticBuilder(program)))
        yield builder


def _take_names(builder: StaticBuilder, values: Mapping[str, Any]) -> None:
    """Scripts fetch variables, and build on them, by Paddle's names."""
    program = builder.program
    named = set(program.sources())
    for name, x in values.items():
        if isinstance(x, Variable) and name[0] != "%" and name not in program.values:
            value = program.values[name] = builder.value_of(x)
            value.name = value.name if value in named else name
            named.add(value)


def _only_for(outputs: list[Value], whole: Program) -> Program:
    """Without the ops that these do not need, or the names of what those made."""
    program = pruned(whole, outputs)
    known = {*program.sources(), *(value for step in program.ops for value in step.makes())}
    program.values = {name: x for name, x in program.values.items() if x in known}
    return program


def build(description: Description, state: Mapping[str, Tensor], training: bool) -> Graph:
    """`state` has the stored variables, by name."""
    with _building(program := Program()) as builder:
        feeds = {name: data(name, *description.variables[name][:2]) for name in description.feeds}
        frame = _Frame(description, {**state, **feeds}, training).run(description.block, {})
        results: dict[str, Tensor] = {}
        for name, variable in description.fetches:
            taken = {*program.sources(), *map(builder.value_of, results.values())}
            x = frame[variable]
            results[name] = x.clone() if builder.value_of(x) in taken else x
        _take_names(
            builder, {**results, **{k: x for k, x in frame.values.items() if k not in results}}
        )
        outputs = [builder.value_of(results[name]) for name, _ in description.fetches]
    return Graph(_only_for(outputs, program), outputs[0] if len(outputs) == 1 else outputs)
