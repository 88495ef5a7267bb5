"""Compiling one function for one signature, through the disk cache."""

import os
import sys
from collections.abc import Callable
from typing import Any

import numba

from kernels_cpu.runtime.cache import DiskCache

# Without the runtime (_nrt), compiled code cannot allocate, and passing an array to a helper
# does not touch a reference count that all threads share.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def announce(label: str | None) -> None:
    """Explain the pause, by default only to someone at a terminal."""
    if label is None or sys.stderr is None:
        return
    setting = os.environ.get("IMPERATIVE_SHOW_COMPILATION")
    if setting == "1" or (setting is None and sys.stderr.isatty()):
        # On a terminal, first clear the line, which may hold a progress bar.
        clear = "\r\x1b[K" if sys.stderr.isatty() else ""
        print(f"{clear}compiling {label}, once for this machine", file=sys.stderr, flush=True)


def compile_cached(
    function: Callable[..., Any],
    signature: Any,
    label: str | None = None,
    version: str = "",
    **options: Any,
) -> Any:
    """A dispatcher that accepts exactly `signature`, and raises TypeError for anything else."""
    dispatcher: Any = numba.njit(**{**OPTIONS, "nogil": True, **options})(function)
    dispatcher._cache = DiskCache(function, version, lambda: announce(label))
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def address_of(dispatcher: Any) -> int:
    """Where the machine code of a function from `compile_cached` starts."""
    (compiled,) = dispatcher.overloads.values()
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
