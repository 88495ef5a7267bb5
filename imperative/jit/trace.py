"""One trace of a function: recording it, telling whether it still holds, and replaying it."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from imperative.core.recorder import ASSIGNS, Recorder
from imperative.core.symbols import hints
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves, map_leaves, replace_leaves
from imperative.jit.replay import Replay
from imperative.jit.surroundings import PLAIN, Surroundings
from imperative.nn import Layer
from imperative.static.passes import FUSIONS, REUSE_BUFFERS, Pass, optimized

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
        tree = replace_leaves(result, Tensor, outputs)
        sizes = recorder.program._sizers(tuple(leaves(tree)))
        keep = [*outputs, *sizes]
        # Users may save or differentiate `program`, so fused ops are only in the copy that runs.
        last = [each for each in passes if each in (*FUSIONS, REUSE_BUFFERS)]
        shared = optimized(recorder.program, keep, passes[: len(passes) - len(last)])
        self.program = optimized(shared, keep, [each for each in last if each not in FUSIONS])
        self.replay, self._homes = (
            Replay(optimized(shared, keep, last), tree),
            self._state_devices(),
        )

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
