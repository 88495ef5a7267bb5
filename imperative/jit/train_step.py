"""Tracing a training step: its backward pass, its uses of `grad` and its optimizer's updates.

A gradient that was there before the call is an input of the program, and so is the learning rate.
What the call leaves in `grad` is an output. Guards cover all else that the backward pass read.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from imperative.autograd import engine
from imperative.core.grad_node import Node
from imperative.core.modes import changed, eagerly, modes
from imperative.core.op import Call, Op, Spec
from imperative.core.storage import Storage
from imperative.core.tensor import Tensor, spec_of
from imperative.core.trees import leaves
from imperative.core.views import Detach
from imperative.ir.builder import Binding
from imperative.ir.interpreter import HeldCtrlC
from imperative.ir.program import Operation, Value
from imperative.ir.tracer import MAKES_STATE, GraphBreak, Tracer
from imperative.jit.spy import Spy
from imperative.optimizer.lr import LRScheduler


class GradState(NamedTuple):
    """A `grad` that the trace uses, as it was when the call began."""

    owner: Node | int  # or the position of the argument that has it
    spec: Spec | None  # None if there was no tensor
    is_cleared: bool | None  # None if that makes no difference

    def node(self, inputs: Sequence[Tensor]) -> Any:
        return inputs[self.owner]._node if isinstance(self.owner, int) else self.owner

    def holds(self, inputs: Sequence[Tensor]) -> bool:
        if (node := self.node(inputs)) is None:
            return False
        spec = None if node.grad is None else spec_of(node.grad)
        return spec == self.spec and self.is_cleared in (None, node.is_cleared)


def _leaf() -> Node:
    node = Node()
    node.keeps_grad = True
    return node


def _released(call: Call | None) -> Node:
    """Another backward pass through it fails, as it would after the eager call."""
    parent, node = _leaf(), Node()
    node.call, node.parents = call, (parent,)
    return node


def _numbers_of(owner: object) -> dict[str, Any]:
    return {name: x for name, x in vars(owner).items() if isinstance(x, int | float)}


class StepTracer(Tracer):
    """With `is_whole`, gradients are part of the trace. Without, they are a graph break."""

    def __init__(self, on_graph_break: Callable[[GraphBreak], None], is_whole: bool) -> None:
        super().__init__(on_graph_break)
        self._is_whole = is_whole
        self.arguments: list[Tensor] = []
        self.started: list[int] = []  # the arguments whose `stop_gradient` the code clears
        self.grads: dict[Node, GradState] = {}
        self.has_backward = self._is_in_effect = False
        self.effects: list[Callable[[], None]] = []
        self.nodes: dict[Value, Callable[[], Node]] = {}  # for `Replay`
        self._made: list[Node] = []
        self.settings: dict[int, tuple[Any, Any]] = {}  # of what it has read a rate from
        self._changed: list[object] = []  # by those effects
        self._lent: dict[Tensor, Any] = {}
        self.kept: list[Value] = []  # whose ops must run even if nothing needs their results
        self.probes: set[Callable[[], Any]] = set()  # of more that a replay relies on
        self._updating = contextlib.ExitStack()
        self._spy, self._passed = Spy(self, self._start), set[Storage]()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        try:
            with changed(modes, "spy", self._spy), super().recording(), self._updating:
                yield
        finally:
            for stand_in, own in self._lent.items():
                vars(stand_in).update(own)

    def input(self, tensor: Tensor, name: str, dynamic_axes: Sequence[int] = ()) -> Tensor:
        """A stand-in for a leaf has its very node for now, so that the two have one `grad`."""
        self.arguments.append(tensor)
        stand_in = super().input(tensor, name, dynamic_axes)
        if self._is_whole and tensor.is_leaf and not tensor.stop_gradient:
            self._lend_node(tensor, stand_in)
        return stand_in

    def _lend_node(self, argument: Tensor, stand_in: Tensor) -> None:
        self._lent[stand_in] = {name: getattr(stand_in, name) for name in ("_node", "_view")}
        vars(stand_in).update(_node=argument._node, _view=None, _stop_gradient=False)

    def _start_gradient(self, stand_in: Tensor) -> bool:
        """`x.stop_gradient = False` on an argument, as a physics-informed loss begins. A replay can
        do that before it runs the program, provided that no op has used `x` so far."""
        value = self.binding_of(stand_in).value
        own = dict(zip(self.program.inputs, self.arguments, strict=False))
        if value not in own or any(value in each.reads() for each in self.program.ops):
            return False
        if not own[value].is_leaf:
            return False
        eagerly(setattr, own[value], "stop_gradient", False)
        self._lend_node(own[value], stand_in)
        self.started.append(self.program.inputs.index(value))
        value.needs_grad = True
        return True

    def before(self, op: type[Op], inputs: Sequence[Tensor | None]) -> None:
        if op.is_opaque:  # it gets these as they are at its place in the program
            self._passed |= {x._storage for x in inputs if x is not None}

    def after(self, operation: Operation, outputs: Sequence[Tensor]) -> None:
        if operation.op is engine.RunHooks:
            self.kept.append(operation.outputs[0])
        if operation.op.is_opaque:
            self._expect_apart(self._spy.read - self._passed)
            self._spy.read.clear()
        if self._is_whole:
            self._made += self.tie_nodes(operation, outputs)

    def _expect_apart(self, storages: set[Storage]) -> None:
        """A replay stores its writes at the end, and a hook or PyLayer uses the real tensors."""
        sources = dict(zip(self.program.inputs, self.arguments, strict=False)) | self.program.state
        for value in self.program.updates.keys() & sources.keys() if storages else ():
            if sources[value]._storage in storages:
                self.graph_break(f"changes {value.name}, which a hook or PyLayer uses too")

    def on_stop_gradient(self, tensor: Tensor, stop: bool) -> None:
        """A result may start a graph of its own, as for a gradient penalty."""
        if stop and tensor in self._lent:
            vars(tensor).update(self._lent.pop(tensor))
        is_start = self._is_whole and not stop and tensor.stop_gradient and self.is_traced(tensor)
        if is_start and self._start_gradient(tensor):
            return None
        is_result = self.is_traced(tensor) and self.value_of(tensor) not in self.program.inputs
        if stop or not (self._is_whole and is_result and tensor._node is None):
            return super().on_stop_gradient(tensor, stop)
        parent = self.binding_of(tensor)
        cut = self.emit(Detach, [self.current(parent)], {}, True)
        cut.outputs[0].needs_grad, self.nodes[cut.outputs[0]] = True, _leaf
        return self.attach(tensor, Binding(cut.outputs[0], parent, cut))

    def follows_gradients(self, what: str, node: Node | None = None) -> bool:
        if not self._is_whole:
            return super().follows_gradients(what)
        self.has_backward = True
        if node is not None and node not in self.grads and not self.is_new(node):
            self._note_grad(node, is_added_to=what == engine.TAKES_GRADIENT)
        return True

    def is_new(self, node: Node) -> bool:
        """A node without parents may have been made here for a tensor from outside."""
        outside = itertools.chain(self.arguments, self.program.state.values())
        return node.time > self._start and not any(x._node is node for x in outside)

    def _note_grad(self, node: Node, is_added_to: bool) -> None:
        owner = next((i for i, x in enumerate(self.arguments) if x._node is node), node)
        if (grad := node.grad) is None:
            self.grads[node] = GradState(owner, None, None if is_added_to else node.is_cleared)
            return
        if id(grad) in self._bindings or not grad.stop_gradient:
            self.graph_break("uses a gradient that has a graph, or that is also held elsewhere")
        self.grads[node] = GradState(owner, spec_of(grad), None)
        name = self.program.fresh_name(f"{node.name or 'input'}@GRAD")
        self.attach(grad, Binding(self.declare(name, spec_of(grad), None, is_input=True)))

    def resume(self, node: Node) -> Call | None:
        if node.parents and node.time < self._start:
            self.graph_break("computes a gradient through ops from before the call")
        return super().resume(node)

    def on_sum(self, count: int) -> None:
        self.program.ops[-1].consumers = count

    def learning_rate(self, optimizer: Any, rate: Callable[[], Tensor]) -> Tensor:
        if not self._is_whole:
            return rate()
        if any(each is optimizer or each is optimizer._learning_rate for each in self._changed):
            self.graph_break("changes a learning rate before the optimizer's step, not after it")
        if not self.program.rates:  # from the first update on, the step is finished
            self._updating.enter_context(HeldCtrlC())
        tensor = eagerly(rate)
        value = self.program.new_value("learning_rate", spec_of(tensor))
        self.program.rates[value] = optimizer
        self.attach(tensor, Binding(value))
        return tensor

    def on_schedule(self, owner: object, call: Any, changes: bool) -> Any:
        if self._is_in_effect or not self._is_whole:
            return call()
        if not changes or call.args[1:] or call.keywords:  # which may have come from it
            schedule = getattr(owner, "_learning_rate", None)
            for each in [owner, schedule] if isinstance(schedule, LRScheduler) else [owner]:
                if not any(each is earlier for earlier in self._changed):
                    self.settings.setdefault(id(each), (each, _numbers_of(each)))
                elif id(each) not in self.settings:
                    self.graph_break("reads a learning rate that it has changed")
        if changes:
            self.effects.append(call)
            self._changed.append(owner)
        with changed(self, "_is_in_effect", True):
            return call()

    def finish(self, results: Sequence[Tensor]) -> "StepState":
        """Call it while tracing, when the code has returned `results`."""
        self._expect_apart(self._spy.written)
        trained = {v: x._node for v, x in self.program.state.items() if x._node}
        new = {v for v, node in trained.items() if node.keeps_grad and node.time > self._start}
        if self.has_backward and new:
            uses = (each.location for each in self.program.ops if not new.isdisjoint(each.reads()))
            self.graph_break(MAKES_STATE, where=next(uses, None))
        for node in self._made:
            operation, node.operation = node.operation, None
            if operation is not None and node.saved is None:  # no replay needs to save its values
                operation.is_differentiable = False
                carriers = (operation.outputs[i] for i in node.call.carriers)  # type: ignore[union-attr]
                self.nodes |= dict.fromkeys(carriers, functools.partial(_released, node.call))
        return StepState(self, results)

    def final_nodes(self, results: Sequence[Tensor]) -> dict[Value, Callable[[], Node]] | None:
        """The results' nodes, or None if a step leaves a graph that a later pass could follow."""
        sources = dict(zip(self.program.inputs, self.arguments, strict=False)) | self.program.state
        written = [sources[value] for value in self.program.updates.keys() & sources.keys()]
        if not self.has_backward or not all(x.is_leaf for x in written):
            return None
        if any(operation.device for operation in self.program.ops):
            return None
        found: dict[Value, Callable[[], Node]] = {}
        for x in results:
            value, node = self.value_of(x), x._source()
            if node is None or value in sources or value in self.program.updates.values():
                continue
            ancestors = engine.ancestry([node], ())
            if spent := [each.call for each in ancestors if each.call and each.saved is None]:
                found[value] = functools.partial(_released, spent[-1])
            elif node.parents or node.hooks or not self.is_new(node):
                return None
            else:
                found[value] = _leaf
        return found


class StepState:
    """What a trace needs and does beyond its program. It is empty unless that uses gradients."""

    def __init__(self, tracer: StepTracer, results: Sequence[Tensor]) -> None:
        self._effects, self._rates = tracer.effects, list(tracer.settings.values())
        self._has_backward, self.final_nodes = tracer.has_backward, tracer.final_nodes(results)
        self._probes, self._started = list(tracer.probes), tracer.started
        self._state = list(tracer.program.state.values())
        self._optimizers = set(tracer.program.rates.values())
        self._setting = self._setting_for(tracer.arguments)
        grads = tracer.grads
        # Most are those of parameters that had no gradient, which need no more than a glance.
        others = {node: x for node, x in grads.items() if x.owner is not node or x.spec}
        self._others, self._empty = list(others.values()), [x for x in grads if x not in others]
        self._flagged = [node for node in self._empty if grads[node].is_cleared is not None]
        self._flags = [grads[node].is_cleared for node in self._flagged]
        self._emptied = [(node, node.is_cleared) for node in self._empty if node.grad is None]
        filled = [node for node in grads if node.grad is not None or node in others]
        self._filled = [(grads[node], node.is_cleared) for node in filled]
        own = [x._node if x._node and tracer.is_new(x._node) else None for x in results]
        self.values = [  # what is left in each of those `grad`s, and then in that of each result
            None if node is None or node.grad is None else tracer.value_of(node.grad)
            for node in (*filled, *own)
        ]
        if not any(self.values[len(filled) :]):
            del self.values[len(filled) :]

    def _setting_for(self, inputs: Sequence[Tensor]) -> Any:
        """Which tensors get gradients, how, and what the optimizers do with those."""
        if not self._has_backward:
            return None
        nodes = [x._source() for x in (*inputs, *self._state)]
        given, own = nodes[: len(inputs)], nodes[len(inputs) :]
        # An argument's node is new at each call, unless it is also that of another tensor.
        twins = [x and (not x.parents, [other is x for other in nodes]) for x in given]
        keeps = [node and bool(node.keeps_grad) for node in nodes]
        hooks = [(i, *node.hooks.values()) for i, node in enumerate(nodes) if node and node.hooks]
        optimizers = [each._configuration() for each in self._optimizers]
        dialect: Any = modes.dialect
        dialect = dialect and (dialect.is_evaluating(),)
        probed = [probe() for probe in self._probes]
        return own, twins, keeps, hooks, optimizers, engine.backward_hook, probed, dialect

    def holds(self, inputs: Sequence[Tensor]) -> bool:
        for position in self._started:  # as the code does, whether it runs or is replayed
            inputs[position].stop_gradient = False
        return not (self._has_backward or self._rates) or (
            not [node for node in self._empty if node.grad is not None]
            and [node.is_cleared for node in self._flagged] == self._flags
            and all(grad.holds(inputs) for grad in self._others)
            and all(_numbers_of(owner) == numbers for owner, numbers in self._rates)
            and self._setting_for(inputs) == self._setting
        )

    def inputs(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        """The program's: the arguments, and then the gradients that it reads."""
        return [*arguments, *(each.node(arguments).grad for each in self._others if each.spec)]

    def store(self, inputs: Sequence[Tensor], result: Any, grads: Sequence[Any]) -> None:
        """`grads` are the tensors for `values`."""
        for node, is_cleared in self._emptied:
            node.is_cleared = is_cleared
        for (each, is_cleared), grad in zip(self._filled, grads, strict=False):
            node = each.node(inputs)
            node.grad, node.is_cleared = grad, is_cleared
        results = (leaf for leaf in leaves(result) if isinstance(leaf, Tensor))
        for grad, x in zip(grads[len(self._filled) :], results, strict=False):
            if grad is not None and x._node is not None:
                x._node.grad = grad
        for effect in self._effects:
            effect()
