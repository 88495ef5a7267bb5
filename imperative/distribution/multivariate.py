"""Distributions that are described by a Cholesky factor, or are over one."""

import math
from collections.abc import Sequence

from imperative.core.arguments import integer, one_of
from imperative.core.dtypes import finfo
from imperative.core.errors import op_error
from imperative.core.op import broadcast_shape
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.distribution.base import Distribution, register_kl
from imperative.distribution.gamma_family import Beta
from imperative.distribution.parameters import (
    Value,
    as_tensor,
    drawn_like,
    positive,
    with_batch_shape,
)
from imperative.ops.arithmetic import promote
from imperative.ops.creation import eye, in_dtype_of, on_device_of, ones_like
from imperative.ops.gathering import coordinates
from imperative.ops.joining import concat
from imperative.ops.promotion import in_float32
from imperative.ops.random import randn
from imperative.ops.scans import delayed
from imperative.ops.solving import cholesky, triangular_solve


def _diagonal(x: Tensor) -> Tensor:
    return x.diagonal(0, -2, -1)


def _identity(size: int, like: Tensor) -> Tensor:
    with on_device_of(like):
        return eye(size, dtype=dtype_of(like))


def _inverse_of_lower(x: Tensor) -> Tensor:
    return triangular_solve(x, _identity(shape_of(x)[-1], x), upper=False)


@in_float32
def _gram(x: Tensor) -> Tensor:
    return x @ x.mT


@in_float32
def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    if matrices.ndim == 2:
        return vectors @ matrices.mT
    return (matrices @ vectors.unsqueeze(-1)).squeeze(-1)


class MultivariateNormal(Distribution):
    """The Gaussian over vectors `[d]`, with the mean `loc` of shape `[..., d]`.

    Give exactly one of three matrices `[..., d, d]`. Leading axes broadcast to the batch shape.

    Args:
        covariance_matrix: The covariance, which must be positive definite.
        precision_matrix: The inverse of the covariance.
        scale_tril: The lower Cholesky factor of the covariance. This is the cheapest, since the
            others are converted to it.

    >>> normal = MultivariateNormal([0.0, 1.0], scale_tril=to_tensor([[2.0, 0.0], [1.0, 1.0]]))
    >>> normal.variance.tolist(), normal.sample([5]).shape
    ([4.0, 2.0], [5, 2])
    """

    def __init__(
        self,
        loc: Value,
        covariance_matrix: Value | None = None,
        precision_matrix: Value | None = None,
        scale_tril: Value | None = None,
    ) -> None:
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            raise op_error(
                ValueError, "give just one of covariance_matrix, precision_matrix and scale_tril"
            )
        centre, matrix = promote(as_tensor(loc), as_tensor(given[0]))
        centre = centre if centre.ndim else centre.flatten()
        *batch, size = shape_of(centre)
        if shape_of(matrix)[-2:] != (size, size):
            raise op_error(
                ValueError,
                f"loc {centre.shape} needs matrices [{size}, {size}], got {matrix.shape}",
            )
        if scale_tril is not None:
            self.scale_tril = matrix.tril()
            positive(_diagonal(matrix), "on the diagonal of scale_tril")
        elif covariance_matrix is not None:
            self.scale_tril = cholesky(matrix)
        else:  # with the axes reversed, the factors come in the other order
            self.scale_tril = _inverse_of_lower(cholesky(matrix.flip([-2, -1])).flip([-2, -1]).mT)
        super().__init__(broadcast_shape(tuple(batch), shape_of(matrix)[:-2]), (size,))
        self.loc = with_batch_shape(centre, self._extend_shape(()))

    def _log_volume(self) -> Tensor:
        return _diagonal(self.scale_tril).log().sum(-1)

    def _distance_squared(self, x: Tensor) -> Tensor:
        """Mahalanobis's. One inverse serves all of x, where a solver would copy the factor."""
        return _times(_inverse_of_lower(self.scale_tril), x - self.loc).square().sum(-1)

    @property
    def covariance_matrix(self) -> Tensor:
        """The covariance, `scale_tril @ scale_tril.mT`."""
        return _gram(self.scale_tril)

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of `covariance_matrix`."""
        return _gram(_inverse_of_lower(self.scale_tril).mT)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.square().sum(-1).expand(shape_of(self.loc))

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        noise = drawn_like(self.loc, randn, self._extend_shape(shape))
        return self.loc + _times(self.scale_tril, noise)

    def log_prob(self, value: Value) -> Tensor:
        distance = self._distance_squared(in_dtype_of(self.loc, value))
        return (distance + self.event_shape[0] * math.log(math.tau)) / -2 - self._log_volume()

    def entropy(self) -> Tensor:
        standard = self.event_shape[0] * math.log(math.tau * math.e) / 2
        return (self._log_volume() + standard).expand(self.batch_shape)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal_kl(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise op_error(ValueError, f"the events of {p} and {q} must have one shape")
    trace = triangular_solve(q.scale_tril, p.scale_tril, upper=False).square().sum([-2, -1])
    gap = trace + q._distance_squared(p.loc) - p.event_shape[0]
    return gap / 2 + q._log_volume() - p._log_volume()


class LKJCholesky(Distribution):
    """The LKJ distribution over the lower Cholesky factors of `[dim, dim]` correlation matrices.

    The density of a correlation matrix is proportional to `det ** (concentration - 1)`, so 1 is
    uniform (Lewandowski, Kurowicka and Joe). The batch has the shape of `concentration`. Both
    values of `sample_method`, "onion" and "cvine", name the same distribution, and samples always
    come from the vine method.
    """

    def __init__(
        self, dim: int = 2, concentration: Value = 1.0, sample_method: str = "onion"
    ) -> None:
        self.dim = integer(dim, "dim", minimum=2)
        self.concentration = positive(as_tensor(concentration), "a concentration")
        self.sample_method = one_of(sample_method, "sample_method", ("onion", "cvine"))
        super().__init__(shape_of(self.concentration), (self.dim, self.dim))

    def _counting(self, stop: int) -> Tensor:
        return coordinates(self.concentration, stop, 0, 1).astype(dtype_of(self.concentration))

    def _column_concentrations(self) -> Tensor:
        """Those of the partial correlations in each column but the last."""
        return self.concentration.unsqueeze(-1) + (self.dim - 2 - self._counting(self.dim - 1)) / 2

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws of shape `sample_shape + batch_shape + (dim, dim)`, with no gradient."""
        each = self._column_concentrations().detach()
        each = concat([each, each[..., -1:]], -1).unsqueeze(-2)
        each = with_batch_shape(each, self._extend_shape(sample_shape))
        partial = (2 * Beta(each, each).sample() - 1).tril(-1)
        kept = ((1 - partial) * (1 + partial)).clip(min=float(finfo(dtype_of(each)).eps)).sqrt()
        left = delayed(kept.cumprod(-1), kept.ndim - 1, first=ones_like(kept))
        return (partial + _identity(self.dim, each)) * left

    def log_prob(self, value: Value) -> Tensor:
        factor, each = in_dtype_of(self.concentration, value), self._column_concentrations()
        if shape_of(factor)[-2:] != self.event_shape:
            raise op_error(ValueError, f"expected matrices {self.event_shape}, got {factor.shape}")
        terms = (2 * each - 2) * _diagonal(factor)[..., 1:].log()
        sphere = (self._counting(self.dim - 1) + 1) * (math.log(math.pi) / 2)
        return (terms - sphere - each.gammaln() + (each[..., :1] + 0.5).gammaln()).sum(-1)
