"""The Python objects from before a call that its code can get at, with a guard on each.

An object is reached through a container, or through an attribute that the code has named. So each
is guarded before any line can change it, and what the call makes for itself is never guarded.
"""

import builtins
import contextlib
import datetime
import functools
import gc
import io
import operator
import os
import sys
import threading
import time
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from imperative.core.errors import is_users
from imperative.core.tensor import Tensor
from imperative.jit.guards import (
    ABSENT,
    PLAIN,
    Attributes,
    Bytes,
    Draws,
    Globals,
    Guard,
    Items,
    Target,
    TensorAttributes,
    content_guard,
)
from imperative.nn import Layer

DRAWS = "draws random numbers outside the framework"
UNGUARDED = READS_CLOCK, USES_FILE, ITERATES, TOO_LARGE = (
    "reads the clock",
    "uses a file",
    "uses an iterator from before the call",
    "uses more Python data than each call can check",
)

# Every replay checks the guards, so there is a limit. An item counts as 128 bytes.
_MOST_BYTES, _ITEM_BYTES = 2**24, 128
_HEAP_TYPE = 1 << 9  # in a class's flags: its attributes can be set
# What calling a layer reads, and what giving it members changes.
_ALWAYS = {"__call__", "forward", "dygraph_function", "training", "_dtype", "__wrapped__"}
_ALWAYS |= {"_parameters", "_sub_layers", "_buffers", "_forward_pre_hooks", "_forward_post_hooks"}
_ALWAYS |= {"_saved_buffers"}
_WRAPPERS: tuple[type, ...] = (
    *(tuple, frozenset, slice, types.MethodType, types.BuiltinMethodType, types.MethodWrapperType),
    *(property, staticmethod, classmethod, functools.partial, type(functools.cache(len))),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
_CLOCKS = "time", "perf_counter", "monotonic", "process_time", "thread_time"
_TODAY = (
    datetime.datetime.now,
    datetime.datetime.utcnow,
    datetime.datetime.today,
    datetime.date.today,
)
_UNGUARDABLE = {
    **{getattr(time, name + unit): READS_CLOCK for name in _CLOCKS for unit in ("", "_ns")},
    **dict.fromkeys((time.localtime, time.strftime, *_TODAY), READS_CLOCK),
    **dict.fromkeys((open, input, np.load, np.loadtxt, np.fromfile), USES_FILE),
    os.urandom: DRAWS,
}


def _why_unguardable(item: Any) -> str | None:
    if isinstance(item, io.IOBase):
        is_input = item not in (sys.stdout, sys.stderr) and not item.closed and item.readable()
        return USES_FILE if is_input else None
    if type(item) in (types.BuiltinFunctionType, types.FunctionType):
        return _UNGUARDABLE.get(item)
    is_opaque = hasattr(type(item), "__next__") and not is_users(type(item).__module__)
    return ITERATES if is_opaque else None


def _is_settings(item: Any) -> bool:
    """Libraries' objects change for reasons of their own, so only named attributes count."""
    if isinstance(item, Tensor | types.ModuleType):
        return False
    module = str((item if isinstance(item, type) else type(item)).__module__)
    return isinstance(item, Layer) or is_users(module) or module in ("types", "argparse")


def _is_read_unseen(item: Any) -> bool:
    """Whether code that is not followed may read any attribute: a built-in layer's `forward`, or
    a library's decorator."""
    if isinstance(item, types.FunctionType):
        # Our decorators of our own functions hold no settings, only what they have looked up.
        is_ours = hasattr(item, "__wrapped__") and str(item.__module__).startswith("imperative.")
        is_users_code = is_users(item.__globals__.get("__name__", ""))
        return bool(item.__closure__) and not (is_ours or is_users_code)
    kinds = [kind for kind in type(item).__mro__ if issubclass(kind, Layer) and kind is not Layer]
    return any(not is_users(kind.__module__) for kind in kinds)


class Reach:
    def __init__(self) -> None:
        self.guards: list[Guard] = []
        self.generators: list[Guard] = []  # the random ones among those
        self.functions: set[int] = set()  # the ids of their code
        # By an object's id, the names that lead to it or to the container that it is in.
        self.paths: dict[int, set[str]] = {}
        self.unguarded: list[tuple[str, set[str]]] = []  # what the code does, through which names
        self._names: set[Any] = set(_ALWAYS)
        self._unnamed: dict[Any, list[Any]] = defaultdict(list)  # what each name would lead to
        self._attributes: dict[int, Attributes] = {}
        self._globals: dict[int, Globals] = {}
        self._held: list[Any] = []  # so that ids stay theirs
        self._room, self._is_dynamic = _MOST_BYTES, False

    def add(self, item: Any, name: str = "", is_named: bool = True) -> None:
        stack = [(item, {name}, is_named)]
        while stack:
            item, path, is_named = stack.pop()
            if type(item) in PLAIN or item is ABSENT:
                continue
            if type(item) in weakref.ProxyTypes:
                with contextlib.suppress(ReferenceError):  # only a method tells what it stands for
                    stack.append((item.__dir__.__self__, path, is_named))
            elif id(item) in self.paths:
                self.paths[id(item)] |= path
            elif why := _why_unguardable(item):
                self.unguarded += [(why, path)] if is_named else []
            else:
                self.paths[id(item)] = path
                self._held.append(item)
                stack += [(each, path, is_named) for each in self._contents(item, path)]
                stack += self._open(item)

    def _contents(self, item: Any, path: set[str]) -> Iterable[Any]:
        kind = content_guard(item)
        if type(item) is operator.attrgetter:
            self.read(".".join(item.__reduce__()[1]).split("."))
        if kind is None:
            held = gc.get_referents(item) if issubclass(type(item), _WRAPPERS) else ()
            is_builtin = type(item) is types.BuiltinFunctionType  # which holds its module
            return [each for each in held if not (is_builtin and type(each) is types.ModuleType)]
        if kind in (Items, Bytes):
            size = np.asarray(item).nbytes if kind is Bytes else len(item) * _ITEM_BYTES
            if size > self._room:
                self.unguarded.append((TOO_LARGE, path))
                return ()
            self._room -= size
        self.guards.append(guard := kind(item))
        self.generators += [guard] if kind is Draws else []
        if isinstance(item, np.ndarray) and item.dtype == object:
            return item.flat
        return guard.then if kind is Items else [guard.then] if kind is Target else ()

    def _open(self, item: Any) -> Iterator[tuple[Any, set[str], bool]]:
        """Guard an object's attributes, and yield what those that are read hold."""
        if issubclass(type(item), type):
            yield from ((base, set(), True) for base in item.__bases__)
            if item in (datetime.datetime, datetime.date):
                yield from self._named({each.__name__: each for each in _TODAY})
            if not item.__flags__ & _HEAP_TYPE:
                return
        if type(item) is types.FunctionType:
            self.functions.add(id(item.__code__))
        if not isinstance(item, Tensor) or is_users(type(item).__module__):
            yield type(item), set(), True
        guard = (TensorAttributes if isinstance(item, Tensor) else Attributes)(item, self._names)
        if guard.then or type(item).__dictoffset__ or isinstance(item, threading.local):
            self.guards.append(guard)
            self._attributes[id(item)] = guard
            yield from self._named(guard.then)
            if _is_read_unseen(item) or (self._is_dynamic and _is_settings(item)):
                yield from self._whole(guard)

    def _named(self, attributes: dict[Any, Any]) -> Iterator[tuple[Any, set[str], bool]]:
        for name, value in attributes.items():
            if name in self._names:
                yield value, {str(name)}, True
            elif type(value) not in PLAIN:
                self._unnamed[name].append(value)

    def _whole(self, guard: Attributes) -> list[tuple[Any, set[str], bool]]:
        was_whole, guard.is_whole = guard.is_whole, True
        return [] if was_whole else [(x, {str(name)}, False) for name, x in guard.then.items()]

    def is_new_holder(self, item: Any) -> bool:
        """Whether it is a container or an object of the user's that has no guard."""
        is_holder = isinstance(item, list | tuple | dict | set | deque) or _is_settings(item)
        return is_holder and id(item) not in self.paths and not isinstance(item, type)

    def within(self, roots: Iterable[Any]) -> list[Any]:
        """These, and all that is in the new holders among them."""
        found, stack = {}, list(roots)
        while stack:
            if id(item := stack.pop()) not in found:
                found[id(item)] = item
                stack += gc.get_referents(item) if self.is_new_holder(item) else ()
        return list(found.values())

    def read(self, names: Iterable[Any]) -> None:
        """The code is about to use these attributes of some object."""
        for name in names:
            self._names.add(name)
            for value in self._unnamed.pop(name, ()):
                self.add(value, str(name))

    def attributes_read(self) -> frozenset[Any]:
        return frozenset(self._names)

    def read_globals(self, namespace: dict[str, Any], names: set[str]) -> None:
        if (guard := self._globals.get(id(namespace))) is None:
            guard = self._globals[id(namespace)] = Globals(namespace, set())
            self.guards.append(guard)
        for name in names - guard.names:
            guard.names.add(name)
            self.add(guard.then.get(name, vars(builtins).get(name)), name)

    def read_all(self, item: Any) -> None:
        """Any of an object's attributes may be used."""
        if (guard := self._attributes.get(id(item))) and not isinstance(item, Tensor):
            for value, (name,), is_named in self._whole(guard):
                self.add(value, name, is_named)

    def read_by_string(self, names: set[str]) -> None:
        """As `getattr` does, on a line with these names. A module counts only if it is among them,
        since from one module most others can be reached."""
        was_dynamic, self._is_dynamic = self._is_dynamic, True
        for item in [guard.holder for guard in self._attributes.values()]:
            if isinstance(item, types.ModuleType):
                if is_users(item.__name__) and self.paths[id(item)] & names:
                    self.read_all(item)
            elif not was_dynamic and _is_settings(item):
                self.read_all(item)
