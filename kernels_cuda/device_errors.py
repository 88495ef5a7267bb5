"""Device errors: bad values that only a kernel can see, such as an index that is out of range.

To raise at once, the host would have to wait for every such kernel. Instead a kernel leaves out
the bad element and reports it in the device's error record, which the host checks at its next read.
"""

import functools
from collections.abc import Callable
from typing import Any

from kernels_cpu.formula import defined
from kernels_cuda.runtime.device import Array, ErrorFactory
from kernels_cuda.runtime.kernel import Kernel, kernel
from kernels_cuda.runtime.language import In, Out, blocks_for, helper, thread_number
from kernels_cuda.runtime.pointers import atomic_max
from kernels_cuda.strided import Indexer, indexers, offsets_of


@helper
def report_error(record: Out, number: int, value: int, position: int) -> None:
    """`number` is from `Device.register_error`. Only the first error is kept."""
    if atomic_max(record, 0, 1) == 0:
        record[1], record[2], record[3] = number, value, position


@helper
def has_error(record: In) -> bool:
    return record[0] != 0


@functools.cache
def unless_error(plain: Kernel) -> Kernel:
    """It takes the error record as one more argument, and does nothing while that is set."""
    names = [f"x{i}" for i in range(len(plain.hints))]
    source = f"def {plain.function.__name__}({', '.join(names)}, record):\n"
    source += f"    if not has_error(record):\n        body({', '.join(names)})\n"
    known = {"__name__": __name__, "has_error": has_error, "body": helper(plain.function)}
    function = defined(source, known)
    function.__annotations__ = dict(zip(names, plain.hints, strict=True), record=In)
    guarded = Kernel(function, *plain.bounds)
    guarded.name, guarded.description = f"guarded {plain.name}", plain.description
    return guarded


@functools.cache
def _value_check(is_bad: Callable[[Any], bool]) -> Kernel:
    def check(x: In, record: Out, number: int, indexer: Indexer) -> None:
        element = thread_number()
        if element < indexer.elements:
            value = x[offsets_of(indexer, element)[0]]
            if is_bad(value):
                report_error(record, number, value, element)

    return kernel(check).named_after(is_bad)


def check_values(x: Array, is_bad: Callable[[Any], bool], make_error: ErrorFactory) -> None:
    """Report a device error if the helper `is_bad` holds for one of these integers."""
    for indexer, (part,) in indexers(x):
        launch = _value_check(is_bad)
        launch(
            blocks_for(indexer.elements),
            part,
            x.device.record,
            x.device.register_error(make_error),
            indexer,
        )
