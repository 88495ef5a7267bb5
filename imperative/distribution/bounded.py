"""The uniform distribution, and its exponential tilt."""

import math
from collections.abc import Callable, Sequence

from imperative.core.arguments import number
from imperative.core.dtypes import FLOAT64
from imperative.core.modes import no_grad
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.distribution.base import Distribution, register_kl
from imperative.distribution.parameters import (
    Value,
    as_vector,
    broadcast_parameters,
    clipped,
    drawn_like,
    not_negative,
    probability,
)
from imperative.ops.creation import in_dtype_of, on_device_of
from imperative.ops.draws import open_uniform
from imperative.ops.random import uniform


class Uniform(Distribution):
    """The uniform distribution, with the density `1 / (high - low)` between `low` and `high`.

    The bounds broadcast to the batch shape. As in Paddle, the density at the two ends is 0.
    """

    def __init__(self, low: Value, high: Value, name: str | None = None) -> None:
        self.low, self.high = broadcast_parameters(low, high)
        not_negative(self._width(), "high - low")
        super().__init__(shape_of(self.low))

    def _width(self) -> Tensor:
        return self.high - self.low

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return self._width().square() / 12

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Tensor:
        """Draws with no gradient. A `seed` other than 0 gives the same ones every time."""
        with no_grad(), on_device_of(self.low):
            if not seed:
                return self.rsample(shape)
            return self.icdf(uniform(self._extend_shape(shape), dtype_of(self.low), seed=seed))

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(drawn_like(self.low, open_uniform, self._extend_shape(shape)))

    def log_prob(self, value: Value) -> Tensor:
        x = in_dtype_of(self.low, value)
        is_outside = (x <= self.low) | (x >= self.high)
        return is_outside.where(-math.inf, x.isnan().where(x, -self._width().log()))

    def cdf(self, value: Value) -> Tensor:
        return ((in_dtype_of(self.low, value) - self.low) / self._width()).clip(0, 1)

    def icdf(self, value: Value) -> Tensor:
        return self.low.lerp(self.high, in_dtype_of(self.low, value))

    def entropy(self) -> Tensor:
        return self._width().log()


@register_kl(Uniform, Uniform)
def _uniform_kl(p: Uniform, q: Uniform) -> Tensor:
    return ((p.low < q.low) | (p.high > q.high)).where(math.inf, q.entropy() - p.entropy())


class ContinuousBernoulli(Distribution):
    """The continuous Bernoulli distribution, over the numbers from 0 to 1.

    Its density is proportional to `probs ** x * (1 - probs) ** (1 - x)`. The batch has the shape of
    `probs`, or `(1,)` for a Python number. The closed forms are `0 / 0` at `probs = 0.5`, so series
    replace them where `probs` is between the two `lims`.
    """

    def __init__(self, probs: Value, lims: Sequence[float] = (0.499, 0.501)) -> None:
        self.probs: Tensor = probability(as_vector(probs))
        low, high = lims
        self.lims = number(low, "lims[0]", 0, 0.5), number(high, "lims[1]", 0.5, 1)
        super().__init__(shape_of(self.probs))

    def _slope(self) -> Tensor:
        """Of the density's logarithm. In float64, since the closed forms cancel."""
        return clipped(self.probs).astype(FLOAT64).logit()

    def _either(self, closed: Callable[[Tensor], Tensor], *series: Tensor | float) -> Tensor:
        """A function of the slope, by its closed form or by its series from the constant up."""
        slope, is_near = self._slope(), (self.probs >= self.lims[0]) & (self.probs <= self.lims[1])
        near = sum(slope**n * term for n, term in enumerate(series))
        return is_near.where(near, closed(is_near.where(1, slope)))

    def _rounded(self, x: Tensor) -> Tensor:
        return x.astype(dtype_of(self.probs))

    def _wide(self, value: Value) -> Tensor:
        return in_dtype_of(self.probs, value).astype(FLOAT64)

    def _log_normalizer(self) -> Tensor:
        return self._either(lambda t: (t.expm1() / t).log(), 0, 1 / 2, 1 / 24, 0, -1 / 2880)

    def _mean(self) -> Tensor:
        return self._either(lambda t: -1 / (-t).expm1() - 1 / t, 1 / 2, 1 / 12, 0, -1 / 720)

    @property
    def mean(self) -> Tensor:
        return self._rounded(self._mean())

    @property
    def variance(self) -> Tensor:
        series = 1 / 12, 0, -1 / 240, 0, 1 / 6048
        return self._rounded(self._either(lambda t: t**-2 - (2 * (t / 2).sinh()) ** -2, *series))

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(drawn_like(self.probs, open_uniform, self._extend_shape(shape)))

    def log_prob(self, value: Value) -> Tensor:
        x = self._wide(value)
        inside = self._slope() * x - self._log_normalizer()
        return self._rounded(((x < 0) | (x > 1)).where(-math.inf, inside))

    def cdf(self, value: Value) -> Tensor:
        x = self._wide(value).clip(0, 1)
        series = x, x * (x - 1) / 2, x * (x - 1) * (2 * x - 1) / 12
        return self._rounded(self._either(lambda t: (t * x).expm1() / t.expm1(), *series))

    def icdf(self, value: Value) -> Tensor:
        p = self._wide(value)
        series = p, p * (1 - p) / 2, p * (1 - p) * (1 - 2 * p) / 6
        return self._rounded(self._either(lambda t: (p * t.expm1()).log1p() / t, *series))

    def entropy(self) -> Tensor:
        return self._rounded(self._log_normalizer() - self._slope() * self._mean())


@register_kl(ContinuousBernoulli, ContinuousBernoulli)
def _continuous_bernoulli_kl(p: ContinuousBernoulli, q: ContinuousBernoulli) -> Tensor:
    gap = (p._slope() - q._slope()) * p._mean()
    return p._rounded(gap + q._log_normalizer() - p._log_normalizer())
