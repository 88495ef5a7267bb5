"""Distributions of counts. Logarithms of factorials cancel, so they work in float64."""

import math
from collections.abc import Sequence

from imperative.core.arguments import integer
from imperative.core.dtypes import FLOAT64
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.distribution.base import Distribution, register_kl
from imperative.distribution.classes import drawn_classes
from imperative.distribution.parameters import (
    Value,
    as_tensor,
    as_vector,
    broadcast_parameters,
    drawn_like,
    not_negative,
    positive,
    probability,
    with_batch_shape,
    with_classes,
)
from imperative.ops import draws
from imperative.ops.checking import expect_values
from imperative.ops.creation import in_dtype_of, zeros_like
from imperative.ops.gathering import coordinates
from imperative.ops.special import xlogy

_LARGE_RATE = 100  # from here on, the series of a Poisson entropy is good to 1e-9
_MOST_EVENTS = 200  # below it, no more than these need be summed


def _wide(x: Tensor) -> Tensor:
    return x.astype(FLOAT64)


def _log_factorial(n: Tensor) -> Tensor:
    return (n + 1).gammaln()


def _counts_below(stop: int, like: Tensor) -> Tensor:
    """0, 1, 2... along a new first axis."""
    return coordinates(like, stop, 0, like.ndim + 1).astype(FLOAT64)


def _expected(log_probs: Tensor, terms: Tensor) -> Tensor:
    """Over the first axis. An impossible count does not count, nor in the gradient."""
    return (log_probs.exp() * (log_probs == -math.inf).where(0, terms)).sum(0)


def _binomial_log_prob(count: Tensor, chance: Tensor, k: Tensor) -> Tensor:
    is_outside = (k < 0) | (k > count)
    k = is_outside.where(0, k)
    ways = _log_factorial(count) - _log_factorial(k) - _log_factorial(count - k)
    return is_outside.where(-math.inf, ways + xlogy(k, chance) + xlogy(count - k, 1 - chance))


class Binomial(Distribution):
    """The number of successes in `total_count` trials, each with the probability `probs`.

    For `n` trials, the mass at `k` is `comb(n, k) * probs ** k * (1 - probs) ** (n - k)`. The
    parameters broadcast to the batch shape. `entropy` and `kl_divergence` read `total_count`, and
    sum over all the counts up to it.
    """

    def __init__(self, total_count: Value, probs: Value) -> None:
        self.total_count, chance = broadcast_parameters(total_count, as_tensor(probs))
        expect_values(self.total_count, lambda n: (n >= 0) & (n % 1 == 0), "is no count of trials")
        self.probs: Tensor = probability(chance)
        super().__init__(shape_of(chance))

    def _log_prob(self, k: Tensor) -> Tensor:
        return _binomial_log_prob(_wide(self.total_count), _wide(self.probs), k)

    def _support(self, like: Tensor) -> Tensor:
        return _counts_below(int(self.total_count.max()) + 1, like)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        counts = with_batch_shape(self.total_count, self._extend_shape(shape))
        return draws.binomial(counts, self.probs).astype(dtype_of(self.probs))

    def log_prob(self, value: Value) -> Tensor:
        return self._log_prob(in_dtype_of(_wide(self.probs), value)).astype(dtype_of(self.probs))

    def entropy(self) -> Tensor:
        log_probs = self._log_prob(self._support(self.probs))
        return _expected(log_probs, -log_probs).astype(dtype_of(self.probs))


@register_kl(Binomial, Binomial)
def _binomial_kl(p: Binomial, q: Binomial) -> Tensor:
    counts = p._support(p.probs + q.probs)
    own = p._log_prob(counts)
    return _expected(own, own - q._log_prob(counts)).astype(dtype_of(p.probs))


class Multinomial(Distribution):
    """How often each class comes up in `total_count` independent draws.

    `probs` is `[..., classes]`, and is divided by its sum over the classes. Its leading axes are
    the batch, and an event is a vector `[classes]` of counts `k`, whose mass is
    `total_count! * prod(probs ** k / k!)`.
    """

    def __init__(self, total_count: int, probs: Value) -> None:
        self.total_count = integer(total_count, "total_count", minimum=1)
        weights = not_negative(with_classes(probs), "a weight")
        self.probs: Tensor = weights / positive(weights.sum(-1, keepdim=True), "the weights' sum")
        super().__init__(shape_of(weights)[:-1], shape_of(weights)[-1:])

    @property
    def mean(self) -> Tensor:
        return self.probs * self.total_count

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        weights = with_batch_shape(self.probs.detach(), self._extend_shape(shape))
        drawn = drawn_classes(weights, self.total_count)
        counts = zeros_like(weights, "int64").put_along_axis(drawn, 1, -1, "add")
        return counts.astype(dtype_of(weights))

    def log_prob(self, value: Value) -> Tensor:
        """The log-probability of counts. As in Paddle, their own sum replaces `total_count`."""
        counts = in_dtype_of(chances := _wide(self.probs), value)
        terms = (xlogy(counts, chances) - _log_factorial(counts)).sum(-1)
        return (terms + _log_factorial(counts.sum(-1))).astype(dtype_of(self.probs))

    def entropy(self) -> Tensor:
        chances, counts = _wide(self.probs), _counts_below(self.total_count + 1, self.probs)
        log_probs = _binomial_log_prob(in_dtype_of(chances, self.total_count), chances, counts)
        terms = _expected(log_probs, _log_factorial(counts) - xlogy(counts, chances))
        return (terms.sum(-1) - math.lgamma(self.total_count + 1)).astype(dtype_of(self.probs))


def _poisson_log_prob(rate: Tensor, k: Tensor) -> Tensor:
    count = (k < 0).where(0, k)
    return (k < 0).where(-math.inf, xlogy(count, rate) - rate - _log_factorial(count))


class Poisson(Distribution):
    """The Poisson distribution, of a count `k` with the mass `exp(-rate) * rate ** k / k!`.

    `rate` is the mean. The batch has its shape, or `(1,)` for a Python number.
    """

    def __init__(self, rate: Value) -> None:
        self.rate = not_negative(as_vector(rate), "a rate")
        super().__init__(shape_of(self.rate))

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return draws.poisson(with_batch_shape(self.rate, self._extend_shape(shape)))

    def log_prob(self, value: Value) -> Tensor:
        rate = _wide(self.rate)
        return _poisson_log_prob(rate, in_dtype_of(rate, value)).astype(dtype_of(self.rate))

    def entropy(self) -> Tensor:
        is_large = (rate := _wide(self.rate)) >= _LARGE_RATE
        log_probs = _poisson_log_prob(is_large.where(1, rate), _counts_below(_MOST_EVENTS, rate))
        inverse = 1 / is_large.where(rate, 1)
        correction = inverse * (1 / 12 + inverse * (1 / 24 + inverse * (19 / 360)))
        series = (math.tau * math.e / inverse).log() / 2 - correction
        return is_large.where(series, _expected(log_probs, -log_probs)).astype(dtype_of(self.rate))


@register_kl(Poisson, Poisson)
def _poisson_kl(p: Poisson, q: Poisson) -> Tensor:
    own, other = _wide(p.rate), _wide(q.rate)
    return (xlogy(own, own) - xlogy(own, other) + other - own).astype(dtype_of(p.rate))


class Geometric(Distribution):
    """The number `k` of failures before a first success, with the mass `(1 - probs) ** k * probs`.

    `k` starts from 0, and the batch has the shape of `probs`.
    """

    def __init__(self, probs: Value) -> None:
        self.probs: Tensor = probability(positive(as_tensor(probs), "probs"))
        super().__init__(shape_of(self.probs))

    def _log_of_failing(self, times: Tensor) -> Tensor:
        return times * (-((times == 0) & (self.probs == 1)).where(0, self.probs)).log1p()

    @property
    def mean(self) -> Tensor:
        return (1 - self.probs) / self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draw as `sample` does. The draws are whole numbers, so their gradient is 0."""
        times = drawn_like(self.probs, draws.exponential, self._extend_shape(shape))
        is_sure = self.probs == 1
        return is_sure.where(0, times / -(-is_sure.where(0.5, self.probs)).log1p()).floor()

    def log_prob(self, value: Value) -> Tensor:
        k = in_dtype_of(self.probs, value)
        return (k < 0).where(-math.inf, self._log_of_failing(k) + self.probs.log())

    def log_pmf(self, k: Value) -> Tensor:
        """Another name for `log_prob`."""
        return self.log_prob(k)

    def pmf(self, k: Value) -> Tensor:
        """Another name for `prob`."""
        return self.prob(k)

    def cdf(self, k: Value) -> Tensor:
        """The probability of at most `k` failures."""
        return -self._log_of_failing((in_dtype_of(self.probs, k).floor() + 1).clip(min=0)).expm1()

    def entropy(self) -> Tensor:
        return -self.log_prob(self.mean)


@register_kl(Geometric, Geometric)
def _geometric_kl(p: Geometric, q: Geometric) -> Tensor:
    return p.log_prob(p.mean) - q.log_prob(p.mean)
