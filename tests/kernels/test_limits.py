"""How much swap a container may use."""

import pytest
from support.helpers import script

from kernels_cpu.runtime import limits

KB = 1024


@pytest.mark.parametrize(
    ("files", "kilobytes"),
    [
        ({"job/memory.max": 100 * KB, "job/memory.swap.max": "max"}, 600),
        ({"job/memory.max": 100 * KB, "job/memory.swap.max": 0}, 100),
        ({"job/memory.max": 100 * KB, "memory.swap.max": 30 * KB}, 130),
        ({"job/memory.swap.max": 9000 * KB}, 8500),
        ({"memory/job/memory.limit_in_bytes": 100 * KB}, 600),
        (
            {
                "memory/job/memory.limit_in_bytes": 100 * KB,
                "memory/job/memory.memsw.limit_in_bytes": 150 * KB,
            },
            150,
        ),
    ],
)
def test_swap_counts_only_as_far_as_it_is_allowed(files, kilobytes, tmp_path):
    info = script(tmp_path, "MemTotal:  8000 kB\nSwapTotal:  500 kB\n", "meminfo")
    membership = script(tmp_path, "4:memory:/job\n0::/job\n", "membership")
    for name, content in files.items():
        script(tmp_path, f"{content}\n", name)
    assert limits.memory(tmp_path, membership, info) == kilobytes * KB
