"""Making tensors."""

import functools
import inspect
import math
from typing import Any, cast

import numpy as np

from imperative.core import devices, dtypes
from imperative.core import place as places
from imperative.core.arguments import (
    Function,
    Ints,
    also_spelled,
    integer,
    integers,
    known_sizes,
    number,
)
from imperative.core.dispatch import apply, builder_for
from imperative.core.dtypes import DTypeLike, NumpyDType, is_complex, is_floating
from imperative.core.errors import op_error
from imperative.core.modes import Context, broadcasts_plainly, building, modes, note_graph_break
from imperative.core.op import Op, Spec
from imperative.core.schema import AnyDType, Shape, Size
from imperative.core.symbolic_sizes import Dim, Unknown, maximum
from imperative.core.tensor import Tensor, dtype_of, shape_of, size_of, wrap
from imperative.core.trees import map_leaves
from imperative.ops.transfer import on_device
from kernels_cpu import Array

__all__ = [
    "arange", "empty", "empty_like", "eye", "full", "full_like", "is_floating_point", "is_integer",
    "is_tensor", "linspace", "numel", "ones", "ones_like", "shape", "to_tensor", "zeros",
    "zeros_like",
]  # fmt: skip


_ARRAY_PROTOCOLS = "__array__", "__array_interface__", "__array_struct__"


class Full(Op):
    def infer(*, shape: Shape, value: complex, dtype: AnyDType) -> Spec:
        return Spec(shape, dtype)


class FullLike(Op):
    """Takes over the layout of x, as optimizer state should."""

    def infer(x: Spec, *, value: complex) -> Spec:
        return x


class Arange(Op):
    def infer(*, start: float, step: float, count: Size, dtype: AnyDType) -> Spec:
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

    saved_as = "constant"
    is_opaque = True

    def infer(*, value: Literal, dtype: AnyDType) -> Spec:
        return Spec(value.array.shape, dtype)

    def compute(*, value: Literal, dtype: NumpyDType) -> Any:
        return devices.kernels_on(devices.current()).from_host(value.array, dtype)


def placeable(function: Function) -> Function:
    """Give a function that makes a tensor the keywords `device`, `requires_grad` and `size`.

    It also takes `pin_memory`, which bears only on speed, and `zeros(2, 3)` for `zeros([2, 3])`.
    """
    takes_sizes = list(inspect.signature(function).parameters)[:2] == ["shape", "dtype"]

    @functools.wraps(function)
    def _call(
        *args: Any, device: places.PlaceLike = None, requires_grad: bool = False, **kwargs: Any
    ) -> Any:
        kwargs.pop("pin_memory", None)
        if takes_sizes and len(args) > 1 and isinstance(args[1], int | np.integer | Dim | Tensor):
            args = (args,)
        if device is None:
            result = function(*args, **kwargs)
        else:
            with devices.on(there := places.resolve(device)):
                result = on_device(function(*args, **kwargs), there)
        if requires_grad:
            result.stop_gradient = False
        return result

    return cast(Function, _call)


def expect_in_range(value: float, dtype: NumpyDType) -> None:
    """A fraction may be cut off, but no integer wraps round."""
    if dtype.kind in "iu" and not np.iinfo(dtype).min - 1 < value < np.iinfo(dtype).max + 1:
        raise op_error(ValueError, f"{value} does not fit {dtype}; choose a wider dtype")


def _expect_all_in_range(array: Array, dtype: NumpyDType) -> None:
    if dtype.kind in "iu" and array.size and not np.can_cast(array.dtype, dtype):
        for extreme in array.min(), array.max():
            expect_in_range(extreme.item(), dtype)


def _has_own_dtype(data: Any) -> bool:
    """An array or buffer of any library has, and so has a list of tensors, but no other list."""
    while isinstance(data, list | tuple) and data:
        if isinstance(data := data[0], Tensor):
            return True
        if not isinstance(data, list | tuple):
            return False
    if any(hasattr(data, name) for name in _ARRAY_PROTOCOLS):
        return True
    try:
        memoryview(data)
    except TypeError:
        return False
    return True


def _from_array(data: Any, dtype: DTypeLike | None) -> Tensor:
    array, is_numpys = _as_array(data), isinstance(data, np.ndarray | np.generic)
    # Another library's float16 becomes the default dtype, as it does in a file.
    is_kept = array.dtype != np.float16 or isinstance(data, list | tuple)
    is_typed = is_numpys or (_has_own_dtype(data) and is_kept)
    if dtype is None and (is_typed or not dtypes.is_inexact(array.dtype)):
        dtype = array.dtype
    resolved = dtypes.resolve(dtype)
    if dtypes.is_bfloat16(resolved) and array.dtype == np.uint16:  # its bits, as Paddle gives them
        array = array.view(resolved)
    if is_complex(array.dtype) and not is_complex(resolved):
        if dtype is not None:
            raise op_error(TypeError, f"{resolved} cannot hold the complex numbers {data!r:.80}")
        resolved = dtypes.complex_of(resolved)
    if not is_typed and resolved != array.dtype and resolved.kind in "iu":
        array = _as_integers(data, array, resolved)
    if modes.builder is None:
        return wrap(devices.kernels_on(devices.current()).from_host(array, resolved))
    return apply(Constant, value=Literal(array), dtype=resolved)


def _as_integers(data: Any, array: Array, dtype: NumpyDType) -> Array:
    """Python's numbers one by one, since a float among them has made `array` round the others."""
    if not is_floating(array.dtype):
        _expect_all_in_range(array, dtype)
        return array
    try:
        return np.array(data, dtype)
    except (OverflowError, ValueError) as error:
        raise op_error(
            ValueError, f"{data!r:.80} does not fit {dtype} ({error}); choose a wider dtype"
        ) from None


def _as_array(data: Any) -> Array:
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise op_error(ValueError, f"nested lists must have equal lengths ({error})") from None
    except TypeError:  # ml_dtypes takes no 0-D tensor for a number
        if not isinstance(data, list | tuple):
            raise
        array = np.asarray(map_leaves(np.asarray, data))
    if array.dtype.kind not in "biu" and not dtypes.is_inexact(array.dtype):
        raise op_error(TypeError, f"expected numbers, got {array.dtype}: {data!r:.80}")
    if isinstance(data, list | tuple) and array.dtype == np.float64 and (array >= 2.0**63).any():
        numbers = np.array(data, object).ravel()  # NumPy has no integer type for -1 and 2 ** 63
        if all(isinstance(each, int) for each in numbers):
            expect_in_range(max(numbers), dtypes.INT64)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _from_foreign_gpu_array(data: Any) -> Tensor:
    typestr = data.__cuda_array_interface__["typestr"]
    # The interface has no code for bfloat16, so libraries give it as two opaque bytes.
    dtype = dtypes.bfloat16.dtype if typestr in ("<V2", "|V2") else np.dtype(typestr)
    dtypes.resolve(dtype)  # which says what is supported
    note_graph_break("reads another library's array")
    return wrap(devices.foreign_array(data, dtype))


@also_spelled(device="place")
def to_tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    place: places.PlaceLike = None,
    stop_gradient: bool = True,
) -> Tensor:
    """Make a tensor from a copy of a number, nested list, NumPy array or tensor.

    The copy of a tensor is outside that tensor's gradient graph.

    Args:
        dtype: By default, an array or tensor keeps its dtype, Python integers become int64, and
            Python floats get the default dtype, float32. NumPy's floats are float64, so an array
            for a float32 layer usually needs `dtype="float32"`.
        place: The device. By default, the copy of a tensor or of another library's GPU array stays
            on that device, and anything else goes to the current one.
        stop_gradient: False to have `backward` compute this tensor's gradient.

    >>> x = paddle.to_tensor([[1, 2], [3, 4]])
    >>> x.shape, x.dtype
    ([2, 2], paddle.int64)
    >>> paddle.to_tensor(np.ones(2)).dtype, paddle.to_tensor(np.ones(2), "float32").dtype
    (paddle.float64, paddle.float32)
    """
    if not isinstance(data, Tensor) and hasattr(data, "__cuda_array_interface__"):
        data = _from_foreign_gpu_array(data)
    if isinstance(data, Tensor):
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


def on_device_of(x: Tensor) -> Context:
    """For making the operands of an op on `x`, which should not draw that to another device."""
    return devices.on(x._data.device)


def tensor_on_device_of(x: Tensor, data: Any, dtype: DTypeLike | None = None) -> Tensor:
    with on_device_of(x):
        return to_tensor(data, dtype)


def scalar_like(x: Tensor, value: float) -> Tensor:
    """A 0-D operand with the dtype and device of `x`. It must not be written."""
    if builder := builder_for(x):
        with building(builder), on_device_of(x):
            return full([], value, x._data.dtype)
    return wrap(devices.kernels_of(x._data).scalar(value, x._data.dtype))


def in_dtype_of(x: Tensor, value: Any) -> Tensor:
    """A value to write into `x`. A tensor is cast, and any other must be in the dtype's range."""
    dtype = dtype_of(x)
    if isinstance(value, Tensor):
        return value.astype(dtype)
    if isinstance(value, np.ndarray):
        _expect_all_in_range(_as_array(value), dtype)
    if isinstance(value, int | float | complex | np.number):
        return scalar_like(x, _fill_value(value, dtype))
    return tensor_on_device_of(x, value, dtype)


def is_tensor(x: object) -> bool:
    """Whether `x` is a Tensor, which a Parameter is too."""
    return isinstance(x, Tensor)


def is_floating_point(x: Tensor) -> bool:
    """Whether `x` holds floats. Complex numbers do not count."""
    return is_floating(dtype_of(x))


def is_integer(x: Tensor) -> bool:
    """Whether the dtype is an integer one, which bool is not."""
    return dtype_of(x).kind in "iu"


def shape(input: Tensor) -> Tensor:
    """The shape of `input`, as an int64 vector on the CPU.

    It and its entries can be passed wherever sizes are expected. In a static program they have the
    sizes of each run, where `input.shape` shows -1.

    >>> paddle.shape(paddle.zeros([2, 3])).tolist()
    [2, 3]
    """
    with devices.on(devices.CPU):  # where reading it does not wait for a GPU
        entries = [full([], size, "int64") for size in shape_of(input)]
        out = zeros([len(entries)], "int64")
        for i, entry in enumerate(entries):
            out[i] = entry
    out = out.clone()  # which has not been written
    out._sizes = shape_of(input)
    return out


def numel(x: Tensor, name: str | None = None) -> Tensor:
    """The number of elements, as a 0-D int64 tensor. `x.size` gives it as a Python integer."""
    return full([], size_of(x), "int64")


def _fill_value(value: Any, dtype: NumpyDType) -> float:
    if type(value) in (Dim, Unknown):
        return integer(value, "a size")
    if (sizes := known_sizes(value)) is not value:
        value = sizes[0] if type(sizes) is tuple and len(sizes) == 1 else sizes
        if type(value) is Dim:
            return value  # type: ignore[return-value]
    plain = value.item() if hasattr(value, "item") else value
    if isinstance(plain, complex) and is_complex(dtype):
        return plain  # type: ignore[return-value]
    if not isinstance(plain, int | float):
        raise op_error(
            TypeError, f"the fill value must be a number that fits {dtype}, got {value!r}"
        )
    expect_in_range(plain, dtype)
    return plain


@placeable
def full(
    shape: Ints, fill_value: float | Tensor, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """A tensor of the given shape, with `fill_value` in every element.

    Without `dtype` it has the default float dtype, even for an integer, unless the value is a bool
    or a complex number.

    >>> paddle.full([2], 7).tolist()
    [7.0, 7.0]
    """
    own = np.dtype(type(fill_value)) if type(fill_value) in (bool, complex) else None
    resolved = dtypes.resolve(dtype, own)
    sizes = integers(shape, "shape", minimum=0)
    if isinstance(fill_value, Tensor) and fill_value.size == 1:
        return fill_value.detach().astype(resolved).reshape([]).expand(sizes)
    return apply(Full, shape=sizes, value=_fill_value(fill_value, resolved), dtype=resolved)


@placeable
def zeros(shape: Ints, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """A tensor of zeros with the given shape, by default in the default float dtype.

    Like `ones`, `full`, `rand` and the other functions that make a tensor, it also takes the
    keywords `device` and `requires_grad`.

    >>> paddle.zeros([2, 3]).tolist()
    [[0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    return full(shape, 0, dtype)


@placeable
def ones(shape: Ints, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """A tensor of ones with the given shape, by default in the default float dtype.

    >>> paddle.ones([2, 3], "int64").tolist()
    [[1, 1, 1], [1, 1, 1]]
    """
    return full(shape, 1, dtype)


@placeable
def empty(shape: Ints, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """A tensor to be filled in later. It holds zeros, so no result depends on stale memory."""
    return zeros(shape, dtype)


@placeable
def full_like(
    x: Tensor, fill_value: float | Tensor, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """A tensor of `fill_value` with the shape of `x`, and by default its dtype and device.

    >>> paddle.full_like(to_tensor([1, 2, 3]), 7).tolist()
    [7, 7, 7]
    """
    if dtype is not None or isinstance(fill_value, Tensor):
        sizes = shape_of(x)
        with on_device_of(x):
            return full(sizes, fill_value, dtype or dtype_of(x))
    return apply(FullLike, x, value=_fill_value(fill_value, dtype_of(x)))


@placeable
def zeros_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Zeros with the shape of `x`, and by default its dtype and device.

    >>> paddle.zeros_like(to_tensor([1, 2, 3])).tolist()
    [0, 0, 0]
    """
    return full_like(x, 0, dtype)


@placeable
def ones_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Ones with the shape of `x`, and by default its dtype and device.

    >>> paddle.ones_like(to_tensor([1, 2, 3]), "float32").tolist()
    [1.0, 1.0, 1.0]
    """
    return full_like(x, 1, dtype)


@placeable
def empty_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """`empty`, with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 0, dtype)


def _wrapped(value: float) -> float:
    """As an int64. Sums and products of such are exact if they fit in the end."""
    return (value + 2**63) % 2**64 - 2**63


@placeable
def arange(
    start: float | Tensor = 0,
    end: float | Tensor | None = None,
    step: float | Tensor = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """A vector of the numbers from `start` up to but not including `end`, `step` apart.

    Given one bound, it counts from 0 up to that. Without `dtype`, the result is int64 if all three
    numbers are integers, and otherwise has the default float dtype.

    >>> paddle.arange(3).tolist(), paddle.arange(1, 0, -0.25).tolist()
    ([0, 1, 2], [1.0, 0.75, 0.5, 0.25])
    """
    bounds = (0, start, step) if end is None else (start, end, step)
    first, last, stride = values = [_fill_value(value, dtypes.FLOAT64) for value in bounds]
    if stride == 0 or not all(-math.inf < value < math.inf for value in values):
        raise op_error(ValueError, f"needs finite numbers and a step other than 0, got {values}")
    whole = all(isinstance(value, int) for value in values)
    resolved = dtypes.resolve(dtype, dtypes.INT64 if whole else None)
    if not (whole or is_floating(resolved)) and all(value % 1 == 0 for value in values):
        (first, last, stride), whole = (int(n) if type(n) is float else n for n in values), True
    count = -((first - last) // stride) if whole else math.ceil((last - first) / stride)
    if Dim not in map(type, (first, stride, count)) and count > 0:
        ends = first, first + (count - 1) * stride
        for value in ends:
            expect_in_range(value, resolved)
        if whole and not is_floating(resolved):
            stride = _wrapped(stride)
        elif max(map(abs, (*ends, stride))) >= 2**63:
            first, stride = float(first), float(stride)
    return apply(Arange, start=first, step=stride, count=maximum(count, 0), dtype=resolved)


@placeable
def linspace(
    start: float | Tensor,
    stop: float | Tensor,
    num: int,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """A vector of `num` evenly spaced numbers from `start` to `stop`, including both.

    By default it has the default float dtype. An integer `dtype` rounds the numbers towards 0.

    >>> paddle.linspace(0, 1, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    count = integer(num, "num", minimum=0)
    first, last = number(start, "start"), number(stop, "stop")
    resolved = dtypes.resolve(dtype)
    gaps: int = maximum(count - 1, 1)
    if resolved.kind in "iu":
        low, high = _fill_value(start, resolved), _fill_value(stop, resolved)
        if first.is_integer() and last.is_integer():
            (each, rest), steps = divmod(int(high) - int(low), int(gaps)), arange(count)
            floors = int(low) + steps * _wrapped(each) + steps * rest // gaps
            return (floors + ((floors < 0) & (steps * rest % gaps != 0))).astype(resolved)
    steps = arange(count, dtype=dtypes.FLOAT64)
    return (steps == gaps).where(last, first + (last - first) * steps / gaps).astype(resolved)


@placeable
@broadcasts_plainly
def eye(
    num_rows: int,
    num_columns: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere. By default it is square.

    >>> paddle.eye(2, 3).tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    rows = integer(num_rows, "num_rows", minimum=0)
    columns = rows if num_columns is None else integer(num_columns, "num_columns", minimum=0)
    return (arange(rows).unsqueeze(1) == arange(columns)).astype(dtypes.resolve(dtype))
