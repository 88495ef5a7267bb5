"""Replacing ops by their decompositions, for a file format that lacks them."""

from collections.abc import Callable

from imperative.core.dispatch import decomposed
from imperative.core.modes import GradMode, building
from imperative.core.op import Op
from imperative.ir.program import Operation, Program
from imperative.ir.static_builder import StaticBuilder


def decompose(program: Program, is_offered: Callable[[type[Op]], object]) -> Program:
    """A copy in which each op is offered, or has no `decompose`. It has all the same values."""
    program = program.clone()
    todo, program.ops = program.ops[::-1], []
    while todo:
        operation = todo.pop()
        if operation.op.decompose and not is_offered(operation.op):
            todo += reversed(_parts(program, operation))
        else:
            operation.replace_blocks(lambda b: b.with_program(decompose(b.program, is_offered)))
            program.ops.append(operation)
    return program


def _parts(program: Program, operation: Operation) -> list[Operation]:
    builder, start = StaticBuilder(program), len(program.ops)
    builder.origin, builder.role = operation, operation.role
    ends, program.updates = program.updates, {}  # so that state is read as it is at this op
    inputs = tuple(None if value is None else builder.variable(value) for value in operation.inputs)
    with building(builder), GradMode(operation.is_differentiable):
        results = decomposed(operation.op, inputs, operation.attributes)
        # Later ops expect memory of its own, and a size may be named after the value that has it.
        names = {}
        for x, old in zip(results, operation.outputs, strict=True):
            value = builder.value_of(x)
            is_taken = builder.binding_of(x).view or value in program.sizers(value.spec.shape)
            names[builder.value_of(x.clone() if is_taken else x)] = old
    if program.updates or operation.updated:
        raise NotImplementedError(f"{operation.culprit()} changes state, so it has no parts")
    parts, program.updates = program.ops[start:], ends
    del program.ops[start:]
    for part in parts:
        part.inputs = tuple(value and names.get(value, value) for value in part.inputs)
        part.outputs = tuple(names.get(value, value) for value in part.outputs)
        part.updated = {i: names.get(value, value) for i, value in part.updated.items()}
    return parts
