"""Tensor: an array, its place in the gradient graph, and the ops as methods."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from imperative.core import backward, devices, dtypes, views
from imperative.core.dispatch import shape_of, size_of, spec_of
from imperative.core.errors import refusal
from imperative.core.graph import Node, RemovableHandle
from imperative.core.methods import OpMethods
from imperative.core.modes import eagerly, modes
from imperative.core.names import unique_name
from imperative.core.one_element import convertible
from imperative.core.place import Place, PlaceLike, place_of, resolve
from imperative.core.placeholder import has_no_values
from imperative.core.scope import global_scope
from imperative.core.size import Size
from imperative.core.storage import Storage
from imperative.core.symbols import shown
from imperative.ops import (
    arithmetic,
    creation,
    logic,
    sharing,
)
from kernels_cpu import Array


def _escape(what: str) -> None:
    if modes.builder is not None:
        modes.builder.escape(what)


class Tensor(OpMethods):
    """An n-dimensional array that remembers how it was computed. Make one with `to_tensor`."""

    _data: Array
    _storage: Storage
    # Defaults live on the class, since every op makes a tensor and most never change them.
    _stop_gradient = True
    _node: Node | None = None
    _view: views.View | None = None
    _logical: Array | None = None  # views only: see `views.logical_layout`
    _shape: tuple[int, ...] | None = None  # while it is traced with symbolic sizes
    _sizes: Any = None  # for a result of `shape`, or a part of one: what it stands for
    _name: str | None = None
    persistable = False

    __array_priority__ = 100  # array + tensor is a tensor

    def __init__(self, value: Any, place: PlaceLike = None) -> None:
        if isinstance(value, Tensor) and modes.builder is not None:
            modes.builder.escape("makes a Tensor of a tensor; to_tensor can be traced")
        self._data = eagerly(creation.to_tensor, value, place=place)._data
        self._storage = Storage()

    # What it is

    @property
    def shape(self) -> Size:
        """A list. In a static program, a size that may vary is -1."""
        return Size(map(shown, shape_of(self)))

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return shown(size_of(self))  # type: ignore[no-any-return]

    @property
    def dtype(self) -> dtypes.DType:
        return dtypes.PUBLIC[self._data.dtype]

    @property
    def place(self) -> Place:
        return place_of(self._data.device)

    @property
    def name(self) -> str:
        self._name = self._name or unique_name("generated_tensor")
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name
        if self._node is not None:
            self._node.name = name

    def dim(self) -> int:
        return self.ndim

    def contiguous(self) -> Self:
        """The tensor itself, since every op takes any layout."""
        return self

    __pos__ = contiguous

    @property
    def data(self) -> Tensor:
        """`detach()`. Assigning to it is `set_value`."""
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        self.set_value(value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-D tensor has no length; read its value with item()")
        return operator.index(shape_of(self)[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        if has_no_values(self):
            return f"Variable({self.name}: {spec_of(self)}, stop_gradient={self.stop_gradient})"
        indent = " " * len("Tensor(")
        values = np.array2string(self.numpy(), separator=", ", prefix=indent)
        return (
            f"Tensor(shape={self.shape}, dtype={self._data.dtype}, place={self.place}, "
            f"stop_gradient={self.stop_gradient},\n{indent}{values})"
        )

    # Reading its values

    def numpy(self) -> Array:
        """A copy of the values."""
        data = global_scope()._resolve(self)._data
        array: Array = devices.kernels_of(data).to_host(data)
        if modes.builder is not None:
            modes.builder.escape("reads a tensor's value", array)
        return convertible(array) if modes.fluid else array

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self, *index: int) -> Any:
        """The only element, or the one at `index`, as a Python number."""
        if not index and math.prod(self._data.shape) != 1:
            raise ValueError(
                f"a tensor of shape {self.shape} is not one number; "
                "index it, or reduce it with sum(), any() or all()"
            )
        return self.numpy().item(*index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """A copy, as from `numpy()`, except that `copy=False` shares the memory."""
        if copy is not False:
            return np.asarray(self.numpy(), dtype)
        if self.place.is_gpu_place():
            raise ValueError("a tensor on a GPU can only be read as a copy; leave out copy=False")
        return np.asarray(sharing.shared_array(self).view(), dtype, copy=False)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Lets CuPy, Numba or PyTorch use the memory of a tensor that is on a GPU."""
        interface = getattr(self._data, "__cuda_array_interface__", None)
        if interface is None:
            raise AttributeError("only a tensor on a GPU has __cuda_array_interface__; use cuda()")
        sharing.shared_array(self)
        return interface  # type: ignore[no-any-return]

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if math.prod(self._data.shape) != 1:
            raise TypeError(f"a tensor of shape {self.shape} is not one integer")
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.ndim else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles keep the values and settings, and leave the graph behind."""
        rebuilt = (
            "_data",
            "_storage",
            "_stop_gradient",
            "_node",
            "_view",
            "_logical",
            "_shape",
            "_sizes",
        )
        settings = {key: value for key, value in vars(self).items() if key not in rebuilt}
        if modes.builder is not None:
            modes.builder.escape("copies or pickles a tensor; clone() can be traced")
        data = global_scope()._resolve(self)._data
        arguments = type(self), devices.moved(data, devices.CPU), self.stop_gradient
        return (
            _rebuild,
            arguments if data.device == devices.CPU else (*arguments, str(data.device)),
            settings,
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        """Unlike a pickle, a copy lives beside its original, so it needs a name of its own."""
        rebuild, arguments, settings = self.__reduce__()
        twin: Tensor = memo.setdefault(id(self), eagerly(rebuild, *arguments))
        vars(twin).update(copy.deepcopy(settings, memo))
        if self._name is not None:
            twin.name = unique_name(f"{self._name}_deepcopy")
        return twin

    # Its place in the gradient graph

    def _source(self) -> Node | None:
        """The node that this tensor's gradient goes to, if it needs one."""
        if self._view is not None and self._view.version != self._storage.version:
            views.refresh(self)
        return None if self._stop_gradient else self._node

    def _source_for(self, purpose: str) -> Node:
        node = self._source()
        if node is None:
            raise refusal(
                RuntimeError, f"a tensor with stop_gradient=True has no gradient to {purpose}"
            )
        return node

    @property
    def stop_gradient(self) -> bool:
        """False if gradients are computed for this tensor, or through it."""
        return self._source() is None

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if modes.builder is not None:
            modes.builder.on_stop_gradient(self, bool(stop))
        if bool(stop) == self.stop_gradient:
            self._view = None if stop else self._view  # or a write to its base could revive it
            return
        self._stop_gradient, self._view = bool(stop), None
        self._node = self._node or Node()
        if self.is_leaf:
            self._node.keeps_grad, self._node.name = not stop, self._name or ""

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor."""
        self._source()
        return self._node is None or not self._node.parents

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients since the last `clear_grad`, for a leaf or `retain_grads`."""
        _escape("reads a gradient")
        node = self._node
        if node is not None and node.grad is None and node.is_cleared:
            node.grad = eagerly(creation.zeros_like, self)
        return None if node is None else node.grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        _escape("sets a gradient")
        if grad is not None:
            grad = backward.conforming(grad, self, "grad").detach().clone()
        self._node = self._node or Node()
        self._node.grad, self._node.is_cleared = grad, False

    def gradient(self) -> Array | None:
        """`grad` as a NumPy array."""
        return None if self.grad is None else self.grad.numpy()

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Make an existing gradient zero, or None."""
        _escape("clears a gradient")
        node = self._node
        if node is not None:
            node.is_cleared = set_to_zero and (node.is_cleared or node.grad is not None)
            node.grad = None

    clear_grad = clear_gradient

    def backward(self, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
        """Add the gradient of this tensor's sum, weighted by `grad_tensor`, to the leaves."""
        if modes.fluid and not isinstance(grad_tensor, Tensor):  # a BackwardStrategy
            grad_tensor = None
        backward.accumulate([(self, grad_tensor)], retain_graph)

    def retain_grads(self) -> None:
        """Have `backward` fill this tensor's `grad` although it is not a leaf."""
        _escape("calls retain_grads")
        self._source_for("retain").keeps_grad = True

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call `hook` with this tensor's gradient. A tensor that it returns replaces that."""
        node = self._source_for("hook")
        if node.hooks is None:
            node.hooks = {}
        in_program = None if modes.builder is None else modes.builder.on_hook(self, hook)
        return RemovableHandle(node.hooks, hook, in_program)

    detach = views.detach
    _numpy, _gradient, _backward = numpy, gradient, backward  # as Paddle 1.2 spelled them

    # Ops

    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return logic.equal(self, other) if arithmetic.is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return logic.not_equal(self, other) if arithmetic.is_operand(other) else NotImplemented

    @property
    def T(self) -> Tensor:  # noqa: N802 - Paddle's name
        """A view with the axes reversed."""
        return self.transpose(range(self.ndim)[::-1])


def _rebuild(kind: type[Tensor], data: Array, stop_gradient: bool, place: str = "cpu") -> Tensor:
    result = object.__new__(kind)
    result._data, result._storage = devices.moved(devices.copied(data), resolve(place)), Storage()
    result.stop_gradient = stop_gradient
    return result
