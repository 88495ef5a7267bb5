"""A tracer for tools, such as `jit.save` and the checks, that must leave a model unchanged."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from imperative.autograd.engine import CALLS_GRAD, TAKES_GRADIENT
from imperative.core import devices
from imperative.core.errors import Location, is_called_by_user
from imperative.core.grad_node import Node
from imperative.core.modes import changed, eagerly, modes
from imperative.core.op import Call, Op
from imperative.core.storage import Storage
from imperative.core.tensor import Tensor, wrap
from imperative.ir.program import BACKWARD, Operation, Value
from imperative.ir.tracer import MAKES_STATE, GraphBreak, Tracer
from imperative.jit import draws
from imperative.ops.random import Draw

# The modules of `in_dynamic_mode` and its other spellings.
_MODE_FUNCTIONS = "imperative.ir.static_builder", "imperative.fluid.mode", "imperative.compat.base"


class Observation(NamedTuple):
    array: Any
    node: Node | None


class Write(NamedTuple):
    """The lines that wrote to a tensor, and a copy of what they left."""

    lines: set[Location | None]
    values: Tensor


class Observer(Tracer):
    """Also keeps every value, and can undo what the code did to tensors and layers' buffers.

    With `follows_grad`, the ops of a call of `grad` are recorded as forward ops, which they are
    to the function that makes the call.
    """

    follows_grad = True

    def __init__(self, is_eager: bool, keeps_values: bool = True) -> None:
        super().__init__()
        self._is_eager, self._keeps_values = is_eager, keeps_values
        self.seen: dict[Value, Observation] = {}
        self.replaced: list[tuple[Any, str, Tensor | None, Location | None]] = []
        self._grads: dict[Node, tuple[Tensor | None, bool]] = {}
        self._schedules: dict[int, tuple[object, dict[str, Any]]] = {}
        self.calls_backward = False
        self._writers: dict[Storage, set[Location | None]] = {}
        self._forward_ends: dict[Tensor, Write] | None = None
        self._scanned: dict[Storage, int] = {}
        self._originals: dict[Tensor, tuple[Any, dict[str, Any], int]] = {}
        self.first_buffers: dict[tuple[Any, str], Tensor] = {}  # given to layers that had none
        self.grad_calls: set[Location | None] = set()
        self.grad_ops: set[Operation] = set()  # that those calls ran
        self.new_leaves: list[Value] = []  # results at which the code starts a new graph
        self.mode_query: GraphBreak | None = None  # where the user's code first asked for the mode
        self.loses_graph: GraphBreak | None = None  # within a call of `grad` with `create_graph`
        self.reads_draw: GraphBreak | None = None  # where Python first read an op's random numbers
        self._grad_location: Location | None = None
        self._watcher: Any = None

    @property
    def is_eager(self) -> bool:  # type: ignore[override]
        if self.mode_query is None and is_called_by_user(*_MODE_FUNCTIONS):
            where = self.location(), len(self.program.ops)
            self.mode_query = GraphBreak("asks whether it runs eagerly", *where, None)
        return self._is_eager

    def watched(self, function: Callable[[], Any]) -> Any:
        """Call the user's code. Within `draws.watching`, its random numbers are watched."""
        with draws.followed() as watcher, changed(self, "_watcher", watcher):
            return function()

    def call(self, op: type[Op], *rest: Any) -> tuple[Tensor, ...]:
        if self._watcher is None:
            return super().call(op, *rest)
        return self._watcher.run_op(op.is_opaque, super().call, op, *rest)  # type: ignore[no-any-return]

    def capture(self, tensor: Tensor) -> Value:
        self._note(tensor._node)
        return super().capture(tensor)

    def _note(self, node: Node | None) -> None:
        if node is not None:
            self._grads.setdefault(node, (node.grad, node.is_cleared))

    def _end_forward(self) -> None:
        if not self.calls_backward:
            self.calls_backward = True
            self._forward_ends = self.forward_writes()

    def forward_writes(self) -> dict[Tensor, Write]:
        """What has been written so far, or in a training step, before its backward pass."""
        if self._forward_ends is not None:
            return self._forward_ends
        return {
            x: Write(self._writers.get(x._storage, set()).copy(), wrap(devices.copied(x._data)))
            for value, x in self.program.state.items()
            if value in self.program.updates
        }

    def follows_gradients(self, what: str, node: Node | None = None) -> bool:
        self._note(node)
        if what == TAKES_GRADIENT:
            self._end_forward()
        if (what == CALLS_GRAD and self.follows_grad) or self._grad_location:
            return True
        return super().follows_gradients(what, node)

    @contextlib.contextmanager
    def in_role(self, role: str) -> Iterator[None]:
        if role != BACKWARD:
            with super().in_role(role):
                yield
            return
        self.grad_calls.add(where := self.location())
        start = len(self.program.ops)
        with super().in_role(self.role), changed(self, "_grad_location", where):
            yield
        self.grad_ops.update(self.program.ops[start:])

    def location(self) -> Location | None:
        return self._grad_location or super().location()

    def tie_nodes(self, operation: Operation, outputs: Sequence[Tensor]) -> list[Node]:
        """An eager `cond` or `while_loop` has left the graph of the ops that Python ran for it."""
        is_python = self._is_eager and operation.blocks()
        return [] if is_python else super().tie_nodes(operation, outputs)

    def resume(self, node: Node) -> Call | None:
        node.releases = False  # a check goes on to differentiate the results
        return super().resume(node)

    def graph_break(self, what: str, seen: Any = None, where: Location | None = None) -> None:
        super().graph_break(what, seen, where)
        if self._grad_location and modes.grad and seen is None:
            self.loses_graph = self.loses_graph or self.graph_breaks[-1]
        if isinstance(seen, np.ndarray) and not self._is_eager and self._is_drawn(seen):
            self.reads_draw = self.reads_draw or self.graph_breaks[-1]

    def _is_drawn(self, seen: Any) -> bool:
        """Whether the latest tensor with these values is random, and depends on no input."""
        program = self.program
        if not any(issubclass(each.op, Draw) for each in program.ops):
            return False
        for x, binding in reversed(self.living()):
            if x._data.shape == seen.shape and np.array_equal(eagerly(x.numpy), seen):
                ops, sources = program.slice_for([binding.value])
                is_free = not any(v.needs_grad or v in program.inputs for v in sources)
                return is_free and any(issubclass(each.op, Draw) for each in ops)
        return False

    def on_stop_gradient(self, tensor: Tensor, stop: bool) -> None:
        """A result may start a graph of its own, as for a gradient penalty."""
        if stop or not (self.follows_grad and self.is_traced(tensor) and tensor._node is None):
            super().on_stop_gradient(tensor, stop)
        else:
            self.new_leaves.append(self.value_of(tensor))

    def learning_rate(self, optimizer: Any, rate: Callable[[], Tensor]) -> Tensor:
        """An update makes the code a training step, wherever its gradients come from, unless the
        code made the optimizer itself, as an inner loop does."""
        if all(each.what != MAKES_STATE for each in self.graph_breaks):
            self._end_forward()
        return rate()

    def on_schedule(self, owner: object, call: Any, changes: bool) -> Any:
        if changes:
            self._schedules.setdefault(id(owner), (owner, dict(vars(owner))))
        return call()

    def before(self, op: type[Op], inputs: Sequence[Tensor | None]) -> None:
        written = [inputs[i] for i in op.written_positions(len(inputs))]
        storages = {x._storage for x in written if x is not None}
        for storage in () if self.calls_backward else storages:
            self._writers.setdefault(storage, set()).add(self.location())
        # Every draw writes to one tensor, so only state that is new since then is looked at.
        first = min((self._scanned.get(storage, 0) for storage in storages), default=None)
        self._scanned |= dict.fromkeys(storages, len(self.program.state))
        for state in () if first is None else islice(self.program.state.values(), first, None):
            is_hit = state._storage in storages or state._storage.has_copies()
            if is_hit and state not in self._originals:
                array = devices.copied(state._data)
                self._originals[state] = array, dict(vars(state)), state._storage.version

    def after(self, operation: Operation, outputs: Sequence[Tensor]) -> None:
        for value, out in zip(operation.outputs, outputs, strict=True):
            if self._keeps_values:
                self.seen[value] = Observation(devices.copied(out._data), out._source())

    def on_attribute(self, layer: Any, name: str, tensor: Tensor) -> Tensor:
        self.replaced.append((layer, name, old := layer._buffers.get(name), self.location()))
        if old is None or (layer, name) in self.first_buffers:
            self.first_buffers[layer, name] = tensor
        return super().on_attribute(layer, name, tensor)

    def undo(self) -> None:
        self.restore()
        self._originals.clear()
        self._scanned.clear()
        self._writers.clear()

    def restore(self) -> None:
        """Unlike `undo`, it also serves after the same code has run again unobserved."""
        for state, (array, fields, version) in reversed(self._originals.items()):
            state._storage.before_write()
            devices.assign(state._data, array)
            state._storage.written()
            state._storage.version = version  # so that the user's own graphs stay valid
            state._node = fields.get("_node")
            state._stop_gradient = fields.get("_stop_gradient", True)  # noqa: SLF001
        for layer, name, old, _ in reversed(self.replaced):
            layer._buffers[name] = old
        for node, (grad, is_cleared) in self._grads.items():
            node.grad, node.is_cleared = grad, is_cleared
        for owner, fields in self._schedules.values():
            vars(owner).update(fields)
