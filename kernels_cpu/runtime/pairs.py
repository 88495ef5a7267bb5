"""bfloat16 for the microkernel. A *pair* is a uint32 with two of them, the earlier in its low half.

AVX512-BF16 multiplies two vectors of pairs and adds both products to float32 sums, in one
instruction. Any other CPU gets the same from plain vector code, which is slow and serves for tests.
Only `_rounded` and `_dot` differ between the two.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernels_cpu.runtime.simd import (
    LANES,
    TARGET_FEATURES,
    VectorType,
    as_vectors,
    call_llvm,
    intrinsic,
)

PAIR = np.dtype(np.uint32)
HAS_INSTRUCTIONS = {"+avx512f", "+avx512bf16"} <= set(TARGET_FEATURES.split(","))


class _BFloat(ir.Type):
    """llvmlite lacks it."""

    def __init__(self) -> None:
        self.name = "bfloat"

    def _to_string(self) -> str:
        return self.name


_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_HALVES, _BFLOATS = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(_BFloat(), 2 * LANES)
_SINGLES, _PAIRS = VectorType(types.float32), VectorType(types.uint32)


def _instruction(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind, name = ir.FunctionType(result, [x.type for x in args]), f"llvm.x86.avx512bf16.{name}.512"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _picked(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _rounded_in_place(builder: Any, values: Any) -> Any:
    """In the high halves: to nearest even, with subnormal numbers flushed and NaN made quiet."""
    bits = builder.bitcast(values, _WORDS)
    is_odd = builder.and_(builder.lshr(bits, _WORDS(16)), _WORDS(1))
    nearest = builder.add(builder.add(bits, _WORDS(0x7FFF)), is_odd)
    is_tiny = builder.icmp_unsigned("==", builder.and_(bits, _WORDS(0x7F800000)), _WORDS(0))
    number = builder.select(is_tiny, builder.and_(bits, _WORDS(0x80000000)), nearest)
    is_nan = builder.fcmp_unordered("uno", values, values)
    return builder.select(is_nan, builder.or_(bits, _WORDS(0x400000)), number)


def _rounded(builder: Any, first: Any, second: Any) -> Any:
    """One vector of halves, from two of floats."""
    if HAS_INSTRUCTIONS:  # its second operand fills the low lanes
        both = _instruction(builder, "cvtne2ps2bf16", _BFLOATS, second, first)
        return builder.bitcast(both, _HALVES)
    halves = [builder.bitcast(_rounded_in_place(builder, x), _HALVES) for x in (first, second)]
    return _picked(builder, halves[0], halves[1], list(range(1, 4 * LANES, 2)))


def _widened(builder: Any, pairs: Any) -> list[Any]:
    words = builder.bitcast(pairs, _WORDS)
    low, high = builder.shl(words, _WORDS(16)), builder.and_(words, _WORDS(0xFFFF0000))
    return [builder.bitcast(low, _FLOATS), builder.bitcast(high, _FLOATS)]


def _fma(builder: Any, a: Any, b: Any, total: Any) -> Any:
    return call_llvm(builder, "fmuladd", a.type, a.type, [a, b, total])


def _dot(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """The high halves' product is added first. Only the instruction flushes a subnormal sum."""
    if HAS_INSTRUCTIONS:
        operands = builder.bitcast(a, _BFLOATS), builder.bitcast(b, _BFLOATS)
        return _instruction(builder, "dpbf16ps", _FLOATS, total, *operands)
    (a_low, a_high), (b_low, b_high) = _widened(builder, a), _widened(builder, b)
    return _fma(builder, a_low, b_low, _fma(builder, a_high, b_high, total))


@intrinsic
def paired_neighbours(_: Any, first: Any, second: Any) -> Any:
    """Round two vectors that follow one another in memory. Each even lane pairs with the next."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(_rounded(builder, *args), _WORDS)

    return (_PAIRS(first, second), emit) if first == second == _SINGLES else None


@intrinsic
def paired(_: Any, low: Any, high: Any) -> Any:
    """Round two vectors, and pair them lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves, order = _rounded(builder, *args), [i // 2 + i % 2 * LANES for i in range(2 * LANES)]
        return builder.bitcast(_picked(builder, halves, halves, order), _WORDS)

    return (_PAIRS(low, high), emit) if low == high == _SINGLES else None


@intrinsic
def unpaired(_: Any, pairs: Any) -> Any:
    """The low halves and the high ones, as float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, _widened(builder, args[0]))

    return types.UniTuple(_SINGLES, 2)(_PAIRS), emit


@intrinsic
def dot_strip(_: Any, factor: Any, strip: Any, total: Any) -> Any:
    """`fma_strip`. But if `factor` is a pair, so are the strip's lanes, whatever their type."""
    is_pair = factor == types.uint32

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (left,) = as_vectors(
            context, builder, _PAIRS if is_pair else total.dtype, [factor], args[:1]
        )
        operands = zip(*(cgutils.unpack_tuple(builder, arg) for arg in args[1:]), strict=True)
        step = _dot if is_pair else _fma
        return cgutils.pack_array(builder, [step(builder, left, *two) for two in operands])

    return total(factor, strip, total), emit


def _viewed(array: Any, dtype: Any) -> tuple[Any, Any]:
    view = array.copy(dtype=dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old = context.make_array(array)(context, builder, args[-1])
        new = context.make_array(view)(context, builder)
        for field in "meminfo", "parent", "nitems", "itemsize", "shape", "strides":
            setattr(new, field, getattr(old, field))
        new.data = builder.bitcast(old.data, new.data.type)
        return new._getvalue()

    return view, emit


@intrinsic
def as_pairs(_: Any, floats: Any) -> Any:
    """The memory of a float32 array."""
    view, emit = _viewed(floats, types.uint32)
    return (view(floats), emit) if floats.dtype.bitwidth == 32 else None


@intrinsic
def as_floats(_: Any, packed: Any) -> Any:
    """The memory of pairs as float32. An array of floats stays as it is."""
    view, emit = _viewed(packed, types.float32 if packed.dtype == types.uint32 else packed.dtype)
    return view(packed), emit


@intrinsic
def as_packed(_: Any, model: Any, floats: Any) -> Any:
    """`as_pairs` if `model` holds pairs, or else the floats as they are."""
    view, emit = _viewed(floats, model.dtype)
    return (view(model, floats), emit) if floats.dtype.bitwidth == model.dtype.bitwidth else None


@intrinsic
def terms_in(_: Any, packed: Any) -> Any:
    """How many numbers an element of this array holds: a constant."""
    count = 2 if packed.dtype == types.uint32 else 1
    return types.intp(packed), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def by_packing(_: Any, packed: Any, for_floats: Any, for_pairs: Any) -> Any:
    """The helper that suits this array's dtype. The other is not compiled."""
    chosen = for_pairs if packed.dtype == types.uint32 else for_floats
    return chosen(packed, for_floats, for_pairs), lambda context, *_: context.get_dummy_value()
