"""The state of a launch: one record, which kernels, the scheduler and the checks all see."""

import enum
from typing import Any

import numpy as np

MOST_THREADS, MOST_REGIONS, WARP = 1024, 512, 32
MOST_OPERANDS, MOST_RESULTS = 10, 4  # of an instruction
MOST_COPIES = 64  # that a thread has in flight


class Fault(enum.IntEnum):
    NONE = 0
    STRAY_READ = 1
    STRAY_WRITE = 2
    MISALIGNED = 3
    WRITE_TO_INPUT = 4
    GLOBAL_RACE = 5
    SHARED_RACE = 6
    UNWRITTEN_SHARED = 7
    SPLIT_BARRIER = 8
    SPLIT_SHUFFLE = 9
    SPLIT_WARP = 10
    COPY_IN_FLIGHT = 11
    TOO_MANY_COPIES = 12


DESCRIPTIONS = {
    Fault.STRAY_READ: "out-of-bounds read",
    Fault.STRAY_WRITE: "out-of-bounds write",
    Fault.MISALIGNED: "misaligned access",
    Fault.WRITE_TO_INPUT: "write to an input",
    Fault.GLOBAL_RACE: "race in global memory (is an atomic or a barrier missing?)",
    Fault.SHARED_RACE: "race in shared memory (is a barrier missing?)",
    Fault.UNWRITTEN_SHARED: "read of unwritten shared memory (is a barrier missing?)",
    Fault.SPLIT_BARRIER: "threads wait at different barriers",
    Fault.SPLIT_SHUFFLE: "a shuffle waits for a thread that is at a barrier",
    Fault.SPLIT_WARP: "only part of a warp has come to an instruction that needs all of it",
    Fault.COPY_IN_FLIGHT: "access to the target of an asynchronous copy (is a wait missing?)",
    Fault.TOO_MANY_COPIES: f"more than {MOST_COPIES} asynchronous copies in flight",
}

READ, WRITE, ATOMIC, START_COPY, END_COPY = range(5)  # kinds of access
INPUT, OUTPUT, SHARED = range(3)  # kinds of region
# Why a thread is not running. One that is READY has had its shuffle or instruction.
NEW, AT_BARRIER, AT_SHUFFLE, AT_INSTRUCTION, READY, DONE = range(6)

SHADOW_WORDS = 4  # for each element: who wrote it last and when, who read it last and when


def _words(*names: str, count: Any = ()) -> list[tuple[str, type, Any]]:
    return [(name, np.int64, count) for name in names]


MACHINE = np.dtype(
    [
        *_words("tid", "ctaid", "ntid", "nctaid", count=3),  # PTX's special registers
        *_words("thread", "block", "frame_size"),  # the first two are flat numbers
        *_words("shared_bytes"),  # of dynamic shared memory
        # The clock ticks at each barrier and each new block.
        *_words("clock", "block_began"),
        # A site numbers an instruction, for the line that an error names.
        *_words("fault", "faulty_thread", "faulty_site"),
        *_words("stop", "site", count=MOST_THREADS),
        *_words("shuffle_mask", "shuffle_lane", "offered", "received", count=MOST_THREADS),
        # The memory that the launch may touch, by address.
        # A shadow has an entry for each 2 ** grain bytes.
        *_words("regions"),
        *_words("start", "end", "kind", "grain", "shadow", count=MOST_REGIONS),
        # For `instructions.py`: the addresses of its `serve`, this record and shared memory.
        *_words("serve", "address", "shared"),
        *_words("bank_conflicts"),  # pairs of lanes that have ever needed one bank at once
        *_words("instruction", "copies", "groups", count=MOST_THREADS),
        *_words("operands", count=(MOST_THREADS, MOST_OPERANDS)),
        *_words("copy_target", "copy_group", count=(MOST_THREADS, MOST_COPIES)),
        ("results", np.uint32, (MOST_THREADS, MOST_RESULTS)),
        ("left", np.float64, (16, 16)),
        ("right", np.float64, (16, 8)),
    ]
)


def offset_of(field: str) -> int:
    assert MACHINE.fields is not None
    return int(MACHINE.fields[field][1])
