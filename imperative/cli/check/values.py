"""What the check knows of a value without running the script. `None` is a value that is unknown."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from imperative.cli.check.findings import Finding
from imperative.cli.check.sources import Source

Value: TypeAlias = "Known | Made | Opaque | Scope | Function | Instance | Super | OneOf | None"


@dataclass(frozen=True, eq=False)
class Known:
    """A constant, or an object of this package, of Python or of a library that we depend on."""

    object: Any
    path: str = ""  # as the script spells it


@dataclass(frozen=True)
class Made:
    """An instance of a known class, or of one of its subclasses."""

    kind: type


@dataclass(frozen=True)
class Opaque:
    """A name in a library that is not read."""

    path: str


@dataclass(eq=False)
class Scope:
    source: Source
    parent: "Scope | None" = None
    names: dict[str, Value] = field(default_factory=dict)


@dataclass(eq=False)
class Module(Scope):
    name: str = "__main__"
    folders: list[str] = field(default_factory=list)  # of its submodules
    stars: list[Value] = field(default_factory=list)  # the modules that it imports `*` from
    stops: set[Finding] = field(default_factory=set)  # what importing it certainly meets


@dataclass(eq=False)
class Class(Scope):
    bases: list[Value] = field(default_factory=list)
    is_open: bool = False  # its instances get attributes whose names are computed

    def lineage(self) -> list[Value]:
        """The order in which a member is looked for. A base that is shared comes last."""

        def depth_first(kind: Value) -> Iterator[Value]:
            yield kind
            for base in kind.bases if isinstance(kind, Class) else ():
                if not (isinstance(base, Known) and base.object is object):
                    yield from depth_first(base)

        return list(dict.fromkeys(list(depth_first(self))[::-1]))[::-1]


@dataclass(frozen=True)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope  # in which it is defined
    receiver: tuple[Value, ...] = ()  # a bound method's first argument

    def is_decorated_with(self, name: str) -> bool:
        return name in map(ast.unparse, getattr(self.node, "decorator_list", ()))


@dataclass(eq=False)
class Instance:
    kind: Class
    names: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class Super:
    after: Class
    instance: Instance


@dataclass(frozen=True)
class OneOf:
    """One of the script's functions, classes or objects, such as the model that a flag picks."""

    options: tuple[Value, ...]


def is_constant(value: Value) -> bool:
    return isinstance(value, Known) and isinstance(value.object, str | int | float | tuple | None)


def truth(value: Value) -> bool | None:
    """What `if value:` does, if that is known."""
    return bool(value.object) if isinstance(value, Known) and is_constant(value) else None


def join(*values: Value) -> Value:
    """What is known of a value that is any one of these."""

    def identity(value: Value) -> Any:
        return id(value.object) if isinstance(value, Known) else value

    flat = [x for value in values for x in (value.options if isinstance(value, OneOf) else [value])]
    options = tuple({identity(value): value for value in flat}.values())
    if len(options) == 1:
        return options[0]
    are_own = options and all(isinstance(x, Function | Class | Instance) for x in options)
    return OneOf(options) if are_own else None
