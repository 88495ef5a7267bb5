"""The GPU's registry of kernels."""

from types import SimpleNamespace

from kernels_cpu.registry import Registrar

kernels = SimpleNamespace()
implements = Registrar(kernels)
