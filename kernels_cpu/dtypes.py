"""The questions that kernels ask of a dtype."""

from typing import Any

import numpy as np

# By `dtype.char`, since NumPy does not know that ml_dtypes' bfloat16, "E", is a float.
HALVES, COMPLEX = "eE", "FD"
_FLOATS = HALVES + "fdg"


def is_floating(dtype: np.dtype[Any]) -> bool:
    return dtype.char in _FLOATS


def is_half(dtype: np.dtype[Any]) -> bool:
    """float16 or bfloat16."""
    return dtype.char in HALVES


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """Without importing ml_dtypes."""
    return dtype.char in HALVES and dtype.char != "e"


def is_complex(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "c"


def is_native(dtype: np.dtype[Any]) -> bool:
    """Whether compiled kernels can compute with it. The others they can only move."""
    return dtype.char not in HALVES + COMPLEX


def computed_in(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float32 for half precision. Any other stays as it is."""
    return np.dtype(np.float32) if is_half(dtype) else dtype


def real_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of a complex number's parts. Any other stays as it is."""
    return np.dtype(dtype.char.lower()) if is_complex(dtype) else dtype


def complex_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The complex dtype with the precision of a floating or complex one, or else the nearest."""
    return np.dtype(np.complex128 if dtype.char in "dD" else np.complex64)
