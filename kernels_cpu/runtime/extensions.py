"""Finding what has been registered with Numba: overloads, operators, data models and lowerings.

Such code ends up in a kernel that never names it, as `a + b` on vectors does.
"""

import contextlib
import functools
import sys
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numba.core import datamodel, imputils
from numba.core.typing import templates

# The cache's folder is named after their versions, so their code need not be read.
_LIBRARIES = {"llvmlite", "numba", "numba_cuda", "numpy"}
_STANDARD = Path(contextlib.__file__).parent
_DEFINITIONS = types.FunctionType, type
_TEMPLATE_FIELDS = "key", "generic", "prefer_literal", "_attr", "_overload_func", "_jit_options"


def module_of(definition: Any) -> str:
    """Where a function or class was written, whatever `functools.wraps` says."""
    if isinstance(definition, types.FunctionType):
        return str(definition.__globals__.get("__name__"))
    return str(definition.__module__)


@functools.cache
def is_library(module: str) -> bool:
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    file = getattr(sys.modules.get(package), "__file__", None) or ""  # a user's may shadow it
    return not file.endswith(".py") or Path(file).is_relative_to(_STANDARD)


def closure_of(function: types.FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # not yet assigned
            values.append(NameError)
    return values


def _is_source(thing: Any) -> bool:
    return isinstance(thing, _DEFINITIONS) and not is_library(module_of(thing))


def _unwrap(things: Iterable[Any], found: list[Any], depth: int = 0) -> list[Any]:
    """Add a registry's entries to `found`, without the templates and closures that Numba made."""
    for thing in things:
        kind, inside = type(thing), None
        if kind is tuple:
            inside = thing
        elif kind is staticmethod:
            inside = [thing.__func__]
        elif kind.__name__ == "Function":
            inside = thing.templates
        elif kind is types.FunctionType:
            if thing.__closure__ and not _is_source(thing):
                inside = closure_of(thing)
        elif isinstance(thing, type) and "key" in (own := vars(thing)) and not _is_source(thing):
            inside = [own[name] for name in _TEMPLATE_FIELDS if name in own] + [thing.__base__]
        if inside is None:
            found.append(thing)
        elif depth < 8:  # a closure may hold itself
            _unwrap(inside, found, depth + 1)
    return found


@dataclass(eq=False)
class Extension:
    subject: Any  # the function that it implements, or None if it may apply to any kernel
    contents: list[Any]
    packages: set[str]  # that it was written in


class Extensions:
    """Iterates over all in some of Numba's registries that was not written by a library."""

    def __init__(self, typing: list[Any], lowering: list[Any], models: list[Any]) -> None:
        # Each list of entries, with the place in an entry of what it implements.
        self._lists: list[tuple[list[Any], int | None]] = []
        for each in typing:
            self._lists += (each.globals, 0), (each.functions, None), (each.attributes, None)
        for each in lowering:
            others = each.getattrs, each.setattrs, each.casts, each.constants
            self._lists += (each.functions, 1), *[(entries, None) for entries in others]
        self._models = models
        self._found: list[list[Extension]] = [[] for _ in self._lists]
        self._counts = [0] * len(self._lists)
        self._found_models: dict[Any, list[Extension]] = {}

    def __iter__(self) -> Iterator[Extension]:
        for i, (entries, place) in enumerate(self._lists):
            for entry in entries[self._counts[i] :]:  # registries only grow
                subject = getattr(entry, "key", None) if place is None else entry[place]
                if place != 1 or entry[0] is not subject:  # not what a typed intrinsic leaves
                    self._found[i] += _extension(subject, entry)
                self._counts[i] += 1
            yield from self._found[i]
        for manager in self._models:
            for entry in manager._handlers.items():
                if entry not in self._found_models:
                    self._found_models[entry] = _extension(None, entry)
                yield from self._found_models[entry]


def _extension(subject: Any, entry: Any) -> list[Extension]:
    contents = _unwrap([entry], [])
    packages = {module_of(each).partition(".")[0] for each in contents if _is_source(each)}
    is_named = isinstance(subject, types.FunctionType) and _is_source(subject)
    return [Extension(subject if is_named else None, contents, packages)] if packages else []


ON_CPU = Extensions(
    [templates.builtin_registry], [imputils.builtin_registry], [datamodel.default_manager]
)
