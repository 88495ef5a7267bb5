"""How kernels register under the names that ops call them by, and the CPU's registry."""

import importlib
import pkgutil
from collections.abc import Callable, Container
from types import SimpleNamespace
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Registrar:
    """`@implements("name")` makes a function the attribute `name` of `kernels`, and returns it."""

    def __init__(self, kernels: SimpleNamespace) -> None:
        self._kernels = kernels

    def __call__(self, name: str) -> Callable[[Function], Function]:
        if not isinstance(name, str):
            raise TypeError(f'implements needs a name, as in @implements("relu"); got {name!r}')

        def register(function: Function) -> Function:
            if name in vars(self._kernels):
                raise ValueError(
                    f"the kernel {name!r} is already implemented in "
                    f"{getattr(self._kernels, name).__module__}; give this one another name"
                )
            setattr(self._kernels, name, function)
            return function

        return register


def import_modules(package: str, skip: Container[str] = ()) -> None:
    """Import all of a package but the children in `skip`, so that its kernels register."""
    for found in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if found.name not in skip:
            module = importlib.import_module(f"{package}.{found.name}")
            if found.ispkg:
                import_modules(module.__name__)


kernels = SimpleNamespace()
implements = Registrar(kernels)
