"""Fourier transforms, which are left to SciPy. A GPU sends them to the host."""

from typing import Any

from kernels_cpu.registry import implements
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Array

Axes = tuple[int, ...]


def _transform(name: str, x: Array, **arguments: Any) -> Array:
    import scipy.fft

    out: Array = getattr(scipy.fft, name)(x, **arguments, workers=threads.parts_for(2 * x.size))
    return out


@implements("fft")
def fft(x: Array, *, axes: Axes, norm: str, inverse: bool) -> Array:
    return _transform("ifftn" if inverse else "fftn", x, axes=axes, norm=norm)


@implements("rfft")
def rfft(x: Array, *, axes: Axes, norm: str) -> Array:
    return _transform("rfftn", x, axes=axes, norm=norm)


@implements("irfft")
def irfft(x: Array, *, axes: Axes, norm: str, length: int) -> Array:
    sizes = *[x.shape[axis] for axis in axes[:-1]], length
    return _transform("irfftn", x, s=sizes, axes=axes, norm=norm)
