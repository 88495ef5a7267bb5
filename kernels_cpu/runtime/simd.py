"""A SIMD vector as a Numba value, so that kernels stay ordinary Python loops.

Vectors support `abs`, unary minus, `+ - * /` and `< <= > >= == !=`, with each other and with
scalars. A scalar takes the vector's element type, so a Python literal never widens float32. A
comparison gives a vector of booleans, for `where`, `&`, `|`, `^` and `~`.

A vector has LANES elements: one register of float32, or two of float64. A *strip* is a tuple of
vectors that lie side by side in memory, such as a row of the microkernel's tile.

Offsets count elements from the start of a flat array, and negative ones do not wrap around.
"""

import functools
import operator
import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, config

TARGET_FEATURES: str = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)
_AVX512 = "+avx512f" in TARGET_FEATURES.split(",")
# For testing AVX-512's tiles on any CPU, which then splits each vector into several of its own.
_IS_WIDEST = _AVX512 or os.environ.get("IMPERATIVE_FORCE_16_LANES") == "1"
LANES = 16 if _IS_WIDEST else 8 if "+avx" in TARGET_FEATURES.split(",") else 4
REGISTERS = 32 if _IS_WIDEST or "+neon" in TARGET_FEATURES.split(",") else 16
# LLVM does not find these instructions by itself.
_AVX2 = LANES == 8 and "+avx2" in TARGET_FEATURES.split(",")
_PERMUTATION = "llvm.x86.avx512.permvar.sf.512" if _AVX512 else "llvm.x86.avx2.permps" * _AVX2
HAS_SHUFFLE, HAS_MASKS = bool(_PERMUTATION), _AVX512  # `shuffle` and `store_where` are fast

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)

# These exist only inside compiled code, where Python's type checkers cannot follow.
Vector: TypeAlias = Any
Strip: TypeAlias = Any
intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"{dtype}x{LANES}")


@extending.register_model(VectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _constant(element: Any, values: Any) -> Any:
    return ir.Constant(ir.VectorType(element, len(values)), list(values))


def _repeat(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    first = builder.insert_element(blank, scalar, _INT32(0))
    return builder.shuffle_vector(first, first, _constant(_INT32, [0] * LANES))


def as_vectors(
    context: Any, builder: Any, vector: VectorType, kinds: Any, values: Any
) -> list[Any]:
    """The values as vectors of one type; scalars are cast and repeated."""
    return [
        value
        if isinstance(kind, VectorType)
        else _repeat(builder, context.cast(builder, value, kind, vector.dtype))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _common(*kinds: Any) -> VectorType | None:
    """The one vector type among some vectors and scalars, if there is exactly one."""
    vectors = {kind for kind in kinds if not isinstance(kind, types.Number | types.Boolean)}
    only = vectors.pop() if len(vectors) == 1 else None
    return only if isinstance(only, VectorType) else None


def vector_of(elements: Any, *kinds: Any) -> VectorType | None:
    """`_common`, if its elements are of this class."""
    vector = _common(*kinds)
    return vector if vector and isinstance(vector.dtype, elements) else None


def call_llvm(builder: Any, name: str, vector: Any, result: Any, args: list[Any]) -> Any:
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, count: Any) -> Any:
    """Where `count` elements start. They are checked under NUMBA_BOUNDSCHECK=1."""
    fields = context.make_array(kind)(context, builder, array)
    if config.BOUNDSCHECK:
        with builder.if_then(builder.icmp_signed("!=", count, _INT64(0))):
            for index in (offset, builder.sub(builder.add(offset, count), _INT64(1))):
                cgutils.do_boundscheck(context, builder, index, fields.nitems)
    return builder.gep(fields.data, [offset])


def _read(builder: Any, address: Any, vector: Any) -> Any:
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=4)


def _write(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)


def _is_contiguous(array: Any) -> bool:
    """And of numbers: a boolean is a byte in memory, and a bit in a vector."""
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype != types.boolean


def _at_most_lanes(builder: Any, count: Any) -> Any:
    return builder.select(builder.icmp_signed("<", count, _INT64(LANES)), count, _INT64(LANES))


def _first_lanes(builder: Any, count: Any) -> Any:
    if _AVX512:
        bits = builder.trunc(builder.not_(builder.shl(_INT64(-1), count)), ir.IntType(LANES))
        return builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))
    limit = _repeat(builder, builder.trunc(count, _INT32))
    return builder.icmp_signed("<", _constant(_INT32, range(LANES)), limit)


def _whole_or_masked(
    builder: Any, count: Any, whole: Callable[[], Any], masked: Callable[[Any], Any]
) -> None:
    """Masks are free on AVX-512 and slow elsewhere, where a full vector branches around them."""
    mask = _first_lanes(builder, count)
    if _AVX512:
        masked(mask)
        return
    with builder.if_else(builder.icmp_signed("==", count, _INT64(LANES)), likely=True) as branches:
        with branches[0]:
            whole()
        with branches[1]:
            masked(mask)


@intrinsic
def load(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """array[offset : offset + min(count, LANES)], then zeros. A `count` of 0 reads nothing."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        used = _at_most_lanes(builder, args[2])
        address = _address(context, builder, array, args[0], args[1], used)
        result = cgutils.alloca_once(builder, vector)

        def masked(mask: Any) -> None:
            operands = [address, _INT32(4), mask, ir.Constant(vector, None)]
            builder.store(call_llvm(builder, "masked.load", vector, vector, operands), result)

        _whole_or_masked(
            builder, used, lambda: builder.store(_read(builder, address, vector), result), masked
        )
        return builder.load(result)

    if not _is_contiguous(array):
        return None
    return VectorType(array.dtype)(array, types.intp, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    """Write the first min(count, LANES) lanes of `value` at `offset`. `count` is not negative."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        used = _at_most_lanes(builder, args[2])
        address = _address(context, builder, array, args[0], args[1], used)

        def masked(mask: Any) -> None:
            operands = [args[3], address, _INT32(4), mask]
            call_llvm(builder, "masked.store", args[3].type, ir.VoidType(), operands)

        _whole_or_masked(builder, used, lambda: _write(builder, address, args[3]), masked)

    if not _is_contiguous(array) or value != VectorType(array.dtype):
        return None
    return types.void(array, types.intp, types.intp, value), emit


@intrinsic
def store_where(_: Any, array: Any, offset: Any, count: Any, mask: Any, value: Any) -> Any:
    """Write the lanes in `mask`, which are among the first `count`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, *args[:3])

        def masked() -> None:
            operands = [args[4], address, _INT32(4), args[3]]
            call_llvm(builder, "masked.store", args[4].type, ir.VoidType(), operands)

        if _AVX512:
            masked()
            return
        bits = builder.bitcast(args[3], ir.IntType(LANES))
        with builder.if_else(builder.icmp_signed("==", bits, bits.type(-1))) as branches:
            with branches[0]:
                _write(builder, address, args[4])
            with branches[1]:
                masked()

    return types.void(array, types.intp, types.intp, mask, value), emit


def _write_past_cache(builder: Any, address: Any, value: Any) -> None:
    size = LANES * (4 if value.type.element == ir.FloatType() else 8)
    written = builder.store(value, builder.bitcast(address, value.type.as_pointer()), min(size, 64))
    written.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))


@intrinsic
def store_past_cache(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """A non-temporal store of floats: it does not first read the cache line that it is to fill.

    The address must be a multiple of the vector's size, or of 64. End the kernel with `fence`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], _INT64(LANES))
        _write_past_cache(builder, address, args[2])

    return types.void(array, types.intp, VectorType(array.dtype)), emit


@intrinsic
def fence(_: Any) -> Any:
    """Make non-temporal stores visible to other threads."""
    return types.void(), lambda context, builder, *_: builder.fence("seq_cst") and None


@intrinsic
def peek(_: Any, array: Any, offset: Any) -> Any:
    """array[offset], without the instructions that wrap a negative index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], args[1], _INT64(1)))

    return array.dtype(array, types.intp), emit


@intrinsic
def take_number(_: Any, counters: Any, offset: Any) -> Any:
    """Add 1 to counters[offset], atomically, and give what was there."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, counters, args[0], args[1], _INT64(1))
        return builder.atomic_rmw("add", address, _INT64(1), "monotonic")

    return types.int64(counters, types.intp), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching the cache line of array[offset]. The offset may lie outside the array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        operands = [builder.bitcast(address, cgutils.voidptr_t), _INT32(0), _INT32(3), _INT32(1)]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, operands)

    return types.void(array, types.intp), emit


@intrinsic
def keep_loops_rolled(_: Any) -> Any:
    """Stop LLVM from unrolling this kernel's loops, which slows those that run once or twice."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.update(["optsize", "noinline"])

    return types.void(), emit


@intrinsic
def splat(_: Any, array: Any, value: Any) -> Any:
    """A vector with the number `value` in every lane.

    It takes its dtype from `array`, which is an array or another vector. A sum of vectors starts
    from `splat(x, 0)`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeat(builder, args[1])

    return (VectorType(array.dtype)(array, array.dtype), emit) if hasattr(array, "dtype") else None


@functools.cache
def number_of(dtype: np.dtype[Any]) -> Callable[[float], Vector]:
    """`splat` for one dtype, which needs no array."""
    vector = VectorType(getattr(types, dtype.name))

    def real(_: Any, value: Any) -> Any:
        return vector(vector.dtype), lambda context, builder, _, args: _repeat(builder, args[0])

    return intrinsic(real)


@intrinsic
def first_lanes(_: Any, count: Any) -> Any:
    """A mask of the first `min(count, LANES)` lanes, which are those that `load` fills for `count`.

    It keeps the other lanes out of a sum or a maximum, as in `where(first_lanes(n - i), v, 0)`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _first_lanes(builder, _at_most_lanes(builder, args[0]))

    return VectorType(types.boolean)(types.intp), emit


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """Convert a vector of floats to float64, in which a long sum loses fewer digits."""
    wide = VectorType(types.float64)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0] if vector == wide else builder.fpext(args[0], context.get_value_type(wide))

    return vector_of(types.Float, vector) and (wide(vector), emit)


@intrinsic
def narrow(_: Any, array: Any, wide: Any) -> Any:
    """A vector of float64, rounded to the array's dtype."""
    vector = VectorType(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(vector)
        return args[1] if vector == wide else builder.fptrunc(args[1], kind)

    return vector(array, wide), emit


@intrinsic
def lane_bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, with bit i for lane i."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), _INT64)

    return types.int64(mask), emit


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.int64), emit


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    """The sum of a vector's lanes, as a number of its dtype. They are added pairwise."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = args[0]
        while (half := total.type.count // 2) > 0:
            halves = [_constant(_INT32, range(start, start + half)) for start in (0, half)]
            total = builder.fadd(*[builder.shuffle_vector(total, total, each) for each in halves])
        return builder.extract_element(total, _INT32(0))

    return vector_of(types.Float, vector) and (vector.dtype(vector), emit)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """A vector of `chosen` in the lanes where `mask` is set, and of `otherwise` in the rest.

    `mask` comes from a comparison of vectors or from `first_lanes`, or is one boolean. One of the
    two choices may be a number, which takes the other's dtype.
    """
    is_mask = mask == VectorType(types.boolean) or isinstance(mask, types.Boolean)
    vector = _common(chosen, otherwise) if is_mask else None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        assert vector is not None
        options = as_vectors(context, builder, vector, (chosen, otherwise), args[1:])
        return builder.select(args[0], *options)

    return vector and (vector(mask, chosen, otherwise), emit)


@intrinsic
def shuffle(_: Any, vector: Any, lanes: Any) -> Any:
    """vector[lanes[i] % LANES] in each lane i. `lanes` is of int32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if _PERMUTATION and vector.dtype == types.float32:
            kind = ir.FunctionType(args[0].type, [arg.type for arg in args])
            function = cgutils.get_or_insert_function(builder.module, kind, _PERMUTATION)
            return builder.call(function, args)
        out, sources = args[0], builder.and_(args[1], _constant(_INT32, [LANES - 1] * LANES))
        for i in map(_INT32, range(LANES)):
            value = builder.extract_element(args[0], builder.extract_element(sources, i))
            out = builder.insert_element(out, value, i)
        return out

    return vector(vector, lanes), emit


def _rearranged_pair(order: list[int]) -> Callable[[Vector, Vector], tuple[Vector, Vector]]:
    def rearranged(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            halves = [_constant(_INT32, order[start : start + LANES]) for start in (0, LANES)]
            return cgutils.pack_array(builder, [builder.shuffle_vector(*args, h) for h in halves])

        return types.UniTuple(a, 2)(a, a), emit

    return intrinsic(rearranged)


# Two vectors' even and odd lanes, and back again.
deinterleave = _rearranged_pair([*range(0, 2 * LANES, 2), *range(1, 2 * LANES, 2)])
interleave = _rearranged_pair([i // 2 + i % 2 * LANES for i in range(2 * LANES)])


def _lanewise(name: str, *kinds: Any) -> Any:
    vector = vector_of(types.Float, *kinds)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        assert vector is not None
        operands = as_vectors(context, builder, vector, kinds, args)
        return call_llvm(builder, name, operands[0].type, operands[0].type, operands)

    return vector and (vector(*kinds), emit)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` in each lane, in one instruction and with one rounding where the CPU has that.

    At least one operand must be a vector of floats. The others may be numbers.
    """
    return _lanewise("fmuladd", a, b, c)


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """The square root of each lane of a vector of floats, or NaN for a negative one."""
    return _lanewise("sqrt", vector)


@intrinsic
def magnitude(_: Any, vector: Any) -> Any:
    return _lanewise("fabs", vector)


def _as_integers(builder: Any, kind: VectorType, vector: Any) -> Any:
    """Floats with no sign are in the order of their bits, with NaN above infinity."""
    return builder.bitcast(vector, ir.VectorType(ir.IntType(kind.dtype.bitwidth), LANES))


@intrinsic
def max_magnitude(_: Any, peak: Any, strip: Any) -> Any:
    """In each lane, the greatest of `peak` and the strip's magnitudes. A NaN wins."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        most = _as_integers(builder, peak, args[0])
        for value in cgutils.unpack_tuple(builder, args[1]):
            size = call_llvm(builder, "fabs", value.type, value.type, [value])
            operands = [most, _as_integers(builder, peak, size)]
            most = call_llvm(builder, "smax", most.type, most.type, operands)
        return builder.bitcast(most, args[0].type)

    return peak(peak, strip), emit


@intrinsic
def lane_max(_: Any, vector: Any) -> Any:
    """The greatest of a vector's lanes, as a number of its dtype, or NaN if any lane is NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = vector.dtype.bitwidth

        def reordered(bits: Any) -> Any:
            """Negative floats are in the reverse order of their bits."""
            signs = builder.ashr(bits, bits.type(width - 1))
            return builder.xor(bits, builder.lshr(signs, bits.type(1)))

        bits = reordered(_as_integers(builder, vector, args[0]))
        is_nan = builder.fcmp_unordered("uno", args[0], args[0])
        bits = builder.select(is_nan, bits.type(2 ** (width - 1) - 1), bits)
        most = call_llvm(builder, "vector.reduce.smax", bits.type, bits.type.element, [bits])
        return builder.bitcast(reordered(most), args[0].type.element)

    return vector_of(types.Float, vector) and (vector.dtype(vector), emit)


@intrinsic(prefer_literal=True)
def zero_strip(_: Any, array: Any, vectors: Any) -> Any:
    """A strip of zeros in the array's dtype. `vectors` must be a constant."""
    strip = types.UniTuple(VectorType(array.dtype), vectors.literal_value)
    return strip(array, vectors), lambda context, *_: context.get_constant_null(strip)


def _strip_addresses(context: Any, builder: Any, strip: Any, kind: Any, place: Any) -> list[Any]:
    first = _address(context, builder, kind, place[0], place[1], _INT64(len(strip) * LANES))
    return [builder.gep(first, [_INT64(i * LANES)]) for i in range(len(strip))]


@intrinsic
def load_strip(_: Any, model: Any, array: Any, offset: Any) -> Any:
    """A strip as long as `model`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _strip_addresses(context, builder, model, array, args[1:])
        vectors = [_read(builder, address, args[0].type.element) for address in addresses]
        return cgutils.pack_array(builder, vectors)

    return model(model, array, types.intp), emit


@intrinsic
def store_strip(_: Any, array: Any, offset: Any, strip: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i, address in enumerate(_strip_addresses(context, builder, strip, array, args[:2])):
            _write(builder, address, builder.extract_value(args[2], i))

    return types.void(array, types.intp, strip), emit


@intrinsic
def fma_strip(_: Any, factor: Any, strip: Any, total: Any) -> Any:
    """factor * strip + total, for a scalar or vector `factor`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (left,) = as_vectors(context, builder, strip.dtype, [factor], args[:1])
        pairs = zip(*(cgutils.unpack_tuple(builder, arg) for arg in args[1:]), strict=True)
        sums = [call_llvm(builder, "fmuladd", left.type, left.type, [left, *two]) for two in pairs]
        return cgutils.pack_array(builder, sums)

    return strip(factor, strip, strip), emit


def _transposed(builder: Any, addresses: list[Any]) -> list[Any]:
    """log2(n) perfect shuffles of n rows amount to a transposition.

    AVX is slow to shuffle across the halves of a register, so there the loads exchange those.
    """
    size, element = 4 if LANES == 8 else LANES, addresses[0].type.pointee
    half, columns = size // 2, []
    perfect = [i // size * size + i % size // 2 + i % 2 * LANES for i in range(LANES)]
    zips = [_constant(_INT32, [first + i for i in perfect]) for first in (0, half)]
    for left in range(0, LANES, size):
        starts = [builder.gep(address, [_INT64(left)]) for address in addresses]
        rows = [_read(builder, start, ir.VectorType(element, size)) for start in starts]
        if size < LANES:
            joined = _constant(_INT32, range(LANES))
            rows = [builder.shuffle_vector(rows[i], rows[i + size], joined) for i in range(size)]
        for _round in range(size.bit_length() - 1):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, order) for pair in pairs for order in zips]
        columns += rows
    return columns


def _transposer(write: Callable[[Any, Any, Any], None]) -> Callable[..., Any]:
    """Copy LANES rows of LANES elements, transposed in registers."""

    @intrinsic
    def transpose_square(
        _: Any, source: Any, start: Any, stride: Any, out: Any, out_start: Any, out_stride: Any
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            def row(kind: Any, matrix: Any, index: int) -> Any:
                array, first, step = matrix
                offset = builder.add(first, builder.mul(step, _INT64(index)))
                return _address(context, builder, kind, array, offset, _INT64(LANES))

            rows = _transposed(builder, [row(source, args[:3], i) for i in range(LANES)])
            for i, value in enumerate(rows):
                write(builder, row(out, args[3:], i), value)

        return types.void(source, types.intp, types.intp, out, types.intp, types.intp), emit

    return transpose_square


transpose_square, transpose_past_cache = _transposer(_write), _transposer(_write_past_cache)


def _define_unary(symbol: Any, emit: Callable[[Any, Any], Any], elements: Any) -> None:
    extending.type_callable(symbol)(lambda _: lambda vector: vector_of(elements, vector))
    extending.lower_builtin(symbol, VectorType)(lambda _, builder, __, args: emit(builder, *args))


def _define(symbol: Any, emit: Callable[..., Any], elements: Any, dtype: Any = None) -> None:
    """Give vectors a binary operator. `dtype` is that of the result, if not the operands' own."""

    def result(left: Any, right: Any) -> VectorType | None:
        vector = vector_of(elements, left, right)
        return vector and VectorType(dtype or vector.dtype)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _common(*signature.args)
        assert vector is not None
        operands = as_vectors(context, builder, vector, signature.args, args)
        return emit(builder, vector.dtype, *operands)

    extending.type_callable(symbol)(lambda _: result)
    for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        extending.lower_builtin(symbol, *pair)(lower)


def _instruction(name: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        return getattr(builder, "f" * isinstance(dtype, types.Float) + name)(left, right)

    return emit


def _comparison(relation: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            # As in Python, NaN is unequal to everything and fails every other comparison.
            compare = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if getattr(dtype, "signed", 0) else builder.icmp_unsigned
        return compare(relation, left, right)

    return emit


def _define_operators() -> None:
    whole = types.Integer | types.Boolean
    _define_unary(operator.neg, ir.IRBuilder.fneg, types.Float)
    _define_unary(operator.invert, ir.IRBuilder.not_, whole)
    _define_unary(abs, lambda at, x: call_llvm(at, "fabs", x.type, x.type, [x]), types.Float)
    instructions = {name: (name, types.Number) for name in ("add", "sub", "mul")}
    instructions |= {"truediv": ("div", types.Float), "xor": ("xor", whole)}
    instructions |= {"and": ("and_", whole), "or": ("or_", whole)}
    for name, (instruction, elements) in instructions.items():
        for method in f"__{name}__", f"__i{name}__":
            _define(getattr(operator, method), _instruction(instruction), elements)
    relations = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
    for name, relation in relations.items():
        _define(getattr(operator, name), _comparison(relation), types.Type, types.boolean)


_define_operators()
