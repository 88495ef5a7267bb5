"""The backward walk: gradient ops come into being here, and only on paths that were asked for."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any

from imperative.core import devices, watching
from imperative.core.call import Call, Wanted
from imperative.core.dispatch import dtype_of, shape_of, wrap
from imperative.core.errors import refusal
from imperative.core.graph import Node
from imperative.core.modes import call_with_grad, eagerly, modes
from imperative.core.op import Spec
from imperative.ops.creation import ones_like
from imperative.ops.reduction import sum_to
from imperative.ops.transfer import on_device

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor

Seed = tuple["Tensor", "Tensor | None"]  # an output, and its gradient if that is not all ones

Step = tuple[Node, Wanted, bool]  # and whether the node is a target

TAKES_GRADIENT = "computes a gradient"


def ancestry(roots: Iterable[Node], blocked: Collection[Node]) -> list[Node]:
    """The roots and all that they depend on, oldest first."""
    found = set(roots)
    stack = list(found)
    while stack:
        for parent in stack.pop().parents:
            if parent is not None and parent not in found and parent not in blocked:
                found.add(parent)
                stack.append(parent)
    return sorted(found, key=operator.attrgetter("time"))


def _check_saved(node: Node, wanted: Wanted) -> None:
    if node.call is None:
        return
    name = node.call.op.kernel
    if node.saved is None:
        raise refusal(
            RuntimeError,
            f"an earlier backward pass released the values that the gradient of {name} needs. "
            "Pass retain_graph=True to that one, or detach() tensors kept from an earlier step.",
        )
    for slot, (array, storage, version) in node.saved.items():
        if storage.version != version and slot in node.call.plan(wanted).slots:
            raise refusal(
                RuntimeError,
                f"the gradient of {name} needs its {node.call.name_of(slot)!r} "
                f"({array.dtype}{list(array.shape)}), which has since been changed in place. "
                "Change a clone() instead, or call backward before the write or optimizer step.",
            )


def _saved_value(node: Node, slot: int) -> Tensor | None:
    try:
        array, storage, _ = node.saved[slot]  # type: ignore[index]
    except KeyError:
        return None  # an optional input that was absent
    value = wrap(array, storage)
    value._logical = array  # it may be a view of any kind
    if modes.grad:  # for higher derivatives, it takes its old place in the graph
        inputs = len(node.parents)
        source = node.parents[slot] if slot < inputs else node if slot == inputs else None
        value._node, value._stop_gradient = source, source is None
    return value


def contributions(
    call: Call, wanted: Wanted, dout: Any, saved: Callable[[Any, int], Tensor | None], owner: Any
) -> list[tuple[int, Tensor]]:
    """Run the rules for the wanted inputs, in any mode. `saved(owner, slot)` gives a value."""
    specs: Any = call.inputs
    found, is_eager = [], modes.builder is None
    for function, position, arguments, values in (
        call.plans.get(wanted) or call.plan(wanted)
    ).rules:
        if values:
            arguments = arguments.copy()
            for name, slot in values:
                arguments[name] = (
                    saved(owner, slot) if type(slot) is int else _all_saved(saved, owner, slot)
                )
        result = function(dout, **arguments)
        for i, grad in enumerate(result) if position is None else ((position, result),):
            if wanted[i] and grad is not None:
                is_whole = is_eager and grad._data.shape == specs[i].shape
                found.append((i, grad if is_whole else sum_to(grad, specs[i].shape)))
    return found


def _all_saved(saved: Callable[[Any, int], Any], owner: Any, slots: Any) -> tuple[Any, ...]:
    return tuple([saved(owner, slot) for slot in slots])


def _pass_on(
    node: Node, call: Call | None, wanted: Wanted, dout: Any, grads: dict[Any, Any]
) -> None:
    """Add a node's contributions to its parents' gradients."""
    if call is None:
        douts = grads.setdefault(node.parents[0], {})
        douts[node.port] = douts[node.port] + dout if node.port in douts else dout
        return None
    if call.op.is_joint:
        dout = [dout.get(i) for i in range(len(call.outputs))]
    elif dout._data.device != devices.current():
        with devices.on(dout._data.device):  # for the tensors that the rules make
            return _pass_on(node, call, wanted, dout, grads)
    parents, homes = node.parents, node.homes
    for i, grad in contributions(call, wanted, dout, _saved_value, node):
        parent, grad = parents[i], on_device(grad, homes[i]) if homes else grad
        grads[parent] = grads[parent] + grad if parent in grads else grad
    return None


def _takes_over(step: Step, relu: Node, grads: Collection[Node]) -> bool:
    """Whether the step after a ReLU's can do its work too, which saves a pass over memory.

    Nothing else may see the gradient between the two, or add to it.
    """
    node, _, is_target = step
    if node.call is None or not node.call.op.absorbs_relu or node is not relu.parents[0]:
        return False
    return not (is_target or node.hooks or node in grads or modes.grad or watching.watchers)


def conforming(grad: Tensor, like: Tensor | Spec, origin: str) -> Tensor:
    """A gradient that comes from the user, checked."""
    shape, dtype = like if isinstance(like, Spec) else (shape_of(like), dtype_of(like))
    if shape_of(grad) != shape:
        raise refusal(ValueError, f"{origin} must have shape {list(shape)}, got {grad.shape}")
    converted = grad.astype(dtype)
    if isinstance(like, Spec) or modes.builder is not None:
        return converted
    return on_device(converted, like._data.device)


def run_hooks(hooks: Iterable[Callable[[Tensor], Tensor | None]], grad: Tensor) -> Tensor:
    for hook in list(hooks):
        own = grad.clone()  # gradients are shared between nodes, and a hook may write to this one
        result = hook(own)
        grad = own if result is None else conforming(result, grad, "a hook's result").clone()
    return grad


def _unshared(grad: Tensor, taken: set[object]) -> Tensor:
    """A gradient for the user to keep, and to change in place without affecting another."""
    if grad._logical is not None or grad._storage in taken:
        grad = grad.clone()
    taken.add(grad._storage)
    return grad


class Walk:
    """A backward pass from `seeds` to `targets`, or else to every node that keeps a gradient.

    Making one runs no op, and raises if the pass could not be completed. `known` holds whole
    gradients that earlier walks from the same seeds found. This one uses them, and adds its own.
    """

    def __init__(
        self,
        seeds: Iterable[Seed],
        targets: Collection[Node] | None = None,
        blocked: Collection[Node] = (),
        known: dict[Node, Any] | None = None,
    ) -> None:
        if modes.builder is not None:
            modes.builder.escape(TAKES_GRADIENT)
        self._seeds = [(node, out, grad) for out, grad in seeds if (node := out._source())]
        self._steps: list[Step] = []
        self._known = known
        self.reached: set[Node] = set()
        missing = set() if known else self.reached
        is_missing = missing.__contains__
        for node in ancestry([node for node, _, _ in self._seeds], blocked):
            wanted = tuple(map(is_missing, node.parents))
            is_target = node.keeps_grad if targets is None else node in targets
            if node.holder is not None:  # Paddle 1.8 also stopped at a part that had been used up
                is_target |= targets is None and node.holder() is not None
                wanted, is_target = ((), False) if node.saved is None else (wanted, is_target)
            if True in wanted:
                if node.saved != {}:
                    _check_saved(node, wanted)
            elif not is_target:
                continue
            self.reached.add(node)
            if known and node not in known:
                missing.add(node)
            self._steps.append((node, wanted, is_target))

    def run(self, retain_graph: bool, create_graph: bool = False) -> dict[Node, Tensor]:
        """The gradient of each target that the walk reaches. Nodes go in reverse order of time."""
        results: dict[Node, Tensor] = {}
        eagerly(call_with_grad, create_graph, self._run, retain_graph, results.__setitem__)
        return results

    def stream(self, retain_graph: bool, deliver: Callable[[Node, Tensor], None]) -> None:
        """As `run`, but each gradient is delivered as soon as it is whole.

        Leaves are the oldest nodes, and so would come last. Here each follows its last consumer.
        """
        leaves = {step[0]: step for step in self._steps if not step[0].parents}
        others, self._steps = [step for step in self._steps if step[0].parents], []
        for step in others:
            self._steps += [leaves.pop(parent) for parent in step[0].parents if parent in leaves]
            self._steps.append(step)
        self._steps[:0] = leaves.values()
        eagerly(call_with_grad, False, self._run, retain_graph, deliver)

    def _run(self, retain_graph: bool, deliver: Callable[[Node, Tensor], None]) -> None:
        grads: dict[Node, Any] = {}
        known = self._known
        for node, out, given in self._seeds:
            if node in self.reached and not (known and node in known):
                seed = ones_like(out) if given is None else conforming(given, out, "the gradient")
                grads[node] = grads[node] + seed if node in grads else seed
        taken: set[object] = {given._storage for *_, given in self._seeds if given is not None}
        steps, gated = self._steps.copy(), None
        while steps:
            node, wanted, is_target = steps.pop()
            if known and node in known:
                grad = known[node]
            elif node not in grads:
                continue
            else:
                grad = (
                    run_hooks(node.hooks.values(), grads.pop(node))
                    if node.hooks
                    else grads.pop(node)
                )
                if known is not None:
                    known[node] = grad
            if is_target:
                deliver(node, _unshared(grad, taken) if known is None else grad.clone())
            if True in wanted:
                call = node.call.with_relu if node is gated and node.call else node.call
                if node.can_defer and known is None and _takes_over(steps[-1], node, grads):
                    gated = steps[-1][0]
                    grads[gated] = grad
                elif watching.watchers and call is not None:
                    with watching.differentiating(call.op, node.origin):
                        _pass_on(node, call, wanted, grad, grads)
                else:
                    _pass_on(node, call, wanted, grad, grads)
                if node.releases and not retain_graph:
                    node.saved = None


# Set by DataParallel. It gets a walk and `retain_graph`, and says whether it has run the walk.
overseer: Callable[[Walk, bool], bool] | None = None


def accumulate(seeds: Iterable[Seed], retain_graph: bool) -> None:
    """Add to the `grad` of the leaves, and of tensors that asked for it with `retain_grads`."""
    walk = Walk(seeds)
    if overseer is None or not overseer(walk, retain_graph):
        for node, grad in walk.run(retain_graph).items():
            deposit(node, grad)


def deposit(node: Node, grad: Tensor) -> None:
    node.grad = grad if node.grad is None or modes.fluid else eagerly(_total, node.grad, grad)


def _total(old: Tensor, new: Tensor) -> Tensor:
    return old.detach() + new
