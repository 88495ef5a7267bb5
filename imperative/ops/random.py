"""Random tensors. A draw is an op that advances a generator's state."""

import functools
import math
import secrets
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from imperative.core import devices, dtypes
from imperative.core import place as places
from imperative.core.arguments import Ints, integer, integers, number
from imperative.core.dispatch import apply, builder_for
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import op_error
from imperative.core.locks import locks
from imperative.core.modes import broadcasts_plainly, eagerly
from imperative.core.op import Op, Spec, broadcast_shape
from imperative.core.schema import AnyDType, FloatDType, Shape, Size
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import as_float, promote
from imperative.ops.checking import expect_values
from imperative.ops.complex import as_complex
from imperative.ops.creation import on_device_of, placeable, to_tensor
from imperative.ops.formulas import formula
from imperative.ops.searching import count_below

__all__ = [
    "Generator", "bernoulli", "get_cuda_rng_state", "get_rng_state", "manual_seed", "multinomial",
    "normal", "rand", "rand_like", "randint", "randn", "randn_like", "randperm", "seed",
    "set_cuda_rng_state", "set_rng_state", "standard_normal", "uniform",
]  # fmt: skip

State: TypeAlias = Annotated[Spec, lambda x, _: x == ((2,), dtypes.INT64)]  # [seed, draws so far]
IntegerDType: TypeAlias = Annotated[AnyDType, lambda x, _: x.kind in "iu"]


class Draw(Op, abstract=True):
    writes = ("state",)
    host_input = "state"
    returns_written = False


class Uniform(Draw):
    def infer(state: State, *, shape: Shape, dtype: FloatDType, low: float, high: float) -> Spec:
        return Spec(shape, dtype)


class Normal(Draw):
    def infer(state: State, *, shape: Shape, dtype: FloatDType, mean: float, std: float) -> Spec:
        return Spec(shape, dtype)


class TruncatedNormal(Draw, savable=False):
    def infer(state: State, *, shape: Shape, dtype: FloatDType, **parameters: float) -> Spec:
        return Spec(shape, dtype)


class DropoutMask(Draw):
    def infer(state: State, *, shape: Shape, dtype: FloatDType, p: float, kept: float) -> Spec:
        return Spec(shape, dtype)


class ReserveDraw(Draw):
    """The state as it was, from which another op can make the draw, as often as it likes."""

    on_host = host_output = True

    def infer(state: State) -> Spec:
        return state


class Randint(Draw):
    def infer(state: State, *, shape: Shape, dtype: IntegerDType, low: int, high: int) -> Spec:
        return Spec(shape, dtype)


class Randperm(Draw):
    def infer(state: State, *, count: Size) -> Spec:
        return Spec((count,), dtypes.INT64)


def _seed_words(seed: int) -> Any:
    return np.array([integer(seed, "seed") % 2**64, 0], np.uint64).view(np.int64)


def new_state(seed: int) -> Tensor:
    with devices.on(devices.CPU):
        return to_tensor(_seed_words(seed))


def state_for(seed: int | None) -> Tensor | None:
    """A generator of its own for a seed other than 0, which gives the same values every time."""
    return new_state(seed) if seed else None


@functools.cache
def _generator() -> Tensor:
    state = eagerly(new_state, secrets.randbits(64))
    state.name = "random_state"
    return state


def random_state() -> Tensor:
    with locks.write:  # two threads must not each make their own
        return _generator()


class Generator:
    """A handle on the generator that all draws use. As in Paddle, it has no state of its own.

    >>> generator = Generator().manual_seed(7)
    >>> state, first = generator.get_state(), rand([2])
    >>> generator.set_state(state)
    >>> rand([2]).tolist() == first.tolist(), generator.initial_seed()
    (True, 7)
    """

    def __init__(self, device: places.PlaceLike = None) -> None:
        if device is not None:
            places.resolve(device)  # all devices share one generator

    def manual_seed(self, seed: int) -> "Generator":
        """Restart the generator from `seed`, as `paddle.seed` does, and return this handle."""
        random_state().set_value(_seed_words(seed))
        return self

    def seed(self) -> int:
        """Restart the generator from a seed that the operating system picks, and return that."""
        return self.manual_seed(secrets.randbits(64)).initial_seed()

    def initial_seed(self) -> int:
        """The seed that the draws come from."""
        return int(self.get_state()[0]) % 2**64

    def random(self) -> int:
        """Draw an integer of 64 bits."""
        return int(randint(-(2**63), 2**63)) % 2**64

    def get_state(self) -> Any:
        """The generator's state, with which `set_state` repeats the draws from here on."""
        return get_rng_state()[0]

    def set_state(self, state: Any) -> None:
        """Restore a state that `get_state` gave."""
        set_rng_state([state])


def seed(seed: int) -> Generator:
    """Seed the generator behind initial weights, dropout, shuffling and random tensors.

    One generator serves all devices and threads, and the result is a handle on it. Python's
    `random` and NumPy have their own, which this does not seed. The numbers differ from Paddle's
    for the same seed.

    >>> _ = paddle.seed(7)
    >>> first = paddle.rand([3])
    >>> _ = paddle.seed(7)
    >>> paddle.rand([3]).tolist() == first.tolist()
    True
    """
    return Generator().manual_seed(seed)


def get_rng_state(device: str | None = None) -> list[Any]:
    """The generator's state, which `save` can write. All devices share one generator."""
    return [eagerly(random_state().numpy)]


def set_rng_state(state_list: Sequence[Any], device: str | None = None) -> None:
    """Restore a state that `get_rng_state` gave, so that the draws after it repeat."""
    state = np.asarray(state_list)
    if (state.shape, state.dtype) != ((1, 2), dtypes.INT64):
        raise op_error(ValueError, f"expected what get_rng_state gave, got {state_list!r:.80}")
    random_state().set_value(state[0])


def draw(
    op: type[Draw], shape: Ints, dtype: DTypeLike | None, state: Tensor | None = None, **how: float
) -> Tensor:
    """Of a complex dtype, it draws each of the two parts."""
    sizes, state = integers(shape, "shape", minimum=0), random_state() if state is None else state
    if dtypes.is_complex(resolved := dtypes.resolve(dtype)):
        return as_complex(draw(op, (*sizes, 2), dtypes.real_of(resolved), state, **how)).clone()
    return apply(op, state, shape=sizes, dtype=dtypes.resolve_float(dtype), **how)


@placeable
def uniform(
    shape: Ints,
    dtype: DTypeLike | None = None,
    min: float = 0.0,
    max: float = 1.0,
    seed: int = 0,
    name: str | None = None,
) -> Tensor:
    """A tensor of random floats, uniform from `min` up to but not including `max`.

    A `seed` other than 0 gives the same values at every call, and leaves the global generator as it
    is.

    >>> x = paddle.uniform([2, 3], min=-1, max=1)
    >>> x.shape, bool(((x >= -1) & (x < 1)).all())
    ([2, 3], True)
    """
    low, high = number(min, "min"), number(max, "max")
    resolved = dtypes.resolve(dtype)
    largest = float(dtypes.finfo(resolved).max)
    if not (-largest <= low <= high <= largest and high - low < math.inf):
        raise op_error(
            ValueError, f"needs finite bounds of {resolved} with min <= max, got {min} and {max}"
        )
    return draw(Uniform, shape, dtype, state_for(seed), low=low, high=high)


@placeable
def rand(shape: Ints, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """A tensor of random floats, uniform from 0 up to but not including 1.

    >>> x = paddle.rand([2, 3])
    >>> x.shape, bool(((x >= 0) & (x < 1)).all())
    ([2, 3], True)
    """
    return uniform(shape, dtype, 0.0, 1.0)


@placeable
def randn(shape: Ints, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """A tensor of random numbers from the normal distribution with mean 0 and variance 1.

    With a complex dtype, the real and imaginary parts each have the variance 1/2.

    >>> x = paddle.randn([100, 100])
    >>> x.shape, abs(x.mean().item()) < 0.1
    ([100, 100], True)
    """
    std = math.sqrt(0.5) if dtypes.is_complex(dtypes.resolve(dtype)) else 1.0
    return draw(Normal, shape, dtype, mean=0.0, std=std)


@broadcasts_plainly
def normal(
    mean: complex | Tensor = 0.0,
    std: float | Tensor = 1.0,
    shape: Ints | None = None,
    name: str | None = None,
) -> Tensor:
    """Random numbers from the normal distribution with this `mean` and standard deviation `std`.

    If either is a tensor, the result has their broadcast shape, and gradients flow back to them.
    Otherwise `shape` is needed. `mean` may be complex.
    """
    if isinstance(mean, Tensor) or isinstance(std, Tensor):
        centre, spread = promote(mean, std)
        sizes = broadcast_shape(shape_of(centre), shape_of(spread))
        with on_device_of(centre):
            return centre + spread * randn(sizes, dtype_of(centre))
    if shape is None:
        raise op_error(ValueError, "needs a shape, unless mean or std is a tensor")
    deviation = number(std, "std", low=0)
    if isinstance(mean, complex):
        centre = to_tensor(mean)
        return centre + deviation * randn(shape, dtype_of(centre))
    return draw(Normal, shape, None, mean=number(mean, "mean"), std=deviation)


@placeable
def randint(
    low: int = 0,
    high: int | None = None,
    shape: Ints = (1,),
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """A tensor of random integers, uniform from `low` up to but not including `high`.

    Without `high`, they are from 0 up to `low`. The default dtype is int64.

    >>> dice = paddle.randint(1, 7, [1000])
    >>> dice.min().item(), dice.max().item()
    (1, 6)
    """
    low, high = integers([0, low] if high is None else [low, high], "a bound")
    resolved, sizes = dtypes.resolve(dtype, dtypes.INT64), integers(shape, "shape", minimum=0)
    if resolved.kind not in "iu":
        raise op_error(TypeError, f"dtype must be an integer type, got {resolved}")
    if not np.iinfo(resolved).min <= low < high <= np.iinfo(resolved).max + 1:
        raise op_error(ValueError, f"needs low < high within {resolved}, got {low} and {high}")
    return apply(Randint, random_state(), shape=sizes, dtype=resolved, low=low, high=high)


@placeable
def randperm(n: int, dtype: DTypeLike = "int64", name: str | None = None) -> Tensor:
    """A vector of the integers from 0 to `n - 1`, in a random order."""
    count, resolved = integer(n, "n", minimum=0), dtypes.resolve(dtype)
    if dtypes.is_floating(resolved):
        exact = 2 ** (dtypes.finfo(resolved).nmant + 1)
    else:
        exact = 1 if resolved.kind == "b" else np.iinfo(resolved).max
    if resolved != dtypes.INT64 and count - 1 > exact:
        raise op_error(ValueError, f"{resolved} cannot hold every integer below {n}; use int64")
    return apply(Randperm, random_state(), count=count).astype(resolved)


def bernoulli(x: Tensor, p: float | None = None, name: str | None = None) -> Tensor:
    """Random ones and zeros with the shape and dtype of `x`, which holds each one's probability.

    If `p` is given, it is the probability instead.
    """
    chance = x if p is None else p if isinstance(p, Tensor) else number(p, "p", 0, 1)
    if isinstance(chance, Tensor):
        expect_values(
            chance, lambda p: (p >= 0) & (p <= 1), "is no probability; apply sigmoid or clip"
        )
    with on_device_of(x):
        return (rand(shape_of(x), dtype_of(x)) < chance).astype(dtype_of(x))


def multinomial(
    x: Tensor, num_samples: int = 1, replacement: bool = False, name: str | None = None
) -> Tensor:
    """Draw `num_samples` classes from each row of `x`, in proportion to the weights in it.

    `x` is `[classes]` or `[rows, classes]`, and need not sum to 1. The result is int64,
    `[num_samples]` or `[rows, num_samples]`. Without `replacement`, no class is drawn twice from a
    row. Negative or non-finite weights are an error, except in a static program, a branch or a loop
    body, where they cannot be read.

    >>> paddle.multinomial(to_tensor([0.0, 5.0, 0.0]), 2, replacement=True).tolist()
    [1, 1]
    """
    count, shape = integer(num_samples, "num_samples", minimum=1), shape_of(x)
    needed = 1 if replacement else count
    is_readable = not getattr(builder_for(x), "is_static", False)
    if len(shape) not in (1, 2) or (
        is_readable and not (_possible_classes(as_float(x.detach())) >= needed).all()
    ):
        raise op_error(
            ValueError,
            f"needs a vector or rows of finite weights, none negative and at least {needed} "
            f"positive; got {x.numpy() if is_readable else x.shape}",
        )
    weights = x.detach().astype("float64")
    with on_device_of(x):
        fractions = rand((*shape[:-1], count) if replacement else shape, "float64")
    if replacement:
        may_overflow = dtype_of(x) == dtypes.FLOAT64
        totals = (weights / weights.max(-1, keepdim=True) if may_overflow else weights).cumsum(-1)
        return count_below(totals[..., :-1], fractions * totals[..., -1:], or_equal=True)
    return _ringing_times(fractions, weights).topk(count, largest=False)[1]


@formula
def _possible_classes(weights: Tensor) -> Tensor:
    """How many in each row are positive, or NaN if one is no weight."""
    is_weight = (weights >= 0) & (weights < math.inf)
    return is_weight.where(weights.sign(), math.nan).sum(-1, keepdim=True)


@formula
def _ringing_times(fractions: Tensor, weights: Tensor) -> Tensor:
    """Each position runs a clock at the rate of its weight, and the first to ring are drawn.

    In logarithms, the time of the smallest weight is still finite.
    """
    return (weights > 0).where((-(-fractions).log1p()).log() - weights.log(), math.inf)


@placeable
def randn_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """`randn`, with the shape and device of `x`, and by default its dtype."""
    with on_device_of(x):
        return randn(shape_of(x), dtype or dtype_of(x))


@placeable
def rand_like(x: Tensor, name: str | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """`rand`, with the shape and device of `x`, and by default its dtype."""
    with on_device_of(x):
        return rand(shape_of(x), dtype or dtype_of(x))


get_cuda_rng_state = get_rng_state
standard_normal = randn
manual_seed = seed
set_cuda_rng_state = set_rng_state
