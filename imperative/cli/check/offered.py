"""Looking into real objects: this package's, and those of Python and of our own dependencies."""

import contextlib
import functools
import importlib
import inspect
import re
import sys
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import imperative
from imperative.cli.check.findings import ProblemError
from imperative.cli.check.values import Known, Made, Opaque, Value, is_constant
from imperative.nn import Layer

PADDLES = "paddle", "imperative"
_DEPENDENCIES = "numpy", "scipy", "PIL"
# Calls that only compute, and that scripts branch on or build `sys.path` with.
_PURE = re.compile(
    r"os\.(getcwd|path\.(abspath|dirname|join|normpath|realpath))|platform\.system"
    r"|(paddle|imperative)\.fluid\.(\w+\.)?is_compiled_with_cuda"
)


def may_import(name: str) -> bool:
    """Whether importing this top-level module runs only code that we run ourselves."""
    is_loaded = name in sys.stdlib_module_names and name in sys.modules and name != "__main__"
    return is_loaded or name in PADDLES or name in _DEPENDENCIES


def library(name: str) -> Known:
    return Known(importlib.import_module("imperative" if name in PADDLES else name), name)


def _is_ours(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("imperative")


def _is_out_of_scope(thing: Any) -> bool:
    namespaces = sys.modules.get("imperative.fluid.namespaces")
    return namespaces is not None and isinstance(thing, namespaces.OutOfScope)


def _lack(path: str, reason: str = "") -> str:
    if path.partition(".")[0] not in PADDLES:
        return f"{path} does not exist in the version that is installed"
    return f"{path} is not offered" + f". {reason.rstrip('.')}." * ("out of scope" in reason)


def submodule(package: Known, name: str) -> Value:
    path, real = f"{package.path}.{name}", f"{package.object.__name__}.{name}"
    if name == "__main__":  # importing it would run a command
        return Opaque(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            return Known(importlib.import_module(real), path)
    except ImportError as error:
        raise ProblemError(_lack(path, str(error).partition(". ")[2]), ImportError) from None


def member(owner: Known, name: str) -> Value:
    """Of a module or a class."""
    path, thing = f"{owner.path}.{name}", owner.object
    if name.startswith("__"):
        return None
    if _is_out_of_scope(thing):
        return Known(thing, path)
    if not isinstance(thing, ModuleType) and not (isinstance(thing, type) and _is_ours(thing)):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return Known(getattr(thing, name), path)
    except (AttributeError, ImportError) as error:
        if hasattr(thing, "__path__"):
            with contextlib.suppress(ProblemError):
                return submodule(owner, name)
        raise ProblemError(_lack(path, str(error).partition(". ")[2])) from None


def _family(kind: type) -> Iterator[type]:
    yield kind
    children: list[type] = type.__subclasses__(kind)
    for child in filter(_is_ours, children):
        yield from _family(child)


@functools.cache
def _assigned_attributes() -> set[str]:
    """Any that this package may give an instance, going by its text."""
    files = Path(imperative.__file__).parent.rglob("*.py")
    pattern = r'(?<=\.)\w+(?=(?:, [\w.]+)* =[^=]|: )|(?<=")\w+(?=")|(?<=    )\w+(?=: )'
    return {name for file in files for name in re.findall(pattern, file.read_text("utf-8"))}


def instance_member(kind: type, name: str, is_called: bool, is_exact: bool = False) -> Value:
    """A method is given without its `self`. A subclass may have the member, unless `is_exact`."""
    kinds = [kind] if is_exact else list(_family(kind))
    found = [inspect.getattr_static(k, name) for k in kinds if hasattr(k, name)]
    if found:
        is_sure = inspect.isfunction(found[0]) and all(each is found[0] for each in found)
        return Known(found[0].__get__(kind), f"{kind.__name__}.{name}") if is_sure else None
    if kind.__module__ == "builtins":
        raise ProblemError(f"a {kind.__name__} has no {name!r} in Python 3")
    is_dynamic = getattr(kind, "__getattr__", Layer.__getattr__) is not Layer.__getattr__
    is_setting = name.startswith("_") and not is_called  # fluid's layers keep their arguments so
    if _is_ours(kind) and not (is_dynamic or is_setting or name in _assigned_attributes()):
        raise ProblemError(f"{kind.__name__}.{name} is not offered")
    return None


def _wrappers_keywords(function: Any) -> Iterator[Any]:
    """A wrapper may take keywords that the signature lacks. It then names them somewhere."""
    while hasattr(function, "__wrapped__"):
        yield from getattr(getattr(function, "__code__", None), "co_consts", ())
        yield from getattr(getattr(function, "__code__", None), "co_varnames", ())
        for cell in getattr(function, "__closure__", None) or ():
            if isinstance(cell.cell_contents, dict | tuple | set):
                yield from cell.cell_contents
        function = function.__wrapped__


def _check_arguments(callee: Known, count: int, keywords: Collection[str]) -> None:
    thing = callee.object
    try:
        signature = inspect.signature(thing)
    except (TypeError, ValueError):
        return
    wrapped = thing.__init__ if isinstance(thing, type) else thing  # type: ignore[misc]
    extra = {word for word in _wrappers_keywords(wrapped) if isinstance(word, str)}
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    unknown = [key for key in keywords if key not in signature.parameters and key not in extra]
    if unknown and inspect.Parameter.VAR_KEYWORD not in kinds:
        names = ", ".join(f"{key}=" for key in unknown)
        raise ProblemError(f"{callee.path} does not take {names}", TypeError)
    most = sum(kind < inspect.Parameter.VAR_POSITIONAL for kind in kinds) + ("name_scope" in extra)
    if count > most and inspect.Parameter.VAR_POSITIONAL not in kinds:
        text = f"{callee.path} takes at most {most} arguments by position, and gets {count}"
        raise ProblemError(text, TypeError)


def _result(thing: Any) -> Value:
    if isinstance(thing, type):
        return Made(thing) if getattr(thing, "__new__", None) is object.__new__ else None
    kind = getattr(thing, "__annotations__", {}).get("return")
    return Made(kind) if isinstance(kind, type) and _is_ours(kind) else None


def call(callee: Known, args: list[Value], keywords: dict[str, Value]) -> Value:
    thing = callee.object
    if _is_out_of_scope(thing):
        raise ProblemError(_lack(callee.path, thing.reason), NotImplementedError)
    if _PURE.fullmatch(callee.path) and not keywords and all(map(is_constant, args)):
        with contextlib.suppress(TypeError):
            return Known(thing(*(arg.object for arg in args if isinstance(arg, Known))))
    if not _is_ours(thing):
        return None
    _check_arguments(callee, len(args), keywords)
    level = keywords.get("lod_level")
    if callee.path.endswith(".data") and isinstance(level, Known) and level.object:
        raise ProblemError("LoD tensors are out of scope; pad the sequences", NotImplementedError)
    return _result(thing)
