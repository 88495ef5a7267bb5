"""What `imperative.verify` needs of the kernel packages, in order to check users' kernels."""

import functools
import importlib
import threading
from collections.abc import Callable
from typing import Any

from imperative.core.devices import Device
from kernels_cpu.runtime.watching import KernelFault as KernelFault
from kernels_cpu.runtime.watching import watching_kernels as watching_kernels


class _Listener(threading.local):
    # It gets a `CustomOp`, its inputs and its attributes, before each call.
    on_apply: Callable[[Any, tuple[Any, ...], dict[str, Any]], None] | None = None
    running_op: Any = None  # the `CustomOp` whose kernel is running


listener = _Listener()


@functools.cache
def spare_emulator() -> Device:
    """One that is not among the process's GPUs, whatever IMPERATIVE_DEVICE says."""
    return importlib.import_module("kernels_cuda.emulator.device").Emulator()
