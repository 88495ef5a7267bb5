"""Copies of a program for the runs that Paddle adapts to as it goes."""

import weakref
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from imperative.core.op import Spec
from imperative.core.symbolic_sizes import is_same
from imperative.core.views import ViewOp
from imperative.fluid.dialect import FluidDialect
from imperative.ir.program import BACKWARD, OPTIMIZE, Operation, Program, Value
from imperative.ir.static_builder import StaticBuilder
from imperative.ops.manipulation import Copy

# For each program, its latest copy and what that was made for.
_latest: weakref.WeakKeyDictionary[Program, tuple[Any, Program]] = weakref.WeakKeyDictionary()


def _with_updates(program: Program, chosen: Collection[Operation]) -> Program:
    """A copy with no other optimizer's ops. Step counters come before any gradient, and stay."""
    twin, wanted = program.clone(), {value for step in chosen for value in step.makes()}
    first = next(i for i, step in enumerate(twin.ops) if step.role == BACKWARD)
    twin.keep_only_forward(
        {
            step: [step]
            for i, step in enumerate(twin.ops)
            if i < first or step.role != OPTIMIZE or not wanted.isdisjoint(step.makes())
        }
    )
    return twin


def _spec_for(program: Program, value: Value, feed: Any) -> Spec | None:
    """Another than its own: for a tensor with no shape, or an unchecked integer given fractions."""
    if value not in program.inputs:
        is_shapeless = is_same(value.spec.shape, (0,)) and value not in program.state
        return Spec(np.shape(feed), value.spec.dtype) if is_shapeless else None
    if value.spec.dtype.kind != "i" or getattr(value.dialect, "checks_feeds", True):
        return None
    array = np.asarray(feed)
    has_fractions = array.dtype.kind == "f" and (array != array.round()).any()
    return Spec(value.spec.shape, np.dtype("float32")) if has_fractions else None


def _is_unchanged(old: Value, new: Value) -> bool:
    return old.spec.dtype == new.spec.dtype and is_same(old.spec.shape, new.spec.shape)


def _with_inputs(program: Program, specs: Mapping[Value, Spec]) -> Program:
    """A copy with other inputs, which may reach only ops that have assumed nothing about them."""
    twin, new = program.clone(), dict[Any, Value]()
    builder, twin.ops = StaticBuilder(twin), []
    twin.inputs = [value for value in program.inputs if value not in specs]
    for value, spec in specs.items():
        new[value] = builder.declare(value.name, spec, None, is_input=True)
        new[value].dialect = FluidDialect(checks_feeds=False)
    twin.definers = {name: new.get(value, value) for name, value in twin.definers.items()}
    keeps_shapes = all(is_same(value.spec.shape, spec.shape) for value, spec in specs.items())
    for step in program.ops:
        if new.keys().isdisjoint([*step.reads(), *step.outputs]):
            twin.ops.append(step)
        elif step.outputs[0] not in specs:
            is_view = keeps_shapes and issubclass(step.op, ViewOp)
            if step.updated or not (step.op.is_elementwise or step.op is Copy or is_view):
                fed = ", ".join(f"{value.name!r} as {spec}" for value, spec in specs.items())
                raise ValueError(
                    f"{step.culprit()}, was not built for {fed}; declare that with fluid.data"
                )
            inputs = [new.get(value, value) for value in step.inputs]
            again, (old,) = builder.emit(step.op, inputs, step.attributes, False), step.outputs
            again.role, again.location = step.role, step.location
            if _is_unchanged(old, again.outputs[0]):
                again.outputs = step.outputs
            else:
                new[old] = twin.values[old.name] = again.outputs[0]
    return twin


def refitted(program: Program, feeds: Mapping[Any, Any], updates: Collection[Operation]) -> Program:
    """The program itself if it fits these feeds, and no `updates` are chosen from its own."""
    values = {program.values[name]: feed for name, feed in feeds.items() if name in program.values}
    specs = {x: spec for x, feed in values.items() if (spec := _spec_for(program, x, feed))}
    if not (specs or updates):
        return program
    key = program.version, repr(specs), tuple(updates)
    if program not in _latest or _latest[program][0] != key:
        twin = _with_updates(program, updates) if updates else program
        _latest[program] = key, _with_inputs(twin, specs) if specs else twin
    return _latest[program][1]
