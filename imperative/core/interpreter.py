"""Running a program's ops on arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from imperative.core import devices, placement, watching
from imperative.core.dispatch import wrap
from imperative.core.plan import Plan, Step
from imperative.core.program import BACKWARD, Operation, Value
from imperative.core.tensor import Tensor
from kernels_cpu import kernels

Watcher = Callable[[Step, list[Tensor]], None]

_ON_THE_CPU = frozenset([np.ndarray, type(None)])


def _origin_of(operation: Operation) -> watching.Origin:
    gradient_of = "an op" if operation.role == BACKWARD else None
    return watching.Origin(operation.location, operation.layer, gradient_of)


def interpret(
    plan: Plan, sources: Mapping[Value, Tensor], watch: Watcher | None = None
) -> dict[Value, Tensor]:
    """The values that no pass has freed. A source is only written where a pass has allowed it."""
    arrays: dict[Any, Any] = {value: tensor._data for value, tensor in sources.items()}
    arrays[None] = None
    shapes: list[tuple[int, ...]] = []
    for step in plan.steps(shapes):
        operation, attributes = step
        op, inputs = operation.op, [arrays[value] for value in operation.inputs]
        for position in operation.updated:
            if position not in operation.in_place:
                inputs[position] = devices.copied(inputs[position])
            elif (old := operation.inputs[position]) and old in sources:
                sources[old]._storage.written()
        if operation.buffer is not None:
            attributes = {**attributes, str(op.buffer): arrays[operation.buffer]}
        weight = operation.inputs[op.inputs.index(op.caches)] if op.caches else None
        if weight and weight in sources and weight not in plan.updated:
            cache = sources[weight]._storage.cache_for(arrays[weight])
            attributes = {**attributes, "cache": cache}
        try:
            if watching.watchers:
                result = watching.run(op, inputs, attributes, _origin_of(operation))
            elif op.follows_inputs and _ON_THE_CPU.issuperset(map(type, inputs)):
                result = getattr(kernels, op.kernel)(*inputs, **attributes)
            else:
                result = placement.run(op, inputs, attributes)
        except (IndexError, ZeroDivisionError) as error:  # what only the values can show
            call = f"{operation.call_text()}, from {operation.location}"
            raise type(error)(f"{call}: {error}") from None
        results = list(result) if type(result) is tuple else [result]
        shapes[:] = [array.shape for array in results]
        arrays.update(zip(operation.outputs, results, strict=True))
        for position, new in operation.updated.items():
            arrays[new] = inputs[position]
        if watch is not None:
            watch(step, [wrap(array) for array in results])
        for value in operation.frees:
            del arrays[value]
    return {value: wrap(array) for value, array in arrays.items() if value is not None}


def store(state: Tensor, end: Tensor) -> None:
    """Leave a run's final value in the tensor that it began from."""
    if end._data is not state._data:
        devices.assign(state._data, end._data)
    state._storage.written()
