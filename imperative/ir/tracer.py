"""Recording a trace: ops run eagerly, and are appended to a program as well."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from imperative.core import devices
from imperative.core.dispatch import Inputs, RunOp
from imperative.core.errors import Location, op_error
from imperative.core.grad_node import Node
from imperative.core.modes import building, call_with_grad, eagerly, modes
from imperative.core.op import Call, Op, Spec
from imperative.core.symbolic_sizes import Dim, dims_in, hints, is_symbolic, substitute
from imperative.core.tensor import Tensor, dtype_of
from imperative.core.trees import leaves
from imperative.core.views import Detach
from imperative.ir.builder import Binding, ProgramBuilder
from imperative.ir.program import Operation, Program, Value
from imperative.ir.shape_folding import sizes_in

ASSIGNS = "keeps a tensor for later, in an attribute or container"
MAKES_STATE = "makes a parameter or an optimizer"
_DEPTH = 8  # to which the formulas of two open sizes are compared


class GraphBreak(NamedTuple):
    """Something that Python did in a trace, and that a run of the program will not do again."""

    what: str
    location: Location | None
    position: int  # how many ops came before it
    seen: Any  # what Python learned, if anything

    def __str__(self) -> str:
        return f"{self.location} {self.what}"


class Unrecorded(ProgramBuilder):
    """Runs ops within a trace without appending them. Their sizes may be symbolic."""

    is_eager = True

    def __init__(self, before: Callable[[type[Op], Inputs], None]) -> None:
        super().__init__(Program())
        self._before = before

    def call(
        self, op: type[Op], inputs: Inputs, attributes: dict[str, Any], run: RunOp
    ) -> tuple[Tensor, ...]:
        self._before(op, inputs)
        return eagerly(run, hints(attributes))


class Tracer(ProgramBuilder):
    is_in_trace = True
    follows_grad = False  # a call of `grad` is recorded, and is no graph break

    def __init__(self, on_graph_break: Callable[[GraphBreak], None] | None = None) -> None:
        super().__init__(Program())
        self.graph_breaks: list[GraphBreak] = []
        self._on_graph_break, self._device = on_graph_break, devices.current()
        # By id. They are weak, so that tracing takes no more memory than the eager call.
        self._bindings: dict[int, tuple[weakref.ref[Tensor], Binding]] = {}
        self._fixed: set[Spec | None] = set()
        self._start = Node().time
        self._twins: dict[str, dict[str, Operation]] = {}  # by real sizes, and then by open ones
        self._indexed: dict[type[Op], int] = {}  # how far the program has been searched for each

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        try:
            with building(self):
                yield
        finally:
            for tensor, _ in self.living():
                tensor._shape = None
            self._bindings.clear()

    def living(self) -> list[tuple[Tensor, Binding]]:
        bound = [(reference(), binding) for reference, binding in self._bindings.copy().values()]
        return [(tensor, binding) for tensor, binding in bound if tensor is not None]

    def attach(self, tensor: Tensor, binding: Binding) -> None:
        forget = functools.partial(self._bindings.pop, id(tensor))
        self._bindings[id(tensor)] = weakref.ref(tensor, forget), binding
        if any(True for _ in dims_in(binding.value.spec.shape)):
            tensor._shape = binding.value.spec.shape

    def input(self, tensor: Tensor, name: str, dynamic_axes: Sequence[int] = ()) -> Tensor:
        """A stand-in for `tensor` to call the traced code with."""
        stand_in: Tensor = eagerly(call_with_grad, True, Tensor.__getitem__, tensor, ...)
        shape = tensor._data.shape
        sizes = tuple(-1 if axis in dynamic_axes else size for axis, size in enumerate(shape))
        value = self.declare(name, Spec(sizes, dtype_of(tensor)), shape, is_input=True)
        value.needs_grad = not tensor.stop_gradient
        self.attach(stand_in, Binding(value))
        return stand_in

    def is_traced(self, tensor: object) -> bool:
        entry = self._bindings.get(id(tensor))
        return entry is not None and entry[1].value not in self.program.state

    def binding_of(self, tensor: Tensor) -> Binding:
        if id(tensor) not in self._bindings:
            self.attach(tensor, Binding(self.capture(tensor)))
        return self._bindings[id(tensor)][1]

    def call(
        self, op: type[Op], inputs: Inputs, attributes: dict[str, Any], run: RunOp
    ) -> tuple[Tensor, ...]:
        values = [None if x is None else self.value_of(x) for x in inputs]
        self.before(op, inputs)
        outputs: tuple[Tensor, ...] = eagerly(run, hints(attributes))
        shapes = [out._data.shape for out in outputs]
        operation = self.emit(op, values, attributes, modes.grad, shapes)
        if devices.current() != self._device:
            operation.device = str(devices.current())
        if self.follows_grad:
            self.tie_nodes(operation, outputs)
        self.after(operation, outputs)
        for out, binding in zip(outputs, self.bind(operation, inputs), strict=True):
            self.attach(out, binding)
        return outputs

    def sizes_in(self, tensor: Tensor, reads: bool) -> Any:
        is_shape = tensor._sizes is not None and not tensor._storage.version
        return tensor._sizes if is_shape else sizes_in(self, tensor, reads)

    def unrecorded(self) -> Unrecorded:
        return Unrecorded(self.before)

    def before(self, op: type[Op], inputs: Sequence[Tensor | None]) -> None:
        """Called before each op runs."""

    def after(self, operation: Operation, outputs: Sequence[Tensor]) -> None:
        """Called after each op has run."""

    def tie_nodes(self, operation: Operation, outputs: Sequence[Tensor]) -> list[Node]:
        """Let a traced backward pass find the op that made these tensors. Gives their nodes."""
        ports = filter(None, (x._node for x in outputs))
        nodes: list[Any] = [node if node.port is None else node.parents[0] for node in ports]
        for node in nodes:
            node.operation = operation
        return nodes

    def resume(self, node: Node) -> Call | None:
        if (operation := node.operation) is not None:
            self.origin = operation
            return operation.call()  # type: ignore[no-any-return]
        if node.call is not None and self.program.definers:
            # It carries a write between views, and has only real sizes.
            is_own = node.time > self._start and not node.saved
            if is_own and (twin := self._twin_of(node.call)) is not None:
                return twin.call()
            specs = set(node.call.inputs) - self._fixed
            self._fixed |= specs
            for value in list(self.program.values.values()) if specs else ():
                if hints(value.spec) in specs:
                    list(map(int, dims_in(value.spec)))  # which leaves guards
        return node.call

    def _twin_of(self, call: Call) -> Operation | None:
        """The op that makes this call with open sizes, unless two different ones could be meant."""
        ops = self.program.ops
        for operation in ops[self._indexed.get(call.op, 0) :]:
            if operation.op is call.op:
                sizes = tuple(x and x.spec for x in operation.inputs), operation.attributes
                twins = self._twins.setdefault(repr((call.op, hints(sizes))), {})
                formulas = substitute(sizes, lambda x: x.formula(_DEPTH) if type(x) is Dim else x)
                twins[repr(formulas)] = operation
        self._indexed[call.op] = len(ops)
        twins = self._twins.get(repr((call.op, (tuple(call.inputs), call.attributes))), {})
        return next(iter(twins.values())) if len(twins) == 1 else None

    def recall(self, value: Value, saved: Tensor | None) -> Tensor:
        assert saved is not None
        self.attach(saved, Binding(value))
        return saved

    def graph_break(self, what: str, seen: Any = None, where: Location | None = None) -> None:
        found = GraphBreak(what, where or self.location(), len(self.program.ops), seen)
        self.graph_breaks.append(found)
        if self._on_graph_break is not None:
            self._on_graph_break(found)

    def on_stop_gradient(self, tensor: Tensor, stop: bool) -> None:
        if stop and self.is_traced(tensor):
            parent = self.binding_of(tensor)
            cut = self.emit(Detach, [self.current(parent)], {}, modes.grad)
            self.attach(tensor, Binding(cut.outputs[0], parent, cut))
        elif stop != tensor.stop_gradient:
            self.graph_break(f"sets stop_gradient = {stop}")

    def on_rebind(self, tensor: Tensor, new: Tensor) -> None:
        if not self.is_traced(tensor):
            self.graph_break("changes the shape or dtype of a tensor from outside in place")
        elif self.binding_of(tensor).value in self.program.inputs:
            raise op_error(
                ValueError,
                "a traced function cannot change the shape or dtype of its argument in place; "
                "use the form without an underscore",
            )
        self.attach(tensor, self.binding_of(new))

    def on_attribute(self, layer: Any, name: str, tensor: Tensor) -> Tensor:
        self.graph_break(ASSIGNS)
        return tensor

    def closes_over_trace(self, function: Callable[..., Any]) -> bool:
        held = list(getattr(function, "__defaults__", None) or ())
        for cell in getattr(function, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # a variable that is not assigned yet
                held.append(cell.cell_contents)
        return any(self.is_traced(leaf) or is_symbolic(leaf) for leaf in leaves(held))

    def on_hook(self, tensor: Tensor, hook: Callable[..., Any]) -> dict[object, Any] | None:
        is_made_here = self.is_traced(tensor) and self.value_of(tensor) not in self.program.inputs
        if not is_made_here or self.closes_over_trace(hook):
            self.graph_break("registers a hook that belongs to this one call")
            return None
        return self.value_of(tensor).hooks
