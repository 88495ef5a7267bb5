"""What layers that are written outside Paddle borrow from it to check their arguments."""

from collections.abc import Collection
from typing import Any

from imperative.core import dtypes
from imperative.core.dtypes import DTypeLike
from imperative.core.tensor import Tensor
from imperative.ir.static_builder import in_static_mode


def convert_dtype(dtype: DTypeLike) -> str:
    return dtypes.resolve(dtype).name


def convert_np_dtype_to_dtype_(np_dtype: DTypeLike) -> dtypes.DType:
    """The dtype of this package, such as `float32`, for a NumPy dtype or a dtype's name."""
    return dtypes.PUBLIC[dtypes.resolve(np_dtype)]


# As in Paddle, these check only the arguments of a static program.


def check_type(
    input: Any, input_name: str, expected_type: Any, op_name: str, extra_message: str = ""
) -> None:
    if in_static_mode() and not isinstance(input, expected_type):
        got = type(input).__name__
        raise TypeError(
            f"{op_name}: {input_name} must be {expected_type}, got {got}. {extra_message}"
        )


def check_dtype(
    input_dtype: DTypeLike,
    input_name: str,
    expected_dtype: Collection[str],
    op_name: str,
    extra_message: str = "",
) -> None:
    if in_static_mode() and (got := convert_dtype(input_dtype)) not in expected_dtype:
        raise TypeError(
            f"{op_name}: {input_name} must be {expected_dtype}, got {got}. {extra_message}"
        )


def check_variable_and_dtype(
    input: Any,
    input_name: str,
    expected_dtype: Collection[str],
    op_name: str,
    extra_message: str = "",
) -> None:
    if in_static_mode():
        check_type(input, input_name, Tensor, op_name, extra_message)
        check_dtype(input.dtype, input_name, expected_dtype, op_name, extra_message)
