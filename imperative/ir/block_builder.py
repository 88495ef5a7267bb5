"""Building the blocks of `cond` and `while_loop`.

A branch or body is called on variables, also within a trace, so one that is not taken computes
nothing. Each tensor from outside that it uses becomes an input of its block. One that it writes
also becomes an output, which is stored after the op.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from imperative.core.dispatch import Inputs, RunOp, apply
from imperative.core.dtypes import BOOL
from imperative.core.errors import op_error
from imperative.core.grad_node import Node
from imperative.core.modes import building, changed, modes
from imperative.core.op import Op, Spec
from imperative.core.symbolic_sizes import Dim, Guard, dims_in, symbols_in
from imperative.core.tensor import Tensor
from imperative.ir.builder import Binding, ProgramBuilder, out_of_scope
from imperative.ir.program import Block, Operation, Program, Value
from imperative.ir.static_builder import StaticBuilder, Variable
from imperative.ops.creation import Full


class Resizable(Variable):
    """A variable whose first size may change when it is written, in a block too.

    It only holds the value: ops take what `read` gives, whose shape is current.
    """

    def __init__(self, first: Tensor) -> None:
        super().__init__(modes.builder, Binding(modes.builder.value_of(first)))

    def read(self) -> Tensor:
        return Variable(modes.builder, Binding(modes.builder.value_of(self)))

    def replace(self, new: Tensor) -> None:
        builder = modes.builder
        builder._write(builder.binding_of(self), builder.value_of(new))


class BlockBuilder(StaticBuilder):
    """`outer` builds the program, trace or block that the op goes into."""

    indexes_by_views = True

    def __init__(self, outer: ProgramBuilder, name: str) -> None:
        super().__init__(Program(), getattr(outer, "startup", None) or Program())
        self.outer, self.is_in_trace = outer, outer.is_in_trace
        self.role, self.layers = outer.role, outer.layers
        self.program.prefix = f"{outer.program.prefix}{name}/"
        self.captures: dict[Tensor, Value] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Traced code computes with sizes, so it must not be shown a -1."""
        shows_symbols = modes.shows_symbols or self.is_in_trace
        with building(self), changed(modes, "shows_symbols", shows_symbols):
            yield

    def new_input(self, spec: Spec, needs_grad: bool, name: str | None = None) -> Value:
        if name is None or name in self.program.values:
            name = self.program.fresh_name("input")
        value = self.declare(name, spec, None, is_input=True)
        value.needs_grad = needs_grad
        return value

    def owns(self, tensor: Tensor) -> bool:
        return isinstance(tensor, Variable) and self.program.owns(tensor._binding.value)

    def binding_of(self, tensor: Tensor) -> Binding:
        if self.owns(tensor):
            return super().binding_of(tensor)
        if tensor not in self.captures:
            outside = self.outer.value_of(tensor)
            if isinstance(tensor, Resizable):
                opened = Spec((-1, *outside.spec.shape[1:]), outside.spec.dtype)
                value = self.new_input(opened, outside.needs_grad)
            else:
                value = self.new_input(outside.spec, outside.needs_grad, outside.name)
            value.dialect, self.captures[tensor] = outside.dialect, value
        return Binding(self.captures[tensor])

    def hoisted(self, tensor: Tensor) -> Tensor | None:
        """The same, computed before the op, or None if it depends on what the block changes."""
        if not self.owns(tensor):
            return tensor
        program, end = self.program, self.value_of(tensor)
        ops, needed = [], {end}
        for step in reversed(program.ops):
            if not needed.isdisjoint(step.makes()):
                ops.append(step)
                needed.update(step.reads())
        outside = {value: self.outer.value_of(x) for x, value in self.captures.items()}
        changing = {*program.inputs} - outside.keys() | program.updates.keys()
        sizes = symbols_in(tuple(step.attributes for step in ops))
        if changing & needed or any(dim.formula() in program.definers for dim in sizes):
            return None
        for step in reversed(ops):
            inputs = [value and outside[value] for value in step.inputs]
            twin = self.outer.emit(step.op, inputs, step.attributes, step.is_differentiable)
            outside.update(zip(step.makes(), twin.makes(), strict=True))
        return self.outer.recall(outside[end], None)

    def call(
        self, op: type[Op], inputs: Inputs, attributes: dict[str, Any], run: RunOp
    ) -> tuple[Tensor, ...]:
        if modes.builder is not self:
            raise out_of_scope(next(x for x in inputs if isinstance(x, Variable)))
        return super().call(op, inputs, attributes, run)

    def add_guard(self, guard: Guard) -> None:
        """It is checked only if the block runs."""
        self.program.guards.append(guard)

    def finished(
        self, inputs: Sequence[Value], results: Sequence[Value], ends: Sequence[Value]
    ) -> Block:
        """The block that gives `results`, and then what the inputs in `ends` have become."""
        program = self.program
        if program.state:
            self._refuse("take a gradient with a tensor from outside; make that a loop variable")
        program.inputs = list(inputs)
        for value in reversed(inputs):
            program.definers |= {dim.formula(): value for dim in _symbols_of(value)}

        def block_of(own: Program, testing: Block | None = None) -> Block:
            outputs = *results, *map(own.latest, ends)
            guarded = own.sizers(tuple((guard.left, guard.right) for guard in own.guards))
            own.ops, own.updates = own.slice_for([*outputs, *guarded], with_effects=True)[0], {}
            return Block(own, outputs, testing)

        nested = (block for operation in program.ops for block in operation.blocks().values())
        differs = program.alternatives or any(block.testing for block in nested)
        return block_of(program, block_of(program.clone(for_test=True)) if differs else None)

    # What belongs to the outer builder

    def capture(self, tensor: Tensor) -> Value:
        return self.outer.capture(tensor)

    def graph_break(self, what: str, seen: Any = None) -> None:
        self.outer.graph_break(what, seen)

    @contextlib.contextmanager
    def inside(self, layer: Any) -> Iterator[None]:
        with self.outer.inside(layer), super().inside(layer):
            yield

    def train_or_test(
        self, training: Callable[[], Tensor], testing: Callable[[], Tensor]
    ) -> Tensor:
        return training() if self.is_in_trace else super().train_or_test(training, testing)

    def closes_over_trace(self, function: Callable[..., Any]) -> bool:
        return self.outer.closes_over_trace(function)

    # What would happen while the block is built, whether or not it ever runs

    def _refuse(self, what: str) -> NoReturn:
        raise ValueError(f"a branch or loop body cannot {what}")

    def on_stop_gradient(self, tensor: Tensor, stop: bool) -> None:
        if stop != tensor.stop_gradient and self.is_in_trace:
            self.graph_break(f"sets stop_gradient = {stop}")

    def on_rebind(self, tensor: Tensor, new: Tensor) -> None:
        if not self.owns(tensor) or self.binding_of(tensor).value in self.program.inputs:
            self._refuse("change an outer tensor's shape or dtype in place; return a new one")

    def on_attribute(self, layer: Any, name: str, tensor: Tensor) -> Tensor:
        old = layer._buffers.get(name)
        if not (old is None or old is tensor or isinstance(old, Variable)):
            self._refuse(f"replace the buffer {name!r}; change it with set_value")
        if not self.is_in_trace:
            return super().on_attribute(layer, name, tensor)
        if isinstance(tensor, Variable):
            self._refuse(f"keep a tensor as {name!r}; return it")
        return self.outer.on_attribute(layer, name, tensor)

    def on_hook(self, tensor: Tensor, hook: Callable[..., Any]) -> NoReturn:
        self._refuse("add a hook to a tensor from outside; do that before it")

    def follows_gradients(self, what: str, node: Node | None = None) -> NoReturn:
        self._refuse("call backward or use a tensor's grad; return the loss")

    def on_schedule(self, owner: object, call: Any, changes: bool) -> Any:
        if changes:
            self._refuse("change a learning rate; do that outside")
        return self.outer.on_schedule(owner, call, changes)


def outermost(builder: ProgramBuilder) -> Any:
    """The builder of the whole program, from that of any block in it."""
    return outermost(builder.outer) if isinstance(builder, BlockBuilder) else builder


def _symbols_of(value: Value) -> list[Dim]:
    """Those that its shape gives."""
    return [dim for dim in dims_in(value.spec.shape) if dim.function is None]


def _outer_symbols(builder: BlockBuilder) -> list[Dim]:
    program = builder.program
    tested = [operation for each in program.alternatives for operation in each.testing]
    holders: list[Any] = [value.spec.shape for value in program.values.values()]
    holders += [operation.attributes for operation in (*program.ops, *tested)]
    holders += [(guard.left, guard.right) for guard in program.guards]
    return [dim for dim in symbols_in(tuple(holders)) if dim.formula() not in program.definers]


def carries_size(operation: Operation) -> bool:
    """Whether it is like the ops that `size_carriers` adds."""
    shape, dtype = operation.outputs[0].spec
    return operation.op is Full and dtype == BOOL and len(shape) == 2 and str(shape[0]) == "0"


def size_carriers(builders: Sequence[BlockBuilder], inputs: Sequence[Value]) -> list[Tensor]:
    """An empty tensor for each outer size that the blocks use, and that no input's shape gives."""
    wanted = {dim.formula(): dim for builder in builders for dim in _outer_symbols(builder)}
    given = {dim.formula() for value in inputs for dim in _symbols_of(value)}
    missing = [dim for name, dim in wanted.items() if name not in given]
    return [apply(Full, shape=(0, dim), value=0, dtype=BOOL) for dim in missing]


def expect_apart(
    builder: ProgramBuilder, written: Sequence[Tensor], used: Sequence[Tensor]
) -> None:
    """Each input of a block is a value of its own, which a write to another would not reach."""

    def memory(x: Tensor) -> tuple[Any, ...]:
        binding = builder.binding_of(x)
        return (binding.root or binding).value, x._storage

    memories = [set(memory(x)) for x in used]
    for x in written:
        if sum(not other.isdisjoint(memory(x)) for other in memories) > 1:
            raise op_error(
                ValueError,
                f"{builder.value_of(x).name} is written in a branch or loop body, which also gets "
                "that memory as another tensor or loop variable; take views inside, or clone() it",
            )
