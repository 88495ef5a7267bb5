"""Matrix inverses, in float64. LAPACK does all but large batches of small matrices."""

import numpy as np

from kernels_cpu.layout import elements
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, helper, kernel, own, share
from kernels_cpu.runtime.numpy_calls import quiet
from kernels_cpu.runtime.simd import (
    LANES,
    keep_loops_rolled,
    load,
    magnitude,
    peek,
    splat,
    store,
    where,
)

_LARGEST = 32  # beyond this, a vector's matrices outgrow the cache
_LEAST_BATCH = 64


@helper
def _eliminate(work: Doubles, n: int, column: int) -> None:
    """One step of Gauss-Jordan on [A | I]. What lies left of `column` is no longer needed."""
    width = 2 * n * LANES
    top, first = column * width, column * LANES
    for row in range(top + width, n * width, width):  # each lane brings up its own greatest pivot
        pivot, rival = load(work, top + first, LANES), load(work, row + first, LANES)
        swaps = magnitude(rival) > magnitude(pivot)
        for j in range(first, width, LANES):
            upper, lower = load(work, top + j, LANES), load(work, row + j, LANES)
            store(work, top + j, LANES, where(swaps, lower, upper))
            store(work, row + j, LANES, where(swaps, upper, lower))
    pivot = load(work, top + first, LANES)
    for row in range(0, n * width, width):
        factor = load(work, row + first, LANES) / pivot  # exactly 1 for an equal row, which cancels
        for j in range(first + LANES, width if row != top else 0, LANES):
            rest = load(work, row + j, LANES) - factor * load(work, top + j, LANES)
            store(work, row + j, LANES, rest)


@kernel
def _invert(part: int, parts: int, x: Floats, out: Floats, n: int, scratch: Doubles) -> None:
    """Each lane has a matrix of its own. A singular one gives inf or NaN."""
    keep_loops_rolled()
    work, size, width = own(scratch, part, parts), n * n, 2 * n * LANES
    first, last = share(len(x) // size, part, parts)
    for matrix in range(first, last, LANES):
        for i in range(n):
            for j in range(n):
                place, source = i * width + j * LANES, i * n + j
                store(work, place + n * LANES, LANES, splat(work, i == j))
                for lane in range(LANES):
                    value = peek(x, min(matrix + lane, last - 1) * size + source)
                    work[np.uint64(place + lane)] = value
        for column in range(n):
            _eliminate(work, n, column)
        for i in range(n):
            scale = 1 / load(work, i * width + i * LANES, LANES)
            for j in range(n):
                place, target = i * width + (n + j) * LANES, matrix * size + i * n + j
                store(work, place, LANES, load(work, place, LANES) * scale)
                for lane in range(min(LANES, last - matrix)):
                    out[np.uint64(target + lane * size)] = peek(work, place + lane)


@implements("inverse")
@quiet
def inverse(x: Array) -> Array:
    n = x.shape[-1]
    if x.dtype.kind == "f" and 0 < n <= _LARGEST and x.size >= _LEAST_BATCH * n * n:
        out, parts = pool.empty(x.shape, x.dtype), threads.parts_for(n * x.size)
        scratch = pool.scratch(parts, 2 * n * n * LANES, np.dtype(np.float64))
        _invert(parts, elements(x, tuple(range(x.ndim))), out.ravel(), n, scratch)
        if np.isfinite(out).all():  # otherwise LAPACK says whether a matrix is singular
            return out
    try:
        return np.linalg.inv(x)
    except np.linalg.LinAlgError:
        raise ZeroDivisionError(
            f"a matrix of {x.dtype}{list(x.shape)} is singular, so it has no inverse"
        ) from None
