"""Methods that change a tensor in place, and return it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from imperative.core.arguments import number
from imperative.core.dtypes import is_floating
from imperative.core.errors import op_error
from imperative.core.locks import locks
from imperative.core.modes import modes
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.views import write
from imperative.ops import arithmetic, gathering, random, unary
from imperative.ops.arithmetic import Operand
from imperative.ops.creation import in_dtype_of, on_device_of, to_tensor
from imperative.ops.indexing import Assign

__all__ = ["assign"]


def storable(value: Any, x: Tensor) -> Tensor:
    """`value` in the dtype of `x`, unless that would drop fractions."""
    value = value if isinstance(value, Tensor) else np.asarray(value)
    dtype = dtype_of(value) if isinstance(value, Tensor) else value.dtype
    if is_floating(dtype) and not is_floating(dtype_of(x)):
        raise op_error(TypeError, f"cannot store {dtype} in {dtype_of(x)}; convert with astype")
    return in_dtype_of(x, value)


def expect_same_shape(value: Tensor, x: Tensor) -> Tensor:
    if shape_of(value) != shape_of(x):
        raise op_error(ValueError, f"the new value must have shape {x.shape}, got {value.shape}")
    return value


def _update(function: Callable[..., Tensor], x: Tensor, *args: Any) -> Tensor:
    def before(value: Any) -> Any:
        """The gradient may need a value that is about to be overwritten."""
        overlaps = isinstance(value, Tensor) and value._storage is x._storage
        return value.clone() if overlaps and modes.grad else value

    with locks.write:  # or another thread's update between the two would be lost
        result = function(before(x), *map(before, args))
        write(Assign, x, expect_same_shape(storable(result, x), x))
    return x


def copy_(x: Tensor, src: Tensor, blocking: bool = True) -> Tensor:
    x[...] = src
    return x


def assign(x: Any, output: Tensor | None = None) -> Tensor:
    """A copy of a tensor, array or list, written into `output` if that is given."""
    if output is None:
        return (x if isinstance(x, Tensor) else to_tensor(x)).clone()
    value = expect_same_shape(storable(x, output), output)
    is_trained_leaf = output.is_leaf and not output._stop_gradient
    write(Assign, output.detach() if is_trained_leaf else output, value)
    return output


def into(out: Tensor | None, result: Tensor) -> Tensor:
    """For a function's `out` argument."""
    return result if out is None else assign(result, out)


def fill_(x: Tensor, value: float) -> Tensor:
    x[...] = value
    return x


def zero_(x: Tensor) -> Tensor:
    return fill_(x, 0)


def add_(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    return _update(arithmetic.add, x, y)


def subtract_(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    return _update(arithmetic.subtract, x, y)


def multiply_(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    return _update(arithmetic.multiply, x, y)


def divide_(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    return _update(arithmetic.divide, x, y)


def scale_(
    x: Tensor, scale: Operand = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> Tensor:
    return _update(arithmetic.scale, x, scale, bias, bias_after_scale)


def clip_(
    x: Tensor, min: Operand | None = None, max: Operand | None = None, name: str | None = None
) -> Tensor:
    return _update(arithmetic.clip, x, min, max)


def masked_fill_(x: Tensor, mask: Tensor, value: Operand, name: str | None = None) -> Tensor:
    return _update(gathering.masked_fill, x, mask, value)


def floor_(x: Tensor, name: str | None = None) -> Tensor:
    return _update(unary.floor, x)


def uniform_(
    x: Tensor, min: float = 0, max: float = 1, seed: int = 0, name: str | None = None
) -> Tensor:
    """Refill it, outside the gradient graph."""
    with on_device_of(x):
        x.set_value(random.uniform(shape_of(x), dtype_of(x), min, max, seed))
    return x


def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> Tensor:
    """Refill it, outside the gradient graph."""
    with on_device_of(x):
        x.set_value(random.randn(shape_of(x), dtype_of(x)) * number(std, "std", low=0) + mean)
    return x
