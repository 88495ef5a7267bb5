"""A device whose memory is the host's, and whose launches run at once, with checks."""

import ctypes
import functools
import math
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
import numpy as np
from numpy.typing import NDArray

from kernels_cpu.runtime.compilation import compile_cached
from kernels_cpu.runtime.watching import KernelFault, reported, watchers
from kernels_cuda.emulator import checks, instructions, machine, scheduler
from kernels_cuda.emulator.translation import GAP, Program, translate
from kernels_cuda.runtime.compilation import Variant
from kernels_cuda.runtime.device import Array, Device, Triple
from kernels_cuda.runtime.memory import Lease

_ALIGNMENT = 256
_MARGIN = 4096  # bytes around an allocation, so that a stray access does not land in another
_UNWRITTEN = 0xFF  # bytes that make a NaN, or -1
_MOST_SHARED = 227 * 1024  # bytes for one block, as on an H100
_MOST_SHARED_ARRAYS = 64
_BLOCKS_AT_ONCE = 64  # between chances for a Ctrl-C
_RECORD, _WORD = numba.from_dtype(machine.MACHINE), numba.int64


class KernelError(RuntimeError):
    """A kernel did something whose result on a card would be undefined."""


def _aligned(size: int, margin: int = 0) -> NDArray[np.uint8]:
    raw = np.empty(size + 2 * margin + _ALIGNMENT, np.uint8)
    return raw[margin + -(raw.ctypes.data + margin) % _ALIGNMENT :][:size]


class _Core:
    """The one machine of this process. Translated code knows its addresses by name."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._memory = np.zeros(1, machine.MACHINE)
        self.state = self._memory[0]
        self.shared = _aligned(2 * _MOST_SHARED_ARRAYS * GAP)
        self.state["address"] = self._memory.ctypes.data
        self.state["shared"] = self.shared.ctypes.data
        self._compiled: list[Any] = []  # kept, since only their addresses are used
        self.run = compile_cached(scheduler.run, numba.void(_RECORD, *[_WORD] * 5))
        check = self._address_of(checks.is_allowed, _WORD(_RECORD, *[_WORD] * 5))
        llvm.add_symbol("emulated.check", check)
        llvm.add_symbol("emulated.machine", self._memory.ctypes.data)
        llvm.add_symbol("emulated.shared", self.shared.ctypes.data)

    def _address_of(self, function: Any, signature: Any) -> int:
        self._compiled.append(compile_cached(function, signature, no_cfunc_wrapper=False))
        (own,) = self._compiled[-1].overloads.values()
        return int(own.library.get_pointer_to_function(own.fndesc.llvm_cfunc_wrapper_name))

    @functools.cached_property
    def serve(self) -> int:
        """It is compiled only for a kernel that has inline PTX."""
        return self._address_of(instructions.serve, numba.void(_RECORD, _WORD))


_core = functools.cache(_Core)


def bank_conflicts() -> int:
    """How many the instructions for tensor cores have had, in all launches so far."""
    return int(_core().state["bank_conflicts"])


class _Function:
    def __init__(self, name: str, program: Program) -> None:
        self.name, self.program, core = name, program, _core()
        target = llvm.Target.from_default_triple().create_target_machine(jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(program.code))
        self._engine.finalize_object()
        self.start, self.resume = map(self._engine.get_function_address, ("start", "resume"))
        self.serve = core.serve if program.has_inline_ptx else 0
        frame = _aligned(1 << 20)
        with core.lock:
            ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.start)(
                frame.ctypes.data, None
            )
            self.frame_size = (int(core.state["frame_size"]) // 64 + 1) * 64


def _places(variant: Variant) -> list[str]:
    lines = variant.fingerprint.lines() if variant.fingerprint else []
    names = {file: Path(file).name for file in {file for file, _ in lines}}
    return [f"{names[file]}:{line}" for file, line in lines]


def _build(variant: Variant) -> tuple[Program, list[str]]:
    return translate(variant.lower(lineinfo=True)), _places(variant)


class _Region(NamedTuple):
    start: int
    end: int
    kind: int
    itemsize: int


def _regions_of(arrays: Sequence[tuple[Array, bool]]) -> list[_Region]:
    """Arrays that overlap become one region, so that a race between them is seen."""
    regions: list[_Region] = []
    for region in sorted(
        _Region(*x.extent(), machine.OUTPUT if is_written else machine.INPUT, x.dtype.itemsize)
        for x, is_written in arrays
        if x.size
    ):
        if regions and region.start < regions[-1].end:
            last = regions.pop()
            end, kind = max(last.end, region.end), max(last.kind, region.kind)
            region = _Region(last.start, end, kind, min(last.itemsize, region.itemsize))
        regions.append(region)
    return regions


class Emulator(Device):
    """It claims few processors, so that small problems take the paths of large ones."""

    name, capability = "emulator", (9, 0)

    def __init__(self, index: int = 0, processors: int = 2, capacity: int = 8 << 30) -> None:
        super().__init__(index)
        self.processors, self.capacity = processors, capacity
        self._blocks: dict[int, NDArray[np.uint8]] = {}
        self._allocated = 0
        self.seconds_left = math.inf  # for launches, which then raise TimeoutError

    def description(self) -> str:
        return "the emulator, which runs CUDA kernels on the CPU"

    def allocate(self, size: int) -> int | None:
        self.expect_own_process()
        if self._allocated + size > self.capacity:
            return None
        block = _aligned(size, _MARGIN)
        self._blocks[block.ctypes.data] = block
        self._allocated += size
        return int(block.ctypes.data)

    def free(self, address: int) -> None:
        self._allocated -= self._blocks.pop(address).size

    def free_and_total(self) -> tuple[int, int]:
        return self.capacity - self._allocated, self.capacity

    def owns(self, address: int) -> bool:
        return any(0 <= address - start < block.size for start, block in self._blocks.items())

    def lend(self, size: int) -> Lease:
        """An element that no kernel writes cannot be right by luck."""
        lease = super().lend(size)
        self._blocks[lease.address].fill(_UNWRITTEN)
        return lease

    def upload(self, address: int, host: NDArray[Any]) -> None:
        self.expect_own_process()
        ctypes.memmove(address, host.ctypes.data, host.nbytes)

    def download(self, host: NDArray[Any], address: int) -> None:
        self.expect_own_process()
        ctypes.memmove(host.ctypes.data, address, host.nbytes)

    @property
    def stream(self) -> int:
        return 1  # the legacy default stream

    def order(self, first: int, then: int) -> None:
        """Nothing is ever left to run."""

    def wait(self) -> None:
        self.expect_own_process()

    wait_for_all = wait

    def load(self, variant: Variant) -> _Function:
        program, then = variant.cached("emulator", _build)
        # The lines that errors name may have moved since the program was cached.
        moved = dict(zip(reversed(then), reversed(_places(variant)), strict=True))
        lines = [moved.get(line, line) for line in program.lines]
        return _Function(variant.label, program._replace(lines=lines))

    def shared_room(self, function: _Function) -> int:
        return _MOST_SHARED - sum(size for _, size, _ in function.program.shared)

    def launch(
        self,
        function: _Function,
        grid: Triple,
        block: Triple,
        parameters: int,
        arrays: Sequence[tuple[Array, bool]],
        shared_bytes: int = 0,
    ) -> None:
        self.expect_own_process()
        core, blocks = _core(), math.prod(grid)
        state, base = core.state, core.shared.ctypes.data
        shared, (start, itemsize) = function.program.shared, function.program.dynamic
        if shared_bytes:
            shared = [*shared, (start, shared_bytes - shared_bytes % itemsize, itemsize)]
        regions = [
            _Region(base + offset, base + offset + size, machine.SHARED, itemsize)
            for offset, size, itemsize in shared
        ] + _regions_of(arrays)
        regions.sort()
        shadows = [
            np.zeros((0 if kind == machine.INPUT else (end - start) // size, machine.SHADOW_WORDS))
            for start, end, kind, size in regions
        ]
        frames = _aligned(math.prod(block) * function.frame_size)
        with core.lock:
            count = state["regions"] = len(regions)
            for field in "start", "end", "kind":
                state[field][:count] = [getattr(region, field) for region in regions]
            state["grain"][:count] = [region.itemsize.bit_length() - 1 for region in regions]
            state["shadow"][:count] = [shadow.ctypes.data for shadow in shadows]
            state["nctaid"], state["ntid"], state["frame_size"] = grid, block, function.frame_size
            state["shared_bytes"], state["serve"] = shared_bytes, function.serve
            state["block"] = state["clock"] = state["fault"] = 0
            entries = function.start, function.resume, parameters, frames.ctypes.data
            for first in range(0, blocks, _BLOCKS_AT_ONCE):
                if self.seconds_left <= 0:
                    raise TimeoutError(f"the emulator's time ran out in {function.name}")
                began = time.thread_time()
                core.run(state, *entries, min(_BLOCKS_AT_ONCE, blocks - first))
                self.seconds_left -= time.thread_time() - began
                if state["fault"]:
                    raise _error(function, state)


def _error(function: _Function, state: Any) -> BaseException:
    line = function.program.lines[state["faulty_site"]]
    what = (
        f"{machine.DESCRIPTIONS[machine.Fault(state['fault'])]}, "
        f"by thread {state['faulty_thread']} of block {state['block']}"
    )
    if watchers:
        return reported(KernelFault(function.name, what, line, is_cuda=True))
    return KernelError(f"{function.name}{f', at {line}' if line else ''}: {what}")
