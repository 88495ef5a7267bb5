"""A kernel's key in the cache: a digest of all that Numba would compile into it.

It follows live objects, as Numba does: from a function's bytecode to the globals and closure values
that it reads, and on through helpers, intrinsics, classes and registered extensions. No file is
read, so one that is edited after import cannot lend its key to the old code.

In doubt it takes more. A module that is used other than as `module.name` counts whole, and a
kernel that reaches a value which cannot be described is never cached.
"""

import builtins
import collections
import copyreg
import enum
import functools
import hashlib
import os
import sys
import types
import weakref
from collections.abc import Iterable
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from kernels_cpu.runtime.bytecode import lines_of, summary_of
from kernels_cpu.runtime.extensions import Extension, closure_of, is_library, module_of

_PLAIN = {type(None), type(...), bool, int, float, complex, str, bytes, range}
_METHODS = types.FunctionType, property, staticmethod, classmethod
_BUILT_IN = {"kernels_cpu", "kernels_cuda"}
_READS_ANY_GLOBAL = {"globals", "eval", "exec"}
_READS_THE_SYSTEM = set(map(id, (os.environ, os.getenv, open, __import__, sys.modules)))
# What Python notes on a module or class, and no kernel depends on.
_NOTES = {"__annotations__", "__builtins__", "__cached__", "__dict__", "__doc__", "__file__"}
_NOTES |= {"__firstlineno__", "__loader__", "__path__", "__slotnames__", "__spec__", "__weakref__"}
_NOTES |= {"__warningregistry__", "_abc_impl"}
_OF_ANY_NAMED_TUPLE = {*vars(collections.namedtuple("Empty", [])), "__orig_bases__"}

# What each definition held when a kernel first reached it, or None once that is in doubt. Numba
# keeps what it has compiled, so a global that changed since may or may not be in the next kernel.
_first_seen: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _name(definition: Any) -> str:
    if isinstance(definition, types.ModuleType):
        return definition.__name__
    return f"{module_of(definition)}.{definition.__qualname__}"


def _is_built_in(function: Any) -> bool:
    return module_of(function).partition(".")[0] in _BUILT_IN


def _contents(namespace: Any, *omitted: str) -> dict[str, Any]:
    ignored = _NOTES.union(omitted)
    return {name: value for name, value in vars(namespace).items() if name not in ignored}


class Fingerprint:
    """Of a function or dispatcher, for some `settings`, such as its signature."""

    def __init__(self, root: Any, settings: Any, extensions: Iterable[Extension] = ()) -> None:
        # A user's extension does not cost the built-in kernels their keys.
        is_built_in = _is_built_in(getattr(root, "py_func", root))
        self._extensions = tuple(
            x for x in extensions if not is_built_in or x.packages <= _BUILT_IN
        )
        own, shared = _Reach([root, settings], self._extensions), _shared(self._extensions)
        self.definitions = own.definitions + shared.definitions
        self.problem = own.problem or shared.problem  # why the key must not be used
        self.key = own.digest + shared.digest

    def recheck(self) -> None:
        """Call it before compiling. To load fast, the part that kernels share is remembered."""
        self.problem = self.problem or _shared.__wrapped__(self._extensions).problem

    def lines(self) -> list[tuple[str, int | None]]:
        """The file and line of each instruction, which may change under one key."""
        functions = [x for x in self.definitions if isinstance(x, types.FunctionType)]
        codes = [code for each in functions for code in summary_of(each.__code__).codes]
        return [(code.co_filename, line) for code in codes for line in lines_of(code)]


@functools.lru_cache(maxsize=8)
def _shared(extensions: tuple[Extension, ...]) -> "_Reach":
    return _Reach([each.contents for each in extensions if each.subject is None], extensions)


class _Reach:
    """All that can be reached from a value."""

    def __init__(self, value: Any, extensions: tuple[Extension, ...]) -> None:
        self.problem = ""
        self.definitions: list[Any] = []  # the functions, classes and modules
        self._numbers: dict[int, int] = {}
        self._mentions: list[int] = []  # which tell apart the definitions that share a name
        self._extensions = extensions
        texts = [self._describe(value)]
        for definition in self.definitions:  # which grows meanwhile
            start = len(self._mentions)
            texts.append(text := self._define(definition))
            state = hash(text), [id(self.definitions[i]) for i in self._mentions[start:]]
            if _first_seen.setdefault(definition, state) != state:
                _first_seen[definition] = None
                self.problem = f"what {_name(definition)} reads may have changed in this process"
        self.digest = hashlib.sha256(repr((texts, self._mentions)).encode()).hexdigest()

    def _mention(self, definition: Any) -> str:
        number = self._numbers.setdefault(id(definition), len(self.definitions))
        if number == len(self.definitions):
            self.definitions.append(definition)
        self._mentions.append(number)
        return _name(definition)

    def _give_up(self, what: str) -> str:
        self.problem = f"it uses {what}, which the cache cannot follow"
        return ""

    def _define(self, definition: Any) -> str:
        if isinstance(definition, types.FunctionType):
            return self._define_function(definition)
        if isinstance(definition, types.ModuleType):
            return self._describe(_contents(definition))
        if definition.__bases__ == (tuple,) and (fields := getattr(definition, "_fields", None)):
            added = _contents(definition, *fields, *_OF_ANY_NAMED_TUPLE)
            return self._describe([fields, definition.__new__.__defaults__, added])
        if issubclass(definition, enum.Enum):
            members = {name: member.value for name, member in definition.__members__.items()}
            methods = [x for x in vars(definition).values() if isinstance(x, _METHODS)]
            return self._describe([definition.__bases__, members, methods])
        return self._describe([definition.__bases__, _contents(definition)])

    def _define_function(self, function: types.FunctionType) -> str:
        summary = summary_of(function.__code__)
        values = [
            [self._read(function, *path) for path in summary.reads],
            [self._imported(name) for name in summary.imports],
            closure_of(function),
            [function.__defaults__, function.__kwdefaults__, vars(function)],
            [each.contents for each in self._extensions if each.subject is function],
        ]
        return summary.digest + self._describe(values)

    def _read(self, function: types.FunctionType, name: str, *attributes: str) -> Any:
        if name in _READS_ANY_GLOBAL:
            return self._imported(module_of(function))
        value = function.__globals__.get(name, vars(builtins).get(name, NameError))
        for attribute in attributes:
            if not isinstance(value, types.ModuleType):
                break
            value = getattr(value, attribute, AttributeError)
        return value

    def _imported(self, name: str) -> Any:
        if is_library(name):
            return name
        return sys.modules.get(name) or self._give_up(f"the module {name!r}")

    def _describe(self, value: Any) -> str:
        try:
            return self._text_of(value)
        except RecursionError:
            return self._give_up("a value that contains itself")

    def _text_of(self, value: Any) -> str:
        kind = type(value)
        if kind in _PLAIN:
            return repr(value)
        if kind in (tuple, list):
            return f"{kind.__name__}({','.join(map(self._text_of, value))})"
        if id(value) in _READS_THE_SYSTEM:
            return self._give_up("the state of the system")
        if kind in (set, frozenset):
            return f"set({sorted(map(self._text_of, value))})"
        if kind is dict:
            return f"dict({self._text_of(list(value.items()))})"
        if kind is types.CodeType:
            return summary_of(value).digest
        if isinstance(value, types.ModuleType):
            return value.__name__ if is_library(value.__name__) else self._mention(value)
        if isinstance(value, types.FunctionType | type):
            if not is_library(module_of(value)):
                return self._mention(value)
            # A library's decorator may hold a function of ours.
            cells = closure_of(value) if isinstance(value, types.FunctionType) else []
            return _name(value) + self._text_of(cells)
        return self._text_of([kind, self._state_of(value)])

    def _state_of(self, value: Any) -> Any:
        """What tells an object from the others of its class."""
        if hasattr(value, "py_func") and hasattr(value, "_compiler"):  # a dispatcher
            # If it was compiled before any kernel reached it, its globals were read unseen. Ours
            # are constants, so a user's plain Numba function may well be the first to call one.
            if value.overloads and not _is_built_in(value.py_func):
                _first_seen.setdefault(value.py_func, None)
            compiler = value._compiler
            return value.py_func, value.targetoptions, compiler.locals, compiler.pipeline_class
        if hasattr(value, "_defn"):  # an intrinsic
            return value._defn, value._prefer_literal, value._ctor_kwargs
        if isinstance(value, numba.types.Type):
            return _contents(value, "_code")  # which counts the types that the process has made
        if isinstance(value, ir.Type | ir.Constant):  # which remember having been printed
            return str(value)
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, staticmethod | classmethod):
            return value.__func__
        if hasattr(value, "cache_info"):
            return value.__wrapped__
        return self._pickled(value)

    def _pickled(self, value: Any) -> Any:
        """What pickle would save, so that functions and classes in it are followed too."""
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            state: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # a class may refuse with any error
            return self._give_up(f"a {_name(type(value))}")
        if not isinstance(state, str):
            return [*state[:3], *[list(items or ()) for items in state[3:5]]]
        module = "numpy" if vars(np).get(state) is value else str(getattr(value, "__module__", ""))
        return (module, state) if is_library(module) else self._give_up(f"{module}.{state}")
