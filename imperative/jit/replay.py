"""Running a program's ops through `apply`, so that they join the gradient graph like any others."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from imperative.core import devices, watching
from imperative.core.dispatch import builder_for, dtype_of, shape_of, spec_of
from imperative.core.modes import call_with_grad, modes
from imperative.core.op import Spec
from imperative.core.place import resolve
from imperative.core.plan import BrokenAssumptionError, Plan, Plans, Step
from imperative.core.program import Operation, Program, Value
from imperative.core.symbols import SymbolicSizes, is_symbolic, substitute
from imperative.core.tensor import Tensor
from imperative.core.trees import map_leaves
from imperative.core.views import write
from imperative.ops.indexing import Assign
from imperative.ops.normalization import MovingAverage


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
        self._learn(self._program._inputs)
        for operation in self._program.ops:
            attributes = substitute(operation.attributes, self.sizes.of)
            given = [self._tensors[value] for value in operation.inputs]
            specs = [x if x is None else Spec(shape_of(x), dtype_of(x)) for x in given]
            self._program._check_op(operation.op, specs, attributes)
            yield operation, attributes
            self._learn([value for value in operation.outputs if value in self._tensors])
        for guard in self._program._guards:
            if not guard.holds(self.sizes):
                raise BrokenAssumptionError(f"{guard.location} relies on {guard}")


def _final_moves(program: Program) -> set[Operation]:
    """Moves of running statistics that no op sees, which can wait and then be done in place."""
    readers = Counter(value for operation in program.ops for value in operation.reads())
    return {
        operation
        for operation in program.ops
        if operation.op is MovingAverage and (old := operation.inputs[0]) and readers[old] == 1
        if (end := operation.updated[0]) is program._updates.get(old) and not readers[end]
    }


class Replay:
    """`outputs` holds the program's values, sizes and plain values, in any containers."""

    def __init__(self, program: Program, outputs: Any) -> None:
        self.program, self.outputs, self._plans = program, outputs, Plans(program)
        self._final_moves = _final_moves(program)

    def __call__(self, inputs: Sequence[Tensor]) -> Any:
        """Raises BrokenAssumptionError, having changed nothing, if it is not for these sizes."""
        sources = self.program._tensors_for(inputs)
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
                operands[position] = tensors[new] = operands[position].clone()
            results = _rerun(operation, tuple(operands), attributes)
            shapes[:] = [x._data.shape for x in results]
            for value, result in zip(operation.outputs, results, strict=True):
                tensors[value] = result
                for hook in () if result.stop_gradient else value.hooks.values():
                    result.register_hook(hook)
            for value in operation.frees if modes.builder is None else ():
                del tensors[value]
        for move in moves:
            _rerun(*move)
        for source, end in self.program._updates.items():
            if tensors[end] is not sources[source]:
                _store(sources[source], tensors[end])
            tensors[end] = sources[source]

        return map_leaves(
            lambda leaf: tensors[leaf] if isinstance(leaf, Value) else plan.sizes.of(leaf),
            self.outputs,
        )


def _rerun(operation: Operation, operands: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    call = modes.grad and operation.is_differentiable, operation.op.rerun, operands, attributes
    if operation.device is None and not watching.watchers:
        return call_with_grad(*call)
    origin = watching.Origin(operation.location, operation.layer)
    with devices.on(resolve(operation.device)), watching.coming_from(origin):
        return call_with_grad(*call)


def _store(target: Tensor, value: Tensor) -> None:
    is_trained_leaf = target.is_leaf and not target.stop_gradient
    if modes.grad and not is_trained_leaf and not (target.stop_gradient and value.stop_gradient):
        write(Assign, target, value)
    else:
        target.set_value(value)
