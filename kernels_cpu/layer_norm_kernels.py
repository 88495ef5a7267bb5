"""Group normalization with one group and no pixels, where each sample is one row.

Going forward, short rows take each step several at a time, so that their sums overlap in the CPU.
"""

import math

from kernels_cpu.reduction import add_to
from kernels_cpu.runtime.kernel import Doubles, Floats, helper, kernel, own, share
from kernels_cpu.runtime.simd import (
    LANES,
    Vector,
    first_lanes,
    fma,
    lane_sum,
    load,
    prefetch,
    splat,
    store,
    where,
    widen,
)
from kernels_cpu.runtime.streaming import read, write

BLOCK = 64 * LANES  # elements that are summed before going to float64
_TOGETHER = 512  # elements


@helper
def row_mean(x: Floats, start: int, count: int, origin: float, squared: bool) -> float:
    """The mean of the distances from `origin`."""
    total, whole = widen(splat(x, 0)), count - count % (2 * LANES)
    for top in range(start, start + whole, BLOCK):
        even = odd = splat(x, 0)
        for i in range(top, min(top + BLOCK, start + whole), 2 * LANES):
            a, b = read(x, i, LANES) - origin, read(x, i + LANES, LANES) - origin
            even, odd = (fma(a, a, even), fma(b, b, odd)) if squared else (even + a, odd + b)
        total += widen(even + odd)
    for c in range(whole, count, LANES):
        a = where(first_lanes(count - c), read(x, start + c, count - c) - origin, 0)
        total += widen(a * a if squared else a)
    return lane_sum(total) / count  # type: ignore[no-any-return]


@kernel
def layer_norm(
    part: int,
    parts: int,
    x: Floats,
    weight: Floats,
    bias: Floats,
    out: Floats,
    means: Floats,
    inverses: Floats,
    epsilon: float,
) -> None:
    """The mean is summed about each row's first value, so a large one loses no digits."""
    width, (first, last) = len(weight), share(len(means), part, parts)
    together = max(_TOGETHER // width, 1)
    for top in range(first, last, together):
        rows = range(top, min(top + together, last))
        for row in rows:
            means[row] = x[row * width] + row_mean(x, row * width, width, x[row * width], False)
        for row in rows:
            inverses[row] = 1 / math.sqrt(
                row_mean(x, row * width, width, means[row], True) + epsilon
            )
        for row in rows:
            mean, inverse = means[row], inverses[row]
            for c in range(0, width, LANES):
                i, count = row * width + c, width - c
                prefetch(x, i + together * width)
                normal = (load(x, i, count) - mean) * inverse
                write(out, i, count, fma(normal, load(weight, c, count), load(bias, c, count)))


@helper
def _gather(
    table: Floats, totals: Doubles, i: int, count: int, value: Vector, is_first: bool, is_last: bool
) -> None:
    total = value if is_first else value + load(table, i, count)
    store(table, i, count, total)
    if is_last:
        add_to(totals, i, count, total)


@kernel
def layer_norm_grads(
    part: int,
    parts: int,
    dout: Floats,
    x: Floats,
    weight: Floats,
    means: Floats,
    inverses: Floats,
    out: Floats,
    totals: Doubles,
    scratch: Floats,
) -> None:
    """Scratch sums the parameters' gradients over 64 rows at a time, and `totals` over all."""
    table, totals = own(scratch, part, parts), own(totals, part, parts)
    width, (first, last) = len(weight), share(len(means), part, parts)
    for sample in range(first, last):
        start, mean, inverse = sample * width, splat(x, means[sample]), splat(x, inverses[sample])
        is_first = (sample - first) % 64 == 0
        is_last = (sample - first) % 64 == 63 or sample == last - 1
        total = products = splat(x, 0)
        for c in range(0, width, LANES):
            count = width - c
            grad = read(dout, start + c, count)
            normal = (read(x, start + c, count) - mean) * inverse
            scaled = grad * load(weight, c, count)
            total, products = total + scaled, fma(scaled, normal, products)
            _gather(table, totals, c, count, grad * normal, is_first, is_last)
            _gather(table, totals, width + c, count, grad, is_first, is_last)
        shift, slope = (splat(x, lane_sum(total) / width), splat(x, lane_sum(products) / width))
        for c in range(0, width, LANES):
            count = width - c
            trend = fma((load(x, start + c, count) - mean) * inverse, slope, shift)
            write(
                out,
                start + c,
                count,
                (load(dout, start + c, count) * load(weight, c, count) - trend) * inverse,
            )
