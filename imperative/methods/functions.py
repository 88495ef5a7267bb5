"""The functions that are methods of Tensor too, with their operators and their forms in place."""

from collections.abc import Callable
from typing import Any

from imperative.core.tensor import Tensor
from imperative.ops import (
    arithmetic,
    classification,
    complex,
    creation,
    decompositions,
    diagonals,
    dlpack,
    draws,
    floats,
    gathering,
    grids,
    histograms,
    indexing,
    inplace,
    integer_math,
    joining,
    linalg,
    logic,
    manipulation,
    matrix_functions,
    ordering,
    products,
    random,
    rearranging,
    reduction,
    refills,
    scans,
    scattering,
    searching,
    shapes,
    slicing,
    solving,
    special,
    statistics,
    transfer,
    trigonometry,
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

    acos, acos_ = with_in_place(trigonometry.acos)
    acosh, acosh_ = with_in_place(trigonometry.acosh)
    asin, asin_ = with_in_place(trigonometry.asin)
    asinh, asinh_ = with_in_place(trigonometry.asinh)
    atan, atan_ = with_in_place(trigonometry.atan)
    atan2 = trigonometry.atan2
    atanh, atanh_ = with_in_place(trigonometry.atanh)
    cosh, cosh_ = with_in_place(trigonometry.cosh)
    deg2rad = trigonometry.deg2rad
    hypot, hypot_ = with_in_place(trigonometry.hypot)
    rad2deg = trigonometry.rad2deg
    sinc, sinc_ = with_in_place(trigonometry.sinc)
    sinh, sinh_ = with_in_place(trigonometry.sinh)
    stanh = trigonometry.stanh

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
    dsplit = joining.dsplit
    hsplit = joining.hsplit
    split = joining.split
    split_with_sizes = joining.split_with_sizes
    stack = joining.stack
    tensor_split = joining.tensor_split
    vsplit = joining.vsplit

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
    amax = reduction.amax
    amin = reduction.amin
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
    isneginf = logic.isneginf
    isposinf = logic.isposinf
    less_equal, less_equal_ = with_in_place(logic.less_equal, convert)
    less_than, less_than_ = with_in_place(logic.less_than, convert)
    logical_and, logical_and_ = with_in_place(logic.logical_and, convert)
    logical_not, logical_not_ = with_in_place(logic.logical_not, convert)
    logical_or, logical_or_ = with_in_place(logic.logical_or, convert)
    logical_xor, logical_xor_ = with_in_place(logic.logical_xor, convert)
    not_equal, not_equal_ = with_in_place(logic.not_equal, convert)

    angle = complex.angle
    as_complex = complex.as_complex
    as_real = complex.as_real
    conj = complex.conj
    imag = complex.imag
    is_complex = complex.is_complex
    isreal = complex.isreal
    polar = complex.polar
    real = complex.real
    sgn = complex.sgn
    view_as_complex = complex.view_as_complex
    view_as_real = complex.view_as_real

    argsort = ordering.argsort
    cumsum, cumsum_ = with_in_place(ordering.cumsum, convert)
    kthvalue = ordering.kthvalue
    median = ordering.median
    msort = ordering.msort
    sort = ordering.sort
    topk = ordering.topk
    unique = ordering.unique
    unique_consecutive = ordering.unique_consecutive

    argwhere = gathering.argwhere
    gather_nd = gathering.gather_nd
    index_sample = gathering.index_sample
    masked_fill, masked_fill_ = with_in_place(gathering.masked_fill)
    masked_select = gathering.masked_select
    multiplex = gathering.multiplex
    put_along_axis, put_along_axis_ = with_in_place(gathering.put_along_axis)
    scatter, scatter_ = with_in_place(gathering.scatter)
    scatter_nd_add = gathering.scatter_nd_add
    shard_index = gathering.shard_index
    take = gathering.take
    take_along_axis = gathering.take_along_axis

    as_strided = slicing.as_strided
    narrow = slicing.narrow
    unfold = slicing.unfold

    astype = manipulation.astype
    cast, cast_ = with_in_place(manipulation.cast, convert)
    clone = manipulation.clone
    expand = manipulation.expand
    expand_as = manipulation.expand_as
    flatten, flatten_ = with_in_place(manipulation.flatten, replace)
    matrix_transpose = manipulation.matrix_transpose
    moveaxis = manipulation.moveaxis
    ravel = manipulation.ravel
    permute = manipulation.reorder
    reshape, reshape_ = with_in_place(manipulation.reshape, replace)
    squeeze, squeeze_ = with_in_place(manipulation.squeeze, replace)
    swapaxes = manipulation.swapaxes
    transpose, transpose_ = with_in_place(manipulation.transpose, replace)
    unflatten = manipulation.unflatten
    unsqueeze, unsqueeze_ = with_in_place(manipulation.unsqueeze, replace)
    view = manipulation.view
    view_as = manipulation.view_as

    atleast_1d = shapes.atleast_1d
    atleast_2d = shapes.atleast_2d
    atleast_3d = shapes.atleast_3d
    broadcast_shape = shapes.broadcast_shape
    broadcast_shapes = shapes.broadcast_shapes
    broadcast_tensors = shapes.broadcast_tensors
    is_empty = shapes.is_empty
    rank = shapes.rank

    baddbmm, baddbmm_ = with_in_place(products.baddbmm)
    cdist = products.cdist
    cross = products.cross
    inner = products.inner
    kron = products.kron
    multi_dot = products.multi_dot
    tensordot = products.tensordot

    bernoulli = random.bernoulli
    multinomial = random.multinomial

    bernoulli_ = refills.bernoulli_
    cauchy_ = refills.cauchy_
    exponential_ = refills.exponential_
    geometric_ = refills.geometric_
    log_normal_ = refills.log_normal_
    normal_ = refills.normal_
    random_ = refills.random_
    uniform_ = refills.uniform_

    bincount = histograms.bincount
    histogram = histograms.histogram
    histogram_bin_edges = histograms.histogram_bin_edges
    histogramdd = histograms.histogramdd

    bitwise_left_shift, bitwise_left_shift_ = with_in_place(integer_math.bitwise_left_shift)
    bitwise_right_shift, bitwise_right_shift_ = with_in_place(integer_math.bitwise_right_shift)
    gcd, gcd_ = with_in_place(integer_math.gcd)
    increment = integer_math.increment
    lcm, lcm_ = with_in_place(integer_math.lcm)

    block_diag = diagonals.block_diag
    diag_embed = diagonals.diag_embed
    diagflat = diagonals.diagflat
    diagonal_scatter = diagonals.diagonal_scatter
    fill_diagonal_tensor, fill_diagonal_tensor_ = with_in_place(diagonals.fill_diagonal_tensor)
    trace = diagonals.trace

    bucketize = searching.bucketize
    isin = searching.isin

    cholesky = solving.cholesky
    cholesky_inverse = solving.cholesky_inverse
    cholesky_solve = solving.cholesky_solve
    lu = solving.lu
    lu_unpack = solving.lu_unpack
    solve = solving.solve

    combinations = grids.combinations
    vander = grids.vander

    cond = matrix_functions.cond
    corrcoef = matrix_functions.corrcoef
    cov = matrix_functions.cov
    lstsq = matrix_functions.lstsq
    matrix_power = matrix_functions.matrix_power
    pinv = matrix_functions.pinv
    slogdet = matrix_functions.slogdet

    copy_ = inplace.copy_
    fill_ = inplace.fill_
    fill_diagonal_ = inplace.fill_diagonal_
    resize_ = inplace.resize_
    where_ = inplace.where_
    zero_ = inplace.zero_

    copysign, copysign_ = with_in_place(floats.copysign)
    fmax = floats.fmax
    fmin = floats.fmin
    frac, frac_ = with_in_place(floats.frac)
    frexp = floats.frexp
    heaviside = floats.heaviside
    ldexp, ldexp_ = with_in_place(floats.ldexp)
    nan_to_num, nan_to_num_ = with_in_place(floats.nan_to_num)
    nextafter = floats.nextafter
    signbit = floats.signbit
    trunc, trunc_ = with_in_place(floats.trunc)

    count_nonzero = statistics.count_nonzero
    dist = statistics.dist
    mode = statistics.mode
    nanmean = statistics.nanmean
    nanmedian = statistics.nanmedian
    nanquantile = statistics.nanquantile
    nansum = statistics.nansum
    quantile = statistics.quantile
    reduce_as = statistics.reduce_as
    renorm, renorm_ = with_in_place(statistics.renorm)

    cpu = transfer.cpu
    cuda = transfer.cuda
    to = transfer.to

    cummax = scans.cummax
    cummin = scans.cummin
    cumprod, cumprod_ = with_in_place(scans.cumprod, convert)
    cumulative_trapezoid = scans.cumulative_trapezoid
    diff = scans.diff
    logcumsumexp = scans.logcumsumexp
    trapezoid = scans.trapezoid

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

    digamma, digamma_ = with_in_place(special.digamma)
    erfinv, erfinv_ = with_in_place(special.erfinv)
    gammainc, gammainc_ = with_in_place(special.gammainc)
    gammaincc, gammaincc_ = with_in_place(special.gammaincc)
    i0, i0_ = with_in_place(special.i0)
    i0e = special.i0e
    i1 = special.i1
    i1e = special.i1e
    lgamma, lgamma_ = with_in_place(special.lgamma)
    logaddexp = special.logaddexp
    logit, logit_ = with_in_place(special.logit)
    multigammaln, multigammaln_ = with_in_place(special.multigammaln)
    polygamma, polygamma_ = with_in_place(special.polygamma)

    eig = decompositions.eig
    eigvals = decompositions.eigvals
    eigvalsh = decompositions.eigvalsh
    householder_product = decompositions.householder_product
    ormqr = decompositions.ormqr
    pca_lowrank = decompositions.pca_lowrank
    qr = decompositions.qr
    svd_lowrank = decompositions.svd_lowrank

    gather = indexing.gather
    index_select = indexing.index_select
    nonzero = indexing.nonzero
    where = indexing.where

    index_add, index_add_ = with_in_place(scattering.index_add)
    index_fill, index_fill_ = with_in_place(scattering.index_fill)
    index_put, index_put_ = with_in_place(scattering.index_put)
    masked_scatter, masked_scatter_ = with_in_place(scattering.masked_scatter)
    scatter_add, scatter_add_ = with_in_place(scattering.scatter_add)
    scatter_nd = scattering.scatter_nd
    scatter_reduce = scattering.scatter_reduce
    select_scatter = scattering.select_scatter
    slice_scatter = scattering.slice_scatter

    is_floating_point = creation.is_floating_point
    is_integer = creation.is_integer
    is_tensor = creation.is_tensor
    numel = creation.numel

    softmax = classification.softmax

    top_p_sampling = draws.top_p_sampling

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
    swapdims = swapaxes
    take_along_dim = take_along_axis
    gammaln = lgamma
    gammaln_ = lgamma_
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
    __lshift__, __rlshift__ = bitwise_left_shift, _reflected(bitwise_left_shift)
    __rshift__, __rrshift__ = bitwise_right_shift, _reflected(bitwise_right_shift)
    __xor__, __rxor__ = bitwise_xor, _reflected(bitwise_xor)
    __and__, __rand__ = bitwise_and, _reflected(bitwise_and)
    __or__, __ror__ = bitwise_or, _reflected(bitwise_or)
    __dlpack__, __dlpack_device__ = dlpack.dlpack, dlpack.dlpack_device
