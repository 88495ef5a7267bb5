"""When products use tensor cores, how their operands are rounded, and the check at first use.

A *precision* is "bfloat16", "float16" or "tf32". Operands are rounded once, by a pass of their own,
so that the product's asynchronous copies move half the bytes and its loop converts nothing.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from kernels_cuda import layout
from kernels_cuda.fragments import PACKED, chunk_size, rounder
from kernels_cuda.operands import has_quads
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array, Device, selected
from kernels_cuda.runtime.instructions import as_words
from kernels_cuda.runtime.kernel import Kernel, kernel
from kernels_cuda.runtime.language import In, Out, blocks_for, cuda, thread_number, unrolled
from kernels_cuda.runtime.pointers import load_quad, pointer_to, store_quad
from kernels_cuda.strided import RANK, Indexer, coalesce_dims, indexer_of, offsets_of

_OLDEST = 8, 0
# The multiply-adds that pay for packing: for each processor, and for each element packed.
LEAST_WORK, LEAST_REUSE = 2**17, 16


@implements("precisions")
def precisions() -> frozenset[str]:
    """The half types that the selected device has tensor cores for."""
    return frozenset({"bfloat16", "float16"} if selected.device.capability >= _OLDEST else ())


def worthwhile(precision: str | None, work: int, *operands: Array) -> str | None:
    """`precision`, if these operands can and should be rounded for so many multiply-adds."""
    device = operands[0].device
    if precision is None or operands[0].dtype != np.float32 or device.capability < _OLDEST:
        return None
    least = max(LEAST_WORK * device.processors, LEAST_REUSE * sum(x.size for x in operands), 1)
    return precision if work >= least else None


def in_chunks(count: int, precision: str) -> int:
    return chunk_size(precision) * blocks_for(count, chunk_size(precision))


@functools.cache
def _packing(precision: str) -> Kernel:
    size, rounded = chunk_size(precision), rounder(precision)

    def pack(
        out: Out, x: In, indexer: Indexer, lines: int, length: int, step: int, is_aligned: bool
    ) -> None:
        """A thread rounds one chunk. The indexer also gives its line, and its position there."""
        if thread_number() >= indexer.elements:
            return
        target, source, line, position = offsets_of(indexer, thread_number())
        values = pointer_to(cuda.local.array(size, x.dtype))
        if is_aligned and line < lines and position + size <= length:
            for i in unrolled(size // 4):
                quad = load_quad(x, source + 4 * i)
                for n in unrolled(4):
                    values[4 * i + n] = quad[n]
        else:
            for n in unrolled(size):
                is_inside = line < lines and position + n < length
                values[n] = x[source + n * step] if is_inside else x.dtype(0)
        store_quad(as_words(out + target), 0, rounded(values))

    return kernel(pack)


def packed(x: Array, precision: str, lines: int | None = None) -> Array:
    """The bits of `x` rounded, with zeros up to whole chunks, and to `lines` on the axis before."""
    (*outer, own_lines, length), size = x.shape, chunk_size(precision)
    shape = *outer, lines or own_lines, blocks_for(length, size)
    out = x.device.empty((*shape[:-1], size * shape[-1]), PACKED[precision])
    x = layout.dense(x) if x.ndim > RANK else x
    steps = [(*each.strides[:-1], size * each.strides[-1]) for each in (out, x)]
    numbers = [(*[0] * len(outer), *last) for last in ((int(shape[-2] > own_lines), 0), (0, size))]
    indexer = indexer_of(coalesce_dims(shape, *steps, *numbers))
    source = own_lines, length, x.strides[-1], has_quads(x)
    _packing(precision)(blocks_for(indexer.elements), out, x, indexer, *source)
    return out


def _fetched(x: Array) -> Any:
    """Not `read`, which would raise an error that an earlier op has left for the user's next."""
    x.device.download(host := np.empty(x.shape, x.dtype), x.address)
    return host


def agrees(
    device: Device, name: str, trial: Callable[[Any], list[Array]], choice: Any, tolerance: float
) -> bool:
    """Whether `trial(choice)` gives what `trial(None)` does in float32. It warns if not.

    A misreading of NVIDIA's manual would be in both a kernel and the emulator, so only a card can
    tell. The trial runs at once, even while a plan or a graph is being made.
    """
    with selected.capturing(None):
        got, want = ([_fetched(x) for x in trial(each)] for each in (choice, None))
    if all(
        np.abs(x - y).max() <= tolerance * np.abs(y).max() for x, y in zip(got, want, strict=True)
    ):
        return True
    warnings.warn(
        f"the tensor-core kernel for a {name} disagrees with the float32 one on {device} "
        f"({device.name}), so float32 is used in its place. Results are right, but slower; "
        "please report this with the output of `imperative doctor`.",
        RuntimeWarning,
        stacklevel=2,
    )
    return False
