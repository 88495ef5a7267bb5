"""Guards on the Python state that a trace was made in, which notice a change to it."""

import argparse
import dis
import functools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from imperative.core.errors import is_users
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves
from imperative.nn import Layer

PLAIN = bool, int, float, str, bytes, type(None)

_ABSENT = object()
# Larger lists and dicts are guarded by length only, and larger arrays by identity.
_MOST_ITEMS, _MOST_ELEMENTS = 256, 65_536


@functools.cache
def _global_names(code: types.CodeType) -> frozenset[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    inner = [_global_names(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    return frozenset(own).union(*inner)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _read(holder: Any, key: Any) -> Any:
    if isinstance(holder, dict):
        return holder.get(key, _ABSENT)
    if isinstance(holder, list):
        return holder[key] if key < len(holder) else _ABSENT
    return _contents(holder)


def _is_same(now: Any, then: Any) -> bool:
    return now is then or (type(then) in PLAIN and type(now) is type(then) and now == then)


class StateGuards:
    """All that can be reached through layers, containers, and the user's own objects and
    functions: attributes, items, closure cells and globals."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}
        self._slots: list[tuple[Any, Any, Any]] = []  # holder, key, and what was there
        self._lengths: list[tuple[Any, int]] = []
        self._arrays: list[tuple[Any, bytes]] = []

    def watch(self, root: Any) -> None:
        stack = [root]
        while stack:
            item = stack.pop()
            if type(item) not in PLAIN and id(item) not in self._seen:
                self._seen[id(item)] = item
                stack += self._open(item)

    def _note(self, holder: Any, keys: Any) -> Iterator[Any]:
        for key in keys:
            self._slots.append((holder, key, _read(holder, key)))
            yield self._slots[-1][2]

    def _open(self, item: Any) -> Iterator[Any]:
        """Note what an object holds, and yield it to be guarded in turn."""
        if isinstance(item, dict | list):
            self._lengths.append((item, len(item)))
            if len(item) <= _MOST_ITEMS:
                yield from self._note(item, item if isinstance(item, dict) else range(len(item)))
        elif isinstance(item, tuple):
            yield from item[:_MOST_ITEMS]
        elif isinstance(item, np.ndarray) and item.size <= _MOST_ELEMENTS:
            self._arrays.append((item, item.tobytes()))
        elif isinstance(item, types.MethodType):
            yield from (item.__self__, item.__func__)
        elif isinstance(item, functools.partial):
            yield from (item.func, item.args, item.keywords)
        elif isinstance(item, types.FunctionType):
            if is_users(item.__globals__.get("__name__", "")):
                yield from self._note(item.__globals__, _global_names(item.__code__))
                for cell in item.__closure__ or ():
                    yield from self._note(cell, [None])
        elif "dygraph_function" in _attributes(item):
            yield item.dygraph_function
        elif _has_settings(item):
            yield vars(item)
            own_classes = [kind for kind in type(item).__mro__ if is_users(kind.__module__)]
            members = [member for kind in own_classes for member in vars(kind).values()]
            yield from (member for member in members if isinstance(member, types.FunctionType))

    def settle(self) -> tuple[bool, bool]:
        """Once the traced code has run: did it keep a tensor somewhere, and did it set a flag?

        Numbers and lists that it changed are taken for counters and logs, and are let go.
        """
        changed = [slot for slot in self._slots if not _is_same(_read(*slot[:2]), slot[2])]
        grown = [(holder, length) for holder, length in self._lengths if len(holder) != length]
        news = [_read(holder, key) for holder, key, _ in changed]
        for holder, length in grown:
            news += list(holder.values() if isinstance(holder, dict) else holder)[length:]
        keeps_tensor = any(isinstance(leaf, Tensor) for leaf in leaves(news))
        sets_flag = any(type(old) not in (int, float) for *_, old in changed) or any(
            type(new) not in (int, float)
            for holder, length in grown
            if isinstance(holder, dict)
            for new in list(holder.values())[length:]
        )
        loose = {id(holder) for holder, _ in grown if isinstance(holder, list)}
        stale = {id(slot) for slot in changed}
        self._slots = [s for s in self._slots if id(s) not in stale and id(s[0]) not in loose]
        self._lengths = [(h, len(h)) for h, _ in self._lengths if id(h) not in loose]
        self._arrays = [(array, old) for array, old in self._arrays if array.tobytes() == old]
        self._seen.clear()
        return keeps_tensor, sets_flag

    def are_unchanged(self) -> bool:
        for holder, key, then in self._slots:
            now = holder.get(key, _ABSENT) if type(holder) is dict else _read(holder, key)
            if now is not then and not _is_same(now, then):
                return False
        return all(len(holder) == length for holder, length in self._lengths) and all(
            array.tobytes() == old for array, old in self._arrays
        )


def _attributes(item: Any) -> Any:
    return () if isinstance(item, type | types.ModuleType) else getattr(item, "__dict__", ())


def _has_settings(item: Any) -> bool:
    """Libraries' objects, such as loggers, change for reasons of their own."""
    if isinstance(item, Layer | types.SimpleNamespace | argparse.Namespace):
        return True
    return (
        bool(_attributes(item)) and not isinstance(item, Tensor) and is_users(type(item).__module__)
    )
