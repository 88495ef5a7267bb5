"""Replaying a program on tensors: through `apply` for a gradient graph, or else on arrays."""

import contextlib
import functools
import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from imperative.core import devices, instrumentation
from imperative.core.autocast import without_autocast
from imperative.core.dispatch import apply_all, builder_for
from imperative.core.grad_node import Node, mark_replayed
from imperative.core.modes import call_with_grad, modes
from imperative.core.op import Spec
from imperative.core.place import resolve
from imperative.core.symbolic_sizes import Sizes, SymbolicSizes, dims_in, is_symbolic
from imperative.core.tensor import Tensor, dtype_of, shape_of, spec_of
from imperative.core.trees import leaves, map_leaves
from imperative.core.views import ViewOp, write
from imperative.ir.interpreter import Draws, runs_blocks, takes_turns, turn
from imperative.ir.plan import BrokenAssumptionError, Plan, Plans, Step, concrete
from imperative.ir.program import Block, Operation, Program, Value
from imperative.ir.runner import Runner
from imperative.ops.batch_norm import MovingAverage
from imperative.ops.creation import full
from imperative.ops.indexing import Assign
from kernels_cpu.runtime.interrupts import HeldCtrlC

NodeMakers = Mapping[Value, Callable[[], Node]]
Then = Callable[[Any], Any]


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


def _filled(outputs: Any, tensors: Mapping[Value, Tensor], sizes: Sizes) -> Any:
    return map_leaves(lambda x: tensors[x] if isinstance(x, Value) else sizes.of(x), outputs)


class _OnArrays:
    """A replay by a `Runner`. Results that are views are made afterwards, through `apply`, so that
    they share memory with their arguments and with each other as they would eagerly."""

    def __init__(self, replay: "Replay") -> None:
        program, self._outputs, self._nodes = replay.program, replay.outputs, replay.final_nodes
        self._inputs, self._state = program.inputs, list(program.state.values())
        places = {value: i for i, value in enumerate([*program.inputs, *program.state])}
        places |= {end: places[source] for source, end in program.updates.items()}
        wanted = dict.fromkeys(x for x in leaves(self._outputs) if isinstance(x, Value))
        self._views: list[tuple[Operation, bool]] = []  # and whether it has open sizes
        for operation in reversed(program.ops):
            view = operation.outputs[0] if issubclass(operation.op, ViewOp) else None
            if view and view in wanted and view not in places:
                self._views.insert(0, (operation, bool([*dims_in(operation.attributes)])))
                del wanted[view]
                wanted |= dict.fromkeys(operation.reads())
        self._places = {value: places[value] for value in wanted if value in places}
        self._made = [value for value in wanted if value not in places]
        self._runner = Runner(program, program.sources(), self._made, replay.is_repeated)

    def __call__(self, inputs: Sequence[Tensor], then: Then) -> Any:
        def finish(made: list[Tensor], sizes: Sizes) -> Any:
            tensors = dict(zip(self._made, made, strict=True))
            if self._places:
                sources = [*inputs, *self._state]
                tensors |= {value: sources[i] for value, i in self._places.items()}
            for view, is_open in self._views:
                attributes = concrete(view.attributes, sizes) if is_open else view.attributes
                operands = tuple(map(tensors.get, view.inputs))  # type: ignore[arg-type]
                (tensors[view.outputs[0]],) = _apply(view, operands, attributes)
            for value, make in (self._nodes or {}).items():
                tensors[value]._node, tensors[value]._stop_gradient = make(), False
            return then(_filled(self._outputs, tensors, sizes))

        if len(inputs) != len(self._inputs):
            raise ValueError(f"the program takes {self._inputs}, got {len(inputs)} tensors")
        return self._runner(inputs, self._state, finish)


class Replay:
    """`outputs` holds the program's values, sizes and plain values, in any containers.

    `nodes` makes the gradient nodes of values that do not get theirs from their ops. `final_nodes`
    is a promise that no gradient graph outlasts a run, but for these nodes of some outputs.
    `is_repeated` says that the first run's shapes have come before.
    """

    def __init__(
        self,
        program: Program,
        outputs: Any,
        nodes: NodeMakers | None = None,
        final_nodes: NodeMakers | None = None,
        is_repeated: bool = False,
    ) -> None:
        self.program, self.outputs, self._plans = program, outputs, Plans(program)
        self._final_moves, self._nodes = _final_moves(program), nodes or {}
        self.final_nodes, self.is_repeated = final_nodes, is_repeated
        # A block's ops need the real tensors, to find their weights' caches.
        has_blocks = final_nodes is None and any(map(runs_blocks, program.ops))
        self._needs_tensors = has_blocks or any(operation.device for operation in program.ops)

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, (self.program, self.outputs, self._nodes, self.final_nodes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """For the pickles of earlier versions."""
        Replay.__init__(self, state["program"], state["outputs"], state.get("_nodes"))

    @functools.cached_property
    def _on_arrays(self) -> _OnArrays:
        return _OnArrays(self)

    @functools.cached_property
    def _reached(self) -> tuple[list[bool], list[Tensor]]:
        """Whether a gradient could flow to each input, and the state to which one could."""
        program = self.program
        reached = {x for x in leaves(self.outputs) if isinstance(x, Value)}
        reached.update(program.updates, program.updates.values())
        for operation in reversed(program.ops):
            has_rule = operation.op.rules or operation.op.decompose
            if (
                has_rule
                and operation.is_differentiable
                and not reached.isdisjoint(operation.makes())
            ):
                reached.update(operation.reads())
        state = [x for value, x in program.state.items() if value in reached]
        return [value in reached for value in program.inputs], state

    def _leaves_a_graph(self, inputs: Sequence[Tensor]) -> bool:
        if self.final_nodes is not None:
            return False
        if self._nodes or not modes.grad:
            return bool(self._nodes)
        are_reached, state = self._reached
        sources = itertools.chain(itertools.compress(inputs, are_reached), state)
        return any(map(Tensor._source, sources))

    @without_autocast
    def __call__(self, inputs: Sequence[Tensor], then: Then = lambda result: result) -> Any:
        """Raises BrokenAssumptionError, having changed nothing, if it is not for these sizes.

        The result goes through `then`, which no Ctrl-C parts from the stores.
        """
        if builder_for(*inputs) is not None:
            return self._run(inputs, None, then)
        if not (self._needs_tensors or self._leaves_a_graph(inputs)):
            return self._on_arrays(inputs, then)
        if not self.program.updates:
            return self._run(inputs, None, then)
        with turn(takes_turns(self.program)), Draws() as draws:
            return self._run(inputs, draws, then)

    def _run(self, inputs: Sequence[Tensor], draws: Draws | None, then: Then) -> Any:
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
            if not runs_blocks(operation):  # whose own ops do this
                mark_replayed(results, operation)
            shapes[:] = [x._data.shape for x in results]
            for value, result in zip(operation.outputs, results, strict=True):
                tensors[value] = result
                if value in self._nodes:
                    result._node, result._stop_gradient = self._nodes[value](), False
                for hook in () if result.stop_gradient else value.hooks.values():
                    result.register_hook(hook)
            for value in operation.frees if modes.builder is None else ():
                del tensors[value]
        with contextlib.nullcontext() if draws is None else HeldCtrlC():
            for move in moves:
                _apply(*move)
            for source, end in self.program.updates.items():
                if tensors[end] is not sources[source]:
                    _store(sources[source], tensors[end])
                tensors[end] = sources[source]
            if draws is not None:
                draws.keep()
            return then(_filled(self.outputs, tensors, plan.sizes))


_replays: weakref.WeakKeyDictionary[Block, Replay] = weakref.WeakKeyDictionary()


def replay_of(block: Block) -> Replay:
    return _replays.get(block) or _replays.setdefault(block, Replay(block.program, block.outputs))


def _apply(operation: Operation, operands: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    has_grad = modes.grad and operation.is_differentiable
    call: Any = has_grad, apply_all, operation.op, operands, attributes
    if runs_blocks(operation) and modes.builder is None:  # its ops join the gradient graph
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
