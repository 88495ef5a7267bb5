"""Lists of places, for loaders and `with_data_parallel`."""

import os
from collections.abc import Sequence

from imperative.core import devices
from imperative.core.place import CPUPlace, CUDAPlace


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """A list of `device_count` CPU places, by default as many as `CPU_NUM` says, or one.

    The batches for several places are joined, and run as one.
    """
    return [CPUPlace()] * (device_count or int(os.environ.get("CPU_NUM") or 1))


def cuda_places(device_ids: int | Sequence[int] | None = None) -> list[CUDAPlace]:
    """The places of the GPUs in `device_ids`, by default of all GPUs and at least one.

    The batches for several places are joined, and run as one.
    """
    if device_ids is None:
        device_ids = range(max(sum(map(bool, devices.survey().gpus)), 1))
    return [CUDAPlace(i) for i in ([device_ids] if isinstance(device_ids, int) else device_ids)]
