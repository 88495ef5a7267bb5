"""Reductions. An `axis` of None means all of them."""

import math

from imperative.core import dtypes
from imperative.core.arguments import Ints, axes_of, axis_of, number, one_of
from imperative.core.dispatch import apply
from imperative.core.dtypes import DTypeLike, is_floating, is_half, is_inexact
from imperative.core.errors import op_error
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_float, expect_to_fit
from imperative.core.schema import Axes, Axis, Shape, Size
from imperative.core.signatures import name_was_in_place_of
from imperative.core.symbolic_sizes import is_same, maximum
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.views import ReplaceValues
from imperative.ops.arithmetic import as_float, difference, exactly, strong_multiply
from imperative.ops.creation import ones_like
from imperative.ops.formulas import formula
from imperative.ops.indexing import narrow
from imperative.ops.inplace import into
from imperative.ops.joining import concat
from imperative.ops.manipulation import astype, broadcast, squeeze, with_shape
from imperative.ops.promotion import in_float32

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "logsumexp", "max", "mean", "min", "prod",
    "std", "sum", "var",
]  # fmt: skip


def reduced_shape(shape: Shape, axes: Shape, keepdim: bool) -> Shape:
    return tuple([1 if i in axes else n for i, n in enumerate(shape) if keepdim or i not in axes])


def _with_axes(reduced: Tensor, shape: Shape, axes: Shape) -> Tensor:
    """Make a result broadcast against the tensor that it came from."""
    if reduced.ndim in (0, len(shape)):
        return reduced
    return with_shape(reduced, reduced_shape(shape, axes, keepdim=True))


class ReduceSum(Op):
    def infer(x: Spec, *, axes: Axes, keepdim: bool) -> Spec:
        return Spec(reduced_shape(x.shape, axes, keepdim), x.dtype)

    def grad_x(dout: Tensor, x_spec: Spec, axes: Shape) -> Tensor:
        return broadcast(_with_axes(dout, x_spec.shape, axes), x_spec.shape)


class Extreme(Op, abstract=True):
    def infer(x: Spec, *, axes: Axes, keepdim: bool) -> Spec:
        if 0 in [x.shape[axis] for axis in axes]:
            raise op_error(ValueError, f"axes {list(axes)} of {x} must hold at least one element")
        return Spec(reduced_shape(x.shape, axes, keepdim), x.dtype)

    def grad_x(dout: Tensor, x: Tensor, out: Tensor, axes: Shape) -> Tensor:
        shape = shape_of(x)
        return _extreme_grad(_with_axes(dout, shape, axes), x, _with_axes(out, shape, axes), *axes)


@formula
def _extreme_grad(dout: Tensor, x: Tensor, out: Tensor, *axes: int) -> Tensor:
    chosen = astype(x == out, dtype_of(x))
    return strong_multiply(chosen, dout / apply(ReduceSum, chosen, axes=axes, keepdim=True))


class ReduceMax(Extreme): ...


class ReduceMin(Extreme): ...


class ReduceProd(Op):
    """It keeps the axes. Differentiated as rounds of products, it is right at zeros too."""

    saved_as = "reduce_prod"  # the rounds depend on the sizes

    def infer(x: Spec, *, axes: Axes) -> Spec:
        return Spec(reduced_shape(x.shape, axes, keepdim=True), common_float(x))

    def decompose(x: Tensor, *, axes: Shape) -> Tensor:
        return _product_in_rounds(x, axes)


def _product_in_rounds(x: Tensor, axes: Shape) -> Tensor:
    for axis in axes:
        while (size := int(shape_of(x)[axis])) != 1:
            if size % 2 or not size:
                x = concat([x, ones_like(x.sum(axis, dtype_of(x), keepdim=True))], axis)
            else:
                before = (slice(None),) * axis
                # Made dense here, the factors need no second copy in the backward pass.
                x = strong_multiply(*[x[(*before, slice(i, None, 2))].clone() for i in (0, 1)])
    return x


class ArgExtreme(Op):
    def infer(x: Spec, *, axis: Axis, keepdim: bool, largest: bool) -> Spec:
        return Spec(Extreme.infer(x, axes=(axis,), keepdim=keepdim).shape, dtypes.INT64)


def unit_near(size: Tensor) -> Tensor:
    """`size`, or the nearest number that is safe to divide by. It is a constant to the gradient."""
    limits = dtypes.finfo(dtype_of(size))
    return size.detach().clip(float(limits.tiny), float(limits.max))


@formula
def _quotient_times(x: Tensor, divisor: Tensor, factor: Tensor) -> Tensor:
    return strong_multiply(x / divisor, factor)


class RootSumSquares(Op):
    """sqrt(sum(x * x) / divisor), also if squares leave the dtype's range. It keeps the axes.

    Where it is 0, so is its gradient.
    """

    saved_as = "root_sum_squares"

    def infer(x: Spec, *, axes: Axes, divisor: Size) -> Spec:
        return Spec(reduced_shape(x.shape, axes, keepdim=True), common_float(x))

    def grad_x(dout: Tensor, x: Tensor, out: Tensor, divisor: int) -> Tensor:
        is_zero, finite = out == 0, out.minimum(float(dtypes.finfo(dtype_of(out)).max))
        return _quotient_times(x, is_zero.where(1, finite), is_zero.where(0, dout / divisor))

    def decompose(x: Tensor, *, axes: Shape, divisor: int) -> Tensor:
        if 0 in [shape_of(x)[axis] for axis in axes]:
            return (x.square().sum(axes, keepdim=True) / divisor).sqrt()  # it has no maximum
        unit = unit_near(x.abs().max(axes, keepdim=True))
        return ((x / unit).square().sum(axes, keepdim=True) / divisor).sqrt() * unit


class SumTo(Op, savable=False):
    """Undoes a broadcast from `shape`, which in a program may turn out to be no broadcast."""

    shares = 0

    def infer(x: Spec, *, shape: Shape) -> Spec:
        expect_to_fit(Spec(shape, x.dtype), x.shape)
        return Spec(shape, x.dtype)

    def grad_x(dout: Tensor, x_spec: Spec) -> Tensor:
        return broadcast(dout, x_spec.shape)


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    is_whole = x._data.shape == shape if modes.builder is None else is_same(shape_of(x), shape)
    if is_whole:
        return x
    return _sum_to(x, *shape) if is_half(dtype_of(x)) else apply(SumTo, x, shape=shape)


# As formulas, sums of half precision widen their terms as they read them.
@formula
def _sum_to(x: Tensor, *shape: int) -> Tensor:
    return apply(SumTo, x, shape=shape)


@formula
def _reduce_sum(x: Tensor, keepdim: bool, *axes: int) -> Tensor:
    return apply(ReduceSum, x, axes=axes, keepdim=keepdim)


@formula
def _mean(x: Tensor, keepdim: bool, *axes: int) -> Tensor:
    return _reduce_sum(x, keepdim, *axes) / math.prod([shape_of(x)[axis] for axis in axes])


def _reduce(op: type[Op], x: Tensor, axis: Ints | None, keepdim: bool) -> Tensor:
    return apply(op, x, axes=axes_of(axis, len(shape_of(x))), keepdim=bool(keepdim))


def without_axes(kept: Tensor, axes: tuple[int, ...], keepdim: bool) -> Tensor:
    return kept if keepdim or not axes else squeeze(kept, axes)


def _count(x: Tensor, axis: Ints | None) -> int:
    shape = shape_of(x)
    return math.prod([shape[i] for i in axes_of(axis, len(shape))])


def _as_result(statistic: Tensor, x: Tensor) -> Tensor:
    """That of integers is worked out in float64, and given in the default dtype."""
    return statistic if is_floating(dtype_of(x)) else astype(statistic, dtypes.resolve(None))


def sum(
    x: Tensor,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The sum over one axis, a list of axes, or by default all elements.

    Args:
        dtype: `x` is converted to it first. By default, booleans and integers add up as int64.
        keepdim: Keep the summed axes, with size 1, so that the result broadcasts against `x`.

    >>> x = to_tensor([[1, 2], [3, 4]])
    >>> x.sum().item(), paddle.sum(x, axis=0).tolist(), x.sum(1, keepdim=True).tolist()
    (10, [4, 6], [[3], [7]])
    """
    if dtype is not None or not is_inexact(dtype_of(x)):
        x = astype(x, dtypes.resolve(dtype, dtypes.INT64))
    if is_half(dtype_of(x)):
        return _reduce_sum(x, bool(keepdim), *axes_of(axis, len(shape_of(x))))
    return _reduce(ReduceSum, x, axis, keepdim)


def mean(
    x: Tensor,
    axis: Ints | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The average over one axis, a list of axes, or by default all elements.

    `keepdim` keeps those axes, with size 1. Integers give floats. If `dtype` is given, `x` is
    converted to it first, and the result has it.

    >>> x = to_tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> x.mean().item(), paddle.mean(x, axis=0).tolist()
    (2.5, [2.0, 3.0])
    """
    if dtype is not None:
        return astype(mean(astype(x, dtype), axis, keepdim), dtype)
    if is_half(dtype_of(x)):
        return _mean(x, bool(keepdim), *axes_of(axis, len(shape_of(x))))
    if is_inexact(dtype_of(x)):
        return _reduce(ReduceSum, x, axis, keepdim) / _count(x, axis)
    total = exactly(lambda part: _reduce(ReduceSum, part, axis, keepdim), x)
    return _as_result(total / _count(x, axis), x)


def _first_values(x: Tensor, axes: Shape) -> Tensor:
    first = x.detach()
    for axis in axes:
        first = narrow(first, axis, 0, 1)
    return first


@formula
def _deviations(x: Tensor, first: Tensor, *axes: int) -> Tensor:
    """From the mean, by way of the first value, so that those of a constant row are exactly 0."""
    offsets = difference(x, first, dtypes.FLOAT64)
    return offsets + -mean(offsets, axes, keepdim=True)  # the gradient negates only the means


@formula
def _squared_deviations(x: Tensor, first: Tensor, *axes: int) -> Tensor:
    return apply(ReduceSum, _deviations(x, first, *axes).square(), axes=axes, keepdim=True)


@in_float32
def var(
    x: Tensor,
    axis: Ints | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
    *,
    correction: float = 1,
) -> Tensor:
    """The variance over `axis`, or of all elements: `sum((x - mean) ** 2) / (n - correction)`.

    `n` is the number of elements in each sum. `unbiased=False` means `correction=0`.

    >>> var(to_tensor([1.0, 3.0])).item(), var(to_tensor([1.0, 3.0]), correction=0).item()
    (2.0, 1.0)
    """
    if unbiased is not None and not unbiased:
        if correction not in (0, 1):
            raise op_error(ValueError, f"give unbiased=False or correction={correction}, not both")
        correction = 0
    lost, axes = number(correction, "correction"), axes_of(axis, len(shape_of(x)))
    divisor = maximum(_count(x, axis) - math.ceil(lost), 0)
    if fraction := math.ceil(lost) - lost:
        divisor = divisor + fraction if _count(x, axis) > lost else 0
    kept = _squared_deviations(x, _first_values(x, axes), *axes)
    return _as_result(without_axes(kept, axes, keepdim) / divisor, x)


@in_float32
def std(
    x: Tensor,
    axis: Ints | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The standard deviation over `axis`, or of all elements: the square root of `var`.

    The variance divides by `n - 1`, or with `unbiased=False` by `n`. Where the result is 0, so is
    its gradient.
    """
    axes, divisor = axes_of(axis, len(shape_of(x))), maximum(_count(x, axis) - bool(unbiased), 0)
    deviations = _deviations(x, _first_values(x, axes), *axes)
    kept = apply(RootSumSquares, deviations, axes=axes, divisor=divisor)
    return _as_result(without_axes(kept, axes, keepdim), x)


def max(
    x: Tensor, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The largest value over one axis, a list of axes, or by default all elements.

    It returns the values alone, and `argmax` their positions. `keepdim` keeps the axes, with size
    1. Any NaN makes the result NaN. Equal maxima share the gradient evenly.

    >>> x = to_tensor([[1, 5], [3, 2]])
    >>> x.max().item(), paddle.max(x, axis=1).tolist()
    (5, [5, 3])
    """
    return _reduce(ReduceMax, x, axis, keepdim)


def min(
    x: Tensor, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The smallest value over one axis, a list of axes, or by default all elements.

    It returns the values alone, and `argmin` their positions. Otherwise it behaves as `max` does.

    >>> x = to_tensor([[1, 5], [3, 2]])
    >>> x.min().item(), paddle.min(x, axis=1).tolist()
    (1, [1, 2])
    """
    return _reduce(ReduceMin, x, axis, keepdim)


def any(
    x: Tensor, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """Whether some element is true or nonzero, over `axis` or by default the whole tensor."""
    return sum(astype(x, dtypes.BOOL), axis, keepdim=keepdim) > 0


def all(
    x: Tensor, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """Whether every element is true or nonzero, over `axis` or by default the whole tensor.

    The result for no elements at all is True.
    """
    return ~any(~astype(x, dtypes.BOOL), axis, keepdim)


def index_dtype(dtype: DTypeLike) -> str:
    return one_of(dtypes.resolve(dtype).name, "dtype", ("int32", "int64"))


def _position(
    x: Tensor, axis: int | None, keepdim: bool, dtype: DTypeLike, largest: bool
) -> Tensor:
    rank, dtype = len(shape_of(x)), index_dtype(dtype)
    along = 0 if axis is None else axis_of(axis, rank)
    if axis is None or not rank:
        found = apply(ArgExtreme, x.flatten(), axis=0, keepdim=False, largest=largest)
        return astype(with_shape(found, (1,) * rank) if keepdim else found, dtype)
    return astype(apply(ArgExtreme, x, axis=along, keepdim=bool(keepdim), largest=largest), dtype)


def argmax(
    x: Tensor,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Tensor:
    """The position of the largest value along `axis`, or by default in the flattened tensor.

    Of equal maxima, the first counts. `keepdim` keeps the axis, with size 1. `dtype` is int64 or
    int32.

    >>> x = to_tensor([[1.0, 5.0, 5.0], [9.0, 2.0, 0.0]])
    >>> paddle.argmax(x, axis=1).tolist(), x.argmax().item()
    ([1, 0], 3)
    """
    return _position(x, axis, keepdim, dtype, largest=True)


def argmin(
    x: Tensor,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Tensor:
    """The position of the first minimum along `axis`, or by default in the flattened tensor."""
    return _position(x, axis, keepdim, dtype, largest=False)


@formula
def _logsumexp(x: Tensor, *axes: int) -> Tensor:
    highest, limit = x.max(axes, keepdim=True).detach(), float(dtypes.finfo(dtype_of(x)).max)
    capped = apply(ReplaceValues, x, x.detach().minimum(limit))
    total = (capped - highest.minimum(limit).maximum(-limit)).exp().sum(axes, keepdim=True)
    total = apply(ReplaceValues, total, total.detach().maximum(1))  # only a row of -inf has less
    return total.log() + highest


@in_float32
def logsumexp(
    x: Tensor, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """`log(sum(exp(x)))` over `axis`, or of all elements, without overflow.

    A row of -inf gives -inf, and gets no gradient.
    """
    axes = axes_of(axis, len(shape_of(x)))
    return without_axes(_logsumexp(as_float(x), *axes), axes, keepdim)


@name_was_in_place_of("out")
def prod(
    x: Tensor,
    axis: Ints | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The product over one axis, a list of axes, or by default all elements.

    A factor of 0 makes it 0. If `dtype` is given, `x` is converted to it first. Otherwise integers
    of under 32 bits multiply as int64.
    """
    axes, own = axes_of(axis, len(shape_of(x))), dtype_of(x)
    is_short = own.kind in "iu" and own.itemsize < 4
    x = astype(x, dtype if dtype is not None else dtypes.INT64 if is_short else own)
    if is_floating(dtype_of(x)):
        kept = apply(ReduceProd, x, axes=axes)
    else:
        kept = _product_in_rounds(x.clone(), axes)
    return into(out, without_axes(kept, axes, keepdim))


amax = max
amin = min
