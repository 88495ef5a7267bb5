"""One trace of a function: recording it, telling whether it still holds, and replaying it."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from imperative.core.symbolic_sizes import hints
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves, map_leaves, replace_leaves
from imperative.ir.run import Replay
from imperative.ir.tracer import ASSIGNS
from imperative.jit.guards import PLAIN, StateGuards
from imperative.jit.train_step import StepTracer
from imperative.nn import Layer
from imperative.static.passes import FUSIONS, REUSE_BUFFERS, Pass, optimized

SETS_FLAG = "calls code that changes Python state each time"


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


class _GuardingTracer(StepTracer):
    """Also watches each layer that the traced code calls."""

    def __init__(self, on_graph_break: Any, is_whole: bool, guards: StateGuards) -> None:
        super().__init__(on_graph_break, is_whole)
        self._guards = guards

    def inside(self, layer: Layer) -> Any:
        self._guards.watch(layer)
        return super().inside(layer)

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
        keeps_tensor, sets_flag = self._guards.settle()
        if keeps_tensor or sets_flag:
            self.graph_break(ASSIGNS if keeps_tensor else SETS_FLAG)


class Trace:
    """Making one calls the function, and leaves what that returned in `result`.

    `roots` are the function and its other arguments, from which Python state can be reached.
    With `is_whole`, a backward pass is traced too.
    """

    def __init__(
        self,
        call: Callable[[list[Tensor]], Any],
        inputs: Sequence[Tensor],
        dynamic_axes: Sequence[Sequence[int]],
        owner: Layer | None,
        roots: Any,
        passes: Sequence[Pass],
        on_graph_break: Any,
        is_whole: bool,
    ) -> None:
        self._guards = StateGuards()
        self._guards.watch(roots)
        tracer = _GuardingTracer(on_graph_break, is_whole, self._guards)
        inside = contextlib.nullcontext() if owner is None else tracer.inside(owner)
        with tracer.recording(), inside:
            pairs = enumerate(zip(inputs, dynamic_axes, strict=True))
            result = call([tracer.input(x, f"input_{i}", axes) for i, (x, axes) in pairs])
            tracer.check_result(result)
            outputs = [tracer.value_of(x) for x in _tensors_in(result)]
            self._step = tracer.finish(_tensors_in(result))
        self.result, self.graph_breaks = map_leaves(hints, result), tracer.graph_breaks
        tree = replace_leaves(result, Tensor, outputs)
        sizes = tracer.program.sizers(tuple(leaves(tree)))
        keep = [*outputs, *sizes, *filter(None, self._step.values), *self._step.hooked]
        # Users may save or differentiate `program`, so fused ops are only in the copy that runs.
        last = [each for each in passes if each in (*FUSIONS, REUSE_BUFFERS)]
        shared = optimized(tracer.program, keep, passes[: len(passes) - len(last)])
        self.program = optimized(shared, keep, [each for each in last if each not in FUSIONS])
        self._replay = Replay(
            optimized(shared, keep, last), (tree, self._step.values), tracer.nodes
        )
        self._devices = self._state_devices()

    def _state_devices(self) -> list[Any]:
        return [x._data.device for x in self.program.state.values()]

    def holds(self, inputs: Sequence[Tensor]) -> bool:
        is_in_place = self._state_devices() == self._devices
        return is_in_place and self._guards.are_unchanged() and self._step.holds(inputs)

    def replay(self, inputs: Sequence[Tensor]) -> Any:
        result, grads = self._replay(self._step.inputs(inputs))
        self._step.store(inputs, _tensors_in(result), grads)
        return result

    def can_replay(self, inputs: Sequence[Tensor]) -> bool:
        """A program would miss that a write to one source also changes another."""
        if not self.program.updates:
            return True
        sources = self.program.tensors_for(self._step.inputs(inputs))
        storages = Counter(x._storage for x in sources.values())
        return all(
            storages[sources[value]._storage] == 1 and not sources[value]._storage.has_copies()
            for value in self.program.updates
        )
