"""A formula that overwrites some of its inputs, as an optimizer's does, for many weights at once.

It changes nothing while a device error is pending, since the gradient then comes from bad input
that the user has not yet heard of.
"""

import functools
from typing import Any

import numpy as np

from kernels_cpu.dtypes import computed_in
from kernels_cpu.formula import InPlace, indented
from kernels_cuda import layout
from kernels_cuda.multi_tensor import Template, launches
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array


@functools.lru_cache(maxsize=256)
def _prepared(how: InPlace, dtype: np.dtype[Any]) -> tuple[Template, list[float]]:
    found, count = how.analysed(dtype), len(how.inputs)
    lines = found.statements(
        how.formula.outputs, lambda i: f"real(x{i}[0])" if how.repeats[i] else f"x{i}[i]"
    )
    lines += [f"x{i}[i] = {found.name(new)}" for i, new in how.stores()]
    template = Template(
        found.title(),
        "The rate is float64, and is converted.",
        tuple("Out" if i in how.targets else "In" for i in range(count)),
        ("record: In", *(f"k{n}: Real" for n in range(len(found.numbers)))),
        ("if not has_error(record):", *indented(["for i in own:", *indented(lines)])),
    )
    return template, list(found.numbers.values())


@implements("update")
def update(*arrays: Array | None, how: InPlace) -> None:
    dense, sizes, copied = [], [], []
    for inputs in how.rows(arrays):
        first = inputs[how.targets[0]]
        own = [x if how.repeats[i] else layout.dense(x, first.order) for i, x in enumerate(inputs)]
        copied += [(inputs[i], own[i]) for i in how.targets if own[i] is not inputs[i]]
        dense.append(own)
        sizes.append(first.size)
    dtype = computed_in(first.dtype)
    template, numbers = _prepared(how, dtype)
    for launch, blocks, arguments in launches(template, dense, sizes, dtype):
        launch(blocks, *arguments, first.device.record, *numbers)
    for target, result in copied:
        layout.assign(target, result)
