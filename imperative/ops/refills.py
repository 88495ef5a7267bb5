"""Methods that refill a tensor with random numbers, outside the gradient graph, and return it."""

from collections.abc import Callable
from typing import Any

from imperative.core.arguments import number
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops import draws, random
from imperative.ops.creation import on_device_of, zeros


def _refilled(x: Tensor, draw: Callable[..., Tensor], *parameters: Any) -> Tensor:
    with on_device_of(x):
        x.set_value(draw(shape_of(x), dtype_of(x), *parameters))
    return x


def _normal(shape: Any, dtype: Any, mean: float, std: float) -> Tensor:
    return random.randn(shape, dtype) * number(std, "std", low=0) + mean


def uniform_(
    x: Tensor, min: float = 0, max: float = 1, seed: int = 0, name: str | None = None
) -> Tensor:
    """Fill `x` with random numbers, uniform from `min` up to `max`, and return it."""
    return _refilled(x, random.uniform, min, max, seed)


def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> Tensor:
    """Fill `x` with random numbers from a normal distribution, and return it."""
    return _refilled(x, _normal, mean, std)


def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0, name: str | None = None) -> Tensor:
    """Fill `x` with `exp(z)`, for normal `z` with this `mean` and `std`, and return it."""
    return _refilled(x, lambda shape, dtype: _normal(shape, dtype, mean, std).exp())


def exponential_(x: Tensor, lam: float = 1.0, name: str | None = None) -> Tensor:
    """Fill `x` from the exponential distribution whose mean is `1 / lam`, and return it."""
    return _refilled(x, draws.exponential, lam)


def cauchy_(x: Tensor, loc: float = 0, scale: float = 1, name: str | None = None) -> Tensor:
    """Fill `x` with random numbers from a Cauchy distribution, and return it."""
    return _refilled(x, draws.cauchy, loc, scale)


def geometric_(x: Tensor, probs: Tensor | float, name: str | None = None) -> Tensor:
    """Fill `x` with random counts of the trials until a first success, and return it.

    Each trial succeeds with the probability `probs`. The successful one counts, so the least is 1.
    """
    return _refilled(x, draws.geometric, probs)


def bernoulli_(x: Tensor, p: Any = 0.5, name: str | None = None) -> Tensor:
    """Fill `x` with ones, each with the probability `p`, and otherwise zeros, and return it."""
    return _refilled(x, lambda shape, _: random.bernoulli(zeros(shape), p) > 0)


def random_(
    x: Tensor,
    from_: int = 0,
    to: int | None = None,
    *,
    generator: random.Generator | None = None,
) -> Tensor:
    """Fill `x` with random whole numbers from `from_` up to but not including `to`, and return it.

    Given one bound, they are from 0 up to that. Given none, they go as high as the dtype can count
    exactly.
    """
    if not isinstance(generator, random.Generator | None):
        raise op_error(TypeError, f"generator must be a Generator or None, got {generator!r}")
    low, high = (0, from_) if to is None and from_ else (from_, to)
    return _refilled(x, draws.whole_numbers, low, high)
