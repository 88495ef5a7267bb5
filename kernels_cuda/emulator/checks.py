"""The check that comes before each load and store.

Races are found by rule, not by luck. Two accesses to one element conflict if one of them writes,
unless both are atomic, one thread made both, or a barrier of their block came between them.
An asynchronous copy writes from when it starts until its thread has waited for it.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from kernels_cpu.runtime.kernel import helper
from kernels_cuda.emulator.machine import (
    ATOMIC,
    END_COPY,
    INPUT,
    OUTPUT,
    READ,
    SHADOW_WORDS,
    SHARED,
    START_COPY,
    Fault,
)

_SEVERAL, _ATOMICS, _IN_FLIGHT = -1, -2, -3  # in place of a thread's number


def _pointer_cast(kind: Any) -> Any:
    @intrinsic
    def at(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(kind)(types.int64), generate

    return at


_words_at, halves_at = _pointer_cast(types.int64), _pointer_cast(types.uint16)


@helper
def report(m: Any, fault: Fault, thread: int, site: int) -> None:
    if not m.fault:
        m.fault, m.faulty_thread, m.faulty_site = fault.value, thread, site


@helper
def _is_concurrent(m: Any, kind: int, who: int, when: int) -> bool:
    by_another_block = kind == OUTPUT and 0 < when < m.block_began
    return by_another_block or (when == m.clock and who != m.thread)


@helper
def _note(m: Any, cell: Any, kind: int, mode: int) -> Fault:
    """Compare an access with the last ones to the same element, and remember it."""
    writer, written, reader, read = cell[0], cell[1], cell[2], cell[3]
    if writer == _IN_FLIGHT and written >= m.block_began:
        if mode != END_COPY:
            return Fault.COPY_IN_FLIGHT
        cell[0], cell[1] = m.thread, m.clock
        return Fault.NONE
    are_atomic = mode == ATOMIC and writer == _ATOMICS
    if (_is_concurrent(m, kind, writer, written) and not are_atomic) or (
        mode != READ and _is_concurrent(m, kind, reader, read)
    ):
        return Fault.SHARED_RACE if kind == SHARED else Fault.GLOBAL_RACE
    if kind == SHARED and written < m.block_began and mode in (READ, ATOMIC):
        return Fault.UNWRITTEN_SHARED
    # An earlier block's access is never forgotten, since no barrier puts it in order.
    if mode == START_COPY:
        cell[0], cell[1] = _IN_FLIGHT, m.clock
    elif mode != READ:
        if not (are_atomic and kind == OUTPUT and written < m.block_began):
            cell[0], cell[1] = _ATOMICS if mode == ATOMIC else m.thread, m.clock
    elif kind == SHARED or not 0 < read < m.block_began:
        cell[2], cell[3] = _SEVERAL if read == m.clock and reader != m.thread else m.thread, m.clock
    return Fault.NONE


@helper
def _fault_of(m: Any, address: int, size: int, alignment: int, mode: int) -> Fault:
    r, beyond = 0, m.regions
    while beyond - r > 1:
        middle = (r + beyond) // 2
        r, beyond = (middle, beyond) if m.start[middle] <= address else (r, middle)
    if not (beyond and m.start[r] <= address and address + size <= m.end[r]):
        return Fault.STRAY_READ if mode == READ else Fault.STRAY_WRITE
    kind, grain = m.kind[r], m.grain[r]
    if address & (alignment - 1):
        return Fault.MISALIGNED
    if kind == INPUT:
        return Fault.NONE if mode == READ else Fault.WRITE_TO_INPUT
    first = (address - m.start[r]) >> grain
    for element in range(first, first + max(size >> grain, 1)):
        fault = _note(m, _words_at(m.shadow[r] + 8 * SHADOW_WORDS * element), kind, mode)
        if fault != Fault.NONE:
            return fault
    return Fault.NONE


@helper
def access(m: Any, thread: int, address: int, size: int, mode: int) -> bool:
    """`is_allowed`, on behalf of a thread that has paused."""
    m.thread = thread
    fault = _fault_of(m, address, size, size, mode)
    if fault != Fault.NONE:
        report(m, fault, thread, m.site[thread])
    return fault == Fault.NONE


def is_allowed(m: Any, address: int, size: int, alignment: int, mode: int, site: int) -> int:
    """0 if the access must go to the scratch memory instead."""
    fault = _fault_of(m, address, size, alignment, mode)
    if fault == Fault.NONE:
        return 1
    report(m, fault, m.thread, site)
    return 0
