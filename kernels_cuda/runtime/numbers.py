"""Arithmetic that keeps its operand's type, where Numba's own would not."""

from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic


@intrinsic
def like(_: Any, example: Any, value: Any) -> Any:
    """The number `value`, converted to the type of the number `example`.

    Write `like(x, 0.5) * x`: beside a bare constant, float32 becomes float64, which most cards
    compute slowly.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[1]

    return example(example, example), generate


@intrinsic
def type_of(_: Any, value: Any) -> Any:
    """For declaring an array of such numbers."""
    return types.NumberClass(value)(value), lambda context, *_: context.get_dummy_value()


@intrinsic
def rint(_: Any, x: Any) -> Any:
    """The nearest whole float. Halves go to the even one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        name = "__nv_rintf" if x == types.float32 else "__nv_rint"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return x(x), generate
