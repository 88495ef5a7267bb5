"""Following a script's branches, to tell what it certainly meets from what it may meet."""

import ast
import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from imperative.cli.check.findings import Finding, ProblemError
from imperative.cli.check.values import Instance, Scope, Value, is_constant, join

T = TypeVar("T")
_UNBOUND: Any = object()


@dataclass
class Path:
    """What happens in a piece of code, if it is entered."""

    stops: set[Finding] = field(default_factory=set)  # which it certainly meets
    jumps: set[str] = field(default_factory=set)  # "break", "return" or "exit": it may have left
    has_ended: bool = False  # by a jump, or if there is none, by an error
    changes: dict[tuple[Scope | Instance, str], Value] = field(default_factory=dict)

    @property
    def fails(self) -> bool:
        return bool(self.stops) or (self.has_ended and not self.jumps)


class Paths:
    def __init__(self) -> None:
        self.path = Path()
        self.findings: set[Finding] = set()

    def meet(self, findings: set[Finding]) -> None:
        self.findings |= findings
        if not self.path.jumps:
            self.path.stops |= findings

    @contextlib.contextmanager
    def reporting(self, node: ast.stmt | ast.expr | ast.alias, scope: Scope) -> Iterator[None]:
        """A problem that is raised in the block becomes a finding at this node."""
        try:
            yield
        except ProblemError as problem:
            self.meet({Finding(scope.source.file, node.lineno, problem.text, problem.error)})

    def store(self, owner: Scope | Instance, name: str, value: Value) -> None:
        self.path.changes.setdefault((owner, name), owner.names.get(name, _UNBOUND))
        owner.names[name] = value

    def apart(self, action: Callable[[], object]) -> Path:
        """Follow code on a path of its own, whose `changes` are the values that it replaced."""
        outer, self.path = self.path, Path()
        try:
            action()
            return self.path
        finally:
            self.path = outer

    def attempt(self, action: Callable[[], object]) -> Path:
        """As `apart`, and then undo it. The `changes` are the values that it assigned."""
        path = self.apart(action)
        for (owner, name), old in path.changes.items():
            path.changes[owner, name] = owner.names.pop(name)
            if old is not _UNBOUND:
                owner.names[name] = old
        return path

    def merge(self, *paths: Path) -> None:
        """Go on after one of these attempts, not knowing which."""
        if all(path.fails for path in paths):
            self.meet(set().union(*(path.stops for path in paths)))
        self.path.jumps.update(*(path.jumps for path in paths))
        self.path.has_ended |= all(path.has_ended for path in paths)
        going_on = [path for path in paths if path.jumps or not path.has_ended]
        for owner, name in {key: None for path in going_on for key in path.changes}:
            old = owner.names.get(name, _UNBOUND)
            options = [path.changes.get((owner, name), old) for path in going_on]
            value = join(*(option for option in options if option is not _UNBOUND))
            self.store(owner, name, None if _UNBOUND in options and is_constant(value) else value)

    def either(self, follow: Callable[[T], Value], options: Iterable[T]) -> Value:
        """Follow each option, of which the script takes one, and join their results."""
        results: list[Value] = []

        def attempt(option: T) -> Path:
            return self.attempt(lambda: results.append(follow(option)))

        self.merge(*map(attempt, options))
        return join(*results)

    def perhaps(self, action: Callable[[], object]) -> None:
        self.merge(self.attempt(action), Path())

    @contextlib.contextmanager
    def landing(self, jump: str) -> Iterator[None]:
        """Jumps of this kind from within the block lead to its end."""
        outside = self.path.jumps & {jump}
        yield
        self.path.jumps = self.path.jumps - {jump} | outside
        self.path.has_ended = False
