"""The kernel interface on the CPU: arrays in, arrays out. Internal to `imperative`.

`kernels` holds every function that is marked `@implements`. Each takes an op's inputs by position
and its attributes by keyword. It accepts any strides, and trusts the shapes and dtypes, which the
op has checked. It returns new dense arrays, unless it is described as giving a view or as working
in place.
"""

from kernels_cpu.registry import import_modules, kernels
from kernels_cpu.runtime.kernel import Array

__all__ = ["Array", "kernels"]

import_modules(__name__, skip={"runtime"})
