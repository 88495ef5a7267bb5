"""One choice, between two classes or among many."""

import math
from collections.abc import Sequence

from imperative.core.arguments import number
from imperative.core.errors import op_error, warn_at_caller
from imperative.core.modes import modes
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.distribution.base import Distribution, ExponentialFamily, register_kl
from imperative.distribution.parameters import (
    Value,
    as_tensor,
    clipped,
    drawn_like,
    probability,
    with_classes,
)
from imperative.ops.classification import log_softmax, softmax
from imperative.ops.creation import in_dtype_of, tensor_on_device_of, zeros_like
from imperative.ops.draws import open_uniform
from imperative.ops.gathering import within_range
from imperative.ops.manipulation import permute, with_shape
from imperative.ops.random import multinomial, rand


class Bernoulli(ExponentialFamily):
    """The Bernoulli distribution: 1.0 with the probability `probs`, and otherwise 0.0.

    The batch has the shape of `probs`. As in Paddle, `probs` is clipped to the range from `eps` to
    `1 - eps` of its dtype before a logarithm is taken.
    """

    def __init__(self, probs: Value, name: str | None = None) -> None:
        self.probs: Tensor = probability(as_tensor(probs))
        super().__init__(shape_of(self.probs))

    @property
    def logits(self) -> Tensor:
        """The log-odds, `log(probs / (1 - probs))`."""
        return clipped(self.probs).logit()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        fractions = drawn_like(self.probs, rand, self._extend_shape(shape))
        return (fractions < self.probs).astype(dtype_of(self.probs))

    def rsample(self, shape: Sequence[int] = (), temperature: float = 1.0) -> Tensor:
        """The logits of relaxed draws, whose `sigmoid` nears 0 or 1 as `temperature` falls."""
        noise = drawn_like(self.probs, open_uniform, self._extend_shape(shape)).logit()
        return (self.logits + noise) / number(temperature, "temperature", low=math.ulp(0))

    def log_prob(self, value: Value) -> Tensor:
        """Minus the binary cross entropy, so `value` may also be a soft label."""
        x, chance = in_dtype_of(self.probs, value), clipped(self.probs)
        return x * chance.log() + (1 - x) * (-chance).log1p()

    def cdf(self, value: Value) -> Tensor:
        x = in_dtype_of(self.probs, value)
        return (x < 0).where(0, (x < 1).where(1 - self.probs, x.isnan().where(x, 1)))

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli_kl(p: Bernoulli, q: Bernoulli) -> Tensor:
    return p.log_prob(p.probs) - q.log_prob(p.probs)


def drawn_classes(weights: Tensor, count: int) -> Tensor:
    """`count` for each row of weights, along the last axis."""
    *batch, classes = shape_of(weights)
    rows = with_shape(weights.detach(), (math.prod(batch), classes))
    drawn = multinomial(rows, count, True) if count else zeros_like(rows[:, :0], "int64")
    return with_shape(drawn, (*batch, count))


class Categorical(Distribution):
    """The distribution of one int64 class, with the probabilities `softmax(logits)`.

    `logits` is `[..., classes]`, and its leading axes are the batch.

    >>> choice = Categorical(to_tensor([[0.0, 0.0, -np.inf], [0.0, -np.inf, -np.inf]]))
    >>> choice.sample([4]).shape, choice.probs(to_tensor([[1], [0]])).tolist()
    ([4, 2], [[0.5], [1.0]])
    """

    def __init__(self, logits: Value, name: str | None = None) -> None:
        self.logits = with_classes(logits)
        super().__init__(shape_of(self.logits)[:-1])

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        whole, rank = self._extend_shape(shape), len(self.batch_shape)
        drawn = drawn_classes(softmax(self.logits), math.prod(whole[: len(whole) - rank]))
        return with_shape(permute(drawn, (rank, *range(rank))), whole)

    def _picked(self, table: Tensor, value: Value) -> Tensor:
        given = value if isinstance(value, Tensor) else tensor_on_device_of(table, value)
        classes = within_range(given, shape_of(table)[-1], "class")
        if table.ndim == 1 or classes.ndim <= 1:
            return table[..., classes].clone()
        if classes.ndim < table.ndim:
            raise op_error(
                ValueError,
                f"classes {classes.shape} for logits {table.shape} need an axis after those of "
                "the batch; use unsqueeze(-1)",
            )
        padded = with_shape(table, (*[1] * (classes.ndim - table.ndim), *shape_of(table)))
        return padded.take_along_axis(classes, -1)

    def log_prob(self, value: Value) -> Tensor:
        """The log-probabilities of `k` classes for each distribution of the batch.

        `value` is `[..., *batch_shape, k]`, or one vector `[k]` for the whole batch. So for one
        class per distribution, as `sample` gives, pass `value.unsqueeze(-1)`. Under
        `imperative run` it follows Paddle, which here takes `logits` as weights and divides them by
        their sum.
        """
        if not modes.follows_paddle:
            return self._picked(log_softmax(self.logits), value)
        warn_at_caller(
            "as in Paddle, Categorical's log_prob and probs divide the logits by their sum, "
            "though sample and entropy take their softmax; log_softmax gives what matches those"
        )
        return self._picked(self.logits / self.logits.sum(-1, keepdim=True), value).log()

    def entropy(self) -> Tensor:
        return _expected(self, -log_softmax(self.logits)).squeeze(-1)


def _expected(p: Categorical, terms: Tensor) -> Tensor:
    """It keeps the axis. A class of probability 0 does not count, nor in the gradient."""
    chances = softmax(p.logits)
    return (chances * (chances == 0).where(0, terms)).sum(-1, keepdim=True)


@register_kl(Categorical, Categorical)
def _categorical_kl(p: Categorical, q: Categorical) -> Tensor:
    """As in Paddle, it ends in an axis of 1."""
    return _expected(p, log_softmax(p.logits) - log_softmax(q.logits))
