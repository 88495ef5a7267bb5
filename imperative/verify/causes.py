"""The likely reason why a program and the eager code disagree."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from imperative.autograd.engine import TAKES_GRADIENT
from imperative.core.errors import Location
from imperative.core.symbolic_sizes import Sizes
from imperative.core.views import Detach
from imperative.ir.program import FORWARD, Program
from imperative.ir.tracer import GraphBreak


class Cause(NamedTuple):
    cause: str
    fix: str


def _quoted(location: Location | None) -> str:
    return location.quoted() if location else "the code"


def _saw_the_same(then: GraphBreak, now: GraphBreak | None) -> bool:
    if now is None or then.location != now.location:
        return False
    return then.seen is None or np.array_equal(then.seen, now.seen, equal_nan=True)


def forward_cause(
    program: Program,
    sizes: Sizes,
    traced: Sequence[GraphBreak] | None,
    earlier: Sequence[GraphBreak],
    on_traced_inputs: bool,
) -> Cause:
    """`earlier` is what Python did in the eager run before the difference, and `traced` what it
    did in the trace, or None for a program that the user gave."""
    pairs = zip(earlier, [*(traced or ()), *[None] * len(earlier)], strict=False)
    # The last read that saw something new is the nearest to the mismatch.
    changed = [now for now, then in pairs if not _saw_the_same(now, then)]
    blind = (
        []
        if on_traced_inputs
        else [graph_break for graph_break in earlier if graph_break.seen is None]
    )
    for culprit in (changed or blind)[-1:]:
        return Cause(
            f"Python {culprit.what}, so the program holds a constant or one side of a branch, "
            f"at {_quoted(culprit.location)}",
            "keep the value in a tensor, and use static.nn.cond or while_loop for `if` or `while`",
        )
    for guard in program.guards:
        if sizes.knows(guard.left) and sizes.knows(guard.right) and not guard.holds(sizes):
            return Cause(
                f"the program only holds if {guard}, a size that was baked in at "
                f"{_quoted(guard.location)}",
                "pass x.shape[i] on as it is, without int(), len(), range() or a comparison",
            )
    if traced is None:
        return Cause(
            "the program was built from other code, weights or train/eval mode, or with arithmetic "
            "on a size of -1",
            "build it from this very layer, in the mode that it is in now",
        )
    if on_traced_inputs:
        return Cause(
            "the code does something else each time or in each mode: a Python counter or flag",
            "keep state in a buffer that is changed in place",
        )
    return Cause(
        "the code depends on its inputs, or on Python state, in a way that was not recorded",
        "compute everything from the tensors that are passed in",
    )


def mode_cause(query: GraphBreak) -> Cause:
    return Cause(
        f"the code {query.what}, and computes something else in a trace, at "
        f"{_quoted(query.location)}",
        "make the two branches agree, or use the same code in both modes",
    )


def cuts(
    program: Program, grad_calls: Collection[Location | None] = ()
) -> list[tuple[Location | None, str]]:
    """Where a gradient is kept from a value that could have one, last first."""
    found: list[tuple[Location | None, str]] = []
    for operation in reversed(program.ops):
        if operation.role == FORWARD and any(value.needs_grad for value in operation.reads()):
            if operation.op is Detach:
                found.append((operation.location, "detaches a tensor"))
            elif not operation.is_differentiable:
                is_grad = operation.location in grad_calls
                what = "computes a gradient without create_graph=True"
                found.append((operation.location, what if is_grad else "runs under no_grad"))
    stopped = [value for value in program.values.values() if value.is_stopped]
    return found + [(value.stopped_at, "sets stop_gradient") for value in stopped]


def backward_cause(
    eager: Program, static: Program, graph_breaks: Sequence[GraphBreak]
) -> tuple[Location | None, Cause]:
    for graph_break in graph_breaks:
        if graph_break.what == TAKES_GRADIENT:
            fix = "check the forward part alone, or build a program with static.gradients"
            return graph_break.location, Cause(
                f"{graph_break}, which a trace keeps as a constant", fix
            )
    for own, other, side in (eager, static, "eagerly"), (static, eager, "in the program"):
        for location, what in cuts(own):
            if location not in dict(cuts(other)):
                fix = "cut the gradient in both modes, or in neither"
                return location, Cause(f"{location} {what}, but only {side}", fix)
    return None, Cause(
        "a hook or PyLayer changes from call to call, or one side has a frozen parameter",
        "keep Python state out of backward code",
    )
