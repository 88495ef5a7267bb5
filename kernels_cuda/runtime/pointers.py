"""Pointers, which is how kernels see memory.

A pointer is one parameter where an array is seven. Its index is cut to 32 bits and does not wrap
round when negative, so the compiler does all the arithmetic that leads to it in 32 bits too.

    p[i], p[i] = v    an element
    p + n             a pointer n elements on
    p.dtype           the element's type, which also converts: p.dtype(0)
    is_given(p)       False where None was passed for the array

To a kernel, an array of float16 or bfloat16 is one of float32: a load widens, and a store rounds.
"""

import operator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.cuda import nvvmutils, types
from numba.cuda.cudadecl import registry as typing_registry
from numba.cuda.cudaimpl import registry as lowering_registry
from numba.cuda.datamodel import models
from numba.cuda.extending import intrinsic, register_model
from numba.cuda.typing.templates import AbstractTemplate, AttributeTemplate

from kernels_cpu.dtypes import is_half
from kernels_cuda.runtime import halves

QUAD_ALIGNMENT = 16  # bytes


class Pointer(types.Type):
    """Kernels see elements of `dtype`. Memory holds `stored`, which differs if `half` names one."""

    def __init__(self, dtype: Any, half: str | None = None) -> None:
        self.dtype, self.half, self.stored = dtype, half, types.int16 if half else dtype
        super().__init__(f"Pointer({half or dtype})")


def pointer_type(dtype: np.dtype[Any]) -> Pointer:
    return (
        Pointer(types.float32, dtype.name) if is_half(dtype) else Pointer(numba.from_dtype(dtype))
    )


@register_model(Pointer)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, pointer: Pointer) -> None:
        element = manager.lookup(pointer.stored).get_data_type()
        super().__init__(manager, pointer, element.as_pointer())


def _from_memory(builder: Any, pointer: Pointer, item: Any) -> Any:
    return halves.widened(builder, item, pointer.half) if pointer.half else item


def _for_memory(builder: Any, pointer: Pointer, value: Any) -> Any:
    return halves.narrowed(builder, value, pointer.half) if pointer.half else value


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    index = context.cast(builder, args[1], signature.args[1], types.int32)
    return builder.gep(args[0], [index], inbounds=True)


def _define(function: Any, typer: Any, *kinds: Any) -> Any:
    """Type `function(pointer, integer, ...)` by `typer`, and lower it by what is decorated."""

    class Template(AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            if isinstance(args[0], Pointer) and isinstance(args[1], types.Integer):
                return typer(args[0], types.unliteral(args[1]))
            return None

    typing_registry.register_global(function)(Template)
    return lowering_registry.lower(function, Pointer, types.Integer, *kinds)


_define(operator.add, lambda p, i: p(p, i))(_address)


@_define(operator.getitem, lambda p, i: p.dtype(p, i))
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, address = signature.args[0], _address(context, builder, signature, args)
    return _from_memory(builder, pointer, context.unpack_value(builder, pointer.stored, address))


@_define(operator.setitem, lambda p, i: types.void(p, i, p.dtype), types.Any)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    pointer, address = signature.args[0], _address(context, builder, signature, args)
    context.pack_value(builder, pointer.stored, _for_memory(builder, pointer, args[2]), address)


@typing_registry.register_attr
class _Attributes(AttributeTemplate):
    key = Pointer

    def resolve_dtype(self, pointer: Pointer) -> Any:
        return types.NumberClass(pointer.dtype)


@lowering_registry.lower_getattr(Pointer, "dtype")
def _dtype(context: Any, *_: Any) -> Any:
    return context.get_dummy_value()


@intrinsic
def is_given(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.icmp_unsigned("!=", args[0], args[0].type(None))

    return types.boolean(pointer), generate


@intrinsic
def pointer_to(_: Any, array: Any) -> Any:
    """A pointer `p` to the first element of a C-contiguous array, through which the array is flat.

    `p[i]` reads or writes an element, `p + n` points `n` elements further, and `p.dtype(number)`
    converts a number to the array's dtype. Indices have 32 bits, and negative ones do not count
    from the end, which saves instructions.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    is_contiguous = getattr(array, "layout", None) == "C"
    return (Pointer(array.dtype)(array), generate) if is_contiguous else None


def _quad_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    quad = ir.VectorType(context.get_data_type(signature.args[0].stored), 4)
    return builder.bitcast(_address(context, builder, signature, args), quad.as_pointer())


def _quad_alignment(pointer: Pointer) -> int:
    return QUAD_ALIGNMENT // 2 if pointer.half else QUAD_ALIGNMENT


@intrinsic
def load_quad(_: Any, pointer: Any, index: Any) -> Any:
    """The tuple of the four elements from `pointer[index]` on, which for float32 is one load.

    `pointer` comes from `pointer_to`. The address must be a multiple of 16 bytes, or of 8 for a
    half type. A `CustomOp`'s arrays are aligned so that every fourth element from the start is.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _quad_address(context, builder, signature, args)
        quad = builder.load(address, align=_quad_alignment(pointer))
        items = [builder.extract_element(quad, ir.IntType(32)(i)) for i in range(4)]
        values = [_from_memory(builder, pointer, item) for item in items]
        return context.make_tuple(builder, signature.return_type, values)

    if not isinstance(pointer, Pointer):
        return None
    return types.UniTuple(pointer.dtype, 4)(pointer, index), generate


@intrinsic
def store_quad(_: Any, pointer: Any, index: Any, values: Any) -> Any:
    """Write the tuple of four `values` from `pointer[index]` on, which for float32 is one store.

    The address must be aligned as for `load_quad`.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        quad = ir.VectorType(context.get_data_type(pointer.stored), 4)(ir.Undefined)
        for i in range(4):
            item = _for_memory(builder, pointer, builder.extract_value(args[2], i))
            quad = builder.insert_element(quad, item, ir.IntType(32)(i))
        address = _quad_address(context, builder, signature, args)
        builder.store(quad, address, align=_quad_alignment(pointer))

    if not isinstance(pointer, Pointer):
        return None
    return types.void(pointer, index, types.UniTuple(pointer.dtype, 4)), generate


@intrinsic
def atomic_add(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    """For float32 and float64. Such sums depend on the order in which threads happen to run."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        declare = getattr(nvvmutils, f"declare_atomic_add_{pointer.dtype}")
        address = _address(context, builder, signature, args)
        return builder.call(declare(builder.module), [address, args[2]])

    return None if pointer.half else (pointer.dtype(pointer, index, pointer.dtype), generate)


@intrinsic
def atomic_max(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    """For integers. Returns the old value."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.atomic_rmw("max", address, args[2], "monotonic")

    return pointer.dtype(pointer, index, pointer.dtype), generate
