"""Ops that go through the host, and so wait for the device. docs/gpu.md lists them."""

from kernels_cpu import kernels as cpu
from kernels_cuda.layout import to_host
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array


@implements("nonzero")
def nonzero(x: Array) -> Array:
    return x.device.write(cpu.nonzero(to_host(x)))


@implements("argsort")
def argsort(x: Array, *, axis: int, descending: bool) -> Array:
    return x.device.write(cpu.argsort(to_host(x), axis=axis, descending=descending))


@implements("cumsum")
def cumsum(x: Array, *, axis: int) -> Array:
    return x.device.write(cpu.cumsum(to_host(x), axis=axis))


@implements("inverse")
def inverse(x: Array) -> Array:
    return x.device.write(cpu.inverse(to_host(x)))


@implements("singular_values")
def singular_values(x: Array) -> tuple[Array, ...]:
    return tuple(map(x.device.write, cpu.singular_values(to_host(x))))
