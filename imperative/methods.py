"""Tensor's methods and operators. They are attached at import, so that `core` imports no op."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from imperative.autograd import engine
from imperative.core import views
from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.grad_node import Node, RemovableHandle
from imperative.core.locks import locks
from imperative.core.modes import building, eagerly, modes, note_graph_break
from imperative.core.place import PlaceLike
from imperative.core.storage import Storage
from imperative.core.tensor import Tensor
from imperative.ir.static_builder import setting
from imperative.ops import (
    arithmetic,
    creation,
    dlpack,
    gathering,
    indexing,
    inplace,
    joining,
    linalg,
    logic,
    manipulation,
    ordering,
    random,
    rearranging,
    reduction,
    transfer,
    unary,
)
from kernels_cpu import Array


def _reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: function(other, self)


def _node_for(x: Tensor, purpose: str) -> Node:
    if (node := x._source()) is None:
        raise op_error(
            RuntimeError, f"a tensor with stop_gradient=True has no gradient to {purpose}"
        )
    return node


class TensorMethods:
    """To a type checker, this is Tensor's base class."""

    def __init__(self: Any, value: Any, place: PlaceLike = None) -> None:
        if isinstance(value, Tensor) and modes.builder is not None:
            modes.builder.graph_break("makes a Tensor of a tensor; to_tensor can be traced")
        self._data = eagerly(creation.to_tensor, value, place=place)._data
        self._storage = Storage()

    # Its values

    @property
    def data(self: Any) -> Tensor:
        """`detach()`. Assigning to it is `set_value`."""
        return views.detach(self)

    @data.setter
    def data(self: Any, value: Tensor) -> None:
        self.set_value(value)

    def set_value(x: Any, value: Any) -> None:  # noqa: N805 - its public name
        """Overwrite the values with a copy of `value`, outside the gradient graph."""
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
        """The sum of the gradients since the last `clear_grad`, for a leaf or `retain_grads`."""
        node = self._node
        builder = engine.gradient_builder("reads a gradient", node)
        if node is not None and node.grad is None and node.is_cleared:
            with locks.update, building(builder):
                if node.grad is None:  # another thread may have left one meanwhile
                    node.grad = creation.zeros_like(self)
        return None if node is None else node.grad

    @grad.setter
    def grad(self: Any, grad: Tensor | None) -> None:
        node = self._own_node()
        engine.gradient_builder("sets a gradient", node)
        if grad is not None:
            grad = engine.conforming(grad, self, "grad").detach().clone()
        with locks.update:
            node.grad, node.is_cleared = grad, False

    def gradient(self) -> Array | None:
        """`grad` as a NumPy array."""
        return None if self.grad is None else self.grad.numpy()

    def clear_gradient(self: Any, set_to_zero: bool = True) -> None:
        """Make an existing gradient zero, or None."""
        node = self._node
        engine.gradient_builder("clears a gradient", node)
        if node is not None:
            with locks.update:
                node.is_cleared = set_to_zero and (node.is_cleared or node.grad is not None)
                node.grad = None

    def backward(self: Any, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
        """Add the gradient of this tensor's sum, weighted by `grad_tensor`, to the leaves."""
        given = grad_tensor if modes.dialect is None else modes.dialect.on_seed(grad_tensor)
        engine.accumulate([(self, given)], retain_graph)

    def retain_grads(self: Any) -> None:
        """Have `backward` fill this tensor's `grad` although it is not a leaf."""
        note_graph_break("calls retain_grads")
        _node_for(self, "retain").keeps_grad = True

    def register_hook(self: Any, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call `hook` with this tensor's gradient. A tensor that it returns replaces that."""
        node = _node_for(self, "hook")
        if node.hooks is None:
            node.hooks = {}
        in_program = None if modes.builder is None else modes.builder.on_hook(self, hook)
        return RemovableHandle(node.hooks, hook, in_program)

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
        return manipulation.transpose(self, range(self.ndim)[::-1])

    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    gather = indexing.gather
    index_select = indexing.index_select
    nonzero = indexing.nonzero
    where = indexing.where

    add = __add__ = arithmetic.add
    __radd__ = _reflected(arithmetic.add)
    subtract = __sub__ = arithmetic.subtract
    __rsub__ = _reflected(arithmetic.subtract)
    multiply = __mul__ = arithmetic.multiply
    __rmul__ = _reflected(arithmetic.multiply)
    divide = __truediv__ = div = arithmetic.divide
    __rtruediv__ = _reflected(arithmetic.divide)
    floor_divide = __floordiv__ = arithmetic.floor_divide
    __rfloordiv__ = _reflected(arithmetic.floor_divide)
    remainder = __mod__ = mod = arithmetic.remainder
    __rmod__ = _reflected(arithmetic.remainder)
    pow = __pow__ = arithmetic.pow
    __rpow__ = _reflected(arithmetic.pow)
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    clip = clamp = arithmetic.clip
    scale = arithmetic.scale
    lerp = arithmetic.lerp

    matmul = __matmul__ = linalg.matmul
    __rmatmul__ = _reflected(linalg.matmul)
    mm = linalg.mm
    bmm = linalg.bmm
    t = linalg.t
    mv = linalg.mv
    dot = linalg.dot
    addmm = linalg.addmm
    inverse = linalg.inverse
    norm = linalg.norm
    outer = linalg.outer

    bitwise_and = __and__ = logic.bitwise_and
    __rand__ = _reflected(logic.bitwise_and)
    bitwise_or = __or__ = logic.bitwise_or
    __ror__ = _reflected(logic.bitwise_or)
    bitwise_xor = __xor__ = logic.bitwise_xor
    __rxor__ = _reflected(logic.bitwise_xor)
    bitwise_not = __invert__ = logic.bitwise_not
    equal = logic.equal
    not_equal = logic.not_equal
    less_than = __lt__ = logic.less_than
    less_equal = __le__ = logic.less_equal
    greater_than = __gt__ = logic.greater_than
    greater_equal = __ge__ = logic.greater_equal
    logical_and = logic.logical_and
    logical_or = logic.logical_or
    logical_not = logic.logical_not
    isnan = logic.isnan
    isinf = logic.isinf
    isfinite = logic.isfinite
    allclose = logic.allclose
    equal_all = logic.equal_all
    isclose = logic.isclose

    neg = __neg__ = unary.neg
    abs = __abs__ = unary.abs
    sign = unary.sign
    floor = unary.floor
    ceil = unary.ceil
    round = unary.round
    exp = unary.exp
    log = unary.log
    sqrt = unary.sqrt
    rsqrt = unary.rsqrt
    square = unary.square
    sin = unary.sin
    cos = unary.cos
    tanh = unary.tanh
    sigmoid = unary.sigmoid
    log1p = unary.log1p
    expm1 = unary.expm1
    log2 = unary.log2
    log10 = unary.log10
    erf = unary.erf
    reciprocal = unary.reciprocal
    tan = unary.tan

    sum = reduction.sum
    mean = reduction.mean
    var = reduction.var
    std = reduction.std
    max = reduction.max
    min = reduction.min
    argmax = reduction.argmax
    argmin = reduction.argmin
    any = reduction.any
    all = reduction.all
    logsumexp = reduction.logsumexp
    prod = reduction.prod

    __dlpack__ = dlpack.dlpack
    __dlpack_device__ = dlpack.dlpack_device

    cpu = transfer.cpu
    cuda = transfer.cuda
    to = transfer.to

    cast = manipulation.cast
    astype = manipulation.astype
    clone = manipulation.clone
    reshape = manipulation.reshape
    flatten = manipulation.flatten
    squeeze = manipulation.squeeze
    unsqueeze = manipulation.unsqueeze
    transpose = manipulation.transpose
    expand = broadcast_to = manipulation.expand
    expand_as = manipulation.expand_as
    permute = manipulation.reorder
    view = manipulation.view

    split = joining.split
    chunk = joining.chunk

    copy_ = inplace.copy_
    fill_ = inplace.fill_
    zero_ = inplace.zero_
    add_ = inplace.add_
    subtract_ = inplace.subtract_
    multiply_ = inplace.multiply_
    divide_ = inplace.divide_
    scale_ = inplace.scale_
    clip_ = inplace.clip_
    masked_fill_ = inplace.masked_fill_
    floor_ = inplace.floor_
    uniform_ = inplace.uniform_
    normal_ = inplace.normal_

    is_floating_point = creation.is_floating_point
    numel = creation.numel

    bernoulli = random.bernoulli
    multinomial = random.multinomial

    argsort = ordering.argsort
    sort = ordering.sort
    topk = ordering.topk
    kthvalue = ordering.kthvalue
    cumsum = ordering.cumsum
    median = ordering.median
    unique = ordering.unique

    take_along_axis = gathering.take_along_axis
    put_along_axis = gathering.put_along_axis
    index_sample = gathering.index_sample
    gather_nd = gathering.gather_nd
    scatter_nd_add = gathering.scatter_nd_add
    scatter = gathering.scatter
    masked_fill = gathering.masked_fill
    masked_select = gathering.masked_select

    tile = repeat = rearranging.tile
    repeat_interleave = rearranging.repeat_interleave
    flip = rearranging.flip
    roll = rearranging.roll
    triu = rearranging.triu
    tril = rearranging.tril
    diagonal = rearranging.diagonal
    diag = rearranging.diag
    unbind = rearranging.unbind
    slice = rearranging.slice
    unstack = rearranging.unstack
    strided_slice = rearranging.strided_slice
    rot90 = rearranging.rot90

    def float(self: Any) -> Tensor:
        return manipulation.astype(self, "float32")

    def long(self: Any) -> Tensor:
        return manipulation.astype(self, "int64")


for _name, _member in vars(TensorMethods).items():
    if callable(_member) or isinstance(_member, property):
        setattr(Tensor, _name, _member)
