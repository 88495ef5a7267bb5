"""Programs for inference alone. Their weights never change, so passes may compute with them."""

import dataclasses
import functools
import threading
from collections.abc import Sequence

from imperative.core.autocast import without_autocast
from imperative.core.modes import changed, modes
from imperative.core.op import Spec
from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import Sizes, substitute
from imperative.core.tensor import Tensor, shape_of, spec_of
from imperative.ir.plan import Plan, concrete
from imperative.ir.program import Operation, Program, Value
from imperative.ir.run import Replay
from imperative.ops.creation import Constant
from imperative.static.chains import fuse_elementwise
from imperative.static.folding import fold_constants, fold_into_weights
from imperative.static.passes import (
    FUSE_ELEMENTWISE,
    FUSIONS,
    REUSE_BUFFERS,
    Pass,
    optimized,
    pruned,
)

_MOST_SPECIALIZED = 4  # combinations of shapes, each of which costs a run of the passes

# A deployed model runs often enough to repay compiling, even for small tensors.
_FUSE_SMALL = Pass("fuse_small", functools.partial(fuse_elementwise, compiles_small=True), False)
_PASSES = [*(_FUSE_SMALL if x is FUSE_ELEMENTWISE else x for x in FUSIONS), REUSE_BUFFERS]


def _copied(
    original: Program, outputs: Sequence[Value], sizes: Sizes | None = None
) -> tuple[Program, list[Value]]:
    """With values of its own, which need no gradient, and with `sizes` for its open ones."""

    @functools.cache
    def twin(value: Value) -> Value:
        shape = value.spec.shape if sizes is None else substitute(value.spec.shape, sizes.of)
        return program.add_value(value.name, Spec(shape, value.spec.dtype))

    program = Program()
    program.inputs = list(map(twin, original.inputs))
    program.state = {twin(value): x for value, x in original.state.items()}
    stores = original.updates.items()  # what it writes to an input does not reach the caller
    program.updates = {twin(value): twin(end) for value, end in stores if value in original.state}
    program.ops = [
        dataclasses.replace(
            step,
            inputs=tuple(value and twin(value) for value in step.inputs),
            attributes=step.attributes if sizes is None else concrete(step.attributes, sizes),
            outputs=tuple(map(twin, step.outputs)),
            updated={position: twin(value) for position, value in step.updated.items()},
            is_differentiable=False,
        )
        for step in original.ops
    ]
    if sizes is None:
        program.definers = {name: twin(value) for name, value in original.definers.items()}
        program.guards = list(original.guards)
    return program, list(map(twin, outputs))


@without_autocast
def _folded(program: Program, outputs: list[Value]) -> Program:
    program, keep = pruned(program, outputs), {*outputs, *program.updates.values()}
    with changed(modes, "dialect", None):
        fold_constants(program, keep)
        fold_into_weights(program, keep)
    return pruned(program, outputs)


def _fused(program: Program, outputs: list[Value]) -> Replay:
    return Replay(optimized(program, outputs, _PASSES), outputs)


def _dynamic_ops(program: Program) -> list[Operation]:
    """Control flow, ops that give sizes that depend on values, and all that follows from those."""
    definers, made, ops = set(program.definers.values()), set[Value](), []
    for step in program.ops:
        is_python = step.op.compute is not None and step.op is not Constant
        follows = not made.isdisjoint([*step.reads(), *program.sizers(step.attributes)])
        if is_python or follows or not definers.isdisjoint(step.outputs):
            ops.append(step)
            made.update(step.makes())
    return ops


def _split(program: Program, outputs: list[Value]) -> tuple[Program, list[Value], Program | None]:
    """A head that can be one compiled graph, its results, and any tail, such as a detector's NMS.

    The tail takes the inputs, and then those results.
    """
    if program.updates or not (dynamic := _dynamic_ops(program)):
        return program, outputs, None
    head, tail, moved = program.clone(), program.clone(), set(dynamic)
    head.ops, tail.ops = [step for step in program.ops if step not in moved], dynamic
    head.definers = {name: x for name, x in program.definers.items() if x in program.inputs}
    head.guards = [
        guard
        for guard in program.guards
        if set(program.inputs).issuperset(program.sizers((guard.left, guard.right)))
    ]
    read = {*outputs, *(value for step in dynamic for value in step.reads())}
    results = [value for step in head.ops for value in step.makes() if value in read]
    tail.inputs += results
    return head, results, pruned(tail, outputs)


class _Specializing:
    """The first few shapes each get a program of their own, in which what depends only on sizes is
    folded. Later ones share one."""

    def __init__(self, program: Program, outputs: list[Value]) -> None:
        self._program, self._outputs, self._lock = program, outputs, threading.Lock()
        self._specialized: dict[tuple[Shape, ...], Replay] = {}

    def replay_for(self, inputs: Sequence[Tensor]) -> Replay:
        shapes = tuple(map(shape_of, inputs))
        with self._lock:
            if shapes not in self._specialized and len(self._specialized) < _MOST_SPECIALIZED:
                self._specialized[shapes] = self._specialize(inputs)
            return self._specialized.get(shapes) or self._general

    @functools.cached_property
    def _general(self) -> Replay:
        return _fused(pruned(self._program, self._outputs), self._outputs)

    def _specialize(self, inputs: Sequence[Tensor]) -> Replay:
        sources = self._program.tensors_for(inputs)
        plan = Plan(self._program, {value: spec_of(x) for value, x in sources.items()})
        if not (plan.sizes and plan.is_complete()):
            return self._general
        program, outputs = _copied(self._program, self._outputs, plan.sizes)
        return _fused(_folded(program, outputs), outputs)


class FrozenProgram:
    """Call it eagerly and without gradients, on a tensor for each input. Threads may share it.

    With a `precision`, products may round their operands to it.
    """

    def __init__(
        self, program: Program, outputs: Sequence[Value], precision: str | None = None
    ) -> None:
        self._program, self.outputs = _copied(program, outputs)
        self.inputs, self._precision = self._program.inputs, precision

    @functools.cached_property
    def parts(self) -> tuple[_Specializing, Replay | None]:
        """Folding waits for the first call, so that loading a file computes nothing."""
        program = _folded(self._program, self.outputs)
        for step in program.all_ops() if self._precision else ():
            if step.op.is_product:
                step.attributes = step.attributes | {"precision": self._precision}
        head, results, tail = _split(program, self.outputs)
        return _Specializing(head, results), None if tail is None else _fused(tail, self.outputs)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        head, tail = self.parts
        results: list[Tensor] = head.replay_for(inputs)(inputs)
        return results if tail is None else tail([*inputs, *results])
