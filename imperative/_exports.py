"""Gathering a namespace's public names from the `__all__` of the files below it."""

import importlib
import pkgutil
from collections.abc import Collection
from typing import Any


def gather(namespace: dict[str, Any], package: str, but: Collection[str] = ()) -> None:
    for found in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if found.name not in but:
            module = importlib.import_module(f"{package}.{found.name}")
            for name in getattr(module, "__all__", ()):
                namespace[name] = getattr(module, name)
                if name not in namespace["__all__"]:
                    namespace["__all__"].append(name)
