"""Work stealing: parts claim tasks as they go, so that a slow core does not hold up the rest.

A part begins with its own equal share, whose data its cache may hold, and then helps the others.
Who does a task varies from run to run, so this is only for results that do not depend on that.
"""

import numpy as np

from kernels_cpu.runtime import pool
from kernels_cpu.runtime.kernel import Array, Offsets, helper, share
from kernels_cpu.runtime.simd import take_number

_INT64 = np.dtype(np.int64)
_MOST_PARTIAL = 80_000  # elements of each part's partial results
_LINE = 16  # counters from one part's to the next, so that they share no cache line


def copies_for(parts: int, pieces: int, size: int) -> int:
    """How many partial results of `size` elements to make of a sum of `pieces` >= `parts`.

    Each is a task, and has one order. More of them share out better, and take longer to add up.
    """
    each = min(8, _MOST_PARTIAL // size, pieces // parts) if parts > 1 else 1
    return parts * max(each, 1)


def new_queue(parts: int) -> Array:
    """For one launch."""
    return pool.zeros((parts * _LINE,), _INT64)


@helper
def claim(queue: Offsets, count: int, part: int, parts: int, run: int = 1) -> int:
    """One of `count * run` tasks that nobody has taken, or -1. A run's are handed out in order."""
    for turn in range(part, part + parts):
        owner = turn if turn < parts else turn - parts
        first, last = share(count, owner, parts)
        if queue[owner * _LINE] < (last - first) * run:
            task: int = first * run + take_number(queue, owner * _LINE)
            if task < last * run:
                return task
    return -1
