"""Passes that compute with a program's weights, and so hold only while those stay the same."""

import functools
import math
from collections.abc import Collection
from typing import Any

from imperative.core.dispatch import apply, apply_all
from imperative.core.dtypes import FLOAT32, FLOAT64
from imperative.core.symbolic_sizes import dims_in
from imperative.core.tensor import Tensor, spec_of
from imperative.ir.program import Operation, Program, Value
from imperative.ops.arithmetic import Add, Divide, Multiply, Subtract
from imperative.ops.batch_norm import BatchNorm
from imperative.ops.convolution import Conv2d, Conv2dInputGrad, Conv3d, in_weight_layout
from imperative.ops.creation import Constant, Full, full
from imperative.ops.linalg import Matmul
from imperative.ops.manipulation import Copy
from imperative.static.fusion import join

_MOST_GROWTH = 1 << 22  # elements that a folded op may make beyond those that it reads
# The axis of the channels in each product's result, and in its weight.
_CHANNELS = {Conv2d: (1, 0), Conv3d: (1, 0), Conv2dInputGrad: (1, 1), Matmul: (-1, 1)}


def _size(values: Collection[Value]) -> int:
    return sum(math.prod(value.spec.shape) for value in values)


def _constants(program: Program) -> dict[Any, Any]:
    """Single numbers stay ops, since generated kernels take them in as literals."""
    known: dict[Any, Any] = {x: t for x, t in program.state.items() if x not in program.updates}
    for operation in filter(_is_number, program.ops):
        (known[operation.outputs[0]],) = apply_all(Full, (), operation.attributes)
    return known


def _is_number(operation: Operation) -> bool:
    is_fixed = operation.op is Full and not [*dims_in(operation.attributes)]
    return is_fixed and not operation.outputs[0].spec.ndim


def _can_fold(operation: Operation, known: Collection[Value], pinned: Collection[Value]) -> bool:
    op, made = operation.op, operation.outputs
    if not all(value in known for value in operation.reads()) or _is_number(operation):
        return False
    is_pure = not (op.writes or operation.device) and (op is Constant or not op.is_opaque)
    is_open = [*dims_in((operation.attributes, *(value.spec.shape for value in made)))]
    if not is_pure or is_open or any(value in pinned for value in made):
        return False
    return _size(made) <= _size(operation.reads()) + _MOST_GROWTH


def _dense(x: Tensor) -> Tensor:
    return x if x.is_contiguous() else apply(Copy, x, order=tuple(range(x.ndim)))


def fold_constants(program: Program, keep: Collection[Value]) -> None:
    """Run the ops that depend on no input. What the others read of their results becomes state."""
    known, ops = _constants(program), []
    for operation in program.ops:
        if _can_fold(operation, known, keep):
            results = apply_all(
                operation.op, tuple(map(known.get, operation.inputs)), operation.attributes
            )
            known |= zip(operation.outputs, results, strict=True)
        else:
            ops.append(operation)
    program.ops, present = ops, {*program.state, *(x for step in ops for x in step.outputs)}
    for operation in ops:
        for position, value in enumerate(operation.inputs):
            if value and value in known and value not in present:
                present.add(value)
                is_filter = operation.op.weight_order and position == 1
                x = known[value]
                program.state[value] = in_weight_layout(x) if is_filter else _dense(x)


def _per_channel(x: Tensor, result: Value, axis: int) -> Tensor | None:
    """A constant as a vector, or as one number, if it varies along no other axis of the result."""
    shape = [1] * (result.spec.ndim - x.ndim) + x.shape
    fits = len(shape) == result.spec.ndim and shape[axis] == math.prod(shape)
    return x.reshape([-1]) if fits and shape[axis] in (1, result.spec.shape[axis]) else None


def _as_affine(
    operation: Operation, x: Value, axis: int, known: dict[Any, Any]
) -> tuple[Any, Any] | None:
    """The scale and shift that the op applies to each channel of x, if that is all that it does.

    Either may be None.
    """
    op, others = operation.op, [value for value in operation.reads() if value is not x]
    if not others or any(value not in known for value in others):
        return None
    if op is BatchNorm and axis % x.spec.ndim == 1 and not operation.attributes["relu"]:
        mean, variance, weight, bias = map(known.get, operation.inputs[1:])
        scale = (variance + operation.attributes["epsilon"]).rsqrt()
        scale = scale if weight is None else scale * weight
        return scale, (0 if bias is None else bias) - mean * scale
    if op not in (Add, Multiply) and not (op in (Subtract, Divide) and operation.inputs[0] is x):
        return None
    if (y := _per_channel(known[others[0]], x, axis)) is None:
        return None
    if op in (Add, Subtract):
        return None, y if op is Add else -y
    return y if op is Multiply else 1 / y, None


def _with_affine(
    program: Program, known: dict[Any, Any], first: Operation, second: Operation
) -> dict[str, Any] | None:
    if first.op not in _CHANNELS or any(value not in known for value in first.reads()[1:]):
        return None
    (result,), (x, weight, bias), (axis, own) = first.outputs, first.inputs, _CHANNELS[first.op]
    filters, (shape, dtype) = known[weight], result.spec
    if dtype not in (FLOAT32, FLOAT64) or (first.op is Matmul and filters.ndim > 2):
        return None
    if (affine := _as_affine(second, result, axis, known)) is None:
        return None
    (scale, shift), offsets = affine, known[bias] if bias else full([shape[axis]], 0, dtype)

    def state(stem: str, tensor: Tensor) -> Value:
        value = program.new_value(stem, spec_of(tensor))
        known[value] = program.state[value] = tensor
        return value

    if scale is not None:
        if filters.shape[own] != shape[axis] or not scale.isfinite().all():
            return None  # a transposed convolution has groups, or 0 * inf would spread NaNs
        filters = filters * scale.reshape([-1, *[1] * (filters.ndim - own - 1)])
        weight = state("weight", filters if first.op is Matmul else in_weight_layout(filters))
        offsets = offsets * scale
    return {"inputs": (x, weight, state("bias", offsets if shift is None else offsets + shift))}


def _passed_on(operation: Operation, known: dict[Any, Any]) -> Value | None:
    """The input that an op gives unchanged, as Paddle's `scale(x, 1, 0)` does."""
    x, *others = operation.inputs or [None]
    if operation.op is Copy and operation.attributes["order"] is None:
        return x
    if operation.op not in (Add, Multiply) or (y := known.get(others[0])) is None or y.ndim:
        return None
    is_alike = x and x.spec.dtype == operation.outputs[0].spec.dtype
    return x if is_alike and y.item() == (operation.op is Multiply) else None


def fold_into_weights(program: Program, keep: Collection[Value]) -> None:
    """A product takes over the biases, scales and batch norms after it. Last bits change."""
    known, ops = _constants(program), []
    originals: dict[Value | None, Value | None] = {}
    for operation in program.ops:
        operation.inputs = tuple(originals.get(value, value) for value in operation.inputs)
        if (x := _passed_on(operation, known)) and operation.outputs[0] not in keep:
            originals[operation.outputs[0]] = x
        else:
            ops.append(operation)
    program.ops = ops
    join(program, keep, functools.partial(_with_affine, program, known))
