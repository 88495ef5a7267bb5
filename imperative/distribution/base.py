"""What all distributions share, and the table of KL divergences."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from imperative.autograd import grad
from imperative.core.arguments import integer, integers
from imperative.core.errors import op_error
from imperative.core.modes import enable_grad, is_grad_enabled, no_grad
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor
from imperative.distribution.parameters import Value

Divergence = TypeVar("Divergence", bound=Callable[..., Tensor])

_DIVERGENCES: dict[tuple[type, type], Callable[..., Tensor]] = {}


def sum_last(x: Tensor, count: int) -> Tensor:
    """Over the last `count` axes, which may be none."""
    return x.sum(list(range(-count, 0))) if count else x


class Distribution:
    """The base class. An object is a batch of independent distributions, each over one event.

    A sample has the shape `shape + batch_shape + event_shape`. A subclass defines `log_prob`, and
    `rsample` or `sample`. What it does not define is a NotImplementedError.
    """

    def __init__(self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = ()) -> None:
        self._batch_shape, self._event_shape = tuple(batch_shape), tuple(event_shape)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(batch_shape={self.batch_shape}, event_shape={self.event_shape})"
        )

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}")

    def _extend_shape(self, sample_shape: Sequence[int]) -> Shape:
        return (*integers(sample_shape, "shape", minimum=0), *self.batch_shape, *self.event_shape)

    @property
    def batch_shape(self) -> Shape:
        """The shape of the batch of independent distributions that this object holds."""
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw from one distribution: `()` for a number, `(d,)` for a vector."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of `variance`."""
        return self.variance.sqrt()

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draw a tensor of shape `shape + batch_shape + event_shape`, with no gradient."""
        with no_grad():
            return self.rsample(shape)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draw as `sample` does, but reparameterized, so that gradients reach the parameters."""
        raise self._lacks("reparameterized sample")

    def log_prob(self, value: Value) -> Tensor:
        """The logarithm of the density or mass at `value`, which broadcasts against the batch."""
        raise self._lacks("log_prob")

    def prob(self, value: Value) -> Tensor:
        """The density or mass at `value`: `exp(log_prob(value))`."""
        return self.log_prob(value).exp()

    def _prob(self, value: Value) -> Tensor:
        """The older name of `prob`, in a distribution that has no parameter called `probs`."""
        return self.prob(value)

    probs: Any = _prob

    def cdf(self, value: Value) -> Tensor:
        """The probability of a draw that is at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Value) -> Tensor:
        """The inverse of `cdf`: the quantile function."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """The mean of `-log_prob`, in nats, for each distribution of the batch."""
        raise self._lacks("entropy")

    def kl_divergence(self, other: "Distribution") -> Tensor:
        """`KL(self || other)`, in closed form. See the function `kl_divergence`."""
        return kl_divergence(self, other)


def register_kl(cls_p: type, cls_q: type) -> Callable[[Divergence], Divergence]:
    """Decorate a function of two distributions, for `kl_divergence` to call for these classes."""
    for each in cls_p, cls_q:
        if not (isinstance(each, type) and issubclass(each, Distribution)):
            raise op_error(TypeError, f"expected a subclass of Distribution, got {each!r}")

    def register(function: Divergence) -> Divergence:
        _DIVERGENCES[cls_p, cls_q] = function
        return function

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The Kullback-Leibler divergence `KL(p || q)`, in closed form.

    It is the mean of `p.log_prob(x) - q.log_prob(x)` for `x` drawn from `p`. Batch shapes
    broadcast. It calls the function that `register_kl` has for the nearest base classes, and raises
    `NotImplementedError` if there is none.

    >>> Normal = paddle.distribution.Normal
    >>> kl_divergence(Normal([0.0, 2.0], 1.0), Normal(0.0, 1.0)).tolist()
    [0.0, 2.0]
    """
    for first in type(p).__mro__:
        for second in type(q).__mro__:
            if function := _DIVERGENCES.get((first, second)):
                return function(p, q)
    raise _unknown_divergence(p, q)


def _unknown_divergence(p: Any, q: Any) -> Exception:
    return op_error(
        NotImplementedError,
        f"there is no closed form for {p} and {q}; add one with register_kl, or average "
        "p.log_prob(x) - q.log_prob(x) over samples of p",
    )


class ExponentialFamily(Distribution):
    """The base class of distributions with `log_prob(x) = dot(t(x), eta) - F(eta) + k(x)`.

    A subclass defines `_natural_parameters` as `eta`, `_log_normalizer` as `F`, and
    `_mean_carrier_measure` as the mean of `k(x)`. It then gets `entropy` and `kl_divergence` from
    the gradient of `F`.
    """

    @property
    def _natural_parameters(self) -> Sequence[Tensor]:
        raise self._lacks("_natural_parameters")

    def _log_normalizer(self, *natural: Tensor) -> Tensor:
        raise self._lacks("_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Tensor | float:
        raise self._lacks("_mean_carrier_measure")

    def _cross_entropy(self, natural: Sequence[Tensor]) -> Tensor:
        """With the member that has these parameters, less the term for k(x)."""
        own = self._natural_parameters
        has_graph = is_grad_enabled() and not all(x.stop_gradient for x in own)
        with enable_grad():
            inputs = [x.clone() for x in own]
            for x in inputs:
                x.stop_gradient = False
            means = grad(self._log_normalizer(*inputs), inputs, create_graph=has_graph)
        total = self._log_normalizer(*natural)
        for x, mean in zip(natural, means, strict=True):
            total = total - sum_last(x * mean, max(mean.ndim - len(self.batch_shape), 0))
        return total

    def entropy(self) -> Tensor:
        return self._cross_entropy(self._natural_parameters) - self._mean_carrier_measure


@register_kl(ExponentialFamily, ExponentialFamily)
def _family_kl(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise _unknown_divergence(p, q)
    return p._cross_entropy(q._natural_parameters) - p._cross_entropy(p._natural_parameters)


class Independent(Distribution):
    """`base`, with the last `reinterpreted_batch_rank` axes of its batch as part of the event.

    Samples are the same, but `log_prob` and `entropy` are summed over those axes. This makes a
    Gaussian with a diagonal covariance from a batch of `Normal`, for example.

    >>> normals = paddle.distribution.Normal(paddle.zeros([5, 3]), 1.0)
    >>> Independent(normals, 1).log_prob(normals.sample()).shape
    [5]
    """

    def __init__(self, base: Distribution, reinterpreted_batch_rank: int) -> None:
        if not isinstance(base, Distribution):
            raise op_error(TypeError, f"base must be a Distribution, got {base!r:.80}")
        rank = integer(reinterpreted_batch_rank, "reinterpreted_batch_rank", minimum=0)
        if (kept := len(base.batch_shape) - rank) < 0:
            raise op_error(ValueError, f"{base} has fewer than {rank} batch axes")
        self._base, self._rank = base, rank
        super().__init__(base.batch_shape[:kept], (*base.batch_shape[kept:], *base.event_shape))

    @property
    def mean(self) -> Tensor:
        return self._base.mean

    @property
    def variance(self) -> Tensor:
        return self._base.variance

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._base.sample(shape)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._base.rsample(shape)

    def log_prob(self, value: Value) -> Tensor:
        return sum_last(self._base.log_prob(value), self._rank)

    def entropy(self) -> Tensor:
        return sum_last(self._base.entropy(), self._rank)


@register_kl(Independent, Independent)
def _independent_kl(p: Independent, q: Independent) -> Tensor:
    if p._rank != q._rank:
        raise _unknown_divergence(p, q)
    each = kl_divergence(p._base, q._base)
    extra = each.ndim - max(len(p._base.batch_shape), len(q._base.batch_shape))
    return sum_last(each, p._rank + extra)  # Categorical's has an axis of 1 at the end
