"""The pass that drops the copies which a traced backward pass makes for the user to change."""

from collections.abc import Collection

from imperative.core.views import Detach
from imperative.ir.program import BACKWARD, Program, Value
from imperative.ops.manipulation import Copy, Reshape, Transpose
from imperative.ops.reduction import SumTo
from imperative.static.passes import Pass

_KEEP_DENSE = Reshape, Transpose, Detach, SumTo


def _drop_gradient_copies(program: Program, keep: Collection[Value]) -> None:
    """A write makes a new value, so a copy matters only for its layout, or as a result."""
    handed_out, with_gaps = set(keep), set(program.sources())
    for operation in reversed(program.ops):
        if operation.op.shares is not None and operation.outputs[0] in handed_out:
            handed_out.update(operation.reads())
    originals: dict[Value | None, Value | None] = {}
    ops = []
    for operation in program.ops:
        op, inputs = operation.op, tuple(originals.get(x, x) for x in operation.inputs)
        if op.shares is not None and (op not in _KEEP_DENSE or inputs[0] in with_gaps):
            with_gaps.update(operation.outputs)
        is_clone = op is Copy and operation.attributes["order"] is None
        is_needed = not with_gaps.isdisjoint(inputs) or not handed_out.isdisjoint(operation.outputs)
        if is_clone and operation.role == BACKWARD and not is_needed:
            originals[operation.outputs[0]] = inputs[0]
        else:
            operation.inputs = inputs
            ops.append(operation)
    program.ops = ops


DROP_GRADIENT_COPIES = Pass("drop_gradient_copies", _drop_gradient_copies)
