"""Doing something to a module when a script imports it, and nothing if it never does."""

import importlib.abc
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


class _Loader(importlib.abc.Loader):
    """Stands before a module's own loader, for one import."""

    def __init__(self, spec: ModuleSpec) -> None:
        self.spec, self.loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self.loader.create_module(spec) if self.loader else None

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self.spec.loader = self.loader
        if self.loader:
            self.loader.exec_module(module)
        for action in _waiting.pop(self.spec.name, ()):
            action(module)


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname in _waiting:
            others = (x for x in sys.meta_path if x is not self and hasattr(x, "find_spec"))
            for finder in others:  # an old `six` has only `find_module`
                if spec := finder.find_spec(fullname, path, target):
                    spec.loader = _Loader(spec)
                    return spec
        return None


_FINDER = _Finder()


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    """Call `action(module)` once the module has been imported, which may be now."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
