"""The static side of a check: a program, its backward pass, and runs that show every value."""

import contextlib
import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from imperative.autograd.api import differentiate
from imperative.core import devices
from imperative.core.dtypes import is_inexact
from imperative.core.modes import no_grad
from imperative.core.symbolic_sizes import Sizes
from imperative.core.tensor import Tensor, resolved, spec_of
from imperative.ir.interpreter import interpret
from imperative.ir.plan import Plan, Step
from imperative.ir.program import Program, Value
from imperative.ir.static_builder import StaticBuilder
from imperative.ops.formulas import fusing_as_in_a_trace
from imperative.verify.eager import EagerRun, SnapshotRun, same_draws
from imperative.verify.snapshots import Snapshot, Snapshotter


@dataclass
class StaticRun:
    sources: dict[Value, Tensor]
    snapshotter: Snapshotter
    sizes: Sizes
    program: Program
    steps: list[Step] = field(default_factory=list)
    values: dict[Value, Snapshot] = field(default_factory=dict)  # as they were when they were made
    ends: dict[Value, Snapshot] = field(default_factory=dict)  # as they are when the run is over
    error: Exception | None = None

    def snapshot(self, value: Value) -> Snapshot:
        """Of a value that an op made, or of a source."""
        if value in self.values:
            return self.values[value]
        return self.snapshotter(self.sources[value])


def _exposed(program: Program) -> set[Value]:
    """The values whose memory an op may overwrite, rightly or not."""
    exposed: set[Any] = set()
    for operation in reversed(program.ops):
        op, inputs = operation.op, operation.inputs
        exposed.update([operation.buffer], (inputs[i] for i in operation.in_place))
        if op.is_opaque:
            exposed.update(inputs)
        elif op.shares is not None and operation.outputs[0] in exposed:
            exposed.add(inputs[op.shares])
    for operation in program.ops:
        if operation.op.shares is not None and operation.inputs[operation.op.shares] in exposed:
            exposed.add(operation.outputs[0])
    return exposed


class Inspector:
    """Runs a program op by op, takes a snapshot of each value, and frees it after its last use.

    The values in `keep` last to the end, and get another snapshot there.
    """

    def __init__(self, program: Program, keep: Collection[Value] = ()) -> None:
        self.program, self._keep = program, keep
        self._exposed = _exposed(program)
        self._checks: dict[Any, Any] = {}  # which the plans share
        self._dead: list[set[Value]] = []  # after each op
        # Where a pass has said when to free a value, that is part of what is being checked.
        later = {*keep, *(value for operation in program.ops for value in operation.frees)}
        for operation in reversed(program.ops):
            self._dead.append({*operation.reads(), *operation.makes()} - later)
            later |= self._dead[-1]
        self._dead.reverse()

    def run(self, sources: dict[Value, Tensor], snapshot: Snapshotter) -> StaticRun:
        """Gets as far as it can, and changes no source."""
        specs = {value: spec_of(x) for value, x in sources.items()}
        plan = Plan(self.program, specs, is_lenient=True, checks=self._checks)
        run = StaticRun(sources, snapshot, plan.sizes, self.program)
        copied = self._exposed.union(self.program.inputs)
        arrays = {
            value: devices.copied(x._data) if value in copied else x._data
            for value, x in zip(sources, map(resolved, sources.values()), strict=True)
        }
        try:
            with same_draws(), no_grad():
                for operation, attributes, *_ in interpret(plan, arrays):
                    for value in operation.makes():
                        run.values[value] = snapshot(arrays[value], value in self._exposed)
                    for value in self._dead[len(run.steps)]:
                        del arrays[value]
                    run.steps.append((operation, attributes))
            for value in filter(arrays.__contains__, self._keep):
                may_differ = value in self._exposed or value not in run.values
                run.ends[value] = snapshot(arrays[value]) if may_differ else run.values[value]
        except Exception as error:
            run.error = error
        return run


class Subject:
    """The program under test. One that the user gave has no `trace`, and no `outputs` as yet."""

    def __init__(self, forward: Program, trace: EagerRun | None = None) -> None:
        self.forward, self.trace = forward, trace
        self.outputs = trace.output_values if trace else None
        self.whole = forward  # until the backward pass is appended
        self.grads: dict[Value, Value] = {}
        self._weights: dict[int, Value] = {}  # the input that weights each float output
        self._inspector = functools.cache(Inspector)

    def run(self, inputs: Sequence[Tensor], eager: SnapshotRun) -> StaticRun:
        """As the eager code ran: with its output weights, if it had a backward pass.

        There is none here until the outputs are known.
        """
        if not eager.with_gradients or self.outputs is None:
            return self._inspector(self.forward).run(self.sources(inputs), eager.snapshot)
        if self.whole is self.forward:
            self._append_backward(eager.differentiates_inputs)
        sources = self.sources(inputs, eager.weights)
        return self._inspector(self.whole).run(sources, eager.snapshot)

    def _append_backward(self, to_inputs: bool) -> None:
        whole, outputs = self.forward.clone(), self.outputs or []
        targets = [value for value in whole.inputs if to_inputs and is_inexact(value.spec.dtype)]
        targets += [value for value, x in whole.state.items() if not x.stop_gradient]
        for i, out in enumerate(outputs):
            if is_inexact(out.spec.dtype):
                self._weights[i] = whole.new_value("weights", out.spec)
        whole.inputs += self._weights.values()
        builder = StaticBuilder(whole)
        seeds = [(outputs[i], builder.variable(value)) for i, value in self._weights.items()]
        # Fused gradient rules round differently, and a trace uses them as the eager code does.
        with fusing_as_in_a_trace() if self.trace else contextlib.nullcontext():
            grads = differentiate(whole, seeds, targets)
        self.whole, self.grads = whole, {v: builder.value_of(grad) for v, grad in grads.items()}

    def sources(
        self, inputs: Sequence[Tensor], weights: Sequence[Tensor | None] = ()
    ) -> dict[Value, Tensor]:
        sources = dict(zip(self.forward.inputs, inputs, strict=True))
        sources |= {value: resolved(x) for value, x in self.forward.state.items()}
        given = {i: w for i, w in enumerate(weights) if w is not None}
        return sources | {value: given[i] for i, value in self._weights.items() if i in given}

    def results(self) -> list[Value]:
        """What a user would fetch."""
        trained = [value for value in self.forward.sources() if value in self.grads]
        return [*(self.outputs or ()), *[self.grads[value] for value in trained]]
