"""Verifying that each pass is as exact as it declares."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imperative.core import devices
from imperative.core.dtypes import is_inexact, widest
from imperative.core.tensor import Tensor, dtype_of
from imperative.ir.plan import BrokenAssumptionError
from imperative.ir.program import Program, Value, are_identical
from imperative.ir.recording import can_record
from imperative.ir.runner import Runner
from imperative.ops.creation import to_tensor
from imperative.ops.random import random_state
from imperative.static.passes import (
    BUILT_IN,
    FUSE_ATTENTION,
    FUSE_BATCH_NORM,
    FUSE_ELEMENTWISE,
    Pass,
    optimized,
)
from imperative.verify.eager import same_draws, widened
from imperative.verify.report import EXACT, Tolerance, TraceMismatch
from imperative.verify.samples import is_float
from imperative.verify.snapshots import InconclusiveError, Snapshot, Snapshotter, looking_closer
from imperative.verify.subject import Inspector, StaticRun

_SIDES = "without the pass", "with it"


def _is_unchanged(before: Program, after: Program) -> bool:
    return len(before.ops) == len(after.ops) and all(
        part is getattr(new, name)
        or (name == "attributes" and are_identical(old.settings(), new.settings()))
        for old, new in zip(before.ops, after.ops, strict=True)
        for name, part in vars(old).items()
    )


def is_exact(each: Pass, is_on_gpu: bool) -> bool:
    """A GPU's compiler joins a product and the sum after it, and rounds them once."""
    return each.is_exact and not (is_on_gpu and each in (FUSE_ELEMENTWISE, FUSE_BATCH_NORM))


def _has_nan(run: StaticRun) -> bool:
    snapshots = map(run.snapshot, (*run.values, *run.sources))
    return any(is_inexact(x.spec.dtype) and np.isnan(x.values()).any() for x in snapshots)


class _Stage(NamedTuple):
    """The program after a pass."""

    made_by: Pass
    before: Inspector
    after: Inspector


class PassCheck:
    """Compares the program after each pass with the program before it.

    An exact pass must leave every bit. One that rounds has the last word in float64: in float32 a
    change of 1e-6 flips ReLUs, and moves a deep network's gradients by several per cent.
    """

    def __init__(self, program: Program, keep: list[Value], passes: Sequence[Pass]) -> None:
        self._keep = [*keep, *program.updates.values()]
        self._stages: list[_Stage] = []  # for the passes that have something to do
        self._last = Inspector(program)
        self._need_float64: set[Inspector] = set()
        for each in passes:
            before, after = self._last, optimized(self._last.program, keep, [each])
            if each not in BUILT_IN or not _is_unchanged(before.program, after):
                self._last = Inspector(after, self._keep)
                self._stages.append(_Stage(each, before, self._last))

    def run(
        self,
        sources: dict[Value, Tensor],
        plain: StaticRun,
        label: str,
        tolerance: Tolerance,
        one_by_one: bool,
    ) -> None:
        """`plain` is a run without passes. Unless `one_by_one`, built-in exact passes that follow
        one another are tried together, and apart only if that changes something."""
        is_on_gpu = any(x.place.is_gpu_place() for x in sources.values())

        def group_of(stage: _Stage) -> object:
            is_joined = stage.made_by in BUILT_IN and is_exact(stage.made_by, is_on_gpu)
            return None if is_joined and not one_by_one else stage.after

        snapshot = plain.snapshotter.keeping_values(False)
        before: StaticRun | None = plain
        for _, group in itertools.groupby(self._stages, group_of):
            stages = list(group)
            if not is_exact(stages[0].made_by, is_on_gpu):
                before = self._compare_rounded(stages[0], sources, snapshot, label, tolerance)
                continue
            before = before or stages[0].before.run(sources, snapshot)
            after = stages[-1].after.run(sources, snapshot)
            for stage in () if self._agree(before, after, EXACT) else stages:
                self._compare(stage, sources, label, EXACT)
            before = after

    def run_compiled(self, sources: dict[Value, Tensor], label: str) -> None:
        """The graph of launches must give the bits of the run that it was recorded from."""
        program, generator = self._last.program, random_state()
        if not can_record(program, devices.current()):
            return
        written = {value for value in program.updates if sources[value] is not generator}

        def results(runner: Runner, snapshot: Snapshotter) -> list[Snapshot]:
            own = {v: x.clone() if v in written else x for v, x in sources.items()}
            inputs, state = ([own[v] for v in part] for part in (program.inputs, program.state))
            with same_draws():
                made = runner(inputs, state, lambda outputs, _: outputs)
            return list(map(snapshot, made))

        def compare(snapshot: Snapshotter) -> None:
            runner = Runner(program, program.sources(), self._keep, is_repeated=True)
            recorded, repeated = results(runner, snapshot), results(runner, snapshot)
            for value, old, new in zip(self._keep, recorded, repeated, strict=True):
                if difference := old.difference(value.name, new, EXACT, ("op by op", "compiled")):
                    maker = next((op for op in program.ops if value in op.makes()), None)
                    raise TraceMismatch(
                        "the compiled graph differs from the program that it was made of.",
                        maker.location if maker else None,
                        on=label,
                        value=difference,
                        cause="a kernel's launches depend on more than its inputs' layouts",
                    )

        with contextlib.suppress(BrokenAssumptionError):  # which the other runs put up with
            looking_closer(compare)

    def _differences(
        self, before: StaticRun, after: StaticRun, tolerance: Tolerance
    ) -> Iterator[tuple[int, str]]:
        """Each with the position of the op to blame."""
        ops = after.program.ops

        def differs(value: Value, new: Snapshot) -> str | None:
            return before.snapshot(value).difference(value.name, new, tolerance, _SIDES)

        for position, (operation, _) in enumerate(after.steps):
            for value in filter(before.values.__contains__, operation.outputs):
                if difference := differs(value, after.values[value]):
                    yield position, difference
        if after.error is not None:
            yield min(len(after.steps), len(ops) - 1), f"the run fails with {after.error!r}"
            return
        for value in self._keep:  # a result can be overwritten after it was made
            end = after.ends.get(value)
            if difference := differs(value, end) if end else f"{value.name} is no longer computed":
                takers = [n for n, op in enumerate(ops) if value is op.buffer or value in op.frees]
                yield takers[0] if takers else len(ops) - 1, difference

    def _agree(self, before: StaticRun, after: StaticRun, tolerance: Tolerance) -> bool:
        try:
            return not any(self._differences(before, after, tolerance))
        except InconclusiveError:
            return False

    def _compare_rounded(
        self,
        stage: _Stage,
        sources: dict[Value, Tensor],
        snapshot: Snapshotter,
        label: str,
        tolerance: Tolerance,
    ) -> StaticRun | None:
        """Gives the run with the pass, if the two agree without float64."""
        if stage.after not in self._need_float64:
            runs = [x.run(sources, snapshot.keeping_values()) for x in (stage.before, stage.after)]
            if self._agree(runs[0], runs[1], tolerance):
                return runs[1]
            self._need_float64.add(stage.after)
            del runs
        with widened():
            wide = {
                v: to_tensor(x, widest(dtype_of(x))) if is_float(x) else x
                for v, x in sources.items()
            }
            self._compare(stage, wide, label, tolerance)
        return None

    def _compare(
        self, stage: _Stage, sources: dict[Value, Tensor], label: str, tolerance: Tolerance
    ) -> None:
        each, snapshot = stage.made_by, Snapshotter(keeps_values=True)
        before, after = (x.run(sources, snapshot) for x in (stage.before, stage.after))
        for position, difference in self._differences(before, after, tolerance):
            # Softmax gives NaN for a query that sees no key, and the tiled op gives 0.
            if each is FUSE_ATTENTION and _has_nan(before):
                return
            operation = after.program.ops[position]
            promise = "to be exact" if each.is_exact else "only to round differently"
            raise TraceMismatch(
                f"the pass {each.name} first changes a result at op {position} ({operation.name}).",
                operation.location,
                layer=operation.layer,
                on=label,
                value=difference,
                cause=f"{each.name} is declared {promise}, but changes an op or overwrites a "
                "buffer that is still needed",
                fix=f"correct {each.name}, or leave it out of the BuildStrategy",
            )
