"""Static mode: variables, which have shapes but no values, and the programs that they go into."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from imperative.core.dispatch import Inputs, RunOp, apply
from imperative.core.errors import WRITE_AS_OPS, op_error, user_location, warn_at_caller
from imperative.core.grad_node import Node, RemovableHandle
from imperative.core.modes import Context, building, changed, modes
from imperative.core.op import Op, Spec
from imperative.core.place import PlaceLike, set_device
from imperative.core.storage import Storage
from imperative.core.symbolic_sizes import is_same
from imperative.core.tensor import Tensor, dtype_of, has_no_values, resolved, shape_of
from imperative.ir.builder import Binding, ProgramBuilder, out_of_scope
from imperative.ir.program import BACKWARD, OPTIMIZE, Alternative, Operation, Program, Value
from imperative.ir.run import Replay
from imperative.ir.scope import ScopedPlaceholder, global_scope
from imperative.ir.shape_folding import maker_of, sizes_in
from imperative.ops.creation import Constant
from imperative.ops.indexing import Assign
from kernels_cpu import Array


def _in_dialect(name: str) -> Any:
    """One of Tensor's operators, whose operands a dialect may line up first."""

    def _call(x: Variable, y: Any) -> Any:
        dialect = y._binding.value.dialect if isinstance(y, Variable) else None
        return getattr(Tensor, name)(*(dialect.on_binary(x, y) if dialect else (x, y)))

    return _call


class Variable(Tensor):
    """A tensor in a static program. It has every op, but its values exist only in a run."""

    def __init__(self, builder: StaticBuilder, binding: Binding) -> None:
        placeholder: Any = ScopedPlaceholder(binding.value.spec, builder, binding.value.dialect)
        self._data, self._storage = placeholder, Storage()
        self._builder, self._binding = builder, binding

    @property
    def name(self) -> str:
        """Its unique name in the program, by which it can be fed or fetched."""
        return self._binding.value.name

    @name.setter
    def name(self, name: str) -> None:
        value = self._binding.value
        if self._builder.program.values.setdefault(name, value) is not value:
            raise ValueError(
                f"the program already has a variable called {name!r}; choose another name"
            )
        value.name = name

    @property
    def stop_gradient(self) -> bool:
        """Whether gradients stop here. Setting it also affects the ops that already use it."""
        return self._binding.value.is_stopped or not self._binding.value.needs_grad

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if stop and self._builder.program.prefix:  # a block is replayed, so it needs an op
            self._binding = self.detach()._binding  # type: ignore[attr-defined]
        value = self._binding.value
        value.is_stopped, value.needs_grad = bool(stop), not stop
        value.stopped_at = user_location() if stop else None

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Pass its gradient through `hook` when the backward pass is appended."""
        return RemovableHandle(self._binding.value.hooks, hook)

    __add__, __sub__, __mul__ = map(_in_dialect, ["__add__", "__sub__", "__mul__"])
    __truediv__, __pow__ = map(_in_dialect, ["__truediv__", "__pow__"])
    __lt__, __le__, __eq__ = map(_in_dialect, ["__lt__", "__le__", "__eq__"])
    __gt__, __ge__, __ne__ = map(_in_dialect, ["__gt__", "__ge__", "__ne__"])
    __hash__ = object.__hash__

    lod_level = 0

    @property
    def block(self) -> Program:
        """Its program, or the one being built if that shares the variable, as a clone does."""
        active = modes.builder
        is_in_active = active is not None and active.program.owns(self._binding.value)
        return active.program if is_in_active else self._builder.program

    @property
    def op(self) -> Operation | None:
        """The operation that computes it, or None for an input."""
        return maker_of(self._builder.program, self._binding.value)

    def __bool__(self) -> bool:
        """Fluid's scripts write `if mask:` for `if mask is not None:`."""
        if self._binding.value.dialect is None or self._builder.is_in_trace:
            return super().__bool__()
        if dtype_of(self).kind == "b" and is_same(shape_of(self), (1,)):
            warn_at_caller(f"{self.name} is true to Python, whatever its value; use layers.cond")
        return True

    def numpy(self) -> Array:
        """The value of a constant. Any other variable raises an error: fetch it in a run."""
        operation = maker_of(self._builder.program, self._binding.value)
        if operation is not None and operation.op is Constant:
            return operation.attributes["value"].array.astype(dtype_of(self))  # type: ignore[no-any-return]
        if self._builder.program.prefix:
            raise RuntimeError(
                f"{self.name} has no value while a branch or loop is built, so Python cannot read "
                "it or branch on it. Write `and`, `or` and `not` as &, | and ~, and choose with "
                "static.nn.cond or switch_case."
            )
        raise RuntimeError(
            f"{self.name} is a variable of a static program, so Python cannot read it or branch on "
            f"it. Fetch it with Executor.run, or {WRITE_AS_OPS}."
        )

    def backward(self, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> NoReturn:
        """Always an error. In a program, use `append_backward` or an optimizer's `minimize`."""
        raise RuntimeError(
            f"{self.name} is a variable of a static program; use append_backward or minimize"
        )

    def __format__(self, spec: str) -> str:
        return format(repr(self), spec)


def is_state(tensor: Tensor) -> bool:
    """Whether it was made in static mode, with its values in a scope."""
    return has_no_values(tensor) and not isinstance(tensor, Variable)


class StaticBuilder(ProgramBuilder):
    is_static, indexes_by_views = True, False

    def __init__(self, program: Program, startup: Program | None = None) -> None:
        super().__init__(program)
        self.startup = startup  # None in the builder of a startup program

    def variable(self, value: Value) -> Variable:
        return Variable(self, Binding(value))

    def binding_of(self, tensor: Tensor) -> Binding:
        if not isinstance(tensor, Variable):
            return Binding(self.capture(tensor))
        if not self.program.owns(tensor._binding.value):
            if tensor._builder.program.prefix:
                raise out_of_scope(tensor)
            raise op_error(
                ValueError,
                f"{tensor.name} is a variable of another program; use it under that one's "
                "program_guard, or declare it again in this one",
            )
        return tensor._binding

    def sizes_in(self, tensor: Tensor, reads: bool) -> Any:
        """The values of a tensor that was made eagerly count as constants, except in a block."""
        is_constant = not (has_no_values(tensor) or self.program.prefix)
        return None if is_constant else sizes_in(self, tensor, reads)

    def is_same_state(self, first: Tensor, second: Tensor) -> bool:
        """Parameters that were made in static mode are shared by name."""
        if first is not second and is_state(first) and is_state(second):
            if (first.shape, first.dtype) != (second.shape, second.dtype):
                raise ValueError(
                    f"two parameters are called {first.name}, with shapes {first.shape} and "
                    f"{second.shape}; give them different names"
                )
            return True
        return first is second

    def call(
        self, op: type[Op], inputs: Inputs, attributes: dict[str, Any], run: RunOp
    ) -> tuple[Tensor, ...]:
        values = [None if x is None else self.value_of(x) for x in inputs]
        operation = self.emit(op, values, attributes, modes.grad)
        return tuple(Variable(self, binding) for binding in self.bind(operation, inputs))

    def follows_gradients(self, what: str, node: Node | None = None) -> bool:
        return self.role == BACKWARD

    def recall(self, value: Value, saved: Tensor | None) -> Tensor:
        return self.variable(value)

    def on_sum(self, count: int) -> None:
        self.program.ops[-1].consumers = count

    def check_shares_memory(self, view: Binding) -> None:
        """Whether a reshape of a transposed or sliced tensor is a view depends on the sizes."""
        if view.view is None or not view.may_be_copy:
            return
        old, new = (value.spec.shape for value in (*view.view.reads(), view.value))
        if not is_same(*(tuple(n for n in shape if not is_same(n, 1)) for shape in (old, new))):
            raise op_error(
                ValueError,
                f"cannot tell whether {view.value.name}, a reshape of another view, shares "
                "memory with a tensor that is written; reshape a clone() instead",
            )

    def train_or_test(
        self, training: Callable[[], Tensor], testing: Callable[[], Tensor]
    ) -> Tensor:
        ops = self.program.ops
        start = len(ops)
        testing()
        test_ops = ops[start:]
        del ops[start:]
        result = training()
        # Both branches end in one value, so that later ops serve either.
        test_ops[-1].outputs = (self.value_of(result), *test_ops[-1].outputs[1:])
        self.program.alternatives.append(Alternative(ops[start:], test_ops))
        return result

    def on_attribute(self, layer: Any, name: str, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Variable):
            return tensor
        old = layer._buffers.get(name)
        if not self.layers:  # in a constructor
            return self.as_state(tensor, f"{layer.full_name()}.{name}")
        if old is not None and not isinstance(old, Variable) and self.captured(old) is not None:
            apply(Assign, old, tensor.detach())  # as in `self.average = 0.9 * self.average + ...`
            return old  # type: ignore[no-any-return]
        return tensor

    def as_state(self, variable: Variable, name: str) -> Tensor:
        """Have the startup program compute a variable, unless it depends on a feed."""
        value, part = self.value_of(variable), Program()
        part.ops, needed = self.program.slice_for([value])
        if not needed.isdisjoint(self.program.inputs):
            return variable
        state_of, read = self.program.state, (v for step in part.ops for v in step.reads())
        part.state = {source: state_of[source] for source in (value, *read) if source in state_of}
        for operation in part.ops:  # such as a draw, which advances the generator
            for position, new in operation.updated.items():
                old = operation.inputs[position]
                part.updates |= {source: new for source in part.state if part.latest(source) is old}
        with initializing():
            state: Tensor = blank_tensor(name)
            take_over(state, Replay(part, value)([]).clone())
        return state


Program._variable = lambda program, value: StaticBuilder(program).variable(value)
_DEFAULTS = Program(), Program()


def default_main_program() -> Program:
    """The program that ops go into in static mode. `program_guard` chooses another for a while.

    >>> program = paddle.static.Program()
    >>> with paddle.static.program_guard(program):
    ...     paddle.static.default_main_program() is program
    True
    """
    return (modes.programs or _DEFAULTS)[0]


def default_startup_program() -> Program:
    """The program that gives new parameters their initial values. Run it once.

    >>> main, startup = paddle.static.Program(), paddle.static.Program()
    >>> with paddle.static.program_guard(main, startup):
    ...     paddle.static.default_startup_program() is startup
    True
    """
    return (modes.programs or _DEFAULTS)[1]


def default_builder() -> StaticBuilder:
    return StaticBuilder(default_main_program(), default_startup_program())


def enable_static() -> None:
    """From now on, in this thread, ops are appended to the default main program and not run."""
    modes.builder = default_builder()


def disable_static(place: PlaceLike = None) -> None:
    """Run ops eagerly again, and if `place` is given, make that the current device."""
    if place is not None:
        set_device(place)
    modes.builder, modes.chose_eager = None, True


def in_dynamic_mode() -> bool:
    """False while a static program is built or a trace is recorded."""
    return modes.builder is None or modes.builder.is_eager


def in_static_mode() -> bool:
    return (builder := modes.builder) is not None and builder.is_static and not builder.is_in_trace


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """A `with` block whose ops go into `main_program`, with or without `enable_static`.

    The ops that initialize new parameters go into `startup_program`.
    """
    programs = main_program, startup_program or default_startup_program()
    for program in programs:
        if not isinstance(program, Program):
            raise TypeError(f"program_guard needs Programs, got {type(program).__name__}")
    # In Paddle it only names the programs, so a script that has chosen eager mode stays in it.
    stays_eager = modes.follows_paddle and modes.chose_eager and modes.builder is None
    builder = None if stays_eager else StaticBuilder(*programs)
    with changed(modes, "programs", programs), building(builder):
        yield


def initializing(state: Tensor | None = None) -> Context:
    """For making the first values of `state`, or of a new tensor: in the startup program if it is
    static, and otherwise at once, outside any trace."""
    builder = modes.builder
    if isinstance(state, Variable):
        return contextlib.nullcontext()
    if not (in_static_mode() if state is None else is_state(state)):
        return building(None)
    if isinstance(builder, StaticBuilder) and builder.startup is None:
        return contextlib.nullcontext()
    if isinstance(builder, StaticBuilder) and builder.startup and builder.role == OPTIMIZE:
        return building(StaticBuilder(builder.startup))
    startup = None if state is None else getattr(state._data, "startup", None)
    return building(StaticBuilder(startup or default_startup_program()))


def blank_tensor(name: str, kind: type[Any] = Tensor) -> Any:
    """A tensor for `take_over` to fill."""
    tensor = object.__new__(kind)
    tensor.name = name
    return tensor


def take_over(tensor: Tensor, fresh: Tensor) -> None:
    """Give a tensor the memory of a fresh one, so that all who hold it see the change.

    From a variable, it gets those values when the variable's program, a startup one, is run.
    """
    tensor._data, tensor._storage, tensor._logical = fresh._data, Storage(), None
    tensor.clear_gradient(set_to_zero=False)
    if isinstance(fresh, Variable):
        builder, spec = fresh._builder, Spec(shape_of(fresh), dtype_of(fresh))
        placeholder: Any = ScopedPlaceholder(spec, dialect=fresh._binding.value.dialect)
        tensor._data, tensor.persistable, placeholder.startup = placeholder, True, builder.program
        source = builder.capture(tensor)
        source.spec, builder.program.updates[source] = spec, builder.value_of(fresh)


def setting(state: Tensor) -> tuple[Context, Tensor]:
    """Where `set_value` should write: to the values if there are any yet, and otherwise to the
    startup program. In a trace, and for a variable, it is an op like any other."""
    builder = modes.builder
    if isinstance(builder, StaticBuilder) and (builder.startup is None or builder.program.prefix):
        return contextlib.nullcontext(), state
    if is_state(state) and state.name in global_scope()._tensors:
        return building(None), resolved(state)
    is_op = builder is not None and (not builder.is_static or bool(builder.layers))
    return (contextlib.nullcontext() if is_op else initializing(state)), state


@contextlib.contextmanager
def appending(
    program: Program, role: str, startup: Program | None = None
) -> Iterator[StaticBuilder]:
    """Append ops with this role. If that fails, the program is left without them."""
    builder, count = StaticBuilder(program, startup or default_startup_program()), len(program.ops)
    builder.role, values, updates = role, dict(program.values), dict(program.updates)
    try:
        with building(builder):
            yield builder
    except BaseException:
        del program.ops[count:]
        program.values = values | {value.name: value for value in program.sources()}
        program.updates = updates
        raise
