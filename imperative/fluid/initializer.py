"""Initializers under their old names and arguments, to give to `ParamAttr(initializer=...)`.

A `seed` other than 0 fixes the values, so that parameters of one shape start out equal. Today's
initializers are in `nn.initializer`.
"""

import contextlib
import math

from imperative.core.arguments import number
from imperative.core.dtypes import NumpyDType
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor
from imperative.fluid.namespaces import missing
from imperative.nn import initializer as modern
from imperative.nn.initializer import Assign as NumpyArrayInitializer
from imperative.nn.initializer import Bilinear, Initializer
from imperative.ops import random

__all__ = [
    "MSRA",
    "Bilinear",
    "BilinearInitializer",
    "Constant",
    "ConstantInitializer",
    "Initializer",
    "MSRAInitializer",
    "Normal",
    "NormalInitializer",
    "NumpyArrayInitializer",
    "TruncatedNormal",
    "TruncatedNormalInitializer",
    "Uniform",
    "UniformInitializer",
    "Xavier",
    "XavierInitializer",
    "init_on_cpu",
]
__getattr__ = missing(__name__)


def init_on_cpu() -> contextlib.AbstractContextManager[None]:
    """A context manager that has no effect. In Paddle it moved initialization to the CPU."""
    return contextlib.nullcontext()


class Constant(modern.Constant):
    """Fills a parameter with `value`. `force_cpu` has no effect."""

    def __init__(self, value: float = 0.0, force_cpu: bool = False) -> None:
        super().__init__(value)


class _Random(Initializer):
    def __init__(self, op: type[random.Draw], seed: int | None, **how: float) -> None:
        self._op, self._seed = op, seed
        self._how = {name: number(value, name) for name, value in how.items()}

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        return random.draw(self._op, shape, dtype, random.state_for(self._seed), **self._how)


class Uniform(_Random):
    """Draws each element uniformly from `low` up to `high`.

    >>> from imperative import fluid
    >>> attr = fluid.ParamAttr(initializer=fluid.initializer.Uniform(-0.1, 0.1))
    >>> with fluid.dygraph.guard():
    ...     weight = fluid.layers.create_parameter([100], "float32", attr=attr)
    >>> bool(abs(weight.numpy()).max() <= 0.1)
    True
    """

    def __init__(self, low: float = -1.0, high: float = 1.0, seed: int = 0) -> None:
        super().__init__(random.Uniform, seed, low=low, high=number(high, "high", low))


class Normal(_Random):
    """Draws each element from a normal distribution of mean `loc` and deviation `scale`."""

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        super().__init__(random.Normal, seed, mean=loc, std=number(scale, "scale", 0))


class TruncatedNormal(_Random):
    """As `Normal`, but only values within `2 * scale` of `loc` are drawn."""

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        bounds = {"low": loc - 2 * scale, "high": loc + 2 * scale}
        super().__init__(
            random.TruncatedNormal, seed, mean=loc, std=number(scale, "scale", 1e-30), **bounds
        )


class Xavier(Initializer):
    """Glorot's initializer: draws with a mean of 0 and a variance of `2 / (fan_in + fan_out)`.

    The distribution is uniform, or normal if `uniform` is False. By default the fans follow from
    the parameter's shape. Today's forms are `XavierUniform` and `XavierNormal`.
    """

    def __init__(
        self,
        uniform: bool = True,
        fan_in: float | None = None,
        fan_out: float | None = None,
        seed: int = 0,
    ) -> None:
        self._is_uniform, self._given, self._seed = uniform, (fan_in, fan_out), seed

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        fans = zip(modern.fans_of(shape), self._given, strict=True)
        std = math.sqrt(2 / sum(own if given is None else given for own, given in fans))
        limit = math.sqrt(3) * std
        chosen = (
            Uniform(-limit, limit, self._seed) if self._is_uniform else Normal(0, std, self._seed)
        )
        return chosen._sample(shape, dtype)  # noqa: SLF001


class MSRA(Xavier):
    """He's initializer for ReLU networks: draws with a mean of 0 and a variance of `2 / fan_in`.

    The distribution is uniform, or normal if `uniform` is False. By default the fan follows from
    the parameter's shape. Today's forms are `KaimingUniform` and `KaimingNormal`.
    """

    def __init__(self, uniform: bool = True, fan_in: float | None = None, seed: int = 0) -> None:
        super().__init__(uniform, fan_in, 0, seed)


ConstantInitializer, UniformInitializer, NormalInitializer = Constant, Uniform, Normal
TruncatedNormalInitializer, XavierInitializer, MSRAInitializer = TruncatedNormal, Xavier, MSRA
BilinearInitializer = Bilinear
