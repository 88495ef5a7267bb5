"""The ops as Tensor's methods and operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from imperative.ops import (
    arithmetic,
    creation,
    derived,
    gathering,
    indexing,
    inplace,
    joining,
    linalg,
    logic,
    manipulation,
    norms,
    ordering,
    rearranging,
    reduction,
    sampling,
    sharing,
    transfer,
    unary,
)

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor


def _reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: function(other, self)


class OpMethods:
    """Tensor's base class."""

    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem

    add = arithmetic.add
    __add__ = arithmetic.add
    __radd__ = _reflected(arithmetic.add)
    subtract = arithmetic.subtract
    __sub__ = arithmetic.subtract
    __rsub__ = _reflected(arithmetic.subtract)
    multiply = arithmetic.multiply
    __mul__ = arithmetic.multiply
    __rmul__ = _reflected(arithmetic.multiply)
    divide = arithmetic.divide
    __truediv__ = arithmetic.divide
    __rtruediv__ = _reflected(arithmetic.divide)
    floor_divide = arithmetic.floor_divide
    __floordiv__ = arithmetic.floor_divide
    __rfloordiv__ = _reflected(arithmetic.floor_divide)
    remainder = arithmetic.remainder
    __mod__ = arithmetic.remainder
    mod = arithmetic.remainder
    __rmod__ = _reflected(arithmetic.remainder)
    pow = arithmetic.pow
    __pow__ = arithmetic.pow
    __rpow__ = _reflected(arithmetic.pow)
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    clip = arithmetic.clip
    scale = arithmetic.scale

    matmul = linalg.matmul
    __matmul__ = linalg.matmul
    __rmatmul__ = _reflected(linalg.matmul)
    mm = linalg.mm
    bmm = linalg.bmm
    t = linalg.t

    bitwise_and = logic.bitwise_and
    __and__ = logic.bitwise_and
    __rand__ = _reflected(logic.bitwise_and)
    bitwise_or = logic.bitwise_or
    __or__ = logic.bitwise_or
    __ror__ = _reflected(logic.bitwise_or)
    bitwise_xor = logic.bitwise_xor
    __xor__ = logic.bitwise_xor
    __rxor__ = _reflected(logic.bitwise_xor)
    bitwise_not = logic.bitwise_not
    __invert__ = logic.bitwise_not
    equal = logic.equal
    not_equal = logic.not_equal
    less_than = logic.less_than
    __lt__ = logic.less_than
    less_equal = logic.less_equal
    __le__ = logic.less_equal
    greater_than = logic.greater_than
    __gt__ = logic.greater_than
    greater_equal = logic.greater_equal
    __ge__ = logic.greater_equal
    logical_and = logic.logical_and
    logical_or = logic.logical_or
    logical_not = logic.logical_not
    isnan = logic.isnan
    isinf = logic.isinf
    isfinite = logic.isfinite
    allclose = logic.allclose
    equal_all = logic.equal_all

    neg = unary.neg
    __neg__ = unary.neg
    abs = unary.abs
    __abs__ = unary.abs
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

    __dlpack__ = sharing.dlpack
    __dlpack_device__ = sharing.dlpack_device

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
    expand = manipulation.expand
    expand_as = manipulation.expand_as

    split = joining.split
    chunk = joining.chunk

    gather = indexing.gather
    index_select = indexing.index_select
    nonzero = indexing.nonzero
    where = indexing.where

    set_value = inplace.set_value
    copy_ = inplace.copy_
    fill_ = inplace.fill_
    zero_ = inplace.zero_
    add_ = inplace.add_
    subtract_ = inplace.subtract_
    multiply_ = inplace.multiply_
    divide_ = inplace.divide_
    scale_ = inplace.scale_
    clip_ = inplace.clip_

    log1p = unary.log1p
    expm1 = unary.expm1
    log2 = unary.log2
    log10 = unary.log10
    erf = unary.erf
    reciprocal = unary.reciprocal

    mv = linalg.mv
    dot = linalg.dot
    addmm = linalg.addmm
    inverse = linalg.inverse

    is_floating_point = creation.is_floating_point
    numel = creation.numel

    bernoulli = sampling.bernoulli
    multinomial = sampling.multinomial

    argsort = ordering.argsort
    sort = ordering.sort
    topk = ordering.topk
    cumsum = ordering.cumsum

    take_along_axis = gathering.take_along_axis
    put_along_axis = gathering.put_along_axis
    index_sample = gathering.index_sample
    gather_nd = gathering.gather_nd
    scatter_nd_add = gathering.scatter_nd_add
    scatter = gathering.scatter
    masked_fill = gathering.masked_fill
    masked_select = gathering.masked_select

    tile = rearranging.tile
    repeat_interleave = rearranging.repeat_interleave
    flip = rearranging.flip
    roll = rearranging.roll
    triu = rearranging.triu
    tril = rearranging.tril
    diagonal = rearranging.diagonal
    diag = rearranging.diag
    unbind = rearranging.unbind
    slice = rearranging.slice

    norm = norms.norm
    logsumexp = norms.logsumexp
    prod = norms.prod

    clamp = arithmetic.clip
    div = arithmetic.divide
    broadcast_to = manipulation.expand
    permute = manipulation.reorder
    view = manipulation.view
    masked_fill_ = inplace.masked_fill_
    floor_ = inplace.floor_
    uniform_ = inplace.uniform_
    normal_ = inplace.normal_

    tan = derived.tan
    lerp = derived.lerp
    outer = derived.outer
    isclose = derived.isclose
    unstack = derived.unstack
    strided_slice = derived.strided_slice
    rot90 = derived.rot90
    median = derived.median
    unique = derived.unique
    repeat = rearranging.tile

    def float(self: Any) -> Tensor:
        return manipulation.astype(self, "float32")

    def long(self: Any) -> Tensor:
        return manipulation.astype(self, "int64")
