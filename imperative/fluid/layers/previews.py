"""Functions of Paddle 2 that 1.8 had already, with the arguments that they had then."""

from collections.abc import Sequence
from typing import Any

from imperative.core.arguments import Ints
from imperative.core.dtypes import DTypeLike, is_floating
from imperative.core.tensor import Tensor, dtype_of
from imperative.fluid.layers.variables import fill_constant, gaussian_random, stored_in
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.ops import creation, random, rearranging

__all__ = [
    "addcmul",
    "addmm",
    "allclose",
    "arange",
    "bmm",
    "clamp",
    "cross",
    "diag_embed",
    "dist",
    "dot",
    "flip",
    "full",
    "full_like",
    "index_sample",
    "index_select",
    "kron",
    "log1p",
    "log_softmax",
    "logsumexp",
    "meshgrid",
    "nonzero",
    "randint",
    "randn",
    "randperm",
    "roll",
    "t",
    "trace",
    "tril",
    "triu",
]

bmm, dot = operator(Tensor.bmm), operator(Tensor.dot)
dist, t = operator(Tensor.dist), operator(Tensor.t)
diag_embed, index_sample = operator(Tensor.diag_embed), operator(Tensor.index_sample)
arange = operator(creation.arange)


@operator
def addcmul(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, value: float = 1.0, out: Tensor | None = None
) -> Tensor:
    """`input + value * tensor1 * tensor2`, element by element. The operands broadcast."""
    return stored_in(out, input + tensor1 * tensor2 * value)


@operator
def addmm(input: Tensor, x: Tensor, y: Tensor, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    """`beta * input + alpha * (x @ y)`, for matrices. In today's `addmm`, `beta` comes first."""
    return input.addmm(x, y, beta, alpha)


@operator
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(input - other) <= atol + rtol * abs(other)` everywhere, as a bool tensor `[1]`.

    With `equal_nan`, two NaNs count as close.
    """
    return input.allclose(other, rtol, atol, equal_nan)


@operator
def clamp(input: Tensor, min: Any = None, max: Any = None, output: Tensor | None = None) -> Tensor:
    """Limit each element to the range from `min` to `max`: today's `clip`.

    The result is also stored in `output`, if given.
    """
    return stored_in(output, input.clip(min, max))


@operator
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross products of the 3-vectors along `dim`, by default the first axis of size 3."""
    return input.cross(other) if dim is None else input.cross(other, dim)


@operator
def flip(input: Tensor, dims: Ints) -> Tensor:
    """Reverse the order of the entries along each axis in `dims`."""
    return input.flip(dims)


@operator
def roll(input: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    """Shift the entries by `shifts` along `dims`. Those that pass the end come in at the start.

    With no `dims`, it shifts the flattened tensor and restores the shape.
    """
    return input.roll(shifts, dims)


@operator
def index_select(input: Tensor, index: Tensor, dim: int = 0) -> Tensor:
    """The slices of `input` along `dim` at the positions in the vector `index`."""
    return input.index_select(index, dim)


@operator
def kron(x: Tensor, y: Tensor, out: Tensor | None = None) -> Tensor:
    """The Kronecker product: a block `x[i, j] * y` for each element of `x`, so sizes multiply."""
    return stored_in(out, x.kron(y))


@operator
def log1p(x: Tensor, out: Tensor | None = None) -> Tensor:
    """`log(1 + x)` for each element, which stays accurate near 0."""
    return stored_in(out, x.log1p())


@operator
def log_softmax(input: Tensor, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """`log(softmax(input))` along `axis`, by default the last, after conversion to `dtype`."""
    return F.log_softmax(input, -1 if axis is None else axis, dtype)


@operator
def logsumexp(
    x: Tensor, dim: Ints | None = None, keepdim: bool = False, out: Tensor | None = None
) -> Tensor:
    """`log(sum(exp(x)))` over the axes `dim`, by default all, computed without overflow."""
    return stored_in(out, x.logsumexp(dim, keepdim))


@operator
def meshgrid(input: Sequence[Tensor]) -> list[Tensor]:
    """Broadcast a list of `k` vectors to `k` grids, of which grid `i` varies along axis `i`."""
    return rearranging.meshgrid(*input)


@operator
def nonzero(input: Tensor, as_tuple: bool = False) -> Any:
    """The positions of the nonzero elements, as int64 `[count, ndim]`.

    With `as_tuple`, it returns a column `[count, 1]` for each axis instead.
    """
    found = input.nonzero()
    return tuple(found.split(input.ndim, 1)) if as_tuple else found


@operator
def trace(
    input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, out: Tensor | None = None
) -> Tensor:
    """The sums of the diagonals of the matrices along `dim1` and `dim2`.

    A positive `offset` chooses a diagonal above the main one.
    """
    return stored_in(out, input.trace(offset, dim1, dim2))


@operator
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Keep the lower triangle of the last two axes, and zero the rest.

    Element `[i, j]` is kept if `j - i <= diagonal`.
    """
    return input.tril(diagonal)


@operator
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Keep the upper triangle of the last two axes, and zero the rest.

    Element `[i, j]` is kept if `j - i >= diagonal`.
    """
    return input.triu(diagonal)


def _made(value: Tensor, out: Tensor | None, stop_gradient: bool) -> Tensor:
    """Tensors go on the current device, so these functions' `device` is only a hint."""
    result = stored_in(out, value)
    if is_floating(dtype_of(result)):
        result.stop_gradient = stop_gradient
    return result


@operator
def full(
    shape: Ints,
    fill_value: float | Tensor,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    stop_gradient: bool = True,
) -> Tensor:
    """A tensor of `shape` that is filled with `fill_value`, by default as float32."""
    return _made(fill_constant(shape, dtype or "float32", fill_value), out, stop_gradient)


@operator
def full_like(
    input: Tensor,
    fill_value: float,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    stop_gradient: bool = True,
) -> Tensor:
    """A tensor with the shape of `input` that is filled with `fill_value`.

    Unlike in today's `full_like`, the dtype is float32 by default, whatever that of `input` is.
    """
    return _made(creation.full_like(input, fill_value, dtype or "float32"), out, stop_gradient)


@operator
def randn(
    shape: Ints,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    stop_gradient: bool = True,
) -> Tensor:
    """A tensor of `shape` with standard normal draws, by default as float32."""
    return _made(gaussian_random(shape, dtype=dtype or "float32"), out, stop_gradient)


@operator
def randint(
    low: int,
    high: int | None = None,
    shape: Ints | None = None,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    stop_gradient: bool = False,
    seed: int = 0,
) -> Tensor:
    """Random integers from `low` up to but not including `high`, or from 0 up to a lone `low`.

    The shape is `[1]` and the dtype int64 by default. A `seed` other than 0 fixes the values.
    """
    bounds = (0, low) if high is None else (low, high)
    draws = random.uniform([1] if shape is None else shape, "float64", *bounds, seed)
    return stored_in(out, draws.floor().astype(dtype or "int64"))


@operator
def randperm(
    n: int,
    out: Tensor | None = None,
    dtype: DTypeLike = "int64",
    device: str | None = None,
    stop_gradient: bool = True,
    seed: int = 0,
) -> Tensor:
    """The integers from 0 to `n - 1` in a random order. A `seed` other than 0 fixes the order."""
    return stored_in(out, random.uniform([n], "float64", 0, 1, seed).argsort().astype(dtype))
