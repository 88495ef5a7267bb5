"""`check_trace`: do the eager code and its static program agree?"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from imperative.autograd.control_ops import steering
from imperative.core.arguments import number
from imperative.core.modes import changed, modes
from imperative.core.symbolic_sizes import declared_shape
from imperative.core.tensor import shape_of, spec_of
from imperative.ir.program import BACKWARD, FORWARD, Program
from imperative.jit.draws import DrawWatch, watching
from imperative.jit.static_function import StaticFunction
from imperative.ops.formulas import Fused
from imperative.static.executor import CompiledProgram
from imperative.static.inputs import fits
from imperative.static.passes import BuildStrategy, Pass, pipeline_of
from imperative.verify.arguments import FlatFunction
from imperative.verify.eager import EagerRun, checking, sparing_inputs
from imperative.verify.findings.search import Search
from imperative.verify.first_call import refusing_draws, seeding_notes, settled_run
from imperative.verify.forward_backward import compare_on
from imperative.verify.numeric import compare_with_slopes
from imperative.verify.own_ops import checking_own_ops
from imperative.verify.report import Report, Tolerance, TraceMismatch, counted
from imperative.verify.samples import (
    GIVEN,
    Axes,
    Inventor,
    Sample,
    branch_samples,
    steered,
)
from imperative.verify.step import StepCheck
from imperative.verify.subject import Subject


def _program_axes(program: Program, samples: Sequence[Sample]) -> Axes:
    """Those that a program of the user's leaves open. It must take all the samples."""
    declared = [declared_shape(v.spec.shape) for v in program.inputs]
    for label, tensors, *_ in samples:
        if len(tensors) != len(declared) or not all(
            fits(shape, shape_of(x)) and value.spec.dtype == spec_of(x).dtype
            for value, shape, x in zip(program.inputs, declared, tensors, strict=True)
        ):
            raise ValueError(
                f"check_trace: the program takes {program.inputs}, in that order, and "
                f"{label} are {[spec_of(x) for x in tensors]}"
            )
    return [[axis for axis, n in enumerate(shape) if n == -1] for shape in declared]


def _forward_part(program: Program, calls_grad: bool) -> Program:
    forward = program.clone()
    if calls_grad:  # then its gradients are part of what the code computes
        forward.ops = [
            dataclasses.replace(each, role=FORWARD) if each.role == BACKWARD else each
            for each in forward.ops
        ]
    forward.keep_only_forward({})
    return forward


def _declared_axes(code: Any, function: FlatFunction) -> Axes:
    """Those that `to_static`'s input_spec leaves open, and those that vary in check_inputs."""
    static, specified = getattr(code, "forward", code), {}
    if isinstance(static, StaticFunction):
        listed = function.at_each_path()
        specified = dict(zip(map(id, listed), static._dynamic_axes(listed), strict=True))  # noqa: SLF001
    return [
        [
            axis
            for axis, size in enumerate(x.shape)
            if axis in specified.get(id(x), ())
            or any(other[i].shape[axis] != size for other in function.other_sets)
        ]
        for i, x in enumerate(function.tensors)
    ]


def _refuse_untraceable(trace: EagerRun) -> None:
    if lost := trace.observer.loses_graph:
        raise TraceMismatch(
            "eager code can differentiate a gradient again here, and a trace could not.",
            lost.location,
            cause=f"it {lost.what}",
            fix="write that part as ordinary ops or a CustomOp; gradcheck takes it as it is",
        )
    if read := trace.observer.reads_draw:
        raise TraceMismatch(
            "Python reads a random tensor, which a trace cannot do.",
            read.location,
            cause="a trace keeps the numbers, or the branch, that one call drew",
            fix="keep it a tensor, and choose with paddle.where or static.nn.cond",
        )
    for layer, name, old, location in trace.observer.replaced:
        if any(old is state for state in trace.program.state.values()):
            raise TraceMismatch(
                f"eager code updates {name!r} of {type(layer).__name__}, and a trace would not.",
                location,
                cause="the attribute is given a new tensor, and the program keeps the old one",
                fix=f"change it in place: self.{name}.set_value(...)",
            )


def _subject_of(
    function: FlatFunction, axes: Axes, program: Program | None, watch: DrawWatch, search: Search
) -> Subject:
    if program is not None:
        run = settled_run(function, function.tensors, watch)
        return Subject(_forward_part(program, bool(run.observer.grad_calls)))
    trace = settled_run(function, function.tensors, watch, search.tracer, axes)
    _refuse_untraceable(trace)
    if trace.observer.calls_backward:
        search.take_trace(trace.observer)
    return Subject(trace.program, trace)


def _fresh_samples(
    function: FlatFunction, subject: Subject, axes: Axes, quick: bool
) -> list[Sample]:
    graph_breaks = subject.trace.observer.graph_breaks if subject.trace else []
    has_reads = any(each.seen is not None for each in graph_breaks)
    inventor = Inventor(function.tensors, axes, function.ranges)
    if quick:
        return list(inventor.few(has_reads))
    return [*inventor.many(has_reads), *branch_samples(function.tensors, subject.forward)]


def _program_and_passes(
    program: Program | CompiledProgram | None, strategy: BuildStrategy | None, quick: bool
) -> tuple[Program | None, Sequence[Pass]]:
    if isinstance(program, CompiledProgram):
        strategy = strategy or program._strategy  # noqa: SLF001
        program = program._program
    if not isinstance(program, Program | None):
        raise TypeError(f"check_trace: program must be a Program, got {type(program).__name__}")
    if strategy is None and quick:
        return program, ()
    return program, pipeline_of(strategy or BuildStrategy(enable_addto=True))


@contextlib.contextmanager
def _unsteered() -> Iterator[None]:
    with changed(steering, "branches", ()), changed(steering, "most_iterations", None):
        yield


@dataclasses.dataclass
class _TraceCheck:
    code: Any  # as the user gave it
    function: FlatFunction
    program: Program | None
    passes: Sequence[Pass]
    tolerance: Tolerance
    quick: bool
    fresh_inputs: bool
    numeric: bool
    forward: Program | None = None  # once there is one to check

    def _compare(self, given: list[Sample], watch: DrawWatch, search: Search) -> Report:
        function, program, quick = self.function, self.program, self.quick
        if program is None:
            axes = _declared_axes(self.code, function)
        else:
            axes = _program_axes(program, given)
        # Eager code fuses by the size that it meets, and a program by the one that it was made for.
        # Fused gradients round differently, so where the two sizes may differ, neither side fuses.
        is_fused = program is not None and any(each.op is Fused for each in program.ops)
        with changed(modes, "fuses", is_fused or not (program is not None or any(axes))):
            subject = _subject_of(function, axes, program, watch, search)
            self.forward = subject.forward
            fresh = _fresh_samples(function, subject, axes, quick) if self.fresh_inputs else []
            samples = given + fresh
            if subject.trace is None or not subject.trace.observer.calls_backward:
                how = self.passes, self.tolerance, quick
                return compare_on(samples, function, subject, search, *how)
            if self.numeric:
                raise ValueError("check_trace: numeric=True is for a loss, not a whole step")
            check = StepCheck(function, axes, function.are_stopped, self.tolerance, quick=quick)
            report = check.run(samples, self.passes)
        if obstacle := function.obstacle_to_compiling():
            report.notes.append(f"to_static would run this step eagerly, as {obstacle}")
        return report

    def run(self) -> Report:
        function, tolerance = self.function, self.tolerance
        given = [Sample(GIVEN, function.tensors)]
        given += [Sample(f"check_inputs[{i}]", x) for i, x in enumerate(function.other_sets)]
        search = Search(function, function.tensors, self.code)
        with _unsteered(), checking_own_ops(tolerance, self.quick) as own_ops:
            try:
                with refusing_draws() as watch:
                    report = self._compare(given, watch, search)
            except TraceMismatch as mismatch:
                search = Search(function, function.tensors, self.code)  # the last may be half done
                with _unsteered(), watching():
                    mismatch.findings = search.findings(self.forward, self.quick)
                raise
            report.notes += seeding_notes(watch)
            with watching(most_calls=1):  # since code with a fixed seed moves its generators
                report.notes += own_ops.compare()
                if self.numeric:
                    count = max(
                        compare_with_slopes(function, x.tensors, tolerance) for x in steered(given)
                    )
                    report.summary += f"; finite differences agree for {counted(count, 'tensor')}"
            with watching():  # since the layer's other mode may draw
                report.findings = search.findings(self.forward, self.quick)
            report.notes += search.notes
        return report


def check_trace(
    layer_or_function: Callable[..., Any],
    inputs: Any,
    *,
    kwargs: Mapping[str, Any] | None = None,
    check_inputs: Sequence[Any] = (),
    quick: bool = False,
    fresh_inputs: bool = True,
    ranges: Mapping[int | str, Any] | Sequence[Any] | None = None,
    program: Program | CompiledProgram | None = None,
    numeric: bool = False,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    build_strategy: BuildStrategy | None = None,
) -> Report:
    """Check that eager code and its gradients agree with a static trace of the same code.

    Both sides run on the given inputs and on fresh ones that the check makes up. Their ops, values,
    gradients and updated state must agree. A function that calls `backward` is checked as a
    training step: a few eager steps and as many compiled ones must give the same results, weights
    and optimizer state. Weights, gradients, statistics and random states are left as they were.

    Args:
        inputs: A list of the positional arguments. Tensors and arrays may be nested in lists,
            tuples, dicts, dataclasses and other objects. Anything else is a constant of the trace.
        kwargs: The keyword arguments, which may be nested too.
        check_inputs: More lists like `inputs`, each of which may end with a dict of keyword
            arguments. An axis that has another size in one of them is traced as open.
        quick: Try fewer inputs, and leave out the optimisation passes and the compiled graph.
        fresh_inputs: If False, the code only runs on `inputs` and `check_inputs`.
        ranges: The valid `(low, high)` of inputs, by position, name or path, as in
            `{"coords": (0, 31)}`. Both ends are included, and None leaves one open. Fresh inputs
            stay inside, and given ones that do not are refused.
        program: A program to check in place of a new trace.
        numeric: Also compare gradients with finite differences, as `gradcheck` does.
        rtol: Elements may differ by `atol + rtol * m`, where `m` is the largest magnitude in
            their tensor.
        build_strategy: The passes after which results must still agree. The default is all of
            them, or none with `quick`.

    Returns:
        A report to print. Its `findings` are probable mistakes that are no mismatch, such as a
        parameter that gets no gradient.

    Raises:
        TraceMismatch: At the first difference, with its line, its likely cause and a remedy. It
            lists the findings too.

    >>> report = paddle.check_trace(nn.Linear(3, 2), [paddle.randn([4, 3])], quick=True)
    >>> "passed" in report.summary
    True
    """
    tolerance = Tolerance(number(rtol, "rtol", low=0), number(atol, "atol", low=0))
    program, passes = _program_and_passes(program, build_strategy, quick)
    with checking():
        function = FlatFunction(layer_or_function, inputs, kwargs, check_inputs, ranges, program)
        check = _TraceCheck(
            layer_or_function, function, program, passes, tolerance, quick, fresh_inputs, numeric
        )
        return sparing_inputs(function, check.run)
