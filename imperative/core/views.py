"""Views, and writes in place.

Memory is shared at once; the gradient graph follows on demand. A write through a view gives the
*root* tensor a new node, and each view derives its own from that when it is next used.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from imperative.core.devices import kernels_of
from imperative.core.dispatch import apply, apply_all, builder_for, describe, remembered
from imperative.core.errors import op_error
from imperative.core.grad_node import Node, link, new_node
from imperative.core.instrumentation import op_hooks
from imperative.core.locks import locks
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, unchanged
from imperative.core.tensor import Tensor, has_no_values, spec_of, wrap
from imperative.core.view_paths import Path, ViewByPath
from kernels_cpu import Array
from kernels_cpu import kernels as cpu_kernels

LONGEST_CHAIN = 12  # of views that a write passes through one by one


class ViewOp(Op, abstract=True):
    """An op with one input, whose memory the result shares. Its gradient rule reads no values.

    `write_back(parent_spec, **attributes)` says how a changed view makes its parent's new value:
    by which op, whether that takes the old parent before the view, and with which attributes.
    """

    shares = 0
    write_back: ClassVar[Callable[..., tuple[type[Op], bool, dict[str, Any]]]]

    def must_copy(array: Array, **_: Any) -> bool:
        """Whether the hidden layout forces the kernel to make a copy after all."""
        return False

    @classmethod
    def share(cls, x: Tensor, out: Tensor, attributes: dict[str, Any]) -> None:
        """`apply` calls it with the kernel's result."""
        kernels, logical = kernels_of(x._data), logical_layout(x)
        if cls.must_copy(x._data, **attributes):
            copy = kernels.reshape(out._data, shape=x._data.shape)
            out._storage = x._storage.write_through(x._data, copy)
        else:
            out._storage = x._storage
        is_plain = logical is x._data
        out._logical = (
            out._data if is_plain else getattr(kernels, cls.kernel)(logical, **attributes)
        )
        if modes.grad:  # a view made under no_grad is detached
            out._view = View(cls, attributes, x, x._source(), out._storage.version, x._former)


def repeat_view(op: type[ViewOp], x: Tensor, name: str, value: Any) -> Tensor:
    """`apply` for a view op with one attribute, and a fast path for a known call on the CPU."""
    attributes, data = {name: value}, getattr(x, "_data", None)
    if type(data) is not np.ndarray or op_hooks or modes.builder is not None:
        return apply_all(op, (x,), attributes)[0]
    has_grad, logical = modes.grad, x._logical
    source = x._source() if has_grad else None
    if data.flags.c_contiguous:
        is_plain = logical is None or logical is data
    else:
        is_plain = logical is data and not op.must_copy(data, **attributes)
    prepared = remembered(op, data, source, (name, value)) if is_plain else None
    if prepared is None or (has_grad and modes.dialect):
        return apply_all(op, (x,), attributes)[0]
    out = wrap(getattr(cpu_kernels, op.kernel)(data, **attributes), x._storage)
    out._logical = out._data
    if has_grad:
        out._view = View(op, attributes, x, source, x._storage.version, x._former)
        if prepared.recipe is not None:
            out._node = new_node(prepared.call, prepared.recipe, (source,), ())
            out._stop_gradient = False
    return out


class Detach(ViewOp):
    """Only programs need this op."""

    def infer(x: Spec) -> Spec:
        return x

    @classmethod
    def share(cls, x: Tensor, out: Tensor, attributes: dict[str, Any]) -> None:
        out._data, out._storage, out._logical = x._data, x._storage, x._logical


class ReplaceValues(Op):
    """The values of `new` in the place of x: a program's form of a write that has no gradient."""

    shares = 1

    def infer(x: Spec, new: Spec) -> Spec:
        return x

    grad_x = unchanged


@dataclass(slots=True)
class View:
    """How a tensor was made from its parent, and the state of things when its node was."""

    op: type[ViewOp | ViewByPath]
    attributes: dict[str, Any]
    parent: Tensor
    parent_node: Node | None
    version: int
    parent_former: Tensor | None  # tells whether the parent's object has been rebound since

    def refresh(self, x: Tensor) -> None:
        """Bring the node of `x`, whose view this is, up to date with the writes to its memory."""
        with locks.write:
            views = _lineage(x)[0][::-1]
            for tensor, view in views:
                if view.version == tensor._storage.version:
                    continue
                if (source := view.parent._source()) is not view.parent_node:
                    call = describe(view.op, [view.parent], view.attributes)
                    _set_node(tensor, link(call, [source]))
                view.parent_node, view.version = source, tensor._storage.version
            if len(views) > LONGEST_CHAIN:
                _shorten(views)


def logical_layout(x: Tensor) -> Array:
    """An array with the strides that `x` would have in Paddle, where nothing is channels-last."""
    return kernels_of(x._data).row_major_alias(x._data) if x._logical is None else x._logical


def as_root(view: Tensor) -> Tensor:
    """Let a view of a whole tensor that nothing else refers to count as a tensor of its own."""
    view._logical = view._view = None
    return view


def detach(x: Tensor) -> Tensor:
    """A tensor that shares this one's memory, but is outside the gradient graph.

    No gradient flows back through it. A write to either tensor shows in both, so use
    `detach().clone()` for an independent copy.

    >>> x = paddle.to_tensor([3.0], stop_gradient=False)
    >>> (x * x.detach()).backward()  # the second factor counts as a constant
    >>> x.grad.tolist()
    [3.0]
    """
    if builder_for(x):
        return apply(Detach, x)
    out = wrap(x._data, x._storage)
    out._logical = x._logical
    return out


def _lineage(x: Tensor) -> tuple[list[tuple[Tensor, View]], Tensor]:
    """The views from `x` up, and their root."""
    views = []
    while (view := x._view) is not None:
        while (former := view.parent._former) is not view.parent_former and former is not None:
            view.parent = former
        views.append((x, view))
        x = view.parent
    return views, x


def _shorten(views: list[tuple[Tensor, View]]) -> None:
    """Tie each view, from the root's on, straight to the root, or else to the nearest view above
    it whose gradient someone looks at."""
    base, path = views[0][1].parent, None
    for tensor, view in views:
        if view.op is ViewByPath:
            base, path = view.parent, view.attributes["path"]
        else:
            path = Path(path, view.op, view.attributes)
            attributes = {"path": path, "shape": tensor._data.shape}
            tensor._view = View(
                ViewByPath, attributes, base, base._source(), view.version, base._former
            )
        if (node := tensor._node) is not None and (node.hooks or node.keeps_grad is True):
            base, path = tensor, None


def _set_node(x: Tensor, node: Node | None) -> None:
    if node is not None and x._node is not None:
        node.keeps_grad = x._node.keeps_grad and bool(x._node.parents)
        if x._view is not None:  # a view's hooks and gradient outlast writes to its base
            node.hooks, node.grad = x._node.hooks, x._node.grad
    x._node, x._stop_gradient = node, node is None


def write(op: type[Op], target: Tensor, *inputs: Tensor, **attributes: Any) -> None:
    """Apply an op that overwrites its first input, and carry the change into the graph."""
    views, root = _lineage(target)
    if modes.grad and not root._stop_gradient and root.is_leaf:
        raise op_error(
            ValueError,
            f"cannot change leaf tensor {root.name} in place, because it needs a gradient. "
            "Use set_value, write under no_grad(), or change a clone().",
        )
    target._source()  # so that all the views above it are up to date before the write
    old_nodes = [view.parent._source() for _, view in views]
    target._storage.note_writer()
    root._storage.note_writer()
    out = apply_all(op, (target, *inputs), attributes)[0]
    if not modes.grad or has_no_values(out):
        return
    node = out._node
    for (tensor, view), old_node in zip(views, old_nodes, strict=True):
        if node is not None or old_node is not None:
            inverse, takes_parent, settings = view.op.write_back(
                spec_of(view.parent), **view.attributes
            )
            operands = [view.parent, tensor] if takes_parent else [tensor]
            sources = [old_node, node] if takes_parent else [node]
            node = link(describe(inverse, operands, settings), sources)
    if node is not None or not root._stop_gradient:
        _set_node(root, node)
