"""Gradient checkpointing: trading a second forward pass for the memory of its activations.

A segment keeps its gradient graph, so hooks, `grad` and higher derivatives work as usual. Only
the values that its nodes saved are dropped. The first rule to read one runs the segment again.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from imperative.core import devices
from imperative.core.autocast import call_under
from imperative.core.dispatch import builder_for
from imperative.core.grad_node import Node
from imperative.core.modes import call_with_grad, changed, eagerly, modes
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves, map_leaves
from imperative.jit.settings import settings as jit_settings
from imperative.ops.random import get_rng_state, set_rng_state

__all__ = ["recompute"]

Result = TypeVar("Result")


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


class _Segment:
    """One call of a function, and all that it takes to repeat it."""

    def __init__(self, function: Callable[..., Any], arguments: Any, repeats_draws: bool) -> None:
        self._function, self._device = function, devices.current()
        self._arguments = map_leaves(lambda leaf: leaf, arguments)  # the caller may edit its lists
        self._versions = [(x._storage, x._storage.version) for x in _tensors_in(arguments)]
        self._rng_state = get_rng_state() if repeats_draws else None
        self._start, self._autocast = Node().time, modes.autocast
        self._ops: list[Any] = []
        self._repeated: list[Any] | None = None

    def run(self) -> Any:
        """A trace's first call and its replays have different graphs, so nothing is traced."""
        args, kwargs = map_leaves(lambda leaf: leaf, self._arguments)  # it may edit its lists
        with devices.on(self._device), changed(jit_settings, "is_enabled", False):
            return call_under(self._autocast, call_with_grad, True, self._function, *args, **kwargs)

    def _nodes_of(self, result: Any) -> list[Node]:
        """The segment's nodes, in an order that depends only on the shape of their graph."""
        found: dict[Node, None] = {}
        stack = [x._source() for x in _tensors_in(result)]
        while stack:
            if (node := stack.pop()) and node.time > self._start and node not in found:
                found[node] = None
                stack += node.parents
        return [node for node in found if node.call is not None]

    @staticmethod
    def _outline(nodes: list[Node]) -> list[Any]:
        return [node.call and (node.call.op, node.call.inputs) for node in nodes]

    def drop_saved(self, result: Any) -> None:
        """Those from outside stay, as do overwritten ones, for the backward pass to check."""
        nodes = self._nodes_of(result)
        self._ops = self._outline(nodes)
        for position, node in enumerate(nodes):
            outside = {i for i, x in enumerate(node.parents) if x and x.time < self._start}
            kept = {
                slot: (array, storage, version)
                for slot, (array, storage, version) in (node.saved or {}).items()
                if slot in outside or storage.version != version
            }
            if node.saved is not None:
                node.saved = _Dropped(kept, self, position)

    def _repeat(self) -> list[Any]:
        name = getattr(self._function, "__name__", type(self._function).__name__)
        if any(storage.version != version for storage, version in self._versions):
            raise RuntimeError(
                f"recompute cannot run {name} again, since an argument has been changed in place. "
                "Change a clone() instead."
            )
        now = get_rng_state()
        try:
            set_rng_state(self._rng_state or now)
            nodes = self._nodes_of(self.run())
        finally:
            if self._rng_state is not None:
                set_rng_state(now)
        if self._outline(nodes) != self._ops:
            raise RuntimeError(
                f"recompute ran {name} again, and it used other ops or shapes. Keep its mode and "
                "settings as they are until backward, and let it make no parameters."
            )
        return [node.saved for node in nodes]

    def take_saved(self, position: int) -> Any:
        """Each is handed out once, and so is freed along with its node."""
        if self._repeated is None:
            self._repeated = eagerly(self._repeat)
        saved, self._repeated[position] = self._repeated[position], None
        return saved


class _Dropped(dict[int, Any]):
    """Stands for `Node.saved`, and gets the entries that it lacks from the segment's second run."""

    def __init__(self, kept: Mapping[int, Any], segment: _Segment, position: int) -> None:
        super().__init__(kept)
        self._segment, self._position, self._repeated = segment, position, None

    def get(self, slot: int, default: Any = None) -> Any:
        if slot in self:
            return self[slot]
        if self._repeated is None:
            self._repeated = self._segment.take_saved(self._position)
        return self._repeated.get(slot, default)


def recompute(
    function: Callable[..., Result],
    *args: Any,
    preserve_rng_state: bool = True,
    use_reentrant: bool = True,
    **kwargs: Any,
) -> Result:
    """Gradient checkpointing: call `function` without keeping activations, and again in `backward`.

    With `preserve_rng_state`, the second call gets the same random draws, so the gradients are
    those of a plain call. As in Paddle, a batch norm updates its running statistics in both calls.
    In a program or a trace, it is a plain call.

    >>> x = to_tensor([1.0, 2.0], stop_gradient=False)
    >>> recompute(lambda x: (2 * x).square(), x).sum().backward()
    >>> x.grad.tolist()
    [8.0, 16.0]
    """
    if not modes.grad or builder_for(*_tensors_in((args, kwargs))) is not None:
        return function(*args, **kwargs)
    segment = _Segment(function, (args, kwargs), preserve_rng_state)
    result: Result = segment.run()
    segment.drop_saved(result)
    return result
