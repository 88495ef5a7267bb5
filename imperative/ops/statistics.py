"""Quantiles, modes, reductions that skip NaN, and others that are made of the basic ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from imperative.core.arguments import Ints, axes_of, axis_of, number, one_of
from imperative.core.dtypes import BOOL, FLOAT64, INT64, DTypeLike, is_floating, resolve
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.op import Spec, expect_to_fit
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import as_float, difference
from imperative.ops.checking import expect_values
from imperative.ops.creation import tensor_on_device_of
from imperative.ops.gathering import coordinates, take_along_axis
from imperative.ops.linalg import vector_norm
from imperative.ops.manipulation import permute, with_shape
from imperative.ops.promotion import in_float32
from imperative.ops.reduction import reduced_shape
from imperative.ops.scans import delayed, latest

__all__ = [
    "count_nonzero", "dist", "mode", "nanmean", "nanmedian", "nanquantile", "nansum", "quantile",
    "reduce_as", "renorm",
]  # fmt: skip

_INTERPOLATIONS = "linear", "lower", "higher", "nearest", "midpoint"


def count_nonzero(
    x: Tensor, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The number of nonzero elements over `axis`, or in the whole tensor, as int64."""
    return x.astype(BOOL).sum(axis, keepdim=keepdim)


def nansum(
    x: Tensor,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """`sum`, in which NaN counts as 0."""
    return x.isnan().where(0, x).sum(axis, dtype, keepdim)


@in_float32
def nanmean(
    x: Tensor, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The mean of the elements that are not NaN, or NaN if there are none.

    >>> nanmean(to_tensor([1.0, np.nan, 3.0])).item()
    2.0
    """
    if not is_floating(dtype_of(x)):
        return x.mean(axis, keepdim)
    return nansum(x, axis, keepdim=keepdim) / count_nonzero(~x.isnan(), axis, keepdim)


def _rows(x: Tensor, axis: Ints | None, keepdim: bool) -> tuple[Tensor, Shape]:
    """`x` with the axes to reduce as one last axis, and the result's shape."""
    shape, axes = shape_of(x), axes_of(axis, x.ndim)
    kept = [i for i in range(x.ndim) if i not in axes]
    if (length := math.prod([shape[i] for i in axes])) == 0:
        raise op_error(ValueError, f"axes {list(axes)} of {x.shape} must hold at least one element")
    rows = with_shape(permute(x, (*kept, *axes)), (*[shape[i] for i in kept], length))
    return rows, reduced_shape(shape, axes, keepdim)


def _fractions(x: Tensor, q: Any) -> Tensor:
    if isinstance(q, Tensor):
        expect_values(q, lambda q: (q >= 0) & (q <= 1), "is no quantile; q must be between 0 and 1")
        fractions = q.astype(FLOAT64)
    else:
        each = q if isinstance(q, Sequence | np.ndarray) else [q]
        fractions = tensor_on_device_of(x, [number(one, "q", 0, 1) for one in each], FLOAT64)
    if fractions.ndim > 1 or 0 in shape_of(fractions):
        raise op_error(ValueError, f"q must be a number or a vector of them, got {fractions.shape}")
    return fractions.flatten()


@broadcasts_plainly
def _quantile(
    x: Tensor, q: Any, axis: Ints | None, keepdim: bool, interpolation: str, skips_nan: bool
) -> Tensor:
    rows, shape = _rows(x if is_floating(dtype_of(x)) else x.astype(FLOAT64), axis, keepdim)
    fractions, numbers = _fractions(x, q), count_nonzero(~rows.isnan(), -1, keepdim=True)
    last = shape_of(rows)[-1] - 1  # NaN is sorted there
    has_result = numbers > (0 if skips_nan else last)
    rank = has_result.where(fractions * (numbers - 1), last)
    order = rows.argsort(-1)

    def at(whole: Tensor) -> Tensor:
        return take_along_axis(rows, take_along_axis(order, whole.astype(INT64), -1), -1)

    if one_of(interpolation, "interpolation", _INTERPOLATIONS) == "nearest":
        out = at(rank.round())
    elif interpolation in ("lower", "higher"):
        out = at(rank.floor() if interpolation == "lower" else rank.ceil())
    else:
        weight = (rank - rank.floor()).astype(dtype_of(rows)) if interpolation == "linear" else 0.5
        out = _between(at(rank.floor()), at(rank.ceil()), weight)
    if (count := shape_of(fractions)[0]) != 1:
        out, shape = permute(out, (out.ndim - 1, *range(out.ndim - 1))), (count, *shape)
    return with_shape(out, shape).astype(dtype_of(x) if is_floating(dtype_of(x)) else resolve(None))


def _between(low: Tensor, high: Tensor, weight: Tensor | float) -> Tensor:
    """`lerp`, also if the gap is infinite or NaN. Equal ends then give that very value."""
    is_wide = ~(high - low).isfinite()
    near = is_wide.where(0, low).lerp(is_wide.where(0, high), weight)
    return is_wide.where((low == high).where(low, low * (1 - weight) + high * weight), near)


def quantile(
    x: Tensor,
    q: float | Sequence[float] | Tensor,
    axis: Ints | None = None,
    keepdim: bool = False,
    interpolation: str = "linear",
    name: str | None = None,
) -> Tensor:
    """The value below which the fraction `q` of the elements lie, over `axis` or the whole tensor.

    Several fractions give a new first axis. Between two elements, the result follows
    `interpolation`: "linear", "lower", "higher", "nearest" or "midpoint". Any NaN makes it NaN.

    >>> quantile(to_tensor([4.0, 1.0, 2.0]), [0.25, 0.5]).tolist()
    [1.5, 2.0]
    """
    return _quantile(x, q, axis, keepdim, interpolation, skips_nan=False)


def nanquantile(
    x: Tensor,
    q: float | Sequence[float] | Tensor,
    axis: Ints | None = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> Tensor:
    """`quantile` of the elements that are not NaN, or NaN if there are none."""
    return _quantile(x, q, axis, keepdim, interpolation, skips_nan=True)


def nanmedian(
    x: Tensor,
    axis: Ints | None = None,
    keepdim: bool = False,
    mode: str = "avg",
    name: str | None = None,
) -> Any:
    """`median` of the elements that are not NaN, or NaN if there are none.

    With `mode="min"` and an integer `axis` it also gives the positions, with -1 for none.
    """
    if one_of(mode, "mode", ("avg", "min")) == "avg":
        return nanquantile(x, 0.5, axis, keepdim)
    rows, shape = _rows(x, axis, keepdim)
    numbers = count_nonzero(~rows.isnan(), -1, keepdim=True)
    positions = take_along_axis(rows.argsort(-1), (numbers - 1).clip(min=0) // 2, -1)
    values = with_shape(take_along_axis(rows, positions, -1), shape)
    if not isinstance(axis, int | np.integer):
        return values
    return values, with_shape((numbers > 0).where(positions, -1), shape)


@broadcasts_plainly
def mode(
    x: Tensor, axis: int = -1, keepdim: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The most frequent value along `axis`, and its last position. Of several, it is the smallest.

    >>> [part.item() for part in mode(to_tensor([7, 2, 7, 2, 5]))]
    [2, 3]
    """
    rows, shape = _rows(x, axis_of(axis, x.ndim), keepdim)
    order, last = rows.argsort(-1), rows.ndim - 1
    ordered = take_along_axis(rows.detach(), order, -1)
    starts = latest(ordered != delayed(ordered, last), last)
    repeats = coordinates(rows, shape_of(rows)[-1], last, rows.ndim) - starts
    positions = take_along_axis(order, repeats.argmax(-1, keepdim=True), -1)
    return with_shape(take_along_axis(rows, positions, -1), shape), with_shape(positions, shape)


@broadcasts_plainly
@in_float32
def dist(x: Tensor, y: Tensor, p: float = 2, name: str | None = None) -> Tensor:
    """The p-norm of all the elements of `x - y`. With `p=0`, how many differ."""
    gap = difference(x, y)
    return with_shape(vector_norm(gap, number(p, "p"), tuple(range(gap.ndim))), ())


def reduce_as(x: Tensor, target: Tensor, name: str | None = None) -> Tensor:
    """Sum `x` down to the shape of `target`, which must broadcast to it. Integers give int64."""
    terms = x.astype(INT64) if dtype_of(x).kind in "biu" else x
    extra = x.ndim - target.ndim
    axes = [i for i in range(x.ndim) if i < extra or shape_of(target)[i - extra] == 1]
    expect_to_fit(Spec(shape_of(target), dtype_of(target)), shape_of(x))
    return with_shape(terms.sum(axes, keepdim=True) if axes else terms.clone(), shape_of(target))


@in_float32
def renorm(x: Tensor, p: float, axis: int, max_norm: float) -> Tensor:
    """Scale down each slice along `axis` whose p-norm is over `max_norm`, to that norm."""
    along, limit = axis_of(axis, x.ndim), number(max_norm, "max_norm", low=0)
    values = as_float(x).unsqueeze(-1)  # so that a vector's slices have an axis to reduce
    others = tuple(i for i in range(values.ndim) if i != along)
    norms = vector_norm(values, number(p, "p", low=math.ulp(0)), others)
    is_over = norms > limit
    return (values * is_over.where(limit / is_over.where(norms, 1), 1)).squeeze(-1)
