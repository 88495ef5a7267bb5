"""Element types. Users see Paddle's `DType`; ops and kernels use NumPy's dtypes."""

from typing import Any, TypeAlias

import numpy as np

from imperative.core.errors import op_error
from imperative.core.modes import modes
from kernels_cpu.dtypes import is_floating as is_floating

NumpyDType: TypeAlias = np.dtype[Any]


BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class DType:
    """An element type, such as `float32`. It also equals its name and its NumPy dtype."""

    def __init__(self, name: str) -> None:
        self.name = name.upper()
        self.dtype = np.dtype(name)  # which makes NumPy accept this object as a dtype

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self.name == other.name
        if isinstance(other, str):
            return other == self.name.lower()
        return isinstance(other, np.dtype | type) and self.dtype == other

    def __hash__(self) -> int:
        return hash(self.name.lower())  # NumPy's `name` takes microseconds

    def __repr__(self) -> str:
        return f"paddle.{self.dtype.name}"


DTypeLike: TypeAlias = DType | str | type | NumpyDType

_NAMES = "bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64"
PUBLIC = {np.dtype(name): DType(name) for name in _NAMES}
bool_, uint8, int8, int16, int32, int64, float32, float64 = PUBLIC.values()

_default = FLOAT32


def resolve(dtype: DTypeLike | None, default: NumpyDType | None = None) -> NumpyDType:
    """The NumPy dtype that a user means. None means `default`, or else the default float type."""
    if dtype is None:
        dtype = _default if default is None else default
    if isinstance(dtype, int):
        raise op_error(TypeError, f"got {dtype} for dtype; put sizes in a list, and name keepdim")
    try:
        resolved = np.dtype(dtype)
    except TypeError:
        resolved = None
    if resolved is None or resolved not in PUBLIC:
        raise op_error(TypeError, f"dtype {dtype} is not supported; use one of {', '.join(_NAMES)}")
    return FLOAT64 if modes.widened and resolved == FLOAT32 else resolved


def resolve_float(dtype: DTypeLike | None) -> NumpyDType:
    resolved = resolve(dtype)
    if not is_floating(resolved):
        raise op_error(TypeError, f"dtype must be float32 or float64, got {resolved}")
    return resolved


def get_default_dtype() -> str:
    """The type that Python floats and new parameters get."""
    return _default.name


def set_default_dtype(d: DTypeLike) -> None:
    """Choose float32 or float64 for Python floats and new parameters."""
    global _default
    _default = resolve_float(d)


def finfo(dtype: DTypeLike) -> Any:
    """Has `min`, `max`, `eps` and `tiny`."""
    return np.finfo(resolve_float(dtype))


def iinfo(dtype: DTypeLike) -> Any:
    """Has `min` and `max`."""
    return np.iinfo(resolve(dtype))
