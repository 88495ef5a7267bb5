"""Publishing names: functions and layers get Paddle's keyword aliases here."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from types import FunctionType
from typing import Any

from imperative.core.aliases import with_aliases
from imperative.core.callers import public_functions
from imperative.ops.inplace import into

_COMPUTING = tuple(
    f"imperative.{x}" for x in ("ops", "nn", "core.tensor", "linalg", "fft", "signal")
)
# An operator passes no keywords, and on small tensors the time of a wrapper for aliases would show.
_FAST_OPERATORS = frozenset(["__add__", "__sub__", "__mul__"])
_published: dict[Callable[..., Any], Callable[..., Any]] = {}


def _public_form(function: Callable[..., Any]) -> Callable[..., Any]:
    """One for all of its names. It takes the function's place in its module, for pickles."""
    if function not in _published:
        returned = str(function.__annotations__.get("return"))
        takes_out = ("Tensor" in returned or "Any" in returned) and function.__name__[-1] != "_"
        public = with_aliases(function, into if takes_out else None)
        name = function.__name__  # which the call stack is to show, also for a generated function
        public.__code__ = public.__code__.replace(co_name=name, co_qualname=name)
        public_functions.add(name)
        _published[function] = _published[public] = public
        if vars(home := sys.modules[function.__module__]).get(name) is function:
            setattr(home, name, public)
    return _published[function]


def _publish(owner: Any, names: Iterable[str]) -> None:
    for name in names:
        member = vars(owner).get(name)
        if inspect.isfunction(member) and member.__module__.startswith(_COMPUTING):
            setattr(owner, name, _public_form(member))
        elif inspect.isclass(member):
            for kind in member.__mro__:
                if kind.__module__.startswith("imperative.nn.layer"):
                    _publish(kind, ["__init__"])


def publish(module: str) -> None:
    """Give aliases to a module's public functions, and to its layers' constructors."""
    _publish(sys.modules[module], sys.modules[module].__all__)


def _as_method(plain: FunctionType, kind: type, name: str) -> FunctionType:
    """A copy that pickle finds on the class, since in its module it gives way to the wrapper."""
    own = FunctionType(plain.__code__, plain.__globals__, argdefs=plain.__defaults__)
    own.__kwdefaults__, own.__annotations__ = plain.__kwdefaults__, plain.__annotations__
    own.__module__, own.__qualname__ = kind.__module__, f"{kind.__name__}.{name}"
    return own


def publish_methods(kind: type, *names: str) -> None:
    for name in _FAST_OPERATORS.intersection(names):
        setattr(kind, name, _as_method(vars(kind)[name], kind, name))
    _publish(kind, [name for name in names if name not in _FAST_OPERATORS])


def names_in(package: str, but: Collection[str] = ()) -> list[str]:
    """The `__all__` of each of its files that has been imported."""
    paths = [path.rpartition(".") for path in sorted(sys.modules) if path.startswith(package)]
    files = [
        f"{package}.{file}" for folder, _, file in paths if folder == package and file not in but
    ]
    return [name for file in files for name in vars(sys.modules[file]).get("__all__", ())]


def add(module: str, members: Mapping[str, Any]) -> None:
    """Give a module further public names."""
    namespace = vars(sys.modules[module])
    namespace["__all__"] += [name for name in members if name not in namespace["__all__"]]
    namespace.update(members)


def add_second_names(module: str, firsts: Mapping[str, str]) -> None:
    add(module, {second: getattr(sys.modules[module], x) for second, x in firsts.items()})
