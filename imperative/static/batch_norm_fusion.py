"""The pass that moves activations, their gradients and residual sums into batch norm's kernels."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from imperative.core.op import Op
from imperative.core.symbolic_sizes import hints, is_same
from imperative.ir.program import FORWARD, Operation, Program, Value
from imperative.ops.arithmetic import Add
from imperative.ops.batch_norm import (
    BatchNorm,
    BatchNormInputGrad,
    BatchNormOwnMoments,
    BatchNormParameterGrads,
    FusedBatchNorm,
    FusedBatchNormGrads,
    FusedBatchNormOwnMoments,
)
from imperative.ops.unary import Relu, ReluGrad
from imperative.static.chains import formula_of, is_expression
from imperative.static.fusion import join
from kernels_cpu.formula import SMALL, Formula

_FUSED: dict[type[Op], type[Op]] = {
    BatchNorm: FusedBatchNorm,
    BatchNormOwnMoments: FusedBatchNormOwnMoments,
}
_GRADS = BatchNormParameterGrads, BatchNormInputGrad


def _is_elementwise(operation: Operation, inputs: int) -> bool:
    """On large tensors of one kind. Small ones go through NumPy, which rounds otherwise."""
    if len(operation.inputs) != inputs or len(operation.outputs) != 1:
        return False
    shape, dtype = operation.outputs[0].spec
    is_alike = all(
        is_same(x.spec.shape, shape) and x.spec.dtype == dtype for x in operation.reads()
    )
    return is_alike and math.prod(hints(shape)) >= SMALL and is_expression(operation)


def _absorb(first: Operation, second: Operation) -> dict[str, Any] | None:
    """A residual, and then an activation. A ReLU by itself is left to `fuse_epilogues`."""
    op, how = _FUSED.get(first.op, first.op), {"activation": None} | first.attributes
    if op not in _FUSED.values() or how["relu"] or how["activation"]:
        return None
    inputs = (*first.inputs, None)[:6]
    if second.op is Add and inputs[5] is None and _is_elementwise(second, 2):
        (residual,) = (x for x in second.inputs if x is not first.outputs[0])
        return {"op": op, "inputs": (*inputs[:5], residual), "attributes": how}
    if second.op is Relu:
        return {"attributes": how | {"relu": True}} if op is first.op else None
    if second.op.absorbed_as and _is_elementwise(second, 1):
        how["activation"] = formula_of(second)
        return {"op": op, "inputs": inputs, "attributes": how}
    return None


def _swapped(formula: Formula) -> Formula:
    """With its two inputs the other way round."""
    steps = [
        step._replace(operands=tuple(1 - n if n < 2 else n for n in step.operands))
        for step in formula.steps
    ]
    return formula._replace(steps=tuple(steps))


class _Gradients:
    """Each `gated` op, such as ReluGrad, gives the gradient of a batch norm's result."""

    def __init__(self, program: Program, keep: Collection[Value]) -> None:
        self.ops: dict[Operation, Operation | None] = {op: op for op in program.ops}
        self._pinned = {*keep, *program.definers.values(), *program.spared}
        self._places = {op: i for i, op in enumerate(program.ops)}
        self._makers = {value: op for op in program.ops for value in op.makes()}
        self._readers: dict[Value, list[Operation]] = defaultdict(list)
        for operation in program.ops:
            for value in operation.reads():
                self._readers[value].append(operation)

    def _is_forward(self, value: Value) -> bool:
        return value not in self._makers or self._makers[value].role == FORWARD

    def _is_result(self, value: Any, grad: Operation) -> bool:
        """Whether it is that of the batch norm whose gradient `grad` takes."""
        norm = self._makers.get(value)
        if norm is None or not norm.op.absorbs_relu or norm.attributes != grad.attributes:
            return False
        return norm.inputs == grad.inputs[1:6]

    def repeat_relu(self, gated: Operation) -> bool:
        """The kernels find where a ReLU has cut by normalizing again, and need no other pass."""
        relu, readers = self._makers.get(gated.reads()[1]), self._readers[gated.outputs[0]]
        if relu is None or relu.op is not Relu or gated.outputs[0] in self._pinned:
            return False
        if not all(
            each.op in _GRADS and self.ops[each] is each and not each.attributes["relu"]
            and self._is_result(relu.inputs[0], each)
            for each in readers
        ):  # fmt: skip
            return False
        dout = gated.reads()[0]
        if self._readers[dout][-1].buffer is dout:  # it may be overwritten before they run
            return False
        self.ops[gated] = None
        for each in readers:
            inputs, attributes = (dout, *each.inputs[1:]), each.attributes | {"relu": True}
            self.ops[each] = dataclasses.replace(each, inputs=inputs, attributes=attributes)
        return True

    def sum_as_made(self, gated: Operation) -> None:
        """The parameters' gradients move up into the op that makes their terms."""
        (before,), place = gated.outputs, self._places[gated]
        found = (x for x in self._readers[before] if x.op is BatchNormParameterGrads)
        if (sums := next(found, None)) is None or sums.attributes["relu"]:
            return
        makers = [self._makers[x] for x in sums.reads()[1:] if x in self._makers]
        if sums.inputs[0] is not before or any(self._places[x] >= place for x in makers):
            return
        first, second = (self._is_forward(x) for x in gated.reads())
        if first == second or (first and gated.op is ReluGrad):
            return
        gate, dout = gated.inputs if first else gated.inputs[::-1]
        formula = formula_of(gated) if first else _swapped(formula_of(gated))
        inputs = dout, *sums.inputs[1:], None if self._is_result(gate, sums) else gate
        attributes = {
            "epsilon": sums.attributes["epsilon"],
            "formula": None if gated.op is ReluGrad else formula,
        }
        fields: Any = {
            "inputs": inputs,
            "attributes": attributes,
            "outputs": (*sums.outputs, before),
        }
        self.ops[sums] = None
        self.ops[gated] = dataclasses.replace(sums, op=FusedBatchNormGrads, **fields)


def fuse_batch_norm(program: Program, keep: Collection[Value]) -> None:
    """The gradients go first, since they may be all that keeps a batch norm's result needed."""
    if any(operation.frees for operation in program.ops):
        return  # its memory is planned already, for the ops that it has
    if any(operation.op in _GRADS for operation in program.ops):
        gradients = _Gradients(program, keep)
        for gated in program.ops:
            if gated.role == FORWARD or gated.is_differentiable or gated.buffer is not None:
                continue
            is_gone = gated.op is ReluGrad and gradients.repeat_relu(gated)
            if not is_gone and _is_elementwise(gated, 2):
                gradients.sum_as_made(gated)
        program.ops = [operation for operation in gradients.ops.values() if operation]
    join(program, keep, _absorb)
