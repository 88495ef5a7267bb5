"""One program against the eager code, on one set of inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from imperative.autograd.symbolic import differentiate
from imperative.core.dispatch import spec_of
from imperative.core.interpreter import interpret
from imperative.core.modes import no_grad
from imperative.core.plan import Plan, Step
from imperative.core.program import Operation, Program, Value
from imperative.core.recorder import Escape
from imperative.core.scope import global_scope
from imperative.core.symbols import Sizes
from imperative.core.tensor import Tensor
from imperative.core.variable import StaticBuilder
from imperative.core.views import Detach, ViewOp
from imperative.ops.creation import zeros_like
from imperative.ops.manipulation import Copy
from imperative.verify.causes import cuts, forward_cause
from imperative.verify.eager import Run, same_draws
from imperative.verify.report import Tolerance, TraceMismatch, op_name
from imperative.verify.samples import Sample

_SIDES = "eager", "static"
# Whether these appear depends on layouts and on the mode, and they change no value.
_PLUMBING = Copy, Detach
# A constant's value is compared as a value, and a PyLayer's arguments by what it makes of them.
_NOT_COMPARED = "value", "arguments", "results"


class Match(NamedTuple):
    position: int  # in the eager run
    eager: Operation
    static: Operation


@dataclass
class StaticRun:
    steps: list[Step]
    values: dict[Value, Tensor]  # as they were when they were made
    sizes: Sizes
    error: Exception | None = None
    ends: dict[Value, Tensor] = field(default_factory=dict)  # as they are when the run is over


def run_program(program: Program, sources: dict[Value, Tensor]) -> StaticRun:
    """Keeps a copy of every value that is made, and gets as far as it can. Nothing is stored."""
    plan = Plan(program, {value: spec_of(x) for value, x in sources.items()}, is_lenient=True)
    run = StaticRun([], {}, plan.sizes)

    def watch(step: Step, results: list[Tensor]) -> None:
        run.steps.append(step)
        run.values.update(zip(step[0].outputs, map(Tensor.clone, results), strict=True))

    try:
        with same_draws(), no_grad():
            ends = interpret(
                plan, {value: x.detach().clone() for value, x in sources.items()}, watch
            )
            run.ends, run.values = ends, ends | run.values
    except Exception as error:
        run.error = error
    return run


def _signature(operation: Operation, attributes: dict[str, Any]) -> str:
    shown = [f"{key}={value}" for key, value in attributes.items() if key not in _NOT_COMPARED]
    return f"{op_name(operation)}({', '.join(item for item in shown if 'layer=' not in item)})"


class Comparison:
    """A forward program, and that program with its backward pass once that has been appended."""

    def __init__(
        self,
        forward: Program,
        outputs: list[Value] | None,
        escapes: list[Escape],
        tolerance: Tolerance,
    ) -> None:
        self.forward, self._escapes, self._tolerance = forward, escapes, tolerance
        self._outputs = outputs  # None for a program that does not say which they are
        self.whole: Program | None = None
        self.grads: dict[Value, Value] = {}
        self._weights: list[Value | None] = []

    def sources(self, sample: Sample, eager: Run) -> dict[Value, Tensor]:
        scope, state = global_scope(), self.forward._state
        fed = dict(zip(self.forward._inputs, sample.tensors, strict=True))
        weights = {
            v: w for v, w in zip(self._weights, eager.weights, strict=False) if v and w is not None
        }
        return fed | {value: scope._resolve(x) for value, x in state.items()} | weights

    def results(self) -> list[Value]:
        """What a user would fetch."""
        sources = [self.grads[value] for value in self.forward._sources() if value in self.grads]
        return [*(self._outputs or ()), *sources]

    def compare(self, sample: Sample, eager: Run, is_first: bool) -> StaticRun:
        """Raises at the first difference. Returns the run of the whole program."""
        self._sample, self._eager, self._is_first = sample, eager, is_first
        static = run_program(self.forward, self.sources(sample, eager))
        matches = list(self._compare_forward(static))
        twins = self._twins(matches)
        self._compare_results(static, twins)
        if self.whole is None:
            self._append_backward()
        assert self.whole is not None
        static = run_program(self.whole, self.sources(sample, eager))
        if static.error is not None:
            failed = self.whole.ops[len(static.steps)]
            raise self._mismatch(
                f"the backward pass of the program fails at {failed.type}.",
                failed,
                value=str(static.error),
            )
        self._compare_backward(static, matches, twins)
        return static

    def _mismatch(self, headline: str, operation: Operation | None, **fields: Any) -> TraceMismatch:
        location = fields.pop("location", None) or (operation.location if operation else None)
        layer = operation.layer if operation else ""
        return TraceMismatch(headline, location, layer=layer, on=self._sample.label, **fields)

    def _forward_mismatch(
        self,
        what: str,
        position: int,
        operation: Operation | None,
        static: StaticRun,
        /,
        **fields: str,
    ) -> TraceMismatch:
        escapes = self._escapes, self._eager.observer.escapes
        cause = forward_cause(self.forward, static.sizes, *escapes, position, self._is_first)
        return self._mismatch(f"eager and static {what}.", operation, **fields, **cause._asdict())

    def _compare_forward(self, static: StaticRun) -> Iterator[Match]:
        eager_ops = self._eager.program.ops
        own = [(i, op) for i, op in enumerate(eager_ops) if op.op not in _PLUMBING]
        ran = dict(static.steps)
        other = [op for op in self.forward.ops if op.op not in _PLUMBING]
        for number in range(max(len(own), len(other))):
            position, mine = own[number] if number < len(own) else (len(eager_ops), None)
            theirs = other[number] if number < len(other) else None
            left = _signature(mine, mine.attributes) if mine else "nothing more"
            right = (
                _signature(theirs, ran.get(theirs, theirs.attributes)) if theirs else "nothing more"
            )
            if mine is None or theirs is None or left != right or theirs not in ran:
                failure = f", which fails: {static.error}" if theirs and theirs not in ran else ""
                origin = f" from {theirs.location}" if theirs else ""
                what = f"ops first differ at op {position}"
                sides = {"eager": left, "static": right + origin + failure}
                raise self._forward_mismatch(what, position, mine or theirs, static, **sides)
            for value, twin in zip(mine.outputs, theirs.outputs, strict=True):
                seen = self._eager.value(value)
                if seen is not None and (
                    difference := self._tolerance.difference(
                        twin.name, seen, static.values[twin], _SIDES
                    )
                ):
                    what = f"values first differ at op {position} ({op_name(mine)})"
                    raise self._forward_mismatch(what, position, mine, static, value=difference)
            yield Match(position, mine, theirs)

    def _twins(self, matches: Sequence[Match]) -> dict[Value, Value]:
        """For values of the eager run, those of the program that have the same part in it."""
        mine, theirs = self._eager.program, self.forward
        twins = {
            a: b
            for _, x, y in matches
            for a, b in zip(x.inputs, y.inputs, strict=False)
            if a in mine._state and b in theirs._state
        }
        by_tensor = {x: value for value, x in theirs._state.items()}
        twins |= {value: by_tensor[x] for value, x in mine._state.items() if x in by_tensor}
        twins |= zip(mine._inputs, theirs._inputs, strict=True)
        for _, x, y in matches:
            twins |= zip(x.outputs, y.outputs, strict=True)
        for operation in mine.ops:
            if operation.op in _PLUMBING and (source := twins.get(operation.reads()[0])):
                twins[operation.outputs[0]] = source
        return twins

    def _compare_results(self, static: StaticRun, twins: dict[Value, Value]) -> None:
        eager, end = self._eager, len(self._eager.program.ops)
        if self._outputs is None:
            self._outputs = [self._last_alias(twins[value]) for value in eager.output_values]
        last = eager.program.ops[-1] if end else None
        if len(self._outputs) != len(eager.outputs):
            counts = {"eager": f"{len(eager.outputs)} tensors", "static": str(len(self._outputs))}
            raise self._forward_mismatch("results differ in number", end, last, static, **counts)
        pairs = [
            (f"output {i}", x, static.values[v])
            for i, (x, v) in enumerate(zip(eager.outputs, self._outputs, strict=True))
        ]
        for source in filter(twins.__contains__, eager.program._sources()):
            if source in eager.stored or twins[source] in self.forward._updates:
                mine = eager.stored.get(source, eager.sources[source])
                pairs.append(
                    (source.name, mine, static.values[self.forward._latest(twins[source])])
                )
        for name, mine, theirs in pairs:
            if difference := self._tolerance.difference(name, mine, theirs, _SIDES):
                raise self._forward_mismatch(
                    "results differ, though every op agrees", end, last, static, value=difference
                )

    def _last_alias(self, value: Value) -> Value:
        """In a program that was given, an output is wherever the plumbing after it ends."""
        for operation in self.forward.ops:
            is_read = operation.op in _PLUMBING and operation.inputs[0] is value
            if is_read and sum(value in other.inputs for other in self.forward.ops) == 1:
                value = operation.outputs[0]
        return value

    def _append_backward(self) -> None:
        whole, outputs = self.forward.clone(), self._outputs or []
        builder = StaticBuilder(whole)
        self._weights = [
            whole._add(whole._fresh_name("weights"), out.spec)
            if out.spec.dtype.kind == "f"
            else None
            for out in outputs
        ]
        targets = [value for value in whole._inputs if value.spec.dtype.kind == "f"]
        targets += [value for value, x in whole._state.items() if not x.stop_gradient]
        whole._inputs += filter(None, self._weights)
        seeds = [
            (out, builder.variable(w)) for out, w in zip(outputs, self._weights, strict=True) if w
        ]
        grads = differentiate(whole, seeds, targets)
        self.whole, self.grads = whole, {v: builder.value_of(grad) for v, grad in grads.items()}

    def _gradient_difference(
        self, static: StaticRun, value: Value, twin: Value, must_exist: bool
    ) -> str | None:
        mine, name = self._eager.grads.get(value), f"{twin.name}@GRAD"
        theirs = static.values[self.grads[twin]] if twin in self.grads else None
        if mine is None or theirs is None:
            present = theirs if mine is None else mine
            if present is None:
                return None
            if must_exist:
                return f"{name}: only {_SIDES[mine is None]} code computes it"
            mine, theirs = (zeros_like(present) if x is None else x for x in (mine, theirs))
        return self._tolerance.difference(name, mine, theirs, _SIDES)

    def _compare_backward(
        self, static: StaticRun, matches: list[Match], twins: dict[Value, Value]
    ) -> None:
        sources = filter(twins.__contains__, self._eager.program._sources())
        ends = {
            value: self._gradient_difference(static, value, twins[value], False)
            for value in sources
        }
        wrong = {value: difference for value, difference in ends.items() if difference}
        for _, mine, theirs in reversed(matches):
            # A view's gradient may take another route around a write, so only the rest must match.
            if issubclass(mine.op, ViewOp) or self._eager.value(mine.outputs[0]) is None:
                continue
            for value, twin in zip(mine.outputs, theirs.outputs, strict=True):
                if difference := self._gradient_difference(static, value, twin, True):
                    raise self._backward_mismatch(value, [*wrong.values(), difference][0], matches)
        for value, difference in wrong.items():
            raise self._backward_mismatch(value, difference, matches)

    def _backward_mismatch(
        self, value: Value, difference: str, matches: list[Match]
    ) -> TraceMismatch:
        """The op to blame is the one that last used the value, or else the one that made it."""
        users = [m for m in matches if value in m.eager.inputs] or [
            m for m in matches if value in m.eager.outputs
        ]
        position, operation, _ = users[-1] if users else (0, None, None)
        mine, theirs = cuts(self._eager.program), cuts(self.forward)
        lonely = [(*cut, "eagerly") for cut in mine if cut[0] not in dict(theirs)]
        lonely += [(*cut, "in the program") for cut in theirs if cut[0] not in dict(mine)]
        location, cause = (
            None,
            "a hook or PyLayer changes from call to call, or one side has a frozen parameter",
        )
        for location, what, side in lonely[:1]:
            cause = f"{location} {what}, but only {side}"
        return self._mismatch(
            f"eager and static gradients first differ at op {position} (the forward values agree).",
            operation,
            location=location,
            value=difference,
            cause=cause,
            fix="cut the gradient in both modes or neither, and keep state out of backward code",
        )
