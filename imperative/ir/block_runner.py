"""Running a block, with no more Python for each op than eager code has.

A loop's body is often tiny, and its sizes may change at each iteration, so a plan would cost more
than its ops. `apply` checks each op's shapes anyway. A `Replay` still takes the first run, whose
plan checks all that the block declares, and repeats a run that goes wrong, for the plan's error.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from imperative.core import devices
from imperative.core.dispatch import apply_all
from imperative.core.instrumentation import op_hooks
from imperative.core.modes import call_with_grad, modes
from imperative.core.symbolic_sizes import Dim, Sizes, dims_in, is_symbolic
from imperative.core.tensor import Tensor, spec_of
from imperative.ir.plan import concrete
from imperative.ir.program import Block, Operation, Value
from imperative.ir.run import Replay, replay_of
from imperative.ops.creation import Full

RunBlock = Callable[[Sequence[Tensor]], Sequence[Tensor]]
OpenAxes = list[tuple[int, int, Dim]]  # which value, which axis, and the size that it declares

_MOST_REMEMBERED = 1024  # of one op's attributes, for different sizes


def _open_axes(values: Sequence[Value]) -> OpenAxes:
    """Those that give a symbol come first."""
    found = [
        (i, axis, dim)
        for i, value in enumerate(values)
        for axis, dim in enumerate(value.spec.shape)
        if is_symbolic(dim)
    ]
    return sorted(found, key=lambda entry: entry[2].function is not None)


def _learn(axes: OpenAxes, tensors: Sequence[Tensor], sizes: Sizes) -> None:
    for i, axis, dim in axes:
        size = tensors[i]._data.shape[axis]
        if size != (sizes.of(dim) if dim.function else sizes.setdefault(dim.operands[0], size)):
            raise ValueError(f"{dim.formula()} turns out to be {size}")


class _Step:
    def __init__(self, operation: Operation) -> None:
        self.operation, self.open_axes = operation, _open_axes(operation.outputs)
        self.has_blocks, self._dims = bool(operation.blocks()), list(dims_in(operation.attributes))
        self._attributes: dict[tuple[int, ...], dict[str, Any]] = {}

    def is_constant(self) -> bool:
        operation = self.operation
        return operation.op is Full and not self._dims and not operation.attributes["shape"]

    def __call__(self, operands: tuple[Any, ...], sizes: Sizes) -> Sequence[Tensor]:
        operation, key = self.operation, tuple(map(sizes.of, self._dims)) if self._dims else ()
        if (attributes := self._attributes.get(key)) is None:
            attributes = concrete(operation.attributes, sizes)
            operation.check([x if x is None else spec_of(x) for x in operands], attributes)
            if len(self._attributes) >= _MOST_REMEMBERED:
                self._attributes.clear()
            self._attributes[key] = attributes
        op: Any = operation.op
        if modes.grad and not operation.is_differentiable:
            run = (op.on_tensors,) if self.has_blocks else (apply_all, op)
            return call_with_grad(False, *run, operands, attributes)  # type: ignore[no-any-return]
        if self.has_blocks:  # nothing here writes to a result, so it needs no copy
            return op.run(*operands, **attributes)  # type: ignore[no-any-return]
        return apply_all(op, operands, attributes)


class _Runner:
    """For one device and precision, on which its constants and attributes depend."""

    def __init__(self, block: Block, replay: Replay) -> None:
        self._program, self._outputs = block.program, block.outputs
        self._replay: RunBlock = replay
        self._open_axes = _open_axes(block.program.inputs)
        steps = list(map(_Step, block.program.ops))
        self._steps = [step for step in steps if not step.is_constant()]
        self._constants: dict[Value | None, Any] = {None: None}
        for step in filter(_Step.is_constant, steps):
            self._constants[step.operation.outputs[0]] = step((), Sizes())[0]
        self._is_checked = False

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if not self._is_checked or (results := self._op_by_op(inputs)) is None:
            results, self._is_checked = self._replay(inputs), True
        return results

    def _op_by_op(self, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        tensors, sizes, is_nested = self._constants.copy(), Sizes(), False
        tensors.update(zip(self._program.inputs, inputs, strict=True))
        try:
            _learn(self._open_axes, inputs, sizes)
            for step in self._steps:
                operation, is_nested = step.operation, step.has_blocks
                operands = tuple(map(tensors.__getitem__, operation.inputs))
                if operation.updated:
                    operands = _with_copies_to_write(operation, operands, tensors)
                results, is_nested = step(operands, sizes), False
                tensors.update(zip(operation.outputs, results, strict=True))
                if step.open_axes:
                    _learn(step.open_axes, results, sizes)
                for value in operation.frees:
                    del tensors[value]
            if all(guard.holds(sizes) for guard in self._program.guards):
                return list(map(tensors.__getitem__, self._outputs))
        except (ValueError, LookupError, ZeroDivisionError):
            if is_nested:  # that block's own replay has worded it
                raise
        return None


def _with_copies_to_write(operation: Operation, operands: Any, tensors: Any) -> tuple[Any, ...]:
    own = list(operands)
    for position, new in operation.updated.items():
        tensors[new] = own[position] = own[position].clone()
    return tuple(own)


def _is_plain(operation: Operation) -> bool:
    return operation.device is None and not any(value.hooks for value in operation.outputs)


_runners: weakref.WeakKeyDictionary[Block, dict[Any, RunBlock]] = weakref.WeakKeyDictionary()


def runner_of(block: Block) -> RunBlock:
    """A function from the block's inputs to its results, which the caller must not write to."""
    if modes.builder is not None or op_hooks:
        return replay_of(block)
    runners, key = _runners.setdefault(block, {}), (devices.current(), modes.widened)
    if key not in runners:
        replay = replay_of(block)
        runners[key] = _Runner(block, replay) if all(map(_is_plain, block.program.ops)) else replay
    return runners[key]
