"""Following the user's code line by line, to learn which Python state it reads and changes."""

import contextlib
import gc
import os
import pathlib
import random
import sys
import uuid
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from imperative.core.errors import Location, is_users
from imperative.core.modes import modes
from imperative.core.symbolic_sizes import dims_in, hints, is_symbolic
from imperative.core.tensor import Tensor
from imperative.ir.tracer import ASSIGNS
from imperative.jit.arguments import containers
from imperative.jit.bytecode import Line, lines_of
from imperative.jit.following import Follower
from imperative.jit.guards import (
    ABSENT,
    OF_A_CALL,
    Attributes,
    Draws,
    Guard,
    GuardSet,
    Items,
    content_guard,
)
from imperative.jit.reach import DRAWS, USES_FILE, Reach
from imperative.nn import Parameter

SETS_FLAG = "changes Python state each time"
COUNTS = "changes a number or a container each time"
KEEPS_SIZE = "keeps a size that is open"
SEEDS = "makes or seeds a random generator outside the framework"
WRITES_ARGUMENT = "changes a list or dict that it was given"
SHARES_ARGUMENT = "uses a list or dict that is also its argument"
DEBUGS = "starts a debugger"
TALLIES = "counts or logs its calls"

_BY_STRING = {"getattr", "hasattr", "setattr", "delattr", "vars", "dir", "__dict__", "attrgetter"}
_BY_STRING |= {"__getattribute__", "__setattr__", "methodcaller"}
# Nothing that runs within these can change a result.
_IGNORED = {"importlib", "logging", "warnings", "tqdm", "typing", "abc", "re", "inspect", "numba"}
# Their objects' state is a tensor's, is a layer's, or lasts for one call.
_ENGINE = tuple(
    f"imperative.{name}" for name in ("core", "ops", "ir", "jit", "autograd", "methods", "nn.layer")
)
_ENGINE += ("namedtuple_",)  # the module of such a class's `__new__`
_SEEDING = {"seed", "setstate", "set_state"}
_UNGUARDABLE = {
    random.SystemRandom.random.__code__: DRAWS,
    random.SystemRandom.getrandbits.__code__: SEEDS,  # NumPy asks for these even if given a seed
    uuid.uuid4.__code__: DRAWS,
    pathlib.Path.open.__code__: USES_FILE,
}


class Finding(NamedTuple):
    """Something that the code does with Python state, and that a replay would not."""

    what: str
    location: Location | None
    kept: tuple[Tensor, ...] = ()
    name: str = ""  # of where it keeps them


def _plain_sizes(item: Any) -> Any:
    has_sizes = not isinstance(item, dict) and any(map(is_symbolic, dims_in(item)))
    return hints(item) if has_sizes else item


class _Visit(NamedTuple):
    location: Location
    line: Line
    held: set[int]  # the ids of what its local variables held, if it may write


class PythonState(Follower):
    """Code that runs while `builder` is not the thread's, such as a hook, is not followed, since
    a replay runs it too. Objects of the `covered` types have guards elsewhere."""

    def __init__(self, builder: Any, covered: tuple[type, ...] = ()) -> None:
        self._builder, self._covered = builder, covered
        self.reach = Reach()
        self._visits: dict[tuple[int, int | None], _Visit] = {}
        self._codes: dict[int, CodeType] = {}  # that has run, or whose function the call made
        self._uses: set[str] = {""}  # which is how arguments are reached
        self._tallies: set[str] = set()
        self._imports: set[str] = set()
        self._found: list[Finding] = []
        self._guards: list[tuple[Guard, list[Any]]] = []  # each with the names that are tallies
        self._latest: _Visit | None = None
        self._given: list[Guard] = []  # on the lists and dicts among the arguments
        self._changers: dict[Guard, Location | None] = {}  # of those and of generators
        self._ignored: FrameType | None = None

    # Following

    @contextlib.contextmanager
    def following(self, args: Any, kwargs: dict[str, Any]) -> Iterator[None]:
        self._given = [Items(each) for each in containers((args, tuple(kwargs.values())))]
        with self._installed():
            try:
                yield
            finally:
                if not self._is_installed():
                    self._found.append(Finding(DEBUGS, self._where()))

    def _where(self) -> Location | None:
        return self._latest and self._latest.location

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        outer = self._outer and self._pass_on(frame, event)
        builder = modes.builder
        while builder is not self._builder and hasattr(builder, "outer"):
            builder = builder.outer  # of a fused call or a block
        if self._ignored is not None or builder is not self._builder:
            return outer
        module = frame.f_globals.get("__name__") or ""
        if module.startswith(_ENGINE):
            return outer
        if module.partition(".")[0] in _IGNORED:
            self._ignored = frame
        elif is_users(module):
            self._enter(frame.f_code)
        else:
            self._enter_library(frame)
            return outer
        caller = self._latest

        def on_event(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal outer
            outer = outer and outer(frame, event, argument)
            if frame is self._ignored:
                self._ignored = None if event == "return" else frame
            elif event == "line" and self._is_installed():
                self._after_line()
                self._on_line(frame)
            elif event == "return":
                self._after_line()
                self._latest = caller or self._latest
            return on_event

        return on_event

    def _enter(self, code: CodeType) -> None:
        self.reach.read([code.co_name, *((code, name) for name in OF_A_CALL)])
        is_found = id(code) in self._codes or id(code) in self.reach.functions
        for function in () if is_found else gc.get_referrers(code):
            if isinstance(function, FunctionType):  # a library held it where no guard looks
                self.reach.add(function)
        inner = [each for each in code.co_consts if isinstance(each, CodeType)]
        self._codes |= {id(each): each for each in (code, *inner)}

    def _enter_library(self, frame: FrameType) -> None:
        """Its lines are not followed, so it may read all of an object that it is given."""
        code = frame.f_code
        first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        if first is os.environ:  # which the user's lines need not name
            self.reach.add(first)
        if not isinstance(first, (*self._covered, type)):
            self.reach.read_all(first)
        if "random" in code.co_names and frame.f_globals.get("random") is random:
            self.reach.add(random.random)  # as an image transform draws
        is_unseeded = code is random.Random.seed.__code__ and frame.f_locals["a"] is None
        if what := DRAWS if is_unseeded else _UNGUARDABLE.get(code):
            self._found.append(Finding(what, self._where()))

    def _after_line(self) -> None:
        """These guards are few, so the very line that breaks one can be found."""
        may_write = self._latest and self._latest.line.may_write
        for guard in self.reach.generators + (self._given if may_write else []):
            if guard not in self._changers and not guard.holds():
                self._changers[guard] = self._where()

    def _on_line(self, frame: FrameType) -> None:
        for name in self._imports & sys.modules.keys() if self._imports else ():
            self._imports.remove(name)
            self.reach.add(sys.modules[name], name)
        code, number = frame.f_code, frame.f_lineno
        if (visit := self._visits.get((id(code), number))) is None:
            line = lines_of(code, code.co_firstlineno)[number]
            location = Location(code.co_filename, number, code.co_qualname)
            visit = self._visits[id(code), number] = _Visit(location, line, set())
            self._read(line, frame.f_globals)
        self._latest = visit
        if visit.line.may_write:
            visit.held.update(id(frame.f_locals.get(name)) for name in visit.line.locals)

    def _read(self, line: Line, namespace: dict[str, Any]) -> None:
        names = line.names()
        self._uses |= line.uses
        self._tallies |= line.tallies
        self.reach.read_globals(namespace, line.globals)
        self.reach.read(line.attributes)
        for name in line.imports:  # one that is new can be guarded only once it is there
            for module in {name, name.partition(".")[0]}:
                self.reach.add(sys.modules.get(module), module)
                self._imports.add(module)
        if names & _BY_STRING or "eval" in line.globals:
            self._uses |= line.strings
            self.reach.read(line.strings)
            self.reach.read_by_string(names)
        if line.globals & {"globals", "eval"}:
            self.reach.read_globals(namespace, {name for name in namespace if name[:2] != "__"})

    # What it found

    def _blame(self, holder: Any, names: set[str], is_write: bool = True) -> Location | None:
        """The line that most likely used an object, by these names or through a variable."""

        def likelihood(visit: _Visit) -> tuple[bool, ...]:
            is_named = bool(names & (visit.line.names() | visit.line.strings))
            is_held, may_write = id(holder) in visit.held, is_write and visit.line.may_write
            return may_write and is_named, is_held, is_named, may_write

        best = max(self._visits.values(), key=likelihood, default=None)
        return best and best.location

    def _finding(self, guard: Guard, name: Any, old: Any, new: Any) -> Finding:
        is_attribute = isinstance(guard, Attributes)
        names = {str(name)} if is_attribute else self.reach.paths[id(guard.holder)]
        if isinstance(guard, Draws):
            where = self._changers.get(guard) or self._blame(None, names, is_write=False)
            return Finding(SEEDS if self._uses & _SEEDING else DRAWS, where)
        key = name if isinstance(name, str) else min(names, default="")
        where = self._blame(guard.holder, names | {key})
        parts = self.reach.within([new])
        if kept := tuple(part for part in parts if isinstance(part, Tensor)):
            return Finding(ASSIGNS, where, kept, key)
        if any(map(is_symbolic, parts)):
            return Finding(KEEPS_SIZE, where)
        is_count = all(each is ABSENT or isinstance(each, int | float) for each in (old, new))
        is_log = not is_attribute and not isinstance(guard.holder, dict)
        if not (is_log or (is_count and bool not in (type(old), type(new)))):
            return Finding(SETS_FLAG, where)
        is_read = names & self._uses or (isinstance(guard, Attributes) and guard.is_whole)
        return Finding(TALLIES if names & self._tallies and not is_read else COUNTS, where)

    def argument_findings(self) -> Iterator[Finding]:
        """The containers among the arguments are new at each call, so no guard is kept on them."""
        for guard in self._given:
            if not guard.holds():
                where = self._changers.get(guard) or self._blame(guard.holder, set())
                yield Finding(WRITES_ARGUMENT, where)
            elif names := self.reach.paths.get(id(guard.holder)):
                yield Finding(SHARES_ARGUMENT, self._blame(None, names, is_write=False))

    def findings(self) -> list[Finding]:
        """Call it once, when the code has run."""
        found = list(self._found)
        found += [
            Finding(what, self._blame(None, names, is_write=False))
            for what, names in self.reach.unguarded
        ]
        for guard in self.reach.guards:
            own = [(change[0], self._finding(guard, *change)) for change in guard.changes()]
            found += [finding for _, finding in own]
            self._guards.append((guard, [name for name, each in own if each.what == TALLIES]))
        return found

    def _changed(self) -> tuple[list[Guard], list[Any]]:
        """The guards of what the code has changed, and all that it has put there."""
        changed = {guard: found for guard in self.reach.guards if (found := guard.changes())}
        news = (new for found in changed.values() for *_, new in found)
        return list(changed), self.reach.within(news)

    def fix_sizes(self) -> None:
        """Make integers of the open sizes that the code has kept. In a later trace they would
        stand for that call's sizes."""
        guards, parts = self._changed()
        if any(map(is_symbolic, parts)):
            for part in filter(self.reach.is_new_holder, parts):
                kind = content_guard(part)
                guards.append(kind(part) if kind else Attributes(part, set()))
            for guard in guards:
                guard.rewrite(_plain_sizes)

    def guards(self) -> GuardSet:
        """What a replay has to check, after `findings`. What the code only tallies is left out."""
        kept: list[Guard] = []
        seeds = self._uses & _SEEDING
        for guard, tallies in self._guards:
            if isinstance(guard, Attributes):
                guard.narrow(tallies)
                kept.append(guard)
            # A generator that has not moved was not drawn from, unless it was put back.
            elif not tallies and (seeds or not isinstance(guard, Draws)):
                kept.append(guard)
        return GuardSet(kept)

    def restore(self) -> None:
        """Undo what the code did to Python state, unless it has given the model parameters."""
        guards, parts = self._changed()
        if not any(isinstance(x, Parameter) and id(x) not in self.reach.paths for x in parts):
            for guard in guards:
                guard.restore()
