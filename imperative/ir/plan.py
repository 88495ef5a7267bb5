"""Giving a program real sizes. Each op passes its shape rule again, so no kernel runs unchecked."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from imperative.core import dtypes
from imperative.core.dispatch import expect_room
from imperative.core.dtypes import is_inexact
from imperative.core.modes import modes
from imperative.core.op import Call, Spec
from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import Dim, Sizes, dims_in, is_same, is_symbolic, substitute
from imperative.ir.program import Operation, Program, Value

Step = tuple[Operation, dict[str, Any]]  # with its attributes in plain integers

_MOST_PLANS = 32


class BrokenAssumptionError(ValueError):
    """The program was built for other sizes than these."""


def concrete(attributes: dict[str, Any], sizes: Sizes) -> dict[str, Any]:
    """With each symbol's value. A dtype is resolved again, as finite differences widen it."""
    return substitute(  # type: ignore[no-any-return]
        attributes,
        lambda x: dtypes.resolve(x) if isinstance(x, np.dtype) and is_inexact(x) else sizes.of(x),
    )


class _Check(NamedTuple):
    """An op's latest. In a loop, most ops keep their shapes while a few sizes change."""

    dims: list[Dim]  # in its attributes
    key: Any
    result: tuple[Step, tuple[Spec, ...]]


class Plan:
    """A program's steps for one combination of shapes.

    Making one checks every op up to the first whose output's size depends on values. The rest are
    checked as they come. With `is_lenient`, all are, and guards are not enforced.
    """

    def __init__(
        self,
        program: Program,
        sources: Mapping[Value, Spec],
        is_lenient: bool = False,
        checks: dict[Operation, _Check] | None = None,
    ) -> None:
        self._checks = {} if checks is None else checks
        self.sizes = Sizes()
        self._ops, self._is_lenient = program.ops, is_lenient
        self._guards = [] if is_lenient else program.guards
        self._specs: dict[Value, Spec] = {}
        self._steps: list[Step] = []
        for value, spec in sources.items():
            self._learn(value, spec)
        for operation in [] if is_lenient else program.ops:
            step, specs = self._check(operation)
            if any(-1 in spec.shape for spec in specs):
                break
            self._record(operation, specs)
            self._steps.append(step)

    def is_complete(self) -> bool:
        """Whether no size depends on values."""
        return len(self._steps) == len(self._ops)

    def for_one_run(self) -> Plan:
        """A plan that is not complete learns as it goes, so each run needs its own."""
        if self.is_complete():
            return self
        twin = copy.copy(self)
        twin.sizes, twin._specs = Sizes(self.sizes), dict(self._specs)
        return twin

    def steps(self, shapes_made: list[Shape]) -> Iterator[Step]:
        """After running each step, the caller puts the shapes of its outputs in `shapes_made`."""
        yield from self._steps
        for operation in self._ops[len(self._steps) :]:
            step, specs = self._check(operation)
            yield step
            real = [Spec(shape, spec.dtype) for shape, spec in zip(shapes_made, specs, strict=True)]
            self._record(operation, tuple(real))

    def _check(self, operation: Operation) -> tuple[Step, tuple[Spec, ...]]:
        last = self._checks.get(operation)
        dims = last.dims if last else list(dims_in(operation.attributes))
        try:
            inputs = [self._specs[value] if value else None for value in operation.inputs]
            key = inputs, list(map(self.sizes.of, dims)), modes.widened
            if last and last.key == key:
                return last.result
            attributes = concrete(operation.attributes, self.sizes)
            operation.check(inputs, attributes)
            call = Call(operation.op, inputs, attributes)
            expect_room(call)
        except (ValueError, IndexError, ZeroDivisionError) as error:
            raise BrokenAssumptionError(f"{operation.culprit()}, cannot run: {error}") from None
        self._checks[operation] = check = _Check(dims, key, ((operation, attributes), call.outputs))
        return check.result

    def _record(self, operation: Operation, specs: tuple[Spec, ...]) -> None:
        for value, spec in zip(operation.outputs, specs, strict=True):
            self._learn(value, spec)
        for position, new in operation.updated.items():
            old: Any = operation.inputs[position]
            self._specs[new] = self._specs[old]

    def _learn(self, value: Value, spec: Spec) -> None:
        self._specs[value], sizes = spec, self.sizes
        if is_same(value.spec.shape, spec.shape):
            return
        known_before = len(sizes)
        is_as_built = spec.ndim == value.spec.ndim
        for declared, size in zip(value.spec.shape, spec.shape, strict=False):
            if is_symbolic(declared) and declared.function is None:
                sizes.setdefault(declared.operands[0], size)
            if sizes.knows(declared) and not self._is_lenient:
                is_as_built &= self._or_broken(sizes.of, declared) == size
        if not is_as_built and not self._is_lenient:
            raise BrokenAssumptionError(f"{value} turns out to have shape {list(spec.shape)}")
        if len(sizes) > known_before:
            self._check_guards()

    def _check_guards(self) -> None:
        waiting = []
        for guard in self._guards:
            if not (self.sizes.knows(guard.left) and self.sizes.knows(guard.right)):
                waiting.append(guard)
            elif not self._or_broken(guard.holds, self.sizes):
                raise BrokenAssumptionError(f"{guard.location} relies on {guard}")
        self._guards = waiting

    @staticmethod
    def _or_broken(evaluate: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return evaluate(argument)
        except ZeroDivisionError:
            raise BrokenAssumptionError("a size is divided by another that is 0") from None


class Plans:
    """The plans of one program, for the shapes that it has met most recently."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._checks: dict[Operation, _Check] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle may be an earlier version's, so it plans anew."""
        Plans.__init__(self, state["_program"])

    def get(self, sources: Mapping[Value, Spec]) -> Plan:
        key = modes.widened, *sources.values()
        plan = self._plans.pop(key, None) or Plan(self._program, sources, checks=self._checks)
        self._plans[key] = plan
        for old in list(self._plans)[:-_MOST_PLANS]:
            self._plans.pop(old, None)
        return plan.for_one_run()
