"""Counting values into bins, on the tensor's own device."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from imperative.core.arguments import integer, number
from imperative.core.dispatch import apply
from imperative.core.dtypes import FLOAT32, FLOAT64, INT64, is_floating
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.checking import expect_values
from imperative.ops.complex import in_single_or_double
from imperative.ops.creation import ones_like, scalar_like
from imperative.ops.gathering import coordinates
from imperative.ops.indexing import ScatterAdd
from imperative.ops.manipulation import with_shape
from imperative.ops.searching import count_below

__all__ = ["bincount", "histogram", "histogram_bin_edges", "histogramdd"]


def _expect_weights(weights: Tensor | None, shape: tuple[int, ...]) -> None:
    if weights is not None and shape_of(weights) != shape:
        raise op_error(
            ValueError, f"the weights must have shape {list(shape)}, got {weights.shape}"
        )


def _totals(bins: Tensor, count: int, weights: Tensor | None) -> Tensor:
    """Of each of `count` bins: int64, or with weights float64. The bin `count` is for the rest."""
    terms = ones_like(bins, INT64) if weights is None else weights.astype(FLOAT64)
    return apply(ScatterAdd, terms.flatten(), bins.flatten(), shape=(count + 1,))[:count].clone()


def bincount(
    x: Tensor, weights: Tensor | None = None, minlength: int = 0, name: str | None = None
) -> Tensor:
    """How often each of 0, 1, 2... occurs in an integer vector, or the sum of its `weights`.

    The result's length is the greatest value plus 1, and at least `minlength`. Since that depends
    on the values, it is a graph break in a trace.

    >>> bincount(to_tensor([1, 3, 1])).tolist()
    [0, 2, 0, 1]
    """
    if dtype_of(x).kind not in "iu":
        raise op_error(TypeError, f"expected integers, got {dtype_of(x)}; convert with astype")
    if x.ndim != 1:
        raise op_error(ValueError, f"expected a vector, got {x.shape}; flatten it")
    _expect_weights(weights, shape_of(x))
    least, most = (int(x.min()), int(x.max())) if len(x) else (0, -1)
    if least < 0:
        raise op_error(ValueError, f"the values must not be negative, got {least}")
    totals = _totals(x, max(most + 1, integer(minlength, "minlength", minimum=0)), weights)
    is_single = weights is not None and dtype_of(weights) == FLOAT32
    return totals.astype(FLOAT32) if is_single else totals


def _samples(x: Tensor) -> Tensor:
    return in_single_or_double(x.detach()) if is_floating(dtype_of(x)) else x.astype(FLOAT64)


def _span(x: Tensor, bounds: Sequence[float] | None) -> tuple[Tensor, Tensor]:
    """The outer edges, by default the extremes of `x`. A single point gets a width of 1."""
    if bounds is None and 0 not in shape_of(x):
        low, high = x.min(), x.max()
        for end in low, high:
            expect_values(end, np.isfinite, "leaves the bins without a range; give one")
    else:
        start, stop = (number(end, "a bound") for end in bounds or (0, 0))
        if not -math.inf < start <= stop < math.inf:
            raise op_error(ValueError, f"needs finite bounds with min <= max, got {start}, {stop}")
        low, high = scalar_like(x, start), scalar_like(x, stop)
    margin = (low == high).astype(dtype_of(x)) / 2
    return low - margin, high + margin


def _edges(x: Tensor, bins: int, bounds: Sequence[float] | None) -> Tensor:
    count = integer(bins, "bins", minimum=1)
    low, high = (end.astype(FLOAT64) for end in _span(x, bounds))
    return low.lerp(high, coordinates(x, count + 1, 0, 1).astype(FLOAT64) / count)


@broadcasts_plainly
def histogram(
    input: Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: Tensor | None = None,
    density: bool = False,
    name: str | None = None,
) -> Tensor:
    """How many elements fall into each of `bins` equal bins from `min` to `max`, as int64.

    If those are equal, the range is the data's. The last bin includes `max`, and values outside
    the range do not count. With `weight`, of the input's shape, a bin holds the sum of its weights.
    With `density`, the bins integrate to 1. Either makes the result float32.

    >>> histogram(to_tensor([1, 2, 1, 9]), bins=4, min=0, max=3).tolist()
    [0, 2, 1, 0]
    """
    x, count = _samples(input), integer(bins, "bins", minimum=1)
    _expect_weights(weight, shape_of(x))
    low, high = _span(x, None if min == max else (min, max))
    place = ((x - low) * count / (high - low)).floor().clip(max=count - 1)
    totals = _totals(((x >= low) & (x <= high)).where(place, count).astype(INT64), count, weight)
    if density:
        totals = totals.astype(FLOAT64) / totals.sum() * count / (high - low)
    return totals if weight is None and not density else totals.astype(FLOAT32)


@broadcasts_plainly
def histogram_bin_edges(
    input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0, name: str | None = None
) -> Tensor:
    """The `bins + 1` edges of `histogram`'s bins, as float32."""
    return _edges(_samples(input), bins, None if min == max else (min, max)).astype(FLOAT32)


def _edges_of_each(
    columns: list[Tensor], bins: Any, ranges: Sequence[float] | None
) -> list[Tensor]:
    each = bins if isinstance(bins, list | tuple) else [bins] * len(columns)
    if len(each) != len(columns) or (ranges is not None and len(ranges) != 2 * len(columns)):
        raise op_error(
            ValueError,
            f"{len(columns)} coordinates need as many bins and twice as many ranges, "
            f"got {bins} and {ranges}",
        )
    found = []
    for i, (column, own) in enumerate(zip(columns, each, strict=True)):
        if not isinstance(own, Tensor):
            own = _edges(column, own, None if ranges is None else ranges[2 * i : 2 * i + 2])
        elif own.ndim != 1 or len(own) < 2:
            raise op_error(ValueError, f"edges must be a vector of two or more, got {own.shape}")
        else:
            expect_values(own, lambda e: e == np.maximum.accumulate(e), "is an edge out of order")
        found.append(own.astype(dtype_of(column)))
    return found


@broadcasts_plainly
def histogramdd(
    x: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor] = 10,
    ranges: Sequence[float] | None = None,
    density: bool = False,
    weights: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The histogram of points `[..., d]`, which has `d` axes, and a list of each axis's edges.

    Args:
        bins: One number of bins for all axes, `d` numbers, or `d` vectors of edges.
        ranges: For numbers of bins, each axis's least and greatest edge in turn. By default they
            are the data's extremes.
        density: Scale the histogram so that it integrates to 1.
        weights: A number for each point, which it counts for in place of 1.
    """
    if len(shape_of(x)) < 2 or not shape_of(x)[-1]:
        raise op_error(ValueError, f"expected points [..., D] with two axes or more, got {x.shape}")
    _expect_weights(weights, shape_of(x)[:-1])
    columns = in_single_or_double(x.detach()).unbind(-1)
    edges = _edges_of_each(columns, bins, ranges)
    shape = tuple(len(own) - 1 for own in edges)
    cell: Any = 0
    is_inside: Any = True
    for column, own, count in zip(columns, edges, shape, strict=True):
        cell = cell * count + count_below(own[1:-1], column, or_equal=True)
        is_inside = (column >= own[0]) & (column <= own[-1]) & is_inside
    cells = math.prod(shape)
    totals = with_shape(_totals(is_inside.where(cell, cells), cells, weights), shape)
    if density:
        totals = totals.astype(FLOAT64) / totals.sum()
        for axis, own in enumerate(edges):
            totals = totals / with_shape(
                own[1:] - own[:-1], (shape[axis], *[1] * (len(shape) - 1 - axis))
            )
    return totals.astype(dtype_of(columns[0])), edges
