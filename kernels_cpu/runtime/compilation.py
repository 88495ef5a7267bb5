"""Compiling one function for one signature, through the disk cache."""

import contextlib
import gc
import io
import itertools
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba.core import bytecode, caching, compiler, serialize
from numba.core.runtime import rtsys

from kernels_cpu.runtime import cache, extensions
from kernels_cpu.runtime.fingerprint import Fingerprint
from kernels_cpu.runtime.interrupts import holding_ctrl_c

# This module decides how a kernel is compiled and stored, so all its code is in every key.
_OWN_CODE = sys._getframe().f_code

# Without the runtime (_nrt), compiled code cannot allocate, and passing an array to a helper
# does not touch a reference count that all threads share.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def announce(label: str | None, problem: str = "") -> None:
    """Explain the pause, by default only to someone at a terminal. `problem` prevents caching."""
    if label is None or sys.stderr is None:
        return
    setting = os.environ.get("IMPERATIVE_SHOW_COMPILATION")
    if setting == "1" or (setting is None and sys.stderr.isatty()):
        # On a terminal, first clear the line, which may hold a progress bar.
        clear = "\r\x1b[K" if sys.stderr.isatty() else ""
        when = f"in every run, since {problem}" if problem else "once for this machine"
        print(f"{clear}compiling {label}, {when}", file=sys.stderr, flush=True)


def _renumber_symbols() -> None:
    """Numba tells apart functions of one name by a counter, which starts at 1 in every process.

    Two helpers from one factory, cached by different processes, could get the same symbol, and
    whichever was loaded first would then run for both.
    """
    bytecode.FunctionIdentity._unique_ids = itertools.count(uuid.uuid4().int >> 66)


class _Unpickler(pickle.Unpickler):
    """Numba imports the module of each cached function, and code from `runpy` or `exec` has none.

    Kernels never read their module at run time, so any other will do.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name != "_rebuild_env":
            return found
        return lambda owner, *rest: found(owner if owner in sys.modules else "builtins", *rest)


class _DiskCache(caching.NullCache):
    """Takes the place of a Numba dispatcher's cache. Numba calls it with its compiler locked."""

    def __init__(self, dispatcher: Any, label: str | None) -> None:
        self._dispatcher, self._label = dispatcher, label
        self._name = f"{dispatcher.py_func.__module__}.{dispatcher.py_func.__qualname__}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        settings = sig.return_type, sig.args, _OWN_CODE
        self.fingerprint = found = Fingerprint(self._dispatcher, settings, extensions.ON_CPU)
        payload = None if found.problem else cache.load(self._name, found.key)
        if payload is None:
            found.recheck()
            announce(self._label, found.problem)
            _renumber_symbols()
            return None
        # Loading needs only Numba's runtime. What it compiles with is slow to import.
        rtsys.initialize(target_context)
        if b"_numba_hashsecret" in payload:  # the only symbols that those imports define
            target_context.refresh()
        parts = _Unpickler(io.BytesIO(payload)).load()
        compiled = compiler.CompileResult._rebuild(target_context, *parts)
        return compiled._replace(signature=sig)  # a script's NamedTuple is unpickled as a copy

    def save_overload(self, sig: Any, cres: Any) -> None:
        # Code that holds an address, as of a large global array, is of no use to another process.
        if not (self.fingerprint.problem or cres.library.has_dynamic_globals):
            cache.save(self._name, self.fingerprint.key, serialize.dumps(cres._reduce()))


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """Numba makes so many objects that the garbage collector would take a tenth of its time."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


@holding_ctrl_c
@without_collections()
def compile_cached(
    function: Callable[..., Any], signature: Any, label: str | None = None, **options: Any
) -> Any:
    """A dispatcher that accepts exactly `signature`, and raises TypeError for anything else."""
    dispatcher: Any = numba.njit(**{**OPTIONS, "nogil": True, **options})(function)
    dispatcher._cache = _DiskCache(dispatcher, label)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


@holding_ctrl_c
def address_of(dispatcher: Any) -> int:
    """Where the machine code of a function from `compile_cached` starts."""
    (compiled,) = dispatcher.overloads.values()
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
