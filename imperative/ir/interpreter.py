"""Running a plan on arrays, op by op."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from imperative.core import devices
from imperative.core.dispatch import run_kernel
from imperative.core.locks import locks
from imperative.core.op import Call, Op, Spec
from imperative.core.prepared import Prepared
from imperative.ir.plan import Plan
from imperative.ir.program import Operation, Program, Value
from imperative.ops.random import Draw, random_state
from kernels_cpu import Array
from kernels_cpu.runtime.interrupts import HeldCtrlC as HeldCtrlC

_ON_THE_CPU = frozenset([np.ndarray, type(None)])


class Draws:
    """A run stores its state at its end. Its draws cannot wait that long, or another thread would
    get the same numbers, so they advance the generator itself. An error in the `with` block undoes
    that."""

    def __init__(self) -> None:
        generator = random_state()
        generator._storage.before_write()
        self._state, self._count = generator._data, 0
        self._start: list[int] = self._state.tolist()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        """It leaves the generator alone if something else has drawn meanwhile."""
        if failure is not None:
            seed, first = self._start
            with locks.write:
                if self._state.tolist() == [seed, first + self._count]:
                    self._state[1] = first

    def is_direct(self, operation: Operation, written: Any) -> bool:
        """Call it once for each op that writes, or for each of its writes."""
        is_direct = written is self._state and issubclass(operation.op, Draw)
        self._count += is_direct
        return is_direct

    def reserve(self, count: int) -> Array:
        """Advance the generator past so many draws, and give a copy to make them from."""
        with locks.write:
            own = self._state.copy()
            self._start, self._count = own.tolist(), count
            self._state[1] += count
        return own

    def keep(self) -> None:
        """The run has stored its state, so there is nothing to undo."""
        self._count = 0


def runs_blocks(operation: Operation) -> bool:
    return operation.op.is_opaque and bool(operation.blocks())


def takes_turns(program: Program) -> bool:
    """Whether a run changes more than the generator, so that only one thread may be in it."""
    generator = random_state()
    if any(program.state.get(value) is not generator for value in program.updates):
        return True
    # The draws in a block advance a copy of the generator.
    return bool(program.updates) and any(map(runs_blocks, program.ops))


def turn(is_exclusive: bool) -> contextlib.AbstractContextManager[Any]:
    return locks.update if is_exclusive else contextlib.nullcontext()


def cached_weight(operation: Operation) -> Value | None:
    """The input that the op's kernel can keep a cache for."""
    op = operation.op
    return operation.inputs[op.inputs.index(op.caches)] if op.caches else None


def is_on_cpu(op: type[Op], arrays: Sequence[Any]) -> bool:
    return op.follows_inputs and _ON_THE_CPU.issuperset(map(type, arrays))


class Finished(NamedTuple):
    """An op that has just run."""

    operation: Operation
    attributes: dict[str, Any]  # in plain integers
    inputs: list[Any]
    results: tuple[Array, ...]


def _prepare(
    prepared: dict[Operation, Prepared], operation: Operation, inputs: list[Any], attributes: Any
) -> Prepared:
    specs = [None if x is None else Spec(x.shape, x.dtype) for x in inputs]
    call = Call(operation.op, specs, attributes)
    return prepared.setdefault(operation, Prepared(call, inputs, ()))


def interpret(
    plan: Plan,
    arrays: dict[Any, Any],
    caches: Mapping[Any, Any] | None = None,
    draws: Draws | None = None,
    prepared: dict[Operation, Prepared] | None = None,
) -> Iterator[Finished]:
    """Run one more op for each item that is taken.

    `arrays` starts with the sources, and ends with the values that no pass has freed. An input is
    only written where its op is marked `in_place`. `caches` are those of some weights. Runs
    whose shapes are all alike can share `prepared`, and so get the plans that eager calls have.
    """
    arrays[None] = None
    shapes: list[tuple[int, ...]] = []
    for operation, attributes in plan.steps(shapes):
        op, inputs = operation.op, [arrays[value] for value in operation.inputs]
        is_direct = draws and operation.updated and draws.is_direct(operation, inputs[0])
        if len(operation.in_place) < len(operation.updated) and not is_direct:
            for position in operation.updated.keys() - operation.in_place:
                inputs[position] = devices.copied(inputs[position])
        keywords = attributes
        if operation.buffer is not None:
            keywords = {**keywords, str(op.buffer): arrays[operation.buffer]}
        if caches and op.caches and (weight := cached_weight(operation)) in caches:
            keywords = {**keywords, "cache": caches[weight]}
        on_cpu, known = is_on_cpu(op, inputs), None
        if prepared is not None and on_cpu and operation.buffer is None:
            known = prepared.get(operation) or _prepare(prepared, operation, inputs, attributes)
        if operation.updated:
            with locks.write:
                result = run_kernel(op, inputs, keywords, on_cpu, None, operation, known)
        else:
            result = run_kernel(op, inputs, keywords, on_cpu, None, operation, known)
        results = result if type(result) is tuple else (result,)
        shapes[:] = [array.shape for array in results]
        arrays.update(zip(operation.outputs, results, strict=True))
        for position, new in operation.updated.items():
            arrays[new] = inputs[position]
        yield Finished(operation, attributes, inputs, results)
        for value in operation.frees:
            del arrays[value]
        del inputs, keywords, result, results  # so that the next op can have their memory
