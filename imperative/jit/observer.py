"""A tracer for tools, such as `jit.save` and the checks, that must leave a model unchanged."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from imperative.autograd.engine import TAKES_GRADIENT
from imperative.core import devices
from imperative.core.errors import Location
from imperative.core.grad_node import Node
from imperative.core.op import Op
from imperative.core.storage import Storage
from imperative.core.tensor import Tensor
from imperative.ir.program import Operation, Value
from imperative.ir.tracer import Tracer


class Observation(NamedTuple):
    array: Any
    node: Node | None


class Observer(Tracer):
    """Also keeps every value, and can undo what the code did to tensors and layers' buffers."""

    def __init__(self, is_eager: bool, keeps_values: bool = True) -> None:
        super().__init__()
        self.is_eager, self._keeps_values = is_eager, keeps_values
        self.seen: dict[Value, Observation] = {}
        self.replaced: list[tuple[Any, str, Tensor | None, Location | None]] = []
        self._grads: dict[Node, tuple[Tensor | None, bool]] = {}
        self._schedules: dict[int, tuple[object, dict[str, Any]]] = {}
        self.calls_backward = False
        self._scanned: dict[Storage, int] = {}
        self._originals: dict[Tensor, tuple[Any, dict[str, Any], int]] = {}

    def capture(self, tensor: Tensor) -> Value:
        self._note(tensor._node)
        return super().capture(tensor)

    def _note(self, node: Node | None) -> None:
        if node is not None:
            self._grads.setdefault(node, (node.grad, node.is_cleared))

    def follows_gradients(self, what: str, node: Node | None = None) -> bool:
        self._note(node)
        self.calls_backward |= what == TAKES_GRADIENT and node is not None
        return super().follows_gradients(what, node)

    def on_schedule(self, owner: object, call: Any, changes: bool) -> Any:
        if changes:
            self._schedules.setdefault(id(owner), (owner, dict(vars(owner))))
        return call()

    def before(self, op: type[Op], inputs: Sequence[Tensor | None]) -> None:
        written = [inputs[i] for i in op.written_positions(len(inputs))]
        storages = {x._storage for x in written if x is not None}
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
        self.replaced.append((layer, name, layer._buffers.get(name), self.location()))
        return super().on_attribute(layer, name, tensor)

    def undo(self) -> None:
        self.restore()
        self._originals.clear()
        self._scanned.clear()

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
