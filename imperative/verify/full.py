"""The full check: every value and gradient on each set of inputs, also after each pass."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from imperative.autograd.control_ops import steering
from imperative.core.errors import raising_location
from imperative.ir.program import BACKWARD, FORWARD
from imperative.ops.batch_norm import BatchNorm
from imperative.static.passes import FOLD_BATCH_NORM, Pass
from imperative.verify.comparison import Comparison
from imperative.verify.eager import EagerRun
from imperative.verify.passes import PassCheck
from imperative.verify.report import Report, Tolerance, TraceMismatch, counted
from imperative.verify.samples import (
    Sample,
)
from imperative.verify.subject import Subject, run_program

_MOST_ITERATIONS = 100


def refuse_fixed_sizes(
    samples: Sequence[Sample], failures: Sequence[tuple[Sample, Exception]]
) -> None:
    def is_resized(sample: Sample) -> bool:
        return [x.shape for x in sample.tensors] != [x.shape for x in samples[0].tensors]

    refused = [(sample, error) for sample, error in failures if is_resized(sample)]
    if refused and len(refused) == sum(map(is_resized, samples)):
        sample, error = refused[0]
        raise TraceMismatch(
            "a size is declared open, but the code takes no other that was tried.",
            raising_location(error),
            on=sample.label,
            value=str(error),
            cause="the size is written into the code",
            fix="use x.shape[i] or -1 for it, or pass a size that works in check_inputs",
        ) from error


def steered(samples: Sequence[Sample]) -> Iterator[Sample]:
    """A loop may never end on invented inputs, so both sides leave it after as many iterations."""
    for sample in samples:
        steering.branches = sample.branches
        steering.most_iterations = _MOST_ITERATIONS if sample.is_invented else None
        yield sample
    steering.branches, steering.most_iterations = (), None


def compare_on(
    samples: Sequence[Sample],
    function: Callable[..., Any],
    subject: Subject,
    passes: Sequence[Pass],
    tolerance: Tolerance,
) -> Report:
    reads, notes, pass_check, count = {}, [], None, 0
    failures: list[tuple[Sample, Exception]] = []
    folds = FOLD_BATCH_NORM in passes and any(step.op is BatchNorm for step in subject.forward.ops)
    for sample in steered(samples):
        try:
            eager = EagerRun(function, sample.tensors, is_eager=True)
        except Exception as error:
            if not sample.is_invented:
                raise
            notes.append(f"the eager code refuses {sample.label}: {error}")
            failures.append((sample, error))
            continue
        if not eager.outputs:
            raise ValueError(
                "check_trace: the code returns no tensor, so there is nothing to check"
            )
        plain = Comparison(subject, sample, eager, tolerance).run()
        pass_check = pass_check or PassCheck(subject.whole, subject.results(), passes)
        pass_check.run(
            subject.sources(sample.tensors, eager.weights), plain, sample.label, tolerance
        )
        if sample is samples[0]:
            pass_check.run_compiled(subject.sources(sample.tensors, eager.weights), sample.label)
        if folds:  # which a backward pass prevents, as it reads the convolution's own result
            sources = subject.sources(sample.tensors)
            inference = PassCheck(subject.forward, subject.outputs or [], passes)
            inference.run(sources, run_program(subject.forward, sources), sample.label, tolerance)
        for graph_break in eager.observer.graph_breaks:
            if graph_break.location and graph_break.seen is not None:
                reads[graph_break.location] = graph_break.location.quoted()
        count += 1
    refuse_fixed_sizes(samples, failures)
    roles = [operation.role for operation in subject.whole.ops]
    summary = (
        f"trace check passed: {roles.count(FORWARD)} forward and {roles.count(BACKWARD)} backward "
        f"ops agree on {counted(count, 'input set')}, and after {counted(len(passes), 'pass')}"
    )
    return Report(summary, list(reads.values()), notes)
