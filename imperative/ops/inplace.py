"""Methods that change a tensor in place, and return it."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from imperative.core.arguments import Function, Ints, integers
from imperative.core.dtypes import is_inexact
from imperative.core.errors import op_error
from imperative.core.locks import locks
from imperative.core.modes import modes
from imperative.core.rebinding import rebind
from imperative.core.tensor import Tensor, dtype_of, shape_of, size_of, spec_of
from imperative.core.views import write
from imperative.ops.arithmetic import Operand
from imperative.ops.creation import in_dtype_of, to_tensor
from imperative.ops.diagonals import fill_diagonal
from imperative.ops.indexing import Assign
from imperative.ops.joining import concat
from imperative.ops.manipulation import with_shape

__all__ = ["assign"]

Result = TypeVar("Result", Tensor, tuple[Tensor, ...])


def storable(value: Any, x: Tensor) -> Tensor:
    """`value` in the dtype of `x`, unless that would drop fractions."""
    value = value if isinstance(value, Tensor) else np.asarray(value)
    dtype = dtype_of(value) if isinstance(value, Tensor) else value.dtype
    if is_inexact(dtype) and not is_inexact(dtype_of(x)):
        raise op_error(TypeError, f"cannot store {dtype} in {dtype_of(x)}; convert with astype")
    return in_dtype_of(x, value)


def expect_same_shape(value: Tensor, x: Tensor) -> Tensor:
    if shape_of(value) != shape_of(x):
        raise op_error(ValueError, f"the new value must have shape {x.shape}, got {value.shape}")
    return value


def update(function: Callable[..., Tensor], x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """Overwrite `x` with `function(x, ...)`."""

    def before(value: Any) -> Any:
        """The gradient may need a value that is about to be overwritten."""
        overlaps = isinstance(value, Tensor) and value._storage is x._storage
        return value.clone() if overlaps and modes.grad else value

    dtype_of(x)  # it must be a tensor
    with locks.write:  # or another thread's update between the two would be lost
        named = {name: before(value) for name, value in kwargs.items()}
        result = function(before(x), *map(before, args), **named)
        write(Assign, x, expect_same_shape(storable(result, x), x))
    return x


def replace(function: Callable[..., Tensor], x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """Let `x` stand for `function(x, ...)`, which may have another shape or dtype."""
    return rebind(x, function(x, *args, **kwargs))


def convert(function: Callable[..., Tensor], x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """`update`, or if the function changes the shape or dtype, `replace`."""
    result = function(x, *args, **kwargs)
    return update(lambda _: result, x) if spec_of(result) == spec_of(x) else rebind(x, result)


def in_place(function: Function, store: Callable[..., Tensor] = update, home: str = "") -> Function:
    """The form of a function that leaves the result in its first argument.

    Pickles look for it in the module `home`, or else among Tensor's methods.
    """

    @functools.wraps(function)
    def _call(*args: Any, **kwargs: Any) -> Tensor:
        if not args:
            bound = inspect.signature(function).bind(**kwargs)
            args, kwargs = bound.args, bound.kwargs
        return store(function, *args, **kwargs)

    form: Any = _call
    form.__name__ = name = f"{function.__name__}_"
    form.__code__ = form.__code__.replace(co_name=name)  # which errors and tracebacks show
    form.__module__, form.__qualname__ = (
        home or Tensor.__module__,
        name if home else f"Tensor.{name}",
    )
    fit = "must already have" if store is update else "takes on"
    form.__doc__ = (
        f"`{function.__name__}`, in place.\n\n"
        f"The first argument, which {fit} the result's shape, is set to the result and returned."
    )
    return cast(Function, form)


def with_in_place(
    function: Function, store: Callable[..., Tensor] = update
) -> tuple[Function, Function]:
    return function, in_place(function, store)


def copy_(x: Tensor, src: Tensor, blocking: bool = True) -> Tensor:
    """Overwrite `x` with `src`, which broadcasts and is converted to its dtype, and return `x`."""
    x[...] = src
    return x


def assign(x: Any, output: Tensor | None = None) -> Tensor:
    """A copy of a tensor, array or list, written into `output` if that is given."""
    if output is None:
        return (x if isinstance(x, Tensor) else to_tensor(x)).clone()
    if modes.follows_paddle and tuple(np.shape(x)) != tuple(output.shape):
        return rebind(output, assign(x))
    value = expect_same_shape(storable(x, output), output)
    is_trained_leaf = output.is_leaf and not output._stop_gradient
    write(Assign, output.detach() if is_trained_leaf else output, value)
    return output


def into(out: Result | None, result: Result) -> Result:
    """For a function's `out` argument. An empty tensor takes on the result's shape."""
    if out is None:
        return result
    if not isinstance(result, Tensor):
        if not isinstance(out, list | tuple) or len(out) != len(result):
            raise op_error(TypeError, f"out must be a tuple of {len(result)} tensors")
        return tuple(map(into, out, result))
    if 0 in shape_of(out):
        return rebind(out, storable(result, out).clone())
    return assign(result, out)


def fill_(x: Tensor, value: float) -> Tensor:
    """Set every element of `x` to `value`, and return `x`."""
    x[...] = value
    return x


def zero_(x: Tensor) -> Tensor:
    """Set every element of `x` to 0, and return `x`."""
    return fill_(x, 0)


def fill_diagonal_(
    x: Tensor, value: float, offset: int = 0, wrap: bool = False, name: str | None = None
) -> Tensor:
    """Set the elements `x[i, i + offset]` to `value`, and return `x`.

    With more than two axes, all must have one size, and the elements are
    `x[i, ..., i, i + offset]`. With `wrap`, the diagonal of a tall matrix starts again one row
    after it ends.
    """
    return update(fill_diagonal, x, value, offset, wrap)


def where_(
    condition: Tensor, x: Tensor | None = None, y: Operand | None = None, name: str | None = None
) -> Tensor:
    """Overwrite `x` with `y` wherever `condition` is false, and return `x`."""
    if x is None or y is None:
        raise op_error(ValueError, "needs both x and y")
    return update(lambda x, y, mask: mask.where(x, y), x, y, condition)


def resize_(x: Tensor, shape: Ints, fill_zero: bool = False, name: str | None = None) -> Tensor:
    """Give `x` another shape, which may hold another number of elements, and return `x`.

    It keeps its first elements in row-major order. Any new ones are 0, whatever `fill_zero` is.
    """
    sizes, flat = integers(shape, "a size in shape", minimum=0), x.flatten()
    if (missing := math.prod(sizes) - size_of(x)) > 0:
        flat = concat([flat, x.new_zeros([missing])])
    return rebind(x, with_shape(flat[: math.prod(sizes)], sizes))
