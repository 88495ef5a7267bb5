"""Catching draws from Python's and NumPy's generators, by watching their states line by line.

Before a line runs, every generator that its names lead to is noted. When the next line starts, any
of those whose state has changed was drawn from.
"""

import contextlib
import functools
import gc
import math
import os
import random
import threading
import types
import uuid
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from imperative.core.errors import Location, is_users
from imperative.core.modes import changed
from imperative.core.tensor import Tensor
from imperative.jit.bytecode import Line, lines_of
from imperative.jit.following import Follower
from imperative.jit.guards import PLAIN, Draws, content_guard

_PYTHONS, _NUMPYS = random.random.__self__, np.random.random.__self__  # type: ignore[attr-defined]
# The rest of `np.random`'s functions are bound methods of NumPy's global generator.
_LEADING_TO_NUMPYS = set(map(id, (np.random, np.random.seed, np.random.ranf, np.random.sample)))
_MOST_ITEMS = 1000  # a longer container holds data, not generators
_MOST_VISITS = 50  # to a line in a loop, after which it is taken to find nothing new
# Their lines may draw for the user, whose own line is the one to name.
_LIBRARIES = "scipy", "sklearn", "imperative.vision.transforms"
# What these draw, as for the name of a temporary file, reaches no result.
_IGNORED = "importlib", "logging", "numba", "tempfile", "tqdm"
_ENTROPY = {random.SystemRandom.random.__code__, random.SystemRandom.getrandbits.__code__}
_ENTROPY |= {random.SystemRandom.randbytes.__code__, uuid.uuid4.__code__}
_SYSTEM = "the operating system"


class Draw(NamedTuple):
    location: Location | None
    source: str
    state: Any  # afterwards. It is the same in two calls only if both start from one seed.


@functools.cache
def _is_engine(module: str) -> bool:
    return module.startswith("imperative.") and not (
        module.startswith(_LIBRARIES) or is_users(module)
    )


def _is_generator(item: Any) -> bool:
    return content_guard(item) is Draws


def _stream(generator: Any) -> Any:
    """A NumPy `Generator` and its bit generator are one source of numbers."""
    return getattr(generator, "bit_generator", generator)


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return tuple(map(_comparable, state.values()))
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _held_by(item: Any, names: set[str]) -> list[Any]:
    """What a line that uses these attributes can get from an object. None of its code is run."""
    if id(item) in _LEADING_TO_NUMPYS:
        return [_NUMPYS]
    if isinstance(item, dict | list | tuple | set | deque):
        items = item.values() if isinstance(item, dict) else item
        return list(items) if len(item) <= _MOST_ITEMS else []
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, types.MethodType | types.BuiltinMethodType):
        return [item.__self__]
    try:
        is_per_thread = isinstance(item, threading.local)
        own = vars(item) if is_per_thread else object.__getattribute__(item, "__dict__")
    except AttributeError:
        own = {}
    kinds = (item if isinstance(item, type) else type(item)).__mro__[:-1]
    spaces = [own, own.get("_sub_layers", {}), *map(vars, kinds)]
    found = [space[name] for space in spaces for name in names if name in space]
    for slot in [each for each in found if type(each) is types.MemberDescriptorType]:
        with contextlib.suppress(AttributeError, TypeError):
            found.append(slot.__get__(item))
    return found


class _Call(Follower):
    """Follows one call of the user's code, and notes its draws."""

    def __init__(self, on_found: Callable[[Draws], None]) -> None:
        self.draws: list[Draw] = []
        self.stores = False  # whether any line may have kept something for later calls
        self._on_found = on_found
        self._watched: dict[int, tuple[Draws, Any]] = {}  # each with the state it was found in
        self._newborn: list[tuple[Any, Location | None]] = []
        self._where: Location | None = None
        self._ignored: types.FrameType | None = None

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        try:
            with self._installed():
                yield
        finally:
            self._compare()

    def run_op(self, is_opaque: bool, function: Callable[..., Any], *args: Any) -> Any:
        """Run an op at full speed. An opaque one calls the user's code, which may draw too."""
        for generator in (_PYTHONS, _NUMPYS) if is_opaque else ():
            self._watch(generator)
        return self.unfollowed(function, *args)

    def _watch(self, generator: Any) -> None:
        if id(stream := _stream(generator)) not in self._watched:
            guard = Draws(stream)
            self._watched[id(stream)] = guard, _comparable(guard.then)
            self._on_found(Draws(stream))

    def _note(self, guard: Draws, where: Location | None) -> None:
        source = "`random`" if isinstance(guard.holder, random.Random) else "NumPy"
        self.draws.append(Draw(where, source, _comparable(guard.then)))

    def _compare(self) -> None:
        for bits, where in self._newborn:
            self._watch(bits)
            guard = self._watched[id(bits)][0]
            seeds = bits.seed_seq  # which a `RandomState` drops if it is given a seed
            if seeds is None or _comparable(type(bits)(seeds).state) != _comparable(guard.then):
                self._note(guard, where)
        self._newborn.clear()
        for guard, start in self._watched.values():
            if not guard.holds():
                guard.then = guard.read()
                if _comparable(guard.then) != start:  # or else the line has only put it back
                    self._note(guard, self._where)

    def _search(self, frame: types.FrameType, line: Line) -> None:
        own, names = frame.f_locals, line.names() | line.strings
        stack: list[Any] = [own.get(name) for name in line.locals]
        stack += [frame.f_globals.get(name) for name in line.globals]
        searched: dict[int, Any] = {}
        while stack:
            item = stack.pop()
            if type(item) in weakref.ProxyTypes:
                with contextlib.suppress(ReferenceError):  # only a method tells what it stands for
                    stack.append(item.__dir__.__self__)
            elif type(item) in PLAIN or isinstance(item, Tensor):
                continue
            elif item is os.urandom:
                self.draws.append(Draw(self._where, _SYSTEM, object()))
            elif _is_generator(item):
                self._watch(item)
            elif id(item) not in searched:
                searched[id(item)] = item  # so that the id stays its own
                stack += _held_by(item, names)

    def _on_birth(self, frame: types.FrameType) -> None:
        """A generator that is made and used within one line has no name to be found by. Making
        one of NumPy's runs Python code on its `SeedSequence`, and it is then the newest object."""
        given = frame.f_locals.get("args")
        if given and isinstance(seeds := given[0], np.random.SeedSequence):
            if self.draws and self.draws[-1][:2] == (self._where, _SYSTEM):
                self.draws.pop()  # that was for this seed, which need not be used
            for item in (x for age in range(3) for x in reversed(gc.get_objects(age))):
                if issubclass(type(item), np.random.BitGenerator) and item.seed_seq is seeds:
                    self._newborn.append((item, self._where))
                    return

    def _on_call(self, frame: types.FrameType, event: str, _: Any) -> Any:
        outer = self._outer and self._pass_on(frame, event)
        module, code = frame.f_globals.get("__name__") or "", frame.f_code
        if self._ignored is not None or _is_engine(module):
            return outer
        is_library, is_seeding = module.startswith(_LIBRARIES), code is random.Random.seed.__code__
        if module.partition(".")[0] in _IGNORED:
            self._ignored = frame
        elif not (is_library or is_seeding or is_users(module)):
            if code in _ENTROPY:
                self.draws.append(Draw(self._where, _SYSTEM, object()))
            elif module == np.errstate.__call__.__module__:
                self._on_birth(frame)
            return outer
        caller = self._where
        visits: Counter[int] = Counter()

        def on_event(frame: types.FrameType, event: str, argument: Any) -> Any:
            nonlocal outer
            outer = outer and outer(frame, event, argument)
            if frame is self._ignored:
                self._ignored = None if event == "return" else frame
            elif is_seeding:
                if event == "return":
                    self._watch(frame.f_locals["self"])
            elif event in ("line", "return"):
                self._compare()
                if event == "return":
                    self._where = caller
                    return on_event
                line = lines_of(code, code.co_firstlineno)[frame.f_lineno]
                if not is_library:
                    self._where = Location(code.co_filename, frame.f_lineno, code.co_qualname)
                    self.stores |= line.may_write
                visits[frame.f_lineno] += 1
                if visits[frame.f_lineno] <= _MOST_VISITS:
                    self._search(frame, line)
            return on_event

        return on_event


class DrawWatch:
    """Sorts the draws of a series of calls.

    The first call may draw what it likes, to set itself up. A later draw is `constant` if it leaves
    its generator as the first call did, which takes a fixed seed, and is otherwise `varying`.
    """

    def __init__(self, most_calls: float) -> None:
        self.calls, self.most_calls = 0, most_calls
        self.varying: Draw | None = None
        self.constant: dict[Location | None, Draw] = {}
        self.may_have_set_up = False  # the first call drew or stored something
        self._first: list[Draw] = []
        # A first call that ends in one of these seems not to draw: an earlier call has left it.
        self._starts: list[Any] = []
        self._found = {id(each): Draws(each) for each in (_PYTHONS, _NUMPYS)}

    def _on_found(self, guard: Draws) -> None:
        self._found.setdefault(id(guard.holder), guard)

    @contextlib.contextmanager
    def following(self) -> Iterator[_Call]:
        call = _Call(self._on_found)
        self.calls += 1
        try:
            with call.following():
                yield call
        finally:
            if self.calls == 1:
                self._first, self.may_have_set_up = call.draws, bool(call.draws) or call.stores
                self._starts = [_comparable(guard.then) for guard in self._found.values()]
                self._advance()
            for draw in call.draws if self.calls > 1 else ():
                if draw in self._first or draw.state in self._starts:
                    self.constant[draw.location] = draw
                else:
                    self.varying = self.varying or draw

    def _advance(self) -> None:
        """Other code draws between calls too. Without that, a call that draws and then puts the
        state back would look as if it had a fixed seed."""
        for guard in self._found.values():
            is_raw = isinstance(guard.holder, np.random.BitGenerator)
            guard.holder.random_raw() if is_raw else guard.holder.random()

    def restore(self) -> None:
        for guard in reversed(self._found.values()):
            guard.restore()


class _Current(threading.local):
    watch: DrawWatch | None = None


_current = _Current()


@contextlib.contextmanager
def watching(most_calls: float = math.inf) -> Iterator[DrawWatch]:
    """Follow the first few calls, or all of them, and put every generator back at the end."""
    watch = DrawWatch(most_calls)
    try:
        with changed(_current, "watch", watch):
            yield watch
    finally:
        watch.restore()


def followed() -> contextlib.AbstractContextManager[_Call | None]:
    watch = _current.watch
    if watch is None or watch.calls >= watch.most_calls:
        return contextlib.nullcontext()
    return watch.following()
