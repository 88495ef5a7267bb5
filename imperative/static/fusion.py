"""Passes that fuse an op into the one before, so that the value between them is never stored."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from imperative.core.dtypes import is_floating
from imperative.core.symbolic_sizes import hints, is_same
from imperative.ir.program import Operation, Program, Value
from imperative.ops.arithmetic import Add
from imperative.ops.batch_norm import BatchNorm
from imperative.ops.convolution import Conv2d, Conv2dInputGrad
from imperative.ops.fused import MERGES, AddRelu, FusedConv2d, MergedConv2d
from imperative.ops.unary import Relu, ReluGrad
from kernels_cpu.formula import SMALL

# Gets two ops, the second of which alone reads the first. Gives the fields in which the fused op
# differs from the first, or None.
Rule = Callable[[Operation, Operation], dict[str, Any] | None]


def setting_of(operation: Operation) -> tuple[Any, ...]:
    return operation.role, operation.is_differentiable, operation.device


def join(program: Program, keep: Collection[Value], rule: Rule) -> None:
    if any(operation.frees for operation in program.ops):
        return  # its memory is planned already, for the ops that it has
    pinned = [*keep, *program.definers.values(), *program.spared]
    readers = Counter([*pinned, *(value for op in program.ops for value in op.reads())])
    ops: list[Operation | None] = list(program.ops)
    made_at: dict[Value | None, int] = {}
    last_read: dict[Value, int] = {}
    last_write = -1
    for i, second in enumerate(program.ops):
        place = i
        for between in second.reads():
            if between not in made_at or readers[between] > 1 or between.hooks:
                continue
            start = made_at[between]
            first: Any = ops[start]
            # Gradients are added up in the order of the ops that read a value, which must stay.
            stays, tracked = len(second.reads()) == 1, (x for x in first.reads() if x.needs_grad)
            is_free = stays or (last_write < start and all(last_read[x] <= start for x in tracked))
            is_alike = setting_of(first) == setting_of(second) and first.buffer is None
            if is_free and is_alike and (changes := rule(first, second)):
                place, ops[start], ops[i] = start if stays else i, None, None
                ops[place] = dataclasses.replace(first, outputs=second.outputs, **changes)
                break
        made_at |= dict.fromkeys(second.outputs[:1], place)
        last_read |= dict.fromkeys(second.reads(), i)
        last_write = last_write if second.buffer is None else i
    program.ops = [operation for operation in ops if operation]


def _with_batch_norm(first: Operation, second: Operation) -> dict[str, Any] | None:
    if first.op is not Conv2d or second.op is not BatchNorm:
        return None
    inputs, attributes = first.inputs + second.inputs[1:], first.attributes | second.attributes
    return {"op": FusedConv2d, "inputs": inputs, "attributes": attributes}


def _with_relu(first: Operation, second: Operation) -> dict[str, Any] | None:
    if second.op is not Relu or not is_floating(second.outputs[0].spec.dtype):
        return None
    if first.op is Add:  # adding a number is more likely part of a chain, such as a hard swish's
        return {"op": AddRelu} if all(value.spec.ndim for value in first.reads()) else None
    if first.op is Conv2d:
        inputs, attributes = first.inputs + (None,) * 4, {"epsilon": 0.0, "relu": True}
        return {"op": FusedConv2d, "inputs": inputs, "attributes": first.attributes | attributes}
    if first.op is FusedConv2d or first.op.absorbs_relu:
        return {"attributes": first.attributes | {"relu": True}}
    return None


def _with_merge(first: Operation, second: Operation) -> dict[str, Any] | None:
    """A large convolution takes over a sum, or a ReLU or its gradient."""
    if first.op not in (Conv2d, FusedConv2d, Conv2dInputGrad) or second.op not in MERGES.values():
        return None
    (result,), how = first.outputs, {"epsilon": 0.0, "x_shape": None} | first.attributes
    other = next((value for value in second.reads() if value is not result), None)
    if how.pop("relu", False) or second.buffer or math.prod(hints(result.spec.shape)) < SMALL:
        return None
    if other and not is_same(other.spec.shape, result.spec.shape):
        return None
    if second.op is ReluGrad and second.inputs[0] is other:
        return None
    inputs = (other, *first.inputs, None, None, None, None)[:8]
    return {"op": MergedConv2d, "inputs": inputs, "attributes": how | {"merge": second.op.name}}


def fold_batch_norm(program: Program, keep: Collection[Value]) -> None:
    join(program, keep, _with_batch_norm)


def fuse_epilogues(program: Program, keep: Collection[Value]) -> None:
    join(program, keep, _with_relu)
    join(program, keep, _with_merge)
