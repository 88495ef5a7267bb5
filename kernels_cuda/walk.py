"""Walking up to four arrays of one shape together, whatever their strides."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kernels_cuda.runtime.array import DeviceArray, Shape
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
Run = tuple[int, Shape]  # the size of an axis, and each array's stride along it


class Axis(NamedTuple):
    size: Divisor
    steps: Four


class Walk(NamedTuple):
    elements: int
    rank: int
    axes: tuple[Axis, Axis, Axis, Axis, Axis, Axis]  # the innermost first


@functools.lru_cache(maxsize=4096)
def runs_of(shape: Shape, *strides: Shape) -> tuple[Run, ...]:
    """As few axes as will do, from the innermost of the first array outwards."""
    runs: list[Run] = []
    axes = zip(shape, zip(*strides, strict=True), strict=True)
    for size, steps in sorted(axes, key=lambda axis: abs(axis[1][0])):
        if size != 1 and runs and steps == tuple(runs[-1][0] * step for step in runs[-1][1]):
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        elif size != 1:
            runs.append((size, steps))
    return tuple(runs)


@functools.lru_cache(maxsize=4096)
def walk_of(runs: tuple[Run, ...]) -> Walk:
    """For at most RANK runs."""
    padded = *runs, *[(1, ())] * (RANK - len(runs))
    axes: Any = tuple(Axis._make([divisor(n), (*steps, 0, 0, 0, 0)[:4]]) for n, steps in padded)
    return Walk(math.prod(size for size, _ in runs), len(runs), axes)


def walks(*arrays: DeviceArray) -> Iterator[tuple[Walk, tuple[DeviceArray, ...]]]:
    """One walk, or several over parts of the arrays if they have too many axes."""
    runs = runs_of(arrays[0].shape, *[x.strides for x in arrays])
    if len(runs) <= RANK:
        yield walk_of(runs), arrays
        return
    shape, steps = zip(*reversed(runs), strict=True)
    merged = [x.view(shape, own) for x, own in zip(arrays, zip(*steps, strict=True), strict=True)]
    for i in range(shape[0]):
        yield from walks(*[x.at(i) for x in merged])


@helper
def offsets_of(walk: Walk, element: int) -> Four:
    """Where each array has its element of this number."""
    a = b = c = d = 0
    for n in unrolled(RANK):
        if n < walk.rank:
            element, position = split(element, walk.axes[n].size)
            steps = walk.axes[n].steps
            a, b = a + position * steps[0], b + position * steps[1]
            c, d = c + position * steps[2], d + position * steps[3]
    return int32(a), int32(b), int32(c), int32(d)


@functools.cache
def _mapping(formula: Callable[..., Any], arity: int) -> Kernel:
    def elementwise(out: Out, x: In, y: In, z: In, walk: Walk) -> None:
        """out = formula(x, y, z), without the operands that it does not take.

        A thread issues the loads of all its elements before it uses one, to keep memory busy.
        """
        first = cuda.blockIdx.x * (BLOCK * _EACH) + cuda.threadIdx.x
        targets, xs = cuda.local.array(_EACH, int32), cuda.local.array(_EACH, x.dtype)
        ys, zs = cuda.local.array(_EACH, y.dtype), cuda.local.array(_EACH, z.dtype)
        for n in unrolled(_EACH):
            if first + n * BLOCK < walk.elements:
                targets[n], a, b, c = offsets_of(walk, first + n * BLOCK)
                xs[n], ys[n], zs[n] = x[a], y[b], z[c]
        for n in unrolled(_EACH):
            if first + n * BLOCK < walk.elements:
                out[targets[n]] = formula(*(xs[n], ys[n], zs[n])[:arity])

    return kernel(elementwise).standing_for(formula)


def evaluate(formula: Callable[..., Any], out: DeviceArray, *operands: DeviceArray) -> DeviceArray:
    """Fill `out` with a helper's results. Operands broadcast; one may be `out`, but not overlap."""
    launch, spare = _mapping(formula, len(operands)), operands[:1] * (3 - len(operands))
    for walk, arrays in walks(out, *[x.broadcast(out.shape) for x in operands + spare]):
        launch(blocks_for(walk.elements, BLOCK * _EACH), *arrays, walk)
    return out
