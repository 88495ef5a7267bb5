"""Converting between float32 and the half types, which memory holds as 16-bit words.

Rounding is to the nearest, with ties to even. A NaN stays one, but may lose its payload.
"""

from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

WORD, _BITS, _SINGLE = ir.IntType(16), ir.IntType(32), ir.FloatType()
_QUIET_NAN = 0x7FC0  # in bfloat16


def _convert(builder: Any, direction: str, value: Any, result: Any) -> Any:
    kind, name = ir.FunctionType(result, [value.type]), f"llvm.convert.{direction}.fp16.f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])


def widened(builder: Any, word: Any, half: str) -> Any:
    if half == "float16":
        return _convert(builder, "from", word, _SINGLE)
    return builder.bitcast(builder.shl(builder.zext(word, _BITS), _BITS(16)), _SINGLE)


def narrowed(builder: Any, value: Any, half: str) -> Any:
    """bfloat16 is rounded with integers, since a card before sm_80 has no instruction for it."""
    if half == "float16":
        return _convert(builder, "to", value, WORD)
    bits = builder.bitcast(value, _BITS)
    is_odd = builder.and_(builder.lshr(bits, _BITS(16)), _BITS(1))
    rounded = builder.lshr(builder.add(builder.add(bits, _BITS(0x7FFF)), is_odd), _BITS(16))
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.select(is_nan, WORD(_QUIET_NAN), builder.trunc(rounded, WORD))


def _rounding_to(half: str) -> Any:
    @intrinsic
    def nearest(_: Any, x: Any) -> Any:
        """The float32 that the half type would hold for `x`."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return widened(builder, narrowed(builder, args[0], half), half)

        return types.float32(types.float32), generate

    return nearest


round_float16, round_bfloat16 = _rounding_to("float16"), _rounding_to("bfloat16")
