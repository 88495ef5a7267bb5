"""Batched matrix multiplication: by `gemm_kernels`, or if it is thin by `few_rows` or `gemv`.

Operands are read where they lie, so transposing one or splitting it into heads costs no copy.
`terms` is how many numbers a packed element holds: 2 if they are rounded to bfloat16, or else 1.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu import elementwise, few_rows, gemm_kernels, layout
from kernels_cpu.copying import copy_into
from kernels_cpu.dtypes import is_floating
from kernels_cpu.formula import SMALL, Shape
from kernels_cpu.gathering import add_into
from kernels_cpu.gemm_epilogues import BY_NAME, NOTHING, SUM_COLUMNS
from kernels_cpu.gemm_kernels import Gemm, band_of, stretch_of
from kernels_cpu.gemm_packing import WIDTH
from kernels_cpu.gemv import LEAST_SAVING, Gemv, Sizes, axpy_cost, dot_cost
from kernels_cpu.layout import Order, arrange, dense_strides, elements, flat
from kernels_cpu.microkernel import DEPTH, MULTIPLICATIONS_PER_MOVE, whole_tiles
from kernels_cpu.precision import SPEEDUP, wants_pairs
from kernels_cpu.reduction import add_copies, reduce_sum
from kernels_cpu.registry import implements, kernels
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.pairs import PAIR
from kernels_cpu.runtime.simd import LANES
from kernels_cpu.runtime.stealing import new_queue
from kernels_cpu.tiles import memory_of

_BLOCK = 256 * DEPTH  # elements of B that are packed at a time: half of a second-level cache
_TALLEST_BLOCK = 1056  # rows that share one packing
_PIECE = 1_500_000  # multiplications that are worth claiming at a time
# Threads that shared a small result would each pack a whole operand, so they share a deep sum.
_SHALLOWEST_SLAB, _MOST_SLABS, _MOST_PARTIAL = 2 * DEPTH, 16, 4 * _BLOCK
# In vector multiplications: setting up a task, moving an element to transpose it, packing a vector.
_TASK_COST, _MOVE_COST, _PACK_COST = 300, 4, 12

_ROUNDING_PAYS = 0.9  # if it leaves less than this of the time

_INT64 = np.dtype(np.int64)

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


def _packed_cost(a: _Matrices, b: _Matrices, terms: int) -> float:
    """In vector multiplications, for one matrix."""
    rows, (depth, columns) = a.shape[-2], b.shape[-2:]
    vectors = -(-columns // LANES)
    packing = _PACK_COST * vectors * depth
    if not b.is_contiguous(-1):
        has_squares = b.is_contiguous(-2) and min(depth // terms, columns) >= LANES
        packing += 0 if has_squares else 3 * terms * depth * columns
    if terms > 1 and not a.is_contiguous(-1) and min(depth // terms, rows) < LANES:
        packing += 3 * depth * rows  # more than a copy, as each pair is rounded by itself
    steps = depth if terms == 1 else (depth + depth % 2) / SPEEDUP
    products = whole_tiles(rows) * (max(vectors, 1.5) * steps + 20 * vectors)
    return _TASK_COST + packing + products


def _thin(a: _Matrices, b: _Matrices, batch: Shape, terms: int) -> Multiply | None:
    """The cheapest way to multiply without packing, if it saves enough to be worth compiling."""
    least, best = _packed_cost(a, b, terms) - LEAST_SAVING / math.prod(batch), None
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


def _blocks(matrices: int, rows: int, columns: int, steps: int, parts: int) -> tuple[int, int]:
    """The size of a task: as large as fits the cache, in a number that shares out evenly."""
    widest = _BLOCK // max(steps, 64) // WIDTH * WIDTH
    least_down, least_across = -(-rows // _TALLEST_BLOCK), -(-columns // widest)

    def size(counts: Shape) -> tuple[int, int]:
        return whole_tiles(-(-rows // counts[0])), -(-columns // (counts[1] * WIDTH)) * WIDTH

    def time(block: tuple[int, int]) -> int:
        height, width = block
        tasks = matrices * -(-rows // height) * -(-columns // width)
        return -(-tasks // parts) * (height * width + _PACK_COST * (height + width))

    options = [range(least, least + parts) for least in (least_down, least_across)]
    return min(map(size, itertools.product(*options)), key=time)


def _slab_count(rows: int, columns: int, depth: int) -> int:
    most = min(depth // _SHALLOWEST_SLAB, _MOST_SLABS, _MOST_PARTIAL // (rows * columns))
    return 1 << most.bit_length() - 1 if most and rows * columns <= _BLOCK else 1


class _Packed:
    """If the rows of `b` are interleaved, so are the result's, and merging its heads is a view."""

    def __init__(self, a: _Matrices, b: _Matrices, batch: Shape, parts: int, terms: int) -> None:
        (rows, depth), columns = a.shape[-2:], b.shape[-1]
        self.shape, self.order = (*batch, rows, columns), tuple(range(len(batch) + 2))
        if b.has_interleaved_rows() and b.shape[:-2] == batch and b.order()[-1] == self.order[-1]:
            self.order = b.order()
        result, self._parts = _Matrices.dense(self.shape, self.order), parts
        is_gradient = not batch and not a.is_contiguous(-1)
        self._slabs = _slab_count(rows, columns, depth) if is_gradient else 1
        slab, self._starts = -(-depth // self._slabs), _starts(batch, a, b, result)
        if self._slabs > 1:
            jumps = slab * a.strides[-1], slab * b.strides[-2], rows * columns
            self._starts = np.outer(range(self._slabs), jumps).ravel()
        matrices, band = len(self._starts) // 3, band_of(a.strides[-1])
        stretch, self._terms = stretch_of(slab, terms), terms
        steps = -(-stretch // terms)
        height, width = _blocks(matrices, rows, columns, steps, parts)
        piece = -(-_PIECE // (band * width * steps)) * band
        strides = *a.strides[-2:], *b.strides[-2:], result.strides[-2]
        last = depth - (self._slabs - 1) * slab
        self._gemm = Gemm._make(
            [rows, columns, slab, *strides, stretch, height, width, piece, last]
        )
        chains = matrices * -(-rows // height) * -(-columns // width) * -(-height // piece)
        self._chains = chains * (slab > stretch)
        self._room = gemm_kernels.scratch_size(self._gemm, terms)
        self._read_a, self._read_b = a.reader(), b.reader()

    def __call__(self, x: Array, y: Array, bias: Array | None) -> Array:
        out = self.empty(x.dtype)
        self.into(x, y, bias, out)
        return out

    def empty(self, dtype: np.dtype[Any]) -> Array:
        return layout.empty(self.shape, dtype, self.order)

    def can_finish(self) -> bool:
        """Whether the kernel has the final values in hand, as an activation needs them."""
        return self._slabs == 1

    def can_sum_columns(self) -> bool:
        return self._terms == 1 or self._gemm.b_column_stride == 1

    def into(
        self, x: Array, y: Array, bias: Array | None, out: Array,
        epilogue: int = NOTHING, other: Array | None = None,
    ) -> None:  # fmt: skip
        scratch = pool.scratch(self._parts, self._room, x.dtype)
        wholes = copies = [flat(out), scratch[:0] if other is None else flat(other)]
        shift = scratch[:0] if bias is None or self._slabs > 1 else elements(bias, (0,))
        if self._slabs > 1:
            copies = [pool.empty((self._slabs * len(each),), x.dtype) for each in wholes]
        counters = new_queue(self._parts), pool.zeros((self._chains,), _INT64)
        arrays = self._read_a(x), self._read_b(y), shift, *copies
        packed = scratch.view(PAIR) if self._terms > 1 else scratch
        gemm_kernels.matmul(
            self._parts, packed, *arrays, epilogue, self._starts, self._gemm, *counters
        )
        if self._slabs > 1:
            for partial, whole in zip(copies, wholes, strict=True):
                if len(whole):
                    add_copies(partial, whole)
            if bias is not None:
                add_into(out, bias)


@functools.lru_cache(maxsize=512)
def _plan(
    a_shape: Shape, a_strides: Shape, b_shape: Shape, b_strides: Shape, itemsize: int, parts: int,
    may_round: bool,
) -> Multiply:  # fmt: skip
    a = _Matrices(a_shape, tuple([stride // itemsize for stride in a_strides]))
    b = _Matrices(b_shape, tuple([stride // itemsize for stride in b_strides]))
    batch = np.broadcast_shapes(a_shape[:-2], b_shape[:-2])
    terms = 1 + (may_round and _packed_cost(a, b, 2) < _ROUNDING_PAYS * _packed_cost(a, b, 1))
    if thin := _thin(a, b, batch, terms):
        return thin
    plain = _Packed(a, b, batch, parts, terms)
    if b.has_interleaved_rows() or not a.transposed().has_interleaved_rows():
        return plain
    flipped = _Packed(b.transposed(), a.transposed(), batch, parts, terms)  # as for keys' gradient
    return lambda x, y, bias: flipped(y.mT, x.mT, None).mT if bias is None else plain(x, y, bias)


def _readable(x: Array) -> Array:
    """`x`, or a dense copy if it runs backwards or neither its rows nor its columns are runs."""
    flags = x.flags
    if flags.behaved and (flags.forc or (x.itemsize in x.strides[-2:] and min(x.strides) >= 0)):
        return x
    order = layout.memory_order(x)
    return layout.restore(arrange(x, order), order)


def _prepare(x: Array, y: Array, precision: str | None) -> tuple[Multiply, Array, Array]:
    x, y = _readable(x), _readable(y)
    multiplications = max(x.size * y.shape[-1], y.size * x.shape[-2])
    parts = threads.parts_for(multiplications // MULTIPLICATIONS_PER_MOVE + y.size)
    may_round = wants_pairs(precision, x.dtype)
    return _plan(x.shape, x.strides, y.shape, y.strides, x.itemsize, parts, may_round), x, y


def _multiply(x: Array, y: Array, bias: Array | None, precision: str | None) -> Array:
    multiply, x, y = _prepare(x, y, precision)
    return multiply(x, y, bias)


def _as_rows(x: Array) -> Array:
    return layout.reshape(x, shape=(x.size // x.shape[-1], x.shape[-1]))


def _as_packed(x: Array, y: Array, precision: str | None) -> tuple[_Packed, Array, Array] | None:
    """`_prepare`, if `matmul` would use the packed kernel and give a row-major result."""
    if not (x.size and y.size and is_floating(x.dtype)) or (y.ndim == 2 and few_rows.suits(x, y)):
        return None
    multiply, x, y = _prepare(_as_rows(x) if y.ndim == 2 < x.ndim else x, y, precision)
    if isinstance(multiply, _Packed) and multiply.order == tuple(sorted(multiply.order)):
        return multiply, x, y
    return None


@implements("matmul")
def matmul(x: Array, y: Array, bias: Array | None, *, precision: str | None = None) -> Array:
    """x @ y + bias. Both have at least two axes, and their leading axes broadcast."""
    if not (x.size and y.size and is_floating(x.dtype)):
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        out = np.matmul(x, y, out=pool.empty((*batch, x.shape[-2], y.shape[-1]), x.dtype))
        return out if bias is None else np.add(out, bias, out=out)
    if y.ndim > 2:
        return _multiply(x, y, bias, precision)
    if few_rows.suits(x, y):
        return few_rows.matmul(x, y, bias)
    if x.ndim == 2:
        return _multiply(x, y, bias, precision)
    return _multiply(_as_rows(x), y, bias, precision).reshape(*x.shape[:-1], -1)


def product_into(
    x: Array, y: Array, bias: Array | None, out: Array, *, precision: str | None = None
) -> None:
    """`matmul`, into a row-major array."""
    if found := _as_packed(x, y, precision):
        found[0].into(*found[1:], bias, out)
    else:
        copy_into(out, matmul(x, y, bias, precision=precision))


@implements("matmul_and_sums")
def matmul_and_sums(x: Array, y: Array, *, precision: str | None = None) -> tuple[Array, Array]:
    """x @ y for two matrices, and the sum of the rows of y."""
    if not ((found := _as_packed(x, y, precision)) and found[0].can_sum_columns()):
        return matmul(x, y, None, precision=precision), reduce_sum(y, axes=(0,), keepdim=False)
    out, sums = found[0].empty(x.dtype), pool.empty(y.shape[1:], x.dtype)
    found[0].into(*found[1:], None, out, SUM_COLUMNS, sums)
    return out, sums


def _with_epilogue(
    name: str, x: Array, y: Array, bias: Array | None, other: Array | None,
    precision: str | None, keeps_product: bool,
) -> tuple[Array, Array]:  # fmt: skip
    """The elementwise kernel called `name`, of the product and any `other`; and the product."""
    shape, found = (*x.shape[:-1], y.shape[-1]), _as_packed(x, y, precision)
    is_dense = other is None or other.flags.carray
    if not (found and found[0].can_finish() and is_dense and math.prod(shape) >= SMALL):
        product = matmul(x, y, bias, precision=precision)
        return getattr(kernels, name)(product, *[] if other is None else [other]), product
    product = pool.empty(shape, x.dtype)
    out = pool.empty(shape, x.dtype) if keeps_product else product
    found[0].into(*found[1:], bias, product, BY_NAME[name], out if other is None else other)
    return out, product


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
    """y is a matrix, and `other` has the result's shape."""
    return _with_epilogue(epilogue, x, y, bias, other, precision, keeps_product=False)[0]


@implements("matmul_gelu")
def matmul_gelu(
    x: Array, y: Array, bias: Array | None, *, precision: str | None = None
) -> tuple[Array, Array]:
    """For a matrix y: the GELU of x @ y + bias, and that product, which its gradient needs."""
    return _with_epilogue("gelu", x, y, bias, None, precision, keeps_product=True)
