"""A formula that overwrites some of its inputs, as an optimizer's does, in one pass.

The others should have the layout of the first that is written; those that do not are copied, and
copied back.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernels_cpu import generated, layout
from kernels_cpu.formula import InPlace, indented
from kernels_cpu.registry import implements
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Array, Kernel


@functools.lru_cache(maxsize=256)
def _prepared(how: InPlace, dtype: np.dtype[Any]) -> tuple[Kernel, Array]:
    found, count = how.analysed(dtype), len(how.inputs)
    loop = found.statements(
        how.formula.outputs, lambda i: None if how.repeats[i] else f"read(x{i}, i, last - i)"
    )
    loop += [f"store(x{i}, i, last - i, {found.name(new)})" for i, new in how.stores()]
    body = [f"k{n} = real(numbers[{n}])" for n in range(len(found.numbers))]
    body += [f"v{i} = real(x{i}[0])" for i in range(count) if how.repeats[i]]
    body += [f"first, last = share_vectors(len(x{how.targets[0]}), part, parts)"]
    body += ["for i in range(first, last, LANES):", *indented(loop)]
    arrays = ", ".join(f"x{i}: Floats" for i in range(count))
    header = f"def {found.title()}(part: int, parts: int, numbers: Floats, {arrays}):"
    source = "\n".join([header, *indented(body), ""])
    return generated.kernel_for(source, dtype), found.rounded_numbers()


@implements("update")
def update(arrays: Sequence[Array], how: InPlace) -> None:
    inputs = [arrays[i] for i in how.inputs]
    first = inputs[how.targets[0]]
    order, flats, copied = layout.memory_order(first), [], []
    for i, x in enumerate(inputs):
        if how.repeats[i]:
            flats.append(x.astype(first.dtype).ravel())
        elif (view := x if x.ndim == 1 else x.transpose(order)).flags.carray:
            flats.append(view.ravel())
        else:
            flats.append(layout.elements(x, order))
            copied += [(view, flats[i])] * (i in how.targets)
    launch, numbers = _prepared(how, first.dtype)
    launch(threads.parts_for(2 * len(how.targets) * first.size), numbers, *flats)
    for view, result in copied:
        view[...] = result.reshape(view.shape)
