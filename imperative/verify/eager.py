"""Running the user's code under an observer, and undoing its side effects."""

import contextlib
import functools
import gc
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from imperative.autograd.engine import BackwardPass
from imperative.comm.world import alone
from imperative.core.dtypes import is_complex, is_inexact, widest
from imperative.core.grad_node import Node
from imperative.core.modes import building, changed, enable_grad, modes
from imperative.core.storage import Storage
from imperative.core.tensor import Tensor, dtype_of, size_of, wrap
from imperative.core.trees import leaves
from imperative.ir.program import Operation, Program, Value
from imperative.jit.observer import Observer
from imperative.ops import random
from imperative.ops.creation import to_tensor
from imperative.verify.arguments import FlatFunction, input_name
from imperative.verify.report import Report
from imperative.verify.samples import Axes, is_float
from imperative.verify.snapshots import Snapshot, Snapshotter

# Drawing a weight for each element of a language model's logits would take as long as its step.
_WEIGHTS_PERIOD = 16381  # a prime, so that no two rows get the same
_NEVER = 1 << 30  # a threshold for the garbage collector


@contextlib.contextmanager
def same_draws() -> Iterator[None]:
    state = random.random_state()
    before = state.numpy()
    try:
        yield
    finally:
        if state.numpy().tobytes() != before.tobytes():
            state.set_value(before)


@contextlib.contextmanager
def _without_full_collections() -> Iterator[None]:
    """A trace makes enough objects to set one off, and it can take longer than a training step."""
    thresholds = gc.get_threshold()
    if thresholds[2] == _NEVER:  # another check has set it, and may put it back before this ends
        yield
        return
    try:
        gc.set_threshold(*thresholds[:2], _NEVER)
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextlib.contextmanager
def checking() -> Iterator[None]:
    """Eager, with gradients and with no other rank. NumPy's random state is put back."""
    numpy_state = np.random.get_state()
    try:
        with building(None), enable_grad(), alone(), _without_full_collections():
            yield
    finally:
        np.random.set_state(numpy_state)


@contextlib.contextmanager
def widened(state: Sequence[Tensor] = ()) -> Iterator[None]:
    """All floats and complex numbers have double precision, including these tensors."""
    floats = [x for x in state if is_float(x)]
    fields = [dict(vars(x)) for x in floats]
    try:
        modes.widened = True
        for x in floats:
            lend(x, x.numpy())
        yield
    finally:
        modes.widened = False
        for x, own in zip(floats, fields, strict=True):
            vars(x).clear()
            vars(x).update(own)


def lend(x: Tensor, values: Any) -> None:
    """Within `widened`, give a tensor other values without touching its own memory."""
    x._data, x._storage = to_tensor(values, widest(dtype_of(x)))._data, Storage()
    x._view = x._logical = None  # noqa: SLF001


def random_like(x: Tensor, random: np.random.Generator) -> Any:
    drawn = random.standard_normal(x.shape)
    return drawn + 1j * random.standard_normal(x.shape) if is_complex(dtype_of(x)) else drawn


def _weights_like(out: Tensor, random: np.random.Generator) -> Tensor:
    if size_of(out) <= _WEIGHTS_PERIOD:
        return to_tensor(random_like(out, random), out.dtype)
    period = random_like(wrap(np.empty(_WEIGHTS_PERIOD, dtype_of(out))), random)
    return to_tensor(np.resize(period.astype(dtype_of(out)), out.shape), out.dtype)


def weights_for(outputs: Sequence[Tensor]) -> list[Tensor | None]:
    """A plain sum would hide errors: the gradient of a softmax's sum is zero."""
    random = np.random.default_rng(1)
    return [_weights_like(out, random) if is_float(out) else None for out in outputs]


def release_gradients(program: Program) -> None:
    """An observed step's gradients become state of its program, which would keep them alive."""
    weak = weakref.WeakValueDictionary(program.state)
    program.state.clear()
    program.state.update(weak)


def is_image(x: Tensor) -> bool:
    """Its gradient would take a kernel that training does not use, and has not compiled."""
    return x.ndim > 3


def as_leaves(inputs: Sequence[Tensor]) -> list[Tensor]:
    """Copies at which a gradient graph starts. A plain `backward` does not go as far as images."""
    copies = [to_tensor(x, stop_gradient=not is_float(x)) for x in inputs]
    for node in filter(None, [x._source() for x in copies if is_image(x)]):
        node.keeps_grad = False
    return copies


def plain_observer() -> Observer:
    """Of an eager call, whose intermediate values it lets go."""
    return Observer(is_eager=True, keeps_values=False)


class EagerRun:
    """One call of the code, as a trace would see it or as eager code does."""

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Tensor],
        observer: Observer | None = None,
        *,
        axes: Axes | None = None,
        with_gradients: bool = True,
        notes_writes: bool = False,
    ) -> None:
        observer = self.observer = observer or plain_observer()
        self.program = observer.program
        leaf_inputs = as_leaves(inputs)
        copies = [x.clone() for x in leaf_inputs]  # which the code may write to
        free = axes or [()] * len(inputs)
        stand_ins = [
            observer.input(x, input_name(function, i), free[i]) for i, x in enumerate(copies)
        ]
        try:
            with same_draws():
                with observer.recording():
                    result = function(*stand_ins)
                    self.outputs = [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]
                    self.others = [x for x in leaves(result) if not isinstance(x, Tensor)]
                    self.output_values = [observer.value_of(x) for x in self.outputs]
                self.forward_writes = observer.forward_writes() if notes_writes else {}
                written: Any = self.program.updates
                if observer.calls_backward and not observer.is_eager:  # `StepCheck` runs it again
                    release_gradients(self.program)
                    written = ()
                after = self.program.tensors_for(copies)
                self.stored = {value: to_tensor(after[value]) for value in written}
                self.outputs, live = [to_tensor(x) for x in self.outputs], self.outputs
                self.sources = self.program.tensors_for(leaf_inputs)
                self.grads = self._gradients(live) if with_gradients else {}
        finally:
            observer.undo()

    @functools.cached_property
    def weights(self) -> list[Tensor | None]:
        """The gradient that the backward pass is given for each output."""
        return weights_for(self.outputs)

    def _targets(self) -> dict[Value, Node | None]:
        return {value: x._source() for value, x in self.sources.items() if self.is_trained(value)}

    def _backward(
        self, outputs: Sequence[Tensor], known: dict[Any, Tensor], more: Iterable[Node] = ()
    ) -> BackwardPass:
        """A pass to the trained sources and to `more`, which puts each gradient into `known`."""
        seeds = [(out, w) for out, w in zip(outputs, self.weights, strict=True) if w is not None]
        return BackwardPass(seeds, {*filter(None, self._targets().values()), *more}, known=known)

    def _gradients(self, outputs: Sequence[Tensor]) -> dict[Value, Any]:
        """The gradient of every intermediate value, from the lazy graph."""
        nodes = {value: seen.node for value, seen in self.observer.seen.items()} | self._targets()
        known: dict[Any, Tensor] = {}
        self._backward(outputs, known).stream(lambda *_: None, retain_graph=True)
        return {value: known[node] for value, node in nodes.items() if node in known}

    def is_trained(self, source: Value) -> bool:
        return source.needs_grad and is_inexact(source.spec.dtype)

    def value(self, value: Value) -> Tensor | None:
        """None for the ops that only a program has, which carry writes between views."""
        seen = self.observer.seen.get(value)
        return self.sources.get(value) if seen is None else wrap(seen.array)


def sparing_inputs(function: FlatFunction, check: Callable[[], Report]) -> Report:
    """A check also differentiates inputs that training does not, such as a kernel's coordinates.
    If an op has no rule for one of those, check again without its gradient."""

    def lacks_rule(position: int) -> bool:
        with changed(function, "detached", stopped - {position}):
            try:
                EagerRun(function, function.tensors)
            except NotImplementedError:
                return True
        return False

    stopped = {i for i, x in enumerate(function.tensors) if function.are_stopped[i] and is_float(x)}
    try:
        return check()
    except NotImplementedError:
        function.detached = set(filter(lacks_rule, stopped))
        if not function.detached:
            raise
    report = check()
    names = ", ".join(function.names[i] for i in sorted(function.detached))
    report.notes.append(f"not checked: the gradient of {names}, for which an op has no rule")
    return report


class SnapshotObserver(Observer):
    """If it is given `snapshot`, it takes one of each value."""

    def __init__(self, snapshot: Snapshotter | None, is_eager: bool = True) -> None:
        super().__init__(is_eager, keeps_values=False)
        self._snapshot = snapshot
        self.values: dict[Value, Snapshot] = {}
        self.nodes: dict[Value, Node | None] = {}
        self.results: list[Value] = []
        self.own_targets: list[Node] = []  # whose gradients it wants, though they are not compared

    def after(self, operation: Operation, outputs: Sequence[Tensor]) -> None:
        if self._snapshot is not None:
            for value, out in zip(operation.outputs, outputs, strict=True):
                self.values[value], self.nodes[value] = self._snapshot(out), out._source()


class _GradientSnapshots(dict[Any, Tensor]):
    """Takes the place of a backward pass's `known`, and lets each gradient go after a snapshot."""

    def __init__(self, snapshot: Snapshotter) -> None:
        self._snapshot = snapshot
        self.taken: dict[Any, Snapshot] = {}

    def __setitem__(self, node: Node, grad: Any) -> None:
        if isinstance(grad, Tensor):  # a call with several outputs has a dict of theirs
            self.taken[node] = self._snapshot(grad)


class SnapshotRun(EagerRun):
    """An eager call that leaves only snapshots, in `values` and `grads`, and no gradient graph."""

    observer: SnapshotObserver

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Tensor],
        snapshot: Snapshotter,
        with_gradients: bool,
        differentiates_inputs: bool,
        observer_with: Callable[[Snapshotter], SnapshotObserver] = SnapshotObserver,
    ) -> None:
        self.snapshot, self.with_gradients = snapshot, with_gradients
        self.differentiates_inputs = differentiates_inputs
        super().__init__(function, inputs, observer_with(snapshot), with_gradients=with_gradients)
        self.values, self.observer.values = self.observer.values, {}
        self.observer.results = self.output_values
        self.observer.nodes.clear()

    def is_trained(self, source: Value) -> bool:
        is_wanted = self.differentiates_inputs or source in self.program.state
        return is_wanted and super().is_trained(source)

    def _gradients(self, outputs: Sequence[Tensor]) -> dict[Value, Any]:
        nodes, known = self.observer.nodes | self._targets(), _GradientSnapshots(self.snapshot)
        backward = self._backward(outputs, known)
        compared = backward.reached
        if more := self.observer.own_targets:
            backward = self._backward(outputs, known, more)
        backward.stream(lambda *_: None, retain_graph=True)
        taken = {node: snapshot for node, snapshot in known.taken.items() if node in compared}
        return {value: taken[node] for value, node in nodes.items() if node in taken}
