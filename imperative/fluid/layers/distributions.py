"""Fluid's four distributions. Their parameters are tensors, or floats, lists or arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.layers.variables import gaussian_random, uniform_random
from imperative.fluid.mode import in_fluid_mode, operator
from imperative.nn import functional as F
from imperative.ops.creation import to_tensor, zeros_like

__all__ = ["Categorical", "MultivariateNormalDiag", "Normal", "Uniform"]

_LOG_TAU = math.log(math.tau)


def _tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else to_tensor(np.atleast_1d(value), "float32")


class _Scalar:
    """One distribution of numbers for each element of its two parameters."""

    def _parameters_from(self, *given: Any) -> list[Tensor]:
        first, second = map(_tensor, given)
        self._zeros = zeros_like(first + second)
        is_single = all(isinstance(value, float | int) for value in given)
        self._batch_shape = () if is_single else shape_of(self._zeros)
        return [first, second]


class Normal(_Scalar):
    """Normal distributions with mean `loc` and standard deviation `scale`, one for each element.

    Each parameter is a tensor, a number, a list or an array, and the two broadcast. Today's form is
    `distribution.Normal`.
    """

    @operator
    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc, self.scale = self._parameters_from(loc, scale)

    @operator
    def sample(self, shape: Sequence[int], seed: int = 0) -> Tensor:
        """Draw values, with the axes of `shape` in front of the parameters' own.

        A `seed` other than 0 fixes them.
        """
        noise = gaussian_random([*shape, *self._batch_shape], 0, 1, seed, dtype_of(self.loc))
        return noise * self.scale + self.loc

    @operator
    def entropy(self) -> Tensor:
        """Each distribution's entropy: `log(scale) + (1 + log(2 * pi)) / 2`."""
        return (self.scale + self._zeros).log() + (1 + _LOG_TAU) / 2

    @operator
    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`, which broadcasts with the parameters."""
        return -(((value - self.loc) / self.scale).square() + _LOG_TAU) / 2 - self.scale.log()

    @operator
    def kl_divergence(self, other: "Normal") -> Tensor:
        """The divergence `KL(self, other)` from another `Normal`, element by element."""
        ratio, gap = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return (ratio.square() + gap.square() - 1) / 2 - ratio.log()


class Uniform(_Scalar):
    """Uniform distributions from `low` to `high`, one for each element.

    Each parameter is a tensor, a number, a list or an array, and the two broadcast. Today's form is
    `distribution.Uniform`.
    """

    @operator
    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = self._parameters_from(low, high)

    @operator
    def sample(self, shape: Sequence[int], seed: int = 0) -> Tensor:
        """Draw values, with the axes of `shape` in front of the parameters' own.

        A `seed` other than 0 fixes them.
        """
        noise = uniform_random([*shape, *self._batch_shape], dtype_of(self.low), 0, 1, seed)
        return noise * (self.high - self.low) + self.low

    @operator
    def entropy(self) -> Tensor:
        """Each distribution's entropy: `log(high - low)`."""
        return (self.high - self.low).log()

    @operator
    def log_prob(self, value: Tensor) -> Tensor:
        """`-log(high - low)` where `value` is strictly between the bounds, and -inf elsewhere."""
        return ((self.low < value) & (value < self.high)).where(-self.entropy(), -math.inf)


class Categorical:
    """Distributions over the last axis of `logits`, with the probabilities `softmax(logits)`.

    It cannot be sampled: for that, use `distribution.Categorical`.
    """

    @in_fluid_mode
    def __init__(self, logits: Any) -> None:
        self.logits = _tensor(logits)

    @operator
    def entropy(self) -> Tensor:
        """The entropy `-sum(p * log(p))` over the last axis, which is kept with size 1."""
        own = F.log_softmax(self.logits)
        return -(own.exp() * own).sum(-1, keepdim=True)

    @operator
    def kl_divergence(self, other: "Categorical") -> Tensor:
        """The divergence `sum(p * log(p / q))` from `other`, with a last axis of size 1."""
        own = F.log_softmax(self.logits)
        return (own.exp() * (own - F.log_softmax(other.logits))).sum(-1, keepdim=True)


class MultivariateNormalDiag:
    """A normal distribution of vectors with independent elements, whose mean is `loc` `[k]`.

    `scale` is the covariance matrix `[k, k]`, so its diagonal holds variances. The rest of it is
    not read.
    """

    @in_fluid_mode
    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc, self.scale = _tensor(loc), _tensor(scale)

    def _marginals(self) -> Normal:
        return Normal(self.loc, self.scale.diagonal().sqrt())

    @operator
    def entropy(self) -> Tensor:
        """The entropy, of shape `[1]`: `(k * (1 + log(2 * pi)) + log(det(scale))) / 2`."""
        return self._marginals().entropy().sum()

    @operator
    def kl_divergence(self, other: "MultivariateNormalDiag") -> Tensor:
        """The divergence `KL(self, other)` from another such distribution, of shape `[1]`."""
        return self._marginals().kl_divergence(other._marginals()).sum()  # noqa: SLF001
