"""Recording a trace: ops run eagerly, and are appended to a program as well."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from imperative.core import devices
from imperative.core.builder import Binding, Builder, Run
from imperative.core.dispatch import dtype_of
from imperative.core.graph import Node
from imperative.core.modes import building, eagerly, modes
from imperative.core.op import Op, Spec
from imperative.core.program import Operation, Program, Value
from imperative.core.source import Location
from imperative.core.symbols import dims_in, hints, is_symbolic
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves
from imperative.core.views import Detach
from kernels_cpu import Array

ASSIGNS = "keeps a tensor for later, in an attribute or container"


class Escape(NamedTuple):
    """Something that Python did in a trace, and that a run of the program will not do again."""

    what: str
    location: Location | None
    position: int  # how many ops came before it
    seen: Any  # what Python learned, if anything

    def __str__(self) -> str:
        return f"{self.location} {self.what}"


class Observation(NamedTuple):
    array: Array
    node: Node | None


class Recorder(Builder):
    def __init__(self, on_escape: Callable[[Escape], None] | None = None) -> None:
        super().__init__(Program())
        self.escapes: list[Escape] = []
        self._on_escape, self._device = on_escape, devices.current()
        self._bindings: dict[int, tuple[Tensor, Binding]] = {}  # holding the tensor keeps its id

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        try:
            with building(self):
                yield
        finally:
            for tensor, _ in self._bindings.values():
                tensor._shape = None
            self._bindings.clear()

    def _attach(self, tensor: Tensor, binding: Binding) -> None:
        self._bindings[id(tensor)] = tensor, binding
        if any(True for _ in dims_in(binding.value.spec.shape)):
            tensor._shape = binding.value.spec.shape

    def input(self, tensor: Tensor, name: str, dynamic_axes: Sequence[int] = ()) -> Tensor:
        """A stand-in for `tensor` to call the traced code with."""
        stand_in: Tensor = eagerly(Tensor.__getitem__, tensor, ...)
        shape = tensor._data.shape
        sizes = tuple(-1 if axis in dynamic_axes else size for axis, size in enumerate(shape))
        value = self.declare(name, Spec(sizes, dtype_of(tensor)), shape, is_input=True)
        value.needs_grad = not tensor.stop_gradient
        self._attach(stand_in, Binding(value))
        return stand_in

    def is_traced(self, tensor: object) -> bool:
        entry = self._bindings.get(id(tensor))
        return entry is not None and entry[1].value not in self.program._state

    def binding_of(self, tensor: Tensor) -> Binding:
        if id(tensor) not in self._bindings:
            self._attach(tensor, Binding(self.capture(tensor)))
        return self._bindings[id(tensor)][1]

    def call(
        self, op: type[Op], inputs: Sequence[Tensor | None], attributes: dict[str, Any], run: Run
    ) -> tuple[Tensor, ...]:
        values = [None if x is None else self.value_of(x) for x in inputs]
        self.before(op, inputs)
        outputs: tuple[Tensor, ...] = eagerly(run, hints(attributes))
        shapes = [out._data.shape for out in outputs]
        operation = self.emit(op, values, attributes, modes.grad, shapes)
        if devices.current() != self._device:
            operation.device = str(devices.current())
        self.after(operation, outputs)
        for out, binding in zip(outputs, self.bind(operation, inputs), strict=True):
            self._attach(out, binding)
        return outputs

    def before(self, op: type[Op], inputs: Sequence[Tensor | None]) -> None:
        """Called before each op runs."""

    def after(self, operation: Operation, outputs: Sequence[Tensor]) -> None:
        """Called after each op has run."""

    def escape(self, what: str, seen: Any = None) -> None:
        escape = Escape(what, self.location(), len(self.program.ops), seen)
        self.escapes.append(escape)
        if self._on_escape is not None:
            self._on_escape(escape)

    def on_stop_gradient(self, tensor: Tensor, stop: bool) -> None:
        if stop and self.is_traced(tensor):
            parent = self.binding_of(tensor)
            cut = self.emit(Detach, [self.current(parent)], {}, modes.grad)
            self._attach(tensor, Binding(cut.outputs[0], parent, cut))
        elif stop != tensor.stop_gradient:
            self.escape(f"sets stop_gradient = {stop}")

    def on_attribute(self, layer: Any, name: str, tensor: Tensor) -> Tensor:
        self.escape(ASSIGNS)
        return tensor

    def closes_over_trace(self, function: Callable[..., Any]) -> bool:
        held = list(getattr(function, "__defaults__", None) or ())
        for cell in getattr(function, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # a variable that is not assigned yet
                held.append(cell.cell_contents)
        return any(self.is_traced(leaf) or is_symbolic(leaf) for leaf in leaves(held))

    def on_hook(self, tensor: Tensor, hook: Callable[..., Any]) -> dict[object, Any] | None:
        is_made_here = self.is_traced(tensor) and self.value_of(tensor) not in self.program._inputs
        if not is_made_here or self.closes_over_trace(hook):
            self.escape("registers a hook that belongs to this one call")
            return None
        return self.value_of(tensor).hooks


class Observer(Recorder):
    """Also keeps every value, and can undo what the code did to tensors and layers' buffers."""

    def __init__(self, is_eager: bool, keeps_values: bool = True) -> None:
        super().__init__()
        self.is_eager, self._keeps_values = is_eager, keeps_values
        self.seen: dict[Value, Observation] = {}
        self.replaced: list[tuple[Any, str, Tensor | None, Location | None]] = []
        self._grads: dict[Node, tuple[Tensor | None, bool]] = {}
        self._originals: dict[Tensor, tuple[Array, dict[str, Any], int]] = {}

    def capture(self, tensor: Tensor) -> Value:
        if (node := tensor._node) is not None:
            self._grads.setdefault(node, (node.grad, node.is_cleared))
        return super().capture(tensor)

    def before(self, op: type[Op], inputs: Sequence[Tensor | None]) -> None:
        written = [inputs[op.inputs.index(name)] for name in op.writes]
        storages = {x._storage for x in written if x is not None}
        for state in self.program._state.values() if storages else ():
            is_hit = state._storage in storages or state._storage.has_mirrors()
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
        for state, (array, fields, version) in reversed(self._originals.items()):
            devices.assign(state._data, array)
            state._storage.written()
            state._storage.version = version  # so that the user's own graphs stay valid
            state._node = fields.get("_node")
            state._stop_gradient = fields.get("_stop_gradient", True)
        for layer, name, old, _ in reversed(self.replaced):
            layer._buffers[name] = old
        for node, (grad, is_cleared) in self._grads.items():
            node.grad, node.is_cleared = grad, is_cleared
        self._originals.clear()
