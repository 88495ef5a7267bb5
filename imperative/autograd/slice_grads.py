"""The gradients of reading and writing slices, without a tensor as large as the whole for each.

With one, a loop over the rows of a tensor would take quadratic time. The gradients of slices that
were read wait until the whole's is needed, and one op then adds them all, in the order that they
came. An eager pass that keeps no graph also changes gradients of its own in place.
"""

import math
import weakref
from typing import Any

from imperative.core import instrumentation
from imperative.core.dispatch import apply
from imperative.core.grad_node import Node
from imperative.core.modes import changed, modes
from imperative.core.op import Call, Wanted
from imperative.core.schema import Index, Shape
from imperative.core.symbolic_sizes import hints
from imperative.core.tensor import Tensor, dtype_of
from imperative.ops.creation import on_device_of, zeros
from imperative.ops.indexing import AddSlices, Assign, PlaceSlice, Subscript, is_whole
from imperative.ops.reduction import sum_to


class Waiting:
    """A gradient that is `total`, if there is one, and some slices' on top."""

    def __init__(self, total: Tensor | None, shape: Shape, first: Node, room: int) -> None:
        self.total, self.shape, self.first = total, shape, first
        self.values: list[Tensor] = []
        self.indices: list[Index] = []
        self.room = room  # for more elements: slices that overlap must not pile up

    def summed(self) -> Tensor:
        if len(self.values) > 1:
            indices = tuple(self.indices)
            return apply(AddSlices, self.total, *self.values, shape=self.shape, indices=indices)
        (placed,), (index,) = self.values, self.indices
        if not is_whole(index):
            placed = apply(PlaceSlice, placed, shape=self.shape, index=index)
        return placed if self.total is None else self.total + placed


class SliceGrads:
    """Works on the `grads` of one pass. It overwrites only those that it made itself."""

    def __init__(self, grads: dict[Any, Any], builder: Any) -> None:
        self._grads, self._builder = grads, builder
        self._own: dict[Node | None, weakref.ref[Tensor]] = {}
        self.may_write = builder is None and not modes.grad and not instrumentation.op_hooks

    def settled(self, node: Node | None, grad: Any) -> Any:
        """A node's entry in `grads`, with nothing left waiting."""
        if type(grad) is not Waiting:
            return grad
        if self._builder is not None:
            with changed(self._builder, "origin", grad.first.operation or self._builder.origin):
                return grad.summed()
        if instrumentation.op_hooks:
            with instrumentation.differentiating(Subscript, grad.first.origin):
                return grad.summed()
        total = grad.summed()
        if total is not grad.values[0]:
            self._own[node] = weakref.ref(total)
        return total

    def of_read(self, node: Node, call: Call, dout: Tensor) -> None:
        """For a Subscript."""
        whole, index = node.parents[0], call.attributes["index"]
        waiting = self._grads.get(whole)
        if type(waiting) is not Waiting:
            if self.may_write and self._is_own(whole, waiting):
                part = apply(Subscript, waiting, index=index)
                apply(Assign, part, part + dout)
                return
            shape = call.inputs[0].shape  # type: ignore[union-attr]
            room = math.prod(shape if self._builder is None else hints(shape))
            waiting = self._grads[whole] = Waiting(waiting, shape, node, room)
        waiting.values.append(dout)
        waiting.indices.append(index)
        data = dout._data
        waiting.room -= data.size if self._builder is None else math.prod(hints(data.shape))
        if waiting.room < 0:
            self._grads[whole] = self.settled(whole, waiting)

    def of_write(self, node: Node, call: Call, wanted: Wanted, dout: Tensor, is_seen: bool) -> None:
        """For a ReplaceSlice, if it `may_write`. `is_seen` says that the caller has `dout` too."""
        specs: Any = call.inputs
        rest = dout.clone() if wanted[0] and (is_seen or not self._is_own(node, dout)) else dout
        part = apply(Subscript, rest, index=call.attributes["index"])
        for_value = sum_to(part.clone(), specs[1].shape) if wanted[1] else None
        if wanted[0]:
            with on_device_of(part):
                apply(Assign, part, zeros([], dtype_of(part)))
            self._add(node.parents[0], rest)
        if for_value is not None:
            self._add(node.parents[1], for_value)

    def _is_own(self, node: Node | None, grad: Tensor | None) -> bool:
        return grad is not None and node in self._own and self._own[node]() is grad

    def _add(self, node: Node | None, fresh: Tensor) -> None:
        if node in self._grads:
            fresh = self.settled(node, self._grads[node]) + fresh
        self._grads[node], self._own[node] = fresh, weakref.ref(fresh)
