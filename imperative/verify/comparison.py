"""One program against the eager code, on one set of inputs."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from imperative.core.errors import Location
from imperative.core.symbolic_sizes import hints
from imperative.core.views import Detach, ViewOp
from imperative.ir.block_builder import carries_size
from imperative.ir.program import Operation, Program, Value
from imperative.ops.indexing import PlaceSlice
from imperative.ops.interpolate import Resample, Resample2d
from imperative.ops.manipulation import Broadcast, Copy
from imperative.ops.reduction import SumTo
from imperative.verify.causes import backward_cause, forward_cause, mode_cause
from imperative.verify.eager import SnapshotRun
from imperative.verify.report import Tolerance, TraceMismatch
from imperative.verify.samples import GIVEN, Sample
from imperative.verify.snapshots import Snapshot
from imperative.verify.subject import StaticRun, Subject

_SIDES = "eager", "static"
# Whether these appear depends on layouts and on the mode, and they change no value.
_PLUMBING = Copy, Detach
# A constant's value is compared as a value, and PyLayers' arguments and blocks by what they give.
_NOT_COMPARED = "value", "layer", "arguments", "results", "if_true", "if_false", "test", "body"
_COMPARABLE = int, float, str, np.ndarray, np.generic


class _Match(NamedTuple):
    position: int  # in the eager run
    eager: Operation
    static: Operation


def _is_idle(operation: Operation, real: Callable[[Any], Any] = hints) -> bool:
    """Functions leave these ops out where they know that the shape is right as it is, and with an
    open size they do not know. `real` gives the value of a size in this run."""
    if operation.op not in (Broadcast, PlaceSlice, Resample, Resample2d, SumTo):
        return False
    old, new = operation.reads()[0].spec.shape, operation.outputs[0].spec.shape
    return list(map(real, old)) == list(map(real, new))


def _calls(ops: Iterable[Operation]) -> list[list[Operation]]:
    """Neighbours that come from one function, on one line."""
    groups = itertools.groupby(ops, lambda op: (op.function, op.location, op.layer))
    return [list(group) for _, group in groups]


def _is_compared(operation: Operation) -> bool:
    return operation.op not in _PLUMBING and not carries_size(operation)


def _settings(attributes: dict[str, Any]) -> str:
    return ", ".join(f"{key}={x}" for key, x in attributes.items() if key not in _NOT_COMPARED)


def _signature(operation: Operation | None, attributes: dict[str, Any] | None = None) -> str:
    if operation is None:
        return "nothing more"
    return f"{operation.name}({_settings(attributes or operation.attributes)})"


def _is_same_call(mine: Operation, theirs: Operation, attributes: dict[str, Any]) -> bool:
    """`attributes` are the program's, with real sizes. A PyLayer is known by its class's name."""
    is_same_op = mine.type == theirs.type and (
        "layer" not in attributes or mine.name == theirs.name
    )
    return is_same_op and _settings(mine.attributes) == _settings(attributes)


def _past_plumbing(program: Program, value: Value) -> Value:
    """Follow a value for as long as nothing but plumbing reads it."""
    while True:
        readers = [operation for operation in program.ops if value in operation.inputs]
        if len(readers) != 1 or readers[0].op not in _PLUMBING:
            return value
        value = readers[0].outputs[0]


class Comparison:
    def __init__(
        self, subject: Subject, sample: Sample, eager: SnapshotRun, tolerance: Tolerance
    ) -> None:
        self._subject, self._sample, self._eager = subject, sample, eager
        self._tolerance = tolerance
        self._static = subject.run(sample.tensors, eager)
        self._matches: list[_Match] = []
        self._reached = 0  # the position of the eager op that was compared last
        self._twins: dict[Value, Value] = {}  # for a value of the eager run, that of the program

    def run(self) -> StaticRun:
        """Raises at the first difference. Returns the program's run.

        Both sides have a backward pass, or neither. It raises InconclusiveError if it needs values
        that the eager run did not keep.
        """
        try:
            self._compare_ops()
        except TraceMismatch:
            query, trace = self._eager.observer.mode_query, self._subject.trace
            if not (query and trace and self._reached >= query.position) or self._static.error:
                raise
            # Such code may take another way to the same results, so only those must agree.
            self._matches = [match for match in self._matches if match.position < query.position]
            try:
                return self._compare_rest()
            except TraceMismatch:
                pass
            raise
        return self._compare_rest()

    def _compare_rest(self) -> StaticRun:
        subject = self._subject
        self._find_twins()
        self._compare_results()
        if not self._eager.with_gradients:
            return self._static
        if self._static.program is subject.forward:  # its outputs were not known until now
            self._static = subject.run(self._sample.tensors, self._eager)
        if self._static.error is not None:
            failed = subject.whole.ops[len(self._static.steps)]
            headline = f"the program's backward pass fails at {failed.name}."
            raise self._mismatch(headline, failed, value=str(self._static.error))
        self._compare_gradients()
        return self._static

    def _difference(self, name: str, mine: Snapshot, theirs: Snapshot) -> str | None:
        return mine.difference(name, theirs, self._tolerance, _SIDES)

    def _mismatch(
        self, headline: str, operation: Operation | None, at: Location | None = None, **fields: str
    ) -> TraceMismatch:
        location, layer = (operation.location, operation.layer) if operation else (None, "")
        return TraceMismatch(headline, at or location, layer=layer, on=self._sample.label, **fields)

    # Forward

    def _forward_mismatch(
        self, what: str, position: int, operation: Operation | None, **fields: Any
    ) -> TraceMismatch:
        trace = self._subject.trace
        cause = forward_cause(
            self._subject.forward,
            self._static.sizes,
            trace.observer.graph_breaks if trace else None,
            [
                graph_break
                for graph_break in self._eager.observer.graph_breaks
                if graph_break.position <= position
            ],
            on_traced_inputs=self._sample.label == GIVEN,
        )
        query = self._eager.observer.mode_query
        if trace and query and query.position <= position and self._sample.label == GIVEN:
            cause = mode_cause(query)
        return self._mismatch(f"eager and static {what}.", operation, **fields, **cause._asdict())

    def _detours(self, eager_ops: list[Operation], static_ops: list[Operation]) -> set[Operation]:
        """With an open size, a built-in function may take other ops to the same result."""
        found: set[Operation] = set()
        if not self._subject.forward.definers:
            return found
        for mine, theirs in zip(_calls(eager_ops), _calls(static_ops), strict=False):
            if mine[0].function != theirs[0].function:
                break
            if not mine[0].function or [op.op for op in mine] == [op.op for op in theirs]:
                continue
            value, twin = mine[-1].outputs[0], theirs[-1].outputs[0]
            ends = self._eager.values.get(value), self._static.values.get(twin)
            if ends[0] is None or ends[1] is None or self._difference(twin.name, ends[0], ends[1]):
                break
            found.update(mine, theirs)
            self._twins[value] = twin
        return found

    def _compare_ops(self) -> None:
        eager_ops, ran = self._eager.program.ops, dict(self._static.steps)
        static_ops = self._static.program.ops[: len(self._subject.forward.ops)]
        if trace := self._subject.trace:
            # Which ops a call of `grad` runs depends on open sizes, so only its results count.
            pairs = zip(static_ops, trace.program.ops, strict=True)
            inner = trace.observer.grad_ops
            static_ops = [op for op, own in pairs if own not in inner or op not in ran]
        skipped = {*(self._eager.observer.grad_ops if trace else ()), *filter(_is_idle, eager_ops)}
        idle = {op for op in ran if _is_idle(op, self._static.sizes.of)}
        numbered_ops = [
            (i, op) for i, op in enumerate(eager_ops) if _is_compared(op) and op not in skipped
        ]
        static_ops = [op for op in static_ops if _is_compared(op) and op not in idle]
        detours = self._detours([op for _, op in numbered_ops], static_ops)
        for numbered, theirs in itertools.zip_longest(
            [(i, op) for i, op in numbered_ops if op not in detours],
            [op for op in static_ops if op not in detours],
        ):
            position, mine = numbered or (len(eager_ops), None)
            self._reached = position
            if mine is None or theirs not in ran or not _is_same_call(mine, theirs, ran[theirs]):
                left, right = _signature(mine), _signature(theirs, ran.get(theirs))
                if theirs is not None:
                    failure = "" if theirs in ran else f", which fails: {self._static.error}"
                    right += f" from {theirs.location}{failure}"
                what = f"ops first differ at op {position}"
                raise self._forward_mismatch(
                    what, position, mine or theirs, eager=left, static=right
                )
            self._matches.append(_Match(position, mine, theirs))
            self._compare_values(self._matches[-1])

    def _compare_values(self, match: _Match) -> None:
        for value, twin in zip(match.eager.outputs, match.static.outputs, strict=True):
            if (mine := self._eager.values.get(value)) is None:
                continue
            if difference := self._difference(twin.name, mine, self._static.values[twin]):
                what = f"values first differ at op {match.position} ({match.eager.name})"
                raise self._forward_mismatch(what, match.position, match.eager, value=difference)

    def _find_twins(self) -> None:
        mine, theirs, twins = self._eager.program, self._subject.forward, self._twins
        twins |= zip(mine.inputs, theirs.inputs, strict=True)
        for _, eager, static in self._matches:
            operands = zip(eager.inputs, static.inputs, strict=False)
            twins |= {a: b for a, b in operands if a in mine.state and b in theirs.state}
            twins |= zip(eager.outputs, static.outputs, strict=True)
        by_tensor = {x: value for value, x in theirs.state.items()}
        twins |= {value: by_tensor[x] for value, x in mine.state.items() if x in by_tensor}
        for operation in mine.ops:
            if (operation.op in _PLUMBING or _is_idle(operation)) and operation.inputs[0] in twins:
                twins[operation.outputs[0]] = twins[operation.reads()[0]]

    def _shared_sources(self) -> list[Value]:
        return [value for value in self._eager.program.sources() if value in self._twins]

    def _compare_results(self) -> None:
        eager, subject = self._eager, self._subject
        if subject.outputs is None:
            subject.outputs = [
                _past_plumbing(subject.forward, self._twins[value])
                if _past_plumbing(eager.program, value) is value
                else self._twins[value]
                for value in eager.output_values
            ]
        end = len(eager.program.ops), eager.program.ops[-1] if eager.program.ops else None
        if len(subject.outputs) != len(eager.outputs):
            counts: Any = {"eager": str(len(eager.outputs)), "static": str(len(subject.outputs))}
            raise self._forward_mismatch("results differ in number", *end, **counts)
        self._compare_other_results(*end)
        pairs = [(f"output {i}", x, subject.outputs[i]) for i, x in enumerate(eager.outputs)]
        for source in self._shared_sources():
            twin = self._twins[source]
            if source in eager.stored or twin in subject.forward.updates:
                mine = eager.stored.get(source, eager.sources[source])
                pairs.append((source.name, mine, subject.forward.latest(twin)))
        for name, mine, twin in pairs:
            if difference := self._difference(
                name, eager.snapshot(mine), self._static.snapshot(twin)
            ):
                what = "results differ, though every op agrees"
                raise self._forward_mismatch(what, *end, value=difference)

    def _compare_other_results(self, position: int, last: Operation | None) -> None:
        """Whatever is not a tensor is a constant of the trace, or a size."""
        trace = self._subject.trace
        for mine, theirs in zip(self._eager.others, trace.others if trace else (), strict=False):
            theirs = self._static.sizes.of(theirs)
            if isinstance(mine, _COMPARABLE) and repr(np.asarray(mine).tolist()) != repr(
                np.asarray(theirs).tolist()
            ):
                sides = {"eager": f"{mine!r:.80}", "static": f"{theirs!r:.80}"}
                raise self._forward_mismatch(
                    "results that are not tensors differ", position, last, **sides
                )

    # Backward

    def _gradient_difference(self, value: Value, none_is_zero: bool) -> str | None:
        twin, grads = self._twins[value], self._subject.grads
        name, mine = f"{twin.name}@GRAD", self._eager.grads.get(value)
        theirs = self._static.snapshot(grads[twin]) if twin in grads else None
        if mine is None or theirs is None:
            if (present := theirs if mine is None else mine) is None:
                return None
            if not none_is_zero:
                return f"{name}: only {_SIDES[mine is None]} code computes it"
            zeros = self._eager.snapshot(np.zeros(*present.spec))
            mine, theirs = mine or zeros, theirs or zeros
        return self._difference(name, mine, theirs)

    def _compare_gradients(self) -> None:
        wrong = {
            value: difference
            for value in self._shared_sources()
            if (difference := self._gradient_difference(value, none_is_zero=True))
        }
        # In a program, a value gets a gradient even if only another branch needs that.
        has_blocks = any(match.static.blocks() for match in self._matches)
        for _, operation, _ in reversed(self._matches):
            # A view's gradient may take another route around a write, so only the rest must match.
            if issubclass(operation.op, ViewOp) or operation.outputs[0] not in self._eager.values:
                continue
            for value in operation.outputs:
                if has_blocks and value not in self._eager.grads:
                    continue
                if difference := self._gradient_difference(value, none_is_zero=False):
                    # A parameter's gradient says more to a user than an intermediate's.
                    raise self._backward_mismatch(value, next(iter(wrong.values()), difference))
        for value, difference in wrong.items():
            raise self._backward_mismatch(value, difference)

    def _backward_mismatch(self, value: Value, difference: str) -> TraceMismatch:
        """The op to blame is the one that last used the value, or else the one that made it."""
        involved = [m for m in self._matches if value in (*m.eager.outputs, *m.eager.inputs)]
        position, operation, _ = involved[-1] if involved else (0, None, None)
        location, cause = backward_cause(
            self._eager.program, self._subject.forward, self._eager.observer.graph_breaks
        )
        headline = (
            f"eager and static gradients first differ at op {position} (the forward values agree)."
        )
        return self._mismatch(headline, operation, location, value=difference, **cause._asdict())
