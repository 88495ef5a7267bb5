"""Weights that take part in the forward pass, but that training would leave as they are."""

import gc
from collections.abc import Iterator

from imperative.autograd.engine import ancestry
from imperative.core.errors import Location
from imperative.core.tensor import Tensor
from imperative.nn.layer.layers import Layer
from imperative.nn.parameter import Parameter
from imperative.optimizer.optimizer import Optimizer
from imperative.verify.findings.finding import Finding
from imperative.verify.findings.layer_tree import LayerTree, Stray
from imperative.verify.findings.probe import Probe, is_trainable

_MISSED = "so the model's parameters() and state_dict() miss it"
_MADE_ANEW = "forward makes it anew in each call, so it never learns", "make it in __init__"


def _first_uses(probe: Probe) -> dict[Tensor, tuple[Layer | None, Location | None]]:
    """For each tensor from outside that a gradient could reach: the layer and line that read it."""
    state, uses = probe.program.state, {}
    for operation in reversed(probe.program.ops):
        for value in operation.reads():
            if value in state and is_trainable(state[value]):
                uses[state[value]] = [None, *probe.callers[operation]][-1], operation.location
    return dict(reversed(uses.items()))


def _explained(stray: Stray, is_new: bool) -> tuple[str, str]:
    member, _, held_as = stray
    if is_new:
        return _MADE_ANEW
    if held_as is None:
        return f"it is no attribute of the layer that calls it, {_MISSED}", "assign it to one"
    if held_as.isidentifier():
        return (
            f"self.{held_as} needs a gradient but is a plain tensor, {_MISSED}",
            "make it with self.create_parameter, and assign that very result",
        )
    holder, kind = held_as.partition("[")[0], "Layer" if isinstance(member, Layer) else "Parameter"
    if not holder.isidentifier():
        holder = holder.partition(".")[0]
        return f"self.{holder} is not a layer, {_MISSED}", "derive its class from nn.Layer"
    plain = "dict" if isinstance(getattr(stray.owner, holder), dict) else "list"
    return (
        f"self.{holder} is a plain {type(getattr(stray.owner, holder)).__name__}, {_MISSED}",
        f"make self.{holder} an nn.{kind}{plain.title()}",
    )


def unregistered(probe: Probe, tree: LayerTree) -> Iterator[Finding]:
    """A layer without trainable parameters loses nothing by it, and is left out."""
    uses = _first_uses(probe)
    known = {x._node for x in tree.parameters}
    missed = {
        x: use
        for x, use in uses.items()
        if x._node is not None and known.isdisjoint(ancestry([x._node], ()))
    }
    for stray in tree.strays:
        member = stray.member
        own = member.parameters() if isinstance(member, Layer) else [member]
        if used := [x for x in own if x in missed]:
            run = probe.runs.get(id(member))
            location = run.location if run else missed[used[0]][1]
            problem, fix = _explained(stray, probe.is_new(used[0]))
            if isinstance(member, Layer) or member.is_leaf or not probe.is_new(member):
                yield Finding("not registered", (tree.path(member),), problem, location, fix)
            for x in used:
                del missed[x]
    for x, (layer, location) in missed.items():
        if layer is not None and isinstance(x, Parameter) and probe.is_new(x):
            path = f"a parameter of {tree.path(layer)}"
            yield Finding("not registered", (path,), _MADE_ANEW[0], location, _MADE_ANEW[1])


def not_optimized(probe: Probe, tree: LayerTree) -> Iterator[Finding]:
    """In a step: parameters that get a gradient, and that nothing updates."""
    program = probe.program
    left = [
        x
        for value, x in program.state.items()
        if x in probe.norms and x in tree.parameters and value not in program.updates
    ]
    if not (left and probe.optimizers):
        return
    # A generator's step also gives gradients to the discriminator, whose optimizer steps elsewhere.
    optimizers = [each for each in gc.get_objects() if issubclass(type(each), Optimizer)]
    trained = {x for each in optimizers for x in getattr(each, "_parameter_list", ())}
    if left := [x for x in left if x not in trained]:
        yield Finding(
            "in no optimizer",
            tree.covering(left),
            "it gets a gradient, but nothing updates it or clears that gradient",
            _first_uses(probe).get(left[0], (None, None))[1],
            "add it to the optimizer's parameters, or freeze it with stop_gradient = True",
        )
