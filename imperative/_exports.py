"""Publishing names: functions and layers get Paddle's keyword aliases here."""

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Collection, Iterable
from typing import Any

from imperative.core.aliases import with_aliases
from imperative.ops.inplace import into

_COMPUTING = tuple(
    f"imperative.{x}" for x in ("ops", "nn", "core.tensor", "linalg", "fft", "signal")
)
_published: dict[Callable[..., Any], Callable[..., Any]] = {}


def _public_form(function: Callable[..., Any]) -> Callable[..., Any]:
    """One for all of its names. It takes the function's place in its module, for pickles."""
    if function not in _published:
        returned = str(function.__annotations__.get("return"))
        takes_out = ("Tensor" in returned or "Any" in returned) and function.__name__[-1] != "_"
        public = with_aliases(function, into if takes_out else None)
        _published[function] = _published[public] = public
        if vars(home := sys.modules[function.__module__]).get(function.__name__) is function:
            setattr(home, function.__name__, public)
    return _published[function]


def publish(owner: Any, names: Iterable[str]) -> None:
    """For these members of a module or class: its functions, and its classes' constructors."""
    for name in names:
        member = vars(owner).get(name)
        if inspect.isfunction(member) and member.__module__.startswith(_COMPUTING):
            setattr(owner, name, _public_form(member))
        elif inspect.isclass(member):
            for kind in member.__mro__:
                if kind.__module__.startswith("imperative.nn.layer"):
                    publish(kind, ["__init__"])


def add(module: str, members: dict[str, Any]) -> None:
    """Give a module further public names."""
    namespace = vars(sys.modules[module])
    namespace["__all__"] += [name for name in members if name not in namespace["__all__"]]
    namespace.update(members)


def gather(namespace: dict[str, Any], package: str, but: Collection[str] = ()) -> None:
    for found in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if found.name not in but:
            module = importlib.import_module(f"{package}.{found.name}")
            for name in getattr(module, "__all__", ()):
                namespace[name] = getattr(module, name)
                if name not in namespace["__all__"]:
                    namespace["__all__"].append(name)
