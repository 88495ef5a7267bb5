"""Running a program: `interpret` on arrays, or `Replay` through `apply` for gradients."""

import contextlib
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from imperative.core import devices, instrumentation
from imperative.core.dispatch import apply_all, builder_for, run_kernel
from imperative.core.grad_node import Node
from imperative.core.locks import locks
from imperative.core.modes import call_with_grad, modes
from imperative.core.op import Spec
from imperative.core.place import resolve
from imperative.core.symbolic_sizes import SymbolicSizes, is_symbolic
from imperative.core.tensor import Tensor, dtype_of, resolved, shape_of, spec_of, wrap
from imperative.core.trees import map_leaves
from imperative.core.views import write
from imperative.ir.plan import BrokenAssumptionError, Plan, Plans, Step, concrete
from imperative.ir.program import Block, Operation, Program, Value
from imperative.ops.batch_norm import MovingAverage
from imperative.ops.creation import full
from imperative.ops.indexing import Assign
from imperative.ops.random import Draw, random_state

NodeMakers = Mapping[Value, Callable[[], Node]]

_ON_THE_CPU = frozenset([np.ndarray, type(None)])


class Draws:
    """A run writes to copies of its state, and stores them at its end. Its draws cannot wait that
    long, or another thread would get the same numbers, so they advance the generator itself."""

    def __init__(self) -> None:
        self._state, self._count = random_state()._data, 0
        self._start: list[int] = self._state.tolist()

    def is_direct(self, operation: Operation, written: Any) -> bool:
        """Call it once for each write."""
        is_direct = written is self._state and issubclass(operation.op, Draw)
        self._count += is_direct
        return is_direct

    def undo(self) -> None:
        """Unless something else has drawn meanwhile."""
        seed, first = self._start
        with locks.write:
            if self._state.tolist() == [seed, first + self._count]:
                self._state[1] = first


def _runs_blocks(operation: Operation) -> bool:
    return operation.op.is_opaque and bool(operation.blocks())


@contextlib.contextmanager
def updating(program: Program) -> Iterator[Draws]:
    """For a run and its stores. Runs that change more than the generator take turns."""
    generator = random_state()
    takes_turns = any(program.state.get(value) is not generator for value in program.updates)
    # The draws in a block advance a copy of the generator.
    takes_turns = takes_turns or bool(program.updates and any(map(_runs_blocks, program.ops)))
    with locks.update if takes_turns else contextlib.nullcontext():
        draws = Draws()
        try:
            yield draws
        except BaseException:
            draws.undo()
            raise


def interpret(
    plan: Plan,
    sources: Mapping[Value, Tensor],
    watch: Callable[[Step, list[Tensor]], None] | None = None,
    draws: Draws | None = None,
) -> dict[Value, Tensor]:
    """The values that no pass has freed. A source is only written where a pass has allowed it."""
    arrays: dict[Any, Any] = {value: resolved(x)._data for value, x in sources.items()}
    arrays[None] = None
    shapes: list[tuple[int, ...]] = []
    for step in plan.steps(shapes):
        operation, attributes = step
        op, inputs = operation.op, [arrays[value] for value in operation.inputs]
        for position in operation.updated:
            if draws is not None and draws.is_direct(operation, inputs[position]):
                continue
            if position not in operation.in_place:
                inputs[position] = devices.copied(inputs[position])
            elif (old := operation.inputs[position]) and old in sources:
                sources[old]._storage.before_write()
                sources[old]._storage.written()
        if operation.buffer is not None:
            attributes = {**attributes, str(op.buffer): arrays[operation.buffer]}
        weight = operation.inputs[op.inputs.index(op.caches)] if op.caches else None
        cached = sources.get(weight) if weight and weight not in plan.updated else None
        is_on_cpu = op.follows_inputs and _ON_THE_CPU.issuperset(map(type, inputs))
        if operation.updated:
            with locks.write:
                result = run_kernel(op, inputs, attributes, is_on_cpu, cached, operation)
        else:
            result = run_kernel(op, inputs, attributes, is_on_cpu, cached, operation)
        results = list(result) if type(result) is tuple else [result]
        shapes[:] = [array.shape for array in results]
        arrays.update(zip(operation.outputs, results, strict=True))
        for position, new in operation.updated.items():
            arrays[new] = inputs[position]
        if watch is not None:
            watch(step, [wrap(array) for array in results])
        for value in operation.frees:
            del arrays[value]
    return {value: wrap(array) for value, array in arrays.items() if value is not None}


def store(state: Tensor, end: Tensor) -> None:
    """Leave a run's final value in the tensor that it began from."""
    if end._data is not state._data:
        state._storage.before_write()
        devices.assign(state._data, end._data)
    state._storage.written()


def current_rate(optimizer: Any) -> Tensor:
    return full([], float(optimizer.get_lr()), "float64")


class _Inlining:
    """Takes a plan's place within another program or trace, whose sizes may be symbolic too."""

    def __init__(self, program: Program, tensors: Mapping[Any, Any]) -> None:
        self.sizes, self._program, self._tensors = SymbolicSizes(), program, tensors

    def _learn(self, values: Sequence[Value]) -> None:
        for value in values:
            for own, size in zip(value.spec.shape, shape_of(self._tensors[value]), strict=True):
                if is_symbolic(own) and own.function is None:
                    self.sizes.setdefault(own.operands[0], size)

    def steps(self, _: Any) -> Iterator[Step]:
        self._learn(self._program.inputs)
        for operation in self._program.ops:
            attributes = concrete(operation.attributes, self.sizes)
            given = [self._tensors[value] for value in operation.inputs]
            specs = [x if x is None else Spec(shape_of(x), dtype_of(x)) for x in given]
            operation.check(specs, attributes)
            yield operation, attributes
            self._learn([value for value in operation.outputs if value in self._tensors])
        for guard in self._program.guards:
            if not guard.holds(self.sizes):
                raise BrokenAssumptionError(f"{guard.location} relies on {guard}")


def _final_moves(program: Program) -> set[Operation]:
    """Moves of running statistics that no op sees, which can wait and then be done in place."""
    readers = Counter(value for operation in program.ops for value in operation.reads())
    return {
        operation
        for operation in program.ops
        if operation.op is MovingAverage and (old := operation.inputs[0]) and readers[old] == 1
        if (end := operation.updated[0]) is program.updates.get(old) and not readers[end]
    }


class Replay:
    """`outputs` holds the program's values, sizes and plain values, in any containers.

    `nodes` makes the gradient nodes of values that do not get theirs from their ops.
    """

    def __init__(self, program: Program, outputs: Any, nodes: NodeMakers | None = None) -> None:
        self.program, self.outputs, self._plans = program, outputs, Plans(program)
        self._final_moves, self._nodes = _final_moves(program), nodes or {}

    def __call__(self, inputs: Sequence[Tensor]) -> Any:
        """Raises BrokenAssumptionError, having changed nothing, if it is not for these sizes."""
        if not self.program.updates or builder_for(*inputs) is not None:
            return self._run(inputs, None)
        with updating(self.program) as draws:
            return self._run(inputs, draws)

    def _run(self, inputs: Sequence[Tensor], draws: Draws | None) -> Any:
        sources = self.program.tensors_for(inputs)
        sources |= {value: current_rate(each) for value, each in self.program.rates.items()}
        tensors: dict[Any, Any] = {None: None, **sources}
        plan = (
            self._plans.get({value: spec_of(x) for value, x in sources.items()})
            if builder_for(*inputs) is None
            else _Inlining(self.program, tensors)
        )
        shapes: list[tuple[int, ...]] = []
        moves = []
        for operation, attributes in plan.steps(shapes):
            operands = [tensors[value] for value in operation.inputs]
            if operation in self._final_moves and isinstance(plan, Plan):
                moves.append((operation, tuple(operands), attributes))
                shapes[:], tensors[operation.updated[0]] = [operands[0]._data.shape], operands[0]
                continue
            for position, new in operation.updated.items():
                if draws is None or not draws.is_direct(operation, operands[position]._data):
                    operands[position] = operands[position].clone()
                tensors[new] = operands[position]
            results = _apply(operation, tuple(operands), attributes)
            shapes[:] = [x._data.shape for x in results]
            for value, result in zip(operation.outputs, results, strict=True):
                tensors[value] = result
                if value in self._nodes:
                    result._node, result._stop_gradient = self._nodes[value](), False
                for hook in () if result.stop_gradient else value.hooks.values():
                    result.register_hook(hook)
            for value in operation.frees if modes.builder is None else ():
                del tensors[value]
        for move in moves:
            _apply(*move)
        for source, end in self.program.updates.items():
            if tensors[end] is not sources[source]:
                _store(sources[source], tensors[end])
            tensors[end] = sources[source]

        return map_leaves(
            lambda leaf: tensors[leaf] if isinstance(leaf, Value) else plan.sizes.of(leaf),
            self.outputs,
        )


_replays: weakref.WeakKeyDictionary[Block, Replay] = weakref.WeakKeyDictionary()


def replay_of(block: Block) -> Replay:
    return _replays.get(block) or _replays.setdefault(block, Replay(block.program, block.outputs))


def _apply(operation: Operation, operands: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    has_grad = modes.grad and operation.is_differentiable
    call: Any = has_grad, apply_all, operation.op, operands, attributes
    if _runs_blocks(operation) and modes.builder is None:  # its ops join the gradient graph
        call = has_grad, operation.op.on_tensors, operands, attributes  # type: ignore[attr-defined]
    if operation.device is None and not instrumentation.op_hooks:
        return call_with_grad(*call)
    with devices.on(resolve(operation.device)), instrumentation.coming_from(operation.origin()):
        return call_with_grad(*call)


def _store(target: Tensor, value: Tensor) -> None:
    is_trained_leaf = target.is_leaf and not target.stop_gradient
    if modes.grad and not is_trained_leaf and not (target.stop_gradient and value.stop_gradient):
        write(Assign, target, value)
    else:
        target.set_value(value)
