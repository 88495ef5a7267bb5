"""`layers.utils`: nested lists, tuples and dicts. A dict's values come in the order of its keys."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

__all__ = [
    "assert_same_structure",
    "convert_to_list",
    "flatten",
    "is_sequence",
    "map_structure",
    "pack_sequence_as",
]


def is_sequence(seq: Any) -> bool:
    """Whether it is a nest, and not a leaf."""
    return isinstance(seq, dict | Sequence) and not isinstance(seq, str)


def _branches(nest: Any) -> list[Any]:
    return [nest[key] for key in sorted(nest)] if isinstance(nest, dict) else list(nest)


def flatten(nest: Any) -> list[Any]:
    """The leaves, in a list."""
    if not is_sequence(nest):
        return [nest]
    return [leaf for branch in _branches(nest) for leaf in flatten(branch)]


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """The inverse of `flatten`: `structure` with these leaves."""
    if len(flat_sequence) != (count := len(flatten(structure))):
        raise ValueError(f"the structure has {count} leaves, but {len(flat_sequence)} are given")
    remaining = iter(flat_sequence)

    def packed(nest: Any) -> Any:
        if not is_sequence(nest):
            return next(remaining)
        branches = list(map(packed, _branches(nest)))
        if isinstance(nest, dict):
            values = dict(zip(sorted(nest), branches, strict=True))
            return type(nest)((key, values[key]) for key in nest)
        return getattr(nest, "_make", type(nest))(branches)

    return packed(structure)


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """`func` of the corresponding leaves, nested as the first structure is."""
    return pack_sequence_as(structure[0], list(map(func, *map(flatten, structure))))


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """With `check_types`, a list also differs from a tuple, and dicts must have the same keys."""
    if not (is_sequence(nest1) or is_sequence(nest2)):
        return
    both = f"{nest1!r:.200} and {nest2!r:.200}"
    if not (is_sequence(nest1) and is_sequence(nest2) and len(nest1) == len(nest2)):
        raise ValueError(f"the structures are nested differently: {both}")
    if check_types and type(nest1) is not type(nest2):
        raise TypeError(f"the structures are of different types: {both}")
    if check_types and isinstance(nest1, dict) and nest1.keys() != nest2.keys():
        raise ValueError(f"the structures have different keys: {both}")
    for first, second in zip(_branches(nest1), _branches(nest2), strict=True):
        assert_same_structure(first, second, check_types)


def convert_to_list(value: Any, n: int, name: str, dtype: type = int) -> list[Any]:
    """A list of `n` numbers, from one that is repeated or from so many."""
    values = list(value) if np.iterable(value) else [value] * n
    if len(values) != n or not (np.iterable(value) or isinstance(value, dtype | np.integer)):
        raise ValueError(f"{name} must be one {dtype.__name__} or {n} of them, got {value!r}")
    return values
