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
    """Refill it from `min` up to `max`."""
    return _refilled(x, random.uniform, min, max, seed)


def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> Tensor:
    """Refill it from a normal distribution."""
    return _refilled(x, _normal, mean, std)


def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0, name: str | None = None) -> Tensor:
    """Refill it with numbers whose logarithms are normal, with this mean and deviation."""
    return _refilled(x, lambda shape, dtype: _normal(shape, dtype, mean, std).exp())


def exponential_(x: Tensor, lam: float = 1.0, name: str | None = None) -> Tensor:
    """Refill it from the exponential distribution whose mean is 1 / lam."""
    return _refilled(x, draws.exponential, lam)


def cauchy_(x: Tensor, loc: float = 0, scale: float = 1, name: str | None = None) -> Tensor:
    """Refill it from a Cauchy distribution."""
    return _refilled(x, draws.cauchy, loc, scale)


def geometric_(x: Tensor, probs: Tensor | float, name: str | None = None) -> Tensor:
    """Refill it with the numbers of trials up to a first success, of probability `probs`."""
    return _refilled(x, draws.geometric, probs)


def bernoulli_(x: Tensor, p: Any = 0.5, name: str | None = None) -> Tensor:
    """Refill it with ones, of probability `p`, and zeros."""
    return _refilled(x, lambda shape, _: random.bernoulli(zeros(shape), p) > 0)


def random_(
    x: Tensor,
    from_: int = 0,
    to: int | None = None,
    *,
    generator: random.Generator | None = None,
) -> Tensor:
    """Refill it with whole numbers from `from_` up to `to`, or given one bound, from 0 up to it."""
    if not isinstance(generator, random.Generator | None):
        raise op_error(TypeError, f"generator must be a Generator or None, got {generator!r}")
    low, high = (0, from_) if to is None and from_ else (from_, to)
    return _refilled(x, draws.whole_numbers, low, high)
