"""Snapshots of Python objects, which notice a change to one and can undo it."""

import array
import contextvars
import itertools
import operator
import random
import threading
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from imperative.core.errors import is_users
from imperative.jit.bytecode import Cell
from imperative.jit.snapshot import Snapshot

PLAIN = bool, int, float, str, bytes, type(None)
ABSENT = object()
OF_A_CALL = "__code__", "__defaults__", "__kwdefaults__"

_MAPPINGS = dict, types.MappingProxyType
_TENSOR_FIELDS = operator.attrgetter("_data", "_stop_gradient", "_view")


def is_same(now: Any, then: Any) -> bool:
    """Floats go by their spelling, since 0.0 == -0.0 and NaN != NaN."""
    if now is then or type(now) is not type(then):
        return now is then
    if isinstance(then, float | np.generic):
        return repr(now) == repr(then)
    if type(then) is tuple:
        return len(now) == len(then) and all(map(is_same, now, then))
    if isinstance(then, list) and all(type(each) in PLAIN for each in then):  # such as a shape
        return is_same(tuple(now), tuple(then))
    return type(then) in PLAIN and now == then


class Guard:
    """One object's state as it was first seen. It looks no deeper."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder
        self.then = self.read()

    def read(self) -> Any:
        raise NotImplementedError

    def holds(self) -> bool:
        return is_same(self.read(), self.then)

    def changes(self) -> list[tuple[Any, Any, Any]]:
        """Each as a name or key, if it has one, the old value and the new."""
        return [] if self.holds() else [(None, ABSENT, None)]

    def restore(self) -> None:
        raise NotImplementedError

    def rewrite(self, change: Callable[[Any], Any]) -> None:
        """Replace each object that the holder has now."""

    def add_to(self, snapshot: Snapshot) -> bool:
        """Have a snapshot cover all that this guard does, if that is a matter of identity."""
        return False


class Items(Guard):
    """Of a list, deque, set or dict. A dict's are its keys and then its values."""

    def read(self) -> list[Any]:
        holder = self.holder
        return [*holder, *holder.values()] if isinstance(holder, _MAPPINGS) else list(holder)

    def holds(self) -> bool:
        now, then = self.read(), self.then
        return len(now) == len(then) and (
            all(map(operator.is_, now, then)) or all(map(is_same, now, then))
        )

    def add_to(self, snapshot: Snapshot) -> bool:
        is_plain = type(self.holder) in (dict, OrderedDict, list, set)
        if is_covered := is_plain and all(map(operator.is_, self.read(), self.then)):
            snapshot.add_items(self.holder)
        return is_covered

    def _entries(self, items: list[Any]) -> dict[Any, Any]:
        if not isinstance(self.holder, _MAPPINGS):
            return dict(enumerate(items))
        return dict(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True))

    def changes(self) -> list[tuple[Any, Any, Any]]:
        if self.holds():
            return []
        then, now = self._entries(self.then), self._entries(self.read())
        return _differences(then, now, then | now) or [(None, ABSENT, None)]  # or else the order

    def restore(self) -> None:
        self._fill(self.then)

    def rewrite(self, change: Callable[[Any], Any]) -> None:
        self._fill(list(map(change, self.read())))

    def _fill(self, items: list[Any]) -> None:
        if not isinstance(holder := self.holder, types.MappingProxyType):
            holder.clear()
            fill = holder.update if isinstance(holder, dict | set) else holder.extend
            fill(self._entries(items) if isinstance(holder, dict) else items)


class Bytes(Guard):
    """Of an array or another buffer."""

    def read(self) -> tuple[Any, ...]:
        data = np.asarray(self.holder)
        return data.shape, data.dtype.str, data.tobytes()

    def restore(self) -> None:
        data, (shape, dtype, then) = np.asarray(self.holder), self.then
        if (data.shape, data.dtype.str) == (shape, dtype) and not data.dtype.hasobject:
            data[...] = np.frombuffer(then, data.dtype).reshape(shape)


class Draws(Guard):
    """Of a random generator of Python's or NumPy's."""

    def _access(self) -> tuple[Any, Any]:
        if isinstance(holder := self.holder, random.Random):
            return holder.getstate, holder.setstate
        if isinstance(holder, np.random.RandomState):
            return lambda: holder.get_state(legacy=False), holder.set_state
        bits = getattr(holder, "bit_generator", holder)
        return lambda: bits.state, lambda state: setattr(bits, "state", state)

    def read(self) -> Any:
        return self._access()[0]()

    def holds(self) -> bool:
        return _are_equal(self.read(), self.then)

    def restore(self) -> None:
        self._access()[1](self.then)


def _are_equal(now: Any, then: Any) -> bool:
    if isinstance(then, dict):
        return all(_are_equal(now[key], part) for key, part in then.items())
    return np.array_equal(now, then) if isinstance(then, np.ndarray) else bool(now == then)


class Target(Guard):
    """Of a weak reference or a context variable."""

    def read(self) -> Any:
        return self.holder() if isinstance(self.holder, weakref.ref) else self.holder.get(ABSENT)

    def restore(self) -> None:
        if isinstance(self.holder, contextvars.ContextVar) and self.then is not ABSENT:
            self.holder.set(self.then)


def _differences(
    then: Mapping[Any, Any], now: Mapping[Any, Any], names: Iterable[Any]
) -> list[tuple[Any, Any, Any]]:
    entries = ((name, then.get(name, ABSENT), now.get(name, ABSENT)) for name in names)
    return [(name, old, new) for name, old, new in entries if not is_same(new, old)]


class Attributes(Guard):
    """Those in `names`, a set that grows while the code runs; or all, once `is_whole` is set.

    One that is absent counts too.
    """

    is_whole = False

    def __init__(self, holder: Any, names: set[Any]) -> None:
        self.names, self._type = names, type(holder)
        self._places = _places_of(holder)
        # Past a class's own hooks, which may run any code.
        self._lookup = getattr if isinstance(holder, threading.local) else object.__getattribute__
        super().__init__(holder)
        self.then, self._count = dict(self.then), len(self.then)

    def _own(self) -> Any:
        if isinstance(self.holder, type):
            return vars(self.holder)
        try:
            return self._lookup(self.holder, "__dict__")
        except AttributeError:
            return {}

    def read(self) -> Mapping[Any, Any]:
        found: Mapping[Any, Any] = self._own()
        if self._places:
            found = dict(found)
            for name, (descriptor, owner) in self._places.items():
                try:
                    found[name] = descriptor.__get__(owner)
                except (AttributeError, ValueError):  # an empty slot or cell
                    found[name] = ABSENT
        return found

    def add_to(self, snapshot: Snapshot) -> bool:
        now, lists = self.read(), [key for key, x in self.then.items() if isinstance(x, list)]
        if self._lookup is getattr or any(now.get(key) is not self.then[key] for key in lists):
            return False
        if any(now[name] is ABSENT for name in self._places):
            return False
        own = self._own()
        snapshot.add_values(own, [name for name in self.then if name in own])
        snapshot.add_object(self.holder)
        if not self.is_whole:
            snapshot.add_names(own, only_grows=_is_a_librarys(self.holder))
        for descriptor, owner in self._places.values():
            snapshot.add_call(descriptor.__get__, owner, is_single=True)
        return True

    def narrow(self, ignored: list[Any]) -> None:
        """When the code has run, let go of what it did not name, and of these."""
        named = [name for name in self.then if self.is_whole or name in self.names]
        self.then = {name: self.then[name] for name in named if name not in ignored}
        self._count = len(named)

    def holds(self) -> bool:
        now, then, count = self.read(), self.then, self._count
        if type(self.holder) is not self._type:
            return False
        if len(now) != count and (self.is_whole or len(now.keys() & self.names) != count):
            return False
        found = list(map(now.get, then, itertools.repeat(ABSENT)))
        return all(map(operator.is_, found, then.values())) or all(
            map(is_same, found, then.values())
        )

    def changes(self) -> list[tuple[Any, Any, Any]]:
        names = (now := self.read()).keys() | self.then.keys()
        return _differences(self.then, now, names if self.is_whole else names & self.names)

    def restore(self) -> None:
        for name, old, _ in self.changes():
            self._set(name, old)

    def rewrite(self, change: Callable[[Any], Any]) -> None:
        for name, old in list(self.read().items()):
            if (new := change(old)) is not old:
                self._set(name, new)

    def _set(self, name: Any, value: Any) -> None:
        if name in self._places:
            descriptor, owner = self._places[name]
            descriptor.__delete__(owner) if value is ABSENT else descriptor.__set__(owner, value)
        elif isinstance(kind := self.holder, type):
            delattr(kind, name) if value is ABSENT else setattr(kind, name, value)
        elif value is ABSENT:
            del self._own()[name]
        else:
            self._own()[name] = value


def _is_a_librarys(holder: Any) -> bool:
    """Whether it is a module or class that the user has not written. These have many names."""
    if isinstance(holder, types.ModuleType):
        return not is_users(holder.__name__)
    return isinstance(holder, type) and not is_users(str(holder.__module__))


def _places_of(holder: Any) -> dict[Hashable, tuple[Any, Any]]:
    """A descriptor and its object for each piece of state that is not in `__dict__`."""
    if isinstance(holder, types.FunctionType):
        cells = zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True)
        contents, own = vars(types.CellType)["cell_contents"], vars(types.FunctionType)
        return {Cell(name): (contents, cell) for name, cell in cells} | {
            (holder.__code__, name): (own[name], holder) for name in OF_A_CALL
        }
    return {
        name: (slot, holder)
        for kind in type(holder).__mro__
        if "__slots__" in vars(kind)
        for name, slot in vars(kind).items()
        if isinstance(slot, types.MemberDescriptorType)
    }


class Globals(Attributes):
    def _own(self) -> Any:
        return self.holder

    def add_to(self, snapshot: Snapshot) -> bool:
        """A script's globals come and go, so it covers just those that the code names."""
        own = self.holder
        if any(isinstance(x, list) and own.get(name) is not x for name, x in self.then.items()):
            return False
        for name in self.names:
            snapshot.add_call(own.__getitem__ if name in own else own.__contains__, name, True)
        return True


class TensorAttributes(Attributes):
    """What Python can learn of a tensor without reading its values, and what users hang on it."""

    def read(self) -> dict[str, Any]:
        x = self.holder
        found = dict.fromkeys(("stop_gradient", "trainable", "requires_grad"), x.stop_gradient)
        found |= {name: getattr(x._data, name) for name in ("shape", "dtype")}
        return found | {name: each for name, each in vars(x).items() if not name.startswith("_")}

    def add_to(self, snapshot: Snapshot) -> bool:
        *_, view = _TENSOR_FIELDS(self.holder)  # whose `stop_gradient` follows its base's
        if is_covered := view is None and super().add_to(snapshot):
            snapshot.add_call(_TENSOR_FIELDS, self.holder)
        return is_covered

    def _set(self, name: Any, value: Any) -> None:
        if name in vars(self.holder):  # the rest is the tracer's to undo
            super()._set(name, value)


_KINDS: tuple[tuple[Any, type[Guard]], ...] = (
    (dict | list | set | deque | types.MappingProxyType, Items),
    (np.ndarray | bytearray | array.array | memoryview, Bytes),
    (random.Random | np.random.RandomState | np.random.Generator | np.random.BitGenerator, Draws),
    (weakref.ref | contextvars.ContextVar, Target),
)


def content_guard(item: Any) -> type[Guard] | None:
    """The kind of guard for what an object holds besides its attributes."""
    if isinstance(item, random.SystemRandom):
        return None
    return next((guard for kinds, guard in _KINDS if issubclass(type(item), kinds)), None)


class GuardSet:
    """A network has thousands of guards. Most need no visit if their objects hold the very things
    that they did when the guards last held, and a `Snapshot` sees that with no Python loop."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        self._guards = list(guards)
        self._quick, self._misses = (Snapshot(), self._guards), 0
        if self.holds():
            self._quick = self._renewed()

    def _renewed(self) -> tuple[Snapshot, list[Guard]]:
        snapshot = Snapshot()
        others = [guard for guard in self._guards if not guard.add_to(snapshot)]
        snapshot.take()
        return snapshot, others

    def holds(self) -> bool:
        snapshot, others = self._quick
        if snapshot.holds():
            return not others or all(guard.holds() for guard in others)
        is_held = all(guard.holds() for guard in self._guards)
        self._misses += is_held
        if is_held and self._misses.bit_count() == 1:  # ever less often, if it does not last
            self._quick = self._renewed()
        return is_held
