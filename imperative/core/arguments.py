"""Turning what users pass into plain, checked values."""

import functools
import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from imperative.core.errors import op_error
from imperative.core.modes import modes
from imperative.core.schema import Pair
from imperative.core.symbolic_sizes import Dim, Unknown

Ints: TypeAlias = int | Sequence[int]
PaddingLike: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]

Choice = TypeVar("Choice")
Function = TypeVar("Function", bound=Callable[..., Any])


def also_spelled(**spellings: str) -> Callable[[Function], Function]:
    """Let a function take other names for its keywords, as Paddle's do for PyTorch's."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            for other in spellings.keys() & kwargs.keys() if kwargs else ():
                if spellings[other] in kwargs:
                    raise TypeError(
                        f"{function.__name__}: give {spellings[other]} or {other}, not both"
                    )
                kwargs[spellings[other]] = kwargs.pop(other)
            return function(*args, **kwargs)

        return cast(Function, call)

    return decorate


def known_sizes(value: Any, reads: bool = True) -> Any:
    """What a tensor of sizes stands for, even in a program. Anything else stays as it is.

    Unless it `reads`, so does a tensor that depends on more than shapes.
    """
    if not hasattr(value, "_sizes"):
        return value
    builder: Any = modes.builder or getattr(value._data, "builder", None)
    if hasattr(builder, "sizes_in"):
        sizes = builder.sizes_in(value, reads)
    else:
        sizes = None if value._storage.version else value._sizes
    return value if sizes is None else sizes


def integer(value: Any, name: str, minimum: int | None = None) -> int:
    if type(value) is int:
        if minimum is None or value >= minimum:
            return value
    else:
        is_tensor = hasattr(value, "_sizes")
        value = value.dim if type(value) is Unknown else known_sizes(value)
        value = value[0] if is_tensor and type(value) is tuple and len(value) == 1 else value
    try:
        result: Any = value if type(value) is Dim else operator.index(value)
    except TypeError:
        raise op_error(TypeError, f"{name} must be an integer, got {value!r}") from None
    if minimum is not None and result < minimum:
        raise op_error(ValueError, f"{name} must be at least {minimum}, got {result}")
    return result  # type: ignore[no-any-return]


def integers(value: Any, name: str, minimum: int | None = None) -> tuple[int, ...]:
    """From one integer, or from a sequence, array or tensor of them."""
    if type(value) is list or type(value) is tuple:
        for item in value:
            if type(item) is not int or (minimum is not None and item < minimum):
                break
        else:
            return tuple(value)
    if hasattr(value, "tolist") and hasattr(value := known_sizes(value), "tolist"):
        value = value.tolist()
    items = value if isinstance(value, list | tuple | range) else [value]
    return tuple([integer(item, name, minimum) for item in items])


def number(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    if type(value) is float and low <= value <= high:
        return value
    is_number = hasattr(value, "__float__") or hasattr(value, "__index__")
    if not is_number or isinstance(value, np.complexfloating):
        raise op_error(TypeError, f"{name} must be a number, got {value!r}")
    if not low <= float(value) <= high:
        raise op_error(ValueError, f"{name} must be between {low} and {high}, got {value}")
    return float(value)


def one_of(value: Choice, name: str, choices: Collection[Choice]) -> Choice:
    if value not in choices:
        expected = ", ".join(map(repr, choices))
        raise op_error(ValueError, f"{name} must be one of {expected}, got {value!r}")
    return value


def expect_hints(given: Collection[str], *hints: str) -> None:
    """Of a function's further keywords, it takes only those that change no result."""
    if others := [name for name in given if name not in hints]:
        raise op_error(TypeError, f"{others} is not offered; leave it out")


def pair(value: Any, name: str, minimum: int = 1) -> Pair:
    """A height and a width, from one number or two."""
    is_plain = type(value) is tuple and len(value) == 2 and type(value[0]) is type(value[1]) is int
    if is_plain and value[0] >= minimum <= value[1]:  # as layers keep them
        return value  # type: ignore[no-any-return]
    items = integers(value, name, minimum)
    if len(items) not in (1, 2):
        raise op_error(ValueError, f"{name} must be one integer or two, got {value!r}")
    return items[0], items[-1]


def axis_of(value: Any, rank: int, name: str = "axis") -> int:
    """Counted from the front. As in Paddle, a 0-D tensor accepts 0 and -1."""
    if type(value) is int and -rank <= value < rank:
        return value % rank
    if type(value) is bool:  # as in `x.var(False)`, which is PyTorch's `unbiased`
        raise op_error(TypeError, f"got {value} for {name}; pass the flag by its name")
    axis, count = int(integer(value, name)), max(rank, 1)
    if not -count <= axis < count:
        raise op_error(
            ValueError,
            f"{name} {axis} is out of range for {rank} axes; expected {-count} to {count - 1}",
        )
    return axis % count


def axes_of(value: Any, rank: int) -> tuple[int, ...]:
    """Sorted. None, or an empty list, means all of them."""
    given = () if value is None else [value] if isinstance(value, int) else integers(value, "axis")
    axes = [axis_of(axis, rank) for axis in given]
    if len(set(axes)) < len(axes):
        raise op_error(ValueError, f"axis {value} names an axis twice; give each once")
    return tuple(sorted(axes)) if axes and rank else tuple(range(rank))
