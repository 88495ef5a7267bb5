"""Tensors that list things in a regular pattern: ranges, powers, positions and combinations."""

import builtins
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imperative.core import dtypes
from imperative.core.arguments import integer, number
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, shape_of
from imperative.ops.creation import arange, expect_in_range, linspace, placeable, to_tensor
from imperative.ops.gathering import coordinates
from imperative.ops.joining import stack
from imperative.ops.rearranging import meshgrid

__all__ = [
    "cartesian_prod", "combinations", "logspace", "range", "tril_indices", "triu_indices", "vander",
]  # fmt: skip

_ROUNDING = 1e-9  # of a step, by which `range` may overshoot: 0.3 / 0.1 is just under 3


@placeable
def range(
    start: float | Tensor = 0,
    end: float | Tensor | None = None,
    step: float | Tensor = 1,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`arange`, but up to and including `end`, and by default in the default float type."""
    bounds = (0, start, step) if end is None else (start, end, step)
    first, last, stride = (np.asarray(each).item() for each in bounds)
    if stride == 0 or not all(map(math.isfinite, (first, last, stride))):
        raise op_error(ValueError, f"needs finite numbers and a step other than 0, got {bounds}")
    if all(isinstance(each, int) for each in (first, last, stride)):
        beyond = last + (1 if stride > 0 else -1)
    else:  # half a step after the last value, where rounding cannot change the count
        steps = (last - first) / stride + _ROUNDING
        beyond = first + (math.floor(steps) + 0.5) * stride
    return arange(first, beyond, stride, dtypes.resolve(dtype))


@placeable
def logspace(
    start: float | Tensor,
    stop: float | Tensor,
    num: int,
    base: float | Tensor = 10.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`base ** linspace(start, stop, num)`. Integers are rounded towards 0."""
    resolved, root = dtypes.resolve(dtype), number(base, "base")
    powers = root ** linspace(start, stop, num, dtypes.FLOAT64)
    if resolved.kind not in "iu":
        return powers.astype(resolved)
    for exponent in start, stop:
        expect_in_range(root ** number(exponent, "an exponent"), resolved)
    nearest = powers.round()  # a whole power may have come out a little short
    return powers.isclose(nearest, 1e-14, 0).where(nearest, powers).astype(resolved)


def _triangle(find: Callable[..., Any], row: int, col: int, offset: int, dtype: Any) -> Tensor:
    rows, columns = int(integer(row, "row", minimum=0)), int(integer(col, "col", minimum=0))
    resolved = dtypes.resolve(dtype)
    expect_in_range(max(rows, columns, 1) - 1, resolved)
    return to_tensor(np.stack(find(rows, integer(offset, "offset"), columns)), resolved)


def tril_indices(row: int, col: int | None, offset: int = 0, dtype: DTypeLike = "int64") -> Tensor:
    """The coordinates of what `tril` keeps of a `row` by `col` matrix, as `[2, count]`."""
    return _triangle(np.tril_indices, row, row if col is None else col, offset, dtype)


def triu_indices(
    row: int, col: int | None = None, offset: int = 0, dtype: DTypeLike = "int64"
) -> Tensor:
    """The coordinates of what `triu` keeps of a `row` by `col` matrix, as `[2, count]`.

    >>> paddle.triu_indices(3, 3, offset=1).tolist()
    [[0, 0, 1], [1, 2, 2]]
    """
    return _triangle(np.triu_indices, row, row if col is None else col, offset, dtype)


def _length(x: Tensor) -> int:
    if len(shape_of(x)) != 1:
        raise op_error(ValueError, f"needs a vector, got shape {x.shape}")
    return shape_of(x)[0]


def vander(
    x: Tensor, n: int | None = None, increasing: bool = False, name: str | None = None
) -> Tensor:
    """The Vandermonde matrix of a vector: its `n` columns run from `x ** (n - 1)` to `x ** 0`.

    By default it is square. `increasing` reverses the order of the columns.
    """
    length = _length(x)
    count = length if n is None else integer(n, "n", minimum=0)
    exponents = coordinates(x, count, 1, 2)
    return x.unsqueeze(1) ** (exponents if increasing else count - 1 - exponents).astype(x.dtype)


def cartesian_prod(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """A matrix with a row for each way to take one element from every vector in the list `x`.

    The order is that of `itertools.product`. A single vector gives a copy of itself.
    """
    count = math.prod(map(_length, x))
    return x[0].clone() if len(x) == 1 else stack(meshgrid(x), -1).reshape([count, len(x)])


def combinations(
    x: Tensor, r: int = 2, with_replacement: bool = False, name: str | None = None
) -> Tensor:
    """A row for each choice of `r` elements of a vector, in the order of `itertools`."""
    positions, r = builtins.range(_length(x)), integer(r, "r", minimum=0)
    if r == 0:
        return x[:0].clone()
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    chosen = np.fromiter(itertools.chain.from_iterable(choose(positions, r)), np.int64)
    return x[chosen.reshape(-1, r)]
