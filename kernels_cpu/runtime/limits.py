"""How many CPUs and how much memory this process may use, inside a container too."""

import contextlib
import itertools
import math
import re
import sys
from pathlib import Path

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _groups(membership: Path, controller: str) -> list[Path]:
    """This process's control groups, and those above them."""
    groups = [Path()]
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                groups += [group, *group.parents]
    return groups


def cpu_quotas(cgroups: Path, membership: Path) -> list[int]:
    """In whole CPUs."""
    limits = []
    for group in _groups(membership, "cpu"):
        version_1 = [cgroups / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([cgroups / group / "cpu.max"], version_1):
            with contextlib.suppress(OSError, ValueError):  # no limit is spelled "max" or -1
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    limits.append(math.ceil(quota / period))
    return limits


def memory(
    cgroups: Path = CGROUPS, membership: Path = MEMBERSHIP, info: Path = Path("/proc/meminfo")
) -> int:
    """In bytes, with the swap that it may use. Where that is unknown, all that can be addressed."""
    try:
        sizes = {
            name: 1024 * int(size) for name, size in re.findall(r"(\w+): +(\d+)", info.read_text())
        }
    except OSError:
        return sys.maxsize
    groups = _groups(membership, "memory")

    def least(*files: tuple[Path, str]) -> int:
        limits = [sys.maxsize]
        for group, (root, name) in itertools.product(groups, files):
            with contextlib.suppress(OSError, ValueError):  # no limit is spelled "max"
                limits.append(int((root / group / name).read_text()))
        return min(limits)

    version_1 = cgroups / "memory"  # which limits memory and swap together, and not swap alone
    resident = least((cgroups, "memory.max"), (version_1, "memory.limit_in_bytes"))
    swap = min(sizes.get("SwapTotal", 0), least((cgroups, "memory.swap.max")))
    together = least((version_1, "memory.memsw.limit_in_bytes"))
    return min(min(sizes.get("MemTotal", sys.maxsize), resident) + swap, together)
