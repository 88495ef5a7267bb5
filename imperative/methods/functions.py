"""The functions that are methods of Tensor too, with their operators and their forms in place."""

from collections.abc import Callable
from typing import Any

from imperative.core.tensor import Tensor
from imperative.ops import (
    arithmetic,
    classification,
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
from imperative.ops.inplace import convert, replace, with_in_place


def _reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: function(other, self)


class FunctionMethods:
    abs, abs_ = with_in_place(unary.abs)
    ceil, ceil_ = with_in_place(unary.ceil)
    cos, cos_ = with_in_place(unary.cos)
    erf, erf_ = with_in_place(unary.erf)
    exp, exp_ = with_in_place(unary.exp)
    expm1, expm1_ = with_in_place(unary.expm1)
    floor, floor_ = with_in_place(unary.floor)
    log, log_ = with_in_place(unary.log)
    log10, log10_ = with_in_place(unary.log10)
    log1p, log1p_ = with_in_place(unary.log1p)
    log2, log2_ = with_in_place(unary.log2)
    neg, neg_ = with_in_place(unary.neg)
    reciprocal, reciprocal_ = with_in_place(unary.reciprocal)
    round, round_ = with_in_place(unary.round)
    rsqrt, rsqrt_ = with_in_place(unary.rsqrt)
    sigmoid, sigmoid_ = with_in_place(unary.sigmoid)
    sign = unary.sign
    sin, sin_ = with_in_place(unary.sin)
    sqrt, sqrt_ = with_in_place(unary.sqrt)
    square, square_ = with_in_place(unary.square)
    tan, tan_ = with_in_place(unary.tan)
    tanh, tanh_ = with_in_place(unary.tanh)

    add, add_ = with_in_place(arithmetic.add)
    clip, clip_ = with_in_place(arithmetic.clip)
    divide, divide_ = with_in_place(arithmetic.divide)
    floor_divide, floor_divide_ = with_in_place(arithmetic.floor_divide)
    lerp, lerp_ = with_in_place(arithmetic.lerp)
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    multiply, multiply_ = with_in_place(arithmetic.multiply)
    pow, pow_ = with_in_place(arithmetic.pow)
    remainder, remainder_ = with_in_place(arithmetic.remainder)
    scale, scale_ = with_in_place(arithmetic.scale)
    subtract, subtract_ = with_in_place(arithmetic.subtract)

    add_n = joining.add_n
    chunk = joining.chunk
    concat = joining.concat
    split = joining.split
    stack = joining.stack

    addmm, addmm_ = with_in_place(linalg.addmm)
    bmm = linalg.bmm
    dot = linalg.dot
    inverse = linalg.inverse
    matmul = linalg.matmul
    mm = linalg.mm
    mv = linalg.mv
    norm = linalg.norm
    outer = linalg.outer
    t, t_ = with_in_place(linalg.t, replace)

    all = reduction.all
    any = reduction.any
    argmax = reduction.argmax
    argmin = reduction.argmin
    logsumexp = reduction.logsumexp
    max = reduction.max
    mean = reduction.mean
    min = reduction.min
    prod = reduction.prod
    std = reduction.std
    sum = reduction.sum
    var = reduction.var

    allclose = logic.allclose
    bitwise_and, bitwise_and_ = with_in_place(logic.bitwise_and)
    bitwise_not, bitwise_not_ = with_in_place(logic.bitwise_not)
    bitwise_or, bitwise_or_ = with_in_place(logic.bitwise_or)
    bitwise_xor, bitwise_xor_ = with_in_place(logic.bitwise_xor)
    equal, equal_ = with_in_place(logic.equal, convert)
    equal_all = logic.equal_all
    greater_equal, greater_equal_ = with_in_place(logic.greater_equal, convert)
    greater_than, greater_than_ = with_in_place(logic.greater_than, convert)
    isclose = logic.isclose
    isfinite = logic.isfinite
    isinf = logic.isinf
    isnan = logic.isnan
    less_equal, less_equal_ = with_in_place(logic.less_equal, convert)
    less_than, less_than_ = with_in_place(logic.less_than, convert)
    logical_and, logical_and_ = with_in_place(logic.logical_and, convert)
    logical_not, logical_not_ = with_in_place(logic.logical_not, convert)
    logical_or, logical_or_ = with_in_place(logic.logical_or, convert)
    not_equal, not_equal_ = with_in_place(logic.not_equal, convert)

    argsort = ordering.argsort
    cumsum, cumsum_ = with_in_place(ordering.cumsum, convert)
    kthvalue = ordering.kthvalue
    median = ordering.median
    sort = ordering.sort
    topk = ordering.topk
    unique = ordering.unique

    astype = manipulation.astype
    cast, cast_ = with_in_place(manipulation.cast, convert)
    clone = manipulation.clone
    expand = manipulation.expand
    expand_as = manipulation.expand_as
    flatten, flatten_ = with_in_place(manipulation.flatten, replace)
    permute = manipulation.reorder
    reshape, reshape_ = with_in_place(manipulation.reshape, replace)
    squeeze, squeeze_ = with_in_place(manipulation.squeeze, replace)
    transpose, transpose_ = with_in_place(manipulation.transpose, replace)
    unsqueeze, unsqueeze_ = with_in_place(manipulation.unsqueeze, replace)
    view = manipulation.view

    bernoulli = random.bernoulli
    multinomial = random.multinomial

    copy_ = inplace.copy_
    fill_ = inplace.fill_
    normal_ = inplace.normal_
    resize_ = inplace.resize_
    uniform_ = inplace.uniform_
    where_ = inplace.where_
    zero_ = inplace.zero_

    cpu = transfer.cpu
    cuda = transfer.cuda
    to = transfer.to

    diag = rearranging.diag
    diagonal = rearranging.diagonal
    flip = rearranging.flip
    repeat_interleave = rearranging.repeat_interleave
    roll = rearranging.roll
    rot90 = rearranging.rot90
    slice = rearranging.slice
    strided_slice = rearranging.strided_slice
    tile = rearranging.tile
    tril, tril_ = with_in_place(rearranging.tril)
    triu, triu_ = with_in_place(rearranging.triu)
    unbind = rearranging.unbind
    unstack = rearranging.unstack

    gather = indexing.gather
    index_select = indexing.index_select
    nonzero = indexing.nonzero
    where = indexing.where

    gather_nd = gathering.gather_nd
    index_sample = gathering.index_sample
    masked_fill, masked_fill_ = with_in_place(gathering.masked_fill)
    masked_select = gathering.masked_select
    put_along_axis, put_along_axis_ = with_in_place(gathering.put_along_axis)
    scatter, scatter_ = with_in_place(gathering.scatter)
    scatter_nd_add = gathering.scatter_nd_add
    take_along_axis = gathering.take_along_axis

    is_floating_point = creation.is_floating_point
    is_tensor = creation.is_tensor
    numel = creation.numel

    softmax = classification.softmax

    # Second names

    div = true_divide = divide
    div_ = divide_
    mod = floor_mod = remainder
    mod_ = floor_mod_ = remainder_
    mul = multiply
    mul_ = multiply_
    sub = subtract
    sub_ = subtract_
    clamp = clip
    clamp_ = clip_
    eq = equal
    ne = not_equal
    less = lt = less_than
    less_ = less_than_
    le = less_equal
    greater = gt = greater_than
    ge = greater_equal
    negative = neg
    bitwise_invert = bitwise_not
    bitwise_invert_ = bitwise_not_
    broadcast_to = expand
    repeat = tile
    take_along_dim = take_along_axis
    reverse = flip

    # Operators

    __getitem__, __setitem__ = indexing.getitem, indexing.setitem
    __neg__, __abs__, __invert__ = neg, abs, bitwise_not
    __lt__, __le__, __gt__, __ge__ = less_than, less_equal, greater_than, greater_equal
    __add__, __radd__ = add, _reflected(add)
    __sub__, __rsub__ = subtract, _reflected(subtract)
    __mul__, __rmul__ = multiply, _reflected(multiply)
    __truediv__, __rtruediv__ = divide, _reflected(divide)
    __floordiv__, __rfloordiv__ = floor_divide, _reflected(floor_divide)
    __mod__, __rmod__ = remainder, _reflected(remainder)
    __pow__, __rpow__ = pow, _reflected(pow)
    __matmul__, __rmatmul__ = matmul, _reflected(matmul)
    __xor__, __rxor__ = bitwise_xor, _reflected(bitwise_xor)
    __and__, __rand__ = bitwise_and, _reflected(bitwise_and)
    __or__, __ror__ = bitwise_or, _reflected(bitwise_or)
    __dlpack__, __dlpack_device__ = dlpack.dlpack, dlpack.dlpack_device
