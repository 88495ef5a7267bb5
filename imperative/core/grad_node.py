"""The lazy gradient graph: what the forward pass leaves behind.

A node stands for one value. It refers to its parents and to saved arrays, never to a Tensor, so
the graph has no cycles and is freed as soon as its last tensor is.
"""

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from imperative.core import devices
from imperative.core.callers import CallNote, function_of, location_of, note_call
from imperative.core.deferred import Deferred
from imperative.core.instrumentation import Origin
from imperative.core.locks import locks
from imperative.core.modes import modes, rare_modes
from imperative.core.op import Call, GradRecipe
from imperative.core.storage import Storage
from kernels_cpu import Array

_clock, _new = itertools.count(), object.__new__


class Node:
    """A leaf, or the result of `call`. `parents` has an entry for each input of the call.

    If the call `has_ports`, each output has a node of its own, whose only parent is the call's.
    """

    # Every op sets these. A default on the class would make each use of them slower.
    time: int  # parents are always older
    call: Call | None
    caller: CallNote | None
    parents: Sequence["Node | None"]
    # By slot: the array, its storage, and the version that the op saw. None once released.
    saved: dict[int, tuple[Array, Storage, int]] | None
    releases: bool

    name = ""  # of a leaf's tensor, if it has one
    port: int | None = None  # which output it is
    # Not a WeakValueDictionary, whose Python callbacks can swallow a Ctrl-C.
    ports: "dict[int, weakref.ref[Node]] | None" = None
    operation: Any = None  # under a builder: the program's op, whose values the rules then read
    ends_when_released = False  # a later pass stops here, where it would raise
    absorbed_as: dict[str, Any] | None = None  # see `autograd/activation_fusion.py`
    replayed: Any = None  # the op of a traced program that made it
    input_devices: Sequence[Any] = ()  # unless all are known to be the CPU

    hooks: dict[object, Callable[[Any], Any]] | None = None
    keeps_grad: Any = False  # whether backward() leaves a gradient here
    grad: Any = None
    grad_dtype: Any = None  # in place of its tensor's, for a half-precision weight's `master_grad`
    is_cleared = False  # the gradient is zero, and nobody has needed the zeros yet
    is_averaged = False  # over the ranks, since a `GradScaler` last looked

    def __init__(self) -> None:
        self.time, self.call, self.parents = next(_clock), None, ()
        self.caller, self.releases, self.saved = None, False, None

    @functools.cached_property
    def origin(self) -> Origin:
        """It has a layer's path only if the call was instrumented or replayed."""
        if self.port is not None:
            return self.parents[0].origin  # type: ignore[union-attr]
        if self.replayed is not None:
            return self.replayed.origin()  # type: ignore[no-any-return]
        function = function_of(self.caller) if self.caller else ""
        return Origin(location_of(self.caller), "", function=function)

    @property
    def function(self) -> str:
        """The name by which the user knows the call: `layer_norm`, although `group_norm` ran."""
        if self.call is None:
            return "" if self.port is None else self.parents[0].function  # type: ignore[union-attr]
        return self.call.op.known_as(self.call.attributes, self.origin.function)

    def output(self, position: int) -> "Node":
        """The node of one of the call's outputs."""
        if not (self.call and self.call.has_ports):
            return self
        with locks.write:
            if self.ports is None:
                self.ports = {}
            if (node := self.ports[position]() if position in self.ports else None) is None:
                node = Node()
                self.ports[position] = weakref.ref(node)
        node.parents, node.port = (self,), position
        return node

    def keep_saved(self) -> None:
        """A fused op saves its inputs, which users could overwrite when its parts saved none."""
        for _, storage, _ in list(self.saved.values()):  # type: ignore[union-attr]
            storage.announce_writes(self)

    def before_write(self, storage: Storage) -> None:
        for slot, (array, own, version) in (saved := self.saved or {}).items():
            if own is storage and version == storage.version:
                values = array.computed() if isinstance(array, Deferred) else array
                saved[slot] = devices.copied(values), Storage(), 0


def link(call: Call, sources: Sequence[Node | None], values: Sequence[Any] = ()) -> Node | None:
    """The node for a call on values with these nodes, or None if no gradient can flow through it.

    `values` are the call's input tensors, then its outputs. Those that its rules read are saved.
    """
    pairs = zip(sources, call.differentiable, strict=True)
    parents = [node if flows else None for node, flows in pairs]
    wanted = tuple([node is not None for node in parents])
    return new_node(call, call.recipe(wanted), parents, values) if True in wanted else None


def new_node(
    call: Call, recipe: GradRecipe, parents: Sequence[Node | None], values: Sequence[Any]
) -> Node:
    """`link`, for parents that are known to be the ones whose gradients `recipe` gives."""
    node = _new(Node)  # calling __init__ would take as long as the rest
    node.time, node.call, node.parents = next(_clock), call, parents
    node.caller = note_call(4)  # above this, the dispatcher, and the function that applies the op
    node.releases = not recipe.holds_only_constants
    node.saved = saved = {}
    if values and recipe.slots:
        for slot in recipe.slots:
            value = values[slot]
            storage = value._storage
            saved[slot], storage.is_saved = (value._data, storage, storage.version), True
            if value._logical is not None:  # a view, so that `x[:1] = f(x[:1])` has a gradient
                storage.announce_writes(node)
        if rare_modes and modes.packing:
            node.saved = modes.packing(saved)
    return node


@dataclass(frozen=True, repr=False)
class GradFn:
    """A node of the gradient graph, as `Tensor.grad_fn` gives it. A node stands for one op."""

    _node: Node

    def name(self) -> str:
        """The function whose call made the node, such as "layer_norm", or "leaf"."""
        return self._node.function or "leaf"

    @property
    def next_functions(self) -> "list[GradFn]":
        """The nodes that this one passes gradients on to."""
        node: Any = self._node if self._node.port is None else self._node.parents[0]
        return [GradFn(parent) for parent in node.parents if parent is not None]

    def __repr__(self) -> str:
        location = self._node.origin.location
        return f"<gradient of {self.name()}{f', from {location}' if location else ''}>"


def mark_replayed(outputs: Sequence[Any], operation: Any) -> None:
    """Let the node of a call that a program's op has just made take that op's name and line."""
    for out in outputs:
        if (node := out._node) is not None:
            (node if node.port is None else node.parents[0]).replayed = operation


class RemovableHandle:
    """What registering a hook returns. Its `remove` takes the hook out again."""

    def __init__(
        self,
        hooks: dict[object, Any],
        hook: Callable[..., Any],
        also: dict[object, Any] | None = None,
    ) -> None:
        if not callable(hook):
            raise TypeError(f"a hook must be callable, got {hook!r}")
        self._registries, self._key = [hooks] if also is None else [hooks, also], object()
        for registry in self._registries:
            registry[self._key] = hook

    def remove(self) -> bool:
        """Take the hook out, and return whether it was still registered."""
        removed = [registry.pop(self._key, None) for registry in self._registries]
        return removed[0] is not None
