"""Group normalization with one group and no pixels, where each sample is one row."""

import math

from kernels_cpu.reduction import add_to
from kernels_cpu.runtime.kernel import Doubles, Floats, helper, kernel, own, share
from kernels_cpu.runtime.simd import LANES, Vector, fma, lane_sum, load, splat, store, widen
from kernels_cpu.runtime.streaming import read, write


@helper
def _gather(
    table: Floats, totals: Doubles, i: int, count: int, value: Vector, is_first: bool, is_last: bool
) -> None:
    total = value if is_first else value + load(table, i, count)
    store(table, i, count, total)
    if is_last:
        add_to(totals, i, count, total)


@helper
def _row_mean(x: Floats, start: int, count: int, origin: float, squared: bool) -> float:
    """The mean of the distances from `origin`."""
    total, whole = widen(splat(x, 0)), count - count % LANES
    for top in range(0, whole, 32 * LANES):
        block = splat(x, 0)
        for c in range(top, min(top + 32 * LANES, whole), LANES):
            distance = read(x, start + c, LANES) - origin
            block = fma(distance, distance, block) if squared else block + distance
        total += widen(block)
    rest = 0.0
    for c in range(whole, count):
        rest += (x[start + c] - origin) ** 2 if squared else x[start + c] - origin
    return (lane_sum(total) + rest) / count  # type: ignore[no-any-return]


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
    for sample in range(first, last):
        start = sample * width
        means[sample] = x[start] + _row_mean(x, start, width, x[start], False)
        inverses[sample] = 1 / math.sqrt(_row_mean(x, start, width, means[sample], True) + epsilon)
        mean, inverse = splat(x, means[sample]), splat(x, inverses[sample])
        for c in range(0, width, LANES):
            count = width - c
            normal = (load(x, start + c, count) - mean) * inverse
            write(out, start + c, count, fma(normal, load(weight, c, count), load(bias, c, count)))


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
