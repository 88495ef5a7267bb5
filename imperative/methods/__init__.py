"""Tensor's methods and operators. They are attached at import, so that `core` imports no op."""

import builtins
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from imperative._exports import publish_methods
from imperative.autograd import engine
from imperative.core import views
from imperative.core.arguments import Ints
from imperative.core.dispatch import apply
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import op_error
from imperative.core.grad_node import Node, RemovableHandle
from imperative.core.locks import locks
from imperative.core.modes import building, eagerly, modes, note_graph_break
from imperative.core.place import PlaceLike
from imperative.core.rebinding import rebind
from imperative.core.storage import Storage
from imperative.core.tensor import Tensor, dtype_of
from imperative.ir.static_builder import setting
from imperative.methods.functions import FunctionMethods
from imperative.methods.memory import MemoryMethods
from imperative.ops import arithmetic, creation, dlpack, indexing, inplace, logic, manipulation
from kernels_cpu import Array


def _converting_to(dtype: str) -> Callable[[Any], Tensor]:
    def convert(self: Tensor) -> Tensor:
        return manipulation.astype(self, dtype)

    convert.__doc__ = f'Convert to {dtype}, as `astype("{dtype}")` does.'
    convert.__name__, convert.__qualname__ = dtype, f"TensorMethods.{dtype}"
    return convert


def _making(make: Callable[..., Tensor], content: str = "zeros") -> Callable[..., Tensor]:
    def new(
        self: Tensor,
        size: Ints,
        *more: Any,
        dtype: DTypeLike | None = None,
        device: PlaceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        shape, dtype = (size, *more) if more else size, self.dtype if dtype is None else dtype
        with creation.on_device_of(self):
            return make(shape, dtype=dtype, device=device, requires_grad=requires_grad)

    new.__doc__ = f"A new tensor of {content}, by default with this tensor's dtype and device."
    return new


def _node_for(x: Tensor, purpose: str) -> Node:
    if (node := x._source()) is None:
        raise op_error(
            RuntimeError, f"a tensor with stop_gradient=True has no gradient to {purpose}"
        )
    return node


class TensorMethods(FunctionMethods, MemoryMethods):
    """To a type checker, this is Tensor's base class."""

    def __init__(self: Any, value: Any, place: PlaceLike = None) -> None:
        if isinstance(value, Tensor) and modes.builder is not None:
            modes.builder.graph_break("makes a Tensor of a tensor; to_tensor can be traced")
        self._data = eagerly(creation.to_tensor, value, place=place)._data
        self._storage = Storage()

    # Its values

    @property
    def data(self: Any) -> Tensor:
        """The same as `detach()`. Assigning to it calls `set_value`."""
        return views.detach(self)

    @data.setter
    def data(self: Any, value: Tensor) -> None:
        self.set_value(value)

    def set_value(x: Any, value: Any) -> None:  # noqa: N805 - its public name
        """Overwrite the values with a copy of `value`, outside the gradient graph.

        This is the way to give a parameter new values. `value` is a tensor, array or nested list of
        the same shape. It is converted to this tensor's dtype, but floats cannot be stored in an
        integer tensor.

        >>> layer = nn.Linear(2, 1)
        >>> layer.weight.set_value(np.array([[1.0], [2.0]]))
        >>> layer.weight.tolist()
        [[1.0], [2.0]]
        """
        where, target = setting(x)
        with where:
            new = inplace.expect_same_shape(inplace.storable(value, x), x)
            apply(indexing.Assign, target.detach(), new.detach())

    def __iter__(self: Any) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Array:
        """A copy, as from `numpy()`, except that `copy=False` shares the memory."""
        if copy is not False:
            return np.asarray(self.numpy(), dtype)
        if self.place.is_gpu_place():
            raise ValueError("a tensor on a GPU can only be read as a copy; leave out copy=False")
        return np.asarray(dlpack.shared_array(self).view(), dtype, copy=False)

    @property
    def __cuda_array_interface__(self: Any) -> Any:
        """Lets CuPy, Numba or PyTorch use the memory of a tensor that is on a GPU."""
        interface = getattr(self._data, "__cuda_array_interface__", None)
        if interface is None:
            raise AttributeError("only a tensor on a GPU has __cuda_array_interface__; use cuda()")
        dlpack.shared_array(self)
        return interface

    # Its gradient

    @property
    def grad(self: Any) -> Tensor | None:
        """The sum of the gradients that `backward` has computed since the last `clear_grad`.

        It has the tensor's shape, and is None until the first gradient arrives. Only a leaf with
        `stop_gradient=False` gets one, or a tensor on which `retain_grads` was called.
        """
        node = self._node
        if node is not None and node.grad is not None and modes.builder is None:
            return node.grad  # type: ignore[no-any-return]
        builder = engine.gradient_builder("reads a gradient", node)
        if node is not None and node.grad is None and node.is_cleared:
            with locks.update, building(builder):
                if node.grad is None:  # another thread may have left one meanwhile
                    node.grad = creation.zeros_like(self, node.grad_dtype)
        return None if node is None else node.grad

    @grad.setter
    def grad(self: Any, grad: Tensor | None) -> None:
        node = self._own_node()
        engine.gradient_builder("sets a gradient", node)
        if grad is not None:
            like = self if node.grad_dtype is None else self.detach().astype(node.grad_dtype)
            grad = engine.conforming(grad, like, "grad").detach().clone()
        with locks.update:
            node.grad, node.is_cleared = grad, False

    def gradient(self) -> Array | None:
        """A copy of `grad` as a NumPy array, or None if there is no gradient."""
        return None if self.grad is None else self.grad.numpy()

    def clear_gradient(self: Any, set_to_zero: bool = True) -> None:
        """Reset an existing `grad` to zeros, or with `set_to_zero=False` to None.

        An optimizer skips a parameter whose gradient is None, but with zeros its momentum still
        moves the parameter.
        """
        engine.clear([self], set_to_zero)

    def backward(self: Any, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
        """Backpropagate from this tensor, and add to the `grad` of each leaf that needs one.

        Gradients accumulate over calls, until they are cleared. To get gradients without changing
        any `grad`, use `paddle.grad`.

        Args:
            grad_tensor: The gradient with respect to this tensor, in its shape. The default is
                ones, so a tensor of several elements is differentiated as its sum.
            retain_graph: Keep the values that the graph has saved, for another backward pass.

        >>> x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        >>> (x * x).sum().backward()
        >>> x.grad.tolist()
        [2.0, 4.0]
        >>> (x * 10).sum().backward()
        >>> x.grad.tolist()
        [12.0, 14.0]
        """
        given = grad_tensor if modes.dialect is None else modes.dialect.on_seed(grad_tensor)
        engine.accumulate([(self, given)], retain_graph)

    def retain_grads(self: Any) -> None:
        """Have `backward` fill this tensor's `grad` although it is not a leaf."""
        note_graph_break("calls retain_grads")
        _node_for(self, "retain").keeps_grad = True

    def register_hook(self: Any, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Have each backward pass call `hook(grad)` with this tensor's gradient.

        If the hook returns a tensor, that replaces the gradient. Call `remove()` on the returned
        handle to unregister the hook.

        >>> x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        >>> handle = x.register_hook(lambda grad: grad * 10)
        >>> x.sum().backward()
        >>> x.grad.tolist()
        [10.0, 10.0]
        """
        node = _node_for(self, "hook")
        if node.hooks is None:
            node.hooks = {}
        in_program = None if modes.builder is None else modes.builder.on_hook(self, hook)
        return RemovableHandle(node.hooks, hook, in_program)

    def requires_grad_(self: Any, requires_grad: bool = True) -> Tensor:
        """Set `requires_grad`, and return the tensor."""
        self.requires_grad = requires_grad
        return self  # type: ignore[no-any-return]

    def detach_(self: Any) -> Tensor:
        """Take this tensor out of the gradient graph, as a leaf that needs no gradient."""
        return self.requires_grad_(False) if self.is_leaf else rebind(self, views.detach(self))

    detach = views.detach
    clear_grad = clear_gradient
    _gradient, _backward = gradient, backward  # as Paddle 1.2 spelled them

    # Ops

    __hash__ = object.__hash__

    def __eq__(self: Any, other: Any) -> Tensor:  # type: ignore[override]
        return logic.equal(self, other) if arithmetic.is_operand(other) else NotImplemented

    def __ne__(self: Any, other: Any) -> Tensor:  # type: ignore[override]
        return logic.not_equal(self, other) if arithmetic.is_operand(other) else NotImplemented

    @property
    def T(self: Any) -> Tensor:  # noqa: N802 - Paddle's name
        """A view with the axes reversed."""
        return manipulation.permute(self, tuple(range(self.ndim))[::-1])

    @property
    def mT(self: Any) -> Tensor:  # noqa: N802 - Paddle's name
        """A view with the last two axes swapped."""
        return manipulation.transpose(self, -2, -1)

    def apply(self: Any, func: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `func(self)`. The function gets the whole tensor, not one element at a time."""
        return func(self)

    def apply_(self: Any, func: Callable[[Tensor], Tensor]) -> Tensor:
        """Overwrite this tensor with `func(self)`, which must have its shape, and return it."""
        return inplace.update(func, self)

    # Other dtypes

    def type_as(self: Any, other: Tensor) -> Tensor:
        """Convert to the dtype of `other`, as `astype` does."""
        return manipulation.astype(self, dtype_of(other))

    bool = _converting_to("bool")
    uint8 = byte = _converting_to("uint8")
    int8 = char = _converting_to("int8")
    int16 = short = _converting_to("int16")
    int32 = int = _converting_to("int32")
    int64 = long = _converting_to("int64")
    float16 = half = _converting_to("float16")
    bfloat16 = _converting_to("bfloat16")
    float32 = float = _converting_to("float32")
    float64 = double = _converting_to("float64")
    complex64 = cfloat = _converting_to("complex64")
    complex128 = cdouble = _converting_to("complex128")

    # New tensors of its dtype, on its device

    new_empty = _making(creation.empty)
    new_ones = _making(creation.ones, "ones")
    new_zeros = _making(creation.zeros)

    def new_full(
        self: Any,
        size: Ints,
        fill_value: Any,
        *,
        dtype: DTypeLike | None = None,
        device: PlaceLike = None,
        requires_grad: builtins.bool = False,
    ) -> Tensor:
        """A new tensor of `fill_value`, by default with this tensor's dtype and device."""
        make = _making(functools.partial(creation.full, fill_value=fill_value))
        return make(self, size, dtype=dtype, device=device, requires_grad=requires_grad)


for _owner in TensorMethods.__mro__[-2::-1]:
    for _name, _member in vars(_owner).items():
        if callable(_member) or isinstance(_member, property):
            setattr(Tensor, _name, _member)
_named = {x for name, x in vars(FunctionMethods).items() if name[0] != "_"}
publish_methods(
    Tensor, *[name for name, x in vars(FunctionMethods).items() if callable(x) and x in _named]
)
