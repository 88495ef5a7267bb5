"""Passes: changes to a program that make it cheaper to run."""

import dataclasses
import enum
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import ClassVar, NamedTuple

from imperative.core.autocast import without_autocast
from imperative.core.flags import FLAGS
from imperative.core.symbolic_sizes import is_same
from imperative.ir.program import OPTIMIZE, Operation, Program, Value
from imperative.ops.arithmetic import Add
from imperative.static import attention, batch_norm_fusion, chains, fusion, product_fusion


class Pass(NamedTuple):
    """A rewrite of a program, for `BuildStrategy.passes`.

    `run(program, keep)` changes `program.ops`, so that the values in `keep` stay the same: bit for
    bit if `is_exact`, and otherwise up to rounding.
    """

    name: str
    run: Callable[[Program, Collection[Value]], None]
    is_exact: bool = True


class _Liveness:
    """Which values share memory, and the last op that reads each piece of it."""

    def __init__(self, program: Program, keep: Collection[Value]) -> None:
        self.roots: dict[Value, Value] = {}
        self.last_read: dict[Value, int] = {}
        self.sources = set(program.sources())
        for i, operation in enumerate(program.ops):
            self.last_read |= {self.root(value): i for value in operation.reads()}
            if operation.op.shares is not None and (
                shared := operation.inputs[operation.op.shares]
            ):
                self.roots[operation.outputs[0]] = self.root(shared)
        self.last_read |= {self.root(value): len(program.ops) for value in keep}

    def root(self, value: Value) -> Value:
        return self.roots.get(value, value)

    def ends_at(self, value: Value, position: int) -> bool:
        return value not in self.roots and self.last_read[value] == position

    def is_spare(self, value: Value, position: int, others: Sequence[Value | None]) -> bool:
        """Whether an op that also reads `others` may overwrite the value."""
        is_read_too = any(other and self.root(other) is value for other in others)
        return self.ends_at(value, position) and value not in self.sources and not is_read_too


def _remove_dead_ops(program: Program, keep: Collection[Value]) -> None:
    # A guard on a size that depends on values can only be checked if that is computed.
    sized = program.sizers(tuple((guard.left, guard.right) for guard in program.guards))
    needed = [*keep, *(set(sized) - set(program.inputs))]
    program.ops, _ = program.slice_for(needed, with_effects=True)


def _addto(program: Program, keep: Collection[Value]) -> None:
    """Each fusion moves an op later, to the place of the sum. No life ends after that place which
    did not before, so liveness stays true of all later sums."""
    limit, life = FLAGS["FLAGS_max_inplace_grad_add"], _Liveness(program, keep)
    readers = Counter([*keep, *(value for op in program.ops for value in op.reads())])
    ops, overwritten = dict(enumerate(program.ops)), set[Value]()
    made_at = {op.outputs[0]: i for i, op in ops.items() if op.op.buffer == "accumulate"}
    for position, total in enumerate(program.ops):
        is_sum = total.op is Add and 1 < total.consumers <= limit  # a half one may end in a cast
        orders = (total.reads()[::-1], total.reads()) if is_sum else ()
        for fresh, existing in orders:
            if fresh not in made_at or readers[fresh] > 1:
                continue
            maker = ops[made_at[fresh]]
            can_move = maker.buffer is None and overwritten.isdisjoint(
                map(life.root, maker.reads())
            )
            if can_move and life.is_spare(existing, position, maker.inputs):
                ops[position] = dataclasses.replace(maker, outputs=total.outputs, buffer=existing)
                del ops[made_at[fresh]]
                overwritten.add(existing)
                break
    program.ops = list(ops.values())


def _spare_operand(operation: Operation, position: int, life: _Liveness) -> Value | None:
    shape = operation.outputs[0].spec.shape
    for value in operation.reads():
        others = [other for other in operation.inputs if other is not value]
        if is_same(value.spec.shape, shape) and life.is_spare(value, position, others):
            return value
    return None


def _reuse_buffers(program: Program, keep: Collection[Value]) -> None:
    keep = {*keep, *program.spared}
    life = _Liveness(program, keep)
    last_use = {v: i for i, op in enumerate(program.ops) for v in (*op.makes(), *op.reads())}
    for i, operation in enumerate(program.ops):
        used = dict.fromkeys([*operation.reads(), *operation.makes()])
        operation.frees = tuple(v for v in used if last_use[v] == i and v not in keep)
        if operation.op.buffer == "into":
            operation.buffer = _spare_operand(operation, i, life)
        in_place = []
        for position in operation.updated:
            others = list(operation.inputs)
            old = others.pop(position)
            assert old is not None
            # Other state is stored when the run is over, so that a failed run changes none.
            is_trained = operation.role == OPTIMIZE and old in program.state and old not in others
            if (is_trained and life.ends_at(old, i)) or life.is_spare(old, i, others):
                in_place.append(position)
        operation.in_place = tuple(in_place)


def _fuse_epilogues(program: Program, keep: Collection[Value]) -> None:
    fusion.fuse_epilogues(program, keep)
    product_fusion.fuse_products(program, keep)


REMOVE_DEAD_OPS = Pass("remove_dead_ops", _remove_dead_ops)
ADDTO = Pass("enable_addto", _addto)
FUSE_ATTENTION = Pass("fuse_attention", attention.fuse_attention, is_exact=False)
FOLD_BATCH_NORM = Pass("fold_batch_norm", fusion.fold_batch_norm)
FUSE_BATCH_NORM = Pass("fuse_batch_norm", batch_norm_fusion.fuse_batch_norm)
FUSE_EPILOGUES = Pass("fuse_epilogues", _fuse_epilogues)
FUSE_ELEMENTWISE = Pass("fuse_elementwise", chains.fuse_elementwise)
FUSIONS = FUSE_ATTENTION, FOLD_BATCH_NORM, FUSE_BATCH_NORM, FUSE_EPILOGUES, FUSE_ELEMENTWISE
REUSE_BUFFERS = Pass("reuse_buffers", _reuse_buffers)
BUILT_IN = REMOVE_DEAD_OPS, ADDTO, *FUSIONS, REUSE_BUFFERS


@dataclasses.dataclass
class BuildStrategy:
    """Which passes optimize a program. On the CPU, all but `fuse_attention` keep every bit.

    Of Paddle's other settings, `reduce_strategy` and the other `fuse_` ones have no effect.

    Args:
        remove_dead_ops: Drop the ops that no fetch or update needs.
        enable_addto: A convolution's gradient kernel adds into the gradient that a value already
            has, in place of a separate sum.
        memory_optimize: Free each buffer after its last use, and let ops overwrite such buffers.
        passes: Further passes, which run after `enable_addto` and before the folding and fusions.
        enable_inplace: Paddle's other switch that turns on `memory_optimize`.
        fold_batch_norm: A convolution applies the running statistics of a batch norm after it.
        fuse_epilogues: A convolution, batch norm or sum applies a ReLU after it. A large
            convolution or product also takes on a sum or a ReLU's gradient, and a product a GELU or
            its gradient.
        sync_batch_norm: Batch norms see all ranks' batches, when a program that has gradients is
            run `with_data_parallel`.
        fuse_elementwise: Make one kernel of each chain of elementwise ops on large tensors.
        fuse_attention: Replace attention that is spelt out in simpler ops by the tiled op.
        fuse_batch_norm: A batch norm's kernels take on a residual sum, an activation and its
            gradient.
    """

    remove_dead_ops: bool = True
    enable_addto: bool = False
    memory_optimize: bool = True
    passes: list[Pass] = dataclasses.field(default_factory=list)
    enable_inplace: bool = False
    fold_batch_norm: bool = True
    fuse_epilogues: bool = True
    sync_batch_norm: bool = False
    fuse_elementwise: bool = True
    fuse_attention: bool = True
    fuse_batch_norm: bool = True
    ReduceStrategy = enum.Enum("ReduceStrategy", "AllReduce Reduce")
    ReduceStrategy.__doc__ = "Paddle's choices for `reduce_strategy`, which has no effect here."
    _HINTS: ClassVar[tuple[str, ...]] = ("reduce_strategy",)

    def __setattr__(self, name: str, value: object) -> None:
        if name not in self.__dataclass_fields__ and not name.startswith(("fuse_", *self._HINTS)):
            known = ", ".join(field.name for field in dataclasses.fields(self))
            raise AttributeError(f"BuildStrategy has no setting {name!r}; it has {known}")
        super().__setattr__(name, value)


def pipeline_of(strategy: BuildStrategy) -> list[Pass]:
    return [
        *[REMOVE_DEAD_OPS] * bool(strategy.remove_dead_ops),
        *[ADDTO] * bool(strategy.enable_addto),
        *strategy.passes,
        *[FUSE_ATTENTION] * bool(strategy.fuse_attention),
        *[FOLD_BATCH_NORM] * bool(strategy.fold_batch_norm),
        *[FUSE_BATCH_NORM] * bool(strategy.fuse_batch_norm),
        *[FUSE_EPILOGUES] * bool(strategy.fuse_epilogues),
        *[FUSE_ELEMENTWISE] * bool(strategy.fuse_elementwise),
        *[REUSE_BUFFERS] * bool(strategy.memory_optimize or strategy.enable_inplace),
    ]


@without_autocast
def optimized(program: Program, keep: Collection[Value], passes: Sequence[Pass]) -> Program:
    """A copy after some passes. What it stores is always kept."""
    result = program.clone()
    kept = {*keep, *program.updates.values()}
    for each in passes:
        each.run(result, kept)
    if inner := [each for each in passes if each in (*FUSIONS, REUSE_BUFFERS)]:
        for operation in result.ops:
            operation.replace_blocks(
                lambda b: b.with_program(optimized(b.program, b.outputs, inner))
            )
    return result


def pruned(program: Program, keep: Collection[Value]) -> Program:
    """A copy with only the ops and the state that some values need."""
    result = optimized(program, keep, [REMOVE_DEAD_OPS])
    read = {*keep, *result.updates, *(value for step in result.ops for value in step.reads())}
    result.state = {value: x for value, x in result.state.items() if value in read}
    return result
