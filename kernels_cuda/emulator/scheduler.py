"""Running a grid: one block after another, and in each the threads in turn, until all wait."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kernels_cpu.runtime.kernel import helper
from kernels_cuda.emulator.checks import report
from kernels_cuda.emulator.machine import AT_BARRIER, AT_SHUFFLE, DONE, NEW, READY, WARP, Fault

_UNDEFINED = -1  # what a shuffle gets from a lane that takes no part: as a float, NaN


@intrinsic
def _call(_: Any, function: Any, frame: Any, parameters: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 2)
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return types.void(types.int64, types.int64, types.int64), generate


@helper
def _place(register: Any, sizes: Any, number: int) -> None:
    if number < sizes[0]:
        register[0], register[1], register[2] = number, 0, 0
    else:
        rest, register[0] = divmod(number, sizes[0])
        register[2], register[1] = divmod(rest, sizes[1])


@helper
def _exchange(m: Any, first: int, last: int) -> bool:
    """Give each thread of a warp that is at a shuffle its value. Returns whether there was one."""
    at_barrier = at_shuffle = 0
    for thread in range(first, last):
        at_barrier |= (m.stop[thread] == AT_BARRIER) << (thread - first)
        at_shuffle |= (m.stop[thread] == AT_SHUFFLE) << (thread - first)
    for thread in range(first, last):
        if m.stop[thread] == AT_SHUFFLE:
            mask, lane = m.shuffle_mask[thread], m.shuffle_lane[thread]
            if mask & at_barrier:
                report(m, Fault.SPLIT_SHUFFLE, thread, m.site[thread])
            takes_part = (mask & at_shuffle) >> lane & 1
            m.received[thread] = m.offered[first + lane] if takes_part else _UNDEFINED
            m.stop[thread] = READY
    return at_shuffle != 0


@helper
def _serve(m: Any, first: int, last: int) -> bool:
    """Whether a thread of this warp can go on."""
    if m.serve:
        _call(m.serve, m.address, first)
        for thread in range(first, last):
            if m.stop[thread] == READY:
                return True
    return _exchange(m, first, last)


@helper
def _is_at_one_barrier(m: Any, threads: int) -> bool:
    """False once all are done. Those that have returned hold no barrier up, as on a card."""
    site = -1
    for thread in range(threads):
        if m.stop[thread] == AT_BARRIER:
            if site not in (-1, m.site[thread]):
                report(m, Fault.SPLIT_BARRIER, thread, m.site[thread])
            site = m.site[thread]
    return site != -1


def run(m: Any, start: int, resume: int, parameters: int, frames: int, blocks: int) -> None:
    """Run `blocks` more blocks, or up to the first fault."""
    threads = m.ntid[0] * m.ntid[1] * m.ntid[2]
    for _ in range(blocks):
        _place(m.ctaid, m.nctaid, m.block)
        m.block_began = m.clock + 1
        for thread in range(threads):
            m.stop[thread], m.copies[thread] = NEW, 0
        while m.clock < m.block_began or _is_at_one_barrier(m, threads):
            m.clock += 1
            for first in range(0, threads, WARP):
                last, passes_barrier = min(first + WARP, threads), True
                while not m.fault and (passes_barrier or _serve(m, first, last)):
                    for thread in range(first, last):
                        stop = m.stop[thread]
                        if stop == READY or (passes_barrier and stop != DONE):
                            _place(m.tid, m.ntid, thread)
                            m.thread, m.stop[thread] = thread, DONE
                            frame = frames + thread * m.frame_size
                            _call(start if stop == NEW else resume, frame, parameters)
                    passes_barrier = False
            if m.fault:
                return
        m.block += 1
