"""Checking a layer or function: its forward and backward passes, on each set of inputs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from imperative.core import devices
from imperative.core.symbolic_sizes import hints
from imperative.ir.program import BACKWARD, FORWARD
from imperative.ops.batch_norm import BatchNorm
from imperative.ops.creation import Constant
from imperative.static.passes import FOLD_BATCH_NORM, Pass
from imperative.verify.arguments import FlatFunction
from imperative.verify.causes import cuts
from imperative.verify.comparison import Comparison
from imperative.verify.eager import SnapshotRun
from imperative.verify.findings.search import Search
from imperative.verify.passes import PassCheck
from imperative.verify.progress import Advance, progress
from imperative.verify.report import Report, Tolerance, TraceMismatch, counted, left_out
from imperative.verify.samples import GIVEN, Sample, refuse_fixed_sizes, steered
from imperative.verify.snapshots import InconclusiveError, Snapshotter
from imperative.verify.subject import StaticRun, Subject


def _refuse_unrepeatable(first: SnapshotRun, second: SnapshotRun, label: str) -> None:
    """The first run differed from the program, and the second does not. On the CPU, where kernels
    repeat bit for bit, that is rounding only if the two runs are the same."""
    for position, pair in enumerate(zip(first.program.ops, second.program.ops, strict=False)):
        for old, new in zip(pair[0].outputs, pair[1].outputs, strict=False):
            snapshots = [(first.values.get(old), second.values.get(new))]
            snapshots += [(first.grads.get(old), second.grads.get(new))]
            if any(a and b and not a.is_same(b) for a, b in snapshots):
                raise TraceMismatch(
                    f"two eager calls first differ at op {position} ({pair[0].name}), in its "
                    "value or its gradient.",
                    pair[0].location,
                    layer=pair[0].layer,
                    on=label,
                    cause="the code does something else in some calls: a Python counter or flag",
                    fix="keep state in a buffer that is changed in place",
                )


def _record_of(run: SnapshotRun) -> list[Any] | None:
    """All that Python has put into a run: its ops, their wiring and their constants.

    Two runs with one record are the same function of their inputs. There is no record if Python
    also runs inside an op, or if the code asks which mode it is in.
    """
    program = run.program
    if run.observer.mode_query or any(each.op.is_opaque and each.inputs for each in program.ops):
        return None
    record: list[Any] = [repr([program.inputs, program.updates, run.output_values])]
    record += [x.tobytes() if isinstance(x, np.ndarray) else repr(x) for x in run.others]
    for each in program.ops:
        settings = None if each.op is Constant else hints(each.attributes)
        constants = [] if each.inputs else [run.values.get(value) for value in each.outputs]
        record += each.op, each.is_differentiable, each.input_arg_names, settings
        record += [x and (x.spec, x.digest) for x in constants]
    return [*record, *map(id, program.state.values())]


class _Check:
    def __init__(
        self,
        function: FlatFunction,
        subject: Subject,
        search: Search,
        passes: Sequence[Pass],
        tolerance: Tolerance,
        quick: bool,
    ) -> None:
        self._function, self._subject, self._passes = function, subject, passes
        self._search, self._tolerance, self._quick = search, tolerance, quick
        self._snapshot = Snapshotter()  # until checksums prove too strict, as they may on a GPU
        # The gradient of an image takes a kernel that training does not use, and so has to compile.
        is_trained = any(not x.stop_gradient for x in subject.forward.state.values())
        self._differentiates_inputs = not (quick and is_trained and all(function.are_stopped))
        self._known_cuts: list[Any] = []  # of the runs whose gradients have been compared
        self._record: list[Any] | None = None  # in a quick check, of the last run that agreed
        self._reads: dict[Any, str] = {}
        self._failures: list[tuple[Sample, Exception]] = []

    def _call(self, sample: Sample, with_gradients: bool) -> SnapshotRun:
        how = self._snapshot, with_gradients, self._differentiates_inputs
        if not with_gradients or sample.label != GIVEN:
            return SnapshotRun(self._function, sample.tensors, *how)
        observer_with = functools.partial(self._search.observer, self._subject.forward)
        return SnapshotRun(self._function, sample.tensors, *how, observer_with)

    def _eager_run(self, sample: Sample) -> SnapshotRun:
        """A quick check takes gradients once, and again only if they are cut in other places."""
        is_first = not self._known_cuts
        eager = self._call(sample, with_gradients=is_first or not self._quick)
        if not self._quick or (own := cuts(eager.program)) in self._known_cuts:
            return eager
        self._known_cuts.append(own)
        if is_first:
            if self._differentiates_inputs or own == cuts(self._subject.forward):
                return eager
            self._differentiates_inputs = True  # whose gradients may be the ones that are lost
        return self._call(sample, with_gradients=True)

    def _compare(self, sample: Sample, eager: SnapshotRun) -> StaticRun:
        try:
            return Comparison(self._subject, sample, eager, self._tolerance).run()
        except InconclusiveError:
            self._snapshot = self._snapshot.keeping_values()
        again = self._call(sample, eager.with_gradients)
        static = Comparison(self._subject, sample, again, self._tolerance).run()
        if devices.current() == devices.CPU:
            _refuse_unrepeatable(eager, again, sample.label)
        return static

    @functools.cached_property
    def _training(self) -> PassCheck:
        return PassCheck(self._subject.whole, self._subject.results(), self._passes)

    @functools.cached_property
    def _inference(self) -> PassCheck | None:
        """Batch norm is only folded into a convolution whose result no backward pass reads."""
        forward = self._subject.forward
        if FOLD_BATCH_NORM in self._passes and any(step.op is BatchNorm for step in forward.ops):
            return PassCheck(forward, self._subject.outputs or [], self._passes)
        return None

    def _check_passes(self, sample: Sample, plain: StaticRun, is_first: bool) -> None:
        how = plain, sample.label, self._tolerance, is_first
        if plain.program is self._subject.whole:
            self._training.run(plain.sources, *how)
        if self._inference is not None:
            self._inference.run(self._subject.sources(sample.tensors), *how)

    def _check(self, sample: Sample, is_first: bool, advance: Advance) -> None:
        advance(f"the eager code on {sample.label}")
        try:
            eager = self._eager_run(sample)
        except Exception as error:
            if not sample.is_invented:
                raise
            self._failures.append((sample, error))
            return
        if not eager.outputs:
            raise ValueError(
                "check_trace: the code returns no tensor, so there is nothing to check"
            )
        for graph_break in eager.observer.graph_breaks:
            if graph_break.location and graph_break.seen is not None:
                self._reads[graph_break.location] = graph_break.location.quoted()
        advance(f"the program on {sample.label}")
        record = _record_of(eager) if self._quick and not self._passes else None
        if record is not None and record == self._record:
            return
        plain, self._record = self._compare(sample, eager), record
        del eager
        if self._passes:
            advance(f"the passes on {sample.label}")
            self._check_passes(sample, plain, is_first)
        if is_first and not self._quick:
            advance("the compiled graph")
            self._training.run_compiled(plain.sources, sample.label)

    def _summary(self, count: int) -> str:
        roles = [operation.role for operation in self._subject.whole.ops]
        forward, backward = roles.count(FORWARD), roles.count(BACKWARD)
        sets, passes = counted(count, "input set"), counted(len(self._passes), "pass")
        if not self._quick:
            agreeing = f"{forward} forward and {backward} backward ops"
            return f"trace check passed: {agreeing} agree on {sets}, and after {passes}"
        return (
            f"quick trace check passed: {forward} forward ops agree on {sets}, and {backward} "
            f"backward ops on {len(self._known_cuts)}{f', and after {passes}' * bool(self._passes)}"
            f"; {left_out(self._passes)}"
        )

    def run(self, samples: Sequence[Sample]) -> Report:
        count, stages = 0, 3 if self._passes else 2
        with progress(stages * len(samples) + (not self._quick)) as advance:
            for sample in steered(samples, self._failures):
                self._check(sample, sample is samples[0], advance)
                count += 1
        refuse_fixed_sizes(samples, self._failures)
        notes = [f"the eager code refuses {x.label}: {error}" for x, error in self._failures]
        return Report(self._summary(count - len(notes)), list(self._reads.values()), notes)


def compare_on(
    samples: Sequence[Sample],
    function: FlatFunction,
    subject: Subject,
    search: Search,
    passes: Sequence[Pass],
    tolerance: Tolerance,
    quick: bool = False,
) -> Report:
    """Compare the eager code with the program on each sample, and the program with its passes."""
    return _Check(function, subject, search, passes, tolerance, quick).run(samples)
