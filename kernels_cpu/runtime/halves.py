"""Half precision in kernels: they widen to float32 as they load, and round as they store.

Numba has neither type, so a kernel takes the bits: bfloat16 as uint16, and float16 as int16.
Arrays of float32 and float64 pass through, so one kernel serves all four dtypes. Conversions give
the bits that NumPy and ml_dtypes do, for subnormals and NaN too.
"""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernels_cpu.runtime.kernel import Array, helper
from kernels_cpu.runtime.simd import (
    LANES,
    TARGET_FEATURES,
    Vector,
    VectorType,
    intrinsic,
    load,
    store,
)

# A kernel's arguments that have one dtype, whatever its first array has.
Singles = Annotated[Array, lambda _: types.float32[::1]]
Float16s = Annotated[Array, lambda _: types.int16[::1]]
Bfloat16s = Annotated[Array, lambda _: types.uint16[::1]]

_BITS: dict[str, np.dtype[Any]] = {"E": np.dtype(np.uint16), "e": np.dtype(np.int16)}
# Without these, LLVM converts float16 by calling a library that Numba does not link.
_HAS_FLOAT16 = not {"+f16c", "+fp-armv8"}.isdisjoint(TARGET_FEATURES.split(","))

_SHORTS, _WORDS, _SINGLES, _HALVES = (
    ir.VectorType(element, LANES)
    for element in (ir.IntType(16), ir.IntType(32), ir.FloatType(), ir.HalfType())
)
_REBIAS = (127 - 15) << 23  # from float16's exponent to float32's


def bits_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype under which a kernel takes an array of this one."""
    return _BITS.get(dtype.char, dtype)


def bits_of(x: Array) -> Array:
    """A view of `x` as a kernel takes it."""
    return x.view(bits_dtype(x.dtype))


def _below(builder: Any, words: Any, limit: int) -> Any:
    return builder.icmp_signed("<", words, _WORDS(limit))


def _is_nan(builder: Any, singles: Any) -> Any:
    return builder.fcmp_unordered("uno", singles, singles)


def _widen_bfloat16(builder: Any, shorts: Any) -> Any:
    return builder.bitcast(builder.shl(builder.zext(shorts, _WORDS), _WORDS(16)), _SINGLES)


def _shifted_to_even(builder: Any, words: Any, count: int) -> Any:
    """words / 2 ** count, rounded to nearest, and a tie to even."""
    is_odd = builder.and_(builder.lshr(words, _WORDS(count)), _WORDS(1))
    raised = builder.add(builder.add(words, _WORDS((1 << count - 1) - 1)), is_odd)
    return builder.lshr(raised, _WORDS(count))


def _round_bfloat16(builder: Any, singles: Any) -> Any:
    """In integers, since AVX512-BF16's instruction takes subnormals for zero."""
    words = builder.bitcast(singles, _WORDS)
    nan = builder.or_(builder.and_(words, _WORDS(-(2**31))), _WORDS(0x7FC00000))
    words = builder.select(_is_nan(builder, singles), nan, words)
    return builder.trunc(_shifted_to_even(builder, words, 16), _SHORTS)


def _widen_float16_plainly(builder: Any, shorts: Any) -> Any:
    words = builder.sext(shorts, _WORDS)
    size = builder.and_(words, _WORDS(0x7FFF))
    bias = builder.select(_below(builder, size, 0x7C00), _WORDS(_REBIAS), _WORDS(2 * _REBIAS))
    normal = builder.add(builder.shl(size, _WORDS(13)), bias)
    subnormal = builder.fmul(builder.sitofp(size, _SINGLES), _SINGLES(2.0**-24))
    wide = builder.select(_below(builder, size, 0x400), builder.bitcast(subnormal, _WORDS), normal)
    return builder.bitcast(builder.or_(wide, builder.and_(words, _WORDS(-(2**31)))), _SINGLES)


def _round_float16_plainly(builder: Any, singles: Any) -> Any:
    words = builder.bitcast(singles, _WORDS)
    size = builder.and_(words, _WORDS(0x7FFFFFFF))
    normal = _shifted_to_even(builder, builder.sub(size, _WORDS(_REBIAS)), 13)
    # Next to 0.5, floats are as far apart as float16's subnormals, so the sum rounds.
    subnormal = builder.fadd(builder.bitcast(size, _SINGLES), _SINGLES(0.5))
    half = builder.select(
        _below(builder, size, 0x38800000), builder.bitcast(subnormal, _WORDS), normal
    )
    half = builder.select(_below(builder, size, 0x47800000), half, _WORDS(0x7C00))
    payload = builder.and_(builder.lshr(size, _WORDS(13)), _WORDS(0x3FF))
    payload = builder.select(_below(builder, payload, 1), _WORDS(1), payload)
    half = builder.select(_is_nan(builder, singles), builder.or_(half, payload), half)
    sign = builder.and_(builder.lshr(words, _WORDS(16)), _WORDS(0x8000))
    return builder.trunc(builder.or_(half, sign), _SHORTS)


def _unless_nan(builder: Any, singles: Any, result: Any, otherwise: Callable[[], Any]) -> Any:
    """The instructions make a signalling NaN quiet, and NumPy does not."""
    slot = cgutils.alloca_once_value(builder, result)
    lanes = builder.bitcast(_is_nan(builder, singles), ir.IntType(LANES))
    with builder.if_then(cgutils.is_true(builder, lanes), likely=False):
        builder.store(otherwise(), slot)
    return builder.load(slot)


def _widen_float16(builder: Any, shorts: Any) -> Any:
    if not _HAS_FLOAT16:
        return _widen_float16_plainly(builder, shorts)
    singles = builder.fpext(builder.bitcast(shorts, _HALVES), _SINGLES)
    return _unless_nan(builder, singles, singles, lambda: _widen_float16_plainly(builder, shorts))


def _round_float16(builder: Any, singles: Any) -> Any:
    if not _HAS_FLOAT16:
        return _round_float16_plainly(builder, singles)
    shorts = builder.bitcast(builder.fptrunc(singles, _HALVES), _SHORTS)
    return _unless_nan(builder, singles, shorts, lambda: _round_float16_plainly(builder, singles))


_WIDEN = {types.uint16: _widen_bfloat16, types.int16: _widen_float16}
_ROUND = {types.uint16: _round_bfloat16, types.int16: _round_float16}


@intrinsic
def widened(_: Any, vector: Any) -> Any:
    """A vector of half precision's bits as float32. One of floats stays as it is."""
    if not (convert := _WIDEN.get(vector.dtype)):
        return vector(vector), lambda context, builder, _, args: args[0]
    single = VectorType(types.float32)
    return single(vector), lambda context, builder, _, args: convert(builder, args[0])


@intrinsic
def rounded(_: Any, array: Any, vector: Any) -> Any:
    """A vector of float32 as an array of half precision holds it. For floats it stays as it is."""
    if not (convert := _ROUND.get(array.dtype)):
        return vector(array, vector), lambda context, builder, _, args: args[1]
    signature = VectorType(array.dtype)(array, VectorType(types.float32))
    return signature, lambda context, builder, _, args: convert(builder, args[1])


@intrinsic
def round_float16(_: Any, singles: Any) -> Any:
    """The nearest values that float16 has, still in float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _widen_float16(builder, _round_float16(builder, args[0]))

    return singles(singles), emit


@intrinsic
def round_bfloat16(_: Any, singles: Any) -> Any:
    """The nearest values that bfloat16 has, still in float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _widen_bfloat16(builder, _round_bfloat16(builder, args[0]))

    return singles(singles), emit


@helper
def load_wide(array: Array, offset: int, count: int) -> Vector:
    """`simd.load`, of floats or of half precision, which it widens."""
    return widened(load(array, offset, count))


@helper
def store_rounded(array: Array, offset: int, count: int, value: Vector) -> None:
    """`simd.store`, to floats or to half precision, for which it rounds to nearest even."""
    store(array, offset, count, rounded(array, value))
