"""The lazy gradient graph: what the forward pass leaves behind.

A node stands for one value. It refers to its parents and to saved arrays, never to a Tensor, so
the graph has no cycles and is freed as soon as its last tensor is.
"""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from imperative.core import devices
from imperative.core.deferred import Deferred
from imperative.core.locks import locks
from imperative.core.modes import modes
from imperative.core.op import Call, GradRecipe
from imperative.core.storage import Storage
from kernels_cpu import Array

_clock, _new = itertools.count(), object.__new__


class Node:
    """A leaf, or the result of `call`. `parents` has an entry for each input of the call.

    If the call `has_ports`, each output has a node of its own, whose only parent is the call's.
    """

    call: Call | None = None
    name = ""  # of a leaf's tensor, if it has one
    parents: Sequence["Node | None"] = ()
    port: int | None = None  # which output it is
    # Not a WeakValueDictionary, whose Python callbacks can swallow a Ctrl-C.
    ports: "dict[int, weakref.ref[Node]] | None" = None
    # By slot: the array, its storage, and the version that the op saw. None once released.
    saved: dict[int, tuple[Array, Storage, int]] | None = None
    operation: Any = None  # under a builder: the program's op, whose values the rules then read
    releases = False
    ends_when_released = False  # a later pass stops here, where it would raise
    absorbed_as: dict[str, Any] | None = None  # see `autograd/activation_fusion.py`
    origin: Any = None  # if it was made while ops were instrumented
    input_devices: Sequence[Any] = ()  # unless all are known to be the CPU

    hooks: dict[object, Callable[[Any], Any]] | None = None
    keeps_grad: Any = False  # whether backward() leaves a gradient here
    grad: Any = None
    grad_dtype: Any = None  # in place of its tensor's, for a half-precision weight's `master_grad`
    is_cleared = False  # the gradient is zero, and nobody has needed the zeros yet
    is_averaged = False  # over the ranks, since a `GradScaler` last looked

    def __init__(self) -> None:
        self.time = next(_clock)  # parents are always older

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
    node.releases = not recipe.holds_only_constants
    node.saved = saved = {}
    if values and recipe.slots:
        for slot in recipe.slots:
            value = values[slot]
            storage = value._storage
            saved[slot], storage.is_saved = (value._data, storage, storage.version), True
            if value._logical is not None:  # a view, so that `x[:1] = f(x[:1])` has a gradient
                storage.announce_writes(node)
        if modes.packing:
            node.saved = modes.packing(saved)
    return node


class RemovableHandle:
    """Registers a hook, and can take it out again."""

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
        """Returns whether the hook was still there."""
        removed = [registry.pop(self._key, None) for registry in self._registries]
        return removed[0] is not None
