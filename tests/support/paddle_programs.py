"""Running a program that imports `paddle`."""

import runpy
import sys

import pytest

from imperative.cli import aliasing, old_python


@pytest.fixture
def run_as_paddle(fresh_programs, monkeypatch):
    """In this process, where kernels are loaded already, with `paddle` meaning this package."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(old_python, "supply", lambda: None)
    aliasing.install()
    yield (
        lambda path, *args: (
            monkeypatch.setattr(sys, "argv", [str(path), *map(str, args)])
            or runpy.run_path(str(path))
        )
    )
    for name in [name for name in sys.modules if name.partition(".")[0] == "paddle"]:
        del sys.modules[name]
