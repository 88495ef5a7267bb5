"""One launch over many dense arrays, such as all of a model's weights and their gradients.

A *row* is a set of arrays that go together. The addresses of dozens of rows are the kernel's own
arguments, so nothing is uploaded, and a CUDA graph holds them as it does any others. Each block
finds its row, and takes SHARE elements of it.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.formula import indented
from kernels_cuda import generated
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import Kernel
from kernels_cuda.runtime.language import BLOCK, blocks_for

SHARE = 8 * BLOCK
_MOST_ARRAYS, _MOST_ROWS = 240, 64  # the arguments must fit 4 KB
_FEW_ROWS = 4  # a kernel for these compiles several times as fast


class Template(NamedTuple):
    """Its `body` finds the arrays of its row as x0, x1 and so on, and its elements as `own`."""

    name: str
    about: str
    columns: tuple[str, ...]  # "In" or "Out", for each array of a row
    parameters: tuple[str, ...]  # any others
    body: tuple[str, ...]


@functools.lru_cache(maxsize=256)
def _kernel_for(template: Template, count: int, dtype: np.dtype[Any]) -> Kernel:
    rows, columns = range(count), list(enumerate(template.columns))
    numbers = f"tuple[{', '.join(['int'] * count)}]"
    parameters = [f"x{i}_{row}: {kind}" for row in rows for i, kind in columns]
    parameters += [f"starts: {numbers}", f"sizes: {numbers}", *template.parameters]
    body = [
        f'"""{template.about}"""',
        "row = -1",
        "for start in starts:",
        "    row += cuda.blockIdx.x >= start",
        *(f"x{i} = ({', '.join(f'x{i}_{row}' for row in rows)})[row]" for i, _ in columns),
        f"first = int32((cuda.blockIdx.x - starts[row]) * {SHARE})",
        f"last = int32(min(first + {SHARE}, sizes[row]))",
        "own = range(int32(first + cuda.threadIdx.x), last, int32(BLOCK))",
        *template.body,
    ]
    source = "\n".join([f"def {template.name}({', '.join(parameters)}):", *indented(body), ""])
    return generated.kernel_for(source, dtype)


def launches(
    template: Template, rows: Sequence[Sequence[Array]], sizes: Sequence[int], dtype: np.dtype[Any]
) -> Iterator[tuple[Kernel, int, tuple[Any, ...]]]:
    """Each one's kernel, its number of blocks, and the arguments before the `parameters`."""
    most = min(_MOST_ARRAYS // len(template.columns), _MOST_ROWS)
    count = _FEW_ROWS if len(rows) <= 4 * _FEW_ROWS else most
    kernel = _kernel_for(template, count, dtype)
    for first in range(0, len(rows), count):
        own, lengths = [*rows[first : first + count]], [*sizes[first : first + count]]
        spare = count - len(own)
        own, lengths = own + own[:1] * spare, lengths + [0] * spare
        *starts, blocks = itertools.accumulate([blocks_for(n, SHARE) for n in lengths], initial=0)
        yield kernel, blocks, (*itertools.chain(*own), tuple(starts), tuple(lengths))
