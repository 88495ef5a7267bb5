"""Running a list of launches in one compiled loop.

The list is an array of int64. A command is its kind, a count, and that many *operands*. An operand
is a slot and a number: the number is added to the address of that slot's array, or stands alone if
the slot is CONSTANT.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernels_cpu.runtime import threads
from kernels_cpu.runtime.compilation import compile_cached
from kernels_cpu.runtime.simd import intrinsic

# What the operands are:
LAUNCH = 0  # the number of parts, and then the words that `threads.Launcher` gave
FILL = 1  # an address, a number of bytes, and eight bytes to repeat
COPY = 2  # where to, where from, and a number of bytes
TABLE = 3  # an address, and the words to write there
CHECK = 4  # a number to return, if any byte is set among those at an address; and how many
RETURN = 5  # a number
UFUNC = 6  # a NumPy loop, its data, a length, and three arrays' addresses and then their strides

CONSTANT = -1
MOST_OPERANDS = 1024  # of any command but TABLE

# Where CPython keeps a tuple's items, and NumPy an array's address. Numba would need the arrays'
# types, and take longer to unbox them than a small kernel runs.
_ITEMS, _DATA = tuple.__basicsize__, object.__basicsize__
_WORD, _BYTE = ir.IntType(64), ir.IntType(8)


def _accessors(unit: ir.IntType) -> tuple[Any, Any]:
    def pointer(builder: Any, address: Any, index: Any) -> Any:
        return builder.gep(builder.inttoptr(address, unit.as_pointer()), [index])

    @intrinsic
    def get(_: Any, address: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.zext(builder.load(pointer(builder, *args), align=1), _WORD)

        return types.intp(types.intp, types.intp), emit

    @intrinsic
    def put(_: Any, address: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            builder.store(builder.trunc(args[2], unit), pointer(builder, *args[:2]), align=1)

        return types.void(types.intp, types.intp, types.intp), emit

    return get, put


(_word, _set_word), (_byte, _set_byte) = _accessors(_WORD), _accessors(_BYTE)


@intrinsic
def _stack_words(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, _WORD, MOST_OPERANDS), _WORD)

    return types.intp(), emit


@intrinsic
def _call_loop(_: Any, loop: Any, arrays: Any, length: Any, strides: Any, data: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_WORD] * 4)
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return types.void(*[types.intp] * 5), emit


def _run(team: int, command: int, arrays: int) -> int:
    """`command` is the address of the first to run, and `arrays` that of a tuple of the slots."""
    stack = _stack_words()
    while True:
        kind, count, words = _word(command, 0), _word(command, 1), stack
        for i in range(count):
            slot, value = _word(command, 2 + 2 * i), _word(command, 3 + 2 * i)
            if slot != CONSTANT:
                value += _word(_word(arrays + _ITEMS, slot) + _DATA, 0)
            if kind == TABLE and i == 0:
                words = value - 8
            else:
                _set_word(words, i, value)
        command += 16 * (1 + count)
        a, b, c = _word(stack, 0), _word(stack, 1), _word(stack, 2)
        if kind == LAUNCH:
            threads.start(team, stack + 8, b, a)
        elif kind == UFUNC:
            _call_loop(a, stack + 24, stack + 16, stack + 48, b)
        elif kind == FILL:
            for i in range(b // 8):
                _set_word(a, i, c)
            for i in range(b // 8 * 8, b):
                _set_byte(a, i, _byte(stack + 16, i % 8))
        elif kind == COPY:
            for i in range(c):
                _set_byte(a, i, _byte(b, i))
        elif kind == CHECK:
            seen = 0
            for i in range(c):
                seen |= _byte(b, i)
            if seen:
                return a  # type: ignore[no-any-return]
        elif kind == RETURN:
            return a  # type: ignore[no-any-return]


@functools.cache
def compiled_loop() -> Callable[[int, int, int], int]:
    signature = types.intp(types.intp, types.intp, types.intp)
    return compile_cached(_run, signature, "the loop over launches")  # type: ignore[no-any-return]
