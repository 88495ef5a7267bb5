"""Making tensors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

import kernels_cpu as kernels
from imperative.core import dtypes, tensor
from imperative.core import place as places
from imperative.core.arguments import Ints, Shape, integer, integers, number
from imperative.core.dispatch import apply, dtype_of, shape_of, wrap
from imperative.core.dtypes import DTypeLike, NumpyDType
from imperative.core.errors import refusal
from imperative.core.op import Op, Spec

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor


class Full(Op):
    @staticmethod
    def infer(*, shape: Shape, value: float, dtype: NumpyDType) -> Spec:
        return Spec(shape, dtype)


class FullLike(Op):
    """Takes over the layout of x, as optimizer state should."""

    @staticmethod
    def infer(x: Spec, *, value: float) -> Spec:
        return x


class Arange(Op):
    @staticmethod
    def infer(*, start: float, step: float, count: int, dtype: NumpyDType) -> Spec:
        return Spec((count,), dtype)


def _as_array(data: Any) -> kernels.Array:
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise refusal(ValueError, f"nested lists must have equal lengths ({error})") from None
    if array.dtype.kind not in "biuf":
        raise refusal(TypeError, f"expected real numbers, got {array.dtype}: {data!r:.80}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def to_tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    place: places.CPUPlace | str | None = None,
    stop_gradient: bool = True,
) -> Tensor:
    """A copy of a number, nested list, array or tensor. Python floats get the default dtype."""
    if place is not None:
        places.resolve(place)
    array = _as_array(data)
    if dtype is None:
        is_typed = isinstance(data, np.ndarray | np.generic | tensor.Tensor)
        dtype = array.dtype if is_typed or array.dtype.kind != "f" else None
    result = wrap(kernels.from_host(array, dtypes.resolve(dtype)))
    if not stop_gradient:
        result.stop_gradient = False
    return result


def _fill_value(value: Any, dtype: NumpyDType) -> float:
    plain = value.item() if hasattr(value, "item") else value
    if not isinstance(plain, int | float):
        raise refusal(TypeError, f"the fill value must be a number, got {value!r}")
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= plain <= np.iinfo(dtype).max:
        raise refusal(ValueError, f"{plain} does not fit {dtype}; choose a wider dtype")
    return plain


def full(
    shape: Ints, fill_value: float | Tensor, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    resolved = dtypes.resolve(dtype, dtypes.BOOL if isinstance(fill_value, bool) else None)
    sizes = integers(shape, "shape", minimum=0)
    return apply(Full, shape=sizes, value=_fill_value(fill_value, resolved), dtype=resolved)


def zeros(shape: Ints, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: Ints, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return full(shape, 1, dtype)


def full_like(
    x: Tensor, fill_value: float | Tensor, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    if dtype is not None:
        return full(shape_of(x), fill_value, dtype)
    return apply(FullLike, x, value=_fill_value(fill_value, dtype_of(x)))


def zeros_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return full_like(x, 0, dtype)


def ones_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return full_like(x, 1, dtype)


def arange(
    start: float | Tensor = 0,
    end: float | Tensor | None = None,
    step: float | Tensor = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """From `start` up to but not including `end`; int64 if all three numbers are integers."""
    bounds = (0, start, step) if end is None else (start, end, step)
    first, last, stride = values = [_fill_value(value, dtypes.FLOAT64) for value in bounds]
    if stride == 0 or not all(map(math.isfinite, values)):
        raise refusal(ValueError, f"needs finite numbers and a step other than 0, got {values}")
    whole = all(isinstance(value, int) for value in values)
    count = -((first - last) // stride) if whole else math.ceil((last - first) / stride)
    resolved = dtypes.resolve(dtype, dtypes.INT64 if whole else None)
    return apply(Arange, start=first, step=stride, count=max(count, 0), dtype=resolved)


def linspace(
    start: float | Tensor,
    stop: float | Tensor,
    num: int,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`num` evenly spaced values that include both ends."""
    count = integer(num, "num", minimum=0)
    first, last = number(start, "start"), number(stop, "stop")
    steps, gaps = arange(count, dtype=dtypes.FLOAT64), max(count - 1, 1)
    return (first + (last - first) * steps / gaps).astype(dtypes.resolve(dtype))


def eye(
    num_rows: int,
    num_columns: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    rows = integer(num_rows, "num_rows", minimum=0)
    columns = rows if num_columns is None else integer(num_columns, "num_columns", minimum=0)
    return (arange(rows).unsqueeze(1) == arange(columns)).astype(dtypes.resolve(dtype))
