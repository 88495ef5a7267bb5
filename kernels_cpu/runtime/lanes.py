"""Vectors whose lanes do not lie side by side in memory."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config

from kernels_cpu.runtime.kernel import Array, helper
from kernels_cpu.runtime.simd import (
    LANES,
    VectorType,
    call_llvm,
    intrinsic,
    load,
    shuffle,
    where,
)

_INT32 = ir.IntType(32)
_LANES_OF_INT32 = ir.VectorType(_INT32, LANES)
# Up to this span, shuffling whole vectors is quicker than loading each lane.
_MOST_SHUFFLED = 8 * LANES if LANES > 4 else 0


@intrinsic
def gather(_: Any, array: Any, offset: Any, places: Any) -> Any:
    """array[offset + places[i]] in each lane i. Places are int32, and a negative one gives 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fields = context.make_array(array)(context, builder, args[0])
        vector = context.get_value_type(signature.return_type)
        mask = builder.icmp_signed(">=", args[2], _LANES_OF_INT32(None))
        for i in map(_INT32, range(LANES if config.BOUNDSCHECK else 0)):
            with builder.if_then(builder.extract_element(mask, i)):
                place = builder.sext(builder.extract_element(args[2], i), args[1].type)
                cgutils.do_boundscheck(context, builder, builder.add(args[1], place), fields.nitems)
        start = builder.gep(fields.data, [args[1]])
        addresses = builder.gep(start, [args[2]], source_etype=vector.element)
        addresses.type = ir.VectorType(addresses.type, LANES)  # llvmlite takes it for one pointer
        operands = [addresses, _INT32(4), mask, vector(None)]
        return call_llvm(builder, "masked.gather", vector, vector, operands)

    return VectorType(array.dtype)(array, types.intp, VectorType(types.int32)), emit


@helper
def gather_within(array: Array, offset: int, span: int, places: Any) -> Any:
    """`gather`, for places under `span`."""
    if span > _MOST_SHUFFLED or offset + span + LANES > len(array):
        return gather(array, offset, places)
    value = where(places >= 0, shuffle(load(array, offset, LANES), places), 0)
    if span > LANES:  # apart from the loop, which LLVM unrolls, and which most spans do not need
        value = where(places >= LANES, shuffle(load(array, offset + LANES, LANES), places), value)
        for i in range(2 * LANES, span, LANES):
            value = where(places >= i, shuffle(load(array, offset + i, LANES), places), value)
    return value


@intrinsic
def truncate(_: Any, vector: Any) -> Any:
    """Floats as int32, which must hold them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fptosi(args[0], _LANES_OF_INT32)

    return VectorType(types.int32)(vector), emit
