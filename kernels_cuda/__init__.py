"""The kernel interface on a GPU. Internal to `imperative`; `kernels_cpu` describes each function.

A function queues kernels on the device of its arrays and returns at once. One that takes no array
uses `runtime.device.selected`. Only `to_host` waits.
"""

from kernels_cpu.registry import import_modules
from kernels_cuda.registry import kernels
from kernels_cuda.runtime.device import Array

__all__ = ["Array", "kernels"]

# These hold no op's kernel, and would load the driver or the emulator.
import_modules(__name__, skip={"discovery", "emulator", "runtime"})
