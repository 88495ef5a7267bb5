"""Ordering a program so that it can overwrite its state in place, and yet fail without harm.

All that can fail comes before the *commit*, and all that writes to a source comes after it. A write
whose result is needed earlier, as that of a GAN's first optimizer is, goes to a copy, and the copy
is stored at the end.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from imperative.core.op import Op
from imperative.core.symbolic_sizes import is_symbolic
from imperative.core.views import Detach, ReplaceValues, ViewOp
from imperative.ir.program import OPTIMIZE, Operation, Program, Value
from imperative.ops.batch_norm import MovingAverage
from imperative.ops.formulas import Fused
from imperative.ops.indexing import Assign
from imperative.ops.manipulation import Copy
from imperative.ops.optimizers import Update
from imperative.ops.random import Draw, random_state
from imperative.ops.reduction import ReduceSum

_INFALLIBLE = Update, MovingAverage, Assign, Copy, ViewOp, ReplaceValues, ReduceSum


class Staged(NamedTuple):
    program: Program
    outputs: list[Value]  # each has memory of its own
    commit: int  # how many ops come before it
    draws: int | None  # from the generator; None if the program also sets that


class _Aliases:
    """Which values share memory, before any write is done in place."""

    def __init__(self, program: Program) -> None:
        self._roots: dict[Value, Value] = {}
        self._origins: dict[Value, Value] = {}
        self.views: set[Value] = set()  # that are not just another name for their root
        for operation in program.ops:
            inputs: Any = operation.inputs
            if (position := operation.op.shares) is not None and inputs[position]:
                self._roots[operation.outputs[0]] = self.root(inputs[position])
                if operation.op not in (Detach, ReplaceValues) or inputs[position] in self.views:
                    self.views.add(operation.outputs[0])
            self._origins |= {new: self.origin(inputs[i]) for i, new in operation.updated.items()}

    def root(self, value: Value) -> Value:
        return self._roots.get(value, value)

    def origin(self, value: Value) -> Value:
        """The root as it was before any writes."""
        return self._origins.get(root := self.root(value), root)

    def read_by(self, operation: Operation) -> list[Value]:
        reads = operation.reads()
        return list(map(self.root, reads[1:] if operation.op is ReplaceValues else reads))


def _append(program: Program, op: type[Op], *inputs: Value, **attributes: Any) -> Value:
    out = program.new_value(op.kernel, inputs[0].spec)
    updated = {0: out} if op.writes else {}
    operation = Operation(op, inputs, attributes, (out,), updated, OPTIMIZE, False, None, "")
    operation.built_as, operation.in_place = operation.settings(), tuple(updated)
    program.ops.append(operation)
    return out


def _cannot_fail(operation: Operation) -> bool:
    op, specs = operation.op, [value.spec for value in operation.reads()]
    if any(is_symbolic(size) for spec in specs for size in spec.shape):
        return False  # it may be checked only when it is reached
    is_arithmetic = op.is_elementwise or op is Fused
    has_integers = any(spec.dtype.kind in "iu" for spec in specs)
    return issubclass(op, _INFALLIBLE) or (is_arithmetic and not has_integers)


def _late_ops(program: Program, stored: Collection[Value], aliases: _Aliases) -> set[Operation]:
    """The writes to sources that only infallible ops depend on, and those ops."""
    may_wait, needed, overwritten = set(), set[Value](), set[Value | None]()
    for operation in reversed(program.ops):
        is_free = needed.isdisjoint(operation.makes())
        is_free = is_free and overwritten.isdisjoint(aliases.read_by(operation))
        if is_free and _cannot_fail(operation):
            may_wait.add(operation)
        else:
            needed.update(operation.reads())
            overwritten.add(operation.buffer)
    late, made, read = set(), set[Value](), set[Value]()
    for operation in filter(may_wait.__contains__, program.ops):
        writes = any(aliases.origin(new) in stored for new in operation.updated.values())
        if writes or operation.buffer in read or not made.isdisjoint(operation.reads()):
            late.add(operation)
            made.update(operation.makes())
            read.update(aliases.read_by(operation))
    return late


def _write_in_place(
    staged: Staged, stored: Collection[Value], kept: Collection[Value], aliases: _Aliases
) -> set[Value]:
    """Mark each write whose old value is dead. Gives the values that lie in a source's memory."""
    ops = staged.program.ops
    last_read = {root: i for i, operation in enumerate(ops) for root in aliases.read_by(operation)}
    last_read |= dict.fromkeys(map(aliases.root, kept), len(ops))
    elsewhere = {*staged.outputs, *(operation.buffer for operation in ops)}
    at_home = set(staged.program.sources())
    for i, operation in enumerate(ops):
        operation.in_place = ()
        reads = Counter(aliases.read_by(operation) if operation.updated else ())
        for position, new in operation.updated.items():
            old: Any = operation.inputs[position]
            root = aliases.root(old)
            is_dead = last_read[root] == i and reads[root] == 1 and old not in aliases.views
            is_due = i >= staged.commit and aliases.origin(old) in stored and new not in elsewhere
            if is_dead and (is_due or root not in at_home):
                operation.in_place += (position,)
                at_home.update([new] if root in at_home else [])
    return at_home


def _direct_draws(program: Program) -> list[Value]:
    """The generator, and its value after each draw that advances it directly. See `Draws`."""
    generator = random_state()
    chain = [value for value, x in program.state.items() if x is generator]
    for operation in program.ops if chain else ():
        if issubclass(operation.op, Draw) and operation.inputs[0] is chain[-1]:
            chain.append(operation.updated[0])
    return chain


def _free_again(program: Program, kept: Collection[Value]) -> None:
    freed = {value for operation in program.ops for value in operation.frees}.difference(kept)
    for operation in reversed(program.ops):
        operation.frees = tuple(freed.intersection([*operation.reads(), *operation.makes()]))
        freed.difference_update(operation.frees)


def staged(original: Program, sources: Collection[Value], outputs: Sequence[Value]) -> Staged:
    """A copy whose ops also store its updates to these sources."""
    program, aliases = original.clone(), _Aliases(original)
    ends = {source: end for source, end in program.updates.items() if source in sources}
    chain = _direct_draws(program)
    is_only_drawn_from = not chain or ends.get(chain[0], chain[0]) is chain[-1]
    if chain and is_only_drawn_from:
        ends.pop(chain[0], None)
    taken, own = {*sources, *ends.values(), *chain}, []
    for value in outputs:
        is_shared = value in taken or aliases.root(value) is not value
        own.append(_append(program, Copy, value, order=None) if is_shared else value)
        taken.add(value)
    for source, end in ends.items():
        origin = aliases.origin(end)
        if origin in ends and (origin is not source or end in aliases.views):
            ends[source] = _append(program, Copy, end, order=None)  # a store could spoil it
    late = _late_ops(program, ends, aliases)
    program.ops.sort(key=late.__contains__)
    draws = len(chain[1:]) if is_only_drawn_from else None
    result, kept = Staged(program, own, len(program.ops) - len(late), draws), [*own, *ends.values()]
    at_home = _write_in_place(result, ends, [*kept, *program.spared], aliases)
    for operation in program.ops:
        if operation.updated.get(0) in chain:
            operation.in_place = (0,)
    for source, end in ends.items():
        if aliases.root(end) not in at_home or aliases.origin(end) is not source:
            _append(program, Assign, source, end)
    _free_again(program, own)
    return result
