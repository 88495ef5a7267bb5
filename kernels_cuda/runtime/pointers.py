"""Pointers, which is how kernels see memory.

A pointer is one parameter where an array is seven. Its index is cut to 32 bits and does not wrap
round when negative, so the compiler does all the arithmetic that leads to it in 32 bits too.

    p[i], p[i] = v    an element
    p + n             a pointer n elements on
    p.dtype           the element's type, which also converts: p.dtype(0)
    is_given(p)       False where None was passed for the array
"""

import operator
from typing import Any

from llvmlite import ir
from numba.cuda import nvvmutils, types
from numba.cuda.cudadecl import registry as typing_registry
from numba.cuda.cudaimpl import registry as lowering_registry
from numba.cuda.datamodel import models
from numba.cuda.extending import intrinsic, register_model
from numba.cuda.typing.templates import AbstractTemplate, AttributeTemplate

QUAD_ALIGNMENT = 16  # bytes


class Pointer(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Pointer({dtype})")


register_model(Pointer)(models.PointerModel)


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
    address = _address(context, builder, signature, args)
    return context.unpack_value(builder, signature.return_type, address)


@_define(operator.setitem, lambda p, i: types.void(p, i, p.dtype), types.Any)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    address = _address(context, builder, signature, args)
    context.pack_value(builder, signature.args[2], args[2], address)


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
    """A pointer to the first element of a contiguous array, through which it is flat."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    is_contiguous = getattr(array, "layout", None) == "C"
    return (Pointer(array.dtype)(array), generate) if is_contiguous else None


def _quad_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    quad = ir.VectorType(context.get_data_type(signature.args[0].dtype), 4)
    return builder.bitcast(_address(context, builder, signature, args), quad.as_pointer())


@intrinsic
def load_quad(_: Any, pointer: Any, index: Any) -> Any:
    """pointer[index : index + 4], from a multiple of 16 bytes. For float32 it is one load."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        quad = builder.load(_quad_address(context, builder, signature, args), align=QUAD_ALIGNMENT)
        items = [builder.extract_element(quad, ir.IntType(32)(i)) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, items)

    if not isinstance(pointer, Pointer):
        return None
    return types.UniTuple(pointer.dtype, 4)(pointer, index), generate


@intrinsic
def store_quad(_: Any, pointer: Any, index: Any, values: Any) -> Any:
    """Write a tuple of four elements where `load_quad` would read them."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        quad = ir.VectorType(context.get_data_type(pointer.dtype), 4)(ir.Undefined)
        for i in range(4):
            item = builder.extract_value(args[2], i)
            quad = builder.insert_element(quad, item, ir.IntType(32)(i))
        builder.store(quad, _quad_address(context, builder, signature, args), align=QUAD_ALIGNMENT)

    if not isinstance(pointer, Pointer):
        return None
    return types.void(pointer, index, types.UniTuple(pointer.dtype, 4)), generate


@intrinsic
def atomic_add(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    """For floats. Sums of these depend on the order in which threads happen to run."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        declare = getattr(nvvmutils, f"declare_atomic_add_{pointer.dtype}")
        address = _address(context, builder, signature, args)
        return builder.call(declare(builder.module), [address, args[2]])

    return pointer.dtype(pointer, index, pointer.dtype), generate


@intrinsic
def atomic_max(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    """For integers. Returns the old value."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.atomic_rmw("max", address, args[2], "monotonic")

    return pointer.dtype(pointer, index, pointer.dtype), generate
