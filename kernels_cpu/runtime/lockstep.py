"""Waiting within a launch. Parts may run one after another, so none may wait for a part that has
not begun, but only for work that a running thread has in hand.

A barrier serves a job of many short rounds that each need all of the one before. Each round has a
piece for each part, which takes its own and then any that are left.

A *chain* is of tasks that are handed out in order, and each need only the one before.
"""

from typing import Any

import numpy as np
from numba import types

from kernels_cpu.runtime import pool
from kernels_cpu.runtime.kernel import Array, Offsets, helper
from kernels_cpu.runtime.simd import intrinsic

_LINE = 16  # counters from one to the next, so that they share no cache line


def new_counters(parts: int) -> Array:
    """For one launch: the number of finished pieces, and how often each piece has been taken."""
    return pool.zeros(((1 + parts) * _LINE,), np.dtype(np.int64))


def _atomic(emit: Any) -> Any:
    """`emit(builder, address, number)` becomes a function of (counters, index, number)."""

    def operation(_: Any, counters: Any, index: Any, number: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            start = context.make_array(counters)(context, builder, args[0]).data
            return emit(builder, builder.gep(start, [args[1]]), args[2])

        return types.int64(counters, types.intp, types.int64), lower

    return intrinsic(operation)


_fetch_add = _atomic(lambda at, address, n: at.atomic_rmw("add", address, n, "release"))
_fetch_max = _atomic(lambda at, address, n: at.atomic_rmw("max", address, n, "monotonic"))
_short_of = _atomic(lambda at, address, n: at.sub(n, at.load_atomic(address, "acquire", 8)))


@helper
def take_piece(counters: Offsets, piece: int, round_number: int) -> bool:
    """Whether the caller is the first to ask for it."""
    index, taken = (1 + piece) * _LINE, round_number + 1
    return bool(
        _short_of(counters, index, taken) > 0 and _fetch_max(counters, index, taken) < taken
    )


@helper
def finish_piece(counters: Offsets) -> None:
    _fetch_add(counters, 0, 1)


@helper
def wait_for_round(counters: Offsets, round_number: int, parts: int) -> None:
    while _short_of(counters, 0, (round_number + 1) * parts) > 0:
        pass


@helper
def finish_link(progress: Offsets, chain: int) -> None:
    _fetch_add(progress, chain, 1)


@helper
def wait_for_links(progress: Offsets, chain: int, count: int) -> None:
    while _short_of(progress, chain, count) > 0:
        pass
