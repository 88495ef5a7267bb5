"""Batched matrix multiplication on the microkernel, or by `gemv` if it is thin."""

import functools
import math
from typing import NamedTuple

import numpy as np

from kernels_cpu import elementwise, microkernel
from kernels_cpu.dtypes import is_floating
from kernels_cpu.gemv import LEAST_SAVING, Gemv, Sizes, axpy_cost, dot_cost
from kernels_cpu.layout import (
    arrange,
    dense_strides,
    elements,
    flat,
    is_dense,
    memory_order,
    restore,
)
from kernels_cpu.microkernel import (
    DEPTH,
    Epilogue,
    Product,
    multiply,
    pack_panel,
    panel_width,
    whole_tiles,
)
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Floats, Offsets, kernel, own
from kernels_cpu.runtime.simd import LANES
from kernels_cpu.runtime.stealing import claim, new_queue

# Rows that share one packing of a panel. Their running sums must fit the second-level cache.
_TALLEST_BLOCK = 528
# In vector multiplications: setting up a task, and moving an element to transpose it.
_TASK_COST, _MOVE_COST = 300, 4


class _Product(NamedTuple):
    """out[rows, columns] = a[rows, depth] @ b[depth, columns]; strides count elements."""

    rows: int
    columns: int
    depth: int
    a_row_stride: int
    a_depth_stride: int
    b_depth_stride: int
    b_column_stride: int
    block_rows: int
    width: int


@kernel
def _matmul(
    part: int,
    parts: int,
    a: Floats,
    b: Floats,
    bias: Floats,
    out: Floats,
    starts: Offsets,
    p: _Product,
    epilogue: Epilogue,
    scratch: Floats,
    tables: Offsets,
    queue: Offsets,
) -> None:
    """A task is one block of rows times one panel, which is packed DEPTH rows at a time.

    Matrix i of the batch starts at starts[2 * i] in `a`, and at starts[2 * i + 1] in `b`.
    """
    scratch, tables = own(scratch, part, parts), own(tables, part, parts)
    panel, sums = scratch[: DEPTH * p.width], scratch[DEPTH * p.width :]
    steps, rows, targets = tables[:DEPTH], tables[DEPTH:], tables[DEPTH + p.block_rows :]
    for k in range(min(DEPTH, p.depth)):
        steps[k] = k * p.a_depth_stride
    blocks, panels = -(-p.rows // p.block_rows), -(-p.columns // p.width)
    while True:
        task = claim(queue, len(starts) // 2 * blocks * panels, part, parts)
        if task < 0:
            return
        matrix = task // (blocks * panels)
        top, left = task // panels % blocks * p.block_rows, task % panels * p.width
        height, columns = min(p.block_rows, p.rows - top), min(p.width, p.columns - left)
        for m in range(height):
            rows[m] = starts[2 * matrix] + (top + m) * p.a_row_stride
            targets[m] = (matrix * p.rows + top + m) * p.columns + left
        for k in range(0, p.depth, DEPTH):
            depth = min(DEPTH, p.depth - k)
            corner = starts[2 * matrix + 1] + k * p.b_depth_stride + left * p.b_column_stride
            pack_panel(
                b, corner, p.b_depth_stride, p.b_column_stride, depth, columns, panel, p.width
            )
            left_side = a[k * p.a_depth_stride :], rows[:height], steps[:depth]
            stretch = Product(*left_side, panel, p.width, sums, k > 0, panel[:0])
            multiply(
                stretch, k + depth == p.depth, out, targets, columns, bias[left:], epilogue, b[:0]
            )


def _block_rows(rows: int, other_tasks: int, parts: int) -> int:
    """Blocks as tall as fit the cache, in a number that shares out evenly over the parts."""
    blocks = -(-rows // _TALLEST_BLOCK)
    if blocks * other_tasks < 8 * parts:
        multiple = parts // math.gcd(parts, other_tasks)
        blocks = -(-blocks // multiple) * multiple
    return whole_tiles(-(-rows // blocks))


class _Operand(NamedTuple):
    """A batch of matrices; strides count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def transposed(self) -> "_Operand":
        return _Operand._make((*each[:-2], each[-1], each[-2]) for each in self)

    def is_contiguous(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1


class _Thin(NamedTuple):
    """A way to multiply without packing."""

    gemv: Gemv
    transposes: bool  # it computes b.T @ a.T
    copies: bool  # the rows of its left operand are first made contiguous


def _starts(a: _Operand, b: _Operand) -> Array:
    starts = np.zeros((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), 2), np.int64)
    for side, (shape, strides) in enumerate([a, b]):
        for index, stride in zip(np.indices(shape[:-2], sparse=True), strides, strict=False):
            starts[..., side] += index * stride
    return starts.ravel()


def _packed_cost(a: _Operand, b: _Operand) -> float:
    """In vector multiplications, for one matrix."""
    rows, (depth, columns) = a.shape[-2], b.shape[-2:]
    vectors = -(-columns // LANES)
    packing = 12 * vectors * depth
    if not b.is_contiguous(-1):
        squares = (depth - depth % LANES) * (columns - columns % LANES) * b.is_contiguous(-2)
        packing += 3 * (depth * columns - squares)
    products = whole_tiles(rows) * (max(vectors, 1.5) * depth + 20 * vectors)
    return _TASK_COST + packing + products


def _thin(a: _Operand, b: _Operand) -> _Thin | None:
    """The cheapest, if it saves enough to be worth compiling."""
    matrices = math.prod(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    least, best = _packed_cost(a, b) - LEAST_SAVING / matrices, None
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
    if copies:
        left = left._replace(strides=dense_strides(left.shape, 1, tuple(range(len(left.shape)))))
    rows, (depth, columns) = left.shape[-2], right.shape[-2:]
    run_stride = right.strides[-1 if is_dot else -2]
    sizes = Sizes(rows, columns, depth, left.strides[-2], left.strides[-1], run_stride)
    return _Thin(Gemv(is_dot, sizes, _starts(left, right)), transposes, copies)


@functools.lru_cache(maxsize=256)
def _plan(
    a_shape: tuple[int, ...],
    a_strides: tuple[int, ...],
    b_shape: tuple[int, ...],
    b_strides: tuple[int, ...],
    itemsize: int,
    parts: int,
) -> _Thin | tuple[_Product, Array]:
    a = _Operand(a_shape, tuple(stride // itemsize for stride in a_strides))
    b = _Operand(b_shape, tuple(stride // itemsize for stride in b_strides))
    if thin := _thin(a, b):
        return thin
    (rows, depth), columns, starts = a_shape[-2:], b_shape[-1], _starts(a, b)
    width = panel_width(columns)
    block_rows = _block_rows(rows, len(starts) // 2 * -(-columns // width), parts)
    strides = *a.strides[-2:], *b.strides[-2:]
    return _Product._make([rows, columns, depth, *strides, block_rows, width]), starts


def _multiply_thin(thin: _Thin, x: Array, y: Array, out: Array) -> Array:
    order = tuple(range(out.ndim))
    if thin.transposes:
        x, y, out = y.mT, x.mT, out.reshape(out.mT.shape)
    thin.gemv(elements(x, order[: x.ndim]) if thin.copies else flat(x), flat(y), flat(out))
    return arrange(out.mT, order) if thin.transposes else out


def _dense(x: Array) -> Array:
    """Any order of axes will do, so a transposed operand costs no copy."""
    if x.flags.forc and x.flags.writeable:
        return x
    order = memory_order(x)
    return x if is_dense(x, order) else restore(arrange(x, order), order)


@implements("matmul")
def matmul(x: Array, y: Array, bias: Array | None) -> Array:
    """x @ y + bias. Both have at least two axes, and their leading axes broadcast."""
    batch = () if x.ndim == y.ndim == 2 else np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    out = pool.empty((*batch, x.shape[-2], y.shape[-1]), x.dtype)
    if not is_floating(x.dtype) or x.size == 0 or y.size == 0:
        np.matmul(x, y, out=out)
        return out if bias is None else np.add(out, bias, out=out)
    x, y = _dense(x), _dense(y)
    multiplications = out.size * x.shape[-1]
    parts = threads.parts_for(multiplications // microkernel.MULTIPLICATIONS_PER_MOVE + y.size)
    plan = _plan(x.shape, x.strides, y.shape, y.strides, x.itemsize, parts)
    if isinstance(plan, _Thin):
        out = _multiply_thin(plan, x, y, out)
        return out if bias is None else elementwise.add(out, bias, into=out)
    product, starts = plan
    _matmul(
        parts,
        flat(x),
        flat(y),
        np.empty(0, x.dtype) if bias is None else arrange(bias, (0,)),
        flat(out),
        starts,
        product,
        Epilogue(bias is not None, 0, False, False),
        pool.scratch(parts, (DEPTH + product.block_rows) * product.width, x.dtype),
        pool.scratch(parts, DEPTH + 2 * product.block_rows, starts.dtype),
        new_queue(parts),
    )
    return out
