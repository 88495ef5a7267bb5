"""Strided indexing: from an element's number to its offset in up to four arrays of one shape."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kernels_cpu.formula import coalesced
from kernels_cuda.runtime.array import Shape
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import Kernel, kernel
from kernels_cuda.runtime.language import (
    BLOCK,
    Divisor,
    In,
    Out,
    blocks_for,
    cuda,
    divisor,
    helper,
    int32,
    split,
    unrolled,
)

RANK = 6
_EACH = 4  # elements for a thread

Four = tuple[int, int, int, int]
Dim = tuple[int, Shape]  # the size of an axis, and each array's stride along it


class Axis(NamedTuple):
    size: Divisor
    steps: Four


class Indexer(NamedTuple):
    elements: int
    rank: int
    axes: tuple[Axis, Axis, Axis, Axis, Axis, Axis]  # the innermost first


@functools.lru_cache(maxsize=4096)
def coalesce_dims(shape: Shape, *strides: Shape) -> tuple[Dim, ...]:
    """Merge the axes that all the strides allow to, from the first array's innermost outwards."""
    order = sorted(range(len(shape)), key=lambda axis: abs(strides[0][axis]))[::-1]
    sizes, *steps = (tuple(each[axis] for axis in order) for each in (shape, *strides))
    return tuple(coalesced(sizes, steps))


@functools.lru_cache(maxsize=4096)
def indexer_of(dims: tuple[Dim, ...]) -> Indexer:
    """For at most RANK dims."""
    padded = *dims, *[(1, ())] * (RANK - len(dims))
    axes: Any = tuple(Axis._make([divisor(n), (*steps, 0, 0, 0, 0)[:4]]) for n, steps in padded)
    return Indexer(math.prod(size for size, _ in dims), len(dims), axes)


def indexers(*arrays: Array) -> Iterator[tuple[Indexer, tuple[Array, ...]]]:
    """One indexer, or several over parts of the arrays if they have too many axes."""
    dims = coalesce_dims(arrays[0].shape, *[x.strides for x in arrays])
    if len(dims) <= RANK:
        yield indexer_of(dims), arrays
        return
    shape, steps = zip(*reversed(dims), strict=True)
    merged = [x.view(shape, own) for x, own in zip(arrays, zip(*steps, strict=True), strict=True)]
    for i in range(shape[0]):
        yield from indexers(*[x.at(i) for x in merged])


@helper
def offsets_of(indexer: Indexer, element: int) -> Four:
    """The offset of this element in each array."""
    a = b = c = d = 0
    for n in unrolled(RANK):
        if n < indexer.rank:
            element, position = split(element, indexer.axes[n].size)
            steps = indexer.axes[n].steps
            a, b = a + position * steps[0], b + position * steps[1]
            c, d = c + position * steps[2], d + position * steps[3]
    return int32(a), int32(b), int32(c), int32(d)


@functools.cache
def _mapping(formula: Callable[..., Any], arity: int) -> Kernel:
    def elementwise(out: Out, x: In, y: In, z: In, indexer: Indexer) -> None:
        """out = formula(x, y, z), without the operands that it does not take.

        A thread issues the loads of all its elements before it uses one, to keep memory busy.
        NVVM unrolls the loops by itself, and `unrolled` would double the time to compile them.
        """
        first = cuda.blockIdx.x * (BLOCK * _EACH) + cuda.threadIdx.x
        targets, xs = cuda.local.array(_EACH, int32), cuda.local.array(_EACH, x.dtype)
        ys, zs = cuda.local.array(_EACH, y.dtype), cuda.local.array(_EACH, z.dtype)
        for n in range(_EACH):
            if first + n * BLOCK < indexer.elements:
                targets[n], a, b, c = offsets_of(indexer, first + n * BLOCK)
                xs[n], ys[n], zs[n] = x[a], y[b], z[c]
        for n in range(_EACH):
            if first + n * BLOCK < indexer.elements:
                out[targets[n]] = formula(*(xs[n], ys[n], zs[n])[:arity])

    return kernel(elementwise).named_after(formula)


def evaluate(formula: Callable[..., Any], out: Array, *operands: Array) -> Array:
    """Fill `out` with a helper's results. Operands broadcast; one may be `out`, but not overlap."""
    launch, spare = _mapping(formula, len(operands)), operands[:1] * (3 - len(operands))
    for indexer, arrays in indexers(out, *[x.broadcast(out.shape) for x in operands + spare]):
        launch(blocks_for(indexer.elements, BLOCK * _EACH), *arrays, indexer)
    return out
