"""Block reduction: threads share the middle axis of [outer, length, inner] and combine results.

A *thread group* is the threads of a block that reduce one (outer, inner) pair, by warp shuffles and
then through shared memory. Adjacent threads take adjacent elements, whether in one group or not.
A long axis is also cut into *parts*, each with groups of its own, whose results a second launch
combines. The order of all additions follows from the shape and the device, so results repeat bit
for bit.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from kernels_cuda.formulas import add, maximum
from kernels_cuda.runtime.language import (
    BLOCK,
    WARP,
    Divisor,
    blocks_for,
    cuda,
    divisor,
    helper,
    int32,
    split,
)
from kernels_cuda.runtime.numbers import type_of

LONGEST_SHARE = 128  # elements that a thread adds one after another, which bounds rounding
_SHORTEST_SHARE = 8
_BLOCKS_PER_PROCESSOR = 8
_ALL_LANES = 0xFFFFFFFF
_WARP_BITS = WARP.bit_length() - 1


class ReducePlan(NamedTuple):
    outer: int
    length: int
    inner: int
    parts: int
    part_length: int
    column_bits: int  # a thread's number is [outer, member, column], in bits
    member_bits: int
    across: Divisor  # blocks along the inner axis
    down: Divisor  # and along the outer

    @property
    def blocks(self) -> int:
        return self.parts * self.down.size * self.across.size


class ThreadWork(NamedTuple):
    """One thread's work: the rows `range(first, stop, step)` of its column."""

    outer: int
    column: int
    first: int
    stop: int
    step: int
    start: int  # of the column, in a dense array
    result: int  # its place in [outer, parts, inner], or -1 if another member reports it


@functools.lru_cache(maxsize=4096)
def plan_reduction(outer: int, length: int, inner: int, processors: int | None) -> ReducePlan:
    """With `processors` None, there is one part."""
    is_cramped = processors is None and outer * inner < BLOCK * WARP and length > BLOCK
    column_bits = (min(max(inner, 1), 8 if is_cramped else WARP) - 1).bit_length()
    members = min(BLOCK >> column_bits, blocks_for(length, 4) or 1)
    member_bits = (members - 1).bit_length()
    across = blocks_for(inner, 1 << column_bits)
    down = blocks_for(outer, BLOCK >> column_bits + member_bits)
    part_length = max(length, 1)
    if processors is not None:
        wanted = blocks_for(_BLOCKS_PER_PROCESSOR * processors, max(across * down, 1))
        share = blocks_for(length, wanted << member_bits)
        part_length = min(max(share, _SHORTEST_SHARE), LONGEST_SHARE) << member_bits
    parts = blocks_for(length, part_length) or 1
    bits = column_bits, member_bits
    return ReducePlan(
        outer, length, inner, parts, part_length, *bits, divisor(across), divisor(down)
    )


@helper
def thread_work(p: ReducePlan) -> ThreadWork:
    """Threads past the edges get no rows, but must still take part in `block_reduce`."""
    rest, block_column = split(cuda.blockIdx.x, p.across)
    part, block_row = split(rest, p.down)
    thread, bits = cuda.threadIdx.x, p.column_bits + p.member_bits
    column = (block_column << p.column_bits) + (thread & (1 << p.column_bits) - 1)
    member = (thread & (1 << bits) - 1) >> p.column_bits
    outer = block_row * (BLOCK >> bits) + (thread >> bits)
    is_inside, top = outer < p.outer and column < p.inner, part * p.part_length
    return ThreadWork(
        int32(outer if is_inside else 0),
        int32(column if is_inside else 0),
        int32(top + member),
        int32(min(top + p.part_length, p.length) if is_inside else 0),
        int32(1 << p.member_bits),
        int32(outer * p.length * p.inner + column if is_inside else 0),
        int32((outer * p.parts + part) * p.inner + column if is_inside and member == 0 else -1),
    )


@helper
def rows_of(work: ThreadWork) -> range:
    return range(work.first, work.stop, work.step)


@functools.cache
def _across(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    @helper
    def across(value: Any, thread: int, first: int, span: int, columns: int, shared: Any) -> Any:
        """Combine every `columns`th of the `span` threads from `first`."""
        distance = columns
        while distance < min(span, WARP):
            value = combine(value, cuda.shfl_xor_sync(_ALL_LANES, value, int32(distance)))
            distance *= 2
        if span > WARP:
            column = thread & columns - 1
            if thread & WARP - 1 < columns:
                shared[(thread >> _WARP_BITS) * columns + column] = value
            cuda.syncthreads()
            value = shared[(first >> _WARP_BITS) * columns + column]
            for warp in range((first >> _WARP_BITS) + 1, first + span >> _WARP_BITS):
                value = combine(value, shared[warp * columns + column])
            cuda.syncthreads()
        return value

    return across


@functools.cache
def block_reduce(combine: Callable[[Any, Any], Any]) -> Callable[[Any, ReducePlan, Any], Any]:
    """A helper that gives every member its group's result. `shared` is BLOCK shared elements."""
    across = _across(combine)

    @helper
    def combined(value: Any, p: ReducePlan, shared: Any) -> Any:
        thread, span = cuda.threadIdx.x, 1 << p.column_bits + p.member_bits
        return across(value, thread, thread & -span, span, 1 << p.column_bits, shared)

    return combined


_sum_across, _max_across = _across(add), _across(maximum)


@helper
def _place_in_block() -> tuple[int, int]:
    """This thread's flat number, and how many there are."""
    at, size = cuda.threadIdx, cuda.blockDim
    return at.x + size.x * (at.y + size.y * at.z), size.x * size.y * size.z


@helper
def block_sum(value: Any) -> Any:
    """The sum of `value` over all the threads of the block. Every thread gets it.

    All the block's threads must make the call, and their number must be a multiple of 32. The terms
    are added in a fixed order and in the dtype of `value`, so results repeat bit for bit.
    """
    thread, count = _place_in_block()
    return _sum_across(value, thread, 0, count, 1, cuda.shared.array(WARP, type_of(value)))


@helper
def block_max(value: Any) -> Any:
    """The greatest `value` among the threads of the block, or NaN if any is. Every thread gets it.

    All the block's threads must make the call, and their number must be a multiple of 32.
    """
    thread, count = _place_in_block()
    return _max_across(value, thread, 0, count, 1, cuda.shared.array(WARP, type_of(value)))
