"""Converting and checking the parameters of distributions, and drawing in their likeness."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from imperative.core.dtypes import finfo
from imperative.core.errors import op_error
from imperative.core.op import broadcast_shape
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import as_float
from imperative.ops.checking import expect_values
from imperative.ops.creation import on_device_of, tensor_on_device_of, to_tensor
from imperative.ops.manipulation import broadcast
from imperative.ops.promotion import promoted_dtype

Value: TypeAlias = Tensor | float | Sequence[Any] | NDArray[Any]


def as_tensor(value: Value) -> Tensor:
    """Of floats. A tensor of floats stays the very same one."""
    return as_float(value if isinstance(value, Tensor) else to_tensor(value))


def with_batch_shape(x: Tensor, shape: Shape) -> Tensor:
    return x if shape_of(x) == shape else broadcast(x, shape)


def broadcast_parameters(*values: Value) -> list[Tensor]:
    """With one shape and one dtype. Numbers and lists take the dtype and device of tensors."""
    tensors = [as_float(x) for x in values if isinstance(x, Tensor)]
    if tensors:
        like, dtype = tensors[0], promoted_dtype(tensors)
        found = [
            x if isinstance(x, Tensor) else tensor_on_device_of(like, x, dtype) for x in values
        ]
    else:
        found = list(map(as_tensor, values))
        dtype = promoted_dtype(found)
    shape = broadcast_shape(*map(shape_of, found))
    return [with_batch_shape(x.astype(dtype), shape) for x in found]


# NaN passes these checks, as it passes through any function.


def positive(x: Tensor, name: str) -> Tensor:
    expect_values(x, lambda values: ~(values <= 0), f"cannot be {name}, which must be positive")
    return x


def not_negative(x: Tensor, name: str) -> Tensor:
    expect_values(x, lambda values: ~(values < 0), f"cannot be {name}, which must not be negative")
    return x


def probability(x: Tensor) -> Tensor:
    expect_values(x, lambda p: ~((p < 0) | (p > 1)), "is no probability; apply sigmoid or clip")
    return x


def clipped(probs: Tensor) -> Tensor:
    """Far enough from 0 and 1 for logarithms to be finite, as in Paddle."""
    eps = float(finfo(dtype_of(probs)).eps)
    return probs.clip(eps, 1 - eps)


def drawn_like(x: Tensor, draw: Callable[..., Tensor], shape: Shape) -> Tensor:
    """`draw(shape, dtype)`, in the dtype and on the device of `x`."""
    with on_device_of(x):
        return draw(shape, dtype_of(x))


def as_vector(value: Value) -> Tensor:
    """Some of Paddle's distributions make a batch of one from a Python number."""
    return as_tensor([value] if isinstance(value, int | float) else value)


def with_classes(value: Value) -> Tensor:
    """A parameter whose last axis has the classes."""
    if not shape_of(x := as_tensor(value)) or not shape_of(x)[-1]:
        raise op_error(ValueError, f"needs a last axis with one class or more, got {x.shape}")
    return x
