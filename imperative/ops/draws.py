"""Draws from distributions other than the uniform and the normal."""

import math
from typing import Any

from imperative.core import dtypes
from imperative.core.arguments import Ints, integer, integers, number, one_of
from imperative.core.dispatch import apply
from imperative.core.dtypes import FLOAT64, INT64, DTypeLike
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.op import Spec, common_float
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import FloatBinary, as_float, strong_multiply
from imperative.ops.checking import expect_values
from imperative.ops.creation import on_device_of
from imperative.ops.joining import stack
from imperative.ops.random import (
    Draw,
    State,
    Uniform,
    draw,
    new_state,
    normal,
    randint,
    random_state,
    uniform,
)
from imperative.ops.searching import count_below
from imperative.ops.special import gamma_density, gammainc_slope

__all__ = ["binomial", "log_normal", "poisson", "randint_like", "standard_gamma", "top_p_sampling"]


class Poisson(Draw):
    on_host = True

    def infer(state: State, rate: Spec) -> Spec:
        return Spec(rate.shape, common_float(rate))


class Binomial(Draw):
    on_host = True

    def infer(state: State, count: Spec, chance: Spec) -> Spec:
        return Spec(FloatBinary.infer(count, chance).shape, INT64)


class StandardGamma(Draw):
    """The gradient holds each draw's quantile fixed (Figurnov, Mohamed and Mnih, 2018)."""

    on_host = True

    def infer(state: State, shape: Spec) -> Spec:
        return Spec(shape.shape, common_float(shape))

    def grad_shape(dout: Tensor, shape: Tensor, out: Tensor) -> Tensor:
        slope = -gammainc_slope(shape, out) / gamma_density(shape, out)
        return strong_multiply(dout, slope.astype(dtype_of(out)))


def poisson(x: Tensor, name: str | None = None) -> Tensor:
    """A random count for each element of `x`, from the Poisson distribution with that mean.

    The result is floats, with the shape of `x`.
    """
    return apply(Poisson, random_state(), as_float(x).detach())


def binomial(count: Tensor, prob: Tensor, name: str | None = None) -> Tensor:
    """Draw how many of `count` trials succeed, each with the probability `prob`, as int64."""
    return apply(Binomial, random_state(), count.astype(FLOAT64), prob.astype(FLOAT64))


def standard_gamma(x: Tensor, name: str | None = None) -> Tensor:
    """Draws from gamma distributions whose shapes are `x` and whose rate is 1.

    They are never 0, and have the reparameterization gradient.
    """
    return apply(StandardGamma, random_state(), as_float(x))


def log_normal(
    mean: float | Tensor = 1.0,
    std: float | Tensor = 2.0,
    shape: Ints | None = None,
    name: str | None = None,
) -> Tensor:
    """Random numbers whose logarithms are normal: `exp(normal(mean, std, shape))`."""
    return normal(mean, std, shape).exp()


def open_uniform(shape: Ints, dtype: DTypeLike | None) -> Tensor:
    """Uniform on (0, 1), so that the logarithms of it and of 1 minus it are finite."""
    return uniform(shape, dtype, float(dtypes.finfo(dtypes.resolve_float(dtype)).eps) / 4, 1.0)


def exponential(shape: Ints, dtype: DTypeLike | None, lam: float = 1.0) -> Tensor:
    """Positive waiting times at the rate `lam`."""
    times = -open_uniform(shape, FLOAT64).log() / number(lam, "lam", low=math.ulp(0))
    return times.astype(dtypes.resolve_float(dtype))


def cauchy(shape: Ints, dtype: DTypeLike | None, loc: float = 0, scale: float = 1) -> Tensor:
    slopes = ((open_uniform(shape, FLOAT64) - 0.5) * math.pi).tan()
    values = slopes * number(scale, "scale", low=math.ulp(0)) + number(loc, "loc")
    return values.astype(dtypes.resolve_float(dtype))


def geometric(shape: Ints, dtype: DTypeLike | None, probs: float | Tensor) -> Tensor:
    """How many trials it takes to succeed once: 1, 2, 3..."""
    if isinstance(probs, Tensor):
        expect_values(probs, lambda p: (p > 0) & (p <= 1), "is no probability above 0")
        rate: Any = -(-probs.detach().astype(FLOAT64)).log1p()
    else:
        chance = number(probs, "probs", math.ulp(0), 1)
        rate = -math.log1p(-chance) if chance < 1 else math.inf
    return (exponential(shape, FLOAT64).divide(rate).floor() + 1).astype(dtypes.resolve(dtype))


def whole_numbers(shape: Ints, dtype: DTypeLike, low: int = 0, high: int | None = None) -> Tensor:
    """Uniform on [low, high) in any dtype. By default it goes as high as that holds them all."""
    resolved = dtypes.resolve(dtype)
    if resolved.kind in "iu":
        return randint(low, dtypes.iinfo(resolved).max + 1 if high is None else high, shape, dtype)
    most = 1 if resolved.kind == "b" else int(2 / float(dtypes.finfo(resolved).eps))
    low, high = integers([low, most + 1 if high is None else high], "a bound")
    if resolved.kind != "b" and max(-low, high - 1) > most:
        raise op_error(
            ValueError, f"{resolved} cannot hold every integer from {low} to {high}; use int64"
        )
    return randint(low, high, shape).astype(resolved)


def randint_like(
    x: Tensor,
    low: int = 0,
    high: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`randint`, with the shape and device of `x`, and by default its dtype, even a float one."""
    low, high = (0, low) if high is None else (low, high)
    with on_device_of(x):
        return whole_numbers(shape_of(x), dtypes.resolve(dtype, dtype_of(x)), low, high)


def _row_fractions(rows: int, seeds: Tensor | None, seed: int) -> Tensor:
    """A uniform draw for each row, as [rows, 1]."""

    def drawn(shape: Ints, seed: int) -> Tensor:
        return draw(
            Uniform, shape, FLOAT64, None if seed == -1 else new_state(seed), low=0.0, high=1.0
        )

    if seeds is None:
        return drawn([rows, 1], integer(seed, "seed"))
    return stack([drawn([1], each) for each in seeds.flatten().tolist()])


@broadcasts_plainly
def top_p_sampling(
    x: Tensor,
    ps: Tensor,
    threshold: Tensor | None = None,
    topp_seed: Tensor | None = None,
    seed: int = -1,
    k: int = 0,
    mode: str = "truncated",
    return_top: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Nucleus sampling: draw from each row's likeliest classes, whose probabilities sum to `ps`.

    It returns the drawn probabilities and the drawn classes, each as `[rows, 1]`.

    Args:
        x: Probabilities, `[rows, classes]`.
        ps: For each row, the total probability of the classes to draw from.
        threshold: For each row, a probability below which no class is drawn, except the likeliest.
        topp_seed: A seed for each row.
        seed: One seed for all rows, or -1 for the global generator.
        mode: With "truncated", the class that passes `ps` counts only up to `ps`. With
            "non-truncated", it counts in full.
        return_top: Also return the probabilities and classes of the `k` likeliest.

    >>> top_p_sampling(to_tensor([[0.1, 0.7, 0.2]]), to_tensor([0.5]))[1].tolist()
    [[1]]
    """
    given = [each for each in (ps, threshold, topp_seed) if each is not None]
    if x.ndim != 2 or any(math.prod(shape_of(each)) != shape_of(x)[0] for each in given):
        raise op_error(
            ValueError,
            "needs probabilities [rows, classes] and settings with a number for each row, "
            f"got {x.shape} and {[each.shape for each in given]}",
        )
    classes = x.argsort(-1, descending=True)
    ordered = x.detach().take_along_axis(classes, -1)
    room = ps.reshape([-1, 1]) - (ordered.cumsum(-1, FLOAT64) - ordered)
    is_cut = one_of(mode, "mode", ("truncated", "non-truncated")) == "truncated"
    weights = (room > 0).where(room.minimum(ordered) if is_cut else ordered, 0)
    if threshold is not None:
        weights = (ordered >= threshold.reshape([-1, 1])).where(weights, 0)
    totals = weights.cumsum(-1, FLOAT64)
    with on_device_of(x):
        targets = (1 - _row_fractions(shape_of(x)[0], topp_seed, seed)) * totals[:, -1:]
    rank = count_below(totals[:, :-1], targets, or_equal=False)
    found = ordered.take_along_axis(rank, -1), classes.take_along_axis(rank, -1)
    return (*found, *x.detach().topk(k)) if return_top else found
