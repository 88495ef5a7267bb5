"""Making a program one part of a job with several ranks."""

import dataclasses
import itertools
import weakref
from collections.abc import Collection, Sequence
from typing import Any

from imperative.comm import buckets, world
from imperative.comm.sync import check_drift, make_alike
from imperative.core.op import TOKEN, Op, Spec
from imperative.core.storage import Storage
from imperative.core.tensor import is_statistic
from imperative.ir.program import BACKWARD, Operation, Program, Value
from imperative.ir.scope import Scope
from imperative.ops.batch_norm import (
    BatchNormInputGrad,
    BatchNormOwnMoments,
    BatchNormParameterGrads,
    Moments,
)
from imperative.ops.collective import FinishAverage, StartAverage
from imperative.ops.sync_batch_norm import SharedMoments, SharedSums
from imperative.static.passes import BuildStrategy, Pass

_alike: weakref.WeakSet[Storage] = weakref.WeakSet()  # on all ranks
_steps: weakref.WeakKeyDictionary[Program, int] = weakref.WeakKeyDictionary()


def _present(program: Program, values: Collection[Value]) -> list[Value]:
    """In the order in which they are made. A clone for testing has lost its gradients."""
    return [value for operation in program.ops for value in operation.makes() if value in values]


def has_gradients(program: Program) -> bool:
    return any(program.owns(grad) for found in program.gradients for grad in found)


def _step(
    op: type[Op], inputs: Sequence[Any], outputs: Sequence[Value], **attributes: Any
) -> Operation:
    return Operation(op, tuple(inputs), attributes, tuple(outputs), {}, BACKWARD, False, None, "")


def _new_value(program: Program, stem: str, spec: Spec) -> Value:
    return program.new_value(stem, spec)


def _average(program: Program, values: list[Value], end: int, purpose: str) -> None:
    """From op number `end` on, the values are means over the ranks. Earlier ops get local ones."""
    local: dict[Any, Any] = {v: _new_value(program, f"{v.name}@LOCAL", v.spec) for v in values}
    for operation in program.ops[:end]:
        operation.inputs = tuple(local.get(value, value) for value in operation.inputs)
        operation.outputs = tuple(local.get(value, value) for value in operation.outputs)
        operation.updated = {i: local.get(value, value) for i, value in operation.updated.items()}
    limits = buckets.USUAL_MEGABYTES, buckets.LAST_MEGABYTES
    starts, finishes = {}, []
    for group in buckets.grouped([value.spec for value in values], *limits):
        members = [values[i] for i in group]
        token = _new_value(program, "bucket", TOKEN)
        inputs, specs = [local[value] for value in members], tuple(v.spec for v in members)
        starts[inputs[-1]] = _step(StartAverage, inputs, [token], purpose=purpose)
        finishes.append(_step(FinishAverage, [token], members, specs=specs))
    earlier = (
        [operation, *(starts[value] for value in operation.makes() if value in starts)]
        for operation in program.ops[:end]
    )
    program.ops[:end] = [*itertools.chain(*earlier), *finishes]


def _average_gradients(program: Program, keep: Collection[Value]) -> None:
    for found in program.gradients:
        if gradients := _present(program, found):
            end = 1 + next(i for i, op in enumerate(program.ops) if gradients[-1] in op.makes())
            # A parameter's gradient may also be that of another value, which must stay local.
            while end < len(program.ops) and program.ops[end].role == BACKWARD:
                end += 1
            _average(program, gradients, end, "gradients")
    statistics = {
        program.updates.get(value) for value, x in program.state.items() if is_statistic(x)
    }
    if moved := _present(program, statistics):  # type: ignore[arg-type]
        _average(program, moved, len(program.ops), "running statistics")


def _share_batch_norms(program: Program, keep: Collection[Value]) -> None:
    means = {operation.outputs[0] for operation in program.ops if operation.op is Moments}
    differentiated = {op.inputs[2] for op in program.ops if op.op is BatchNormParameterGrads}
    ops = []
    for operation in program.ops:
        inputs: Any = operation.inputs
        inner = (step for block in operation.blocks().values() for step in block.program.all_ops())
        if any(step.op is Moments for step in inner):
            raise ValueError(
                f"sync_batch_norm cannot share a batch norm within {operation.culprit()}, since "
                "ranks may run it unequally often; move it out"
            )
        if operation.op is Moments:
            operation.op = SharedMoments
        elif operation.op is BatchNormInputGrad and inputs[2] in means:
            sums = [_new_value(program, SharedSums.kernel, value.spec) for value in inputs[-2:]]
            ops.append(_step(SharedSums, [inputs[1], *inputs[-2:]], sums))
            operation = dataclasses.replace(operation, inputs=(*inputs[:-2], *sums))
        elif (
            operation.op is BatchNormOwnMoments
            and inputs[1] not in differentiated
            and f"{operation.outputs[0].name}@GRAD" in program.values
        ):
            raise ValueError(
                f"sync_batch_norm cannot change the batch norm from {operation.location}, "
                "since its gradient comes from gradients(); use nn.SyncBatchNorm there"
            )
        ops.append(operation)
    program.ops = ops


_AVERAGE_GRADIENTS = Pass("average_gradients", _average_gradients)
_SHARE_BATCH_NORMS = Pass("sync_batch_norm", _share_batch_norms)


def passes_for(strategy: BuildStrategy) -> list[Pass]:
    """They change results, and so come before all others."""
    passes = [_SHARE_BATCH_NORMS] if strategy.sync_batch_norm else []
    return [*passes, _AVERAGE_GRADIENTS]


def start_step(program: Program, scope: Scope) -> None:
    """Copy rank 0's state at first, and again if a startup program has made it anew."""
    state = {name: scope._resolve(x) for name, x in program.state_dict().items()}
    if not all(x._storage in _alike for x in state.values()):
        make_alike(world.current(), state)
        _alike.update(x._storage for x in state.values())
    _steps[program] = _steps.get(program, -1) + 1
    weights = (state[value.name] for value, x in program.state.items() if not x.stop_gradient)
    check_drift(world.current(), weights, _steps[program])
