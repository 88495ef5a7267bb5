"""Static mode: variables, which have shapes but no values, and the programs that they go into."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from imperative.core.builder import Binding, Builder, Run
from imperative.core.dispatch import apply, dtype_of, shape_of
from imperative.core.errors import refusal
from imperative.core.folding import folded
from imperative.core.graph import RemovableHandle
from imperative.core.modes import building, modes
from imperative.core.op import Op, Spec
from imperative.core.place import PlaceLike, set_device
from imperative.core.placeholder import Placeholder, has_no_values
from imperative.core.program import OPTIMIZE, Alternative, Operation, Program, Value
from imperative.core.scope import global_scope
from imperative.core.source import is_users, user_location
from imperative.core.storage import Storage
from imperative.core.symbols import is_same, is_symbolic
from imperative.core.tensor import Tensor
from imperative.ops.creation import Constant
from imperative.ops.indexing import Assign
from imperative.ops.manipulation import Reshape
from kernels_cpu import Array


def _by_batch(operator: Callable[[Any, Any], Any]) -> Any:
    """In a fluid script's own lines, a right operand with an open batch lines up from axis 0."""

    def _call(x: Variable, y: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        is_fluid = x._builder.program._is_fluid and is_users(caller)
        if not (
            is_fluid
            and isinstance(y, Variable)
            and x.ndim
            and y.ndim
            and is_symbolic(shape_of(y)[0])
        ):
            return operator(x, y)
        rank = max(x.ndim, y.ndim)
        return operator(
            *(z.unsqueeze([-1] * (rank - z.ndim)) if z.ndim < rank else z for z in (x, y))
        )

    return _call


class Variable(Tensor):
    """A tensor in a static program. It has every op, but its values exist only in a run."""

    def __init__(self, builder: StaticBuilder, binding: Binding) -> None:
        placeholder: Any = Placeholder(binding.value.spec, builder)
        self._data, self._storage = placeholder, Storage()
        self._builder, self._binding = builder, binding

    @property
    def name(self) -> str:
        return self._binding.value.name

    @name.setter
    def name(self, name: str) -> None:
        rename(self._builder.program, self._binding.value, name)

    @property
    def stop_gradient(self) -> bool:
        """Unlike a tensor's, it also affects the ops that have already used the variable."""
        return self._binding.value.is_stopped or not self._binding.value.needs_grad

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        value = self._binding.value
        value.is_stopped, value.needs_grad = bool(stop), not stop
        value.stopped_at = user_location() if stop else None

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        return RemovableHandle(self._binding.value.hooks, hook)

    __add__, __sub__ = _by_batch(Tensor.__add__), _by_batch(Tensor.__sub__)
    __mul__, __truediv__ = _by_batch(Tensor.__mul__), _by_batch(Tensor.__truediv__)
    __lt__, __le__ = _by_batch(Tensor.__lt__), _by_batch(Tensor.__le__)
    __gt__, __ge__ = _by_batch(Tensor.__gt__), _by_batch(Tensor.__ge__)
    __pow__, __eq__, __ne__ = map(_by_batch, (Tensor.__pow__, Tensor.__eq__, Tensor.__ne__))
    __hash__ = Tensor.__hash__

    def _folded(self) -> Any:
        return folded(self._builder.program, self._builder.value_of(self))

    def numpy(self) -> Array:
        for operation in self._builder.program.ops:
            if operation.op is Constant and operation.outputs[0] is self._binding.value:
                return operation.attributes["value"].array.astype(dtype_of(self))  # type: ignore[no-any-return]
        raise RuntimeError(
            f"{self.name} is a variable of a static program, so Python cannot read it or branch on "
            "it. Fetch it with Executor.run, or use `where` in place of `if`."
        )

    def backward(self, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> NoReturn:
        raise RuntimeError(
            f"{self.name} is a variable of a static program; use append_backward or minimize"
        )

    def __format__(self, spec: str) -> str:
        return format(repr(self), spec)


def rename(program: Program, value: Value, name: str) -> None:
    if program._values.setdefault(name, value) is not value:
        raise ValueError(f"the program already has a variable called {name!r}; choose another name")
    value.name = name


def is_state(tensor: Tensor) -> bool:
    """Whether it was made in static mode, with its values in a scope."""
    return has_no_values(tensor) and not isinstance(tensor, Variable)


def is_statistic(x: Tensor) -> bool:
    """A batch norm's, which has no gradient even if a script has unfrozen all parameters."""
    return getattr(x, "_is_statistic", False)


class StaticBuilder(Builder):
    is_static = True

    def __init__(self, program: Program, startup: Program | None = None) -> None:
        super().__init__(program)
        self.startup = startup  # None in the builder of a startup program

    def variable(self, value: Value) -> Variable:
        return Variable(self, Binding(value))

    def binding_of(self, tensor: Tensor) -> Binding:
        if not isinstance(tensor, Variable):
            return Binding(self.capture(tensor))
        if not self.program._owns(tensor._binding.value):
            raise refusal(
                ValueError,
                f"{tensor.name} is a variable of another program; use it under that one's "
                "program_guard, or declare it again in this one",
            )
        return tensor._binding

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
        self, op: type[Op], inputs: Sequence[Tensor | None], attributes: dict[str, Any], run: Run
    ) -> tuple[Tensor, ...]:
        values = [None if x is None else self.value_of(x) for x in inputs]
        operation = self.emit(op, values, attributes, modes.grad)
        return tuple(Variable(self, binding) for binding in self.bind(operation, inputs))

    def check_shares_memory(self, view: Binding) -> None:
        """Whether a reshape of a transposed or sliced tensor is a view depends on the sizes."""
        assert view.view is not None
        if view.view.op is not Reshape:
            return
        old, new = (value.spec.shape for value in (*view.view.reads(), view.value))
        if is_same(*(tuple(n for n in shape if not is_same(n, 1)) for shape in (old, new))):
            return
        above = view.parent
        while above is not None and above.view is not None:
            if above.view.op is not Reshape:
                raise refusal(
                    ValueError,
                    f"cannot tell whether {view.value.name}, a reshape of another view, shares "
                    "memory with a tensor that is written; reshape a clone() instead",
                )
            above = above.parent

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
        test_ops[-1].outputs = (self.value_of(result),)
        self.program._alternatives.append(Alternative(ops[start:], test_ops))
        return result

    def on_attribute(self, layer: Any, name: str, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Variable):
            return tensor
        old = layer._buffers.get(name)
        if not self._layers:  # in a constructor
            return self.as_state(tensor, f"{layer.full_name()}.{name}")
        if old is not None and any(old is state for state in self.program._state.values()):
            apply(Assign, old, tensor.detach())  # as in `self.average = 0.9 * self.average + ...`
            return old  # type: ignore[no-any-return]
        return tensor

    def as_state(self, variable: Variable, name: str) -> Tensor:
        """Have the startup program compute a variable, unless it depends on a feed."""
        value = self.value_of(variable)
        ops, needed = self.program._ancestry([value])
        if not needed.isdisjoint(self.program._inputs):
            return variable
        with initializing():
            state: Tensor = blank_tensor(name)
            take_over(state, _repeat(ops, self.program._state, value))
        return state


def _repeat(ops: list[Operation], state: dict[Value, Tensor], result: Value) -> Tensor:
    tensors: dict[Value | None, Any] = {None: None, **state}  # type: ignore[dict-item]
    for operation in ops:
        inputs = tuple(tensors[value] for value in operation.inputs)
        tensors |= {new: inputs[position] for position, new in operation.updated.items()}
        outputs = operation.op.rerun(inputs, operation.attributes)
        tensors |= zip(operation.outputs, outputs, strict=True)
    return tensors[result].clone()  # type: ignore[no-any-return]


_DEFAULTS = Program(), Program()


def default_main_program() -> Program:
    """The program that ops go into in static mode."""
    return (modes.programs or _DEFAULTS)[0]


def default_startup_program() -> Program:
    """The program that gives new parameters their initial values. Run it once."""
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
    modes.builder, modes.has_left_static = None, True


def in_dynamic_mode() -> bool:
    """False while a static program is built or a trace is recorded."""
    return modes.builder is None or modes.builder.is_eager


def in_static_mode() -> bool:
    return modes.builder is not None and modes.builder.is_static


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Build into these programs. This is static mode, with or without `enable_static`."""
    programs = main_program, startup_program or default_startup_program()
    for program in programs:
        if not isinstance(program, Program):
            raise TypeError(f"program_guard needs Programs, got {type(program).__name__}")
    outer, modes.programs = modes.programs, programs
    try:
        with building(StaticBuilder(*programs)):
            yield
    finally:
        modes.programs = outer


def initializing(state: Tensor | None = None) -> contextlib.AbstractContextManager[None]:
    """For making the first values of `state`, or of a new tensor: in the startup program if it is
    static, and otherwise at once, outside any trace."""
    builder = modes.builder
    if isinstance(state, Variable):
        return contextlib.nullcontext()
    if not (in_static_mode() if state is None else is_state(state)):
        return building(None)
    if isinstance(builder, StaticBuilder) and builder.startup is None:
        return contextlib.nullcontext()
    if builder is not None and builder.role == OPTIMIZE:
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
        placeholder: Any = Placeholder(spec, startup=builder.program)
        tensor._data, tensor.persistable = placeholder, True
        source = builder.capture(tensor)
        source.spec, builder.program._updates[source] = spec, builder.value_of(fresh)


def setting(state: Tensor) -> tuple[contextlib.AbstractContextManager[None], Tensor]:
    """Where `set_value` should write: to the values if there are any yet, and otherwise to the
    startup program. In a trace, and for a variable, it is an op like any other."""
    builder = modes.builder
    if isinstance(builder, StaticBuilder) and builder.startup is None:
        return contextlib.nullcontext(), state
    if is_state(state) and state.name in global_scope()._tensors:
        return building(None), global_scope()._resolve(state)
    is_op = builder is not None and (not builder.is_static or bool(builder._layers))
    return (contextlib.nullcontext() if is_op else initializing(state)), state
