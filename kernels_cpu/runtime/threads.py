"""Spreading a kernel's parts over threads.

One `prange` loop, on Numba's threading layer, serves every kernel: it calls them by address. A
parallel twin of each kernel would take several times as long to compile as the kernel itself.

When threads cannot be used, the same parts run one after another, so the bits are the same.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config

from kernels_cpu.runtime import limits
from kernels_cpu.runtime.compilation import OPTIONS, address_of, compile_cached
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
launched = 0  # kernels, so far


def parts_for(work: int) -> int:
    """The number of threads that a job can keep busy, if it reads and writes `work` elements.

    That is one for each 32,768 elements, at least 1, and at most the framework's number of threads.

    >>> from imperative.kernels import cpu
    >>> cpu.parts_for(1000)
    1
    """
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
def _call_team(_: Any, team: Any, entry: Any, payload: Any, parts: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _call_compiled(context, builder, args[0], [types.intp] * 3, args[1:])

    return types.void(*[types.intp] * 4), emit


@numba.njit(**OPTIONS, no_cpython_wrapper=True)  # type: ignore[untyped-decorator]
def start(team: int, payload: int, entry: int, parts: int) -> None:
    """Run all the parts of a launch. Without a team, they take turns."""
    if team and parts > 1:
        _call_team(team, entry, payload, parts)
    else:
        for part in range(parts):
            _call(entry, payload, part, parts)


@intrinsic
def _hand_over(_: Any, team: Any, kernel: Any, parts: Any, args: Any) -> Any:
    """Leave a launch's *words* on the stack, for each of the team to pick up.

    They are the address of an entry that unpacks them, the kernel's, and each scalar that Numba
    passes for the arguments. With no parts, they are written to the address `team` instead.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def slot(builder: Any, words: Any, index: int, kind: Any) -> Any:
            return builder.bitcast(builder.gep(words, [_WORD(index)]), kind.as_pointer())

        packer = context.get_arg_packer(tuple(args))
        scalars = packer.as_arguments(builder, cgutils.unpack_tuple(builder, values[3], len(args)))
        entry = ir.Function(builder.module, _ENTRY, builder.module.get_unique_name("entry"))
        entry.linkage = "internal"
        sent = [builder.ptrtoint(entry, _WORD), values[1], *scalars]

        inner = ir.IRBuilder(entry.append_basic_block())
        words = inner.inttoptr(entry.args[0], _WORD.as_pointer())
        _, address, *received = (
            inner.load(slot(inner, words, i, x.type)) for i, x in enumerate(sent)
        )
        arguments = [*entry.args[1:], *packer.from_arguments(inner, received)]
        _call_compiled(context, inner, address, [types.intp, types.intp, *args], arguments)
        inner.ret_void()

        runs = builder.icmp_signed("!=", values[2], _WORD(0))
        stack = cgutils.alloca_once(builder, _WORD, len(sent))
        words = builder.select(runs, stack, builder.inttoptr(values[0], stack.type))
        for i, x in enumerate(sent):
            builder.store(x, slot(builder, words, i, x.type))
        with builder.if_then(runs):
            launch = [sent[0], builder.ptrtoint(words, _WORD), values[2]]
            _call_compiled(context, builder, values[0], [types.intp] * 3, launch)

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
    limit: int | None = None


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


@contextlib.contextmanager
def at_most(count: int | None) -> Iterator[None]:
    """Limit the threads of the caller's launches. Their parts, and so their bits, stay the same."""
    before, _caller.limit = _caller.limit, count
    try:
        yield
    finally:
        _caller.limit = before


def with_team(function: Callable[..., Any], *args: Any) -> Any:
    """`function(team, *args)`, with the team's address, or with 0 if it cannot be had."""
    if not _threads_allowed or _team_lock.locked() or _caller.limit == 1:
        return function(0, *args)
    with _team_lock:  # unlike acquire() and try, leaves no gap for Ctrl-C to fall into
        (team, _), size = compiled_team(), min(COUNT, _caller.limit or COUNT)
        if _caller.team_size != size:
            numba.set_num_threads(min(size, config.NUMBA_NUM_THREADS))
            _caller.team_size = size
        return function(team, *args)


def _are_addresses(kind: Any) -> list[bool]:
    """For each scalar that Numba passes. An array's data comes after its owners and sizes."""
    if isinstance(kind, types.BaseTuple):
        return [each for member in kind for each in _are_addresses(member)]
    if isinstance(kind, types.Array):
        return [i == 4 for i in range(5 + 2 * kind.ndim)]
    return [False]


class Launcher:
    """Calls `kernel(part, parts, *args)` for every part, at once if it can."""

    def __init__(self, kernel: Any, argument_types: list[Any]) -> None:
        self._kernel, self._address = kernel, address_of(kernel)
        self._types = types.BaseTuple.from_types(argument_types)

    @functools.cached_property
    def fork(self) -> Any:
        """Only threads and plans need it, and it takes as long to compile as a small kernel."""
        return compile_cached(_fork, types.void(types.intp, types.intp, types.intp, self._types))

    def __call__(self, parts: int, args: tuple[Any, ...]) -> None:
        global launched
        launched += 1
        if parts == 1:
            self._kernel(0, 1, *args)
        elif parts:
            with_team(self._spread, parts, args)

    def _spread(self, team: int, parts: int, args: tuple[Any, ...]) -> None:
        if team:
            self.fork(team, self._address, parts, args)
        else:
            for part in range(parts):
                self._kernel(part, parts, *args)

    def words_for(self, args: tuple[Any, ...]) -> tuple[list[Any], list[int]]:
        """Those of a launch, and which of them are the arrays' addresses."""
        are_addresses = [False, False, *_are_addresses(self._types)]
        words = np.zeros(len(are_addresses), np.int64)
        self.fork(words.ctypes.data, self._address, 0, args)
        return words.tolist(), [i for i, is_address in enumerate(are_addresses) if is_address]
