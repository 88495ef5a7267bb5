"""Counter-based random numbers: element i is a hash of the seed, the draw's number and i.

So the values do not depend on the number of threads. `state` is int64 [seed, draws so far], and
each function advances it. The hash is SplitMix64 (Steele, Lea and Flood, 2014).
"""

import math
from typing import Any

import numpy as np

from kernels_cpu.faults import DomainError
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.elementary import log, rint
from kernels_cpu.runtime.kernel import (
    Array,
    Doubles,
    Floats,
    Kernel,
    Offsets,
    helper,
    kernel,
    own,
    share,
    share_vectors,
)
from kernels_cpu.runtime.simd import (
    LANES,
    Vector,
    deinterleave,
    fma,
    interleave,
    load,
    narrow,
    sqrt,
    store,
    where,
)
from kernels_cpu.runtime.stand_ins import StandIn

Shape = tuple[int, ...]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MIX_1, _MIX_2 = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_BATCH = 512
# The series of cos(pi x) and sin(pi x) / x in x * x, from the highest power down.
_COSINE, _SINE = (
    tuple((-1) ** (n // 2) * math.pi**n / math.factorial(n) for n in range(top, -1, -2))
    for top in (20, 21)
)


@helper
def _hash(stream: Any, index: int) -> Any:
    z = np.uint64(stream) + np.uint64(index + 1) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * _MIX_1
    z = (z ^ (z >> np.uint64(27))) * _MIX_2
    return z ^ (z >> np.uint64(31))


@helper
def stream_of(state: Any) -> Any:
    return _hash(_hash(state[0], state[1]), state[0])


@helper
def fraction_bits(stream: Any, index: int) -> Any:
    """Uniform on [0, 2 ** 53)."""
    return np.int64(_hash(stream, index) >> np.uint64(11))


@helper
def unit(stream: Any, index: int) -> float:
    """Uniform on [0, 1)."""
    return float(fraction_bits(stream, index)) * 2.0**-53


@kernel
def _uniform(
    part: int, parts: int, out: Floats, state: Offsets, low: float, high: float, highest: float
) -> None:
    """`highest` is the number below `high` in the dtype of `out`, which rounding must not pass."""
    stream, (first, last) = stream_of(state), share(len(out), part, parts)
    for i in range(first, last):
        out[np.uint64(i)] = min(low + (high - low) * unit(stream, i), highest)


@kernel
def _dropout_mask(
    part: int, parts: int, out: Floats, state: Offsets, p: float, kept: float
) -> None:
    stream, (first, last) = stream_of(state), share(len(out), part, parts)
    for i in range(first, last):
        out[np.uint64(i)] = 0.0 if unit(stream, i) < p else kept


@helper
def _series(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    total = x * 0
    for coefficient in coefficients:
        total = fma(total, x, coefficient)
    return total


@kernel
def _normal(
    part: int, parts: int, out: Floats, state: Offsets, scratch: Doubles, mean: float, std: float
) -> None:
    """The Box-Muller transform, in float64, which makes a pair of values from a pair of draws."""
    stream, pairs = stream_of(state), own(scratch, part, parts)
    first, last = share_vectors(len(out), part, parts)
    for start in range(first, last, _BATCH):
        count = min(_BATCH, last - start)
        for i in range(count + count % 2):
            pairs[np.uint64(i)] = unit(stream, start + i)
        for i in range(0, count, 2 * LANES):
            u, v = deinterleave(load(pairs, i, LANES), load(pairs, i + LANES, LANES))
            halves = rint(2 * v)  # of a turn
            radius, rest = sqrt(-2 * log(1 - u)) * std, 2 * v - halves
            radius = where(halves == 1, -radius, radius)
            cosine, sine = _series(rest * rest, _COSINE), rest * _series(rest * rest, _SINE)
            low, high = interleave(radius * cosine + mean, radius * sine + mean)
            store(out, start + i, count - i, narrow(out, low))
            store(out, start + i + LANES, max(count - i - LANES, 0), narrow(out, high))


@helper
def _normal_cdf(x: float) -> float:
    return 0.5 * math.erfc(-x / math.sqrt(2))


@helper
def _normal_quantile(p: float) -> float:
    """Abramowitz and Stegun's formula 26.2.22, then two of Halley's steps."""
    tail = max(min(p, 1 - p), 1e-300)
    t = math.sqrt(-2 * math.log(tail))
    x = (2.30753 + 0.27061 * t) / (1 + (0.99229 + 0.04481 * t) * t) - t
    for _ in range(2):
        error = (_normal_cdf(x) - tail) * math.sqrt(math.tau) * math.exp(x * x / 2)
        x -= error / (1 + x * error / 2)
    return x if p < 0.5 else -x


@helper
def tails_of(mean: float, std: float, low: float, high: float) -> tuple[float, float, float]:
    scale = -std if low > mean else std  # mirror into the lower tail, where floats are dense
    return scale, _normal_cdf((low - mean) / scale), _normal_cdf((high - mean) / scale)


@helper
def between_tails(
    tails: tuple[float, float, float], fraction: float, mean: float, low: float, high: float
) -> float:
    """Inverts the distribution function, so a narrow interval costs no more than a wide one."""
    scale, start, stop = tails
    return min(max(mean + scale * _normal_quantile(start + (stop - start) * fraction), low), high)


@kernel
def _truncated_normal(
    part: int,
    parts: int,
    out: Floats,
    state: Offsets,
    mean: float,
    std: float,
    low: float,
    high: float,
) -> None:
    stream, (first, last) = stream_of(state), share(len(out), part, parts)
    tails = tails_of(mean, std, low, high)
    for i in range(first, last):
        out[i] = between_tails(tails, unit(stream, i), mean, low, high)


@kernel
def _count_draw(part: int, parts: int, state: Offsets) -> None:
    state[1] += 1


def _advance(state: Array) -> None:
    if isinstance(state, StandIn):
        _count_draw(1, state)
    else:
        state[1] += 1


def _draw(fill: Kernel, state: Array, shape: Shape, dtype: np.dtype[Any], *settings: Any) -> Array:
    out = pool.empty(shape, dtype)
    fill(threads.parts_for(8 * out.size), out.ravel(), state, *settings)
    _advance(state)
    return out


def just_below(high: float, low: float, dtype: np.dtype[Any]) -> float:
    return float(np.nextafter(dtype.type(high), dtype.type(low)))


@implements("uniform")
def uniform(state: Array, *, shape: Shape, dtype: np.dtype[Any], low: float, high: float) -> Array:
    return _draw(_uniform, state, shape, dtype, low, high, just_below(high, low, dtype))


@implements("dropout_mask")
def dropout_mask(
    state: Array, *, shape: Shape, dtype: np.dtype[Any], p: float, kept: float
) -> Array:
    """0 with probability `p`, and otherwise `kept`."""
    return _draw(_dropout_mask, state, shape, dtype, p, kept)


@implements("reserve_draw")
def reserve_draw(state: Array) -> Array:
    reserved = state.copy()
    _advance(state)
    return reserved


@implements("normal")
def normal(state: Array, *, shape: Shape, dtype: np.dtype[Any], mean: float, std: float) -> Array:
    scratch = pool.scratch(threads.COUNT, _BATCH, np.dtype(float))
    return _draw(_normal, state, shape, dtype, scratch, mean, std)


@implements("truncated_normal")
def truncated_normal(
    state: Array,
    *,
    shape: Shape,
    dtype: np.dtype[Any],
    mean: float,
    std: float,
    low: float,
    high: float,
) -> Array:
    return _draw(_truncated_normal, state, shape, dtype, mean, std, low, high)


def _numpy_generator(state: Array) -> np.random.Generator:
    generator = np.random.Generator(np.random.Philox(key=state.view(np.uint64)))
    state[1] += 1
    return generator


@implements("randint")
def randint(state: Array, *, shape: Shape, dtype: np.dtype[Any], low: int, high: int) -> Array:
    return _numpy_generator(state).integers(low, high, shape, dtype)


@implements("randperm")
def randperm(state: Array, *, count: int) -> Array:
    return _numpy_generator(state).permutation(count)


def _expect_between(x: Array, name: str, low: float, high: float) -> None:
    if (wrong := x[~((x >= low) & (x <= high))]).size:
        raise DomainError(f"{name} must be between {low:g} and {high:g}, got {wrong[0]!s}")


@implements("poisson")
def poisson(state: Array, rate: Array) -> Array:
    _expect_between(rate, "a Poisson distribution's rate", 0, 1e18)
    return np.asarray(_numpy_generator(state).poisson(rate), rate.dtype)


@implements("binomial")
def binomial(state: Array, count: Array, chance: Array) -> Array:
    _expect_between(count, "a binomial distribution's count", 0, 1e18)
    _expect_between(chance, "a binomial distribution's probability", 0, 1)
    return np.asarray(_numpy_generator(state).binomial(count.astype(np.int64), chance), np.int64)


@implements("standard_gamma")
def standard_gamma(state: Array, shape: Array) -> Array:
    """A draw that would underflow is the least normal number, whose logarithm is finite."""
    limits = np.finfo(shape.dtype)
    _expect_between(shape, "a gamma distribution's shape", limits.smallest_subnormal, limits.max)
    drawn = _numpy_generator(state).standard_gamma(shape)
    return np.asarray(np.maximum(drawn, limits.tiny), shape.dtype)
