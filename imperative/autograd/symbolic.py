"""Appending a backward pass to a program, with the same rules that eager gradients use."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from imperative.autograd.arguments import Tensors, Weights, listed, seeds_of
from imperative.core.backward import conforming, contributions, run_hooks
from imperative.core.call import Call, Wanted
from imperative.core.dispatch import apply, wrap
from imperative.core.modes import building, call_with_grad, eagerly, modes
from imperative.core.op import Op, Spec
from imperative.core.program import BACKWARD, Operation, Program, Value
from imperative.core.tensor import Tensor
from imperative.core.variable import StaticBuilder, Variable, default_startup_program
from imperative.ops.creation import ones_like

Named = Tensor | str


class RunHooks(Op):
    @staticmethod
    def infer(grad: Spec, *, hooks: tuple[Callable[..., Any], ...]) -> Spec:
        return grad

    @staticmethod
    def compute(grad: Any, *, hooks: tuple[Callable[..., Any], ...]) -> Any:
        return eagerly(call_with_grad, False, run_hooks, hooks, wrap(grad))._data


class _Backward:
    def __init__(self, builder: StaticBuilder, blocked: Collection[Value]) -> None:
        self.builder, self.program, self.blocked = builder, builder.program, blocked
        self.grads: dict[Value, Tensor] = {}
        self._counts: dict[Value, int] = {}
        self._earlier = set(self.program._values.values())

    def _passes(self, value: Value) -> bool:
        return not value.is_stopped and value not in self.blocked

    def steps(self, targets: Collection[Value]) -> Iterator[tuple[Operation, Call, Wanted]]:
        """The ops that depend on a target in a way that has a gradient."""
        needed = set(targets)
        for operation in self.program.ops:
            is_cut = not operation.is_differentiable and operation.role != BACKWARD
            if is_cut or needed.isdisjoint(operation.inputs):
                continue
            specs = [value and value.spec for value in operation.inputs]
            call = eagerly(Call, operation.op, specs, operation.attributes)
            flows = zip(operation.inputs, call.differentiable, strict=True)
            wanted = tuple(value in needed and has_rule for value, has_rule in flows)
            if True in wanted or not operation.is_differentiable:
                carriers = (
                    call.carriers if operation.is_differentiable else range(len(call.outputs))
                )
                outputs = [operation.outputs[i] for i in carriers]
                needed.update(v for v in outputs if self._passes(v) and v.spec.dtype.kind == "f")
                yield operation, call, wanted

    def add(self, value: Value, grad: Tensor) -> None:
        self._counts[value] = self._counts.get(value, 0) + 1
        if value in self.grads:
            grad = self.grads[value] + grad
            self.program.ops[-1].consumers = self._counts[value]
        self.grads[value] = grad

    def finish(self, value: Value) -> None:
        """The value's gradient is whole: run its hooks, and give it its name."""
        if self._counts.pop(value, None) is None:
            return
        node = self.program._state[value]._node if value in self.program._state else None
        if hooks := (*value.hooks.values(), *(node.hooks.values() if node and node.hooks else ())):
            self.grads[value] = call_with_grad(
                False, apply, RunHooks, self.grads[value], hooks=hooks
            )
        grad, name = self.builder.value_of(self.grads[value]), f"{value.name}@GRAD"
        is_new = self.program._values.setdefault(name, grad) is grad
        if is_new and grad not in self._earlier and not grad.name.endswith("@GRAD"):
            grad.name = name

    def pass_on(self, operation: Operation, call: Call, wanted: Wanted) -> None:
        self.builder.origin = operation
        for value in operation.outputs:
            self.finish(value)
        douts = [self.grads.get(v) if self._passes(v) else None for v in operation.outputs]
        if all(dout is None for dout in douts):
            return
        if not operation.is_differentiable:
            raise ValueError(
                f"{operation.outputs[0].name} cannot be differentiated. It comes from the "
                "backward pass of a hook or PyLayer, or from append_backward: use gradients()"
            )

        def saved(slots: list[Value | None], slot: int) -> Tensor | None:
            return None if (value := slots[slot]) is None else self.builder.variable(value)

        dout = douts if operation.op.is_joint else douts[0]
        slots = [*operation.inputs, *operation.outputs]
        for position, grad in contributions(call, wanted, dout, saved, slots):
            self.add(operation.inputs[position], grad)  # type: ignore[arg-type]


@contextlib.contextmanager
def appending(
    program: Program, role: str, startup: Program | None = None
) -> Iterator[StaticBuilder]:
    """Append ops with this role. If that fails, the program is left without them."""
    builder, count = StaticBuilder(program, startup or default_startup_program()), len(program.ops)
    builder.role, values, updates = role, dict(program._values), dict(program._updates)
    try:
        with building(builder):
            yield builder
    except BaseException:
        del program.ops[count:]
        program._values = values | {value.name: value for value in program._sources()}
        program._updates = updates
        raise


def differentiate(
    program: Program,
    seeds: Iterable[tuple[Value, Tensor | None]],
    targets: Collection[Value],
    blocked: Collection[Value] = (),
    create_graph: bool = False,
) -> dict[Value, Tensor]:
    """Append the ops on the paths to `targets`. Returns the gradient of each value on them."""
    with appending(program, BACKWARD) as builder:
        backward = _Backward(builder, blocked)
        steps = list(backward.steps(targets))
        reached = {*targets, *(value for operation, _, _ in steps for value in operation.outputs)}

        def run() -> None:
            for value, given in seeds:
                if value in reached:
                    out = builder.variable(value)
                    seed = (
                        ones_like(out) if given is None else conforming(given, out, "the gradient")
                    )
                    backward.add(value, seed)
            for step in reversed(steps):
                backward.pass_on(*step)
            for value in targets:
                backward.finish(value)

        call_with_grad(create_graph, run)
        trained = program._state.keys() & backward.grads.keys()
        program._gradients.append({builder.value_of(backward.grads[value]) for value in trained})
    return backward.grads


def find(program: Program, wanted: Named, purpose: str) -> Value:
    """The value that a variable, parameter or name began as in a program."""
    if isinstance(wanted, str):
        if wanted in program._values:
            return program._values[wanted]
        raise ValueError(
            f"cannot {purpose} {wanted!r}: the program has no such variable. Printing the program "
            "lists them; NAME@GRAD exists after append_backward, if NAME has a gradient."
        )
    if not isinstance(wanted, Tensor):
        raise TypeError(f"cannot {purpose} {wanted!r:.80}; give a variable or its name")
    builder = StaticBuilder(program)
    if isinstance(wanted, Variable):
        if program._owns(wanted._binding.value):
            binding = wanted._binding
            return binding.value if binding.parent is None else builder.current(binding)
    elif (value := builder.captured(wanted)) is not None:
        return value
    raise ValueError(f"cannot {purpose} {wanted.name}: it is a variable of another program")


def program_of(variable: Tensor, name: str) -> Program:
    """The one that is being built if it has the variable, as a clone does, or else its own."""
    if not isinstance(variable, Variable):
        raise TypeError(
            f"{name} must be a variable of a static program, got {type(variable).__name__}"
        )
    active = modes.builder
    is_in_active = active is not None and active.program._owns(variable._binding.value)
    return active.program if is_in_active else variable._builder.program


def _constants(program: Program, no_grad_set: Iterable[Named] | None) -> set[Value]:
    return {find(program, item, "exclude") for item in no_grad_set or ()}


def append_backward(
    loss: Tensor,
    parameter_list: Sequence[Named] | None = None,
    no_grad_set: Iterable[Named] | None = None,
) -> list[tuple[Tensor, Tensor]]:
    """Append the gradient of `loss`, and return (variable, gradient) for each that has one.

    `parameter_list` may name any variables; by default it is the trainable parameters. Inputs with
    `stop_gradient=False` get gradients too. Each can be fetched as `NAME@GRAD`.
    """
    program = program_of(loss, "loss")
    blocked = _constants(program, no_grad_set)
    if parameter_list is None:
        listed_values = [value for value, x in program._state.items() if not x.stop_gradient]
    else:
        listed_values = [find(program, item, "differentiate for") for item in parameter_list]
    inputs = [value for value in program._inputs if value.needs_grad]
    targets = [value for value in (*listed_values, *inputs) if value not in blocked]
    end = program._latest(find(program, loss, "differentiate"))
    grads, builder = differentiate(program, [(end, None)], targets, blocked), StaticBuilder(program)
    return [
        (
            program._state[value] if value in program._state else builder.variable(value),
            grads[value],
        )
        for value in dict.fromkeys(listed_values)
        if value in grads
    ]


def gradients(
    targets: Tensors,
    inputs: Tensors,
    target_gradients: Weights = None,
    no_grad_set: Iterable[Named] | None = None,
) -> list[Any]:
    """Append the gradient of the targets' sum for each input, or give None if there is none.

    The results can be differentiated again.
    """
    seeds = seeds_of(targets, target_gradients)
    program = program_of(seeds[0][0], "a target")
    wanted = [find(program, x, "differentiate for") for x in listed(inputs, "inputs")]
    ends = [(program._latest(find(program, out, "differentiate")), given) for out, given in seeds]
    grads = differentiate(
        program, ends, wanted, _constants(program, no_grad_set), create_graph=True
    )
    return [grads.get(value) for value in wanted]
