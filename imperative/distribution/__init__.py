"""Probability distributions, transforms of them, and KL divergences: docs/distributions.md."""

from imperative.core.errors import not_offered as _not_offered
from imperative.distribution.base import (
    Distribution,
    ExponentialFamily,
    Independent,
    kl_divergence,
    register_kl,
)
from imperative.distribution.bounded import ContinuousBernoulli, Uniform
from imperative.distribution.classes import Bernoulli, Categorical
from imperative.distribution.counts import Binomial, Geometric, Multinomial, Poisson
from imperative.distribution.gamma_family import Beta, Chi2, Dirichlet, Exponential, Gamma
from imperative.distribution.location_scale import (
    Cauchy,
    Gumbel,
    Laplace,
    LogNormal,
    Normal,
    StudentT,
)
from imperative.distribution.multivariate import LKJCholesky, MultivariateNormal
from imperative.distribution.transformed import ChainTransform, Transform, TransformedDistribution
from imperative.distribution.transforms import (
    AbsTransform,
    AffineTransform,
    ExpTransform,
    IndependentTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    StackTransform,
    StickBreakingTransform,
    TanhTransform,
)

__all__ = [
    "AbsTransform", "AffineTransform", "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy",
    "ChainTransform", "Chi2", "ContinuousBernoulli", "Dirichlet", "Distribution", "ExpTransform",
    "Exponential", "ExponentialFamily", "Gamma", "Geometric", "Gumbel", "Independent",
    "IndependentTransform", "LKJCholesky", "Laplace", "LogNormal", "Multinomial",
    "MultivariateNormal", "Normal", "Poisson", "PowerTransform", "ReshapeTransform",
    "SigmoidTransform", "SoftmaxTransform", "StackTransform", "StickBreakingTransform", "StudentT",
    "TanhTransform", "Transform", "TransformedDistribution", "Uniform", "kl_divergence",
    "register_kl",
]  # fmt: skip

__getattr__ = _not_offered(__name__)
