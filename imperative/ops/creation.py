"""Making tensors."""

from __future__ import annotations

import functools
import math
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from imperative.core import devices, dtypes, tensor
from imperative.core import place as places
from imperative.core.arguments import (
    Function,
    Ints,
    Shape,
    also_spelled,
    integer,
    integers,
    known_sizes,
    number,
)
from imperative.core.dispatch import apply, dtype_of, shape_of, size_of, wrap
from imperative.core.dtypes import DTypeLike, NumpyDType
from imperative.core.errors import refusal
from imperative.core.modes import modes
from imperative.core.op import Op, Spec
from imperative.core.symbols import Dim, Unknown, maximum
from imperative.ops.transfer import on_device
from kernels_cpu import Array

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


class Literal:
    """An array as an op's attribute."""

    def __init__(self, array: Array) -> None:
        self.array = array.copy()

    def __repr__(self) -> str:
        flat = np.array2string(self.array.ravel(), threshold=4, edgeitems=2, precision=4)
        return " ".join(flat.split())


class Constant(Op):
    """What `to_tensor` leaves in a program."""

    @staticmethod
    def infer(*, value: Literal, dtype: NumpyDType) -> Spec:
        return Spec(value.array.shape, dtype)

    @staticmethod
    def compute(*, value: Literal, dtype: NumpyDType) -> Any:
        return devices.kernels_on(devices.current()).from_host(value.array, dtype)

    @classmethod
    def rerun(cls, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> tuple[Any, ...]:
        return (to_tensor(attributes["value"].array, attributes["dtype"]),)


def placeable(function: Function) -> Function:
    """Give a function that makes a tensor the keywords `device`, `requires_grad` and `size`."""

    @also_spelled(size="shape")
    @functools.wraps(function)
    def _call(
        *args: Any, device: places.PlaceLike = None, requires_grad: bool = False, **kwargs: Any
    ) -> Any:
        if device is None:
            result = function(*args, **kwargs)
        else:
            with devices.on(places.resolve(device)):
                result = function(*args, **kwargs)
        if requires_grad:
            result.stop_gradient = False
        return result

    return cast(Function, _call)


def _from_array(data: Any, dtype: DTypeLike | None) -> Tensor:
    array = _as_array(data)
    if dtype is None:
        is_typed = isinstance(data, np.ndarray | np.generic) or (
            isinstance(data, list | tuple) and any(isinstance(x, tensor.Tensor) for x in data[:1])
        )
        dtype = array.dtype if is_typed or array.dtype.kind != "f" else None
    resolved = dtypes.resolve(dtype)
    if modes.builder is None:
        return wrap(devices.kernels_on(devices.current()).from_host(array, resolved))
    attributes = {"value": Literal(array), "dtype": resolved}
    return modes.builder.call(Constant, (), attributes, functools.partial(Constant.rerun, ()))[0]  # type: ignore[no-any-return]


def _as_array(data: Any) -> Array:
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise refusal(ValueError, f"nested lists must have equal lengths ({error})") from None
    if array.dtype.kind not in "biuf":
        raise refusal(TypeError, f"expected real numbers, got {array.dtype}: {data!r:.80}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _from_foreign_gpu_array(data: Any) -> Tensor:
    dtypes.resolve(np.dtype(data.__cuda_array_interface__["typestr"]))
    if modes.builder is not None:
        modes.builder.escape("reads another library's array")
    return wrap(devices.foreign_array(data))


@also_spelled(device="place")
def to_tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    place: places.PlaceLike = None,
    stop_gradient: bool = True,
) -> Tensor:
    """A copy of a number, nested list, array or tensor. Python floats get the default dtype.

    It goes to `place`. By default, a copy of a tensor or of another library's GPU array stays on
    that device, and anything else goes to the current one.
    """
    if not isinstance(data, tensor.Tensor) and hasattr(data, "__cuda_array_interface__"):
        data = _from_foreign_gpu_array(data)
    if isinstance(data, tensor.Tensor):
        result = data.detach().astype(dtypes.resolve(dtype, dtype_of(data))).clone()
    elif place is None:
        result = _from_array(data, dtype)
    else:
        with devices.on(places.resolve(place)):
            result = _from_array(data, dtype)
    if place is not None:
        result = on_device(result, places.resolve(place))
    if not stop_gradient:
        result.stop_gradient = False
    return result


def beside(x: Tensor) -> AbstractContextManager[None]:
    """For making the operands of an op on `x`, which should not draw that to another device."""
    return devices.on(x._data.device)


def tensor_beside(x: Tensor, data: Any, dtype: DTypeLike | None = None) -> Tensor:
    with beside(x):
        return to_tensor(data, dtype)


def is_tensor(x: object) -> bool:
    return isinstance(x, tensor.Tensor)


def is_floating_point(x: Tensor) -> bool:
    return dtype_of(x).kind == "f"


def shape(input: Tensor) -> Tensor:
    """The sizes as an int64 tensor. As sizes, it and its entries work in a program too."""
    with devices.on(devices.CPU):  # where reading it does not wait for a GPU
        entries = [full([], size, "int64") for size in shape_of(input)]
        out = zeros([len(entries)], "int64")
        for i, entry in enumerate(entries):
            out[i] = entry
    out = out.clone()  # which has not been written
    out._sizes = shape_of(input)
    return out


def numel(x: Tensor, name: str | None = None) -> Tensor:
    """`size` as a tensor."""
    return full([], size_of(x), "int64")


def _fill_value(value: Any, dtype: NumpyDType) -> float:
    if type(value) in (Dim, Unknown):
        return integer(value, "a size")
    if type(sizes := known_sizes(value)) is Dim:
        return sizes  # type: ignore[return-value]
    plain = value.item() if hasattr(value, "item") else value
    if not isinstance(plain, int | float):
        raise refusal(TypeError, f"the fill value must be a number, got {value!r}")
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= plain <= np.iinfo(dtype).max:
        raise refusal(ValueError, f"{plain} does not fit {dtype}; choose a wider dtype")
    return plain


@placeable
def full(
    shape: Ints, fill_value: float | Tensor, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    resolved = dtypes.resolve(dtype, dtypes.BOOL if isinstance(fill_value, bool) else None)
    sizes = integers(shape, "shape", minimum=0)
    if isinstance(fill_value, tensor.Tensor) and fill_value.size == 1:
        return fill_value.detach().astype(resolved).reshape([]).expand(sizes)
    return apply(Full, shape=sizes, value=_fill_value(fill_value, resolved), dtype=resolved)


@placeable
def zeros(shape: Ints, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return full(shape, 0, dtype)


@placeable
def ones(shape: Ints, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return full(shape, 1, dtype)


@placeable
def empty(shape: Ints, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Zeros, so that nothing depends on what the memory held."""
    return zeros(shape, dtype)


def full_like(
    x: Tensor, fill_value: float | Tensor, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    if dtype is not None or isinstance(fill_value, tensor.Tensor):
        sizes = shape_of(x)
        with beside(x):
            return full(sizes, fill_value, dtype or dtype_of(x))
    return apply(FullLike, x, value=_fill_value(fill_value, dtype_of(x)))


def zeros_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return full_like(x, 0, dtype)


def ones_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return full_like(x, 1, dtype)


@placeable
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
    if stride == 0 or not all(-math.inf < value < math.inf for value in values):
        raise refusal(ValueError, f"needs finite numbers and a step other than 0, got {values}")
    whole = all(isinstance(value, int) for value in values)
    count = -((first - last) // stride) if whole else math.ceil((last - first) / stride)
    resolved = dtypes.resolve(dtype, dtypes.INT64 if whole else None)
    return apply(Arange, start=first, step=stride, count=maximum(count, 0), dtype=resolved)


@placeable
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


@placeable
def eye(
    num_rows: int,
    num_columns: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    rows = integer(num_rows, "num_rows", minimum=0)
    columns = rows if num_columns is None else integer(num_columns, "num_columns", minimum=0)
    return (arange(rows).unsqueeze(1) == arange(columns)).astype(dtypes.resolve(dtype))
