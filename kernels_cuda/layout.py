"""Memory layouts: views, and copies between orders of axes and between host and device."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

import kernels_cpu
from kernels_cpu import layout as cpu
from kernels_cpu.dtypes import complex_of, is_complex, is_floating, is_half, real_of
from kernels_cuda.registry import implements
from kernels_cuda.runtime.array import DeviceArray, Order, dense_strides, reshaped_strides
from kernels_cuda.runtime.device import Array, Device, selected
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import (
    BLOCK,
    WARP,
    Divisor,
    In,
    Out,
    Real,
    blocks_for,
    cuda,
    divisor,
    float32,
    helper,
    int32,
    int64,
    split,
    thread_number,
    uint64,
    unrolled,
)
from kernels_cuda.runtime.numbers import like
from kernels_cuda.strided import coalesce_dims, evaluate

_INT16 = np.dtype(np.int16)
_PASSES = WARP * WARP // BLOCK  # in which a block moves a square of WARP by WARP
_PADDED = WARP + 1  # so that a column of the square lies in different banks


class _Squares(NamedTuple):
    """A batch of matrices. The source's rows are adjacent in memory, and the target's columns."""

    rows: int
    columns: int
    down: Divisor
    across: Divisor
    source_column: int
    source_matrix: int
    target_row: int
    target_matrix: int


@kernel
def _transpose(out: Out, x: In, s: _Squares) -> None:
    """A block copies a square through shared memory, so both sides see adjacent addresses."""
    square = cuda.shared.array((WARP, _PADDED), out.dtype)
    rest, left = split(cuda.blockIdx.x, s.across)
    matrix, top = split(rest, s.down)
    top, left, lane = top * WARP, left * WARP, cuda.threadIdx.x % WARP
    for n in unrolled(_PASSES):
        line = cuda.threadIdx.x // WARP + n * (BLOCK // WARP)
        if top + lane < s.rows and left + line < s.columns:
            source = matrix * s.source_matrix + (left + line) * s.source_column + top + lane
            square[line, lane] = x[source]
    cuda.syncthreads()
    for n in unrolled(_PASSES):
        line = cuda.threadIdx.x // WARP + n * (BLOCK // WARP)
        if top + line < s.rows and left + lane < s.columns:
            target = matrix * s.target_matrix + (top + line) * s.target_row + left + lane
            out[target] = square[lane, line]


@kernel
def _fill(out: Out, value: Real, count: int) -> None:
    if thread_number() < count:
        out[thread_number()] = value


@helper
def _same(x: Any) -> Any:
    return x


@helper
def _truncated(x: Any) -> Any:
    """A card would saturate a narrow integer, where a CPU wraps round."""
    return int64(x)


@helper
def _rounded_to_odd(x: Any) -> Any:
    """The float32 next to an inexact float64 whose last bit is set.

    That is never a tie for a half type, so rounding it once more gives what rounding `x` would.
    """
    nearest = float32(x)
    back, bits = like(x, nearest), float32(nearest).view(int32)
    return nearest if back == x else int32(bits - (abs(back) > abs(x)) | 1).view(float32)


@helper
def _integer_rounded_to_odd(x: int) -> Any:
    size = _rounded_to_odd(uint64(abs(int64(x))))  # unsigned, so that 2 ** 63 fits
    return -size if x < 0 else size


@implements("as_real")
def as_real(x: Array) -> Array:
    strides = *[2 * step for step in x.strides], 1
    return DeviceArray(x.device, x.owner, x.address, real_of(x.dtype), (*x.shape, 2), strides)


@implements("as_complex")
def as_complex(x: Array) -> Array:
    """A view if each pair lies as a complex number does, or else a copy."""
    pairs = x if has_complex_layout(x) else copy(x, order=tuple(range(x.ndim)))
    strides = tuple(step // 2 for step in pairs.strides[:-1])
    dtype = complex_of(x.dtype)
    return DeviceArray(x.device, pairs.owner, pairs.address, dtype, x.shape[:-1], strides)


@implements("has_complex_layout")
def has_complex_layout(x: Array) -> bool:
    return x.strides[-1] == 1 and not any(step % 2 for step in x.strides[:-1])


def as_int16(x: Array) -> Array:
    """A half array's memory as int16, whose kernels move it bit for bit. Any other as it is."""
    if not is_half(x.dtype):
        return x
    return DeviceArray(x.device, x.owner, x.address, _INT16, x.shape, x.strides)


def _copy_into(out: Array, x: Array) -> Array:
    if is_half(x.dtype) or is_complex(x.dtype):
        _copy_into(*map(as_int16 if is_half(x.dtype) else as_real, (out, x)))
        return out
    match coalesce_dims(out.shape, out.strides, x.broadcast(out.shape).strides):
        case (columns, (1, source_column)), (rows, (target_row, 1)), *batch if (
            len(batch) <= 1 and min(rows, columns) >= WARP // 2
        ):
            matrices, (target_matrix, source_matrix) = batch[0] if batch else (1, (0, 0))
            down, across = blocks_for(rows, WARP), blocks_for(columns, WARP)
            steps = source_column, source_matrix, target_row, target_matrix
            squares = _Squares(rows, columns, divisor(down), divisor(across), *steps)
            _transpose(matrices * down * across, out, x, squares)
            return out
    return evaluate(_same, out, x)


def overlap(x: Array, y: Array) -> bool:
    """Whether they may have memory in common."""
    (x_start, x_end), (y_start, y_end) = x.extent(), y.extent()
    return x_start < y_end and y_start < x_end


@implements("copy")
def copy(x: Array, *, order: Order | None) -> Array:
    """A dense copy, by default in the layout of `x`."""
    return _copy_into(x.device.empty(x.shape, x.dtype, x.order if order is None else order), x)


def dense(x: Array, order: Order | None = None) -> Array:
    """`x` in this order, by default C's. Copies only if it has another layout."""
    return x if x.is_dense(order) else _copy_into(x.device.empty(x.shape, x.dtype, order), x)


@implements("cast")
def cast(x: Array, *, dtype: np.dtype[Any]) -> Array:
    if x.dtype == dtype:
        return copy(x, order=None)
    formula = _truncated if is_floating(x.dtype) and dtype.kind in "iu" else _same
    if is_half(dtype) and not np.can_cast(x.dtype, np.float32):
        formula = _rounded_to_odd if is_floating(x.dtype) else _integer_rounded_to_odd
    return evaluate(formula, x.device.empty(x.shape, dtype, x.order), x)


def as_dtype(x: Array, dtype: np.dtype[Any]) -> Array:
    return x if x.dtype == dtype else cast(x, dtype=dtype)


@implements("bitcast")
def bitcast(x: Array, *, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "b":  # which must be 0 or 1
        return cast(bitcast(x, dtype=np.dtype(np.uint8)), dtype=dtype)
    own = copy(x, order=tuple(range(x.ndim)))
    last = [size * x.dtype.itemsize // dtype.itemsize for size in x.shape[-1:]]
    shape = *x.shape[:-1], *last
    return DeviceArray(x.device, own.owner, own.address, dtype, shape, dense_strides(shape))


@implements("assign")
def assign(target: Array, value: Array) -> Array:
    """Overwrite `target` with `value`, which may broadcast and may overlap it."""
    return _copy_into(target, copy(value, order=None) if overlap(target, value) else value)


@implements("from_host")
def from_host(x: kernels_cpu.Array, dtype: np.dtype[Any]) -> Array:
    return selected.device.write(x if x.dtype == dtype else cpu.from_host(x, dtype))


@implements("to_host")
def to_host(x: Array) -> kernels_cpu.Array:
    """A C-contiguous NumPy copy. This waits for the device."""
    return x.device.read(dense(x))


@functools.lru_cache(maxsize=1024)
def _constant(device: Device, content: bytes, dtype: np.dtype[Any]) -> Array:
    if is_complex(dtype):
        return device.write(np.frombuffer(content, dtype).reshape(()))
    with selected.capturing(None):  # since it is kept
        return filled(device.empty((), dtype), np.frombuffer(content, dtype).item())


@implements("scalar")
def scalar(value: float, dtype: np.dtype[Any]) -> Array:
    """It is shared between calls, and must not be written."""
    return _constant(selected.device, cpu.scalar(value, dtype).tobytes(), dtype)


def filled(out: Array, value: float) -> Array:
    """Set every element of a dense array."""
    if is_half(out.dtype):
        filled(as_int16(out), cpu.scalar(value, out.dtype).view(_INT16).item())
        return out
    plain = value if is_floating(out.dtype) or out.dtype == np.bool_ else int(value)
    _fill(blocks_for(out.size), out, plain, out.size)
    return out


@implements("full")
def full(*, shape: tuple[int, ...], value: float, dtype: np.dtype[Any]) -> Array:
    return filled(selected.device.empty(shape, dtype), value)


@implements("full_like")
def full_like(x: Array, *, value: float) -> Array:
    return filled(x.device.empty(x.shape, x.dtype, x.order), value)


@implements("concat")
def concat(*arrays: Array, axis: int) -> Array:
    largest, start = max(arrays, key=lambda x: x.size), 0
    shape = *largest.shape[:axis], sum(x.shape[axis] for x in arrays), *largest.shape[axis + 1 :]
    out = largest.device.empty(shape, largest.dtype, largest.order)
    for x in arrays:
        _copy_into(out.view(x.shape, out.strides, start * out.strides[axis]), x)
        start += x.shape[axis]
    return out


@implements("split")
def split_along(x: Array, *, axis: int, sizes: tuple[int, ...]) -> tuple[Array, ...]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    pieces = [x.at(*[slice(None)] * axis, slice(*each)) for each in bounds]
    return tuple(copy(piece, order=x.order) for piece in pieces)


@implements("fills_memory")
def fills_memory(x: Array) -> bool:
    return x.is_dense(x.order)


@implements("can_view")
def can_view(x: Array, shape: tuple[int, ...]) -> bool:
    return x.size == math.prod(shape) and reshaped_strides(x.shape, x.strides, shape) is not None


@implements("reshape")
def reshape(x: Array, *, shape: tuple[int, ...]) -> Array:
    """A view if there is one, or else a C-contiguous copy."""
    return (x if can_view(x, shape) else dense(x)).reshape(*shape)


@implements("transpose")
def transpose(x: Array, *, order: Order) -> Array:
    return x.transpose(order)


@implements("detach")
def detach(x: Array) -> Array:
    return x


@implements("replace_values")
def replace_values(x: Array, new: Array) -> Array:
    return new


@implements("broadcast")
def broadcast(x: Array, *, shape: tuple[int, ...]) -> Array:
    return x.broadcast(shape)


@implements("row_major_alias")
def row_major_alias(x: Array) -> Array:
    return x if x.is_dense() else x.as_dense(x.shape)
