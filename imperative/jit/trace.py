"""One trace of a function: recording it, telling whether it still holds, and replaying it."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from imperative.core.errors import is_users
from imperative.core.modes import call_with_grad, modes
from imperative.core.storage import Storage
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves, replace_leaves
from imperative.core.views import ViewOp
from imperative.ir.run import Replay
from imperative.jit.arguments import containers, substituted, with_plain_sizes
from imperative.jit.guards import PLAIN
from imperative.jit.python_state import TALLIES, Finding, PythonState
from imperative.jit.train_step import StepTracer
from imperative.nn import Layer
from imperative.optimizer import Optimizer
from imperative.optimizer.lr import LRScheduler
from imperative.static.copies import DROP_GRADIENT_COPIES
from imperative.static.passes import ADDTO, FUSIONS, REUSE_BUFFERS, Pass, optimized

RETURNS_SUBCLASS = "gets back a list or dict of a class that a replay cannot rebuild"


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


class _GuardingTracer(StepTracer):
    """Also follows what the code does with Python state."""

    def __init__(self, on_graph_break: Any, is_whole: bool) -> None:
        super().__init__(on_graph_break, is_whole)
        self.state = PythonState(self, covered=(Optimizer, LRScheduler) if is_whole else ())
        self.tallies: list[Finding] = []

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        try:
            with super().recording():
                yield
        finally:
            self.state.fix_sizes()

    def inside(self, layer: Layer) -> Any:
        self.state.reach.add(layer)
        return super().inside(layer)

    def call(self, *call: Any) -> Any:
        return self.state.unfollowed(super().call, *call)  # which may have to compile a kernel

    def on_schedule(self, owner: object, call: Any, changes: bool) -> Any:
        if not self._is_whole:
            return call()
        return self.state.unfollowed(super().on_schedule, owner, call, changes)

    def run(self, function: Callable[..., Any], arguments: Any) -> Any:
        for root in function, *leaves(arguments):
            if not isinstance(root, Tensor):
                self.state.reach.add(root)
        with self.state.following(*arguments):
            result = function(*arguments[0], **arguments[1])
        for finding in self.state.argument_findings():
            self.graph_break(finding.what, where=finding.location)
        return result

    def _is_view_of_written_source(self, tensor: Tensor) -> bool:
        root = own = self.binding_of(tensor)
        while root.parent is not None:
            root = root.parent
        return root is not own and root.value in self.program.updates

    def check_result(self, result: Any) -> None:
        for leaf in leaves(result):
            if not isinstance(leaf, (Tensor, *PLAIN)):
                self.graph_break(f"gets a {type(leaf).__name__} back, which is not a tensor")
            elif isinstance(leaf, Tensor) and self._is_view_of_written_source(leaf):
                self.graph_break("gets back a view of an argument or buffer that was written")
        if any(is_users(type(each).__module__) for each in containers(result)):
            self.graph_break(RETURNS_SUBCLASS)
        for finding in self.state.findings():
            if finding.what == TALLIES and self._is_whole:
                self.tallies.append(finding)
            else:
                self.graph_break(finding.what, where=finding.location)


class Trace:
    """Making one calls the function, and leaves what that returned in `result`.

    `inputs` are the tensors among the positional and keyword `arguments`. With `is_whole`, a
    backward pass is traced too.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Any,
        inputs: Sequence[Tensor],
        dynamic_axes: Sequence[Sequence[int]],
        passes: Sequence[Pass],
        on_graph_break: Any,
        is_whole: bool,
    ) -> None:
        tracer, owner = (
            _GuardingTracer(on_graph_break, is_whole),
            getattr(function, "__self__", None),
        )
        inside = tracer.inside(owner) if isinstance(owner, Layer) else contextlib.nullcontext()
        with tracer.recording(), inside:
            pairs = enumerate(zip(inputs, dynamic_axes, strict=True))
            stand_ins = [tracer.input(x, f"input_{i}", axes) for i, (x, axes) in pairs]
            # The result may hold a container that was given, so it is read before that is put back.
            with substituted(arguments, list(inputs), stand_ins) as given:
                result = tracer.run(function, given)
                tracer.check_result(result)
                outputs = [tracer.value_of(x) for x in _tensors_in(result)]
                tree = outputs if tracer.graph_breaks else replace_leaves(result, Tensor, outputs)
                self._step = tracer.finish(_tensors_in(result))
        self.result, self.graph_breaks = with_plain_sizes(result), tracer.graph_breaks
        self.has_backward = tracer.has_backward
        self.tallies, self._guards = tracer.tallies, tracer.state.guards()
        # Under `no_grad`, the code may have switched gradients on again.
        made = set(outputs) - {*tracer.program.inputs, *tracer.program.state}
        self._has_grad = modes.grad or any(value.needs_grad for value in made)
        sizes = tracer.program.sizers(tuple(leaves(tree)))
        keep = [*outputs, *sizes, *filter(None, self._step.values), *tracer.kept]
        final_nodes = self._step.final_nodes
        # Users may save or differentiate `program`, so fused ops are only in the copy that runs.
        last = [each for each in passes if each in (*FUSIONS, REUSE_BUFFERS)]
        first = [each for each in passes if each not in (ADDTO, *last)]
        shared = optimized(tracer.program, keep, first)
        self.program = optimized(shared, keep, [each for each in last if each not in FUSIONS])
        if final_nodes is not None:  # all this relies on its running on arrays
            for operation in shared.ops:
                operation.is_differentiable &= issubclass(operation.op, ViewOp)  # for results
            last = [DROP_GRADIENT_COPIES, *[ADDTO] * (ADDTO in passes), *last]
        how = tracer.nodes, final_nodes, True
        self._replay = Replay(optimized(shared, keep, last), (tree, self._step.values), *how)
        self._state, updates = list(self.program.state.values()), self.program.updates
        self._written = [i for i, value in enumerate(self.program.sources()) if value in updates]
        self._devices = self._state_devices()

    def _state_devices(self) -> list[Any]:
        return [x._data.device for x in self._state]

    def holds(self, inputs: Sequence[Tensor]) -> bool:
        is_in_place = self._state_devices() == self._devices
        return is_in_place and self._guards.holds() and self._step.holds(inputs)

    def replay(self, inputs: Sequence[Tensor]) -> Any:
        def finish(outputs: Any) -> Any:
            result, grads = outputs
            self._step.store(inputs, result, grads)
            return result

        return call_with_grad(self._has_grad, self._replay, self._step.inputs(inputs), finish)

    def can_replay(self, inputs: Sequence[Tensor]) -> bool:
        """A program would miss that a write to one source also changes another."""
        if not self._written:
            return True
        storages = [x._storage for x in (*self._step.inputs(inputs), *self._state)]
        written = [storages[i] for i in self._written]
        if len(set(storages)) < len(storages):
            counts = Counter(storages)
            if any(counts[storage] > 1 for storage in written):
                return False
        if [x for x in written if x.is_shared] and sum(x.is_shared for x in storages) > 1:
            return False  # another library may have lent the same memory twice
        return not any(map(Storage.has_copies, written))
