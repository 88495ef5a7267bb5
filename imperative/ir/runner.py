"""Running a program that leaves no gradient graph, as one graph of launches where it can."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from imperative.core import devices
from imperative.core.dtypes import FLOAT64
from imperative.core.flags import FLAGS
from imperative.core.instrumentation import op_hooks
from imperative.core.modes import modes
from imperative.core.prepared import Prepared
from imperative.core.storage import announce_write, count_write
from imperative.core.symbolic_sizes import Sizes
from imperative.core.tensor import Tensor, resolved, spec_of, wrap
from imperative.ir.commit import staged
from imperative.ir.interpreter import (
    Draws,
    cached_weight,
    interpret,
    takes_turns,
    turn,
)
from imperative.ir.plan import Plan, Plans
from imperative.ir.program import BACKWARD, Operation, Program, Value, are_identical
from imperative.ir.recording import Graph, Recording, can_record
from imperative.ops.random import random_state
from kernels_cpu.runtime import capture, threads
from kernels_cpu.runtime.interrupts import HeldCtrlC

Result = TypeVar("Result")
Finish = Callable[[list[Tensor], Sizes], Result]

_MOST_SIGNATURES = 32
# Recording takes as long as several runs. So that shapes or weights that keep changing cost next
# to nothing, it has to be earned by runs, of which only so many can be saved up.
_RUNS_PER_RECORDING, _MOST_SAVED = 64, 4 * 64

_data_of = operator.attrgetter("_data")
_layout_of = operator.attrgetter("shape", "strides", "dtype", "device")


@functools.lru_cache(maxsize=8)
def _rate(value: float, device: devices.Device) -> Tensor:
    """No op writes to a learning rate, so runs can share one."""
    return wrap(devices.kernels_on(device).full(shape=(), value=value, dtype=FLOAT64))


@dataclass
class _Signature:
    """What is known for one combination of layouts, while some weights' caches stay the same."""

    caches: list[Any]
    is_repeated: bool = False
    plan: Plan | None = None  # if no size depends on values
    graph: Graph | None = None
    prepared: dict[Operation, Prepared] = field(default_factory=dict)  # while it has no graph


class _State(NamedTuple):
    """The arrays of the last run's state, and the signatures met since they have these layouts."""

    arrays: list[Any]
    layouts: list[Any]
    signatures: dict[Any, _Signature]


class Runner:
    """Gives fresh tensors for `outputs`, and stores what the program writes to its sources.

    A run is interpreted until its signature comes a second time, which `is_repeated` promises for
    the first. That run is recorded, and later ones repeat the recording. If a run fails, no source
    has changed.
    """

    def __init__(
        self,
        program: Program,
        sources: Sequence[Value],
        outputs: Sequence[Value],
        is_repeated: bool = False,
    ) -> None:
        """`sources` are those that the ops read, in the order of `program.sources()`."""
        self._sources, self._staged = sources, staged(program, set(sources), outputs)
        self._plans, self._takes_turns = Plans(self._staged.program), takes_turns(program)
        self._optimizers = [program.rates[value] for value in sources if value in program.rates]
        self._written = [i for i, value in enumerate(sources) if value in program.updates]
        generator = random_state()
        self._generator = [i for i, v in enumerate(sources) if program.state.get(v) is generator]
        # A weight that is being trained is about to change, so a cache would only cost memory.
        trains = any(operation.role == BACKWARD for operation in program.ops)
        weights = set(map(cached_weight, program.ops)) & program.state.keys()
        self._cached = [
            i
            for i, value in enumerate(sources)
            if value in weights and value not in program.updates
            if not (trains and value.needs_grad)
        ]
        self._state, self._saved, self._is_repeated = _State([], [], {}), _MOST_SAVED, is_repeated

    def __call__(
        self, inputs: Sequence[Tensor], state: Sequence[Tensor], finish: Finish[Result]
    ) -> Result:
        """`finish` gets the outputs and the symbols' values. No Ctrl-C parts it from the stores.

        Raises BrokenAssumptionError if the program is not for these sizes.
        """
        if not self._written:
            return self._run(inputs, state, finish, None)
        with turn(self._takes_turns), Draws() as draws:
            return self._run(inputs, state, finish, draws)

    def _run(
        self,
        inputs: Sequence[Tensor],
        state: Sequence[Tensor],
        finish: Finish[Result],
        draws: Draws | None,
    ) -> Result:
        known, inputs = self._state, list(map(resolved, inputs))
        if not are_identical([x._data for x in state], known.arrays):
            state = list(map(resolved, state))
            layouts = list(map(_layout_of, arrays := list(map(_data_of, state))))
            kept = known.signatures if layouts == known.layouts else {}
            known = self._state = _State(arrays, layouts, kept)
        device, given = devices.current(), list(map(_data_of, inputs))
        rates = [_rate(float(each.get_lr()), device) for each in self._optimizers]
        tensors = [*inputs, *state, *rates]
        arrays = [*given, *known.arrays, *map(_data_of, rates)]
        caches = [tensors[i]._storage.cache_for(arrays[i]) for i in self._cached]
        settings = device, threads.COUNT, capture.settings, modes.widened
        key = *map(_layout_of, given), *settings, *FLAGS.values()
        signature = self._meet(known.signatures, key, caches)
        graph, plan = signature.graph, signature.plan
        if graph is None or plan is None or op_hooks:
            return self._interpret(signature, tensors, finish, draws)
        if draws is not None and self._staged.draws:
            arrays[self._generator[0]] = draws.reserve(self._staged.draws)
        return self._store(lambda: graph.run(arrays), tensors, draws, finish, plan.sizes)

    def _store(
        self,
        run: Callable[[], list[Any]],
        tensors: list[Tensor],
        draws: Draws | None,
        finish: Finish[Result],
        sizes: Sizes,
    ) -> Result:
        """`run` overwrites the sources, unless it raises, and gives the outputs."""
        if draws is None:
            return finish(list(map(wrap, run())), sizes)
        storages = [tensors[i]._storage for i in self._written]
        with HeldCtrlC():
            announce_write(storages)
            outputs = run()
            count_write(storages)
            draws.keep()
            return finish(list(map(wrap, outputs)), sizes)

    def _meet(self, signatures: dict[Any, _Signature], key: Any, caches: list[Any]) -> _Signature:
        if (signature := signatures.pop(key, None)) is None:
            signature, self._is_repeated = _Signature(caches, self._is_repeated), False
            for old in list(signatures)[: 1 - _MOST_SIGNATURES]:
                signatures.pop(old, None)
        elif are_identical(signature.caches, caches):
            signature.is_repeated = True
        else:  # weights may change before each run, as a mean teacher's do, so use no caches yet
            signatures[key] = _Signature(caches)
            return self._meet(signatures, (key, None), [None] * len(caches))
        signatures[key], self._saved = signature, min(self._saved + 1, _MOST_SAVED)
        return signature

    def _should_record(self, signature: _Signature, tensors: list[Tensor]) -> bool:
        is_due = signature.is_repeated and self._saved >= _RUNS_PER_RECORDING
        if not is_due or signature.graph is not None or self._staged.draws is None or op_hooks:
            return False
        device, self._saved = devices.current(), self._saved - _RUNS_PER_RECORDING
        places = {x._data.device for i, x in enumerate(tensors) if i not in self._generator}
        return places <= {device} and can_record(self._staged.program, device)

    def _interpret(
        self,
        signature: _Signature,
        tensors: list[Tensor],
        finish: Finish[Result],
        draws: Draws | None,
    ) -> Result:
        sources, (_, outputs, commit, _) = self._sources, self._staged
        if (plan := signature.plan) is None:
            plan = self._plans.get(dict(zip(sources, map(spec_of, tensors), strict=True)))
        arrays = dict(zip(sources, map(_data_of, tensors), strict=True))
        pairs = zip(self._cached, signature.caches, strict=True)
        caches = {sources[i]: cache for i, cache in pairs if cache is not None}
        recording = prepared = None
        if plan.is_complete():
            if self._should_record(signature, tensors):
                recording = Recording(devices.current(), arrays, caches)
            elif signature.plan is not None:
                prepared = signature.prepared
            signature.plan = plan
        steps = interpret(plan, arrays, caches, draws, prepared)

        def advance(count: int | None) -> None:
            for finished in itertools.islice(steps, count):
                if recording:
                    recording.add(finished)
                del finished  # or it would keep arrays that the next op could reuse

        def after_commit() -> list[Any]:
            if recording:
                recording.commit()
            advance(None)
            return [arrays[value] for value in outputs]

        advance(commit)
        if self._takes_turns:  # a GPU reports a bad index only when it is waited for
            devices.synchronize(devices.current())
        result = self._store(after_commit, tensors, draws, finish, plan.sizes)
        if recording:
            signature.graph, signature.prepared = recording.finish(outputs), {}
        return result
