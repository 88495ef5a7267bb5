"""Bad values that only a kernel can see, such as an index that is out of range.

To raise at once, the host would have to wait for every such kernel. Instead a kernel leaves out
the bad element and notes it in the device's record, which the host looks at when it next reads.
"""

import functools
from collections.abc import Callable
from typing import Any

from kernels_cuda.runtime.array import DeviceArray
from kernels_cuda.runtime.device import Complaint
from kernels_cuda.runtime.kernel import Kernel, kernel
from kernels_cuda.runtime.language import In, Out, blocks_for, helper, thread_number
from kernels_cuda.runtime.pointers import atomic_max
from kernels_cuda.walk import Walk, offsets_of, walks


@helper
def complain(record: Out, number: int, value: int, position: int) -> None:
    """`number` is from `Device.watch`. Only the first complaint is kept."""
    if atomic_max(record, 0, 1) == 0:
        record[1], record[2], record[3] = number, value, position


@helper
def has_complaint(record: In) -> bool:
    return record[0] != 0


@functools.cache
def _inspection(is_bad: Callable[[Any], bool]) -> Kernel:
    def inspect(x: In, record: Out, number: int, walk: Walk) -> None:
        element = thread_number()
        if element < walk.elements:
            value = x[offsets_of(walk, element)[0]]
            if is_bad(value):
                complain(record, number, value, element)

    return kernel(inspect).standing_for(is_bad)


def complain_of(x: DeviceArray, is_bad: Callable[[Any], bool], complaint: Complaint) -> None:
    """If the helper `is_bad` holds for one of these integers."""
    for walk, (part,) in walks(x):
        launch = _inspection(is_bad)
        launch(blocks_for(walk.elements), part, x.device.record, x.device.watch(complaint), walk)
