"""Replaying a call's gradient rules as kernels on arrays, without the tensors between them.

A built-in rule also builds programs, so its ops follow from shapes and attributes alone. Once an
eager pass that keeps no graph has run a `GradRecipe` often, it lists those ops, and later passes
call their kernels straight away. They are the ops of a trace, and give the same bits. For x * y:

    def replay(saved, dout):
        ...  # v0 is the array of dout, v1 and v2 are those of x and y
        v3 = dispatch.run_kernel(op0, (v0, v2), attributes0, True, None, None, prepared0)
        v4 = dispatch.run_kernel(op1, (v0, v1), attributes1, True, None, None, prepared1)
        return [(0, wrap(v3)), (1, wrap(v4))]
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from imperative.core import dispatch
from imperative.core.deferred import Deferred
from imperative.core.dispatch import Inputs, RunOp, prepared_for
from imperative.core.errors import is_users
from imperative.core.grad_node import Node
from imperative.core.modes import building, eagerly
from imperative.core.op import Call, GradRecipe, Op
from imperative.core.tensor import Tensor, wrap
from imperative.ir.builder import ProgramBuilder
from imperative.ir.program import Program
from imperative.ops.creation import Full

Grads = list[tuple[int, Tensor]]  # each with the position of its input

PASSES_BEFORE_RECORDING = 10


class _UnreplayableError(Exception):
    pass


class _Step(NamedTuple):
    line: str
    operands: list[str]


@functools.cache
def _maker(source: str) -> Callable[..., Any]:
    """Sizes and attributes are not in the text, so it serves many calls."""
    names: dict[str, Any] = {"__name__": __name__, "dispatch": dispatch, "wrap": wrap}
    exec(compile(source, "<replayed gradient rules>", "exec"), names)
    return names["make"]  # type: ignore[no-any-return]


class _Recorder(ProgramBuilder):
    """Runs the ops and writes them down. It knows a value by its array."""

    is_eager = True

    def __init__(self, dout: Tensor, saved: dict[int, Tensor]) -> None:
        super().__init__(Program())
        self._dout, self._slots, self._steps = dout, list(saved), list[_Step]()
        self._arrays = [x._data for x in (dout, *saved.values())]
        self._taken = {x._storage for x in (dout, *saved.values())}  # which no gradient may share
        data = dout._data
        self._constants = {"kind": type(data), "like": (data.shape, data.dtype, data.device)}

    def _name(self, x: Tensor | None) -> str:
        if x is None:
            return "None"
        for number, array in enumerate(self._arrays):
            if array is x._data:
                return f"v{number}"
        raise _UnreplayableError

    def call(
        self, op: type[Op], inputs: Inputs, attributes: dict[str, Any], run: RunOp
    ) -> tuple[Tensor, ...]:
        if op.writes or op.caches or op.compute or op.is_opaque:
            raise _UnreplayableError
        operands, attributes = list(map(self._name, inputs)), dict(attributes)
        outputs: tuple[Tensor, ...] = eagerly(run, attributes)
        arrays = [x if x is None else x._data for x in inputs]
        prepared, n = eagerly(prepared_for, op, arrays, attributes), len(self._steps)
        if not _has_fixed_shapes(prepared.call):
            raise _UnreplayableError
        made = [f"v{len(self._arrays) + i}" for i in range(len(outputs))]
        self._arrays += [out._data for out in outputs]
        if op is Full and not attributes["shape"]:
            self._constants[made[0]] = outputs[0]._data
            self._taken.add(outputs[0]._storage)
            return outputs
        self._constants |= {f"op{n}": op, f"attributes{n}": attributes, f"prepared{n}": prepared}
        given = "".join(f"{name}, " for name in operands)
        line = f"dispatch.run_kernel(op{n}, ({given}), attributes{n}, {prepared.is_on_cpu}, "
        line += f"None, None, prepared{n})"
        if len(made) == 1:  # a kernel may give a tuple of one
            line = f"{made[0]}[0] if type({made[0]} := {line}) is tuple else {made[0]}"
        self._steps.append(_Step(f"{', '.join(made)} = {line}", operands))
        return outputs

    def graph_break(self, what: str, seen: Any = None) -> None:
        raise _UnreplayableError

    def finish(self, grads: Grads) -> Callable[[dict[int, Any], Tensor], Grads | None]:
        """The replay gives None if a value is deferred, or is not like those that were recorded."""
        fresh = {grad: self._name(grad) for _, grad in grads if grad is not self._dout}
        for grad, name in fresh.items():
            is_shared = grad._storage in self._taken or grad._storage.has_copies()
            if is_shared or grad._logical is not None or [*fresh.values()].count(name) > 1:
                raise _UnreplayableError
            self._taken.add(grad._storage)
        given = [f"v{i}" for i in range(1 + len(self._slots))]
        lines, kept = [], {"None", *given, *fresh.values(), *self._constants}
        for line, operands in reversed(self._steps):
            lines += [*[f"del {name}" for name in sorted({*operands} - kept)], line]
            kept.update(operands)
        pairs = [f"({position}, {fresh.get(grad, 'dout')})" for position, grad in grads]
        body = [
            "v0 = dout._data",
            *[f"v{i} = saved[{slot}][0]" for i, slot in enumerate(self._slots, 1)],
            f"if not {' is '.join(f'type({name})' for name in given)} is kind:",
            "    return None",
            "if (v0.shape, v0.dtype, v0.device) != like:",
            "    return None",
            *reversed(lines),
            *[f"{name} = wrap({name})" for name in fresh.values()],
            f"return [{', '.join(pairs)}]",
        ]
        source = f"def make({', '.join(self._constants)}):\n    def replay(saved, dout):\n"
        source += "".join(f"        {line}\n" for line in body) + "    return replay\n"
        return _maker(source)(**self._constants)  # type: ignore[no-any-return]


def _has_fixed_shapes(call: Call) -> bool:
    return not any(-1 in spec.shape for spec in call.outputs)


def _alias(array: Any) -> Tensor:
    """A tensor of its own, even if another slot holds the same array."""
    return wrap(array.transpose(tuple(range(array.ndim))))


def record(
    node: Node, call: Call, recipe: GradRecipe, dout: Tensor, run_rules: Callable[..., Grads]
) -> Grads | None:
    """Set `recipe.replay` if it can have one. `run_rules(dout, value_of)` gives the gradients."""
    arrays = [dout._data, *[node.saved[slot][0] for slot in recipe.slots]]  # type: ignore[index]
    if any(type(x) is not type(arrays[0]) or type(x) is Deferred for x in arrays):
        return None
    recipe.passes = -math.inf  # there is one attempt
    is_built_in = call.op.__module__.startswith("imperative.ops.") and not any(
        is_users(rule.function.__module__) for rule in recipe.rules
    )
    if not is_built_in or call.op.is_opaque or not _has_fixed_shapes(call):
        return None
    own, *given = map(_alias, arrays)
    saved = dict(zip(recipe.slots, given, strict=True))

    def value_of(_: Node, slot: Any) -> Any:
        return tuple(map(saved.get, slot)) if type(slot) is range else saved.get(slot)

    try:
        with building(recorder := _Recorder(own, saved)):
            grads = run_rules(own, value_of)
        recipe.replay = recorder.finish(grads)
    except _UnreplayableError:
        return None
    return [(position, dout if grad is own else grad) for position, grad in grads]
