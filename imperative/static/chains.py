"""The pass that makes each chain of elementwise ops on large tensors one generated kernel."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

from imperative.core.dtypes import computed_in, is_floating
from imperative.core.symbolic_sizes import hints
from imperative.ir.program import BACKWARD, Operation, Program, Value
from imperative.ops.formula_plans import fits_formula
from imperative.ops.formulas import Fused
from kernels_cpu.formula import REDUCTIONS, SMALL, Formula, Step

# Compiling takes time for each op and input. While a chain waits for other ops, its inputs stay in
# memory, as all the terms of a shared weight's gradient would.
_MOST_OPS, _MOST_INPUTS, _MOST_WAITING = 48, 12, 2
_FEWEST = 16  # elements, which leaves out arithmetic on shapes


@dataclasses.dataclass(eq=False)
class _Chain:
    kind: tuple[Any, ...]
    positions: list[int]  # of its ops, in order
    inputs: set[Value]  # the large ones
    is_growing: bool = True


def formula_of(operation: Operation) -> Formula:
    if operation.op is Fused:
        return operation.attributes["formula"]  # type: ignore[no-any-return]
    count, op = len(operation.inputs), operation.op
    step = Step(op.name, op.kernel, tuple(range(count)), tuple(operation.attributes.items()))
    return Formula(op.name, count, (step,), (count,))


def is_expression(operation: Operation) -> bool:
    """Sums are left out, since in another kernel they would be added up in another order."""
    op, specs = operation.op, [value.spec for value in operation.reads()]
    if op is Fused:
        return not any(step.kernel in REDUCTIONS for step in formula_of(operation).steps)
    is_plain = op.shares is None and operation.buffer is None and len(operation.outputs) == 1
    is_plain = is_plain and op.kernel not in (*REDUCTIONS, "copy")
    return is_plain and fits_formula(op, specs, operation.outputs[0].spec, operation.attributes)


def _kind(operation: Operation, least: int) -> tuple[Any, ...] | None:
    """What the ops of one chain have in common, or None for an op that can be in none."""
    if not operation.outputs or not is_expression(operation):
        return None
    # Open sizes go by their hints. If they broadcast after all, the formula still holds.
    shape, values = hints(operation.outputs[0].spec.shape), [*operation.reads(), *operation.outputs]
    is_whole, count = [hints(value.spec.shape) == shape for value in values], len(operation.inputs)
    if math.prod(shape) < least or not any(is_whole[:count]):
        return None
    floats = {computed_in(x.spec.dtype) for x in values if is_floating(x.spec.dtype)}
    needs_grad = any(value.needs_grad for value in values)
    setting = operation.role, operation.is_differentiable, operation.device
    return (shape, floats, needs_grad, setting) if all(is_whole[count:]) else None


def is_large(value: Value) -> bool:
    return math.prod(hints(value.spec.shape)) >= SMALL


def _chains(program: Program, ends: Collection[Value], least: int) -> list[list[int]]:
    """A chain grows until an op outside it reads one of its values, and runs where it ends."""
    maker: dict[Value, _Chain] = {}
    last_write = last_result = -1  # of the ops that are in no chain
    for i, operation in enumerate(program.ops):
        if operation.buffer is not None or operation.op.is_opaque:  # it may overwrite an input
            last_write = i
        read = dict.fromkeys(maker[value] for value in operation.reads() if value in maker)
        growing = [other for other in read if other.is_growing and other.positions[-1] > last_write]
        for other in read:
            other.is_growing = False
        if (kind := _kind(operation, least)) is None:
            if operation.op.shares is None and any(map(is_large, operation.outputs)):
                last_result = i
            continue
        chain = _Chain(kind, [i], set(filter(is_large, operation.reads())))
        chain.is_growing = not any(value in ends or value.hooks for value in operation.outputs)
        for other in growing:
            positions = sorted(other.positions + chain.positions)
            inputs = other.inputs | {x for x in chain.inputs if maker.get(x) is not other}
            may_wait = other.positions[-1] > last_result or len(other.inputs) <= _MOST_WAITING
            fits = len(positions) <= _MOST_OPS and len(inputs) <= _MOST_INPUTS
            if other.kind == kind and may_wait and fits:
                chain.positions, chain.inputs = positions, inputs
        maker |= {value: chain for n in chain.positions for value in program.ops[n].outputs}
    return [chain.positions for chain in dict.fromkeys(maker.values()) if len(chain.positions) > 1]


def _fused(
    ops: list[Operation], outputs: list[Value], numbers: dict[Any, Operation], compiles_small: bool
) -> Operation:
    made = {value for operation in ops for value in operation.outputs}
    read = dict.fromkeys(value for operation in ops for value in operation.reads())
    inputs = [value for value in read if value not in made and value not in numbers]
    places: dict[Any, int] = {value: i for i, value in enumerate(inputs)}
    steps: list[Step] = []
    for operation in [numbers[value] for value in read if value in numbers] + ops:
        formula, own = formula_of(operation), [places[value] for value in operation.inputs]
        for step in formula.steps:
            operands, location = tuple(own[n] for n in step.operands), step.location
            steps.append(step._replace(operands=operands, location=location or operation.location))
            own.append(len(inputs) + len(steps) - 1)
        places |= zip(operation.outputs, [own[n] for n in formula.outputs], strict=True)
    results = tuple(places[x] for x in outputs)
    formula = Formula("chain", len(inputs), tuple(steps), results, compiles_small)
    fields: Any = {"inputs": tuple(inputs), "outputs": tuple(outputs), "consumers": 0}
    fused = dataclasses.replace(ops[-1], op=Fused, attributes={"formula": formula}, **fields)
    fused.built_as = fused.settings()
    return fused


def _would_save_more(ops: list[Operation]) -> bool:
    """A fused op keeps its inputs for the gradient, which sums and scalings do not need."""
    calls = [(op.call(), tuple(value.needs_grad for value in op.reads())) for op in ops]
    is_tracked = ops[0].is_differentiable and any(any(wanted) for _, wanted in calls)
    return is_tracked and all(
        call.recipe(wanted).holds_only_constants
        for call, wanted in calls
        if all(call.differentiable)
    )


def fuse_elementwise(
    program: Program, keep: Collection[Value], compiles_small: bool = False
) -> None:
    """With `compiles_small`, small tensors get kernels too, which changes their last bits."""
    if any(operation.frees for operation in program.ops):
        return  # its memory is planned already, for the ops that it has
    pinned = {*keep, *program.definers.values(), *program.spared}
    has_backward = any(operation.role == BACKWARD for operation in program.ops)
    readers: dict[Value, set[int]] = {}
    for i, operation in enumerate(program.ops):
        for value in operation.reads():
            readers.setdefault(value, set()).add(i)
    numbers = {
        operation.outputs[0]: operation
        for operation in program.ops
        if operation.type == "full" and not operation.outputs[0].spec.ndim
        if is_expression(operation) and operation.outputs[0] not in pinned
    }
    ops = dict(enumerate(program.ops))
    for chain in _chains(program, pinned, _FEWEST if compiles_small else SMALL):
        members, own = [program.ops[i] for i in chain], set(chain)
        made = [value for member in members for value in member.outputs]
        outputs = [x for x in made if x in pinned or x.hooks or not readers.get(x, own) <= own]
        if outputs and (has_backward or not _would_save_more(members)):
            ops[chain[-1]] = _fused(members, outputs, numbers, compiles_small)
            for i in chain[:-1]:
                del ops[i]
    read = {value for operation in ops.values() for value in operation.reads()}
    inlined = {numbers[value] for value in numbers if value in readers and value not in read}
    program.ops = [operation for operation in ops.values() if operation not in inlined]
