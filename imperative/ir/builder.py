"""Appending ops to a program. `apply` hands its calls to a builder when one is active.

A tensor is *bound* to the value that it has at this point in the program. Since values never
change, a write binds the target to a new one. If the target is a view, more ops make the new value
of its parent, and so on up to the root; other views catch up when they are next used. One at the
end of a long chain then takes its elements from the root by their positions.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from imperative.core.callers import function_of, note_call
from imperative.core.dispatch import Inputs, RunOp
from imperative.core.dtypes import INT64
from imperative.core.errors import Location, is_called_by_user, user_location
from imperative.core.grad_node import Node
from imperative.core.instrumentation import LayerCall, with_call
from imperative.core.modes import Context, changed, modes
from imperative.core.op import Call, Op, Spec
from imperative.core.size import Size
from imperative.core.symbolic_sizes import (
    RELATIONS,
    Dim,
    Guard,
    dims_in,
    is_symbolic,
    is_unknown,
    symbol,
)
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.views import LONGEST_CHAIN, Detach, ReplaceValues, ViewOp
from imperative.ir.program import FORWARD, Operation, Program, Value, checked_call
from imperative.ops.creation import Arange, full
from imperative.ops.indexing import Put, Take
from imperative.ops.manipulation import Reshape


class Binding:
    def __init__(
        self, value: Value, parent: Binding | None = None, view: Operation | None = None
    ) -> None:
        self.value, self.parent = value, parent
        self.view = view  # which made `value` from the parent's, as that then was
        self.has_own_graph = False  # it is detached, and has been written since
        self.root: Binding | None = parent and (parent.root or parent)
        self.as_of: Value | None = None  # the root's value when `value` was last found current
        is_reshape = view is not None and view.op is Reshape
        self.is_contiguous: bool = parent is None or (is_reshape and parent.is_contiguous)
        self.may_be_copy = is_reshape and not self.is_contiguous

    def is_cut(self) -> bool:
        """Whether no gradient passes from this view to its parent."""
        return self.view is not None and (self.view.op is Detach or not self.view.is_differentiable)


def out_of_scope(tensor: Tensor) -> ValueError:
    return ValueError(
        f"{tensor.name} was made in a branch or loop body, and exists only there; return it"
    )


class ProgramBuilder:
    """The part that static programs and traces share."""

    is_static = False  # tensors have no values
    is_eager = False  # what `in_dynamic_mode` says
    is_in_trace = False  # it is a tracer, or builds a block for one
    indexes_by_views = True  # for an index that is a 0-D tensor, as eager code does

    def __init__(self, program: Program) -> None:
        self.program = program
        self.role = FORWARD
        self.origin: Operation | None = None  # while its gradient rule runs
        self.layers: tuple[LayerCall, ...] = ()
        self.read_sizes: dict[tuple[Value, int], Dim] = {}  # by tensor and position
        self._assumed: set[tuple[Any, ...]] = set()

    # What the two kinds do differently

    def call(
        self, op: type[Op], inputs: Inputs, attributes: dict[str, Any], run: RunOp
    ) -> tuple[Tensor, ...]:
        """Append an op, and give its outputs."""
        raise NotImplementedError

    def binding_of(self, tensor: Tensor) -> Binding:
        raise NotImplementedError

    def graph_break(self, what: str, seen: Any = None) -> None:
        """Python does something that the program cannot repeat."""

    def on_stop_gradient(self, tensor: Tensor, stop: bool) -> None:
        """Called before the flag of a tensor with values, or of a parameter, is set."""

    def on_rebind(self, tensor: Tensor, new: Tensor) -> None:
        """Called before the object `tensor` comes to stand for `new`."""

    def on_attribute(self, layer: Any, name: str, tensor: Tensor) -> Tensor:
        """A layer is given a buffer. Returns the tensor for it to keep."""
        return tensor

    def closes_over_trace(self, function: Callable[..., Any]) -> bool:
        """Whether a function holds on to a tensor or size of the call that is being traced."""
        return False

    def on_hook(self, tensor: Tensor, hook: Callable[..., Any]) -> dict[object, Any] | None:
        """Where the program keeps a gradient hook on `tensor`, if it needs to and can."""
        return None

    def train_or_test(
        self, training: Callable[[], Tensor], testing: Callable[[], Tensor]
    ) -> Tensor:
        return training()

    def follows_gradients(self, what: str, node: Node | None = None) -> bool:
        """Whether a backward pass, or a use of a node's `grad`, is to be part of the program."""
        self.graph_break(what)
        return False

    def resume(self, node: Node) -> Call | None:
        """A backward pass has come to this node. Gives its call, with the program's sizes."""
        self.origin = node.operation or self.origin
        return node.call

    def recall(self, value: Value, saved: Tensor | None) -> Tensor:
        """A tensor for a value that a gradient rule reads. A trace has `saved` its array."""
        raise NotImplementedError

    def on_sum(self, count: int) -> None:
        """The last op has added up `count` contributions to one gradient."""

    def learning_rate(self, optimizer: Any, rate: Callable[[], Tensor]) -> Tensor:
        """For an optimizer's `step`."""
        return rate()

    def on_schedule(self, owner: object, call: Any, changes: bool) -> Any:
        """Make a call that reads a schedule's or an optimizer's rate, or that `changes` it."""
        return call()

    # Where we are

    def location(self) -> Location | None:
        return user_location() if self.origin is None else self.origin.location

    def layer_path(self) -> str:
        return self.origin.layer if self.origin else self.layers[-1][1] if self.layers else ""

    @contextlib.contextmanager
    def in_role(self, role: str) -> Iterator[None]:
        with changed(self, "role", role), changed(self, "origin", self.origin):
            yield

    def inside(self, layer: Any) -> Context:
        return changed(self, "layers", with_call(layer, self.layers))

    def assume(self, left: Dim, relation: str, right: Any, answer: bool) -> Tensor | None:
        """Leave a guard. In a traced block, a size may change from run to run and have no hint. The
        user's code is then given a tensor in the place of the answer."""
        is_users = is_called_by_user(Dim.__module__, Size.__module__)
        if is_users and self.is_in_trace and (is_unknown(left) or is_unknown(right)):
            return RELATIONS[relation](full([], left, INT64), right)  # type: ignore[arg-type, no-any-return]
        key = id(left), relation, (id(right),) if type(right) is Dim else right, is_users
        # Our functions ask whether a size is 0 or 1 to take a short cut, which they can do without.
        is_short_cut = is_unknown(left) and relation == "==" and not answer and right >= 0
        if key not in self._assumed and not is_short_cut:
            self._assumed.add(key)
            self.add_guard(Guard(left, relation, right, answer, self.location(), is_users))
        return None

    def add_guard(self, guard: Guard) -> None:
        if all(dim.symbols <= self.program.definers.keys() for dim in dims_in(guard[:3])):
            self.program.guards.append(guard)

    # Values

    def declare(
        self, name: str, spec: Spec, hints: Sequence[int] | None, is_input: bool = False
    ) -> Value:
        """A new value. Each size of -1 becomes a symbol, which the value's real shape will set."""
        value, shape = self.program.add_value(name, spec), list(spec.shape)
        for axis, size in enumerate(shape):
            if type(size) is int and size == -1:
                label = f"{name}.shape[{axis}]"
                shape[axis] = symbol(label, None if hints is None else hints[axis], not is_input)  # type: ignore[call-overload]
                self.program.definers[label] = value
        value.spec, value.dialect = Spec(tuple(shape), spec.dtype), modes.dialect
        if is_input:
            self.program.inputs.append(value)
        return value

    def captured(self, tensor: Tensor) -> Value | None:
        """The state that stands for a tensor from outside the program, if it uses that one."""
        state, named = self.program.state, self.program.values.get(tensor.name)
        if named in state and self.is_same_state(state[named], tensor):
            return named
        return next((value for value in state if state[value] is tensor), None) if named else None

    def capture(self, tensor: Tensor) -> Value:
        if (value := self.captured(tensor)) is not None:
            return value
        if (
            isinstance(owner := getattr(tensor._data, "builder", None), ProgramBuilder)
            and owner.program.prefix
        ):
            raise out_of_scope(tensor)
        program, name = self.program, tensor.name
        spec = Spec(shape_of(tensor), dtype_of(tensor))
        value = (program.new_value if name in program.values else program.add_value)(name, spec)
        value.needs_grad, program.state[value] = not tensor.stop_gradient, tensor
        value.dialect = getattr(tensor._data, "dialect", None)
        return value

    def is_same_state(self, first: Tensor, second: Tensor) -> bool:
        """For two tensors of one name."""
        return first is second

    def current(self, binding: Binding) -> Value:
        latest, chain = self.program.latest((binding.root or binding).value), []
        while binding.parent is not None and binding.as_of is not latest:
            chain.append(binding)
            binding = binding.parent
        value = latest if binding.parent is None else binding.value
        for view in reversed(chain):
            assert view.view is not None
            if view.view.inputs[0] is not value:
                self.check_shares_memory(view)
                view.view = self._shortcut(view) or self._repeat(view.view, value)
                (fresh,) = view.view.outputs
                view.value = self._replace(view.value, fresh) if view.has_own_graph else fresh
            view.as_of, value = latest, view.value
        return value

    def _repeat(self, view: Operation, x: Value) -> Operation:
        return self.emit(view.op, [x, *view.inputs[1:]], view.attributes, view.is_differentiable)

    def _shortcut(self, view: Binding) -> Operation | None:
        """If the chain above a view is long, tie it to the top of that, and give its new op.

        A view that has a gradient cannot skip a detached one, whose graph its writes go to.
        """
        steps: list[Any] = [view.view]
        top: Any = view.parent
        while top.parent is not None and (view.is_cut() or not top.is_cut()):
            steps.append(top.view)
            top = top.parent
        if len(steps) <= LONGEST_CHAIN:
            return None
        base = self.current(top)
        size = math.prod(base.spec.shape)
        numbers = self.emit(
            Arange, [], {"start": 0, "step": 1, "count": size, "dtype": INT64}, True
        )
        positions = self.emit(Reshape, numbers.outputs, {"shape": base.spec.shape}, True)
        for step in reversed(steps):
            positions = self._repeat(step, positions.outputs[0])
        flat = self.emit(Reshape, [base], {"shape": (size,)}, True)
        view.parent = Binding(flat.outputs[0], top, flat)
        view.may_be_copy = view.parent.may_be_copy = False
        return self.emit(Take, [*flat.outputs, *positions.outputs], {}, not view.is_cut())

    def check_shares_memory(self, view: Binding) -> None:
        """Called before a write is carried between a view and its parent."""

    def value_of(self, tensor: Tensor) -> Value:
        return self.current(self.binding_of(tensor))

    # Ops

    def emit(
        self,
        op: type[Op],
        inputs: Sequence[Value | None],
        attributes: dict[str, Any],
        is_differentiable: bool,
        hints: Sequence[Sequence[int]] | None = None,
    ) -> Operation:
        """Append an op. `hints` are the real shapes of its outputs, if it has been run."""
        program = self.program
        call = checked_call(op, inputs, attributes)
        flows = zip(inputs, call.differentiable, strict=True)
        needs_grad = any(x and has and x.needs_grad and not x.is_stopped for x, has in flows)
        given = [x for x in inputs if x]  # those with open sizes decide the dialect, if any have
        batches = [x for x in given if any(map(is_symbolic, x.spec.shape))] or given
        function = self.origin.function if self.origin else function_of(note_call())
        outputs: tuple[Value, ...] = ()
        for i, spec in enumerate(call.outputs):
            name = program.fresh_name(op.printed_as(function))
            out = self.declare(name, spec, hints[i] if hints else None)
            out.dialect = out.dialect or next((x.dialect for x in batches if x.dialect), None)
            out.needs_grad = needs_grad and is_differentiable and i in call.carriers
            outputs += (out,)
        updated = {}
        for position in call.written:
            if (old := inputs[position]) is not None:
                is_result = position == call.written[0] and op.returns_written
                name = program.fresh_name(op.inputs[position % len(op.inputs)])
                updated[position] = outputs[0] if is_result else program.add_value(name, old.spec)
        where = self.location(), self.layer_path()
        operation = Operation(
            op, tuple(inputs), attributes, outputs, updated, self.role, is_differentiable, *where
        )
        operation.function, operation.built_as = function, operation.settings()
        program.ops.append(operation)
        return operation

    def bind(self, operation: Operation, inputs: Sequence[Tensor | None]) -> list[Binding]:
        """Carry out an op's writes, and return the bindings for its outputs."""
        given = [None if x is None else self.binding_of(x) for x in inputs]
        if issubclass(operation.op, ViewOp):
            return [Binding(operation.outputs[0], given[0], operation)]
        for position, new in operation.updated.items():
            target = given[position]
            assert target is not None
            old: Any = operation.inputs[position]
            has_grad = "grad_value" in operation.op.rules or (old.needs_grad and not self.is_static)
            is_hidden = has_grad and not operation.is_differentiable
            self._write(target, self._replace(old, new) if is_hidden else new)
        return [Binding(value) for value in operation.outputs]

    def _replace(self, old: Value | None, new: Value) -> Value:
        """A write that the gradient graph does not see."""
        return self.emit(ReplaceValues, [old, new], {}, True).outputs[0]

    def _write(self, binding: Binding, new: Value) -> None:
        while binding.parent is not None:
            view = binding.view
            assert view is not None
            self.check_shares_memory(binding)
            old = self.current(binding.parent)
            if is_cut := binding.is_cut():
                binding.value, binding.has_own_graph = new, True
            if view.op is Take:
                new = self.emit(Put, [old, new, view.inputs[1]], {}, True).outputs[0]
            elif view.op is not Detach:
                assert issubclass(view.op, ViewOp)
                op, takes_parent, attributes = view.op.write_back(old.spec, **view.attributes)
                operands = [old, new] if takes_parent else [new]
                new = self.emit(op, operands, attributes, True).outputs[0]
            binding, new = binding.parent, self._replace(old, new) if is_cut else new
        if binding.value in self.program.state or binding.value in self.program.inputs:
            self.program.updates[binding.value] = new
        else:
            binding.value = new
