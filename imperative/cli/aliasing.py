"""Making `paddle` and its submodules other names for this package's own modules."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from imperative.cli import old_python
from imperative.core.reference import reference_page

_PACKAGE, _ALIAS = "imperative", "paddle"


def _real_name(alias: str) -> str:
    return _PACKAGE + alias.removeprefix(_ALIAS)


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, fullname: str, path: Any = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname in (f"{_PACKAGE}.fluid", f"{_ALIAS}.fluid"):
            old_python.supply()
        if fullname.partition(".")[0] != _ALIAS:
            return None
        if importlib.util.find_spec(_real_name(fullname)) is None:
            parent, _, name = _real_name(fullname).rpartition(".")
            reason = f"It is not a module here; {reference_page(parent)} lists what there is."
            try:
                getattr(sys.modules[parent], name)
            except AttributeError as error:
                reason = str(error).partition(". ")[2] or reason
            raise ModuleNotFoundError(f"No module named {fullname!r}. {reason}", name=fullname)
        return importlib.machinery.ModuleSpec(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        # The import returns whatever is in sys.modules afterwards.
        sys.modules[module.__name__] = importlib.import_module(_real_name(module.__name__))


_FINDER = _Aliases()


def install() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    sys.modules[_ALIAS] = importlib.import_module(_PACKAGE)


def extend_to_child_processes() -> None:
    """Put a `paddle` that calls `install` ahead of any real one, for Pythons that start afresh."""
    folder = str(Path(__file__).with_name("alias"))
    sys.path.insert(1, folder)  # multiprocessing hands this list on
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
