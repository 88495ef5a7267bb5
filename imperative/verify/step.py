"""Checking a whole training step: a few eager steps, against as many of the compiled one."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from imperative.core.dtypes import widest
from imperative.core.errors import Location, raising_location
from imperative.core.tensor import Tensor, dtype_of
from imperative.core.trees import leaves
from imperative.ir.program import Program
from imperative.jit.observer import Observer
from imperative.jit.static_function import to_static
from imperative.ops.creation import to_tensor
from imperative.static.inputs import InputSpec
from imperative.static.passes import BUILT_IN, REUSE_BUFFERS, BuildStrategy, Pass, optimized
from imperative.verify.eager import release_gradients, same_draws, widened
from imperative.verify.passes import is_exact
from imperative.verify.progress import progress
from imperative.verify.report import Report, Tolerance, TraceMismatch, counted, left_out
from imperative.verify.samples import Axes, Sample, is_float, refuse_fixed_sizes, steered
from imperative.verify.snapshots import Snapshot, Snapshotter, looking_closer

# A first call is traced, a second is recorded, and a third runs the graph. A step whose first call
# differs from the rest gets there on the next inputs.
_STEPS = 3
_SIDES = "eager", "compiled"

_Mismatch = tuple[str, Location | None, str]  # a headline, a line and a value


class _After(NamedTuple):
    """Snapshots of all that one step has given or left."""

    results: list[Any]
    state: dict[Tensor, Snapshot]
    grads: dict[Tensor, Snapshot]


def _after(
    result: Any, inputs: list[Tensor], state: Iterable[Tensor], snapshotter: Snapshotter
) -> _After:
    def snapshot(leaf: Any) -> Any:
        return snapshotter(leaf) if isinstance(leaf, Tensor) else leaf

    state = list(state)
    grads = [x._node and x._node.grad for x in (*inputs, *state)]
    results = [*leaves(result), *inputs, *grads[: len(inputs)]]
    held = zip(state, grads[len(inputs) :], strict=True)
    own = {x: snapshot(grad) for x, grad in held if grad is not None}
    return _After(list(map(snapshot, results)), {x: snapshot(x) for x in state}, own)


def _shown(leaf: Any) -> str:
    return str(leaf.spec) if isinstance(leaf, Snapshot) else repr(leaf)


def _shapes(sample: Sample) -> list[Any]:
    return [x.shape for x in sample.tensors]


def _only(passes: Sequence[Pass]) -> BuildStrategy:
    switches = [field.name for field in dataclasses.fields(BuildStrategy) if field.default is True]
    return BuildStrategy(**dict.fromkeys(switches, False), passes=list(passes))


def _last_write(program: Program, x: Tensor | None) -> Location | None:
    ends = {program.latest(value) for value, own in program.state.items() if own is x}
    return next((op.location for op in program.ops if not ends.isdisjoint(op.makes())), None)


class StepCheck:
    """`are_stopped` has each input's `stop_gradient`. A `quick` check takes one step a sample."""

    def __init__(
        self,
        function: Callable[..., Any],
        axes: Axes,
        are_stopped: Sequence[bool],
        tolerance: Tolerance,
        quick: bool = False,
    ) -> None:
        self._quick, self._steps = quick, 1 if quick else _STEPS
        self._function = getattr(function, "dygraph_function", function)
        self._axes, self._are_stopped, self._tolerance = axes, are_stopped, tolerance
        self.failures: list[tuple[Sample, Exception]] = []
        self._notes: dict[str, None] = {}
        self._traces_ahead = False  # so that the one step that is compared is a run of the trace

    def _inputs(self, sample: Sample) -> list[Tensor]:
        pairs = zip(sample.tensors, self._are_stopped, strict=True)
        return [to_tensor(x, stop_gradient=is_stopped) for x, is_stopped in pairs]

    def _compiled(self, sample: Sample, passes: Sequence[Pass]) -> Any:
        specs = [
            InputSpec([None if axis in free else n for axis, n in enumerate(x.shape)], x.dtype)
            for x, free in zip(sample.tensors, self._axes, strict=True)
        ]
        # Not the function itself, since `to_static` would change a layer in place.
        compiled = to_static(
            functools.partial(self._function), specs, _only(passes), full_graph=True
        )
        compiled.__name__ = "the step"
        return compiled

    def _eager_steps(
        self, sample: Sample, observer: Observer, snapshotter: Snapshotter
    ) -> Iterator[_After]:
        for number in range(1, self._steps + 1):
            inputs = self._inputs(sample)
            with observer.recording():
                result = self._function(*inputs)
            if number == self._steps:
                release_gradients(observer.program)
            yield _after(result, inputs, observer.program.state.values(), snapshotter)

    def _call(self, compiled: Any, inputs: list[Tensor]) -> Any:
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                result = compiled(*inputs)
        except (RuntimeError, ValueError, IndexError) as error:
            raise TraceMismatch(
                "the step runs eagerly, but not compiled.",
                raising_location(error),
                value=str(error).replace(", or pass full_graph=False", ""),  # not ours to offer
            ) from error
        self._notes |= {str(each.message): None for each in caught}
        trace = compiled._latest  # noqa: SLF001
        for graph_break in trace.graph_breaks[:1] if trace else ():
            raise TraceMismatch(
                "the step cannot be compiled, and would run eagerly.",
                graph_break.location,
                cause=f"Python {graph_break.what}",
                fix="keep state in tensors that are changed in place, or do this outside the step",
            )
        if self._quick and trace:  # a graph takes several steps' time to record
            trace._replay.is_repeated = False  # noqa: SLF001
        return result

    def _differences(
        self, eager: _After, own: _After
    ) -> Iterator[tuple[Tensor | None, str | None]]:
        """Each with the state that it is in, if any."""
        pairs: list[tuple[Tensor | None, str, Any, Any]] = [
            (None, f"result {i}", *pair)
            for i, pair in enumerate(zip(eager.results, own.results, strict=False))
        ]
        for x in filter(eager.state.__contains__, own.state):
            pairs.append((None, f"{x.name}@GRAD", eager.grads.get(x), own.grads.get(x)))
            pairs.append((x, x.name, eager.state[x], own.state[x]))
        for state, name, left, right in pairs:
            if isinstance(left, Snapshot) and isinstance(right, Snapshot):
                yield state, left.difference(name, right, self._tolerance, _SIDES)
            elif _shown(left) != _shown(right):
                yield state, f"{name}: eager {_shown(left):.80}, compiled {_shown(right):.80}"

    def _mismatch(self, sample: Sample, compiled: Any) -> _Mismatch | None:
        return looking_closer(functools.partial(self._take_steps, sample, compiled))

    def _take_steps(
        self, sample: Sample, compiled: Any, snapshotter: Snapshotter
    ) -> _Mismatch | None:
        """Afterwards all state is as it was."""
        observer = Observer(is_eager=True, keeps_values=False)
        observer.follows_grad = False
        try:
            try:
                with same_draws():
                    history = list(self._eager_steps(sample, observer, snapshotter))
            except Exception as error:
                if not sample.is_invented:
                    raise
                self._notes[f"the eager code refuses {sample.label}: {error}"] = None
                self.failures.append((sample, error))
                return None
            observer.restore()
            if self._traces_ahead:
                with same_draws():
                    self._call(compiled, self._inputs(sample))
                observer.restore()
            with same_draws():
                for number, eager in enumerate(history, 1):
                    result = self._call(compiled, inputs := self._inputs(sample))
                    program = compiled._latest.program if compiled._latest else Program()  # noqa: SLF001
                    own = _after(result, inputs, program.state.values(), snapshotter)
                    for x, difference in self._differences(eager, own):
                        if difference:
                            headline = f"eager and compiled steps first differ in step {number}."
                            return headline, _last_write(program, x), difference
            return None
        finally:
            observer.undo()

    def _compare(self, sample: Sample, compiled: Any, passes: Sequence[Pass]) -> None:
        if (found := self._mismatch(sample, compiled)) is None:
            return
        headline, location, value = found
        cause = "the code does something else in each call or mode, which the trace has not seen"
        fix = "keep state in tensors that are changed in place, and draw with paddle.rand"
        for count in range(len(passes) + 1):
            if self._mismatch(sample, self._compiled(sample, passes[:count])):
                if count:
                    cause = f"the pass {passes[count - 1].name} changes a result"
                    fix = "correct it, or leave it out of the BuildStrategy"
                break
        raise TraceMismatch(headline, location, on=sample.label, value=value, cause=cause, fix=fix)

    def _compare_widened(self, sample: Sample, program: Program, passes: Sequence[Pass]) -> None:
        """In float32, an optimizer such as Adam makes a full step of a gradient's rounding."""
        state = list(program.state.values())
        grads = {x._node: x._node.grad for x in state if x._node}
        try:
            with widened(state):
                for node in grads:
                    node.grad = None
                wide = [
                    to_tensor(x, widest(dtype_of(x))) if is_float(x) else x for x in sample.tensors
                ]
                sample = sample._replace(label=f"{sample.label}, in float64", tensors=wide)
                self._compare(sample, self._compiled(sample, passes), passes)
        finally:
            for node, grad in grads.items():
                node.grad = grad

    def _summary(self, count: int, passes: Sequence[Pass]) -> str:
        agreeing = (
            f"results and state agree over {counted(self._steps, 'step')} on "
            f"{counted(count, 'input set')}"
        )
        after = f", and after {counted(len(passes), 'pass')}"
        if not self._quick:
            return f"step check passed: {agreeing}{after}"
        return f"quick step check passed: {agreeing}{after * bool(passes)}; {left_out(passes)}"

    def run(self, samples: Sequence[Sample], passes: Sequence[Pass]) -> Report:
        """The first sample is the one that the step is traced on."""
        given, count = samples[0], 0
        is_on_gpu = any(x.place.is_gpu_place() for x in given.tensors)
        exact = [x for x in passes if is_exact(x, is_on_gpu)]
        if self._quick:
            exact = exact or [REUSE_BUFFERS]  # or a run would hold every value to its end
            # A step that reads a value is a mismatch as it is, so only other sizes can show more.
            samples = [x for x in samples if not x.is_invented or _shapes(x) != _shapes(given)]
            self._traces_ahead = len(samples) == 1
        compiled = self._compiled(given, exact)
        with progress(len(samples) + 1) as advance:
            for sample in steered(samples, self.failures):
                advance(f"steps on {sample.label}")
                self._compare(sample, compiled, exact)
                count += 1
            program = compiled.main_program
            del compiled
            if any(_changes(each, program) for each in passes if each not in exact):
                advance("steps in float64")
                self._compare_widened(given, program, passes)
        refuse_fixed_sizes(samples, self.failures)
        return Report(self._summary(count - len(self.failures), passes), notes=list(self._notes))


def _changes(each: Pass, program: Program) -> bool:
    """Whether a pass that rounds may have anything to do."""
    if each not in BUILT_IN:
        return True
    plain = program.clone()
    for operation in plain.ops:
        operation.frees, operation.in_place, operation.buffer = (), (), None
    return len(optimized(plain, (), [each]).ops) != len(plain.ops)
