"""What an op's inputs and attributes must look like, as the annotations of its `infer`.

A shape rule checks only what users can get wrong. The schema adds what the framework's own callers
never get wrong, for ops that come from a file or were edited, since kernels check no bounds.

Numbers, `bool`, `str`, `Literal`, `tuple[...]`, unions and classes mean what they say.
`Annotated` adds a check, which gets the value and the number of axes of the op's first input.
"""

import functools
import inspect
import math
import types
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NotRequired, TypeAlias, TypedDict

import numpy as np

from imperative.core import dtypes
from imperative.core.dtypes import NumpyDType, is_floating
from imperative.core.op import Op, Spec
from imperative.core.symbolic_sizes import Dim

_MOST = 2**31 - 1


def _within(low: float, high: float = math.inf) -> Callable[[Any, int], bool]:
    return lambda x, _: type(x) is Dim or low <= x <= high


Rank1: TypeAlias = Annotated[Spec, lambda x, _: x.ndim == 1]
Rank2: TypeAlias = Annotated[Spec, lambda x, _: x.ndim == 2]
Rank3: TypeAlias = Annotated[Spec, lambda x, _: x.ndim == 3]
Rank4: TypeAlias = Annotated[Spec, lambda x, _: x.ndim == 4]
Rank2Up: TypeAlias = Annotated[Spec, lambda x, _: x.ndim >= 2]

Size: TypeAlias = Annotated[int, _within(0)]
Count: TypeAlias = Annotated[int, _within(1, _MOST)]
Margin: TypeAlias = Annotated[int, _within(0, _MOST)]
Positive: TypeAlias = Annotated[float, lambda x, _: type(x) in (int, float) and 0 < x < math.inf]
Shape: TypeAlias = tuple[Size, ...]
Pair: TypeAlias = tuple[Count, Count]
Padding: TypeAlias = tuple[Margin, Margin, Margin, Margin]  # top, bottom, left, right
Axis: TypeAlias = Annotated[int, lambda x, rank: type(x) is int and 0 <= x < max(rank, 1)]
Axes: TypeAlias = Annotated[tuple[Axis, ...], lambda x, _: list(x) == sorted(set(x))]
Order: TypeAlias = Annotated[tuple[Axis, ...], lambda x, rank: sorted(x) == list(range(rank))]
# For each axis an integer or (start, stop, step); None adds an axis. Trailing axes may be left out.
Index: TypeAlias = tuple[int | tuple[int | None, int | None, int | None] | None, ...]
AnyDType: TypeAlias = Annotated[NumpyDType, lambda x, _: x in dtypes.PUBLIC]
FloatDType: TypeAlias = Annotated[AnyDType, lambda x, _: is_floating(x)]


class Rounding(TypedDict):
    """A product's `precision` permits its kernel to round float32 operands to that type. Sums and
    results stay float32. Without the permission, the attribute is absent."""

    precision: NotRequired[Literal["bfloat16", "float16"]]


_TYPES: dict[Any, Any] = {int: (int, Dim), float: (bool, int, float, Dim), Spec: (Spec,)}
_TYPES[complex] = *_TYPES[float], complex


def _fits(hint: Any, x: Any, rank: int) -> bool:
    kind, parts = typing.get_origin(hint), typing.get_args(hint)
    if kind is Annotated:
        return _fits(parts[0], x, rank) and all(check(x, rank) for check in parts[1:])
    if kind in (typing.Union, types.UnionType, NotRequired):
        return any(_fits(part, x, rank) for part in parts)
    if kind is Literal:
        return any(type(x) is type(part) and x == part for part in parts)
    if kind is tuple and type(x) is tuple:
        parts = parts[:1] * len(x) if parts[-1] is ... else parts
        return len(x) == len(parts) and all(map(_fits, parts, x, [rank] * len(x)))
    if hint in _TYPES:
        return type(x) in _TYPES[hint]
    return hint is Any or (kind is not tuple and isinstance(x, kind or hint))


@functools.cache
def schema_of(op: type[Op]) -> tuple[list[Any], dict[str, Any]]:
    """The annotations of its inputs, and of its attributes. `**rest` is `Unpack[a TypedDict]`."""
    signature = inspect.getfullargspec(op.infer)
    hints = typing.get_type_hints(op.infer, include_extras=True)
    attributes = {name: hints[name] for name in signature.kwonlyargs}
    for group in typing.get_args(hints.get(signature.varkw or "")):
        attributes |= typing.get_type_hints(group, include_extras=True)
    return [hints[name] for name in (*op.inputs, op.starred) if name], attributes


def check_schema(op: type[Op], inputs: Sequence[Spec | None], attributes: dict[str, Any]) -> None:
    name, (input_hints, hints) = op.saved_as or op.name, schema_of(op)  # type: ignore[arg-type]
    if len(inputs) <= len(op.inputs) if op.starred else len(inputs) != len(op.inputs):
        raise ValueError(f"{name} cannot have {len(inputs)} inputs")
    for i, spec in enumerate(inputs):
        if not _fits(input_hints[min(i, len(op.inputs))], spec, 0):
            raise ValueError(f"input {i} of {name} cannot be {spec}")
    optional = {key for key, hint in hints.items() if typing.get_origin(hint) is NotRequired}
    needed, given = [key for key in hints if key not in optional], attributes.keys() - optional
    if given != set(needed) and (op.saved_as or given < set(needed)):
        raise ValueError(f"{name} needs the attributes {needed}, got {list(attributes)}")
    for key, value in attributes.items():
        plain = value.item() if isinstance(value, np.generic) else value
        if not _fits(hints.get(key, Any), plain, inputs[0].ndim if inputs and inputs[0] else 0):
            raise ValueError(f"{name} cannot have {key}={value}")
