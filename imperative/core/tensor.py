"""Tensor: an array and its place in the gradient graph. `methods` gives it the ops."""

from __future__ import annotations

import copy
import math
import operator
from typing import TYPE_CHECKING, Any

from imperative.core import devices, dtypes, printing
from imperative.core.deferred import Deferred
from imperative.core.device_name import DeviceName
from imperative.core.dtypes import NumpyDType
from imperative.core.errors import op_error
from imperative.core.grad_node import GradFn, Node
from imperative.core.locks import locks
from imperative.core.modes import Dialect, eagerly, modes, note_graph_break
from imperative.core.names import unique_name
from imperative.core.op import Spec
from imperative.core.place import Place, place_of, resolve
from imperative.core.schema import Shape
from imperative.core.size import Count, Size
from imperative.core.storage import Storage
from imperative.core.symbolic_sizes import shown
from kernels_cpu import Array

if TYPE_CHECKING:
    from imperative.methods import TensorMethods as _Methods
else:
    _Methods = object

_new = object.__new__


class Placeholder:
    """What a tensor holds in place of an array while a static program is built.

    With a builder it is one program's variable. Without, it is state: a parameter, say, whose
    values the startup program will put into a scope, and which any program may use.
    """

    def __init__(self, spec: Spec, builder: Any = None, dialect: Dialect | None = None) -> None:
        self.shape, self.dtype, self.ndim = spec.shape, spec.dtype, spec.ndim
        self.builder, self.dialect = builder, dialect

    @property
    def device(self) -> devices.Device:
        """Only a guess, since it is up to the executor."""
        return devices.current()

    def resolve(self, tensor: Tensor) -> Tensor:
        """The tensor that has the values."""
        raise NotImplementedError


class _NotOffered:
    """One of Paddle's properties that we lack. Setting it must not pass for having an effect."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, tensor: object, owner: type | None = None) -> Any:
        if tensor is not None and self._name not in vars(tensor):  # as it may be in an old pickle
            raise AttributeError(f"Tensor.{self._name} is not offered")
        return self if tensor is None else vars(tensor)[self._name]

    def __set__(self, tensor: object, value: object) -> None:
        raise AttributeError(
            f"Tensor.{self._name} is not offered, so setting it would have no effect; "
            "docs/reference/tensor.md lists what there is"
        )


class Tensor(_Methods):
    """An n-dimensional array that records how it was computed, so that it can be differentiated.

    Make one with `to_tensor`, or with a function such as `zeros` or `randn`. Most functions of a
    tensor are also its methods, so `paddle.sum(x)` is `x.sum()`. Operators, broadcasting and
    indexing follow NumPy, except that integer indices apply before index lists. A method whose name
    ends in an underscore works in place.

    >>> x = paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]], stop_gradient=False)
    >>> (x[0] + 10).tolist()
    [11.0, 12.0]
    >>> (x * x).sum().backward()
    >>> x.grad.tolist()
    [[2.0, 4.0], [6.0, 8.0]]
    """

    _data: Array
    _storage: Storage
    # Defaults live on the class, since every op makes a tensor and most never change them.
    _stop_gradient: bool = True
    _node: Node | None = None
    _view: Any = None  # a `views.View`
    _logical: Array | None = None  # views only: see `views.logical_layout`
    _shape: tuple[int, ...] | None = None  # while it is traced with symbolic sizes
    _sizes: Any = None  # for a result of `shape`, or a part of one: what it stands for
    _name: str | None = None
    _former: Tensor | None = None  # what this object was before `rebind`
    persistable = False

    __array_priority__ = 100  # array + tensor is a tensor

    # What it is

    @property
    def shape(self) -> Size:
        """The size of each axis, as a list.

        A 0-D tensor has the shape `[]`. In a static program, a size that may vary is -1, and
        `paddle.shape` gives its value at run time.

        >>> paddle.zeros([2, 3]).shape
        [2, 3]
        """
        if self._shape is None and not isinstance(self._data, Placeholder):
            return Size(self._data.shape)
        return Size(map(shown, shape_of(self)))

    @property
    def ndim(self) -> int:
        """The number of axes.

        >>> paddle.zeros([2, 3]).ndim, paddle.to_tensor(5).ndim
        (2, 0)
        """
        return self._data.ndim

    @property
    def size(self) -> int:
        """The number of elements.

        It can also be called, as in PyTorch: `size()` is the shape, and `size(axis)` the size of
        one axis.

        >>> x = paddle.zeros([2, 3])
        >>> x.size, x.size(), x.size(1)
        (6, [2, 3], 3)
        """
        count = size_of(self)
        if type(count) is not int:
            return shown(count)  # type: ignore[no-any-return]
        count = Count(count)
        count.shape = self.shape
        return count

    @property
    def dtype(self) -> dtypes.DType:
        """The type of the elements. Convert a tensor to another with `astype`.

        >>> paddle.to_tensor([1.5]).dtype, paddle.to_tensor([1]).dtype
        (paddle.float32, paddle.int64)
        """
        return dtypes.PUBLIC[self._data.dtype]

    @property
    def place(self) -> Place:
        """The device that holds the values, as a `CPUPlace` or a `CUDAPlace`."""
        return place_of(self._data.device)

    @property
    def device(self) -> DeviceName:
        """The device that holds the values, as a string: "cpu" or "cuda:N"."""
        return DeviceName(str(self._data.device).replace("gpu", "cuda"))

    @property
    def is_cuda(self) -> bool:
        """Whether the tensor is on a GPU."""
        return self.place.is_gpu_place()

    @property
    def itemsize(self) -> int:
        """The size of one element, in bytes."""
        return int(self._data.dtype.itemsize)

    @property
    def name(self) -> str:
        """A label for messages, graphs and programs. By default, a unique one is generated."""
        if not self._name:
            with locks.write:
                self._name = self._name or unique_name("generated_tensor")
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name
        if self._node is not None:
            self._node.name = name

    def dim(self) -> int:
        """The number of axes, which `ndim` gives too.

        >>> paddle.zeros([2, 3]).dim()
        2
        """
        return self.ndim

    ndimension = dim

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-D tensor has no length; read its value with item()")
        return operator.index(shape_of(self)[0])

    def __repr__(self) -> str:
        if has_no_values(self):
            return f"Variable({self.name}: {spec_of(self)}, stop_gradient={self.stop_gradient})"
        indent = " " * len("Tensor(")
        values = printing.as_text(self.numpy(), indent)
        return (
            f"Tensor(shape={self.shape}, dtype={self._data.dtype}, place={self.place}, "
            f"stop_gradient={self.stop_gradient},\n{indent}{values})"
        )

    # Reading its values

    def numpy(self) -> Array:
        """Copy the values into a NumPy array with the same shape and dtype.

        It works on any device, and on a tensor that needs a gradient. A trace cannot repeat what
        Python does with the values, so under `jit.to_static` it is a graph break.

        >>> paddle.to_tensor([1.0, 2.0]).numpy()
        array([1., 2.], dtype=float32)
        """
        data = resolved(self)._data
        array: Array = devices.kernels_of(data).to_host(data)
        note_graph_break("reads a tensor's value", array)
        return array if modes.dialect is None else modes.dialect.on_numpy(array)

    _numpy = numpy  # as Paddle 1.2 spelled it

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers, or as one number if the tensor is 0-D."""
        return self.numpy().tolist()

    def item(self, *index: int) -> Any:
        """The only element, or the one at `index`, as a Python number.

        `index` is a position in the flattened tensor, or a coordinate for each axis.

        >>> x = paddle.to_tensor([[1, 2], [3, 4]])
        >>> x.sum().item(), x.item(1, 0)
        (10, 3)
        """
        if not index and math.prod(self._data.shape) != 1:
            raise ValueError(
                f"a tensor of shape {self.shape} is not one number; "
                "index it, or reduce it with sum(), any() or all()"
            )
        return self.numpy().item(*index)

    def __bool__(self) -> bool:
        return bool(self.item()) if modes.dialect is None else modes.dialect.truth(self)

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if math.prod(self._data.shape) != 1:
            raise TypeError(f"a tensor of shape {self.shape} is not one integer")
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.ndim else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles keep the values and settings, and leave the graph behind."""
        rebuilt = Tensor.__annotations__.keys() - {"_name"}
        settings = {key: value for key, value in vars(self).items() if key not in rebuilt}
        note_graph_break("copies or pickles a tensor; clone() can be traced")
        data = resolved(self)._data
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
            self._view.refresh(self)
        return None if self._stop_gradient else self._node

    def _own_node(self) -> Node:
        """A leaf's is made when it is first needed, by one thread."""
        if self._node is None:
            with locks.write:
                self._node = self._node or Node()
        return self._node

    @property
    def stop_gradient(self) -> bool:
        """True if no gradient is computed for this tensor, or through it.

        It is True for a new tensor, and False for a trainable parameter. A floating-point result
        has False if one of its inputs does, except under `no_grad`. Set it to False to get the
        gradient of an input, or to True to freeze a parameter.

        >>> x, w = paddle.ones([2]), paddle.ones([2])
        >>> w.stop_gradient = False
        >>> (x * 2).stop_gradient, (x * w).stop_gradient
        (True, False)
        """
        return self._source() is None

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if modes.builder is not None:
            modes.builder.on_stop_gradient(self, bool(stop))
        if bool(stop) == self.stop_gradient:
            self._view = None if stop else self._view  # or a write to its base could revive it
            return
        node = self._own_node()
        self._stop_gradient, self._view = bool(stop), None
        if self.is_leaf:
            node.keeps_grad, node.name = not stop, self._name or ""
        elif modes.dialect is not None and modes.builder is None:
            modes.dialect.on_stop_gradient(node, bool(stop))

    @property
    def requires_grad(self) -> bool:
        """The opposite of `stop_gradient`. Setting either one changes both."""
        return not self.stop_gradient

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.stop_gradient = not requires_grad

    @property
    def is_leaf(self) -> bool:
        """Whether no op in the gradient graph made this tensor, as for a parameter or an input."""
        self._source()
        return self._node is None or not self._node.parents

    @property
    def grad_fn(self) -> GradFn | None:
        """The node of the gradient graph that made this tensor, or None for a leaf.

        The node has `name()`, which is that of the function that was called, and `next_functions`,
        which lists the nodes that it passes gradients on to. `grad_graph` shows the whole graph.

        >>> x = to_tensor([[1.0, 2.0]], stop_gradient=False)
        >>> F.layer_norm(x, 2).grad_fn.name(), x.grad_fn
        ('layer_norm', None)
        """
        node = self._source()
        return GradFn(node) if node is not None and node.parents else None


for _name in (
    *("block", "grad_", "inplace_version", "layout", "num_shard", "offset"),
    *("placements", "process_mesh", "type"),
):
    setattr(Tensor, _name, _NotOffered(_name))


def _rebuild(kind: type[Tensor], data: Array, stop_gradient: bool, place: str = "cpu") -> Tensor:
    result = object.__new__(kind)
    result._data, result._storage = devices.moved(devices.copied(data), resolve(place)), Storage()
    result.stop_gradient = stop_gradient
    return result


def wrap(data: Array, storage: Storage | None = None) -> Tensor:
    """A tensor that takes over an array, without a copy."""
    result = _new(Tensor)
    result._data, result._storage = data, storage or Storage()
    return result


def not_a_tensor(value: object) -> TypeError:
    return op_error(
        TypeError, f"expected a Tensor, got {type(value).__name__}; convert it with to_tensor"
    )


def shape_of(x: Tensor) -> Shape:
    """In a program or trace, sizes may be symbolic."""
    try:
        return x._shape or x._data.shape
    except AttributeError:
        raise not_a_tensor(x) from None


def size_of(x: Tensor) -> int:
    return math.prod(shape_of(x))


def dtype_of(x: Tensor) -> NumpyDType:
    try:
        return x._data.dtype
    except AttributeError:
        raise not_a_tensor(x) from None


def spec_of(x: Tensor) -> Spec:
    """With the real sizes, even in a trace."""
    return Spec(x._data.shape, x._data.dtype)


def has_no_values(x: Tensor) -> bool:
    return isinstance(x._data, Placeholder)


def resolved(x: Tensor) -> Tensor:
    """`x` with an array, or if its values are in a scope, the tensor there."""
    if isinstance(data := x._data, Deferred):
        x._data = data.computed()
        x._logical = x._data if x._logical is data else x._logical
    return x._data.resolve(x) if isinstance(x._data, Placeholder) else x


def is_statistic(x: Tensor) -> bool:
    """A batch norm's, which has no gradient even if a script has unfrozen all parameters."""
    return getattr(x, "_is_statistic", False)
