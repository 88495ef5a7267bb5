"""Compiling one function for one signature, through the disk cache."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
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


@contextlib.contextmanager
def holding_ctrl_c() -> Iterator[None]:
    """Let a Ctrl-C wait until the block ends, unless a second comes.

    Inside Numba and LLVM it can be swallowed by a callback, or leave them unable to compile.
    """
    usual = signal.getsignal(signal.SIGINT)
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *event: usual(*held.pop()) if held else held.append(event))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if held:
            usual(*held.pop())


@holding_ctrl_c()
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


@holding_ctrl_c()
def address_of(dispatcher: Any) -> int:
    """Where the machine code of a function from `compile_cached` starts."""
    (compiled,) = dispatcher.overloads.values()
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
