"""One trace of a function: recording it, telling whether it still holds, and replaying it."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from imperative.core.dispatch import spec_of
from imperative.core.modes import call_with_grad, modes
from imperative.core.plan import Plans
from imperative.core.program import Value
from imperative.core.recorder import Recorder
from imperative.core.symbols import Dim, hints
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves, map_leaves, replace_leaves
from imperative.core.views import write
from imperative.nn import Layer
from imperative.ops.indexing import Assign
from imperative.static.passes import Pass, optimized

PLAIN = bool, int, float, str, bytes, type(None)

_ABSENT = object()
_REGISTRIES = "_parameters", "_sub_layers", "_buffers", "_forward_pre_hooks", "_forward_post_hooks"


def _settings(layer: Layer) -> list[tuple[dict[Any, Any], Any, Any]]:
    """Each attribute, member and hook, as (the dict that holds it, its key, itself)."""
    holders = vars(layer), *(vars(layer)[name] for name in _REGISTRIES)
    return [(holder, key, item) for holder in holders for key, item in holder.items()]


class _Watcher(Recorder):
    """Notes how each layer was set up when the trace first called it."""

    def __init__(self, on_escape: Any) -> None:
        super().__init__(on_escape)
        self.settings: dict[int, list[tuple[dict[Any, Any], Any, Any]]] = {}

    def watch(self, layer: Layer) -> None:
        for each in layer.sublayers(include_self=True) if id(layer) not in self.settings else ():
            self.settings.setdefault(id(each), _settings(each))

    def inside(self, layer: Layer) -> Any:
        self.watch(layer)
        return super().inside(layer)


class Trace:
    """Making one calls the function, and leaves what that returned in `result`."""

    def __init__(
        self,
        call: Callable[[list[Tensor]], Any],
        inputs: Sequence[Tensor],
        dynamic_axes: Sequence[Sequence[int]],
        owner: Layer | None,
        passes: Sequence[Pass],
        on_escape: Any,
    ) -> None:
        recorder = _Watcher(on_escape)
        inside = contextlib.nullcontext() if owner is None else recorder.inside(owner)
        with recorder.recording(), inside:
            pairs = enumerate(zip(inputs, dynamic_axes, strict=True))
            result = call([recorder.input(x, f"input_{i}", axes) for i, (x, axes) in pairs])
            for leaf in leaves(result):
                if not isinstance(leaf, (Tensor, *PLAIN)):
                    recorder.escape(f"gets a {type(leaf).__name__} back, which is not a tensor")
            tensors = [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]
            self._outputs = [recorder.value_of(x) for x in tensors]
        self.result, self.escapes = map_leaves(hints, result), recorder.escapes
        self._tree = replace_leaves(result, Tensor, self._outputs)
        sizes = recorder.program._sizers(tuple(leaves(self._tree)))
        self.program = optimized(recorder.program, [*self._outputs, *sizes], passes)
        self._plans = Plans(self.program)
        # What `forward` itself changes, such as a count of calls, is left out.
        settings = [setting for own in recorder.settings.values() for setting in own]
        self._settings = [
            (d, key, item) for d, key, item in settings if d.get(key, _ABSENT) is item
        ]
        registries = [item for _, key, item in settings if key in _REGISTRIES]
        self._lengths = [(registry, len(registry)) for registry in registries]
        self._lists = [(item, item.copy()) for _, _, item in self._settings if type(item) is list]

    def holds(self) -> bool:
        """Whether the layers are still as they were: in mode, attributes, members and hooks."""
        for holder, key, item in self._settings:
            now = holder.get(key, _ABSENT)
            if now is not item and not (
                type(item) in PLAIN and type(now) is type(item) and now == item
            ):
                return False
        return all(len(registry) == length for registry, length in self._lengths) and all(
            len(now) == len(then) and all(a is b for a, b in zip(now, then, strict=True))
            for now, then in self._lists
        )

    def can_replay(self, inputs: Sequence[Tensor]) -> bool:
        """A program would miss that a write to one source also changes another."""
        if not self.program._updates:
            return True
        sources = self._sources(inputs)
        storages = [x._storage for x in sources.values()]
        return all(
            storages.count(sources[value]._storage) == 1
            and not sources[value]._storage.has_mirrors()
            for value in self.program._updates
        )

    def _sources(self, inputs: Sequence[Tensor]) -> dict[Value, Tensor]:
        return dict(zip(self.program._inputs, inputs, strict=True)) | self.program._state

    def replay(self, inputs: Sequence[Tensor]) -> Any:
        """Run the ops eagerly, so that they join the gradient graph like any others.

        Raises BrokenAssumptionError, having changed nothing, if the trace is not for these sizes.
        """
        sources = self._sources(inputs)
        plan = self._plans.get({value: spec_of(x) for value, x in sources.items()})
        tensors: dict[Any, Any] = {None: None, **sources}
        shapes: list[tuple[int, ...]] = []
        for operation, attributes in plan.steps(shapes):
            operands = [tensors[value] for value in operation.inputs]
            for position, new in operation.updated.items():
                operands[position] = tensors[new] = operands[position].clone()
            rerun, records = operation.op.rerun, operation.is_differentiable
            results = call_with_grad(records, rerun, tuple(operands), attributes)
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

        def filled(leaf: Any) -> Any:
            return (
                plan.sizes.of(leaf)
                if type(leaf) is Dim
                else tensors[leaf]
                if isinstance(leaf, Value)
                else leaf
            )

        return map_leaves(filled, self._tree)


def _store(target: Tensor, value: Tensor) -> None:
    is_trained_leaf = target.is_leaf and not target.stop_gradient
    if modes.grad and not is_trained_leaf and not (target.stop_gradient and value.stop_gradient):
        write(Assign, target, value)
    else:
        target.set_value(value)
