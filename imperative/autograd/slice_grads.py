"""The gradients of reading and writing a slice, done in place.

Their rules give a tensor as large as the whole, so a loop over the rows of one would take
quadratic time. An eager pass that keeps no graph changes just that slice of the whole's gradient.
"""

import weakref
from typing import Any

from imperative.core.dispatch import apply
from imperative.core.grad_node import Node
from imperative.core.op import Call, Wanted
from imperative.core.tensor import Tensor, dtype_of
from imperative.ops.creation import on_device_of, zeros
from imperative.ops.indexing import Assign, PlaceSlice, ReplaceSlice, Subscript
from imperative.ops.reduction import sum_to

SLICE_OPS = frozenset([Subscript, ReplaceSlice])


class SliceGrads:
    """Works on the `grads` of one pass. It overwrites only those that it made itself."""

    def __init__(self, grads: dict[Any, Any]) -> None:
        self._grads = grads
        self._own: dict[Node | None, weakref.ref[Tensor]] = {}

    def pass_on(self, node: Node, call: Call, wanted: Wanted, dout: Tensor, is_seen: bool) -> None:
        """`is_seen` says that `dout` has also gone to the caller."""
        whole, index = node.parents[0], call.attributes["index"]
        specs: Any = call.inputs
        if call.op is Subscript:
            if self._is_own(whole, total := self._grads.get(whole)):
                part = apply(Subscript, total, index=index)
                apply(Assign, part, part + dout)
            else:
                self._add(whole, apply(PlaceSlice, dout, shape=specs[0].shape, index=index))
            return
        rest = dout.clone() if wanted[0] and (is_seen or not self._is_own(node, dout)) else dout
        part = apply(Subscript, rest, index=index)
        for_value = sum_to(part.clone(), specs[1].shape) if wanted[1] else None
        if wanted[0]:
            with on_device_of(part):
                apply(Assign, part, zeros([], dtype_of(part)))
            self._add(whole, rest)
        if for_value is not None:
            self._add(node.parents[1], for_value)

    def _is_own(self, node: Node | None, grad: Tensor | None) -> bool:
        return grad is not None and node in self._own and self._own[node]() is grad

    def _add(self, node: Node | None, fresh: Tensor) -> None:
        total = self._grads[node] = self._grads[node] + fresh if node in self._grads else fresh
        self._own[node] = weakref.ref(total)
