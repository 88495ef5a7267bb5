"""Models of the instructions for tensor cores, from NVIDIA's "Parallel Thread Execution ISA".

A thread that comes to one leaves its operands in the machine and pauses. In the manual's fragment
layouts, a lane's `group` is its number over 4, and `member` is the rest.

A card's tensor cores may add in another order, and truncate their sums.
"""

import math
from typing import Any

import numpy as np

from kernels_cpu.runtime.kernel import helper
from kernels_cuda.emulator.checks import access, halves_at, report
from kernels_cuda.emulator.machine import (
    AT_INSTRUCTION,
    AT_SHUFFLE,
    END_COPY,
    MOST_COPIES,
    READ,
    READY,
    START_COPY,
    WARP,
    Fault,
)

# A thread runs these by itself,
TO_BF16, TO_F16, TO_TF32, COPY, COMMIT, WAIT = range(6)
# and a whole warp these. A plain load is among them so that its bank conflicts can be counted.
MMA_BF16, MMA_F16, MMA_TF32, LOAD_MATRICES, LOAD_TRANSPOSED, LOAD_WORD = range(6, 12)

_FRAGMENTS = "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};"
MODELLED = {
    "cvt.rn.bf16x2.f32 $0, $1, $2;": TO_BF16,
    "cvt.rn.f16x2.f32 $0, $1, $2;": TO_F16,
    "cvt.rna.tf32.f32 $0, $1;": TO_TF32,
    "cp.async.cg.shared.global [$0], [$1], 16, $2;": COPY,
    "cp.async.commit_group;": COMMIT,
    "cp.async.wait_group $0;": WAIT,
    f"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {_FRAGMENTS}": MMA_BF16,
    f"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {_FRAGMENTS}": MMA_F16,
    f"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {_FRAGMENTS}": MMA_TF32,
    "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {$0, $1, $2, $3}, [$4];": LOAD_MATRICES,
    "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {$0, $1, $2, $3}, [$4];": LOAD_TRANSPOSED,
    "ld.shared.b32 $0, [$1];": LOAD_WORD,
}

_BANKS, _TF32_BITS = 32, 0xFFFFE000


@helper
def _float(word: int) -> float:
    return float(np.uint32(word).view(np.float32))


@helper
def _to_half(word: int, fraction_bits: int) -> int:
    """The bits of the nearest, with ties to even."""
    size, bias = abs(_float(word)), (1 << 14 - fraction_bits) - 1
    if size != size:
        return 0x7FFF
    exponent = max((word >> 23 & 0xFF) - 127, 1 - bias)
    steps = int(np.rint(math.ldexp(min(size, 2.0**128), fraction_bits - exponent)))
    infinity = 2 * bias + 1 << fraction_bits
    return word >> 16 & 0x8000 | min((exponent + bias - 1 << fraction_bits) + steps, infinity)


@helper
def _round(m: Any, thread: int, code: int) -> None:
    first, second = m.operands[thread, 0], m.operands[thread, 1]
    if code == TO_TF32:
        m.results[thread, 0] = 0x7FFFFFFF if math.isnan(_float(first)) else first + 0x1000
        m.results[thread, 0] &= _TF32_BITS
    else:
        bits = 7 if code == TO_BF16 else 10
        m.results[thread, 0] = _to_half(first, bits) << 16 | _to_half(second, bits)


@helper
def _element(word: int, half: int, code: int) -> float:
    """The lower half of a word is its first element."""
    if code == MMA_TF32:
        return _float(word & _TF32_BITS)
    bits = word >> 16 * half & 0xFFFF
    if code == MMA_BF16:
        return _float(bits << 16)
    widened = (bits & 0x8000) << 16 | (bits & 0x7FFF) << 13
    return _float(widened | 0x7F800000) if bits & 0x7C00 == 0x7C00 else _float(widened) * 2.0**112


@helper
def _multiply(m: Any, first: int, code: int) -> None:
    """`mma`. Its depth is eight words, whichever the type."""
    each = 1 if code == MMA_TF32 else 2
    for lane in range(WARP):
        group, member = divmod(lane, 4)
        for register in range(6):
            for half in range(each):
                value = _element(m.operands[first + lane, register], half, code)
                if register < 4:
                    row, word = group + 8 * (register & 1), member + 4 * (register >> 1)
                    m.left[row, each * word + half] = value
                else:
                    m.right[each * (member + 4 * (register - 4)) + half, group] = value
    for lane in range(WARP):
        group, member = divmod(lane, 4)
        for i in range(4):
            row, column = group + 8 * (i >> 1), 2 * member + (i & 1)
            total = _float(m.operands[first + lane, 6 + i])
            for k in range(8 * each):
                total += m.left[row, k] * m.right[k, column]
            m.results[first + lane, i] = np.float32(total).view(np.uint32)


@helper
def _shared(m: Any, thread: int) -> int:
    """The address that a thread gives, of which it knows the low 32 bits."""
    return m.shared + (m.operands[thread, 0] - m.shared & 0xFFFFFFFF)


@helper
def _count_conflicts(m: Any, first: int, size: int, code: int) -> None:
    """Shared memory serves 128 bytes at a time. Two addresses in one bank take two turns."""
    together = 4 * _BANKS // size
    for thread in range(first, first + WARP):
        for other in range(thread - thread % together, thread):
            apart = _shared(m, thread) - _shared(m, other)
            if m.instruction[other] == m.instruction[thread] == code and apart:
                m.bank_conflicts += apart % (4 * _BANKS) == 0


@helper
def _load(m: Any, first: int, code: int) -> None:
    """`ldmatrix`, in which lanes 8 * i to 8 * i + 7 give the rows of matrix i, or a plain load."""
    size = 4 if code == LOAD_WORD else 16
    _count_conflicts(m, first, size, code)
    for thread in range(first, first + WARP):
        if _shared(m, thread) % size:
            report(m, Fault.MISALIGNED, thread, m.site[thread])
        group, member = divmod(thread - first, 4)
        for i in range(size // 4):
            word = 0
            for half in range(2):
                if code == LOAD_WORD:
                    address = _shared(m, thread) + 2 * half
                elif code == LOAD_MATRICES:
                    address = _shared(m, first + 8 * i + group) + 2 * (2 * member + half)
                else:
                    address = _shared(m, first + 8 * i + 2 * member + half) + 2 * group
                if access(m, thread, address, 2, READ):
                    word |= halves_at(address)[0] << 16 * half
            m.results[thread, i] = word


@helper
def _start_copy(m: Any, thread: int) -> None:
    """The bytes move at once, but nobody may touch them until `_wait` has ended the copy."""
    target, source, count = _shared(m, thread), m.operands[thread, 1], m.copies[thread]
    size = m.operands[thread, 2]
    if count == MOST_COPIES:
        report(m, Fault.TOO_MANY_COPIES, thread, m.site[thread])
    elif access(m, thread, target, 16, START_COPY) and (
        not size or access(m, thread, source, 16, READ)
    ):
        for n in range(8):
            halves_at(target)[n] = halves_at(source)[n] if 2 * n < size else 0
        m.copy_target[thread, count], m.copy_group[thread, count] = target, m.groups[thread]
        m.copies[thread] += 1


@helper
def _wait(m: Any, thread: int) -> None:
    left = 0
    for n in range(m.copies[thread]):
        target, group = m.copy_target[thread, n], m.copy_group[thread, n]
        if group < m.groups[thread] - m.operands[thread, 0]:
            access(m, thread, target, 16, END_COPY)
        else:
            m.copy_target[thread, left], m.copy_group[thread, left] = target, group
            left += 1
    m.copies[thread] = left


@helper
def _run_own(m: Any, first: int, last: int) -> bool:
    """Serve the threads that are at an instruction of their own. Returns whether there was one."""
    has_run = False
    for thread in range(first, last):
        code = m.instruction[thread]
        if m.stop[thread] != AT_INSTRUCTION or code > WAIT:
            continue
        if code == COPY:
            if thread == first:
                _count_conflicts(m, first, 16, code)
            _start_copy(m, thread)
        elif code == COMMIT:
            m.groups[thread] += 1
        elif code == WAIT:
            _wait(m, thread)
        else:
            _round(m, thread, code)
        m.stop[thread], has_run = READY, True
    return has_run


@helper
def _run_together(m: Any, first: int, last: int) -> None:
    arrived, leader = 0, first
    for thread in range(first, last):
        if m.stop[thread] == AT_SHUFFLE:  # so it may yet come
            return
        if m.stop[thread] == AT_INSTRUCTION and (not arrived or m.site[thread] == m.site[leader]):
            arrived, leader = arrived + 1, thread
    if arrived < WARP:
        if arrived:
            report(m, Fault.SPLIT_WARP, leader, m.site[leader])
        return
    if m.instruction[first] <= MMA_TF32:
        _multiply(m, first, m.instruction[first])
    else:
        _load(m, first, m.instruction[first])
    for thread in range(first, last):
        m.stop[thread] = READY


def serve(m: Any, first: int) -> None:
    """Run what the warp that starts at this thread waits for, and mark who is READY to go on."""
    last = min(first + WARP, m.ntid[0] * m.ntid[1] * m.ntid[2])
    if not _run_own(m, first, last):
        _run_together(m, first, last)
