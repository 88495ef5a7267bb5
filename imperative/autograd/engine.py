"""The backward pass: gradient ops come into being here, and only on paths that were asked for.

Eagerly it runs them. Under a builder that follows gradients, the same code appends them.
"""

import functools
import itertools
import operator
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from imperative.autograd import replay
from imperative.autograd.activation_fusion import absorbing_call
from imperative.autograd.slice_grads import SliceGrads, Waiting
from imperative.core import devices, instrumentation
from imperative.core.autocast import without_autocast
from imperative.core.dispatch import apply, deferred_copy, repeat_binary, unshared
from imperative.core.errors import op_error
from imperative.core.grad_node import Node
from imperative.core.instrumentation import op_hooks
from imperative.core.locks import locks
from imperative.core.modes import building, call_opaque, call_with_grad, eagerly, modes
from imperative.core.op import Call, GradRecipe, Op, Rule, Spec, Wanted, parameters_of
from imperative.core.tensor import Tensor, dtype_of, shape_of, wrap
from imperative.ir.program import BACKWARD
from imperative.ops.arithmetic import Add, add
from imperative.ops.creation import ones_like, zeros
from imperative.ops.indexing import ReplaceSlice, Subscript
from imperative.ops.reduction import sum_to
from imperative.ops.transfer import on_device

Seed = tuple[Tensor, Tensor | None]  # an output, and its gradient if that is not all ones
Deliver = Callable[[Node, Tensor], None]

TAKES_GRADIENT = "computes a gradient"
CALLS_GRAD = "computes a gradient with grad"  # which, unlike `backward`, changes no tensor


def gradient_builder(what: str, node: Node | None = None) -> Any:
    """The builder for some work on gradients, or None if that is to be done eagerly."""
    builder = modes.builder
    return builder if builder is not None and builder.follows_gradients(what, node) else None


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


def _released(node: Node) -> RuntimeError:
    return op_error(
        RuntimeError,
        f"an earlier backward pass released the values that the gradient of {node.function} needs. "
        "Pass retain_graph=True to that one, or detach() tensors kept from an earlier step.",
    )


def _check_saved(node: Node, wanted: Wanted) -> None:
    if node.call is None:
        return
    if (saved := node.saved) is None:
        raise _released(node)
    for slot, (array, storage, version) in saved.items():
        if storage.version != version and slot in node.call.recipe(wanted).slots:
            source = node.parents[slot] if slot < len(node.parents) else None
            if modes.dialect is not None and source is not None and not source.parents:
                modes.dialect.on_stale_weight()
                continue
            lost, writer = storage.overwritten
            where = f" at\n  {writer.quoted()}\n" if writer and lost >= version else ". "
            raise op_error(
                RuntimeError,
                f"the gradient of {node.function} needs its {node.call.name_of(slot)!r} "
                f"({array.dtype}{list(array.shape)}), which has since been changed in place{where}"
                "Change a clone() instead, or call backward before the write or optimizer step.",
            )


def _saved_value(node: Node, slot: Any) -> Any:
    if type(slot) is range:
        return tuple([_saved_value(node, each) for each in slot])
    value = None  # for an optional input that was absent
    if (saved := node.saved) is None:  # by a hook or another thread, since the check
        raise _released(node)
    if entry := saved.get(slot):
        value = wrap(entry[0], entry[1])
        value._logical = entry[0]  # it may be a view of any kind
        if modes.grad:  # for higher derivatives, it takes its old place in the graph
            output = slot - len(node.parents)
            value._node = source = node.parents[slot] if output < 0 else node.output(output)
            is_constant = output >= 0 and output not in node.call.carriers  # type: ignore[union-attr]
            value._stop_gradient = source is None or is_constant
    if node.operation is None or modes.builder is None:
        return value
    in_program = (*node.operation.inputs, *node.operation.outputs)[slot]
    return in_program and modes.builder.recall(in_program, value)


def no_higher_derivatives(op: type[Op], why: str) -> NotImplementedError:
    return NotImplementedError(
        f"the gradient of {op.__name__} {why}, so it cannot be differentiated again. "
        f"Give {op.__name__} a decompose."
    )


def _by_name(call: Call, rule: Rule, douts: dict[int, Tensor]) -> dict[str, Any]:
    """The outputs' gradients that a rule asks for, unless none of them is there."""
    if "douts" in rule.douts:
        return {"douts": [douts.get(i) for i in range(len(call.outputs))]}
    asked = {name for each in call.op.rules for name in parameters_of(getattr(call.op, each))}
    for i in douts:
        if (name := f"d{call.op.outputs[i]}") not in asked and (i or "dout" not in asked):
            if name[1:] in call.op.intermediates:
                raise no_higher_derivatives(call.op, f"reads the intermediate {name[1:]}")
            raise NotImplementedError(
                f"a gradient has reached output {name[1:]!r} of {call.op.name}, but no rule takes "
                f"{name}. Add that parameter, or list the output as `auxiliary`."
            )
    if douts.keys().isdisjoint(rule.douts.values()):
        return {}
    return {
        name: douts[i] if i in douts else zeros(*call.outputs[i]) for name, i in rule.douts.items()
    }


def conforming(grad: Tensor, like: Tensor | Spec, origin: str) -> Tensor:
    """A gradient that comes from the user, checked."""
    shape, dtype = like if isinstance(like, Spec) else (shape_of(like), dtype_of(like))
    if shape_of(grad) != shape:
        raise op_error(ValueError, f"{origin} must have shape {list(shape)}, got {grad.shape}")
    converted = grad.astype(dtype)
    if isinstance(like, Spec) or modes.builder is not None:
        return converted
    return on_device(converted, like._data.device)


class Onlooker(functools.partial[None]):
    """A hook that only reads. It gets the gradient itself, and is no op in a program."""


def run_hooks(hooks: Iterable[Callable[[Tensor], Tensor | None]], grad: Tensor) -> Tensor:
    for hook in list(hooks):
        own = grad.clone()  # gradients are shared between nodes, and a hook may write to this one
        result = hook(own)
        grad = own if result is None else conforming(result, grad, "a hook's result").clone()
    return grad


def _standing_alone(grad: Tensor) -> Tensor:
    """A dense view, such as a reshape's gradient, can count as a tensor of its own."""
    if grad._logical is None or modes.grad or grad._storage.has_copies():
        return grad
    is_dense = devices.kernels_of(grad._data).fills_memory(grad._data)
    return wrap(grad._data, grad._storage) if is_dense else grad


class RunHooks(Op):
    """In a program, a tensor's hooks are one op, which calls them in each run."""

    is_opaque = True

    def infer(grad: Spec, *, hooks: tuple[Callable[..., Any], ...]) -> Spec:
        return grad

    def compute(grad: Any, *, hooks: tuple[Callable[..., Any], ...]) -> Any:
        return call_opaque(run_hooks, hooks, wrap(grad))._data


class BackwardPass:
    """From `seeds` to `targets`, or else to every node that keeps a gradient.

    Making one runs no op, and raises if the pass could not be completed. `known` holds whole
    gradients that earlier passes from the same seeds found. This one uses them, and adds its own.
    """

    def __init__(
        self,
        seeds: Iterable[Seed],
        targets: Collection[Node] | None = None,
        blocked: Collection[Node] = (),
        known: dict[Node, Any] | None = None,
    ) -> None:
        self.builder = gradient_builder(TAKES_GRADIENT if targets is None else CALLS_GRAD)
        self._known = known
        self._device, self._is_asked = devices.current(), targets is not None
        self._seeds = [(node, out, grad) for out, grad in seeds if (node := out._source())]
        self._steps: list[tuple[Node, Wanted, bool]] = []  # and whether the node is a target
        self._grads: dict[Any, Any] = {}  # by node; by port too, for a call that has ports
        self._sums: Counter[Any] = Counter()
        self.reached: set[Node] = set()
        missing = set() if known else self.reached
        is_missing = missing.__contains__
        for node in ancestry([node for node, _, _ in self._seeds], blocked):
            if node.saved is None and node.ends_when_released:
                continue
            wanted = tuple(map(is_missing, node.parents))
            is_target = node.keeps_grad if targets is None else node in targets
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
        """The gradient of each target that the pass reaches."""
        results: dict[Node, Tensor] = {}
        self.stream(results.__setitem__, retain_graph, create_graph)
        return results

    def hurry_leaves(self) -> None:
        """Leaves are the oldest nodes, and so come last. Have each follow its last consumer."""
        leaves = {step[0]: step for step in self._steps if not step[0].parents}
        others, self._steps = [step for step in self._steps if step[0].parents], []
        for step in others:
            self._steps += [leaves.pop(parent) for parent in step[0].parents if parent in leaves]
            self._steps.append(step)
        self._steps[:0] = leaves.values()

    @without_autocast
    def stream(self, deliver: Deliver, retain_graph: bool, create_graph: bool = False) -> None:
        """Deliver each gradient as soon as it is whole. Nodes go in reverse order of time."""
        if self.builder is None:
            eagerly(call_with_grad, create_graph, self._run, deliver, retain_graph)
            return
        with self.builder.in_role(BACKWARD):
            call_with_grad(create_graph, self._run, deliver, retain_graph)

    def _run(self, deliver: Deliver, retain_graph: bool) -> None:
        grads, known, builder = self._grads, self._known, self.builder
        is_plain = modes.fuses and not (modes.grad or modes.dialect or modes.widened)
        self._may_replay = builder is None and is_plain
        slices = self._slices = SliceGrads(grads, builder)
        for node, out, given in self._seeds:
            if node in self.reached and not (known and node in known):
                seed = ones_like(out) if given is None else conforming(given, out, "the gradient")
                grads[node] = self._sum(node, seed) if node in grads else seed
        taken = {given._storage for *_, given in self._seeds if given is not None}
        steps, fused = self._steps, None
        while steps:
            node, wanted, is_target = steps.pop()
            is_known = known and node in known
            if not is_known and node not in grads:
                continue
            call = node.call if builder is None else builder.resume(node)
            grad = known[node] if known and is_known else grads.pop(node)
            if type(grad) is Waiting:
                grad = slices.settled(node, grad)
            if node.hooks and not is_known:
                grad = self._hooked(tuple(node.hooks.values()), grad)
            if known is not None:
                known[node] = grad
            if is_target:
                if builder is not None and builder.is_static:
                    deliver(node, grad)
                elif self._is_asked and not modes.grad and (later := deferred_copy(grad._data)):
                    deliver(node, wrap(later))  # type: ignore[arg-type]
                elif known is builder is None:
                    deliver(node, unshared(_standing_alone(grad), taken))
                else:  # for the user to change, whatever memory ops share at other sizes
                    deliver(node, grad.clone())
            if True not in wanted:
                continue
            call, fused = fused or call, None
            if node.absorbed_as and known is None:
                after, _, is_seen = steps[-1]
                if after.call is not None and after.call.op.absorbs_relu:
                    fused = absorbing_call(node, after, is_seen or after in grads)
            if fused is not None:
                grads[steps[-1][0]] = grad
            elif call is None:
                grads.setdefault(node.parents[0], {})[node.port] = grad
            elif call.op is Subscript:
                slices.of_read(node, call, grad)
            elif op_hooks:
                with instrumentation.differentiating(call.op, node.origin):
                    self._pass_on(node, call, wanted, grad)
            elif call.op is ReplaceSlice and slices.may_write and len(set(node.input_devices)) < 2:
                slices.of_write(node, call, wanted, grad, is_target or known is not None)
            else:
                self._pass_on(node, call, wanted, grad)
            if node.releases and not retain_graph:
                node.saved = None

    def _hooked(self, hooks: tuple[Any, ...], grad: Tensor) -> Tensor:
        for only_read, group in itertools.groupby(hooks, lambda hook: type(hook) is Onlooker):
            if not only_read:
                grad = self._changed_by(tuple(group), grad)
            elif self.builder is None or not self.builder.is_static:
                for hook in group:
                    eagerly(hook, grad)
        return grad

    def _changed_by(self, hooks: tuple[Any, ...], grad: Tensor) -> Tensor:
        if self.builder is None or (modes.grad and self.builder.is_eager):
            return run_hooks(hooks, grad)
        if modes.grad:
            self.builder.graph_break("keeps the graph of a gradient that passes through a hook")
        return call_with_grad(False, apply, RunHooks, grad, hooks=hooks)  # type: ignore[no-any-return]

    def _sum(self, node: Node | None, grad: Tensor) -> Tensor:
        if type(total := self._grads[node]) is Waiting:
            total = self._slices.settled(node, total)
        out = repeat_binary(Add, total, grad)
        total = add(total, grad) if out is None else out
        if self.builder is not None:
            self._sums[node] += 1
            self.builder.on_sum(self._sums[node] + 1)
        return total

    def _pass_on(self, node: Node, call: Call, wanted: Wanted, dout: Any) -> None:
        """Run the rules for the wanted inputs, and add their results to the parents' gradients."""
        device = (next(iter(dout.values())) if call.has_ports else dout)._data.device
        if device != self._device and device != devices.current():
            with devices.on(device):  # for the tensors that the rules make
                return self._pass_on(node, call, wanted, dout)
        recipe, found = call.recipes.get(wanted) or call.recipe(wanted), None
        if self._may_replay and type(node.saved) is dict and not (call.has_ports or op_hooks):
            if recipe.replay is not None:
                found = recipe.replay(node.saved, dout)
            elif recipe.passes >= replay.PASSES_BEFORE_RECORDING:
                rules = functools.partial(self._run_rules, node, call, recipe, wanted)
                found = replay.record(node, call, recipe, dout, rules)
            else:
                recipe.passes += 1
        if found is None:
            found = self._run_rules(node, call, recipe, wanted, dout, _saved_value)
        grads, parents, input_devices = self._grads, node.parents, node.input_devices
        for i, grad in found:
            if input_devices and (grad._data.device != input_devices[i] or self.builder):
                grad = on_device(grad, input_devices[i])
            parent = parents[i]
            grads[parent] = self._sum(parent, grad) if parent in grads else grad
        return None

    def _run_rules(
        self, node: Node, call: Call, recipe: GradRecipe, wanted: Wanted, dout: Any, value_of: Any
    ) -> replay.Grads:
        specs: Any = call.inputs
        found, is_eager = [], self.builder is None
        for rule in recipe.rules:
            function, position, arguments, values, _ = rule
            if values:
                arguments = arguments.copy()
                for name, slot in values:
                    arguments[name] = value_of(node, slot)
            if not call.has_ports:
                result = function(dout, **arguments)
            elif douts := _by_name(call, rule, dout):
                result = function(**douts, **arguments)
            else:
                continue
            if position is None and isinstance(result, Tensor):
                raise TypeError(f"{call.op.__name__}.grad must return a tuple, one for each input")
            for i, grad in enumerate(result) if position is None else ((position, result),):
                if wanted[i] and grad is not None:
                    is_whole = is_eager and grad._data.shape == specs[i].shape
                    found.append((i, grad if is_whole else sum_to(grad, specs[i].shape)))
        return found


# Set by DataParallel. It gets a pass and `retain_graph`, and says whether it has run the pass.
backward_hook: Callable[[BackwardPass, bool], bool] | None = None


# A `GradGraph` sees the gradients of `backward` by leaving a `known` here, under its seeds' key.
listeners: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


def key_of(seeds: Sequence[Seed]) -> tuple[Any, ...]:
    return tuple((out._source(), id(grad)) for out, grad in seeds)


def accumulate(seeds: Sequence[Seed], retain_graph: bool) -> None:
    """Add to the `grad` of the leaves, and of tensors that asked for it with `retain_grads`."""
    listener = listeners.get(key_of(seeds)) if listeners and modes.builder is None else None
    backward = BackwardPass(seeds, known=listener)
    if backward_hook is None or not backward_hook(backward, retain_graph):
        grads = backward.run(retain_graph)
        is_plain = modes.builder is None
        with locks.update:
            for node, grad in grads.items():
                if is_plain and node.grad is None and node.grad_dtype is None:
                    node.grad = grad
                else:
                    deposit(node, grad)


def deposit(node: Node, grad: Tensor) -> None:
    builder = gradient_builder(TAKES_GRADIENT, node)
    if node.grad_dtype is not None:
        with building(builder):
            grad = grad.astype(node.grad_dtype)
    with locks.update:
        if node.grad is not None and modes.dialect is not None:
            grad = modes.dialect.accumulate(node.grad, grad)
        elif node.grad is not None:
            with building(builder):
                grad = node.grad.detach() + grad
        node.grad = grad


def clear(tensors: Iterable[Tensor], set_to_zero: bool) -> None:
    """Make their gradients zero, or None."""
    for x in tensors if modes.builder is not None else ():
        gradient_builder("clears a gradient", x._node)
    with locks.update:
        for x in tensors:
            if (node := x._node) is not None:
                node.is_cleared = set_to_zero and (node.grad is not None or node.is_cleared)
                node.grad = None
