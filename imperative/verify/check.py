"""`check_trace`: do the eager code and its static program agree?"""

from collections.abc import Callable, Sequence
from typing import Any

from imperative.core.arguments import number
from imperative.core.dispatch import shape_of, spec_of
from imperative.core.program import BACKWARD, FORWARD, Program
from imperative.core.symbols import declared_shape
from imperative.core.tensor import Tensor
from imperative.jit.static_function import StaticFunction
from imperative.static.executor import CompiledProgram
from imperative.static.inputs import fits
from imperative.static.passes import BuildStrategy
from imperative.verify.comparison import Comparison
from imperative.verify.eager import Run, checking
from imperative.verify.numeric import compare_with_slopes
from imperative.verify.passes import PassCheck
from imperative.verify.report import Report, Tolerance, TraceMismatch, counted
from imperative.verify.samples import Axes, Sample, as_tensors, given_samples, invented_samples


def _forward_part(program: Program, samples: Sequence[Sample]) -> tuple[Program, Axes]:
    """Of a program that the user gives, with the axes that it leaves open."""
    declared = [declared_shape(v.spec.shape) for v in program._inputs]
    for label, tensors, _ in samples:
        if len(tensors) != len(declared) or not all(
            fits(shape, shape_of(x)) and value.spec.dtype == spec_of(x).dtype
            for value, shape, x in zip(program._inputs, declared, tensors, strict=True)
        ):
            raise ValueError(
                f"check_trace: the program takes {program._inputs}, in that order, and "
                f"{label} are {[spec_of(x) for x in tensors]}"
            )
    forward = program.clone()
    forward._keep_only_forward({})
    return forward, [[axis for axis, n in enumerate(shape) if n == -1] for shape in declared]


def _declared_axes(function: Any, inputs: list[Tensor], others: Sequence[Sample]) -> Axes:
    """Those that `to_static`'s input_spec leaves open, and those that vary in check_inputs."""
    static = getattr(function, "forward", function)
    specified = static._dynamic_axes(inputs) if isinstance(static, StaticFunction) else None
    return [
        [
            axis
            for axis, size in enumerate(x.shape)
            if (specified and axis in specified[i])
            or any(other.tensors[i].shape[axis] != size for other in others)
        ]
        for i, x in enumerate(inputs)
    ]


def _refuse_rebinding(trace: Run) -> None:
    for layer, name, old, location in trace.observer.replaced:
        if any(old is state for state in trace.program._state.values()):
            raise TraceMismatch(
                f"eager code updates {name!r} of {type(layer).__name__}, and a trace would not.",
                location,
                cause="the attribute is given a new tensor, and the program keeps the old one",
                fix=f"change it in place: self.{name}.set_value(...)",
            )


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
    """
    if not callable(layer_or_function):
        raise TypeError(
            f"check_trace needs a layer or function, got {type(layer_or_function).__name__}"
        )
    tolerance = Tolerance(number(rtol, "rtol", low=0), number(atol, "atol", low=0))
    if program is not None:
        compiled = (
            program
            if isinstance(program, CompiledProgram)
            else CompiledProgram(program, BuildStrategy(enable_addto=True))
        )
        program, build_strategy = compiled._program, build_strategy or compiled._strategy
    passes = (build_strategy or BuildStrategy(enable_addto=True))._pipeline()
    with checking():
        tensors = as_tensors(inputs, "inputs")
        given = [Sample("the given inputs", tensors), *given_samples(tensors, check_inputs)]
        if program is None:
            axes = _declared_axes(layer_or_function, tensors, given)
            trace = Run(
                layer_or_function,
                tensors,
                is_eager=False,
                axes=axes,
                with_gradients=False,
                keeps_values=False,
            )
            _refuse_rebinding(trace)
            comparison = Comparison(
                trace.program, trace.output_values, trace.observer.escapes, tolerance
            )
        else:
            forward, axes = _forward_part(program, given)
            comparison = Comparison(forward, None, [], tolerance)

        report, pass_check, count = Report(""), None, 0
        for sample in *given, *invented_samples(tensors, axes):
            try:
                eager = Run(layer_or_function, sample.tensors, is_eager=True)
            except Exception as error:
                if not sample.is_invented:
                    raise
                report.notes.append(f"the eager code refuses {sample.label}: {error}")
                continue
            if not eager.outputs:
                raise ValueError(
                    "check_trace: the code returns no tensor, so there is nothing to check"
                )
            plain = comparison.compare(sample, eager, is_first=count == 0)
            assert comparison.whole is not None
            pass_check = pass_check or PassCheck(comparison.whole, comparison.results(), passes)
            pass_check.run(comparison.sources(sample, eager), plain, sample.label, tolerance)
            report.reads += [
                f"{e.location.quoted()}"
                for e in eager.observer.escapes
                if e.location and e.seen is not None
            ]
            count += 1
        sloped = compare_with_slopes(layer_or_function, tensors, tolerance) if numeric else 0

    assert comparison.whole is not None
    roles = [operation.role for operation in comparison.whole.ops]
    report.reads = list(dict.fromkeys(report.reads))
    report.summary = (
        f"trace check passed: {roles.count(FORWARD)} forward and {roles.count(BACKWARD)} backward "
        f"ops agree on {counted(count, 'input set')}, and after {counted(len(passes), 'pass')}"
        + (f"; finite differences agree for {counted(sloped, 'tensor')}" if numeric else "")
    )
    return report
