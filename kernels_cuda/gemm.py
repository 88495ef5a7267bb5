"""Batched matrix multiplication on the tiled GEMM."""

import math
from collections.abc import Callable

import numpy as np

from kernels_cpu.dtypes import is_floating
from kernels_cuda import elementwise, layout, tiled_gemm
from kernels_cuda.operands import Matrix, has_quads, target_of
from kernels_cuda.reduction import reduce_sum
from kernels_cuda.registry import implements
from kernels_cuda.runtime.array import Shape
from kernels_cuda.runtime.device import Array
from kernels_cuda.strided import RANK

_INT64 = np.dtype(np.int64)


def _flipped(x: Array) -> Array:
    return x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _runs_deep(x: Array) -> bool:
    return has_quads(x) or abs(x.strides[-1]) <= abs(x.strides[-2])


def _operand(x: Array, batch: Shape, cores: tiled_gemm.Cores | None) -> tiled_gemm.Operand:
    """From [..., rows or columns, depth]. A transposed operand costs no copy."""
    runs_deep = _runs_deep(x)
    lines = tiled_gemm.as_lines(x if runs_deep else _flipped(x), cores)
    form = Matrix(lines.shape[-2], lines.shape[-1], lines.strides[-2])
    return tiled_gemm.Operand(lines.broadcast(batch + lines.shape[-2:]), form, runs_deep)


@implements("matmul")
def matmul(x: Array, y: Array, bias: Array | None, *, precision: str | None = None) -> Array:
    """x @ y + bias. Both have at least two axes, and their leading axes broadcast."""
    if not is_floating(x.dtype) and x.dtype != _INT64:
        x64, y64 = layout.cast(x, dtype=_INT64), layout.cast(y, dtype=_INT64)
        return layout.cast(
            matmul(x64, y64, bias and layout.cast(bias, dtype=_INT64)), dtype=x.dtype
        )
    if y.ndim == 2 < x.ndim:  # one tall product
        tall = layout.reshape(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))
        return matmul(tall, y, bias, precision=precision).reshape(*x.shape[:-1], y.shape[-1])
    batch = () if x.ndim == y.ndim == 2 else np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    if len(batch) > RANK:  # dense, the batch coalesces into one axis
        x, y = (layout.dense(each.broadcast(batch + each.shape[-2:])) for each in (x, y))
    (rows, depth), columns = x.shape[-2:], y.shape[-1]
    out = x.device.empty((*batch, rows, columns), x.dtype)
    images = out.reshape(*batch, 1, 1, rows, columns)
    bias = bias and layout.dense(bias).broadcast((*batch, columns))
    y, precision = _flipped(y), precision or ("tf32" if x.device.tf32_products else None)
    forms, sizes = (Matrix, _runs_deep(x), _runs_deep(y)), (math.prod(batch), rows, columns, depth)
    cores = tiled_gemm.cores_for(precision, forms, sizes, x, y)
    operands = _operand(x, batch, cores), _operand(y, batch, cores)
    tiled_gemm.multiply(images, *operands, bias, target_of(images, rows), depth, cores)
    return out


@implements("matmul_and_sums")
def matmul_and_sums(x: Array, y: Array, *, precision: str | None = None) -> tuple[Array, Array]:
    return matmul(x, y, None, precision=precision), reduce_sum(y, axes=(0,), keepdim=False)


@implements("fused_matmul")
def fused_matmul(
    x: Array,
    y: Array,
    bias: Array | None,
    other: Array | None,
    *,
    epilogue: str,
    precision: str | None = None,
) -> Array:
    """The epilogue is a launch of its own."""
    finish: Callable[..., Array] = getattr(elementwise, epilogue)
    return finish(matmul(x, y, bias, precision=precision), *[] if other is None else [other])


@implements("matmul_gelu")
def matmul_gelu(
    x: Array, y: Array, bias: Array | None, *, precision: str | None = None
) -> tuple[Array, Array]:
    product = matmul(x, y, bias, precision=precision)
    return elementwise.gelu(product), product
