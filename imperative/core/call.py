"""An op with checked shapes and attributes. All that follows from those is worked out once."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from imperative.core import devices
from imperative.core.op import Op, Spec

Wanted = tuple[bool, ...]


class Rule(NamedTuple):
    """A gradient rule, bound to a call. A *slot* numbers the call's inputs, then its outputs."""

    function: Callable[..., Any]
    position: int | None  # the input whose gradient it gives, or None for all of them
    constants: dict[str, Any]
    values: list[tuple[str, int | range]]  # parameters to fill from saved slots


class Plan(NamedTuple):
    """How to get the gradients of some of a call's inputs."""

    rules: list[Rule]
    slots: list[int]  # the values that the rules read
    holds_only_constants: bool  # such as the 2 of x * 2, which is not worth releasing


class Call:
    def __init__(
        self, op: type[Op], inputs: Sequence[Spec | None], attributes: dict[str, Any]
    ) -> None:
        self.op, self.inputs, self.attributes = op, tuple(inputs), attributes
        outputs = op.infer(*inputs, **attributes)
        self.outputs: tuple[Spec, ...] = (outputs,) if type(outputs) is Spec else outputs
        candidates = range(1, len(self.outputs)) if op.is_joint else [0]
        self.carriers = [i for i in candidates if self.outputs[i].dtype.kind == "f"]  # of gradients
        self.written = [op.inputs.index(name) for name in op.writes]
        self.differentiable = [self._has_gradient(i) for i in range(len(inputs))]
        self.plans: dict[Wanted, Plan] = {}

    def expect_room(self) -> None:
        """Before a kernel builds tables or temporaries that are as large. A GPU's pool checks."""
        if self.op.shares is None and devices.current() == devices.CPU:
            for spec in self.outputs:
                devices.expect_room(*spec)

    def name_of(self, slot: int) -> str:
        if slot >= len(self.inputs):
            return self.op.outputs[slot - len(self.inputs)]
        return self.op.inputs[slot] if slot < len(self.op.inputs) else str(self.op.starred)

    def plan(self, wanted: Wanted) -> Plan:
        return self.plans.get(wanted) or self.plans.setdefault(wanted, self._make_plan(wanted))

    @functools.cached_property
    def with_relu(self) -> "Call":
        """For an op that `absorbs_relu`."""
        return Call(self.op, self.inputs, self.attributes | {"relu": True})

    def _has_gradient(self, position: int) -> bool:
        spec = self.inputs[position]
        has_rule = hasattr(self.op, "grad") or hasattr(self.op, f"grad_{self.name_of(position)}")
        return has_rule and spec is not None and spec.dtype.kind == "f" and bool(self.carriers)

    def _make_plan(self, wanted: Wanted) -> Plan:
        positions: list[int | None] = [i for i, is_wanted in enumerate(wanted) if is_wanted]
        rules = [self._bind(i, wanted) for i in ([None] if hasattr(self.op, "grad") else positions)]
        specs = [*self.inputs, *self.outputs]
        read = {
            slot
            for rule in rules
            for _, slots in rule.values
            for slot in (slots if isinstance(slots, range) else [slots])
            if specs[slot] is not None
        }
        constants = {
            i for i, spec in enumerate(self.inputs) if spec and not spec.ndim and not wanted[i]
        }
        return Plan(rules, sorted(read), read <= constants)

    def _bind(self, position: int | None, wanted: Wanted) -> Rule:
        op, count = self.op, len(self.inputs)
        function = getattr(op, "grad" if position is None else f"grad_{self.name_of(position)}")
        slots: dict[str, int | range] = {name: i for i, name in enumerate(op.inputs)}
        slots |= {name: count + i for i, name in enumerate(op.outputs)}
        known = {f"{name}_spec": spec for name, spec in zip(op.inputs, self.inputs, strict=False)}
        others: dict[str, Any] = {**known, **self.attributes, "wanted": wanted}
        if op.starred:
            slots[op.starred] = range(len(op.inputs), count)
            others[f"{op.starred}_spec"] = self.inputs[len(op.inputs) :]
        code = function.__code__
        names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
        constants = {name: others[name] for name in names if name not in slots}
        if code.co_flags & inspect.CO_VARKEYWORDS:
            constants |= self.attributes
        values = [(name, slots[name]) for name in names if name in slots]
        return Rule(function, position, constants, values)
