"""The instructions that feed and use tensor cores, as inline PTX. They need sm_80.

Shared memory is addressed by bytes, from `shared_address`. Operands are 32-bit *words*, each of
which is two halves or one TF32 number. `emulator/instructions.py` models each of them.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

from kernels_cuda.runtime.language import helper
from kernels_cuda.runtime.pointers import Pointer

CHUNK = 16  # the bytes of one asynchronous copy, and of one row that ldmatrix reads
_SHARED_SPACE = 3
_REGISTERS = {"r": types.int32, "n": types.int32, "f": types.float32}


def _leaves(builder: Any, kind: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(kind, types.BaseTuple):
        for each in zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True):
            yield from _leaves(builder, *each)
    else:
        yield kind, value


def _ptx(text: str, results: str, operands: str, touches_memory: bool = False) -> Any:
    """A function from a nested tuple of operands to a tuple of results. Letters are constraints."""
    constraints = [*(f"={code}" for code in results), *operands, *["~{memory}"] * touches_memory]

    @intrinsic
    def instruction(_: Any, values: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            given = [
                builder.ptrtoint(value, ir.IntType(64))
                if code == "l"
                else context.cast(builder, value, kind, _REGISTERS[code])
                for code, (kind, value) in zip(
                    operands, _leaves(builder, values, args[0]), strict=True
                )
            ]
            kinds = [context.get_value_type(_REGISTERS[code]) for code in results]
            whole = ir.LiteralStructType(kinds) if kinds[1:] else (*kinds, ir.VoidType())[0]
            function = ir.FunctionType(whole, [value.type for value in given])
            out = builder.asm(function, text, ",".join(constraints), given, side_effect=True)
            items = cgutils.unpack_tuple(builder, out, len(kinds)) if kinds[1:] else [out]
            return context.make_tuple(builder, signature.return_type, items[: len(kinds)])

        return types.BaseTuple.from_types([_REGISTERS[code] for code in results])(values), generate

    return instruction


def _mma(shape: str, kind: str) -> Any:
    registers = "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}"
    text = f"mma.sync.aligned.{shape}.row.col.f32.{kind}.{kind}.f32 {registers};"
    return _ptx(text, "ffff", "rrrrrrffff")


def _ldmatrix(modifier: str) -> Any:
    text = f"ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {{$0, $1, $2, $3}}, [$4];"
    return _ptx(text, "rrrr", "r", touches_memory=True)


# From a warp's fragments (a, b, c) to those of a @ b + c, which is 16 x 8.
MMA = {
    "bfloat16": _mma("m16n8k16", "bf16"),
    "float16": _mma("m16n8k16", "f16"),
    "tf32": _mma("m16n8k8", "tf32"),
}
# To the nearest word, from (upper half, lower half) or one number. TF32's ties go away from zero.
ROUND = {
    "bfloat16": _ptx("cvt.rn.bf16x2.f32 $0, $1, $2;", "r", "ff"),
    "float16": _ptx("cvt.rn.f16x2.f32 $0, $1, $2;", "r", "ff"),
    "tf32": _ptx("cvt.rna.tf32.f32 $0, $1;", "r", "f"),
}
# Each lane gives the address of one of 32 rows, and gets a word from each eight of them.
load_matrices, load_transposed = _ldmatrix(""), _ldmatrix(".trans")
load_word = _ptx("ld.shared.b32 $0, [$1];", "r", "r", touches_memory=True)
_copy = _ptx("cp.async.cg.shared.global [$0], [$1], 16, $2;", "", "rlr", touches_memory=True)
_commit = _ptx("cp.async.commit_group;", "", "", touches_memory=True)
_wait = _ptx("cp.async.wait_group $0;", "", "n", touches_memory=True)


@helper
def copy_async(address: int, source: Any, is_inside: bool) -> None:
    """Start to copy a chunk from global to shared memory, or else zeros."""
    _copy((address, source, CHUNK * is_inside))


@helper
def commit_copies() -> None:
    """Make a group of the copies that this thread has started since its last."""
    _commit(())


@helper
def wait_for_copies(but: int) -> None:
    """For all but so many of this thread's latest groups. Other threads need a barrier too."""
    _wait(but)


@intrinsic
def shared_address(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shared = builder.addrspacecast(args[0], ir.PointerType(args[0].type.pointee, _SHARED_SPACE))
        return builder.ptrtoint(shared, ir.IntType(32))

    return types.int32(pointer), generate


@intrinsic
def as_words(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return Pointer(types.int32)(pointer), generate
