"""Spreading a kernel's parts over threads.

One `prange` loop, on Numba's threading layer, serves every kernel: it calls them by address. A
parallel twin of each kernel would take several times as long to compile as the kernel itself.

When threads cannot be used, the same parts run one after another, so the bits are the same.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, config

from kernels_cpu.runtime import limits
from kernels_cpu.runtime.compilation import address_of, compile_cached
from kernels_cpu.runtime.simd import intrinsic

# The least work that repays a thread, in elements read or written: about 4 microseconds.
GRAIN = 32_768

_WORD = ir.IntType(64)
_ENTRY = ir.FunctionType(ir.VoidType(), [_WORD] * 3)


def usable_cpus(cgroups: Path = limits.CGROUPS, membership: Path = limits.MEMBERSHIP) -> int:
    """The least of Numba's count (which follows affinity), the quota and OMP_NUM_THREADS."""
    counts = [config.NUMBA_NUM_THREADS, *limits.cpu_quotas(cgroups, membership)]
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        counts.append(int(requested))
    return int(min(counts))


COUNT = usable_cpus()  # lowered when processes that train together share a machine


def parts_for(work: int) -> int:
    """How many threads a job that moves `work` elements can keep busy."""
    return 1 if work < 2 * GRAIN else min(COUNT, work // GRAIN)


@intrinsic
def _call(_: Any, entry: Any, payload: Any, part: Any, parts: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.call(builder.inttoptr(args[0], _ENTRY.as_pointer()), args[1:])

    return types.void(*[types.intp] * 4), emit


def _team(entry: int, payload: int, parts: int) -> None:
    for part in numba.prange(parts):
        _call(entry, payload, part, parts)


def _call_compiled(context: Any, builder: Any, address: Any, kinds: Any, values: Any) -> None:
    signature = context.call_conv.get_function_type(types.void, kinds)
    function = builder.inttoptr(address, signature.as_pointer())
    context.call_conv.call_function(builder, function, types.void, kinds, values)


@intrinsic
def _hand_over(_: Any, team: Any, kernel: Any, parts: Any, args: Any) -> Any:
    """Leave the kernel's address and arguments on the stack, for each of the team to pick up."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        parcel = cgutils.make_anonymous_struct(builder, [values[1], values[3]])
        entry = ir.Function(builder.module, _ENTRY, builder.module.get_unique_name("entry"))
        entry.linkage = "internal"
        inner = ir.IRBuilder(entry.append_basic_block())
        received = inner.load(inner.inttoptr(entry.args[0], parcel.type.as_pointer()))
        unpacked = cgutils.unpack_tuple(inner, inner.extract_value(received, 1), len(args))
        _call_compiled(
            context,
            inner,
            inner.extract_value(received, 0),
            [types.intp, types.intp, *args],
            [*entry.args[1:], *unpacked],
        )
        inner.ret_void()
        payload = cgutils.alloca_once_value(builder, parcel)
        words = [builder.ptrtoint(entry, _WORD), builder.ptrtoint(payload, _WORD), values[2]]
        _call_compiled(context, builder, values[0], [types.intp] * 3, words)

    return types.void(types.intp, types.intp, types.intp, args), emit


def _fork(team: int, kernel: int, parts: int, args: tuple[Any, ...]) -> None:
    _hand_over(team, kernel, parts, args)


@functools.cache
def compiled_team() -> tuple[int, Any]:
    """The team's address, and the dispatcher that keeps it valid."""
    signature = types.void(types.intp, types.intp, types.intp)
    team = compile_cached(_team, signature, "the thread team", parallel=True, _nrt=True)
    return address_of(team), team


class _Caller(threading.local):
    team_size = 0  # Numba keeps its thread count for each calling thread


_caller = _Caller()
# Numba's workqueue layer aborts on concurrent launches, and a second team would not be faster.
_team_lock = threading.Lock()
# An exception on another thread would be lost, so bounds are checked on the caller's.
_threads_allowed = not config.BOUNDSCHECK


def _after_fork() -> None:
    """GNU OpenMP kills a child that uses the threads of its parent."""
    global _threads_allowed
    with contextlib.suppress(ValueError):  # raised if no threads were ever started
        numba.threading_layer()
        _threads_allowed = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def spread(kernel: Any, argument_types: list[Any]) -> Callable[[int, tuple[Any, ...]], None]:
    """A function that calls `kernel(part, parts, *args)` for every part, at once if it can."""
    packed = types.BaseTuple.from_types(argument_types)
    signature = types.void(types.intp, types.intp, types.intp, packed)
    fork = compile_cached(_fork, signature)
    address = address_of(kernel)

    def launch(parts: int, args: tuple[Any, ...]) -> None:
        if parts > 1 and _threads_allowed and not _team_lock.locked():
            with _team_lock:  # unlike acquire() and try, leaves no gap for Ctrl-C to fall into
                team, _ = compiled_team()
                if _caller.team_size != COUNT:
                    numba.set_num_threads(min(COUNT, config.NUMBA_NUM_THREADS))
                    _caller.team_size = COUNT
                fork(team, address, parts, args)
        else:
            for part in range(parts):
                kernel(part, parts, *args)

    return launch
