"""Less common functions, each a few other ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from imperative.core import dtypes
from imperative.core.arguments import Ints, axis_of, integer, integers, one_of, takes_dim
from imperative.core.dispatch import dtype_of, shape_of
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import refusal
from imperative.ops.arithmetic import Operand, as_float
from imperative.ops.creation import tensor_beside

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor


def tan(x: Tensor, name: str | None = None) -> Tensor:
    return x.sin() / x.cos()


def lerp(x: Tensor, y: Tensor, weight: Operand, name: str | None = None) -> Tensor:
    """The point that is `weight` of the way from x to y."""
    return x + (y - x) * weight


def outer(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Each element of x times each of y, as a matrix."""
    return x.flatten().unsqueeze(1) * y.flatten()


def isclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor:
    close = (x == y) | (y.isfinite() & ((x - y).abs() <= atol + rtol * y.abs()))
    return close | (x.isnan() & y.isnan()) if equal_nan else close


def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """`unbind`, as copies."""
    parts = x.unbind(axis)
    one_of(num, "num", (None, len(parts)))
    return [part.clone() for part in parts]


def strided_slice(
    x: Tensor, axes: Ints, starts: Ints, ends: Ints, strides: Ints, name: str | None = None
) -> Tensor:
    lists = [integers(each, "an index") for each in (axes, starts, ends, strides)]
    if len(set(map(len, lists))) != 1:
        raise refusal(ValueError, f"axes, starts, ends and strides must be equally long: {lists}")
    key = [slice(None)] * len(shape_of(x))
    for axis, *bounds in zip(*lists, strict=True):
        key[axis_of(axis, x.ndim)] = slice(*bounds)
    return x[tuple(key)]


def rot90(x: Tensor, k: int = 1, axes: Sequence[int] = (0, 1), name: str | None = None) -> Tensor:
    """`k` quarter turns, from the first of `axes` towards the second."""
    plane = [axis_of(axis, len(shape_of(x))) for axis in axes]
    if len(plane) != 2 or plane[0] == plane[1]:
        raise refusal(ValueError, f"needs two different axes of {x.shape}, got {axes}")
    for _ in range(integer(k, "k") % 4):
        x = x.flip(plane[1]).transpose(*plane)
    return x.clone()


@takes_dim
def median(
    x: Tensor, axis: int | None = None, keepdim: bool = False, *, name: str | None = None
) -> Tensor:
    """Of an even number of values, the mean of the middle two."""
    values, along = as_float(x).flatten() if axis is None else as_float(x), axis or 0
    count = shape_of(values)[axis_of(along, values.ndim)]
    middle = values.sort(along).slice([along], [(count - 1) // 2], [count // 2 + 1])
    out = values.isnan().any(along, keepdim).where(np.nan, middle.mean(along, keepdim))
    return out.reshape([1] * x.ndim) if axis is None and keepdim else out


def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Any:
    """The distinct values or slices, in order. It reads the tensor, and has no gradient."""
    along = None if axis is None else axis_of(axis, len(shape_of(x)))
    values, *found = np.unique(x.numpy(), True, True, True, along)
    wanted = zip(found, (return_index, return_inverse, return_counts), strict=True)
    others = [tensor_beside(x, each.ravel(), dtype) for each, is_wanted in wanted if is_wanted]
    distinct = tensor_beside(x, values, dtype_of(x))
    return (distinct, *others) if others else distinct


def finfo(dtype: DTypeLike) -> Any:
    """Has `min`, `max`, `eps` and `tiny`."""
    return np.finfo(dtypes.resolve_float(dtype))


def iinfo(dtype: DTypeLike) -> Any:
    """Has `min` and `max`."""
    return np.iinfo(dtypes.resolve(dtype))
