"""The pass that drops the copies which a traced backward pass makes for the user to change."""

from collections import Counter
from collections.abc import Collection

from imperative.core.views import Detach
from imperative.ir.program import BACKWARD, Operation, Program, Value
from imperative.ops.manipulation import Copy, Reshape, Transpose
from imperative.ops.reduction import SumTo
from imperative.static.passes import Pass

_KEEP_DENSE = Reshape, Transpose, Detach, SumTo


def _drop_gradient_copies(program: Program, keep: Collection[Value]) -> None:
    """Writes make new values, so a copy matters only for its layout, or to set a result apart."""
    handed_out, with_gaps = set(keep), set(program.sources())
    for operation in reversed(program.ops):
        if operation.op.shares is not None and operation.outputs[0] in handed_out:
            handed_out.update(operation.reads())
    readers = Counter([*keep, *program.definers.values()])
    readers.update(value for operation in program.ops for value in operation.reads())
    originals: dict[Value | None, Value | None] = {}
    makers: dict[Value | None, Operation] = {}  # of the values that have new memory and one reader
    ops = []
    for operation in program.ops:
        op, outputs = operation.op, operation.outputs
        inputs = operation.inputs = tuple(originals.get(x, x) for x in operation.inputs)
        if op is Copy and operation.role == BACKWARD and operation.attributes["order"] is None:
            if outputs[0] not in handed_out and inputs[0] not in with_gaps:
                originals[outputs[0]] = inputs[0]
                makers.pop(inputs[0], None)
                continue
            if maker := makers.get(inputs[0]):
                maker.outputs = tuple(outputs[0] if x is inputs[0] else x for x in maker.outputs)
                continue
        if op.shares is None and not op.writes:
            makers |= {x: operation for x in outputs if readers[x] == 1}
        elif op.shares is not None and (op not in _KEEP_DENSE or inputs[0] in with_gaps):
            with_gaps.update(outputs)
        ops.append(operation)
    program.ops = ops


DROP_GRADIENT_COPIES = Pass("drop_gradient_copies", _drop_gradient_copies)
