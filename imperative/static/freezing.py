"""Programs for inference alone. Their weights never change, so passes may compute with them."""

import dataclasses
import functools
import threading
from collections.abc import Sequence

from imperative.core.op import Spec
from imperative.core.symbolic_sizes import Sizes, substitute
from imperative.core.tensor import Tensor, shape_of, spec_of
from imperative.ir.plan import Plan, concrete
from imperative.ir.program import Program, Value
from imperative.ir.run import Replay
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


class FrozenProgram:
    """Call it eagerly and without gradients, on a tensor for each input. Threads may share it.

    The first call folds what does not depend on the inputs. The first few shapes then each get a
    program of their own, in which what depends only on sizes is folded too. Later ones share one.
    With a `precision`, products may round their operands to it.
    """

    def __init__(
        self, program: Program, outputs: Sequence[Value], precision: str | None = None
    ) -> None:
        self._program, self.outputs = _copied(program, outputs)
        self.inputs = self._program.inputs
        self._precision, self._is_folded, self._lock = precision, False, threading.Lock()
        self._specialized: dict[tuple[tuple[int, ...], ...], Replay] = {}

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return self.replay_for(inputs)(inputs)  # type: ignore[no-any-return]

    def replay_for(self, inputs: Sequence[Tensor]) -> Replay:
        shapes = tuple(map(shape_of, inputs))
        with self._lock:
            if not self._is_folded:
                self._program, self._is_folded = self._folded(self._program, self.outputs), True
            if shapes not in self._specialized and len(self._specialized) < _MOST_SPECIALIZED:
                self._specialized[shapes] = self._specialize(inputs)
            return self._specialized.get(shapes) or self._general

    @functools.cached_property
    def _general(self) -> Replay:
        return self._fused(self._program, self.outputs)

    def _specialize(self, inputs: Sequence[Tensor]) -> Replay:
        sources = self._program.tensors_for(inputs)
        plan = Plan(self._program, {value: spec_of(x) for value, x in sources.items()})
        if not (plan.sizes and plan.is_complete()):
            return self._general
        program, outputs = _copied(self._program, self.outputs, plan.sizes)
        return self._fused(self._folded(program, outputs), outputs)

    @staticmethod
    def _folded(program: Program, outputs: list[Value]) -> Program:
        program, keep = pruned(program, outputs), {*outputs, *program.updates.values()}
        fold_constants(program, keep)
        fold_into_weights(program, keep)
        return pruned(program, outputs)

    def _fused(self, program: Program, outputs: list[Value]) -> Replay:
        if self._precision:
            for operation in program.all_ops():
                if operation.op.is_product:
                    operation.attributes = operation.attributes | {"precision": self._precision}
        return Replay(optimized(program, outputs, _PASSES), outputs)
