"""Batched matrix multiplication: by `gemm_kernels`, or if it is thin by `few_rows` or `gemv`.

Operands are read where they lie, so transposing one or splitting it into heads costs no copy.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernels_cpu import elementwise, few_rows, gemm_kernels, layout
from kernels_cpu.dtypes import is_floating
from kernels_cpu.formula import Shape
from kernels_cpu.gemm_kernels import WIDTH, Gemm
from kernels_cpu.gemv import LEAST_SAVING, Gemv, Sizes, axpy_cost, dot_cost
from kernels_cpu.layout import Order, arrange, dense_strides, elements, flat
from kernels_cpu.microkernel import DEPTH, MULTIPLICATIONS_PER_MOVE, whole_tiles
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.simd import LANES
from kernels_cpu.runtime.stealing import new_queue
from kernels_cpu.tiles import memory_of

_BLOCK = 256 * DEPTH  # elements of B that are packed at a time: half of a second-level cache
_TALLEST_BLOCK = 1056  # rows that share one packing
# In vector multiplications: setting up a task, moving an element to transpose it, packing a vector.
_TASK_COST, _MOVE_COST, _PACK_COST = 300, 4, 12

Multiply = Callable[[Array, Array, Array | None], Array]


class _Matrices(NamedTuple):
    """A batch of them; strides count elements."""

    shape: Shape
    strides: Shape

    @classmethod
    def dense(cls, shape: Shape, order: Order | None = None) -> "_Matrices":
        return cls(shape, dense_strides(shape, 1, order or tuple(range(len(shape)))))

    def transposed(self) -> "_Matrices":
        return _Matrices._make((*each[:-2], each[-1], each[-2]) for each in self)

    def is_contiguous(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def order(self) -> Order:
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis]))

    def has_interleaved_rows(self) -> bool:
        """Whether the matrices' rows take turns in memory, as those of attention's heads do."""
        batch = zip(self.shape[:-2], self.strides, strict=False)
        is_inside = any(size > 1 and 0 < stride < self.strides[-2] for size, stride in batch)
        return is_inside and self.strides[-1] == 1 and min(self.shape[-2:]) > 1

    def reader(self) -> Callable[[Array], Array]:
        """What gives a kernel the memory of such an array."""
        dense = dense_strides(self.shape, 1, self.order())
        pairs = zip(self.shape, self.strides, dense, strict=True)
        return flat if all(size == 1 or own == other for size, own, other in pairs) else _with_gaps


def _with_gaps(x: Array) -> Array:
    return memory_of(x, x.dtype)


def _starts(batch: Shape, *operands: _Matrices) -> Array:
    """For each matrix of the batch, where it starts in each operand."""
    starts = np.zeros((*batch, len(operands)), np.int64)
    for side, (shape, strides) in enumerate(operands):
        for axis in range(-len(shape), -2):
            if shape[axis] > 1:
                steps = np.arange(shape[axis]) * strides[axis]
                starts[..., side] += steps.reshape(-1, *[1] * (-3 - axis))
    return starts.ravel()


def _packed_cost(a: _Matrices, b: _Matrices) -> float:
    """In vector multiplications, for one matrix."""
    rows, (depth, columns) = a.shape[-2], b.shape[-2:]
    vectors = -(-columns // LANES)
    packing = _PACK_COST * vectors * depth
    if not b.is_contiguous(-1):
        has_squares = b.is_contiguous(-2) and min(depth, columns) >= LANES
        packing += 0 if has_squares else 3 * depth * columns
    products = whole_tiles(rows) * (max(vectors, 1.5) * depth + 20 * vectors)
    return _TASK_COST + packing + products


def _thin(a: _Matrices, b: _Matrices, batch: Shape) -> Multiply | None:
    """The cheapest way to multiply without packing, if it saves enough to be worth compiling."""
    least, best = _packed_cost(a, b) - LEAST_SAVING / math.prod(batch), None
    for transposes, left, right in (False, a, b), (True, b.transposed(), a.transposed()):
        rows, (depth, columns) = left.shape[-2], right.shape[-2:]
        for is_dot in False, True:
            copies = is_dot and not left.is_contiguous(-1)
            moved = copies * rows * depth + (transposes and min(rows, columns) > 1) * rows * columns
            cost = (dot_cost if is_dot else axpy_cost)(rows, columns, depth) + _MOVE_COST * moved
            if cost < least and right.is_contiguous(-2 if is_dot else -1):
                least, best = cost, (left, right, is_dot, transposes, copies)
    if best is None:
        return None
    left, right, is_dot, transposes, copies = best
    left = _Matrices.dense(left.shape) if copies else left
    rows, (depth, columns) = left.shape[-2], right.shape[-2:]
    run_stride = right.strides[-1 if is_dot else -2]
    sizes = Sizes(rows, columns, depth, left.strides[-2], left.strides[-1], run_stride)
    gemv, shape = Gemv(is_dot, sizes, _starts(batch, left, right)), (*batch, rows, columns)
    read_left = functools.partial(elements, order=left.order()) if copies else left.reader()
    read_right, order = right.reader(), tuple(range(len(shape)))

    def multiply(x: Array, y: Array, bias: Array | None) -> Array:
        x, y, out = *((y.mT, x.mT) if transposes else (x, y)), pool.empty(shape, x.dtype)
        gemv(read_left(x), read_right(y), out.ravel())
        out = arrange(out.mT, order) if transposes else out
        return out if bias is None else elementwise.add(out, bias, into=out)

    return multiply


def _blocks(matrices: int, rows: int, columns: int, depth: int, parts: int) -> tuple[int, int]:
    """The size of a task: as large as fits the cache, in a number that shares out evenly."""
    widest = _BLOCK // min(max(depth, 64), DEPTH) // WIDTH * WIDTH
    least_down, least_across = -(-rows // _TALLEST_BLOCK), -(-columns // widest)

    def size(counts: Shape) -> tuple[int, int]:
        return whole_tiles(-(-rows // counts[0])), -(-columns // (counts[1] * WIDTH)) * WIDTH

    def time(block: tuple[int, int]) -> int:
        height, width = block
        tasks = matrices * -(-rows // height) * -(-columns // width)
        return -(-tasks // parts) * (height * width + _PACK_COST * (height + width))

    options = [range(least, least + parts) for least in (least_down, least_across)]
    return min(map(size, itertools.product(*options)), key=time)


def _packed(a: _Matrices, b: _Matrices, batch: Shape, parts: int) -> Multiply:
    """If the rows of `b` are interleaved, so are the result's, and merging its heads is a view."""
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    shape, follows = (*batch, rows, columns), b.has_interleaved_rows() and b.shape[:-2] == batch
    order = b.order() if follows and b.order()[-1] == len(batch) + 1 else tuple(range(len(shape)))
    result = _Matrices.dense(shape, order)
    blocks = _blocks(math.prod(batch), rows, columns, depth, parts)
    strides = *a.strides[-2:], *b.strides[-2:], result.strides[-2]
    gemm, starts = (
        Gemm._make([rows, columns, depth, *strides, *blocks]),
        _starts(batch, a, b, result),
    )
    read_a, read_b, room = a.reader(), b.reader(), gemm_kernels.scratch_size(gemm)

    def multiply(x: Array, y: Array, bias: Array | None) -> Array:
        out, scratch = layout.empty(shape, x.dtype, order), pool.scratch(parts, room, x.dtype)
        shift = scratch[:0] if bias is None else elements(bias, (0,))
        arrays = read_a(x), read_b(y), shift, flat(out), starts
        gemm_kernels.matmul(parts, *arrays, gemm, scratch, new_queue(parts))
        return out

    return multiply


@functools.lru_cache(maxsize=512)
def _plan(
    a_shape: Shape, a_strides: Shape, b_shape: Shape, b_strides: Shape, itemsize: int, parts: int
) -> Multiply:
    a = _Matrices(a_shape, tuple([stride // itemsize for stride in a_strides]))
    b = _Matrices(b_shape, tuple([stride // itemsize for stride in b_strides]))
    batch = np.broadcast_shapes(a_shape[:-2], b_shape[:-2])
    if thin := _thin(a, b, batch):
        return thin
    plain = _packed(a, b, batch, parts)
    if b.has_interleaved_rows() or not a.transposed().has_interleaved_rows():
        return plain
    flipped = _packed(b.transposed(), a.transposed(), batch, parts)  # as for the gradient of keys
    return lambda x, y, bias: flipped(y.mT, x.mT, None).mT if bias is None else plain(x, y, bias)


def _readable(x: Array) -> Array:
    """`x`, or a dense copy if it runs backwards or neither its rows nor its columns are runs."""
    flags = x.flags
    if flags.behaved and (flags.forc or (x.itemsize in x.strides[-2:] and min(x.strides) >= 0)):
        return x
    order = layout.memory_order(x)
    return layout.restore(arrange(x, order), order)


def _multiply(x: Array, y: Array, bias: Array | None) -> Array:
    x, y = _readable(x), _readable(y)
    multiplications = max(x.size * y.shape[-1], y.size * x.shape[-2])
    parts = threads.parts_for(multiplications // MULTIPLICATIONS_PER_MOVE + y.size)
    return _plan(x.shape, x.strides, y.shape, y.strides, x.itemsize, parts)(x, y, bias)


@implements("matmul")
def matmul(x: Array, y: Array, bias: Array | None) -> Array:
    """x @ y + bias. Both have at least two axes, and their leading axes broadcast."""
    if not (x.size and y.size and is_floating(x.dtype)):
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        out = np.matmul(x, y, out=pool.empty((*batch, x.shape[-2], y.shape[-1]), x.dtype))
        return out if bias is None else np.add(out, bias, out=out)
    if y.ndim > 2:
        return _multiply(x, y, bias)
    if few_rows.suits(x, y):
        return few_rows.matmul(x, y, bias)
    if x.ndim == 2:
        return _multiply(x, y, bias)
    tall = layout.reshape(x, shape=(x.size // x.shape[-1], x.shape[-1]))
    return _multiply(tall, y, bias).reshape(*x.shape[:-1], -1)
