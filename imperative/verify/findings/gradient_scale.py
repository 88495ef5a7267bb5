"""Gradients that vanish, explode, or are not finite.

A layer's gradient is the one at its output, and is compared with that of the model's last layer.
A weight's own gradient would mislead: a bias before a batch norm has none, and nothing is wrong.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imperative.ir.program import Operation, Value
from imperative.nn.layer.cells import GRUCell, LSTMCell
from imperative.ops.batch_norm import BatchNormOwnMoments, count_of
from imperative.ops.random import Draw
from imperative.verify.findings.finding import Finding
from imperative.verify.findings.gradient_flow import factors_of
from imperative.verify.findings.layer_tree import LayerTree
from imperative.verify.findings.probe import Probe

_VANISHING, _EXPLODING = "vanishing gradient", "exploding gradient"
_SMALLEST, _LARGEST = 1e-6, 1e3
_SMALLEST_IN_BRANCH = 1e-10  # where the gradient reaches earlier layers by another way
# Normalization makes a sound network's gradient grow with depth, until training has begun.
_LARGEST_NORMALIZED = 1e6
_FEWEST_VALUES = 8  # in a channel: with fewer, a batch norm makes any network's gradient explode
_NORMS = "batch_norm", "group_norm"
_FEWEST_STEPS = 8  # uses of one weight that make a recurrence
_USE_GATES = "use an LSTM or GRU, shorter sequences, or a loss at every step"


class _Use(NamedTuple):
    """An op that applies weights to data, with the norm of its result's gradient."""

    operation: Operation
    weights: frozenset[Value]
    norm: float


def _arriving(operation: Operation, probe: Probe) -> float:
    return math.hypot(*[probe.norms.get(value, 0) for value in operation.outputs])


def _uses(probe: Probe) -> list[_Use]:
    """Those that a gradient has reached, in order."""
    program, uses = probe.program, []
    data = set(program.inputs)
    made_of = {value: frozenset([value]) for value in program.state if value.needs_grad}
    for operation in program.ops:
        weights = frozenset().union(*[made_of.get(value, ()) for value in operation.reads()])
        if issubclass(operation.op, Draw) or not data.isdisjoint(operation.reads()):
            data.update(operation.outputs)
            if weights and (norm := _arriving(operation, probe)):
                uses.append(_Use(operation, weights, norm))
        else:
            made_of |= dict.fromkeys(operation.makes(), weights)
    return uses


def _last_layer(probe: Probe, uses: list[_Use]) -> _Use:
    """Of the uses that no other follows, the one with the largest gradient."""
    by_op, last = {use.operation: use for use in uses}, []
    followed: set[Value] = set()
    for operation in reversed(probe.program.ops):
        is_followed = not followed.isdisjoint(operation.makes())
        if is_followed or operation in by_op:
            followed.update(operation.reads())
            last += [] if is_followed else [by_op[operation]]
    return max(last, key=lambda use: use.norm)


def _damping(probe: Probe) -> dict[Operation, float]:
    """For each op, the steepest drop on its gradient's way that one learned factor causes.

    A layer scale of 1e-6 is no vanishing gradient, since its own gradient will make it grow.
    """
    norms, of_op = probe.norms, {}
    of_value: dict[Value, float] = {}
    for operation in reversed(probe.program.ops):
        if not (arriving := _arriving(operation, probe)):
            continue
        later = of_op[operation] = max(of_value.get(value, 0) for value in operation.makes()) or 1
        learning = [x for x in factors_of(operation) if norms.get(x, 0) > 1e-3 * arriving]
        for value in operation.reads():
            is_damped = norms.get(value) and any(x is not value for x in learning)
            own = min(later, norms[value] / arriving) if is_damped else later
            of_value[value] = max(of_value.get(value, 0), own)
    return of_op


def _has_gates(probe: Probe) -> bool:
    """Whether a recurrence can learn to keep its state, as an LSTM does."""
    ops = probe.program.ops
    gates = {value for each in ops if each.type == "sigmoid" for value in each.outputs}
    return any(isinstance(run.layer, LSTMCell | GRUCell) for run in probe.runs.values()) or any(
        each.type == "multiply" and not gates.isdisjoint(each.reads()) for each in ops
    )


def _over_time(operation: Operation, norms: list[float], tree: LayerTree) -> Finding:
    ratio, steps = norms[0] / norms[-1], len(norms)
    kind, fix = _VANISHING, _USE_GATES
    if ratio > 1:
        kind, fix = _EXPLODING, "scale the recurrent weights down, and clip the gradients"
    problem = f"at the first of {steps} steps, its norm is {ratio:.0e} times that at the last"
    return Finding(kind, (tree.path_of_op(operation),), problem, operation.location, fix)


def _through_time(probe: Probe, tree: LayerTree, uses: list[_Use]) -> Iterator[Finding]:
    for operation, by_step in probe.norms_by_step.items():
        is_reverse = operation.attributes["direction"] == "reverse"
        norms = list(np.trim_zeros(by_step[::-1] if is_reverse else by_step, "b"))
        if len(norms) >= _FEWEST_STEPS and math.isfinite(sum(norms)):
            is_plain = operation.attributes["cell"] not in ("lstm", "gru")
            if (is_plain and norms[0] < _SMALLEST * norms[-1]) or norms[0] > _LARGEST * norms[-1]:
                yield _over_time(operation, norms, tree)
                return
    repeats: dict[object, list[_Use]] = defaultdict(list)
    for use in uses:
        repeats[use.weights].append(use)
    for steps in reversed(repeats.values()):
        if len(steps) >= _FEWEST_STEPS and steps[0].norm < _SMALLEST * steps[-1].norm:
            if not _has_gates(probe):
                yield _over_time(steps[0].operation, [use.norm for use in steps], tree)
            return


def _too_small(probe: Probe, uses: list[_Use], last: _Use) -> list[_Use]:
    """The uses of weights that have no large enough gradient in any use."""
    by_op, damping = {use.operation: use for use in uses}, _damping(probe)
    learning: set[Value] = set()  # weights
    bypassed: set[Value] = set()  # values that come after a layer whose gradient is large enough
    for operation in probe.program.ops:
        is_bypassed = not bypassed.isdisjoint(operation.reads())
        smallest = last.norm * (_SMALLEST_IN_BRANCH if is_bypassed else _SMALLEST)
        if (use := by_op.get(operation)) and use.norm >= smallest * damping[operation]:
            learning |= use.weights
            is_bypassed = True
        bypassed.update(operation.makes() if is_bypassed else ())
    return [use for use in uses if learning.isdisjoint(use.weights)]


def _largest_ratio(probe: Probe) -> float:
    ops = probe.program.ops
    batches = [each.outputs[0].spec.shape for each in ops if each.op is BatchNormOwnMoments]
    if any(count_of(shape) < _FEWEST_VALUES for shape in batches):
        return math.inf
    return _LARGEST_NORMALIZED if any(each.type in _NORMS for each in ops) else _LARGEST


def _through_depth(probe: Probe, tree: LayerTree, uses: list[_Use]) -> Iterator[Finding]:
    last = _last_layer(probe, uses)

    def found(kind: str, beyond: list[_Use], worst: _Use, fix: str) -> Finding:
        start, worst_path = beyond[-1], tree.path_of_op(worst.operation)
        paths = tuple(dict.fromkeys(tree.path_of_op(use.operation) for use in reversed(beyond)))
        problem = (
            f"its norm is {start.norm / last.norm:.0e} at {paths[0]}"
            + ("" if worst is start else f" and {worst.norm / last.norm:.0e} at {worst_path}")
            + f", relative to that at {tree.path_of_op(last.operation)}"
        )
        return Finding(kind, paths, problem, start.operation.location, fix)

    if small := _too_small(probe, uses, last):
        fix = "check the initial weights' scale, or use ReLU, normalization or residual connections"
        yield found(_VANISHING, small, min(small, key=lambda use: use.norm), fix)
    limit = last.norm * _largest_ratio(probe)
    if large := [use for use in uses if use.norm > limit]:
        fix = "scale the initial weights down, as KaimingNormal does, or add normalization"
        yield found(_EXPLODING, large, max(large, key=lambda use: use.norm), fix)


def badly_scaled(probe: Probe, tree: LayerTree) -> Iterator[Finding]:
    uses = _uses(probe)
    if uses and all(math.isfinite(use.norm) for use in uses):  # after an overflow, no ratio holds
        yield from list(_through_time(probe, tree, uses)) or _through_depth(probe, tree, uses)


def _may_overflow(probe: Probe) -> bool:
    """In a step in float16, a loss scaler finds its scale by overflowing."""
    return probe.calls_backward and any(
        str(operation.attributes.get("precision")) == "float16"
        or any(value.spec.dtype == np.float16 for value in operation.outputs)
        for operation in probe.program.ops
    )


def not_finite(probe: Probe, tree: LayerTree) -> Iterator[Finding]:
    spoiled = {key for key, norm in probe.norms.items() if not math.isfinite(norm)}
    tensors = [x for x in tree.parameters if x in spoiled]
    suspects = [
        operation
        for operation in probe.program.ops
        if not spoiled.isdisjoint(operation.reads()) and 0 < _arriving(operation, probe) < math.inf
    ]
    if not (tensors and suspects) or _may_overflow(probe):
        return
    # Several ops may add to the spoiled gradient, and one that only passes its own on is innocent.
    passing = "add", "subtract", "reduce_sum", "reduce_mean", "select"
    culprit = max(reversed(suspects), key=lambda x: not (x.op.moves_data or x.type in passing))
    yield Finding(
        "NaN or infinite gradient",
        tree.covering(tensors),
        f"it starts in the gradient of {culprit.name}, in {tree.path_of_op(culprit)}",
        culprit.location,
        "keep that input away from 0 and from overflow; autograd.detect_anomaly() shows more",
    )
