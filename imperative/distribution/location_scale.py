"""Distributions of `loc + scale * z` for a standard z, and the log-normal."""

import math
from collections.abc import Sequence

import numpy as np

from imperative.core.dtypes import FLOAT64, is_complex
from imperative.core.modes import no_grad
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.distribution.base import Distribution, register_kl
from imperative.distribution.parameters import (
    Value,
    broadcast_parameters,
    drawn_like,
    not_negative,
    positive,
    with_batch_shape,
)
from imperative.distribution.transformed import TransformedDistribution
from imperative.distribution.transforms import ExpTransform
from imperative.ops import draws, random
from imperative.ops.creation import in_dtype_of, on_device_of


class _LocationScale(Distribution):
    """A subclass describes z."""

    def __init__(self, loc: Value, scale: Value) -> None:
        self.loc, spread = broadcast_parameters(loc, scale)
        self.scale = not_negative(
            spread.real() if is_complex(dtype_of(spread)) else spread, "a scale"
        )
        super().__init__(shape_of(self.loc))

    def _draw(self, shape: Shape) -> Tensor:
        return self._quantile(drawn_like(self.loc, draws.open_uniform, shape))

    def _log_density(self, z: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def _below(self, z: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def _quantile(self, p: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def _standardized(self, value: Value) -> Tensor:
        return (in_dtype_of(self.loc, value) - self.loc) / self.scale

    @property
    def mean(self) -> Tensor:
        return self.loc

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * self._draw(self._extend_shape(shape))

    def log_prob(self, value: Value) -> Tensor:
        return self._log_density(self._standardized(value)) - self.scale.log()

    def cdf(self, value: Value) -> Tensor:
        return self._below(self._standardized(value))

    def icdf(self, value: Value) -> Tensor:
        return self.loc + self.scale * self._quantile(in_dtype_of(self.loc, value))


class Normal(_LocationScale):
    """The Gaussian with mean `loc` and standard deviation `scale`.

    Its density is `exp(-z * z / 2) / (scale * sqrt(2 * pi))`, for `z = (x - loc) / scale`. The
    parameters broadcast to the batch shape. With a complex `loc`, the real and imaginary parts are
    independent, and each has half of the variance.

    >>> Normal([0.0, 5.0], 2.0).sample([3]).shape
    [3, 2]
    >>> round(Normal(0.0, 1.0).prob(to_tensor(0.0)).item(), 4)
    0.3989
    """

    def __init__(self, loc: Value | complex, scale: Value, name: str | None = None) -> None:
        super().__init__(loc, scale)  # type: ignore[arg-type]
        self._parts = 2 if is_complex(dtype_of(self.loc)) else 1

    def _draw(self, shape: Shape) -> Tensor:
        return drawn_like(self.loc, random.randn, shape)

    def _below(self, z: Tensor) -> Tensor:
        return ((z.astype(FLOAT64) / math.sqrt(2)).erf() / 2 + 0.5).astype(dtype_of(z))

    def _quantile(self, p: Tensor) -> Tensor:
        return ((2 * p.astype(FLOAT64) - 1).erfinv() * math.sqrt(2)).astype(dtype_of(p))

    def _energy(self, z: Tensor) -> Tensor:
        return z.square() * 0.5 if self._parts == 1 else z.abs().square()

    def _log_width(self) -> Tensor:
        """Minus the logarithm of the density at the mean."""
        return self.scale.log() * self._parts + math.log(math.tau / self._parts) * self._parts / 2

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Tensor:
        """Draws with no gradient. A `seed` other than 0 gives the same ones every time."""
        with no_grad(), on_device_of(self.loc):
            if not seed:
                return self.rsample(shape)
            where = self._extend_shape(shape), dtype_of(self.loc), random.state_for(seed)
            z = random.draw(random.Normal, *where, mean=0.0, std=self._parts**-0.5)
            return self.loc + self.scale * z

    def log_prob(self, value: Value) -> Tensor:
        return -self._energy(self._standardized(value)) - self._log_width()

    def entropy(self) -> Tensor:
        return self._log_width() + self._parts / 2


@register_kl(Normal, Normal)
def _normal_kl(p: Normal, q: Normal) -> Tensor:
    if p._parts != q._parts:
        raise TypeError("kl_divergence: one Normal is complex and one is real; convert its loc")
    ratio = p.scale / q.scale
    return (
        p._energy((p.loc - q.loc) / q.scale) + ((ratio.square() - 1) / 2 - ratio.log()) * p._parts
    )


class LogNormal(TransformedDistribution):
    """The distribution of `exp(x)`, for `x` from `Normal(loc, scale)`."""

    _base: Normal

    def __init__(self, loc: Value, scale: Value) -> None:
        super().__init__(Normal(loc, scale), [ExpTransform()])
        self.loc, self.scale = self._base.loc, self._base.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self._base.variance / 2).exp()

    @property
    def variance(self) -> Tensor:
        return self._base.variance.expm1() * self.mean.square()

    def log_prob(self, value: Value) -> Tensor:
        is_outside = (x := in_dtype_of(self.loc, value)) <= 0
        return is_outside.where(-math.inf, super().log_prob(is_outside.where(1, x)))

    def entropy(self) -> Tensor:
        return self._base.entropy() + self.loc


@register_kl(LogNormal, LogNormal)
def _log_normal_kl(p: LogNormal, q: LogNormal) -> Tensor:
    return _normal_kl(p._base, q._base)


class Laplace(_LocationScale):
    """The Laplace distribution, with the density `exp(-abs(x - loc) / scale) / (2 * scale)`.

    The parameters broadcast to the batch shape.
    """

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _below(self, z: Tensor) -> Tensor:
        tail = (z < 0).where(z, -z).exp() / 2  # abs would have no slope at 0
        return (z < 0).where(tail, 1 - tail)

    def _quantile(self, p: Tensor) -> Tensor:
        z = (2 * (p < 0.5).where(p, 1 - p)).log()
        return (p < 0.5).where(z, -z)

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def entropy(self) -> Tensor:
        return (2 * self.scale).log() + 1


@register_kl(Laplace, Laplace)
def _laplace_kl(p: Laplace, q: Laplace) -> Tensor:
    gap, ratio = (p.loc - q.loc).abs(), p.scale / q.scale
    return ratio * (-gap / p.scale).exp() + gap / q.scale - ratio.log() - 1


class Cauchy(_LocationScale):
    """The Cauchy distribution, whose median is `loc`. It has no mean and no variance.

    Its density is `1 / (pi * scale * (1 + z * z))`, for `z = (x - loc) / scale`. The parameters
    broadcast to the batch shape.
    """

    def __init__(self, loc: Value, scale: Value, name: str | None = None) -> None:
        super().__init__(loc, scale)

    def _draw(self, shape: Shape) -> Tensor:
        return drawn_like(self.loc, draws.cauchy, shape)

    def _log_density(self, z: Tensor) -> Tensor:
        return -2 * z.hypot(1).log() - math.log(math.pi)

    def _below(self, z: Tensor) -> Tensor:
        return in_dtype_of(z, 1).atan2(-z) / math.pi

    def _quantile(self, p: Tensor) -> Tensor:
        return ((p.astype(FLOAT64) - 0.5) * math.pi).tan().astype(dtype_of(p))

    @property
    def mean(self) -> Tensor:
        """Raises `ValueError`, since the distribution has no mean."""
        raise ValueError("a Cauchy distribution has no mean; its median is loc")

    @property
    def variance(self) -> Tensor:
        """Raises `ValueError`, since the distribution has no variance."""
        raise ValueError("a Cauchy distribution has no variance")

    def sample(self, shape: Sequence[int] = (), name: str | None = None) -> Tensor:
        return super().sample(shape)

    def rsample(self, shape: Sequence[int] = (), name: str | None = None) -> Tensor:
        return super().rsample(shape)

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


@register_kl(Cauchy, Cauchy)
def _cauchy_kl(p: Cauchy, q: Cauchy) -> Tensor:
    distance = (p.scale - q.scale).square() + (p.loc - q.loc).square()
    return (distance / (4 * p.scale * q.scale)).log1p()


class Gumbel(_LocationScale):
    """The Gumbel distribution of maxima, whose mode is `loc`.

    Its density is `exp(-z - exp(-z)) / scale`, for `z = (x - loc) / scale`. The parameters
    broadcast to the batch shape.
    """

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _below(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _quantile(self, p: Tensor) -> Tensor:
        return -(-p.log()).log()

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * np.euler_gamma

    @property
    def variance(self) -> Tensor:
        return (self.scale * math.pi).square() / 6

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + np.euler_gamma)


class StudentT(_LocationScale):
    """Student's t distribution with `df` degrees of freedom, times `scale`, plus `loc`.

    Its density is proportional to `(1 + z * z / df) ** (-(df + 1) / 2)`, for
    `z = (x - loc) / scale`. The parameters broadcast to the batch shape. The mean and variance are
    NaN for `df <= 1`, and the variance is infinite for `1 < df <= 2`.
    """

    def __init__(self, df: Value, loc: Value, scale: Value, name: str | None = None) -> None:
        freedom, *others = broadcast_parameters(df, loc, scale)
        self.df = positive(freedom, "df")
        super().__init__(*others)

    def _draw(self, shape: Shape) -> Tensor:
        half = self.df / 2
        gamma = draws.standard_gamma(with_batch_shape(half, shape))
        return drawn_like(self.loc, random.randn, shape) * half.sqrt() / gamma.sqrt()

    def _log_width(self) -> Tensor:
        df = self.df.astype(FLOAT64)  # the terms cancel
        width = (df * math.pi).log() / 2 + (df / 2).gammaln() - (df / 2 + 0.5).gammaln()
        return width.astype(dtype_of(self.df))

    def _log_density(self, z: Tensor) -> Tensor:
        return (self.df + 1) / -2 * (z.square() / self.df).log1p() - self._log_width()

    @property
    def mean(self) -> Tensor:
        return (self.df > 1).where(self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        is_finite = self.df > 2
        finite = self.scale.square() * self.df / is_finite.where(self.df - 2, 1)
        return (self.df > 1).where(is_finite.where(finite, math.inf), math.nan)

    def entropy(self) -> Tensor:
        half = self.df.astype(FLOAT64) / 2
        energy = (half + 0.5) * ((half + 0.5).digamma() - half.digamma())
        return energy.astype(dtype_of(self.df)) + self._log_width() + self.scale.log()
