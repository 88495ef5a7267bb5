"""The lazy gradient graph: what the forward pass leaves behind.

A node stands for one value. It refers to its parents and to saved arrays, never to a Tensor, so
the graph has no cycles and is freed as soon as its last tensor is.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from imperative.core.call import Call
    from imperative.core.storage import Storage
    from imperative.core.tensor import Tensor
    from kernels_cpu import Array

_clock, _new = itertools.count(), object.__new__
_is_node = functools.partial(operator.is_not, None)


class Node:
    """A leaf, or the result of `call`. `parents` has an entry for each input of the call."""

    call: Call | None = None
    name = ""  # of a leaf's tensor, if it has one
    parents: Sequence[Node | None] = ()
    port: int | None = None  # for an output of a joint op, whose node is the only parent
    # By slot: the array, its storage, and the version that the op saw. None once released.
    saved: dict[int, tuple[Array, Storage, int]] | None = None
    releases = False
    can_defer = False  # a ReLU whose gradient may be left to its parent's rule
    origin: Any = None  # if it was made while ops were watched
    homes: Sequence[Any] = ()  # the inputs' devices, unless all are known to be the CPU

    hooks: dict[object, Callable[[Tensor], Tensor | None]] | None = None
    keeps_grad = False  # whether backward() leaves a gradient here
    holder: Callable[[], Tensor | None] | None = None  # in fluid: its tensor, while that lives
    grad: Tensor | None = None
    is_cleared = False  # the gradient is zero, and nobody has needed the zeros yet

    def __init__(self) -> None:
        self.time = next(_clock)  # parents are always older


def link(
    call: Call, sources: Sequence[Node | None], values: Sequence[Tensor | None] = ()
) -> Node | None:
    """The node for a call on values with these nodes, or None if no gradient can flow through it.

    `values` are the call's inputs, then its outputs. Those that its rules will read are saved.
    """
    parents = sources
    if False in call.differentiable:
        pairs = zip(sources, call.differentiable, strict=True)
        parents = [node if flows else None for node, flows in pairs]
    wanted = tuple(map(_is_node, parents))
    if True not in wanted:
        return None
    plan, saved = call.plans.get(wanted) or call.plan(wanted), {}
    for slot in plan.slots:
        value: Any = values[slot]
        saved[slot] = value._data, value._storage, value._storage.version
    node = _new(Node)  # calling __init__ would take as long as the rest
    node.time, node.call, node.parents, node.saved = next(_clock), call, parents, saved
    node.releases = not plan.holds_only_constants
    return node


def port_of(hub: Node, position: int) -> Node:
    node = Node()
    node.parents, node.port = (hub,), position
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
