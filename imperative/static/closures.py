"""Noticing that a branch or loop body changes a variable of the function around it.

A trace calls it once, however often it would run. Other Python state is for `to_static` to follow.
"""

import contextlib
from collections.abc import Iterator, Sequence
from types import CellType, FunctionType
from typing import Any

from imperative.core.errors import is_users
from imperative.ir.program import are_identical


def _contents(holder: Any) -> list[Any]:
    if type(holder) is CellType:
        with contextlib.suppress(ValueError):  # a variable that is not assigned yet
            return [holder.cell_contents]
        return []
    return [*holder, *holder.values()] if type(holder) is dict else list(holder)


def _put_back(holder: Any, items: list[Any]) -> None:
    if type(holder) is list:
        holder[:] = items
    elif type(holder) is dict:
        holder.clear()
        holder.update(zip(items, items[len(items) // 2 :], strict=False))
    elif items:
        holder.cell_contents = items[0]
    else:
        del holder.cell_contents


def _holders(functions: Sequence[Any]) -> list[Any]:
    """The variables that they close over, and the lists and dicts that those lead to."""
    found: dict[int, Any] = {}
    waiting = [cell for each in functions for cell in getattr(each, "__closure__", None) or ()]
    while waiting:
        item = waiting.pop()
        if type(item) in (CellType, list, dict) and id(item) not in found:
            found[id(item)] = item
            waiting += _contents(item)
        elif type(item) is FunctionType and is_users(item.__module__ or ""):
            waiting += item.__closure__ or ()
    return list(found.values())


@contextlib.contextmanager
def closures_unchanged(functions: Sequence[Any]) -> Iterator[None]:
    """A change is undone, and is an error."""
    before = [(holder, _contents(holder)) for holder in _holders(functions)]
    try:
        yield
    finally:
        changed = [(x, items) for x, items in before if not are_identical(_contents(x), items)]
        for holder, items in changed:
            _put_back(holder, items)
    if changed:
        raise ValueError("a branch or loop body cannot change a Python variable; return the value")
