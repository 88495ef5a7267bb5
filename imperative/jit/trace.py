"""One trace of a function: recording it, telling whether it still holds, and replaying it."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from imperative.core import devices, watching
from imperative.core.dispatch import spec_of
from imperative.core.modes import call_with_grad, modes
from imperative.core.place import resolve
from imperative.core.plan import Plans
from imperative.core.program import Operation, Value
from imperative.core.recorder import ASSIGNS, Recorder
from imperative.core.symbols import hints
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves, map_leaves, replace_leaves
from imperative.core.views import write
from imperative.jit.surroundings import PLAIN, Surroundings
from imperative.nn import Layer
from imperative.ops.indexing import Assign
from imperative.static.passes import Pass, optimized

SETS_FLAG = "calls code that changes Python state each time"


class _Watcher(Recorder):
    """Also watches each layer that the traced code calls."""

    def __init__(self, on_escape: Any, surroundings: Surroundings) -> None:
        super().__init__(on_escape)
        self._surroundings = surroundings

    def inside(self, layer: Layer) -> Any:
        self._surroundings.watch(layer)
        return super().inside(layer)

    def _is_view_of_written_source(self, tensor: Tensor) -> bool:
        root = own = self.binding_of(tensor)
        while root.parent is not None:
            root = root.parent
        return root is not own and root.value in self.program._updates

    def check_result(self, result: Any) -> None:
        for leaf in leaves(result):
            if not isinstance(leaf, (Tensor, *PLAIN)):
                self.escape(f"gets a {type(leaf).__name__} back, which is not a tensor")
            elif isinstance(leaf, Tensor) and self._is_view_of_written_source(leaf):
                self.escape("gets back a view of an argument or buffer that was written")
        keeps_tensor, sets_flag = self._surroundings.settle()
        if keeps_tensor or sets_flag:
            self.escape(ASSIGNS if keeps_tensor else SETS_FLAG)


class Trace:
    """Making one calls the function, and leaves what that returned in `result`.

    `roots` are the function and its other arguments, from which Python state can be reached.
    """

    def __init__(
        self,
        call: Callable[[list[Tensor]], Any],
        inputs: Sequence[Tensor],
        dynamic_axes: Sequence[Sequence[int]],
        owner: Layer | None,
        roots: Any,
        passes: Sequence[Pass],
        on_escape: Any,
    ) -> None:
        self._surroundings = Surroundings()
        self._surroundings.watch(roots)
        recorder = _Watcher(on_escape, self._surroundings)
        inside = contextlib.nullcontext() if owner is None else recorder.inside(owner)
        with recorder.recording(), inside:
            pairs = enumerate(zip(inputs, dynamic_axes, strict=True))
            result = call([recorder.input(x, f"input_{i}", axes) for i, (x, axes) in pairs])
            recorder.check_result(result)
            outputs = [recorder.value_of(x) for x in leaves(result) if isinstance(x, Tensor)]
        self.result, self.escapes = map_leaves(hints, result), recorder.escapes
        self._tree = replace_leaves(result, Tensor, outputs)
        sizes = recorder.program._sizers(tuple(leaves(self._tree)))
        self.program = optimized(recorder.program, [*outputs, *sizes], passes)
        self._plans, self._homes = Plans(self.program), self._state_devices()

    def _state_devices(self) -> list[Any]:
        return [x._data.device for x in self.program._state.values()]

    def holds(self) -> bool:
        return self._surroundings.are_unchanged() and self._state_devices() == self._homes

    def can_replay(self, inputs: Sequence[Tensor]) -> bool:
        """A program would miss that a write to one source also changes another."""
        if not self.program._updates:
            return True
        sources = self.program._tensors_for(inputs)
        storages = [x._storage for x in sources.values()]
        return all(
            storages.count(sources[value]._storage) == 1
            and not sources[value]._storage.has_mirrors()
            for value in self.program._updates
        )

    def replay(self, inputs: Sequence[Tensor]) -> Any:
        """Run the ops eagerly, so that they join the gradient graph like any others.

        Raises BrokenAssumptionError, having changed nothing, if the trace is not for these sizes.
        """
        sources = self.program._tensors_for(inputs)
        plan = self._plans.get({value: spec_of(x) for value, x in sources.items()})
        tensors: dict[Any, Any] = {None: None, **sources}
        shapes: list[tuple[int, ...]] = []
        for operation, attributes in plan.steps(shapes):
            operands = [tensors[value] for value in operation.inputs]
            for position, new in operation.updated.items():
                operands[position] = tensors[new] = operands[position].clone()
            results = _rerun(operation, tuple(operands), attributes)
            shapes[:] = [x._data.shape for x in results]
            for value, result in zip(operation.outputs, results, strict=True):
                tensors[value] = result
                for hook in () if result.stop_gradient else value.hooks.values():
                    result.register_hook(hook)
            for value in operation.frees:
                del tensors[value]
        for source, end in self.program._updates.items():
            _store(sources[source], tensors[end])
            tensors[end] = sources[source]

        return map_leaves(
            lambda leaf: tensors[leaf] if isinstance(leaf, Value) else plan.sizes.of(leaf),
            self._tree,
        )


def _rerun(operation: Operation, operands: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    call = operation.is_differentiable, operation.op.rerun, operands, attributes
    if operation.device is None and not watching.watchers:
        return call_with_grad(*call)
    origin = watching.Origin(operation.location, operation.layer)
    with devices.on(resolve(operation.device)), watching.coming_from(origin):
        return call_with_grad(*call)


def _store(target: Tensor, value: Tensor) -> None:
    is_trained_leaf = target.is_leaf and not target.stop_gradient
    if modes.grad and not is_trained_leaf and not (target.stop_gradient and value.stop_gradient):
        write(Assign, target, value)
    else:
        target.set_value(value)
