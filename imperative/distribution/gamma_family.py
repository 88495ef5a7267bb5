"""The gamma distribution, its special cases, and the proportions of gamma draws."""

import math
from collections.abc import Sequence

from imperative.core.dtypes import finfo
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.distribution.base import ExponentialFamily, register_kl
from imperative.distribution.parameters import (
    Value,
    as_tensor,
    broadcast_parameters,
    drawn_like,
    positive,
    with_batch_shape,
    with_classes,
)
from imperative.ops import draws
from imperative.ops.classification import softmax
from imperative.ops.creation import in_dtype_of
from imperative.ops.joining import stack
from imperative.ops.special import xlogy


def _above_zero(x: Tensor) -> Tensor:
    """So that a draw that has underflowed still has a finite `log_prob`."""
    return x.clip(min=float(finfo(dtype_of(x)).tiny))


def _log_gamma_draw(concentration: Tensor, shape: Shape) -> Tensor:
    """For a small concentration the draw itself would underflow (Marsaglia and Tsang, 2000)."""
    boosted = draws.standard_gamma(with_batch_shape(concentration + 1, shape))
    return boosted.log() - drawn_like(concentration, draws.exponential, shape) / concentration


class Gamma(ExponentialFamily):
    """The gamma distribution over `x >= 0`, whose mean is `concentration / rate`.

    Its density is proportional to `x ** (concentration - 1) * exp(-rate * x)`. The parameters are
    positive, and broadcast to the batch shape.
    """

    def __init__(self, concentration: Value, rate: Value) -> None:
        self.concentration, self.rate = broadcast_parameters(concentration, rate)
        positive(self.concentration, "a concentration")
        super().__init__(shape_of(positive(self.rate, "a rate")))

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        shapes = with_batch_shape(self.concentration, self._extend_shape(shape))
        return _above_zero(draws.standard_gamma(shapes) / self.rate)

    def log_prob(self, value: Value) -> Tensor:
        is_outside = (x := in_dtype_of(self.rate, value)) < 0
        x, a = is_outside.where(1, x), self.concentration
        inside = xlogy(a - 1, x) - self.rate * x + (a * self.rate.log() - a.gammaln())
        return is_outside.where(-math.inf, inside)

    def cdf(self, value: Value) -> Tensor:
        return self.concentration.gammainc((self.rate * in_dtype_of(self.rate, value)).clip(min=0))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + a.gammaln() + (1 - a) * a.digamma() - self.rate.log()


@register_kl(Gamma, Gamma)
def _gamma_kl(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() + b.gammaln() - a.gammaln() + a * (ratio - 1) - b * ratio.log()


class Chi2(Gamma):
    """The chi-squared distribution, `Gamma(df / 2, 0.5)`, with `df` degrees of freedom.

    It is that of the sum of the squares of `df` standard normal draws.
    """

    def __init__(self, df: Value) -> None:
        self.df = positive(as_tensor(df), "df")
        super().__init__(self.df / 2, 0.5)


class Exponential(ExponentialFamily):
    """The exponential distribution, with the density `rate * exp(-rate * x)` for `x >= 0`.

    Its mean is `1 / rate`, and the batch has the shape of `rate`.
    """

    def __init__(self, rate: Value) -> None:
        self.rate = positive(as_tensor(rate), "a rate")
        super().__init__(shape_of(self.rate))

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return drawn_like(self.rate, draws.exponential, self._extend_shape(shape)) / self.rate

    def log_prob(self, value: Value) -> Tensor:
        x = in_dtype_of(self.rate, value)
        return (x < 0).where(-math.inf, self.rate.log() - self.rate * x)

    def cdf(self, value: Value) -> Tensor:
        return -(-self.rate * in_dtype_of(self.rate, value).clip(min=0)).expm1()

    def icdf(self, value: Value) -> Tensor:
        return -(-in_dtype_of(self.rate, value)).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


@register_kl(Exponential, Exponential)
def _exponential_kl(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - 1 - ratio.log()


class Dirichlet(ExponentialFamily):
    """The Dirichlet distribution, over vectors of positive numbers that sum to 1.

    Its density is proportional to `prod(x ** (concentration - 1))`. `concentration` is `[..., d]`:
    the leading axes are the batch, and an event is `[d]`.

    >>> Dirichlet([1.0, 1.0, 2.0]).mean.tolist()
    [0.25, 0.25, 0.5]
    """

    def __init__(self, concentration: Value) -> None:
        self.concentration = positive(with_classes(concentration), "a concentration")
        shape = shape_of(self.concentration)
        super().__init__(shape[:-1], shape[-1:])

    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    def _log_beta(self) -> Tensor:
        return self.concentration.gammaln().sum(-1) - self.concentration.sum(-1).gammaln()

    def _mean_logs(self) -> Tensor:
        return self.concentration.digamma() - self._total().digamma()

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total()

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self._total() + 1)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return _above_zero(softmax(_log_gamma_draw(self.concentration, self._extend_shape(shape))))

    def log_prob(self, value: Value) -> Tensor:
        is_outside = (x := in_dtype_of(self.concentration, value)) < 0
        terms = is_outside.where(-math.inf, xlogy(self.concentration - 1, is_outside.where(1, x)))
        return terms.sum(-1) - self._log_beta()

    def entropy(self) -> Tensor:
        return self._log_beta() - ((self.concentration - 1) * self._mean_logs()).sum(-1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet_kl(p: Dirichlet, q: Dirichlet) -> Tensor:
    gap = ((p.concentration - q.concentration) * p._mean_logs()).sum(-1)
    return gap + q._log_beta() - p._log_beta()


class Beta(ExponentialFamily):
    """The beta distribution over the numbers from 0 to 1, whose mean is `alpha / (alpha + beta)`.

    Its density is proportional to `x ** (alpha - 1) * (1 - x) ** (beta - 1)`. The parameters are
    positive, and broadcast to the batch shape.
    """

    def __init__(self, alpha: Value, beta: Value) -> None:
        self.alpha, self.beta = broadcast_parameters(alpha, beta)
        positive(self.alpha, "alpha")
        super().__init__(shape_of(positive(self.beta, "beta")))

    def _pair(self) -> Dirichlet:
        """That of (x, 1 - x)."""
        return Dirichlet(stack([self.alpha, self.beta], -1))

    @property
    def mean(self) -> Tensor:
        return self.alpha / (self.alpha + self.beta)

    @property
    def variance(self) -> Tensor:
        return self._pair().variance[..., 0]

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        below_one = 1 - float(finfo(dtype_of(self.alpha)).eps) / 2
        return self._pair().rsample(shape)[..., 0].clip(max=below_one)

    def log_prob(self, value: Value) -> Tensor:
        x = in_dtype_of(self.alpha, value)
        return self._pair().log_prob(stack([x, 1 - x], -1))

    def entropy(self) -> Tensor:
        return self._pair().entropy()


@register_kl(Beta, Beta)
def _beta_kl(p: Beta, q: Beta) -> Tensor:
    return _dirichlet_kl(p._pair(), q._pair())
