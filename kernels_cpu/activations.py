"""Places in a normalization's kernels for the activation after it. They do nothing, until `forward`
or `backward` makes a copy of the kernel with a formula there."""

from typing import Any

import numpy as np

from kernels_cpu.formula import Activation
from kernels_cpu.generated import with_formula
from kernels_cpu.runtime.kernel import Array, Floats, Kernel, helper
from kernels_cpu.runtime.simd import Vector

__all__ = ["Activation", "activated", "activation_grad", "backward", "forward"]


@helper
def activated(x: Vector, numbers: Floats) -> Vector:
    return x


@helper
def activation_grad(x: Vector, dout: Vector, numbers: Floats) -> Vector:
    return dout


def forward(kernel: Kernel, how: Activation | None, dtype: np.dtype[Any]) -> tuple[Kernel, Array]:
    return with_formula(kernel, "activated", how.forward if how else None, dtype)


def backward(kernel: Kernel, how: Activation | None, dtype: np.dtype[Any]) -> tuple[Kernel, Array]:
    return with_formula(kernel, "activation_grad", how.backward if how else None, dtype)
