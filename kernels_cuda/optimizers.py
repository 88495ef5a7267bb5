"""A formula that overwrites some of its inputs, as an optimizer's does, in one pass.

It changes nothing while a device error is pending, since the gradient then comes from bad input
that the user has not yet heard of.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernels_cpu.formula import InPlace, indented
from kernels_cuda import generated, layout
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import Kernel
from kernels_cuda.runtime.language import blocks_for


@functools.lru_cache(maxsize=256)
def _prepared(how: InPlace, dtype: np.dtype[Any]) -> tuple[Kernel, list[float]]:
    found, count = how.analysed(dtype), len(how.inputs)
    lines = found.statements(
        how.formula.outputs, lambda i: f"real(x{i}[0])" if how.repeats[i] else f"x{i}[i]"
    )
    lines += [f"x{i}[i] = {found.name(new)}" for i, new in how.stores()]
    parameters = [f"x{i}: {'Out' if i in how.targets else 'In'}" for i in range(count)]
    parameters += ["count: int", "record: In", *(f"k{n}: Real" for n in range(len(found.numbers)))]
    body = ['"""The rate is float64, and is converted."""', "i = thread_number()"]
    body += ["if i < count and not has_error(record):", *indented(lines)]
    source = "\n".join([f"def {found.title()}({', '.join(parameters)}):", *indented(body), ""])
    return generated.kernel_for(source, dtype), list(found.numbers.values())


@implements("update")
def update(rows: Sequence[Sequence[Array]], how: InPlace) -> None:
    for row in rows:
        _update_one(row, how)


def _update_one(arrays: Sequence[Array], how: InPlace) -> None:
    inputs = [arrays[i] for i in how.inputs]
    first = inputs[how.targets[0]]
    dense = [x if how.repeats[i] else layout.dense(x, first.order) for i, x in enumerate(inputs)]
    launch, numbers = _prepared(how, first.dtype)
    launch(blocks_for(first.size), *dense, first.size, first.device.record, *numbers)
    for i in how.targets:
        if dense[i] is not inputs[i]:
            layout.assign(inputs[i], dense[i])
