"""Element types. Users see Paddle's `DType`; ops and kernels use NumPy's dtypes."""

import functools
import importlib
import types
from typing import Any, TypeAlias

import numpy as np

from imperative.core.errors import op_error
from imperative.core.modes import modes
from kernels_cpu.dtypes import complex_of as complex_of
from kernels_cpu.dtypes import computed_in as computed_in
from kernels_cpu.dtypes import is_bfloat16 as is_bfloat16
from kernels_cpu.dtypes import is_complex as is_complex
from kernels_cpu.dtypes import is_floating as is_floating
from kernels_cpu.dtypes import is_half as is_half
from kernels_cpu.dtypes import is_native as is_native
from kernels_cpu.dtypes import real_of as real_of

NumpyDType: TypeAlias = np.dtype[Any]


BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class DType:
    """The type of a tensor's elements, such as `paddle.float32`.

    The types are `bool`, `uint8`, `int8`, `int16`, `int32`, `int64`, `float16`, `bfloat16`,
    `float32`, `float64`, `complex64` and `complex128`. Each equals its name and its NumPy dtype,
    and an argument `dtype` takes any of the three.

    >>> paddle.ones([2], paddle.int32).dtype
    paddle.int32
    >>> paddle.float32 == "float32", paddle.int64 == np.int64
    (True, True)
    """

    def __init__(self, name: str) -> None:
        self.name = name.upper()

    @functools.cached_property
    def dtype(self) -> NumpyDType:
        """NumPy's, which makes NumPy accept this object as a dtype."""
        if self == "bfloat16":
            PUBLIC[np.dtype(_ml_dtypes().bfloat16)] = bfloat16
        return np.dtype(self.name.lower())

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self.name == other.name
        if isinstance(other, str):
            return other == self.name.lower()
        return isinstance(other, np.dtype | type) and self.dtype == other

    def __hash__(self) -> int:
        return hash(self.name.lower())  # NumPy's `name` takes microseconds

    def __repr__(self) -> str:
        return f"paddle.{self.name.lower()}"


DTypeLike: TypeAlias = DType | str | type | NumpyDType

bool_, uint8, int8, int16, int32, int64 = _EXACT = tuple(
    map(DType, ["bool", "uint8", "int8", "int16", "int32", "int64"])
)
float16, float32, float64, complex64, complex128 = _INEXACT = tuple(
    map(DType, ["float16", "float32", "float64", "complex64", "complex128"])
)
bfloat16 = DType("bfloat16")


class _Public(dict[NumpyDType, DType]):
    """bfloat16 joins when it is first used, which may be in an array from a pickle."""

    def __missing__(self, dtype: NumpyDType) -> DType:
        if is_half(dtype) and dtype == bfloat16.dtype:
            return bfloat16
        raise KeyError(dtype)


PUBLIC = _Public({each.dtype: each for each in _EXACT + _INEXACT})

_default = FLOAT32


def _ml_dtypes() -> Any:
    return importlib.import_module("ml_dtypes")


def is_inexact(dtype: NumpyDType) -> bool:
    """Floating or complex: what can have a gradient."""
    return is_floating(dtype) or is_complex(dtype)


def named(name: Any) -> NumpyDType:
    """`np.dtype(name)`, which also knows bfloat16."""
    dtype = bfloat16.dtype if type(name) is str and name == "bfloat16" else np.dtype(name)
    return PUBLIC[dtype].dtype if is_half(dtype) and dtype.isnative else dtype


def widest(dtype: NumpyDType) -> NumpyDType:
    """float64 for a float, and complex128 for a complex dtype. Any other stays as it is."""
    return complex128.dtype if is_complex(dtype) else FLOAT64 if is_floating(dtype) else dtype


def result_type(*dtypes: NumpyDType) -> NumpyDType:
    """The narrowest dtype that holds them all. That of float16 and bfloat16 is float32."""
    if len(set(dtypes)) == 1:
        return dtypes[0]
    return np.result_type(*map(computed_in, dtypes))


def resolve(dtype: DTypeLike | None, default: NumpyDType | None = None) -> NumpyDType:
    """The NumPy dtype that a user means. None means `default`, or else the default float type."""
    if dtype is None:
        dtype = _default if default is None else default
    if isinstance(dtype, int):
        raise op_error(TypeError, f"got {dtype} for dtype; put sizes in a list, and name keepdim")
    try:
        resolved = named(dtype)
    except TypeError:
        resolved = None
    if resolved is None or resolved not in PUBLIC:
        names = ", ".join(each.name.lower() for each in (*_EXACT, bfloat16, *_INEXACT))
        raise op_error(TypeError, f"dtype {dtype} is not supported; use one of {names}")
    return widest(resolved) if modes.widened else resolved


def resolve_float(dtype: DTypeLike | None) -> NumpyDType:
    resolved = resolve(dtype)
    if not is_floating(resolved):
        raise op_error(TypeError, f"dtype must be a float, such as float32, got {resolved}")
    return resolved


def get_default_dtype() -> str:
    """The name of the dtype that Python floats and new parameters get. At first it is "float32"."""
    return _default.name


def set_default_dtype(d: DTypeLike) -> None:
    """Choose the float dtype that Python floats and new parameters get, for the whole process."""
    global _default
    _default = resolve_float(d)


@functools.cache
def _limits(dtype: NumpyDType) -> dict[str, Any]:
    limits = (np if dtype.kind == "f" else _ml_dtypes()).finfo(dtype)
    sizes = "min max eps epsneg tiny smallest_normal smallest_subnormal resolution"
    counts = "bits nmant nexp minexp maxexp precision"
    found = {name: float(getattr(limits, name)) for name in sizes.split()}
    return found | {name: int(getattr(limits, name)) for name in counts.split()} | {"dtype": dtype}


def finfo(dtype: DTypeLike) -> Any:
    """The limits of a float dtype, or of the parts of a complex one, as Python numbers.

    `min` and `max` are the finite extremes, `eps` is the gap between 1 and the next float, `tiny`
    is the smallest positive normal number, and `bits` is the width.

    >>> paddle.finfo("float16").max, paddle.finfo("float32").eps == 2**-23
    (65504.0, True)
    """
    return types.SimpleNamespace(**_limits(resolve_float(real_of(resolve(dtype)))))


def iinfo(dtype: DTypeLike) -> Any:
    """The limits of an integer dtype: an object with `min`, `max` and `bits`."""
    return np.iinfo(resolve(dtype))
