"""Verifying that each pass is as exact as it declares."""

import contextlib
from collections.abc import Sequence

from imperative.core import devices
from imperative.core.dtypes import widest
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
from imperative.verify.report import EXACT, Tolerance, TraceMismatch, op_name
from imperative.verify.samples import is_float
from imperative.verify.subject import StaticRun, run_program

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
    return any(is_float(x) and x.isnan().any() for x in run.values.values())


class PassCheck:
    """Compares the program after each pass with the program before it.

    An exact pass must leave every bit. One that rounds is compared in float64: in float32 a change
    of 1e-6 flips ReLUs, and moves a deep network's gradients by several per cent.
    """

    def __init__(self, program: Program, keep: list[Value], passes: Sequence[Pass]) -> None:
        self._keep, self._passes = [*keep, *program.updates.values()], passes
        self._stages = [program]
        for each in passes:
            self._stages.append(optimized(self._stages[-1], keep, [each]))

    def run(
        self, sources: dict[Value, Tensor], plain: StaticRun, label: str, tolerance: Tolerance
    ) -> None:
        before, is_on_gpu = plain, any(x.place.is_gpu_place() for x in sources.values())
        for i, each in enumerate(self._passes):
            if each in BUILT_IN and _is_unchanged(*self._stages[i : i + 2]):
                continue
            after = run_program(self._stages[i + 1], sources)
            if is_exact(each, is_on_gpu):
                self._compare(i, before, after, label, EXACT)
            else:
                with widened():
                    wide = {
                        v: to_tensor(x, widest(dtype_of(x))) if is_float(x) else x
                        for v, x in sources.items()
                    }
                    old, new = (run_program(stage, wide) for stage in self._stages[i : i + 2])
                # Softmax gives NaN for a query that sees no key, and the tiled op gives 0.
                if not (each is FUSE_ATTENTION and _has_nan(old)):
                    self._compare(i, old, new, label, tolerance)
            before = after

    def run_compiled(self, sources: dict[Value, Tensor], label: str) -> None:
        """The graph of launches must give the bits of the run that it was recorded from."""
        program, generator = self._stages[-1], random_state()
        if not can_record(program, devices.current()):
            return
        written = {value for value in program.updates if sources[value] is not generator}
        runner = Runner(program, program.sources(), self._keep, is_repeated=True)

        def results() -> list[Tensor]:
            own = {v: x.clone() if v in written else x for v, x in sources.items()}
            inputs, state = ([own[v] for v in part] for part in (program.inputs, program.state))
            with same_draws():
                return runner(inputs, state, lambda outputs, _: outputs)

        with contextlib.suppress(BrokenAssumptionError):  # which the other runs put up with
            for value, old, new in zip(self._keep, results(), results(), strict=True):
                if difference := EXACT.difference(value.name, old, new, ("op by op", "compiled")):
                    maker = next((op for op in program.ops if value in op.makes()), None)
                    raise TraceMismatch(
                        "the compiled graph differs from the program that it was made of.",
                        maker.location if maker else None,
                        on=label,
                        value=difference,
                        cause="a kernel's launches depend on more than its inputs' layouts",
                    )

    def _compare(
        self, i: int, before: StaticRun, after: StaticRun, label: str, tolerance: Tolerance
    ) -> None:
        each, ops = self._passes[i], self._stages[i + 1].ops
        found = [
            (
                position,
                tolerance.difference(value.name, before.values[value], after.values[value], _SIDES),
            )
            for position, (operation, _) in enumerate(after.steps)
            for value in operation.outputs
            if value in before.values
        ]
        if after.error is not None:
            found.append(
                (min(len(after.steps), len(ops) - 1), f"the run fails with {after.error!r}")
            )
        else:  # a result can be overwritten after it was made
            for value in self._keep:
                takers = [n for n, op in enumerate(ops) if value is op.buffer or value in op.frees]
                difference: str | None = f"{value.name} is no longer computed"
                if value in after.ends:
                    difference = tolerance.difference(
                        value.name, before.ends[value], after.ends[value], _SIDES
                    )
                found.append((takers[0] if takers else len(ops) - 1, difference))
        for position, difference in found:
            if difference:
                operation = ops[position]
                promise = "to be exact" if each.is_exact else "only to round differently"
                raise TraceMismatch(
                    f"the pass {each.name} first changes a result at op {position} "
                    f"({op_name(operation)}, {operation.role}).",
                    operation.location,
                    layer=operation.layer,
                    on=label,
                    value=difference,
                    cause=f"{each.name} is declared {promise}, but changes an op or overwrites a "
                    "buffer that is still needed",
                    fix=f"correct {each.name}, or leave it out of the BuildStrategy",
                )
