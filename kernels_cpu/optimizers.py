"""A formula that overwrites some of its inputs, as an optimizer's does, for many weights at once.

A weight's other arrays should have its layout; those that do not are copied, and copied back.
"""

import functools
from typing import Any

import numpy as np

from kernels_cpu import generated, layout, tables
from kernels_cpu.dtypes import computed_in, is_half
from kernels_cpu.formula import InPlace, indented
from kernels_cpu.registry import implements
from kernels_cpu.runtime import capture, threads
from kernels_cpu.runtime.halves import bits_dtype
from kernels_cpu.runtime.kernel import Array, Kernel


@functools.lru_cache(maxsize=256)
def _prepared(how: InPlace, *dtypes: np.dtype[Any]) -> tuple[Kernel, Array]:
    halves = {i: bits_dtype(dtype).name for i, dtype in enumerate(dtypes) if is_half(dtype)}
    dtype = computed_in(dtypes[how.targets[0]])
    found, count = how.analysed(dtype), len(how.inputs)

    def load(i: int) -> str | None:
        vector = f"read(x{i}, i, last - i)"
        return None if how.repeats[i] else f"widened({vector})" if i in halves else vector

    loop = found.statements(how.formula.outputs, load)
    for i, new in how.stores():
        store = "store_rounded" if i in halves else "store"
        loop.append(f"{store}(x{i}, i, last - i, {found.name(new)})")
    row = ["size, first, last = share_of_row(starts, row, part, parts)"]
    for i in range(count):
        kind = "float64" if i == how.rate else halves.get(i, "numbers.dtype")
        array = f"array_at(table[{count} * row + {i}], {1 if how.repeats[i] else 'size'}, {kind})"
        row.append(f"v{i} = real({array}[0])" if how.repeats[i] else f"x{i} = {array}")
    row += ["for i in range(first, last, LANES):", *indented(loop)]
    body = [f"k{n} = real(numbers[{n}])" for n in range(len(found.numbers))]
    body += ["for row in range(len(starts) - 1):", *indented(row)]
    parameters = "part: int, parts: int, numbers: Floats, table: Offsets, starts: Offsets"
    source = "\n".join([f"def {found.title()}({parameters}):", *indented(body), ""])
    return generated.kernel_for(source, dtype), found.rounded_numbers()


@implements("update")
def update(*arrays: Array | None, how: InPlace) -> None:
    dense, sizes, copied = [], [], []
    for inputs in how.rows(arrays):
        first = inputs[how.targets[0]]
        order = layout.memory_order(first)
        strides = layout.dense_strides(first.shape, first.itemsize, order)
        sizes.append(first.size)
        for i, x in enumerate(inputs):
            is_alike = x.strides == strides and x.dtype == first.dtype and x.flags.writeable
            if not (how.repeats[i] or is_alike or layout.is_dense(x, order)):
                x = layout.copy(x, order=order)
                copied += [(inputs[i], x)] * (i in how.targets)
            dense.append(x)
    launch, numbers = _prepared(how, *[x.dtype for x in inputs])
    parts = threads.parts_for(2 * len(how.targets) * sum(sizes))
    launch(parts, numbers, capture.addresses(*dense), tables.starts_of(*sizes))
    for target, result in copied:
        layout.assign(target, result)
