"""The five one-dimensional transforms of Winograd's F(4, 3), on vectors of channels.

Four outputs of a three-tap filter come from six products, one for each of the points 0, +-A, +-B
and infinity. The usual A = 1 and B = 2 would round several times as much as these do.

A transform takes a tuple of vectors and returns one. Applying it down the columns of a tile and
then along its rows gives the two-dimensional transform.
"""

from kernels_cpu.runtime.kernel import Floats, helper
from kernels_cpu.runtime.simd import LANES, Vector, fma, load, store

Vectors = tuple[Vector, ...]

A, B = 0.625, 1.5
_AA, _BB = A * A, B * B
# One over each point's Lagrange denominator.
_AT_0, _AT_A, _AT_B = 1 / (_AA * _BB), 0.5 / (_AA * (_AA - _BB)), 0.5 / (_BB * (_BB - _AA))


@helper
def three(array: Floats, start: int, step: int) -> Vectors:
    return (
        load(array, start, LANES),
        load(array, start + step, LANES),
        load(array, start + 2 * step, LANES),
    )


@helper
def six(array: Floats, start: int, step: int) -> Vectors:
    return (
        load(array, start, LANES),
        load(array, start + step, LANES),
        load(array, start + 2 * step, LANES),
        load(array, start + 3 * step, LANES),
        load(array, start + 4 * step, LANES),
        load(array, start + 5 * step, LANES),
    )


@helper
def put(array: Floats, start: int, step: int, vectors: Vectors) -> None:
    for vector in vectors:
        store(array, start, LANES, vector)
        start += step


@helper
def spread_input(d: Vectors) -> Vectors:
    even_a, odd_a = fma(-_BB, d[2], d[4]), fma(-_BB, d[1], d[3])
    even_b, odd_b = fma(-_AA, d[2], d[4]), fma(-_AA, d[1], d[3])
    return (
        fma(_AA * _BB, d[0], fma(-_AA - _BB, d[2], d[4])),
        fma(A, odd_a, even_a),
        fma(-A, odd_a, even_a),
        fma(B, odd_b, even_b),
        fma(-B, odd_b, even_b),
        fma(_AA * _BB, d[1], fma(-_AA - _BB, d[3], d[5])),
    )


@helper
def spread_filter(g: Vectors) -> Vectors:
    even_a, even_b = _AT_A * fma(_AA, g[2], g[0]), _AT_B * fma(_BB, g[2], g[0])
    return (
        _AT_0 * g[0],
        fma(_AT_A * A, g[1], even_a),
        fma(-_AT_A * A, g[1], even_a),
        fma(_AT_B * B, g[1], even_b),
        fma(-_AT_B * B, g[1], even_b),
        g[2],
    )


@helper
def gather_output(m: Vectors) -> Vectors:
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return (
        m[0] + even_a + even_b,
        fma(A, odd_a, B * odd_b),
        fma(_AA, even_a, _BB * even_b),
        fma(_AA * A, odd_a, fma(_BB * B, odd_b, m[5])),
    )


@helper
def spread_output(y: Vectors) -> Vectors:
    """The transpose of `gather_output`."""
    even_a, odd_a = fma(_AA, y[2], y[0]), fma(_AA, y[3], y[1])
    even_b, odd_b = fma(_BB, y[2], y[0]), fma(_BB, y[3], y[1])
    return (
        y[0],
        fma(A, odd_a, even_a),
        fma(-A, odd_a, even_a),
        fma(B, odd_b, even_b),
        fma(-B, odd_b, even_b),
        y[3],
    )


@helper
def gather_filter(u: Vectors) -> Vectors:
    """The transpose of `spread_filter`."""
    even_a, even_b = _AT_A * (u[1] + u[2]), _AT_B * (u[3] + u[4])
    return (
        fma(_AT_0, u[0], even_a + even_b),
        fma(_AT_A * A, u[1] - u[2], _AT_B * B * (u[3] - u[4])),
        fma(_AA, even_a, fma(_BB, even_b, u[5])),
    )
