"""Which names are public, and which page of the reference lists them."""

import sys
from types import ModuleType

# Public, but not brought in by `from imperative import *`.
_UNSTARRED = "complex distribution float fluid incubate inference int range signal version"


def public_names(module: ModuleType) -> list[str]:
    unstarred = _UNSTARRED.split() if module.__name__ == "imperative" else []
    return [*vars(module).get("__all__", ()), *unstarred]


def reference_page(module: str) -> str:
    """The page for a module's path. An internal module gets that of the public one around it."""
    parent, path = sys.modules["imperative"], []
    for name in module.split(".")[1:]:
        child = vars(parent).get(name)
        if not isinstance(child, ModuleType) or name not in public_names(parent):
            break
        parent = child
        path.append(name)
    return f"docs/reference/{'.'.join(path) or 'imperative'}.md"
