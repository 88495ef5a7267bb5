"""Switches for `to_static`, for the whole process."""

import logging
from collections.abc import Callable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

from imperative.core.arguments import integer
from imperative.ir.program import Program

# `latest` is a weak reference to the function that was traced last.
settings = SimpleNamespace(is_enabled=True, latest=None)
# Whether each kind of report that is on also goes to standard output.
_reports: dict[str, bool] = {}


def enable_to_static(enable_to_static_bool: bool) -> None:
    """Turn `to_static` on or off for the process. When it is off, its functions run eagerly."""
    if not isinstance(enable_to_static_bool, bool):
        raise TypeError(f"enable_to_static needs True or False, got {enable_to_static_bool!r}")
    settings.is_enabled = enable_to_static_bool


def not_to_static(func: Callable[..., Any] | None = None) -> Any:
    """A decorator that keeps a function's source from being rewritten.

    `to_static` rewrites no source, so this returns the function. As in Paddle, its ops are still
    part of a trace that calls it.
    """
    return not_to_static if func is None else func


def ignore_module(modules: Sequence[ModuleType]) -> None:
    """`not_to_static` for whole modules, so it too changes nothing."""
    if not all(isinstance(module, ModuleType) for module in modules):
        raise TypeError(f"ignore_module needs a list of modules, got {modules!r}")


def _switch(report: str, level: int, also_to_stdout: bool) -> None:
    _reports.pop(report, None)
    if integer(level, "level") > 0:
        _reports[report] = also_to_stdout


def set_verbosity(level: int = 0, also_to_stdout: bool = False) -> None:
    """Above 0, log a line whenever `to_static` traces, to the logger `"imperative.jit"`."""
    _switch("summary", level, also_to_stdout)


def set_code_level(level: int = 100, also_to_stdout: bool = False) -> None:
    """Above 0, log each program that `to_static` records, to the logger `"imperative.jit"`."""
    _switch("program", level, also_to_stdout)


def report_trace(name: str, shapes: Sequence[Sequence[int]], program: Program) -> None:
    for report, also_to_stdout in _reports.items():
        text = f"traced {name} for inputs of {[list(shape) for shape in shapes]}"
        text += f":\n{program}" if report == "program" else ""
        logging.getLogger("imperative.jit").warning(text)
        if also_to_stdout:
            print(text)
