"""While a check runs, users' kernels take their checked builds, and report what they do wrong."""

import contextlib
import linecache
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numba.core.dispatcher import Dispatcher
from numba.core.registry import CPUDispatcher

from kernels_cpu.runtime.checked_builds import checked_build, take_stray_access


class KernelFault(BaseException):
    """A kernel did what could have crashed or corrupted the process.

    It is no `Exception`, so that no handler mistakes it for code that refuses its input.
    """

    def __init__(self, kernel: str, what: str, place: str, is_cuda: bool = False) -> None:
        super().__init__(f"{kernel}, at {place}: {what}")
        self.kernel, self.what, self.place, self.is_cuda = kernel, what, place, is_cuda


# For each check that is running, its thread and what it wants called with a fault.
watchers: list[tuple[int, Callable[[KernelFault], None]]] = []
_lock = threading.Lock()


def reported(fault: KernelFault) -> KernelFault:
    """Tell this thread's check. A thread that has none was most likely started by the latest."""
    own = [each for each in watchers if each[0] == threading.get_ident()]
    for _, on_fault in (own or watchers)[-1:]:
        on_fault(fault)
    return fault


def call_checked(build: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return build(*args, **kwargs)
    finally:
        if access := take_stray_access():
            file, line, index, size, axis = access
            where = f"axis {axis}, of size {size}" if axis >= 0 else f"an array of {size} elements"
            code = linecache.getline(file, line).strip()
            fault = KernelFault(
                build.py_func.__qualname__.rpartition("<locals>.")[2],
                f"index {index} is out of bounds for {where}",
                f"{Path(file).name}:{line}" + (code and f": {code}"),
            )
            raise reported(fault) from None


def _redirected(dispatcher: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (build := checked_build(dispatcher)) is None:
        return Dispatcher.__call__(dispatcher, *args, **kwargs)
    return call_checked(build, *args, **kwargs)


@contextlib.contextmanager
def watching_kernels(on_fault: Callable[[KernelFault], None]) -> Iterator[None]:
    """Check users' kernels in all threads. `on_fault` is called before a fault is raised.

    Calls are redirected at Numba's class, since a kernel can be reached from any Python code.
    """
    watcher = threading.get_ident(), on_fault
    try:
        with _lock:
            watchers.append(watcher)
            CPUDispatcher.__call__ = _redirected
        yield
    finally:
        with _lock:
            watchers[:] = [each for each in watchers if each is not watcher]
            if not watchers and "__call__" in vars(CPUDispatcher):  # a Ctrl-C may have come first
                del CPUDispatcher.__call__
