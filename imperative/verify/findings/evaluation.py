"""Randomness and changing state in evaluation mode."""

from collections.abc import Iterator, Sequence

from imperative.core.errors import Location
from imperative.ir.program import Operation
from imperative.nn.layer.layers import Layer
from imperative.ops.batch_norm import MovingAverage
from imperative.ops.random import Draw, DropoutMask, ReserveDraw
from imperative.verify.findings.finding import Finding
from imperative.verify.findings.layer_tree import LayerTree
from imperative.verify.findings.probe import Probe, is_trainable

_RANDOM, _CHANGES = "random in evaluation mode", "changes in evaluation mode"
_PASS_THE_MODE, _ASK_THE_MODE = (
    "let it follow the mode, with training=self.training",
    "do so only `if self.training`",
)


def _switches_itself(layer: Layer) -> bool:
    return type(layer).train is not Layer.train or type(layer).eval is not Layer.eval


def _explained(operation: Operation) -> tuple[str, str]:
    if operation.op in (DropoutMask, ReserveDraw):
        return "dropout stays on after eval()", _PASS_THE_MODE
    if issubclass(operation.op, Draw):
        return "it draws random numbers after eval() too", f"unless that is meant, {_ASK_THE_MODE}"
    if operation.op is MovingAverage:
        return "the running statistics are updated after eval() too", _PASS_THE_MODE
    return "it is written after eval() too", f"unless that is meant, {_ASK_THE_MODE}"


def in_evaluation(probe: Probe, tree: LayerTree, is_simulated: bool) -> Iterator[Finding]:
    """`is_simulated` says that the flags were set for this run, with no call of `eval`."""

    def found(
        kind: str, path: str, callers: Sequence[Layer], where: Location | None, why: tuple[str, str]
    ) -> Iterator[Finding]:
        if not callers or probe.runs[id(callers[0])].was_training:
            return
        missed = next((x for x in callers if probe.runs[id(x)].was_training), None)
        if missed is None:
            yield Finding(kind, (path,), why[0], where, why[1])
        elif not (is_simulated and any(map(_switches_itself, callers))):
            fix = "make it in __init__, and keep it in an attribute, a LayerList or a LayerDict"
            if not any(stray.member is missed for stray in tree.strays):
                fix = "see what calls its train(), or overrides the train or eval of its owner"
            elif any(map(is_trainable, missed.parameters())):
                return  # it is reported as not registered, which has the same remedy
            problem = "eval() does not reach it, so it stays in training mode"
            yield Finding(kind, (tree.path(missed),), problem, probe.runs[id(missed)].location, fix)

    program = probe.program
    written = {end: program.state.get(source) for source, end in program.updates.items()}
    for operation in program.ops:
        callers, where = probe.callers[operation], operation.location
        if issubclass(operation.op, Draw):
            path = tree.path_of_op(operation)
            yield from found(_RANDOM, path, callers, where, _explained(operation))
            continue
        for x in map(written.get, operation.makes()):
            if x is not None and not probe.is_new(x) and list(tree.ancestors(x)):
                is_statistic = operation.op is MovingAverage
                path = tree.path_of_op(operation) if is_statistic else tree.path(x)
                yield from found(_CHANGES, path, callers, where, _explained(operation))
    read = set(program.state.values())
    for layer, name, old, where in probe.replaced:
        if old in read and id(layer) in probe.runs:
            why = "it is replaced after eval() too", f"unless that is meant, {_ASK_THE_MODE}"
            yield from found(_CHANGES, f"{tree.path(layer)}.{name}", [layer], where, why)
