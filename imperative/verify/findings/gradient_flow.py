"""Parameters whose gradient is absent or exactly zero, and the op at which it is lost."""

import enum
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from imperative.core.dtypes import is_inexact
from imperative.core.errors import Location
from imperative.core.tensor import Tensor
from imperative.core.views import Detach
from imperative.ir.program import OPTIMIZE, Operation, Value
from imperative.nn.layer.container import LayerDict, LayerList
from imperative.nn.parameter import Parameter
from imperative.ops.random import Draw
from imperative.verify.findings.finding import Finding
from imperative.verify.findings.layer_tree import LayerTree
from imperative.verify.findings.probe import Probe, is_trainable

_NONE, _ZERO = "no gradient", "zero gradient"
_OR_FREEZE = "or freeze the parameters with stop_gradient = True"
_NO_GRAPH = "the result of grad() is a constant", "pass create_graph=True"
_UNDERFLOWING = 1e-25  # a gradient that is lost from this size on has vanished
_FEWEST_UNITS = 16


class _Rank(enum.IntEnum):
    """Where a value leads. Of several dead ends, the one that ranks highest is to blame."""

    DROPPED = enum.auto()
    READ = enum.auto()  # by Python
    RESULT = enum.auto()
    ZERO = enum.auto()  # the gradient comes back all the way, as zeros
    HARMLESS = enum.auto()


class _Cut(NamedTuple):
    rank: _Rank
    position: int  # among equal ranks the last is to blame, as the gradient gets no further
    location: Location | None
    problem: str = ""
    fix: str = ""


def factors_of(operation: Operation) -> list[Value]:
    """An op's inputs, without a bias."""
    pairs = zip(operation.op.inputs, operation.inputs, strict=False)
    biases = [value for name, value in pairs if name.startswith("bias")]
    return [value for value in operation.reads() if value not in biases]


def _why_none(operation: Operation, probe: Probe) -> tuple[str, str]:
    name = operation.name
    if operation in probe.stops:
        return "stop_gradient = True cuts it off", f"remove that, {_OR_FREEZE}"
    if operation.op is Detach:
        return "detach() or to_tensor() cuts it off", f"use the tensor itself, {_OR_FREEZE}"
    if not any(is_inexact(value.spec.dtype) for value in operation.outputs):
        return (
            f"{name} gives {operation.outputs[0].spec.dtype}, which carries no gradient",
            "use a smooth function such as softmax or sigmoid, or a straight-through estimator",
        )
    if not operation.is_differentiable:
        return "no_grad or set_value cuts it off", f"compute this outside no_grad, {_OR_FREEZE}"
    return f"{name} passes no gradient back", f"use a straight-through estimator, {_OR_FREEZE}"


def _why_zero(operation: Operation) -> tuple[str, str]:
    name, kernel = operation.name, operation.type
    if operation.op.is_opaque:
        return f"the gradient rule of {name} gives zeros", "correct that rule"
    if kernel in ("multiply", "matmul", "conv2d"):
        return "it is multiplied by zeros", "check the other factor, and how that is initialized"
    if kernel in ("rint", "floor", "ceil", "trunc", "sign"):
        return f"the slope of {name} is zero", "use x + (f(x) - x).detach() in the place of f(x)"
    if kernel in ("softmax", "log_softmax", "batch_norm", "group_norm"):
        return "it is normalized to a constant", "check that the axis has more than one element"
    return (
        f"{name} is flat at every value that it gets, like a dead ReLU",
        "check the scale and the bias of its input, or use a function that is nowhere flat",
    )


def _random_values(probe: Probe) -> set[Value]:
    """Draws, and what is computed from them with no gradient, such as a drop path's mask."""
    found: set[Value] = set()
    for operation in probe.program.ops:
        if issubclass(operation.op, Draw) or not found.isdisjoint(operation.reads()):
            found.update(value for value in operation.outputs if not value.needs_grad)
    return found


def _is_harmless(operation: Operation, value: Value, probe: Probe, drawn: set[Value]) -> bool:
    """Whether sound models have such ops, which get a gradient and give `value` zeros."""
    factors, shape = factors_of(operation), value.spec.shape
    return (
        # The other factor starts at zero but learns, as LoRA's does, or is zero by chance. Or this
        # is a bias whose gradient cancels, as it does before a norm.
        any(probe.norms.get(x) or x in drawn for x in factors)
        or operation.op.moves_data
        # A weight is applied to a constant state of zeros, as in a decoder's first layer.
        or (operation.op.is_product and not factors[0].needs_grad)
        # The few units of a squeeze-and-excitation gate are often all off for a small batch.
        or (operation.type == "relu" and shape[2:] == (1, 1) and shape[1] < _FEWEST_UNITS)
    )


def _cuts(probe: Probe) -> dict[Value, _Cut]:
    """For each value that could have a gradient and has none, or only zeros: where that starts."""
    norms, drawn = probe.norms, _random_values(probe)
    end = "loss" if probe.calls_backward else "output"
    dropped = f"its result never reaches the {end}", f"use the result, {_OR_FREEZE}"
    as_numbers = "numpy() or item() takes its result out of the graph", "compute with tensors only"
    cuts = {value: _Cut(_Rank.READ, *read, *as_numbers) for value, read in probe.reads.items()}
    ranks: dict[object, _Rank] = defaultdict(lambda: _Rank.DROPPED)
    ranks.update(dict.fromkeys(probe.reads, _Rank.READ))
    ranks.update(dict.fromkeys(norms if probe.calls_backward else probe.results, _Rank.RESULT))
    for position, operation in reversed(list(enumerate(probe.program.ops))):
        made, here = operation.makes(), (position, operation.location)
        rank = max((ranks[value] for value in made), default=_Rank.DROPPED)
        arriving = max((norms[value] for value in made if value in norms), default=None)
        later = [cuts[value] for value in made if value in cuts and value.needs_grad]
        for value in operation.reads():
            ranks[value] = max(ranks[value], rank)
            if not value.needs_grad or norms.get(value) or operation.role == OPTIMIZE:
                continue
            if arriving is not None and (probe.is_higher_order or operation.blocks()):
                # A derivative need not depend on a bias, and other inputs may take another branch.
                cut = _Cut(_Rank.HARMLESS, *here)
            elif arriving and value in norms:
                cut = _Cut(_Rank.ZERO, *here, *_why_zero(operation))
                if arriving < _UNDERFLOWING or _is_harmless(operation, value, probe, drawn):
                    cut = _Cut(_Rank.HARMLESS, *here)
            elif arriving and probe.grad_call:
                cut = _Cut(rank, position, probe.grad_call, *_NO_GRAPH)
            elif later and not arriving:
                cut = max(later, key=_order)
            elif rank is _Rank.DROPPED:
                cut = _Cut(rank, *here, *dropped)
            else:
                cut = _Cut(rank, *here, *_why_none(operation, probe))
            cuts[value] = max(cuts.get(value, cut), cut, key=_order)
    return cuts


def _order(cut: _Cut) -> tuple[int, int]:
    return cut.rank, cut.position


def _may_be_routed_to(x: Tensor, probe: Probe, tree: LayerTree) -> bool:
    """Whether it is in a list of layers, such as experts, among which Python may have chosen."""
    return any(each.seen is not None for each in probe.graph_breaks) and any(
        isinstance(layer, LayerList | LayerDict)
        and any(id(child) in probe.runs for child in layer.children())
        for layer in tree.ancestors(x)
    )


def expected_to_learn(probe: Probe) -> list[Tensor]:
    """The parameters of a step's optimizers, or else those that ran or whose layers did."""
    state = probe.program.state
    exempt = {x for value, x in state.items() if not value.needs_grad}  # frozen for the call
    if probe.optimizers:
        tensors = [x for each in probe.optimizers for x in each._parameter_list]  # noqa: SLF001
    else:
        outermost = [run.layer for run in probe.runs.values() if run.caller is None]
        tensors = [x for layer in outermost for x in layer.parameters()]
        tensors += [x for x in state.values() if isinstance(x, Parameter)]
        # One that the code writes, such as a moving average of another, needs no gradient.
        written = [state[value] for value in probe.program.updates if value in state]
        exempt.update(x for x in written if x not in probe.norms)
    return [x for x in dict.fromkeys(tensors) if is_trainable(x) and x not in exempt]


def lost_gradients(probe: Probe, tree: LayerTree, tensors: Collection[Tensor]) -> Iterator[Finding]:
    """For those of `tensors` that have no gradient, or one of zeros."""
    starved = [x for x in tensors if not probe.norms.get(x)]
    cuts = _cuts(probe) if starved else {}
    values = {x: value for value, x in probe.program.state.items()}
    groups: dict[tuple[str, str, Location | None, str], list[Tensor]] = defaultdict(list)
    for x in starved:
        if x in values and (cut := cuts.get(values[x])):
            if cut.rank is not _Rank.HARMLESS:
                kind = _ZERO if x in probe.norms else _NONE
                groups[kind, cut.problem, cut.location, cut.fix].append(x)
        elif x not in probe.norms and not _may_be_routed_to(x, probe, tree):
            problem, fix = "forward does not use it on these inputs", "use it, or remove it"
            groups[_NONE, problem, tree.forward_around(x), fix].append(x)
    for (kind, problem, location, fix), members in groups.items():
        yield Finding(kind, tree.covering(members), problem, location, fix)
