"""`check_trace`: do the eager code and its static program agree?"""

from collections.abc import Callable, Sequence
from typing import Any

from imperative.autograd.control_ops import steering
from imperative.autograd.engine import TAKES_GRADIENT
from imperative.core.arguments import number
from imperative.core.modes import changed
from imperative.core.symbolic_sizes import declared_shape
from imperative.core.tensor import Tensor, shape_of, spec_of
from imperative.ir.program import Program
from imperative.jit.static_function import StaticFunction
from imperative.static.executor import CompiledProgram
from imperative.static.inputs import fits
from imperative.static.passes import BuildStrategy, pipeline_of
from imperative.verify.eager import EagerRun, checking
from imperative.verify.forward_backward import compare_on
from imperative.verify.numeric import compare_with_slopes
from imperative.verify.report import Report, Tolerance, TraceMismatch, counted
from imperative.verify.samples import (
    GIVEN,
    Axes,
    Sample,
    as_tensors,
    branch_samples,
    given_samples,
    invented_samples,
)
from imperative.verify.step import StepCheck
from imperative.verify.subject import Subject


def _forward_part(program: Program, samples: Sequence[Sample]) -> tuple[Program, Axes]:
    """The forward ops of a program that the user gives, with the axes that it leaves open."""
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
    forward = program.clone()
    forward.keep_only_forward({})
    return forward, [[axis for axis, n in enumerate(shape) if n == -1] for shape in declared]


def _declared_axes(function: Any, inputs: list[Tensor], others: Sequence[Sample]) -> Axes:
    """Those that `to_static`'s input_spec leaves open, and those that vary in check_inputs."""
    static = getattr(function, "forward", function)
    specified = static._dynamic_axes(inputs) if isinstance(static, StaticFunction) else None  # noqa: SLF001
    return [
        [
            axis
            for axis, size in enumerate(x.shape)
            if (specified and axis in specified[i])
            or any(other.tensors[i].shape[axis] != size for other in others)
        ]
        for i, x in enumerate(inputs)
    ]


def _refuse_rebinding(trace: EagerRun) -> None:
    for layer, name, old, location in trace.observer.replaced:
        if any(old is state for state in trace.program.state.values()):
            raise TraceMismatch(
                f"eager code updates {name!r} of {type(layer).__name__}, and a trace would not.",
                location,
                cause="the attribute is given a new tensor, and the program keeps the old one",
                fix=f"change it in place: self.{name}.set_value(...)",
            )


def _is_step(function: Any, trace: EagerRun | None) -> bool:
    """Whether it calls `backward`, or is compiled with the gradients that it takes."""
    if trace is None:
        return False
    static = getattr(function, "forward", function)
    is_whole = isinstance(static, StaticFunction) and static._options.full_graph  # noqa: SLF001
    takes_gradient = any(each.what == TAKES_GRADIENT for each in trace.observer.graph_breaks)
    return trace.observer.calls_backward or (is_whole and takes_gradient)


def _subject_of(
    function: Callable[..., Any], given: list[Sample], program: Program | None
) -> tuple[Subject, Axes]:
    if program is not None:
        forward, axes = _forward_part(program, given)
        return Subject(forward), axes
    inputs = given[0].tensors
    axes = _declared_axes(function, inputs, given)
    trace = EagerRun(
        function, inputs, is_eager=False, axes=axes, with_gradients=False, keeps_values=False
    )
    _refuse_rebinding(trace)
    return Subject(trace.program, trace), axes


def check_trace(
    layer_or_function: Callable[..., Any],
    inputs: Sequence[Any],
    *,
    check_inputs: Sequence[Any] = (),
    program: Program | CompiledProgram | None = None,
    numeric: bool = False,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    build_strategy: BuildStrategy | None = None,
) -> Report:
    """Check eager code and its lazy gradient graph against a static trace, or against `program`.

    Both run on `inputs`, on each list in `check_inputs` and on fresh inputs. Their ops, values,
    gradients and updated state must agree, also after each pass of `build_strategy` (by default
    all). `numeric` adds `gradcheck`. Returns a report, or raises `TraceMismatch` at the first
    difference. Weights, gradients, statistics and random state are left as they were.

    A function that calls `backward` is checked as a compiled step: a few eager
    steps and as many compiled ones must leave the same results, weights and optimizer state.
    """
    if not callable(layer_or_function):
        raise TypeError(
            f"check_trace needs a layer or function, got {type(layer_or_function).__name__}"
        )
    tolerance = Tolerance(number(rtol, "rtol", low=0), number(atol, "atol", low=0))
    if isinstance(program, CompiledProgram):
        build_strategy = build_strategy or program._strategy  # noqa: SLF001
        program = program._program
    if not isinstance(program, Program | None):
        raise TypeError(f"check_trace: program must be a Program, got {type(program).__name__}")
    passes = pipeline_of(build_strategy or BuildStrategy(enable_addto=True))
    with checking(), changed(steering, "branches", ()), changed(steering, "most_iterations", None):
        tensors = as_tensors(inputs, "inputs")
        given = [Sample(GIVEN, tensors), *given_samples(tensors, check_inputs)]
        subject, axes = _subject_of(layer_or_function, given, program)
        has_reads = subject.trace is not None and bool(subject.trace.observer.graph_breaks)
        samples: tuple[Sample, ...] = (
            *given,
            *invented_samples(tensors, axes, with_other_integers=has_reads),
        )
        samples += tuple(branch_samples(tensors, subject.forward))
        if _is_step(layer_or_function, subject.trace):
            if numeric:
                raise ValueError("check_trace: numeric=True is for a loss, not a whole step")
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            are_stopped = [getattr(x, "stop_gradient", True) for x in listed]
            return StepCheck(layer_or_function, axes, are_stopped, tolerance).run(samples, passes)
        report = compare_on(samples, layer_or_function, subject, passes, tolerance)
        if numeric:
            count = max(compare_with_slopes(layer_or_function, s.tensors, tolerance) for s in given)
            report.summary += f"; finite differences agree for {counted(count, 'tensor')}"
    return report
