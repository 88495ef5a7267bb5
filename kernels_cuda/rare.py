"""Ops that go through the host, and so wait for the device. docs/gpu.md lists them."""

import kernels_cpu
from kernels_cuda.layout import to_host
from kernels_cuda.runtime.array import Array


def nonzero(x: Array) -> Array:
    return x.device.write(kernels_cpu.nonzero(to_host(x)))


def argsort(x: Array, *, axis: int, descending: bool) -> Array:
    return x.device.write(kernels_cpu.argsort(to_host(x), axis=axis, descending=descending))


def cumsum(x: Array, *, axis: int) -> Array:
    return x.device.write(kernels_cpu.cumsum(to_host(x), axis=axis))


def inverse(x: Array) -> Array:
    return x.device.write(kernels_cpu.inverse(to_host(x)))


def singular_values(x: Array) -> tuple[Array, ...]:
    return tuple(map(x.device.write, kernels_cpu.singular_values(to_host(x))))
